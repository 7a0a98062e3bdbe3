//! The questions that the broker and the mesh ask each other in the middle of their own work.
//!
//! Everything else passes between them through the engine, as return values.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::advert::ExclusiveRank;
use super::plan::Plan;
use crate::base::identity::NodeName;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::message::{Destination, Pattern};
use crate::queues::Subqueues;
use crate::selector::Selector;

/// The other nodes, as the broker sees them.
pub(crate) trait RemoteView {
    fn plan(&mut self, id: DestinationId, name: &Destination) -> Arc<Plan>;

    /// Whether another node has asked for a destination, which need not be open here.
    fn is_wanted(&self, name: &Destination) -> bool;

    /// Like [`Self::is_wanted`], but leaves out the nodes that are out of reach, whose demand may be stale.
    fn is_wanted_within_reach(&self, name: &Destination) -> bool;

    /// Whether every node that this one has heard of is within reach.
    fn is_whole(&self) -> bool;

    fn can_reach(&self, node: &NodeName) -> bool;

    /// Whether the links now carry messages to `node`: those of the one destination in `names`, or else any.
    fn can_send(&mut self, names: &Pattern, node: &NodeName) -> bool;

    /// The nodes that have been out of reach for `time` or longer.
    fn absent_for(&self, time: Duration, now: Monotonic) -> BTreeSet<NodeName>;

    /// The node that has inherited the durable subscriptions of `node`, if the mesh has forgotten that.
    fn heir_of(&self, node: &NodeName) -> Option<&NodeName>;

    /// The rank for a new exclusive consumer.
    fn next_rank(&mut self) -> ExclusiveRank;
}

/// This node's broker, as the mesh sees it while it takes transfers and grants credit.
pub(crate) trait LocalView {
    /// Opens a destination for a neighbour's flow, with the local consumers that match it.
    fn open(&mut self, cx: &mut Context, queues: &mut Subqueues, name: &Destination) -> DestinationId;

    fn is_draining(&self) -> bool;

    /// Whether this node takes over from `node`, which is draining.
    fn is_heir_of(&self, node: &NodeName) -> bool;

    /// The demand of the consumers that a flow with this selector feeds. It is up to date after a dispatch.
    fn demand(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        selector: Option<&Selector>,
    ) -> LocalDemand;

    /// The selectors whose [`Self::demand`] may have changed since the last call.
    fn take_changed_selectors(&mut self, destination: DestinationId) -> BTreeSet<Selector>;

    /// What the destination, and the durable subscriptions that it feeds, could still take from other nodes.
    fn room(&self, cx: &Context, queues: &Subqueues, destination: DestinationId) -> u64;
}

/// How readily the local consumers take a destination's messages.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LocalDemand {
    /// There is such a consumer at all.
    pub(crate) present: bool,
    /// One of them has room, and nothing here to take.
    pub(crate) starved: bool,
    /// The cost of all that they have taken so far.
    pub(crate) drained: u64,
}
