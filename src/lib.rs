//! FerryMQ, a federation mesh of message brokers.
//!
//! The library's public face is the entry points of its two programs.

mod admin;
mod broker;
pub mod cli;
mod encoding;
mod engine;
mod env;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod identity;
mod ledger;
mod link;
mod mesh;
mod message;
mod node;
mod password;
mod printable;
mod protocol;
mod queues;
mod security;
mod selector;
mod shrink;
mod status;
mod store;
mod time;
mod topology;
mod yaml;

// Inside the library, so that the seam which it plugs into need not be public.
#[cfg(feature = "sim")]
#[path = "../sim/mod.rs"]
pub mod sim;
