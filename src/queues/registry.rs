//! Owns the open destinations and their subqueues, finds them by name, and keeps the store's records of them.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::backlog::Backlog;
use super::destination::{DestinationState, Usage};
use super::names::Names;
use super::positions::Positions;
use super::subqueue::{Declared, Role, Subqueue};
use crate::base::id_map::IdMap;
use crate::base::printable::Printable;
use crate::base::shrink::shrink;
use crate::base::slab::{IdPool, Slab, SlabId};
use crate::context::writes::{self, Table, WriteBatcher};
use crate::context::{Context, DestinationId};
use crate::message::{Destination, Pattern};
use crate::store::{Position, Recovered, StoreError, SubqueueId};
use crate::topology::Policies;

/// The store's record of a subqueue.
#[derive(Serialize, Deserialize)]
pub(super) struct SubqueueRecord {
    pub(super) destination: Destination,
    pub(super) role: Role,
    /// Whether it may hold messages that expire, and so needs a sweep after a restart.
    pub(super) expiring: bool,
}

#[derive(Default)]
pub(super) struct Registry {
    destinations: Slab<DestinationId, DestinationState>,
    destination_ids: IdPool,
    subqueues: IdMap<SubqueueId, Subqueue>,
    /// Its hash has a random key, since clients choose the names. Iterating over it would not be reproducible.
    by_name: HashMap<Destination, DestinationId>,
    names: Names,
    /// The temporary destinations, by owner.
    temporaries: BTreeSet<(SmolStr, DestinationId)>,
    next_subqueue: u64,
    /// The sum over all destinations, and what [`Self::pin`] has added.
    usage: Usage,
}

impl Registry {
    /// Rebuilds the subqueues that the store holds, with all their messages paged out.
    pub(super) fn recover(cx: &mut Context, recovered: &Recovered) -> Result<Self, StoreError> {
        let mut registry = Self::default();
        for (id, record) in writes::recover::<SubqueueId, SubqueueRecord>(&recovered.records, Table::Queue)? {
            let destination = registry.open(cx, &record.destination);
            registry.reserve_id(id);
            registry.add_subqueue(id, destination, record.role);
            registry[id].declared = if record.expiring { Declared::Expiring } else { Declared::Yes };
            if record.expiring {
                registry[id].expiry.request_sweep();
            }
        }
        for (&id, stored) in &recovered.queues {
            let unknown =
                || StoreError::Fatal(format!("queue number {} has lost its name: run `ferrymq store repair`", id.0));
            let destination = registry.subqueue(id).ok_or_else(unknown)?.destination;
            let (mut paged, count) = (Positions::default(), stored.count());
            for run in &stored.positions {
                registry.skip_past(id, run.end - 1);
                paged.insert(run.clone());
            }
            registry.account(destination, |usage| {
                usage.stored += stored.cost;
                usage.depth += count;
            });
            registry[id].backlog = Backlog::recovered(paged, stored.cost, count);
        }
        Ok(registry)
    }

    pub(super) fn find(&self, name: &Destination) -> Option<DestinationId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn is_open(&self, id: DestinationId) -> bool {
        self.destinations.contains_key(&id)
    }

    pub(super) fn destinations(&self) -> impl Iterator<Item = (DestinationId, &DestinationState)> {
        self.destinations.iter()
    }

    pub(super) fn destination_count(&self) -> usize {
        self.destinations.len()
    }

    pub(super) fn matching(&self, pattern: &Pattern) -> Vec<DestinationId> {
        if let Some(name) = pattern.exact() {
            return self.find(&name).into_iter().collect();
        }
        let matches = |id: &DestinationId| pattern.draws(&self[*id].name);
        match self.names.candidates(pattern) {
            Some(candidates) => candidates.filter(matches).collect(),
            None => self.destinations.keys().filter(matches).collect(),
        }
    }

    pub(super) fn owned_by(&self, owner: &SmolStr) -> Vec<DestinationId> {
        let all = (owner.clone(), DestinationId(SlabId::MIN))..=(owner.clone(), DestinationId(SlabId::MAX));
        self.temporaries.range(all).map(|&(_, id)| id).collect()
    }

    pub(super) fn open(&mut self, cx: &mut Context, name: &Destination) -> DestinationId {
        if let Some(id) = self.find(name) {
            return id;
        }
        let id = DestinationId(self.destination_ids.take());
        self.by_name.insert(name.clone(), id);
        self.names.insert(name, id);
        self.destinations.insert(id, DestinationState::new(name.clone(), cx.policies().of(name)));
        self.temporaries.extend(name.owner().map(|owner| (owner.into(), id)));
        cx.scheduler.register(id);
        tracing::debug!("opened {}", Printable(name));
        id
    }

    pub(super) fn close(&mut self, cx: &mut Context, id: DestinationId) {
        let state = self.destinations.remove(&id).expect("only an open destination is closed");
        assert_eq!(state.subqueue_count(), 0, "a destination outlives its subqueues");
        self.by_name.remove(&state.name);
        self.names.remove(&state.name, id);
        if let Some(owner) = state.name.owner() {
            self.temporaries.remove(&(owner.into(), id));
        }
        cx.scheduler.unregister(id);
        self.destination_ids.release(id.0);
        tracing::debug!("closed {}", Printable(&state.name));
    }

    pub(super) fn apply_policies(&mut self, policies: &Policies) {
        for state in self.destinations.values_mut() {
            state.policy = policies.of(&state.name);
        }
    }

    /// `None` if it has been deleted.
    pub(super) fn subqueue(&self, id: SubqueueId) -> Option<&Subqueue> {
        self.subqueues.get(&id)
    }

    pub(super) fn subqueue_mut(&mut self, id: SubqueueId) -> Option<&mut Subqueue> {
        self.subqueues.get_mut(&id)
    }

    pub(super) fn subqueues(&self) -> impl Iterator<Item = (SubqueueId, &Subqueue)> {
        self.subqueues.iter().map(|(&id, queue)| (id, queue))
    }

    pub(super) fn subqueues_mut(&mut self) -> impl Iterator<Item = (SubqueueId, &mut Subqueue)> {
        self.subqueues.iter_mut().map(|(&id, queue)| (id, queue))
    }

    /// A subqueue and its destination.
    pub(super) fn with_destination(&mut self, id: SubqueueId) -> (&Subqueue, &mut DestinationState) {
        let queue = &self.subqueues[&id];
        (queue, self.destinations.get_mut(&queue.destination).expect("the destination is open"))
    }

    /// The name of a subqueue's destination, fit for a log.
    pub(super) fn name_of(&self, id: SubqueueId) -> impl Display {
        Printable(&self[self[id].destination].name)
    }

    pub(super) fn create_subqueue(&mut self, destination: DestinationId, role: Role) -> SubqueueId {
        let id = SubqueueId(self.next_subqueue);
        self.next_subqueue += 1;
        self.add_subqueue(id, destination, role);
        id
    }

    fn add_subqueue(&mut self, id: SubqueueId, destination: DestinationId, role: Role) {
        self[destination].add_subqueue(id, &role);
        self.subqueues.insert(id, Subqueue::new(destination, role));
    }

    pub(super) fn remove_subqueue(&mut self, writes: &mut WriteBatcher, id: SubqueueId) {
        let queue = self.subqueues.remove(&id).expect("only an existing subqueue is deleted");
        assert!(queue.is_unused(), "a subqueue outlives its claims and its stored messages");
        self[queue.destination].remove_subqueue(&queue.role);
        if queue.declared != Declared::No {
            writes.delete(Table::Queue, &id);
        }
    }

    /// Writes the subqueue's record if need be. Call it for each stored message, so that both go in one batch.
    pub(super) fn declare(&mut self, writes: &mut WriteBatcher, id: SubqueueId, expiring: bool) {
        let declared = if expiring { Declared::Expiring } else { Declared::Yes };
        if self[id].declared < declared {
            self[id].declared = declared;
            let (destination, role) = (self[self[id].destination].name.clone(), self[id].role.clone());
            writes.put(Table::Queue, &id, &SubqueueRecord { destination, role, expiring });
        }
    }

    /// Keeps new subqueues from getting this id, or a lower one.
    pub(super) fn reserve_id(&mut self, id: SubqueueId) {
        self.next_subqueue = self.next_subqueue.max(id.0 + 1);
    }

    /// Keeps the subqueue's new messages from getting this position, or an earlier one.
    pub(super) fn skip_past(&mut self, id: SubqueueId, position: Position) {
        let (queue, state) = self.with_destination(id);
        match queue.role {
            Role::Main | Role::History => state.main_counter.skip_past(position),
            Role::Transit(_) | Role::Subscriber | Role::DeadLetters | Role::Handover => {
                state.copy_counter.skip_past(position);
            }
            Role::Scheduled => {}
        }
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    /// Applies one change to the usage of both a destination and the node.
    pub(super) fn account(&mut self, id: DestinationId, change: impl Fn(&mut Usage)) -> &mut DestinationState {
        change(&mut self.usage);
        let state = &mut self[id];
        change(&mut state.usage);
        state
    }

    pub(super) fn pin(&mut self, cost: i64) {
        self.usage.pinned = self.usage.pinned.checked_add_signed(cost).expect("only what was pinned is unpinned");
    }

    pub(super) fn shrink(&mut self) {
        for queue in self.subqueues.values_mut() {
            queue.backlog.shrink();
        }
        shrink(&mut self.by_name);
        self.destinations.shrink();
        self.subqueues.shrink();
    }
}

impl Index<DestinationId> for Registry {
    type Output = DestinationState;

    fn index(&self, id: DestinationId) -> &DestinationState {
        self.destinations.get(&id).expect("the destination is open")
    }
}

impl IndexMut<DestinationId> for Registry {
    fn index_mut(&mut self, id: DestinationId) -> &mut DestinationState {
        self.destinations.get_mut(&id).expect("the destination is open")
    }
}

impl Index<SubqueueId> for Registry {
    type Output = Subqueue;

    fn index(&self, id: SubqueueId) -> &Subqueue {
        self.subqueue(id).expect("the subqueue exists")
    }
}

impl IndexMut<SubqueueId> for Registry {
    fn index_mut(&mut self, id: SubqueueId) -> &mut Subqueue {
        self.subqueue_mut(id).expect("the subqueue exists")
    }
}
