//! The interface between the connection loop and a protocol. An adapter translates frames to the broker's commands, and
//! the broker's outputs to frames. It does no I/O.

use std::time::Duration;

use bytes::BytesMut;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::write_buffer::WriteBuffer;
use crate::base::time::Timestamp;
use crate::broker::api::{self, AdvertUpdate, Command, ConsumerId, Delivery, Reply, RequestId};
use crate::message::VISITED_BROKERS;
use crate::security::{Login, Principal};

/// The most parts that a composite destination may have.
pub(super) const MAX_PARTS: usize = 100;

/// The property that marks a message whose producer compressed its body. No client is shown it.
pub(super) const COMPRESSED: &str = "JMS_FerryMQ_Compressed";

/// Whether a property is the node's own, so that no client is shown it.
pub(super) fn is_hidden(property: &str) -> bool {
    property == COMPRESSED || property == VISITED_BROKERS
}

/// Looks up a client's present rights. `None` if it has no login.
pub(super) type RightsLookup<'a> = &'a dyn Fn() -> Option<Principal>;

pub(super) trait ProtocolAdapter: Send {
    /// `Connecting` from when it has produced an `Action::Connect`, which needs a request id, until that is answered.
    fn phase(&self) -> Phase;

    /// Removes the next whole frame from `input`, if there is one, and translates it. A frame that does not involve the
    /// broker is answered directly.
    fn next_command(
        &mut self,
        input: &mut BytesMut,
        now: Timestamp,
        output: &mut WriteBuffer,
    ) -> Result<Option<Command>, Fault>;

    /// Returns a command that is not the translation of a frame. It is called after every event, also while the
    /// connection is paused.
    fn poll(&mut self, _now: Instant, _: RightsLookup, _output: &mut WriteBuffer) -> Result<Option<Command>, Fault> {
        Ok(None)
    }

    /// When to call [`Self::poll`] if nothing happens until then.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Takes the mesh's adverts, which the node sends only to a bridge.
    fn learn(&mut self, _: AdvertUpdate, _output: &mut WriteBuffer) {}

    /// If [`Self::next_command`] has just stopped at a compressed body, returns the memory needed to inflate it. The
    /// next call inflates it.
    fn memory_need(&self) -> Option<usize> {
        None
    }

    /// The total length of the unfinished frame in `input`, if its header has announced one.
    fn announced_length(&self, input: &[u8]) -> Option<usize>;

    /// Takes the credentials that came with the `Action::Connect` that was just translated.
    fn take_login(&mut self) -> Login;

    /// Called if the stream ended this many bytes into a frame.
    fn input_truncated(&self, _bytes: usize) {}

    /// Answers a request. `PendingRequests` can keep what the adapter needs for that.
    fn confirmed(&mut self, request: RequestId, reply: Reply, output: &mut WriteBuffer);

    /// Reports an error to the client. Fails if the protocol has to close the connection after one.
    fn refused(
        &mut self,
        request: Option<RequestId>,
        error: &api::Error,
        output: &mut WriteBuffer,
    ) -> Result<(), Fault>;

    /// Writes nothing if the consumer has since unsubscribed.
    fn deliver(&mut self, delivery: &Delivery, output: &mut WriteBuffer);

    /// A browse has ended, or a pull has found no message.
    fn nothing_left(&mut self, consumer: ConsumerId, output: &mut WriteBuffer);

    /// Tells the client that the node has ended a consumer. Fails if the protocol can only do that by closing.
    fn consumer_ended(
        &mut self,
        consumer: ConsumerId,
        cause: &api::Error,
        output: &mut WriteBuffer,
    ) -> Result<(), Fault>;

    /// The bytes of the client's own text, such as receipt ids, that the adapter keeps for unanswered requests.
    fn pending_bytes(&self) -> usize {
        0
    }

    /// Frees the capacity that a burst left behind.
    fn shrink(&mut self);

    /// While the connection is not being read, it is probed with heart-beats only if this holds.
    fn has_consumers(&self) -> bool;

    /// Writes something that the client ignores.
    fn heart_beat(&mut self, output: &mut WriteBuffer);

    /// Writes the error with which the connection closes.
    fn report(&mut self, fault: &Fault, output: &mut WriteBuffer);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The client has not yet sent its opening frame.
    Handshake,
    /// The broker has not yet answered the login. Later frames are not translated, since the login may be refused.
    Connecting,
    Open(HeartBeats),
    /// The client has turned out to be a broker, so another adapter takes over.
    HandedOver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct HeartBeats {
    /// The longest silence that the client tolerates from us.
    pub(super) ours: Option<Duration>,
    /// The longest pause that the client promised to make.
    pub(super) theirs: Option<Duration>,
}

/// Why the node ends a connection.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) cause: String,
    /// The client's own name for the request that failed, if it gave one.
    pub(super) request: Option<SmolStr>,
}

impl Fault {
    pub(super) fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), request: None }
    }
}
