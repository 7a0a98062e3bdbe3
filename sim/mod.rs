//! The deterministic simulator.
//!
//! A `scenario`, read from a file or drawn by `explore`, and its topology make a `plan`. `run` plays that on the
//! shipped nodes in a simulated `world`, and records a `history`. `check` judges the `ledger` made from it, and
//! `report` tells the result.

mod check;
mod cli;
mod explore;
mod history;
mod ledger;
mod log;
mod plan;
mod report;
mod run;
mod scenario;
mod trial;
pub(crate) mod world;

pub use self::cli::main;
