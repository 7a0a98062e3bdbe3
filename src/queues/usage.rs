//! What messages take of memory and store, and whether there is room for more.

use super::{DestinationId, Queues};
use crate::topology::Limits;
use crate::yaml::Size;

/// What does not page out of the indexes is allowed this much even under a smaller memory limit. It grows with the
/// gaps in backlogs far more than with their length.
const MIN_INDEX_BYTES: u64 = 64 << 20;

/// Sums of [`crate::message::Message::cost`], but for `depth`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// Messages that are only in memory.
    pub(crate) pinned: u64,
    /// Stored messages that are in memory too.
    pub(crate) cached: u64,
    pub(crate) stored: u64,
    pub(crate) depth: u64,
}

impl Usage {
    pub(crate) fn memory(&self) -> u64 {
        self.pinned + self.cached
    }
}

/// The part of a limit that producers cannot use, so that messages from other nodes can always pass.
fn transit_allowance(limit: u64) -> u64 {
    limit / 8
}

impl Queues {
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Counts messages that are in no queue yet against the node's memory, or takes them off again.
    pub(crate) fn pin(&mut self, cost: i64) {
        self.usage.pinned = self.usage.pinned.saturating_add_signed(cost);
    }

    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// By default one destination may take half the node's memory, so that it cannot stall the others alone.
    pub(crate) fn memory_limit(&self, id: DestinationId) -> u64 {
        self[id].policy.memory_limit.unwrap_or(self.limits.memory / 2)
    }

    fn store_is_open(&self) -> bool {
        let index_bytes = self.health.index_bytes + self.position_bytes;
        !self.health.low_on_space && index_bytes < self.limits.memory.max(MIN_INDEX_BYTES)
    }

    fn for_producers(&self, limit: u64) -> u64 {
        if self.linked { limit - transit_allowance(limit) } else { limit }
    }

    /// Whether a producer may add a message that stays in memory. One message may overshoot a limit.
    #[inline(always)]
    pub(crate) fn admits_to_memory(&self, id: DestinationId) -> bool {
        self[id].usage.pinned < self.memory_limit(id) && self.usage.memory() < self.for_producers(self.limits.memory)
    }

    pub(crate) fn admits_to_store(&self, id: DestinationId, cost: u64) -> bool {
        let state = &self[id];
        state.policy.store_limit.is_none_or(|limit| state.usage.stored < limit)
            && (self.usage.stored + cost <= self.for_producers(self.limits.store) || self.usage.stored == 0)
            && self.store_is_open()
            && !self.ledger.is_congested()
    }

    pub(crate) fn takes_stored_messages(&self) -> bool {
        self.store_is_open() && self.usage.stored < self.for_producers(self.limits.store)
    }

    /// In words, the limit of the destination itself that keeps producers out.
    pub(crate) fn own_limit_reached(&self, id: DestinationId) -> Option<String> {
        let state = &self[id];
        let memory = Some(("memory_limit", self.memory_limit(id))).filter(|(_, limit)| state.usage.pinned >= *limit);
        let store = state.policy.store_limit.filter(|limit| state.usage.stored >= *limit);
        let (key, limit) = memory.or(store.map(|limit| ("store_limit", limit)))?;
        Some(format!("{} is at its {key} of {}", state.name, Size(limit)))
    }

    /// In words, the limit of the node that keeps producers out, or would keep out a message of a MiB.
    pub(crate) fn node_limit_reached(&self) -> Option<String> {
        if self.health.low_on_space {
            return Some("the node's disk is full".to_owned());
        }
        let Limits { memory, store, .. } = self.limits;
        let near = |&(_, used, limit): &(_, u64, u64)| used + (limit / 8).min(1 << 20) >= self.for_producers(limit);
        let limits = [("store", self.usage.stored, store), ("memory", self.usage.memory(), memory)];
        limits
            .into_iter()
            .find(near)
            .map(|(key, _, limit)| format!("the node is at its {key} limit of {}", Size(limit)))
    }

    /// What a destination could still take from other nodes.
    pub(crate) fn destination_room(&self, id: DestinationId) -> u64 {
        let state = &self[id];
        let left = |limit: u64, used: u64| limit.saturating_add(transit_allowance(limit)).saturating_sub(used);
        let in_store = state.policy.store_limit.map_or(u64::MAX, |limit| left(limit, state.usage.stored));
        left(self.memory_limit(id), state.usage.pinned).min(in_store)
    }

    /// [`Self::destination_room`] for one of the `sharers` durable subscriptions that each message counts for.
    /// One with a backlog may have no consumer, so it leaves the transit allowance to what can move.
    pub(crate) fn subscription_room(&self, id: DestinationId, sharers: u64) -> u64 {
        let limit = if self[id].usage.stored > 0 { self.for_producers(self.limits.store) } else { self.limits.store };
        self.destination_room(id).min(limit.saturating_sub(self.usage.stored).div_ceil(sharers))
    }

    pub(crate) fn memory_room(&self) -> u64 {
        self.limits.memory.saturating_sub(self.usage.pinned)
    }

    pub(crate) fn store_room(&self) -> u64 {
        if self.store_is_open() { self.limits.store.saturating_sub(self.usage.stored) } else { 0 }
    }

    pub(super) fn account(&mut self, id: DestinationId, change: impl Fn(&mut Usage)) {
        change(&mut self.usage);
        change(&mut self[id].usage);
    }

    /// [`Self::account`] for a message that comes or goes, which also calls for a look.
    #[inline]
    pub(super) fn account_and_touch(&mut self, id: DestinationId, change: impl Fn(&mut Usage)) {
        let state = self.destinations.get_mut(&id).expect("a destination outlives its messages");
        change(&mut self.usage);
        change(&mut state.usage);
        state.touch(id, &mut self.touched);
    }
}
