//! What the node knows of destinations besides their messages and consumers, and what it advertises to other nodes.
//!
//! That is: temporary destinations, durable subscriptions, virtual topics' queues, histories, and the drains that move
//! these between nodes.

mod absent_homes;
mod drains;
mod durable_entry;
mod durables;
mod history;
mod inheritance;
mod learning;
mod missing;
mod opening;
mod requests;
mod roamers;
mod temporaries;
mod virtual_queues;

use std::mem;
use std::sync::Arc;

use smol_str::SmolStr;

use self::drains::Drains;
pub(super) use self::durables::{Durables, Ended};
pub(super) use self::history::trim_history;
use self::inheritance::Inheritance;
use self::missing::Missing;
use self::opening::open_hidden;
pub(super) use self::opening::{Opened, open};
use self::requests::Requests;
use self::roamers::Roamers;
pub(super) use self::temporaries::Creation;
use self::temporaries::Temporaries;
pub(super) use self::virtual_queues::VirtualQueues;
use super::advisories::Advisories;
use super::api::{Error, Subscription};
use super::clients::ConsumerKey;
use crate::base::identity::NodeName;
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, Arrival, Demand, DurableKey, LocalAdverts, RemoteView, selects};
use crate::message::{CopyMarks, Destination, Kind, Pattern, Resend, VISITED_BROKERS, VirtualQueue};
use crate::queues::{DiscardCause, Role, Subqueues, Target, TransitState};
use crate::store::{DeliveryCounts, Recovered, StoreError};

#[derive(Default)]
pub(super) struct Destinations {
    adverts: LocalAdverts,
    temporaries: Temporaries,
    requests: Requests,
    virtual_queues: VirtualQueues,
    durables: Durables,
    missing: Missing,
    drains: Drains,
    roamers: Roamers,
    inheritance: Inheritance,
    /// What the current topology asks for, kept so that a reload can withdraw it.
    histories: Vec<Advert>,
    declared_virtual_queues: Vec<VirtualQueue>,
}

impl Destinations {
    pub(super) fn recover(cx: &mut Context, queues: &mut Subqueues, recovered: &Recovered) -> Result<Self, StoreError> {
        let mut this = Self::default();
        this.durables.recover(cx, queues, &mut this.adverts, recovered)?;
        this.recover_missing(cx, recovered)?;
        this.virtual_queues.recover(cx, queues, &mut this.adverts, recovered)?;
        this.drains.recover(&mut this.adverts, recovered)?;
        this.inheritance.recover(&mut this.adverts, recovered)?;
        Ok(this)
    }

    /// Takes up the histories and virtual topics' queues of the current topology, and drops those of the last one.
    /// Every node reads the declared queues from its own file, so they are neither stored nor advertised.
    pub(super) fn apply_topology(&mut self, cx: &Context) {
        let histories = history::adverts(cx);
        self.adverts.extend(histories.iter().cloned());
        for advert in mem::replace(&mut self.histories, histories) {
            self.adverts.remove(advert);
        }
        let declared: Vec<_> = cx.policies().declared().filter_map(|it| cx.policies().virtual_queue(it)).collect();
        for queue in &declared {
            self.virtual_queues.count(queue, true);
        }
        for queue in mem::replace(&mut self.declared_virtual_queues, declared) {
            self.virtual_queues.count(&queue, false);
        }
    }

    pub(super) fn adverts(&self) -> &LocalAdverts {
        &self.adverts
    }

    pub(super) fn adverts_mut(&mut self) -> &mut LocalAdverts {
        &mut self.adverts
    }

    pub(super) fn temporaries(&self) -> &Temporaries {
        &self.temporaries
    }

    pub(super) fn virtual_queues(&self) -> &VirtualQueues {
        &self.virtual_queues
    }

    pub(super) fn durables(&self) -> &Durables {
        &self.durables
    }

    pub(super) fn drains(&self) -> &Drains {
        &self.drains
    }

    /// Checks that the node advertises exactly what it has. `of_others` is what the other parts advertise.
    pub(super) fn check(&self, of_others: impl Iterator<Item = Advert>) {
        self.durables.check();
        let expected = (of_others.chain(self.histories.iter().cloned()))
            .chain(self.temporaries.adverts())
            .chain(self.requests.adverts())
            .chain(self.virtual_queues.adverts())
            .chain(self.durables.adverts())
            .chain(self.missing.adverts())
            .chain(self.inheritance.adverts())
            .chain(self.drains.adverts());
        self.adverts.check(expected);
    }
}

/// Where a message goes.
impl Destinations {
    /// Whether each subscriber gets its own copy. Until it reaches its owner's node, a temporary topic's message is
    /// treated like a queue's, since it has only one place to go.
    pub(super) fn fans_out(&self, name: &Destination) -> bool {
        name.kind() == Kind::Topic || (name.kind() == Kind::TempTopic && self.temporaries.is_owned_here(name))
    }

    /// Prepares a message that enters the mesh at this node. For a topic, this picks the other nodes that get a copy.
    pub(super) fn address(
        &mut self,
        cx: &Context,
        queues: &mut Subqueues,
        arrival: &mut Arrival,
        remote: &mut impl RemoteView,
    ) {
        self.requests.note(cx, &mut self.adverts, &arrival.message.head);
        if queues[arrival.destination].name.kind() != Kind::Topic {
            return;
        }
        // Only nodes may mark a copy.
        CopyMarks::take(&mut arrival.message);
        self.drains.tag(&mut arrival.message);
        // Both homes of a subscription may collect it. The subscriber's node then drops the second copy by its id.
        let head = &arrival.message.head;
        if head.resend == Resend::Unknown && self.durables.contested(&head.destination).next().is_some() {
            Arc::make_mut(&mut arrival.message).head.resend = Resend::ById;
        }
        let head = &arrival.message.head;
        for peer in remote.plan(arrival.destination, &head.destination).nodes() {
            if peer.selects(head) && !self.drains.is_replaced(&peer.node) {
                let target = Target { node: peer.node.clone(), selector: None };
                arrival.onward.push(queues.transit_queue(arrival.destination, &target));
            }
        }
    }

    /// Adds a topic's history, and the hidden queues of its durable subscriptions, to the subqueues of an arrival.
    pub(super) fn keep_for_later(
        &self,
        cx: &mut Context,
        queues: &mut Subqueues,
        arrival: &mut Arrival,
        marks: &CopyMarks,
    ) {
        let (topic, head) = (arrival.destination, &arrival.message.head);
        if queues[topic].policy.history.as_ref().is_some_and(|rule| rule.is_kept_on(cx.name())) {
            arrival.onward.push(queues.queue(topic, Role::History));
        }
        planted!(DurablesSkipExpiring if head.expires.is_some() => return);
        let contested = Vec::from_iter(self.durables.contested(&head.destination));
        let mut bridges = Vec::new();
        for binding in self.durables.bindings(&head.destination) {
            let is_owed = selects(binding.selector.as_ref(), head) && !marks.served.contains(&binding.digest);
            if !is_owed || !self.drains.collects(cx.name(), binding.inherited_from.as_ref(), head) {
                continue;
            }
            // The broker behind a bridge gives one copy to all its subscribers.
            match binding.bridge.as_ref().filter(|_| !binding.resigned) {
                Some(bridge) if bridges.contains(&bridge) => continue,
                bridge => bridges.extend(bridge),
            }
            let queue = queues[binding.hidden].handover.unwrap_or_else(|| queues.main(binding.hidden));
            let is_this_one = |demand: &&Demand| {
                let topics = Pattern::subscribed_by(&queues[binding.hidden].name);
                demand.selector == binding.selector && topics.as_ref() == Some(&demand.pattern)
            };
            // The subscriber may also have had it on an ActiveMQ broker, before it moved here.
            let is_from_elsewhere = || arrival.by_link || head.property(VISITED_BROKERS).is_some();
            let may_have_two_homes = contested.iter().any(is_this_one)
                || (binding.is_younger_than(head, cx.now.wall) && is_from_elsewhere());
            if !binding.resigned && !may_have_two_homes {
                arrival.onward.push(queue);
            } else if !binding.resigned || arrival.by_link {
                // The other home may have a copy too, and the subscriber may read the two on different nodes. So this
                // one is flagged as redelivered.
                let counts = DeliveryCounts { deliveries: arrival.counts.deliveries.max(1), ..arrival.counts };
                queues.insert(cx, Arc::clone(&arrival.message), &[queue], counts, TransitState::default());
            }
        }
    }

    /// How many bytes the destination could still take from other nodes. A topic's message also needs room in each of
    /// its durable subscriptions.
    pub(super) fn room(&self, cx: &Context, queues: &Subqueues, destination: DestinationId) -> u64 {
        let (capacity, bindings) = (queues.capacity(cx), || self.durables.bindings(&queues[destination].name));
        let (own, sharers) = (capacity.destination_room(destination), bindings().count() as u64);
        bindings().map(|binding| capacity.subscription_room(binding.hidden, sharers)).fold(own, u64::min)
    }
}

/// Temporary destinations and virtual topics' queues.
impl Destinations {
    /// Records a temporary destination of a local connection. The caller has opened it.
    pub(super) fn add_temporary(
        &mut self,
        cx: &Context,
        advisories: &mut Advisories,
        name: &Destination,
        user: Option<&SmolStr>,
        creation: Creation,
    ) {
        self.temporaries.add(&mut self.adverts, advisories, name, user, creation);
        // A client that has failed over still awaits the replies to the requests that it sent on another node.
        self.requests.inherit(cx, &mut self.adverts, name, name);
    }

    pub(super) fn remove_temporary(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        advisories: &mut Advisories,
        name: &Destination,
    ) {
        self.temporaries.remove(cx, queues, &mut self.adverts, advisories, name);
    }

    pub(super) fn remove_temporaries_of(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        advisories: &mut Advisories,
        connection: &SmolStr,
    ) {
        self.temporaries.remove_owner(cx, queues, &mut self.adverts, advisories, connection);
    }

    pub(super) fn set_has_bridges(&mut self, has_bridges: bool) {
        self.temporaries.has_bridges = has_bridges;
    }

    pub(super) fn expire_requests(&mut self, cx: &Context) {
        self.requests.expire(cx.now.monotonic, &mut self.adverts, |name| self.temporaries.is_owned_here(name));
    }

    pub(super) fn keep_virtual_queue(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        queue: VirtualQueue,
    ) -> Option<Opened> {
        self.virtual_queues.keep(cx, queues, &mut self.adverts, queue)
    }

    /// Whether a virtual topic may have lost a queue since the last call, so that blocked work must be routed again.
    pub(super) fn take_route_change(&mut self) -> bool {
        self.virtual_queues.take_removal()
    }

    /// Closes a destination that has no message or consumer left.
    pub(super) fn close(&mut self, cx: &mut Context, queues: &mut Subqueues, id: DestinationId) -> Destination {
        let name = queues[id].name.clone();
        queues.close(cx, id);
        self.virtual_queues.remove(cx, &mut self.adverts, &name);
        name
    }
}

/// Durable subscriptions.
impl Destinations {
    /// Finds or creates the subscription `key`, and turns `subscription` into one to its hidden queue.
    pub(super) fn resume_durable(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: &DurableKey,
        subscriber: ConsumerKey,
        subscription: &mut Subscription,
    ) -> Result<(), Error> {
        let demand = match &subscription.patterns[..] {
            [pattern] if pattern.kind() == Kind::Topic => {
                Demand { pattern: pattern.clone(), selector: subscription.selector.take(), exclusive: None }
            }
            _ => return Err(Error::NotDurable),
        };
        let hidden = self.durables.find_or_create(cx, queues, &mut self.adverts, key, demand)?;
        self.durables.confirm(cx, queues, &mut self.adverts, key);
        self.review_unused_durable(cx, queues, key);
        open_hidden(cx, queues, &hidden);
        subscription.patterns = vec![Pattern::from(&hidden)];
        self.durables.attach_subscriber(key, subscriber, hidden);
        Ok(())
    }

    pub(super) fn leave_durable(&mut self, cx: &mut Context, key: &DurableKey) {
        self.durables.detach_subscriber(cx, key);
    }

    /// Deletes a subscription that has no subscriber on this node, at its client's request.
    pub(super) fn unsubscribe_durable(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: DurableKey,
        remote: &impl RemoteView,
    ) -> Result<(), Error> {
        // A client id is unique only within one node, so the subscriber may be connected to another.
        if self.durables.readable_queues(cx, &key).iter().any(|hidden| remote.is_wanted_within_reach(hidden)) {
            return Err(Error::DurableInUse(key.name));
        }
        if !self.delete_durable(cx, queues, &key) {
            return Err(Error::NoSuchDurable(key.name));
        }
        self.review_unused_durable(cx, queues, &key);
        Ok(())
    }

    /// Returns false if there is no subscription that this node may delete. Otherwise the caller must review it.
    pub(super) fn delete_durable(&mut self, cx: &mut Context, queues: &mut Subqueues, key: &DurableKey) -> bool {
        self.durables.delete(cx, queues, &mut self.adverts, key)
    }

    /// Ages a subscription: see [`Durables::expire`]. Returns whether the caller must review it.
    pub(super) fn expire_durable(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: &DurableKey,
        mesh_is_whole: bool,
        has_consumer: impl Fn(DestinationId) -> bool,
    ) -> bool {
        self.durables.expire(cx, queues, &mut self.adverts, key, mesh_is_whole, has_consumer)
    }

    /// Call when the links have changed, since they decide which node may change which subscription.
    pub(super) fn review_all_durables_later(&mut self) {
        self.durables.review_all_later();
    }

    /// The subscriptions that need a review.
    pub(super) fn take_changed_durables(&mut self) -> Vec<DurableKey> {
        self.durables.take_changed()
    }

    /// Call after the reviews.
    pub(super) fn flag_contested_copies(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        self.durables.flag_contested_copies(cx, queues);
    }

    /// Works out which of a subscription's generations are in force. Pass the result to [`Self::remove_ended`].
    pub(super) fn review_durable(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: &DurableKey,
    ) -> Option<Ended> {
        self.durables.review(cx, queues, &mut self.adverts, &self.drains, key)
    }

    fn review_unused_durable(&mut self, cx: &mut Context, queues: &mut Subqueues, key: &DurableKey) {
        if let Some(ended) = self.review_durable(cx, queues, key) {
            assert!(ended.subscriber.is_none(), "the caller has checked that there is no local subscriber");
            self.remove_ended(cx, queues, ended);
        }
    }

    /// Purges the hidden queues of the generations that have ended, and stops waiting for their homes' stores.
    pub(super) fn remove_ended(&mut self, cx: &mut Context, queues: &mut Subqueues, ended: Ended) {
        for hidden in &ended.hidden_queues {
            if let Some(id) = queues.find(hidden) {
                tracing::debug!(key = ?ended.key, "purging an ended generation of a durable subscription");
                queues.purge_destination(cx, id, DiscardCause::Unwanted);
            }
        }
        for home in &ended.former_homes {
            self.release_missing_durable(cx, home, &ended.key);
        }
    }
}

/// This node's drain.
impl Destinations {
    /// Fails with the present heir if the node already drains to another.
    pub(super) fn start_drain(&mut self, cx: &mut Context, heir: NodeName) -> Result<(), NodeName> {
        self.drains.start(cx, heir)
    }

    /// Call once the drain has closed every client.
    pub(super) fn advertise_heir(&mut self, cx: &mut Context) {
        self.drains.advertise_heir(cx, &mut self.adverts);
    }

    pub(super) fn cancel_drain(&mut self, cx: &mut Context) {
        if self.drains.is_draining() {
            self.drains.cancel(cx, &mut self.adverts);
            self.durables.review_all_later();
        }
        cx.wake_all();
    }
}
