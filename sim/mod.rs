//! The deterministic simulator.

pub(crate) mod world;
