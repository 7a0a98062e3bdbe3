//! Carries the mesh's frames between neighbours, over QUIC with mutual TLS.
//!
//! One task for each neighbour runs its connections one after another, so a connection's `Down` always comes before
//! the next one's `Up`. The dialler is up first: the other end follows a little later, or never.

mod acceptor;
mod complaints;
mod congestion;
mod deframer;
mod dialler;
mod endpoints;
mod fault;
mod hello;
mod pulse;
mod reader;
#[cfg(test)]
pub(crate) mod samples;
mod session;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::deframer::Deframer;
use self::dialler::Dialler;
use self::endpoints::Endpoints;
use self::hello::Greeter;
use self::session::Neighbour;
use crate::env::Env;
use crate::identity::NodeName;
use crate::mesh::wire::{ConnectionId, Frame};
use crate::security::Credentials;
use crate::topology::{Address, Topology};

/// How long a node that stops waits for its farewells to leave.
const CLOSE_WAIT: Duration = Duration::from_millis(100);

/// What the links tell the node. For each connection: `Up`, any number of `Frames`, then `Down`.
#[derive(Debug)]
pub(crate) enum LinkEvent {
    /// The peer has proved its name. Dropping `frames` closes the connection at once.
    /// Credit bounds the transfers in `frames`; a peer that lets control frames pile up is disconnected.
    Up {
        connection: ConnectionId,
        peer: NodeName,
        frames: mpsc::UnboundedSender<Vec<Frame>>,
    },
    /// In order within the control stream, and within each lane.
    Frames {
        connection: ConnectionId,
        frames: Vec<Frame>,
        round_trip: Duration,
    },
    Down {
        connection: ConnectionId,
    },
}

/// Sees every frame as it is written to the wire: sender, receiver, frame. The simulator's checkers listen here.
pub(crate) type Tap = Arc<dyn Fn(&NodeName, &NodeName, ConnectionId, &Frame) + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("cannot listen for links on UDP {address}: {cause}")]
    InUse { address: Address, cause: io::Error },
    #[error("cannot listen for links on UDP {address}: {cause}; `bind` gives a node another address to listen on")]
    Listen { address: Address, cause: io::Error },
    #[error("cannot use the node's certificate for links: {0}")]
    Tls(#[from] rustls::Error),
}

/// All the links of one node. Dropping it stops them.
pub(crate) struct Links {
    endpoints: Arc<Endpoints>,
    _tasks: JoinSet<()>,
}

impl Links {
    /// Binds the node's port, and from then on keeps every link up. `name` is a node of the topology.
    pub(crate) async fn start(
        env: Env,
        topology: &Topology,
        name: &NodeName,
        credentials: Credentials,
        tap: Option<Tap>,
        events: mpsc::Sender<LinkEvent>,
    ) -> Result<Self, LinkError> {
        let settings = &topology.nodes[name];
        let endpoints = Arc::new(Endpoints::new(env.clone(), credentials.clone()));
        let greeter = Arc::new(Greeter::new(env.clone(), &topology.mesh));
        let neighbour = |peer: &NodeName| {
            let trust = (env.clone(), credentials.clone());
            Neighbour::new(name.clone(), peer.clone(), settings.limits.message_size, trust, tap.clone(), events.clone())
        };
        let dialled = || topology.links.iter().filter(|link| link.from == *name);
        let accepted = || topology.links.iter().filter(|link| link.to == *name);

        let own_addresses = settings.bind.as_ref().map_or(&settings.address[..], std::slice::from_ref);
        let listener = match endpoints.listen(own_addresses).await {
            // Nobody dials this node, so it may well sit behind an address that is not its machine's.
            Err(LinkError::Listen { .. }) if settings.bind.is_none() && accepted().next().is_none() => None,
            listener => listener?,
        };

        let mut tasks = JoinSet::new();
        for link in dialled() {
            let dialler = Dialler::new(env.clone(), endpoints.clone(), greeter.clone(), link)?;
            tasks.spawn(dialler.keep_up(neighbour(&link.to)).in_current_span());
        }
        if let Some(listener) = listener {
            let mut doors = BTreeMap::new();
            for link in accepted() {
                let (door, arrivals) = mpsc::channel(1);
                doors.insert(link.from.clone(), door);
                tasks.spawn(acceptor::serve(neighbour(&link.from), arrivals).in_current_span());
            }
            tasks.spawn(acceptor::accept(listener, name.clone(), greeter, doors).in_current_span());
        }
        Ok(Self { endpoints, _tasks: tasks })
    }

    /// Tells the peers that this node is stopping.
    pub(crate) async fn close(self) {
        let closed = self.endpoints.close();
        let _ = tokio::time::timeout(CLOSE_WAIT, async {
            for endpoint in closed {
                endpoint.wait_idle().await;
            }
        })
        .await;
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.endpoints.close();
    }
}
