//! Small types and helpers that every other module may use.

pub(crate) mod encoding;
pub(crate) mod id_map;
pub(crate) mod identity;
pub(crate) mod lock;
pub(crate) mod panics;
pub(crate) mod password;
#[macro_use]
pub(crate) mod planted;
pub(crate) mod printable;
pub(crate) mod shrink;
pub(crate) mod slab;
pub(crate) mod small_set;
pub(crate) mod sorted_deque;
pub(crate) mod time;
