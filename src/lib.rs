//! FerryMQ, a federation mesh of message brokers.
//!
//! [`embedded`] runs a node within your program.

// First, so that the modules below can use its macro.
#[macro_use]
mod planted;

mod admin;
mod broker;
// This, `fuzz` and `sim` are public only as the entry points of the project's own programs.
#[doc(hidden)]
pub mod cli;
pub mod embedded;
mod encoding;
mod engine;
mod env;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod id_map;
mod identity;
mod import;
mod ledger;
mod link;
mod lock;
mod mesh;
mod message;
mod node;
mod operations;
mod panics;
mod password;
mod printable;
mod protocol;
mod queues;
mod security;
mod selector;
mod shrink;
mod small_set;
mod sorted_deque;
mod status;
mod store;
mod time;
mod topology;
mod yaml;

// Inside the library, so that the seam which it plugs into need not be public.
#[cfg(feature = "sim")]
#[path = "../sim/mod.rs"]
#[doc(hidden)]
pub mod sim;
