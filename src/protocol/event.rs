//! What client connections report to the node.

use std::net::SocketAddr;
use std::sync::Arc;

use smol_str::SmolStr;
use tokio::sync::mpsc;

use super::inflation::Reservation;
use crate::broker::api::{Command, Output};
use crate::security::{Principal, Realm};

/// Names a client in its events. Never reused while the node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientNumber(pub(super) u64);

/// For each client, the node receives `Opened`, any number of `Commands`, and then `Ended`.
#[derive(Debug)]
pub(crate) enum ClientEvent {
    /// The client's windows limit what can wait in `outputs`. When the node drops that sender, the connection closes.
    Opened {
        client: ClientNumber,
        outputs: mpsc::UnboundedSender<Vec<Output>>,
    },
    /// Comes before each `Action::Connect`.
    LoggedIn {
        client: ClientNumber,
        principal: Arc<Principal>,
        address: SocketAddr,
    },
    Commands {
        client: ClientNumber,
        commands: Vec<Command>,
    },
    Ended {
        client: ClientNumber,
    },
    /// Follows commands whose bodies were inflated. The node just drops it, since the broker accounts for them from
    /// then on.
    Inflated(Reservation),
    /// The users or the access rules have changed.
    Realm(Arc<Realm>),
    /// Why the node has no bridge to the broker of this name in the topology.
    BridgeFailed(SmolStr, String),
}
