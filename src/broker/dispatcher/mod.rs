//! Consumers, and the deliveries to them.
//!
//! A consumer has a binding to each destination that it matches. A destination's bindings form its consumer set.
//!
//! | file | what the dispatcher does there |
//! |---|---|
//! | this one | adds and removes consumers and bindings |
//! | `deliver` | hands messages to consumers |
//! | `flow` | decides which consumers have room, and tells the mesh how much they want |
//! | `settle` | handles acknowledgements |
//! | `inspect` | answers questions, and checks its invariants |

mod backpressure;
mod binding;
mod consumer;
mod consumer_set;
mod deliver;
mod flow;
mod groups;
mod inspect;
mod leases;
mod pulls;
mod receiver;
mod settle;
mod settled;
mod slow_subscribers;
mod state_index;
mod unacked;
mod wait_list;

use std::collections::BTreeSet;

use self::backpressure::Backpressure;
use self::binding::{ConsumerBinding, Mode, State};
pub(super) use self::consumer::Consumer;
use self::consumer_set::ConsumerSet;
pub(super) use self::leases::Lease;
use self::leases::Leases;
use self::pulls::PullTimers;
use self::receiver::Receiver;
pub(super) use self::settled::{Settled, SettledDelivery};
pub(super) use self::slow_subscribers::Trimmed;
use self::unacked::ALL_TAGS;
use self::wait_list::{BindingKey, Membership};
use super::api::{ClientKey, Error, Tag};
use super::clients::{Clients, ConsumerKey};
use super::dedup::DeliveryDeduplicator;
use crate::base::slab::Slab;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::demand::LocalConsumers;
use crate::message::{Kind, Pattern, PatternMap};
use crate::queues::{Role, Rotation, Subqueues, Taker};
use crate::store::{Recovered, StoreError, SubqueueId};

const MAX_CONSUMERS_PER_CLIENT: usize = 100_000;

/// The subqueue of a topic's subscriber that has been detached. The broker deletes it, once it has dropped the copies
/// that the client's transactions hold.
#[must_use]
pub(super) struct AbandonedQueue {
    pub(super) client: ClientKey,
    pub(super) queue: SubqueueId,
}

pub(super) struct Dispatcher {
    receivers: Slab<ClientKey, Receiver>,
    sets: Slab<DestinationId, ConsumerSet>,
    /// The consumers by pattern, without browsers. A destination that is opened later gets bindings for these.
    subscribers: PatternMap<BTreeSet<ConsumerKey>>,
    /// The serials of durable subscribers by their topic patterns, which advisories count.
    durable_subscribers: PatternMap<BTreeSet<u64>>,
    backpressure: Backpressure,
    pulls: PullTimers,
    leases: Leases,
    /// Scratch space that each dispatch reuses.
    rotation: Rotation<u64>,
    last_serial: u64,
    /// What the consumers count against the node's quotas.
    weight: usize,
    binding_count: usize,
}

impl Dispatcher {
    pub(super) fn recover(cx: &Context, recovered: &Recovered) -> Result<Self, StoreError> {
        Ok(Self {
            receivers: Slab::default(),
            sets: Slab::default(),
            subscribers: PatternMap::default(),
            durable_subscribers: PatternMap::default(),
            backpressure: Backpressure::default(),
            pulls: PullTimers::default(),
            leases: Leases::new(DeliveryDeduplicator::recover(cx.limits().resend_window, recovered)?),
            rotation: Rotation::default(),
            last_serial: 0,
            weight: 0,
            binding_count: 0,
        })
    }

    pub(super) fn reconfigure(&mut self, cx: &Context) {
        self.leases.deduplicator.resize(cx.limits().resend_window);
    }

    pub(super) fn add_client(&mut self, client: ClientKey) {
        self.receivers.insert(client, Receiver::default());
    }

    /// Releases the deliveries that never reached the client's socket. Its consumers must have been removed.
    pub(super) fn remove_client(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        let mut receiver = self.receivers.remove(&client).expect("the client is connected");
        while let Some(unflushed) = receiver.pop_flushed(Tag(u64::MAX)) {
            self.backpressure.unflushed_cost -= unflushed.cost;
            if let Some(lease) = unflushed.lease {
                self.leases.release(cx, queues, lease);
            }
        }
    }

    fn set_mut(&mut self, destination: DestinationId) -> &mut ConsumerSet {
        self.sets.get_mut(&destination).expect("a destination with a binding has a consumer set")
    }

    fn receiver_mut(&mut self, client: ClientKey) -> &mut Receiver {
        self.receivers.get_mut(&client).expect("the client is connected")
    }

    pub(super) fn consumer(&self, key: ConsumerKey) -> &Consumer {
        &self.receivers[&key.client].consumers[&key.id]
    }

    pub(super) fn consumers_of(&self, client: ClientKey) -> impl ExactSizeIterator<Item = (ConsumerKey, &Consumer)> {
        self.receivers[&client].consumers.iter().map(move |(&id, consumer)| (ConsumerKey { client, id }, consumer))
    }

    /// The local consumers of a destination, for the rule that decides who owns a message.
    pub(super) fn local_consumers(&mut self, destination: DestinationId) -> &dyn LocalConsumers {
        self.sets.get_or_default(destination)
    }

    /// Fails if the client may not have another consumer.
    pub(super) fn allow_consumer(&self, client: ClientKey) -> Result<(), Error> {
        if self.receivers[&client].consumers.len() >= MAX_CONSUMERS_PER_CLIENT {
            return Err(Error::Limit { what: "subscriptions on one connection", limit: MAX_CONSUMERS_PER_CLIENT });
        }
        Ok(())
    }

    /// Adds a consumer without bindings. Call [`Self::attach_pattern`] for each of its patterns.
    pub(super) fn add_consumer(&mut self, cx: &Context, key: ConsumerKey, mut consumer: Consumer) {
        self.last_serial += 1;
        (consumer.serial, consumer.last_progress) = (self.last_serial, cx.now.monotonic);
        tracing::debug!(client = %key.client.0, id = key.id.0, consumer = consumer.serial, "added a consumer");
        self.weight += consumer.weight;
        for hidden in consumer.patterns().iter().filter(|_| consumer.durable.is_some()) {
            self.durable_subscribers.edit(&hidden.visible(), |serials| serials.insert(consumer.serial));
        }
        self.receiver_mut(key.client).consumers.insert(key.id, consumer);
    }

    /// Attaches a consumer to the destinations that match `pattern`. Unless it is a browser, that includes later ones.
    pub(super) fn attach_pattern(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &Clients,
        key: ConsumerKey,
        pattern: &Pattern,
    ) {
        if !self.consumer(key).is_browser() {
            self.subscribers.edit(pattern, |subscribers| subscribers.insert(key));
        }
        for destination in queues.matching(pattern) {
            self.attach(cx, queues, clients, key, destination);
        }
    }

    /// Attaches the consumers that match a destination that has just been opened.
    pub(super) fn add_destination(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &Clients,
        destination: DestinationId,
    ) {
        for key in Vec::from_iter(self.subscribers.matching(&queues[destination].name).flatten().copied()) {
            self.attach(cx, queues, clients, key, destination);
        }
    }

    fn attach(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &Clients,
        key: ConsumerKey,
        destination: DestinationId,
    ) {
        let consumer = self.receivers.get_mut(&key.client).expect("the client is connected").consumer_mut(key.id);
        let (name, bridge) = (&queues[destination].name, clients[key.client].bridge());
        let is_barred = name.kind() != Kind::Subscription && bridge.is_some_and(|it| !it.filter.allows(name));
        if is_barred || !consumer.destinations.insert(destination) {
            return;
        }
        consumer.queues_to_browse += usize::from(consumer.is_browser());
        self.binding_count += 1;

        let (name, subscription) = (Pattern::from(&queues[destination].name), &consumer.subscription);
        let is_topic = name.kind().is_any_topic();
        let no_local = subscription.no_local && (is_topic || name.kind() == Kind::Subscription);
        let queue = queues.queue(destination, if is_topic { Role::Subscriber } else { Role::Main });
        let set = self.sets.get_or_default(destination);
        set.attach(ConsumerBinding {
            consumer: key,
            serial: consumer.serial,
            queue,
            selector: subscription.selector.clone(),
            exclusive: consumer.exclusive.filter(|_| !is_topic),
            priority: subscription.priority,
            pending_limit: subscription.pending_limit.unwrap_or(u64::MAX),
            by_wildcard: !subscription.patterns.contains(&name),
            no_local: no_local.then(|| clients[key.client].connection().clone()),
            bridge: bridge.cloned(),
            mode: Mode::initial(queues, subscription, destination, queue),
            wait_lists: Membership::default(),
            state: State::Busy,
            is_ready: false,
            delivered_cost: 0,
        });
        if set.affects_others(consumer.serial) {
            queues[queue].reconsider();
        }
        cx.wake(destination);
    }

    /// Removes a consumer, and returns its unacknowledged messages to their subqueues.
    pub(super) fn remove_consumer(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: ConsumerKey,
    ) -> Option<(Consumer, Vec<AbandonedQueue>)> {
        let mut consumer = self.receiver_mut(key.client).consumers.remove(&key.id)?;
        tracing::debug!(consumer = consumer.serial, unacked = consumer.unacked.len(), "removed a consumer");
        self.weight -= consumer.weight;
        self.pulls.cancel(key, &mut consumer.pull);
        for pattern in consumer.patterns() {
            self.subscribers.edit(pattern, |subscribers| subscribers.remove(&key));
            if consumer.durable.is_some() {
                self.durable_subscribers.edit(&pattern.visible(), |serials| serials.remove(&consumer.serial));
            }
        }
        while let Some(delivery) = consumer.unacked.pop_first_in(ALL_TAGS) {
            if let Some(lease) = delivery.lease {
                self.leases.release(cx, queues, lease);
            }
        }
        self.backpressure.count_browses(&mut consumer);
        let bindings =
            consumer.destinations.iter().map(|&destination| BindingKey { destination, serial: consumer.serial });
        let abandoned = bindings.filter_map(|binding| self.detach(cx, queues, binding)).collect();
        Some((consumer, abandoned))
    }

    /// Detaches the remaining consumers from a destination that is about to be closed.
    pub(super) fn remove_destination(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
    ) -> Vec<AbandonedQueue> {
        let bindings = self.bindings(destination).map(|binding| (binding.consumer, binding.serial));
        let mut abandoned = Vec::new();
        for (key, serial) in bindings.collect::<Vec<_>>() {
            self.receiver_mut(key.client).consumer_mut(key.id).destinations.remove(&destination);
            abandoned.extend(self.detach(cx, queues, BindingKey { destination, serial }));
        }
        self.sets.remove(&destination);
        abandoned
    }

    fn bindings(&self, destination: DestinationId) -> impl Iterator<Item = &ConsumerBinding> {
        self.sets.get(&destination).into_iter().flat_map(ConsumerSet::bindings)
    }

    fn detach(&mut self, cx: &mut Context, queues: &mut Subqueues, key: BindingKey) -> Option<AbandonedQueue> {
        let BindingKey { destination, serial } = key;
        let set = self.set_mut(destination);
        let affects_others = set.affects_others(serial);
        let ConsumerBinding { queue, consumer, .. } = set.detach(serial);
        self.binding_count -= 1;
        let state = &mut queues[destination];
        state.last_active = cx.now.monotonic;
        for shared in state.main.into_iter().chain(state.history) {
            let shared = &mut queues[shared];
            shared.forget_taker(&Taker::Consumer(serial));
            if affects_others { shared.reconsider() } else { shared.release(serial) }
        }
        cx.wake(destination);
        (queues[queue].role == Role::Subscriber).then(|| {
            self.leases.forget_queue(cx, queues, queue);
            AbandonedQueue { client: consumer.client, queue }
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.backpressure.has_work()
    }

    pub(super) fn deadline(&self) -> Option<Monotonic> {
        self.leases.deadline().into_iter().chain(self.pulls.deadline()).min()
    }

    /// Frees the capacity that a burst left behind.
    pub(super) fn shrink(&mut self) {
        for receiver in self.receivers.values_mut() {
            receiver.shrink();
        }
        self.receivers.shrink();
        self.sets.shrink();
    }
}
