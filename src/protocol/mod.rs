//! Client connections: accepts them, detects their protocol, and translates it to the broker's commands.

mod buffers;
mod connection;
mod dialect;
mod driver;
mod server;
pub(crate) mod stomp;
#[cfg(test)]
mod tests;

use tokio::sync::mpsc;

pub(crate) use self::server::serve;
use crate::broker::api::{Command, Output, SessionId};

/// What connections tell the node. For each session: `Opened`, any number of `Commands`, then `Ended`.
#[derive(Debug)]
pub(crate) enum ClientEvent {
    /// The session's windows bound what waits in `outputs`. When the node drops it, the connection closes.
    Opened {
        session: SessionId,
        outputs: mpsc::UnboundedSender<Vec<Output>>,
    },
    Commands {
        session: SessionId,
        commands: Vec<Command>,
    },
    Ended {
        session: SessionId,
    },
}
