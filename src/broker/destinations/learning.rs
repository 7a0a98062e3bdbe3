//! Keeps [`Destinations`] in step with other nodes' adverts, also when a node drains or loses its store.

use super::Destinations;
use super::missing::stored_interest;
use super::opening::Opened;
use crate::base::identity::NodeName;
use crate::broker::advisories::Advisories;
use crate::context::Context;
use crate::context::writes::{self, Table};
use crate::demand::{Advert, Durable, DurableKey, StoredInterest};
use crate::message::VirtualQueue;
use crate::queues::Subqueues;
use crate::store::{Recovered, StoreError};
use crate::topology::StoreSettings;

impl Destinations {
    /// Notes that `node` has begun or ceased to make an advert. The reviews at the end of the turn act on it.
    pub(crate) fn learn(
        &mut self,
        cx: &mut Context,
        advisories: &mut Advisories,
        node: &NodeName,
        advert: &Advert,
        holds: bool,
    ) {
        match advert {
            Advert::Demand(demand) => advisories.count_listener(&demand.pattern, holds),
            Advert::Durable(durable) if holds => self.add_remote_durable(cx, node, durable),
            Advert::Durable(durable) => self.durables.learn(node, durable, false),
            Advert::Resigned(demand) => self.durables.learn_resigned(demand, holds),
            Advert::VirtualQueue(queue) if holds => self.add_remote_virtual_queue(cx, node, queue),
            Advert::VirtualQueue(queue) => self.virtual_queues.learn(node, queue, false),
            Advert::Temporary(name) => self.temporaries.learn(advisories, node, name, holds),
            Advert::Owner(connection) => self.requests.learn_owner(connection, holds),
            Advert::Request { reply_to, to } => self.requests.learn_request(reply_to, to, holds),
            Advert::Draining { heir } => {
                self.drains.learn_drain(node, heir, holds);
                self.durables.review_all_later();
            }
            Advert::Adopted(adoptee) => {
                self.drains.learn_adoption(adoptee, holds);
                self.roamers.learn_adoption(node, adoptee, holds);
            }
            Advert::Missing { home, interest } if holds && home == cx.name() => self.missing.report(interest.clone()),
            Advert::SkipsServed => self.roamers.learn_ability(node, holds),
            Advert::Missing { .. } | Advert::Login { .. } | Advert::Inherited(_) | Advert::Bridge(_) => {}
        }
    }

    fn add_remote_durable(&mut self, cx: &mut Context, node: &NodeName, durable: &Durable) {
        // An older copy of the node's store has the subscription as it was before its subscriber changed it.
        let lost = self.missing.durable(node, &durable.key);
        if lost.is_some_and(|lost| lost.generation > durable.generation && lost.demand != durable.demand) {
            return tracing::debug!(%node, key = ?durable.key, "ignored an outdated durable subscription");
        }
        self.release_missing_durable(cx, node, &durable.key);
        self.durables.learn(node, durable, true);
    }

    fn add_remote_virtual_queue(&mut self, cx: &mut Context, node: &NodeName, queue: &VirtualQueue) {
        self.release_missing(cx, node, &StoredInterest::VirtualQueue(queue.clone()));
        self.virtual_queues.learn(node, queue, true);
    }

    /// Call for an advert that has vanished because `home` runs on another store. Returns true if this node keeps it
    /// in force until the right store is back. Otherwise the caller treats it as withdrawn.
    pub(crate) fn hold_missing(&mut self, cx: &mut Context, home: &NodeName, advert: &Advert) -> bool {
        // A store in memory never comes back.
        let in_memory = cx.topology().nodes.get(home).is_some_and(|node| node.store == StoreSettings::Memory);
        let Some(interest) = stored_interest(advert).filter(|_| !in_memory) else { return false };
        if matches!(&interest, StoredInterest::Durable(durable) if self.durables.has_ended(cx, home, durable)) {
            return false;
        }
        tracing::debug!(%home, ?interest, "holding messages for what a node has lost with its store");
        cx.writes.put(Table::Missing, &(home, &interest), &());
        self.missing.add(&mut self.adverts, home.clone(), interest);
        true
    }

    pub(super) fn release_missing_durable(&mut self, cx: &mut Context, home: &NodeName, key: &DurableKey) {
        if let Some(lost) = self.missing.durable(home, key).cloned() {
            self.release_missing(cx, home, &StoredInterest::Durable(lost));
        }
    }

    /// Treats an advert that [`Self::hold_missing`] kept in force as withdrawn.
    fn release_missing(&mut self, cx: &mut Context, home: &NodeName, interest: &StoredInterest) {
        if self.missing.remove(cx, &mut self.adverts, home, interest) {
            match interest {
                StoredInterest::Durable(durable) => self.durables.learn(home, durable, false),
                StoredInterest::VirtualQueue(queue) => self.virtual_queues.learn(home, queue, false),
            }
        }
    }

    /// Stops waiting for `home`, which an operator has said is gone for good.
    pub(crate) fn forget_missing(&mut self, cx: &mut Context, home: &NodeName) {
        for interest in self.missing.of_node(home) {
            self.release_missing(cx, home, &interest);
        }
    }

    /// How many durable subscriptions `node`, which may be this one, has lost with its store and not yet taken up again.
    pub(crate) fn missing_subscriptions(&self, cx: &Context, node: &NodeName) -> usize {
        if node == cx.name() { self.durables.provisional().len() } else { self.missing.durable_count(node) }
    }

    /// Recreates what other nodes have said that this node's store lacks.
    pub(crate) fn recreate_missing(&mut self, cx: &mut Context, queues: &mut Subqueues) -> Vec<Opened> {
        let provisional = !self.missing.is_store_accepted();
        let (mut opened, mut count) = (Vec::new(), 0);
        for interest in self.missing.take_reported() {
            match interest {
                // A queue's messages stay where they were sent until a consumer comes, so a wrong store attracts none.
                StoredInterest::VirtualQueue(queue) => opened.extend(self.keep_virtual_queue(cx, queues, queue)),
                StoredInterest::Durable(durable) => {
                    count += usize::from(self.durables.recreate(cx, queues, &mut self.adverts, durable, provisional));
                }
            }
        }
        if count > 0 && provisional {
            tracing::error!(
                "this store lacks {count} durable subscriptions that node {0} had, so other nodes hold their topics back: \
                 stop the node and put its right store back, or run `ferrymq accept-store {0}` if that is lost",
                cx.name()
            );
        }
        opened
    }

    /// Takes up the subscriptions of this node's earlier stores, including any that it hears of later. Returns how
    /// many it knows of now.
    pub(crate) fn accept_store(&mut self, cx: &mut Context, queues: &mut Subqueues) -> usize {
        self.missing.accept_store(cx);
        let keys = self.durables.provisional().clone();
        for key in &keys {
            self.durables.confirm(cx, queues, &mut self.adverts, key);
        }
        keys.len()
    }

    /// Call when this node's store turns out to be an older copy.
    pub(crate) fn doubt_store(&mut self, cx: &mut Context) {
        self.missing.doubt_store(cx);
    }

    pub(super) fn recover_missing(&mut self, cx: &mut Context, recovered: &Recovered) -> Result<(), StoreError> {
        let records = writes::recover::<(NodeName, StoredInterest), ()>(&recovered.records, Table::Missing)?;
        for ((home, interest), ()) in records {
            match &interest {
                StoredInterest::Durable(durable) => self.add_remote_durable(cx, &home, durable),
                StoredInterest::VirtualQueue(queue) => self.add_remote_virtual_queue(cx, &home, queue),
            }
            self.missing.add(&mut self.adverts, home, interest);
        }
        self.missing.recover_acceptance(recovered)
    }

    /// Adopts the nodes that have named this one as their heir, and ends the adoption of those that no longer do.
    pub(crate) fn review_adoptions(&mut self, cx: &mut Context, queues: &mut Subqueues) -> Vec<Opened> {
        let mut opened = Vec::new();
        for node in self.drains.changed_adoptees(cx.name()) {
            if !self.drains.is_heir_of(&node) {
                tracing::debug!(%node, "adopted a draining node");
                self.durables.adopt(cx, queues, &mut self.adverts, &node, |_| true);
                for queue in self.virtual_queues.of_node(&node) {
                    opened.extend(self.keep_virtual_queue(cx, queues, queue));
                }
                self.drains.store_adoption(cx, &mut self.adverts, node, true);
            } else if !self.inheritance.is_heir_of(&node) {
                self.end_adoption(cx, queues, node);
            }
        }
        opened
    }

    pub(super) fn end_adoption(&mut self, cx: &mut Context, queues: &mut Subqueues, node: NodeName) {
        tracing::debug!(%node, "ended the adoption of a node");
        self.durables.complete_adoption(cx, queues, &mut self.adverts, &node);
        self.drains.store_adoption(cx, &mut self.adverts, node, false);
    }
}
