//! The interface between the broker and every protocol: a connection sends [`Command`]s, and gets [`Output`]s back.
//!
//! It has AMQP's model, which the other protocols fit into:
//!
//! - **Credit** bounds both directions. A consumer gets as many deliveries as its [`Credit`] allows, and a connection
//!   sends as much as its [`COMMAND_WINDOW`] allows.
//! - A **[`Tag`]** names a delivery. A protocol translates its own names for deliveries into tags.
//! - An **[`Outcome`]** says what has become of a delivery. A [`Settlement`] gives one to a range of tags.

mod bridge;
mod command;
mod error;
mod output;
mod settlement;
mod subscription;
mod transaction;

pub(crate) use self::bridge::{AdvertUpdate, BridgeSettings};
pub(crate) use self::command::{Action, Bridged, COMMAND_WINDOW, Command, Management, SendOptions};
pub(crate) use self::error::Error;
pub(crate) use self::output::{Delivery, Hints, Output, Reply};
pub(crate) use self::settlement::{CountedRange, Deliveries, Outcome, RangeEnd, Settlement};
pub(crate) use self::subscription::{AckMode, Credit, Subscription};
pub(crate) use self::transaction::{BranchStep, MAX_OPEN_TRANSACTIONS, TransactionId, TransactionOp, XaOp, Xid};
use crate::base::slab::{SlabId, SlabKey};

/// One client connection. Never reused while the node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClientKey(pub(crate) SlabId);

impl ClientKey {
    /// Stands in where work belongs to no client.
    pub(crate) const NONE: Self = Self(SlabId::MAX);
}

impl SlabKey for ClientKey {
    fn id(self) -> SlabId {
        self.0
    }
}

/// One subscription. Its connection numbers them from 1, and reuses no number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConsumerId(pub(crate) u64);

impl ConsumerId {
    /// Stands for a consumer that the client named, but does not have.
    pub(crate) const UNKNOWN: Self = Self(0);
}

/// One delivery. The broker numbers a connection's deliveries from 1, in the order in which it makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag(pub(crate) u64);

/// A command that awaits an answer. The connection chooses the number, and the broker only hands it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId(pub(crate) u64);
