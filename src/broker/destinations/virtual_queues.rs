//! The queues of virtual topics, anywhere in the mesh.
//!
//! From its first consumer on, such a queue gets a copy of each of its topic's messages, even while it has no consumer.

use std::collections::BTreeSet;
use std::mem;

use super::opening::{Opened, open};
use crate::base::identity::NodeName;
use crate::broker::counts::Counts;
use crate::context::Context;
use crate::context::writes::{self, Table};
use crate::demand::{Advert, LocalAdverts};
use crate::message::{Destination, Pattern, PatternMap, VirtualQueue};
use crate::queues::Subqueues;
use crate::store::{Recovered, StoreError};
use crate::topology::Policies;

#[derive(Default)]
pub(crate) struct VirtualQueues {
    /// By topic, the consumer groups that a node or the topology has asked for.
    groups: PatternMap<Counts<VirtualQueue>>,
    /// Those that this node stores and advertises.
    local: BTreeSet<VirtualQueue>,
    /// Those that each other node advertises, which this node adopts if it becomes that node's heir.
    remote: BTreeSet<(NodeName, VirtualQueue)>,
    /// A group may have gone since [`Self::take_removal`] was last called.
    removal: bool,
}

impl VirtualQueues {
    /// The queues that get a copy of a virtual topic's messages, each with whether it gets only what its present
    /// consumers select.
    pub(crate) fn fed_by(&self, policies: &Policies, topic: &Destination) -> Vec<(Destination, bool)> {
        let (mut served, mut fed) = (BTreeSet::new(), Vec::new());
        for queue in self.groups.matching(topic).flat_map(Counts::keys) {
            let Some(name) = queue.fed_by(topic) else { continue };
            let Some(naming) = policies.namings_of(topic).find(|it| it.queue_of(&(&name).into()).is_some()) else {
                continue;
            };
            // As in ActiveMQ, a consumer with a wildcard has copies of its own beside those of its group's others.
            fed.extend(match served.insert(&queue.group) {
                true => Some((name, naming.selector_aware)),
                false => queue.wildcard_queue().map(|name| (name, true)),
            });
        }
        fed
    }

    pub(crate) fn local_count(&self) -> usize {
        self.local.len()
    }

    /// Whether a subscription to these patterns would add a queue to this node.
    pub(crate) fn is_any_new(&self, policies: &Policies, patterns: &[Pattern]) -> bool {
        patterns.iter().filter_map(|pattern| policies.virtual_queue(pattern)).any(|queue| !self.local.contains(&queue))
    }

    pub(super) fn of_node(&self, node: &NodeName) -> Vec<VirtualQueue> {
        self.remote.iter().filter(|(owner, _)| owner == node).map(|(_, queue)| queue.clone()).collect()
    }

    /// Those that no other node than `node` advertises.
    pub(super) fn only_of(&self, node: &NodeName) -> Vec<VirtualQueue> {
        let elsewhere = BTreeSet::from_iter(self.remote.iter().filter(|(owner, _)| owner != node).map(|(_, it)| it));
        self.of_node(node).into_iter().filter(|queue| !elsewhere.contains(queue)).collect()
    }

    pub(super) fn count(&mut self, queue: &VirtualQueue, holds: bool) {
        self.groups.edit(&queue.topics, |groups| groups.update(queue, holds));
        self.removal |= !holds;
    }

    pub(super) fn take_removal(&mut self) -> bool {
        mem::take(&mut self.removal)
    }

    pub(super) fn learn(&mut self, node: &NodeName, queue: &VirtualQueue, holds: bool) {
        let entry = (node.clone(), queue.clone());
        _ = if holds { self.remote.insert(entry) } else { self.remote.remove(&entry) };
        self.count(queue, holds);
    }

    /// Stores and advertises a queue, unless this node already does.
    pub(super) fn keep(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        queue: VirtualQueue,
    ) -> Option<Opened> {
        if self.local.contains(&queue) {
            return None;
        }
        cx.writes.put(Table::VirtualQueue, &queue, &());
        self.install(cx, queues, adverts, queue)
    }

    fn install(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        queue: VirtualQueue,
    ) -> Option<Opened> {
        // The destination is opened so that operators see it, and so that the clean-up removes it once it is idle.
        let opened = queue.queues().as_ref().and_then(Pattern::exact).and_then(|name| {
            let (destination, opened) = open(cx, queues, &name);
            queues.main(destination);
            opened
        });
        self.count(&queue, true);
        adverts.add(Advert::VirtualQueue(queue.clone()));
        self.local.insert(queue);
        opened
    }

    /// Stops filling the destination, if it is a virtual topic's queue.
    pub(super) fn remove(&mut self, cx: &mut Context, adverts: &mut LocalAdverts, name: &Destination) {
        if let Some(queue) = cx.policies().virtual_queue(&name.into()).filter(|queue| self.local.remove(queue)) {
            cx.writes.delete(Table::VirtualQueue, &queue);
            self.count(&queue, false);
            adverts.remove(Advert::VirtualQueue(queue));
        }
    }

    pub(super) fn recover(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        recovered: &Recovered,
    ) -> Result<(), StoreError> {
        for (queue, ()) in writes::recover::<VirtualQueue, ()>(&recovered.records, Table::VirtualQueue)? {
            // No consumer exists yet.
            _ = self.install(cx, queues, adverts, queue);
        }
        Ok(())
    }

    /// What this node should be advertising of them.
    pub(super) fn adverts(&self) -> impl Iterator<Item = Advert> {
        self.local.iter().cloned().map(Advert::VirtualQueue)
    }
}
