//! The admin HTTP routes: the API, the console and the metrics.

mod actions;
mod connections;
mod guard;
mod input;
mod messages;
mod metrics;
mod routes;
mod switchboard;
#[cfg(test)]
mod tests;
mod views;

use std::sync::Arc;

pub(crate) use self::messages::{NodeOutcome, Outcome};
pub(crate) use self::switchboard::{Call, Missing, Switchboard};
pub(crate) use self::views::Trace;
use crate::protocol::Port;
use crate::security::Gate;

pub(crate) const API: &str = "/api/v1/";

/// Serves until it is dropped, which also closes its connections.
pub(crate) async fn serve(port: Port, gate: Arc<Gate>, mesh: Switchboard) {
    connections::accept(port, guard::protect(routes::all(mesh), gate.clone()), gate).await;
}
