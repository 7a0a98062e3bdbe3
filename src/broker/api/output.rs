//! What the broker tells a connection.

use std::sync::Arc;

use super::bridge::AdvertUpdate;
use super::error::Error;
use super::transaction::Xid;
use super::{ConsumerId, RequestId, Tag};
use crate::message::Message;

/// Errors are boxed, since every delivery is moved as one of these.
#[derive(Debug)]
pub(crate) enum Output {
    Confirmed(RequestId, Reply),
    /// A command had no effect. The connection stays, unless its protocol ends it after an error.
    Refused(Option<RequestId>, Box<Error>),
    Deliver(Delivery),
    /// A browser has seen all that there is, or a `Credit::One` has timed out.
    NothingLeft(ConsumerId),
    /// The node has ended this consumer, and taken back its deliveries.
    ConsumerEnded(ConsumerId, Box<Error>),
    /// For a bridge.
    Adverts(Box<AdvertUpdate>),
    /// This much of the connection's `COMMAND_WINDOW` is free again.
    Credit(u64),
    /// Whether the connection is to stop reading, though its window has room, because too many sends are blocked.
    Pause(bool),
    /// The node takes no more of the client's commands. [`Output::Closed`] follows once its deliveries are flushed.
    Closing,
    /// The last output to a client.
    Closed,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Done,
    /// The branch did nothing, and has ended.
    NothingToCommit,
    Prepared(Vec<Xid>),
}

#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) consumer: ConsumerId,
    pub(crate) tag: Tag,
    pub(crate) message: Arc<Message>,
    /// How often the message may have been delivered before.
    pub(crate) redeliveries: u16,
    pub(crate) hints: Hints,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    /// This is the first message of its group that this consumer gets.
    pub(crate) opens_group: bool,
    /// Its reply-to is a temporary destination that is known to have been deleted.
    pub(crate) reply_to_deleted: bool,
}
