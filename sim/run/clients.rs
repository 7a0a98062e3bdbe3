//! What the scenario's clients have in common.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use tokio::time::Instant;

use super::line::Line;
use super::nodes::CLIENT_PORT;
use super::recorder::Recorder;
use crate::identity::NodeName;
use crate::protocol::stomp::client::{Client, ClientError, Headers};
use crate::sim::history::Event;
use crate::sim::plan::Plan;
use crate::sim::world::Network;

/// How long a client that is leaving a node waits for its receipts.
pub(super) const FAREWELL: Duration = Duration::from_secs(5);

/// The pause before a client tries again to connect.
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Clients {
    pub(super) plan: Plan,
    pub(super) recorder: Recorder,
    network: Network,
    /// The start of the run, on the clients' clock.
    origin: OnceCell<Instant>,
    producing: Cell<usize>,
}

impl Clients {
    pub(super) fn new(network: &Network, plan: &Plan, recorder: &Recorder) -> Self {
        Self {
            plan: plan.clone(),
            recorder: recorder.clone(),
            network: network.clone(),
            origin: OnceCell::new(),
            producing: Cell::new(plan.scenario.producers.len()),
        }
    }

    pub(super) fn finish(&self, producer: usize) {
        self.recorder.record(Event::Finished { producer });
        self.producing.update(|count| count - 1);
    }

    pub(super) fn producers_are_done(&self) -> bool {
        self.producing.get() == 0
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.get_or_init(Instant::now).elapsed()
    }

    pub(super) async fn sleep_until(&self, time: Duration) {
        if time > self.now() {
            tokio::time::sleep(time - self.now()).await;
        }
    }

    /// Fails, after a pause, if the node does not serve.
    pub(super) async fn connect(&self, node: &NodeName, headers: Headers<'_>) -> Option<Line<'_>> {
        if let Ok(stream) = self.network.connect(node, CLIENT_PORT)
            && let Ok(Ok(client)) = tokio::time::timeout(FAREWELL, Client::connect(Box::new(stream), headers)).await
        {
            return Some(Line::new(client, &self.recorder));
        }
        tokio::time::sleep(RETRY).await;
        None
    }

    pub(super) async fn disconnected(&self, client: &str, error: &ClientError) {
        self.recorder.record(match error {
            ClientError::Malformed(_) => Event::Broke { cause: format!("{client} found that {error}") },
            _ => Event::Disconnected { client: client.to_owned(), cause: error.to_string() },
        });
        tokio::time::sleep(RETRY).await;
    }
}
