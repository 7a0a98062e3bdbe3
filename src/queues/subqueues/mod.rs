//! The interface to a node's messages. This file opens and closes destinations and subqueues; its submodules add
//! messages, claim them and discard them.

mod claims;
mod discard;
mod insert;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use smol_str::SmolStr;

use super::backlog::Search;
use super::capacity::Capacity;
use super::destination::{DestinationState, Usage};
use super::entry::{Claim, Queued};
use super::expiry::DiscardCause;
use super::pager::Pager;
use super::positions::Counter;
use super::recount;
use super::registry::Registry;
use super::repeats::Repeats;
use super::subqueue::{Role, Subqueue};
use super::taker::{Match, Taker, Target};
use crate::context::{Context, DestinationId};
use crate::message::{DEFAULT_PRIORITY, Destination, Pattern};
use crate::store::{Loaded, Position, Recovered, StoreError, SubqueueId};

/// The result of a search for a taker's next message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Ready(Position),
    /// The search must wait for a page, or for another turn. The destination is woken when it can go on.
    Later,
    Nothing,
}

/// A message that the broker must dead-letter or drop.
pub(crate) struct Discarded {
    pub(crate) claim: Claim,
    pub(crate) queued: Queued,
    pub(crate) cause: DiscardCause,
}

pub(crate) struct Subqueues {
    registry: Registry,
    pager: Pager,
    repeats: Repeats,
    discarded: VecDeque<Discarded>,
    /// The memory that the backlogs' sets of positions took at the last tick.
    position_bytes: u64,
    /// An estimate of the memory that the bins of all backlogs take. Each tick corrects it.
    bin_bytes: u64,
    stored_claims: u64,
}

impl Subqueues {
    pub(crate) fn recover(cx: &mut Context, recovered: &Recovered) -> Result<Self, StoreError> {
        let mut registry = Registry::recover(cx, recovered)?;
        Ok(Self {
            repeats: Repeats::recover(&mut cx.writes, &mut registry, recovered)?,
            registry,
            pager: Pager::default(),
            discarded: VecDeque::new(),
            position_bytes: 0,
            bin_bytes: 0,
            stored_claims: 0,
        })
    }

    /// Applies the policies of a reloaded topology.
    pub(crate) fn reconfigure(&mut self, cx: &mut Context) {
        self.registry.apply_policies(cx.policies());
        cx.wake_all();
    }

    pub(crate) fn find(&self, name: &Destination) -> Option<DestinationId> {
        self.registry.find(name)
    }

    pub(crate) fn is_open(&self, id: DestinationId) -> bool {
        self.registry.is_open(id)
    }

    pub(crate) fn destinations(&self) -> impl Iterator<Item = (DestinationId, &DestinationState)> {
        self.registry.destinations()
    }

    pub(crate) fn destination_count(&self) -> usize {
        self.registry.destination_count()
    }

    /// The open destinations that a consumer of this pattern takes from.
    pub(crate) fn matching(&self, pattern: &Pattern) -> Vec<DestinationId> {
        self.registry.matching(pattern)
    }

    /// The open temporary destinations of one client connection.
    pub(crate) fn owned_by(&self, owner: &SmolStr) -> Vec<DestinationId> {
        self.registry.owned_by(owner)
    }

    pub(crate) fn open(&mut self, cx: &mut Context, name: &Destination) -> DestinationId {
        self.registry.open(cx, name)
    }

    /// Forgets a destination that has no message, transit subqueue or subscriber left.
    pub(crate) fn close(&mut self, cx: &mut Context, id: DestinationId) {
        let DestinationState { main, history, scheduled, dead_letters, handover, .. } = self[id];
        for queue in [main, history, scheduled, dead_letters, handover].into_iter().flatten() {
            self.delete(cx, queue);
        }
        self.registry.close(cx, id);
    }

    /// The destination's main subqueue, created if need be.
    pub(crate) fn main(&mut self, id: DestinationId) -> SubqueueId {
        self.queue(id, Role::Main)
    }

    /// The destination's subqueue for a target, created if need be.
    pub(crate) fn transit_queue(&mut self, id: DestinationId, target: &Target) -> SubqueueId {
        let existing = self[id].transit_queues.get(target).copied();
        existing.unwrap_or_else(|| self.registry.create_subqueue(id, Role::Transit(target.clone())))
    }

    /// The destination's subqueue in this role, created if need be. A subscriber always gets a new one.
    pub(crate) fn queue(&mut self, destination: DestinationId, role: Role) -> SubqueueId {
        match self[destination].slot(&role) {
            Some(&mut Some(id)) => id,
            _ => self.registry.create_subqueue(destination, role),
        }
    }

    /// Deletes a subqueue with whatever waits in it. It must have no claims, and nothing in the store.
    pub(crate) fn delete(&mut self, cx: &mut Context, id: SubqueueId) {
        while let Some(index) = self.discarded.iter().position(|discarded| discarded.claim.queue == id) {
            let discarded = self.discarded.remove(index).expect("it was just found");
            self.remove(cx, discarded.claim);
        }
        while let Search::Found(position) = self[id].backlog.search((&Taker::First).into(), false, |_| Match::Take) {
            let (claim, _) = self.take(cx, id, position);
            self.remove(cx, claim);
        }
        self.registry.remove_subqueue(&mut cx.writes, id);
    }

    pub(crate) fn usage(&self) -> Usage {
        self.registry.usage()
    }

    pub(crate) fn capacity<'a>(&'a self, cx: &'a Context) -> Capacity<'a> {
        Capacity::new(cx, &self.registry, self.position_bytes)
    }

    /// Counts messages that are in no subqueue yet against the node's memory. A negative cost takes them off again.
    pub(crate) fn pin(&mut self, cost: i64) {
        self.registry.pin(cost);
    }

    /// How many stored messages are claimed. Their claims take memory that no limit on messages covers.
    pub(crate) fn stored_claims(&self) -> u64 {
        self.stored_claims
    }

    /// Whether the destination holds a message that a consumer could take, and so make room.
    pub(crate) fn can_drain(&self, id: DestinationId) -> bool {
        let state = &self[id];
        state.usage.depth > state.side_queues().map(|queue| self[queue].waiting_count()).sum()
    }

    /// All that a topic's history holds now lies before this position, and all that it will be given lies after.
    pub(crate) fn end_of_history(&self, id: DestinationId) -> Position {
        self[id].main_counter.peek(DEFAULT_PRIORITY)
    }

    /// A snapshot that tells the messages that a queue, or a topic's history, has had so far from later ones.
    pub(crate) fn counter(&self, id: DestinationId) -> Counter {
        self[id].main_counter
    }

    /// Flags as redelivered what the store held when the node started.
    pub(crate) fn flag_recovered(&mut self, cx: &mut Context) {
        self.repeats.flag_recovered(&mut cx.writes, cx.now.wall);
    }

    /// Flags as redelivered all that the store holds now.
    pub(crate) fn flag_stored(&mut self, cx: &mut Context) {
        self.repeats.flag_stored(&mut cx.writes, &self.registry);
    }

    /// Flags as redelivered the stored copies of a topic's messages that wait for other nodes.
    pub(crate) fn flag_in_transit(&mut self, cx: &mut Context, topic: DestinationId) {
        for &id in self.registry[topic].transit_queues.values() {
            self.repeats.flag_subqueue(&mut cx.writes, &self.registry, id);
        }
    }

    /// Asks the store for the next pages. Call it at the end of each turn.
    pub(crate) fn read_pages(&mut self, cx: &mut Context) {
        self.pager.read_pages(cx, &mut self.registry);
    }

    pub(crate) fn page_loaded(&mut self, cx: &mut Context, id: SubqueueId, page: Vec<Loaded>) {
        let spooled = page.iter().filter(|loaded| !loaded.message.head.persistent).map(|loaded| loaded.position);
        let stale = Vec::from_iter(spooled.filter(|&position| self.repeats.was_recovered(id, position)));
        if !self.pager.page_loaded(cx, &mut self.registry, id, page) {
            return;
        }
        // An earlier run spooled these non-persistent messages, and may have delivered them.
        for position in stale {
            if self[id].backlog.get(position).is_some() {
                self.discard_at(cx, id, position, DiscardCause::Unwanted);
            }
        }
        cx.wake(self[id].destination);
        self.pager.postpone_eviction(cx);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.pager.evict_idle(&mut self.registry, cx.now.monotonic);
        self.position_bytes = self.registry.subqueues().map(|(_, queue)| queue.backlog.position_bytes()).sum();
        self.bin_bytes = self.registry.subqueues().map(|(_, queue)| queue.backlog.bin_bytes()).sum();
        self.registry.shrink();
        self.begin_sweeps(cx);
        self.repeats.prune(&mut cx.writes, &self.registry);
    }

    /// Panics unless the counts of claims and the usage figures match a recount. `claims` are all that the other
    /// parts hold, and `pinned` is what they have added by [`Self::pin`].
    pub(crate) fn check<'a>(&'a self, claims: impl Iterator<Item = &'a Claim>, pinned: u64) {
        let claims = claims.chain(self.discarded.iter().map(|discarded| &discarded.claim));
        assert_eq!(self.stored_claims, recount::check(&self.registry, claims, pinned), "claims on stored messages");
    }
}

impl Index<DestinationId> for Subqueues {
    type Output = DestinationState;

    fn index(&self, id: DestinationId) -> &DestinationState {
        &self.registry[id]
    }
}

impl IndexMut<DestinationId> for Subqueues {
    fn index_mut(&mut self, id: DestinationId) -> &mut DestinationState {
        &mut self.registry[id]
    }
}

impl Index<SubqueueId> for Subqueues {
    type Output = Subqueue;

    fn index(&self, id: SubqueueId) -> &Subqueue {
        &self.registry[id]
    }
}

impl IndexMut<SubqueueId> for Subqueues {
    fn index_mut(&mut self, id: SubqueueId) -> &mut Subqueue {
        &mut self.registry[id]
    }
}
