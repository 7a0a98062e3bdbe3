//! What the dispatcher tells other parts and operators, and the check of its invariants.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use smol_str::format_smolstr;

use super::Dispatcher;
use super::binding::{ConsumerBinding, State};
use super::consumer::Consumer;
use super::consumer_set::ConsumerSet;
use super::wait_list::Limit;
use crate::broker::advisories::Advisory;
use crate::broker::api::{BridgeSettings, ClientKey};
use crate::broker::clients::{Clients, ConsumerKey};
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, selects, shown_selector};
use crate::message::{Destination, Head, Pattern};
use crate::operations::{Cause, ConsumerRow, Listing, Page, Prospect, StalledConsumer};
use crate::queues::{Claim, Role, Subqueues};
use crate::store::SubqueueId;

/// `explain` names a consumer that holds messages and has acknowledged none for this long, even if none wait.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// It names no more than this many consumers of one node.
const MAX_STALLED: usize = 10;

impl Dispatcher {
    /// What all consumers count against the node's quota.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    pub(crate) fn binding_count(&self) -> usize {
        self.binding_count
    }

    /// How many second copies of resent messages it has dropped.
    pub(crate) fn duplicates_dropped(&self) -> u64 {
        self.leases.deduplicator.dropped()
    }

    /// Whether the client's socket has been given all its deliveries. That is true of a client that has gone.
    pub(crate) fn is_flushed(&self, client: ClientKey) -> bool {
        self.receivers.get(&client).is_none_or(|receiver| receiver.unflushed().len() == 0)
    }

    pub(crate) fn has_unacked(&self, client: ClientKey) -> bool {
        self.receivers[&client].has_unacked()
    }

    pub(crate) fn deliveries_to(&self, client: ClientKey) -> u64 {
        self.receivers[&client].delivery_count()
    }

    pub(crate) fn staged_count(&self, client: ClientKey) -> usize {
        self.receivers[&client].staged
    }

    pub(crate) fn has_queues_to_browse(&self, key: ConsumerKey) -> bool {
        self.consumer(key).queues_to_browse > 0
    }

    /// Whether a local consumer's pattern matches a destination, which need not be open.
    pub(crate) fn has_subscriber(&self, name: &Destination) -> bool {
        self.subscribers.matching(name).next().is_some()
    }

    pub(crate) fn has_consumer_anywhere(&self, destination: DestinationId) -> bool {
        self.sets.get(&destination).is_some_and(ConsumerSet::has_consumer_anywhere)
    }

    /// Whether another node had demand for the destination at its last dispatch.
    pub(crate) fn is_wanted_elsewhere(&self, destination: DestinationId) -> bool {
        self.sets.get(&destination).is_some_and(|set| set.wanted_elsewhere)
    }

    /// Whether a consumer or a browser names the destination without a wildcard.
    pub(crate) fn is_named(&self, destination: DestinationId) -> bool {
        self.bindings(destination).any(|binding| !binding.by_wildcard)
    }

    /// Whether a browser or a retroactive subscriber is still being shown the destination's messages.
    pub(crate) fn is_replaying(&self, destination: DestinationId) -> bool {
        self.bindings(destination).any(ConsumerBinding::is_replaying)
    }

    pub(crate) fn consumer_count(&self, destination: DestinationId) -> usize {
        self.sets.get(&destination).map_or(0, |set| set.totals().consumers)
    }

    pub(crate) fn delivery_count(&self, destination: DestinationId) -> u64 {
        self.sets.get(&destination).map_or(0, ConsumerSet::delivery_count)
    }

    /// The subqueues that hold the copies of a topic's local subscribers.
    pub(crate) fn subscriber_queues(
        &self,
        queues: &Subqueues,
        topic: DestinationId,
    ) -> impl Iterator<Item = SubqueueId> {
        self.bindings(topic).map(|binding| binding.queue).filter(|&queue| queues[queue].role == Role::Subscriber)
    }

    /// One advisory for each of a consumer's patterns. The consumer may have just been removed.
    pub(crate) fn advisories(
        &self,
        clients: &Clients,
        key: ConsumerKey,
        consumer: &Consumer,
        added: bool,
    ) -> Vec<Advisory> {
        let label = consumer.subscription.label.clone();
        let label = label.unwrap_or_else(|| format_smolstr!("{}:0:{}", clients[key.client].connection(), key.id.0));
        let advisories = consumer.patterns().iter().map(Pattern::visible).filter_map(|pattern| {
            let durable =
                pattern.exact().map_or(0, |it| self.durable_subscribers.matching(&it).map(BTreeSet::len).sum());
            let consumers = self.subscribers.get(&pattern).map_or(0, BTreeSet::len) + durable;
            Advisory::consumer(&label, &pattern, consumer.subscription.selector.as_ref(), consumers, added)
        });
        advisories.collect()
    }

    fn all_consumers(&self) -> impl Iterator<Item = (ConsumerKey, &Consumer)> {
        self.receivers.keys().flat_map(|client| self.consumers_of(client))
    }

    /// The advisories for all existing consumers, for a subscriber that has just arrived.
    pub(crate) fn all_advisories(&self, clients: &Clients) -> impl Iterator<Item = Advisory> {
        let consumers = self.all_consumers().filter(|(_, consumer)| !consumer.is_browser());
        consumers.flat_map(|(key, consumer)| self.advisories(clients, key, consumer, true))
    }

    /// The oldest first.
    pub(crate) fn list_consumers(&self, clients: &Clients, listing: &Listing) -> Page<ConsumerRow> {
        let is_listed = |consumer: &Consumer| consumer.patterns().iter().any(|pattern| listing.covers(pattern));
        let mut listed: Vec<_> = self.all_consumers().filter(|(_, consumer)| is_listed(consumer)).collect();
        listed.sort_by_key(|(_, consumer)| consumer.serial);
        listing.page(listed, |(key, consumer)| ConsumerRow {
            connection: clients[key.client].connection().to_string(),
            destinations: consumer.patterns().iter().map(ToString::to_string).collect(),
            selector: shown_selector(consumer.subscription.selector.as_ref()),
            prefetch: consumer.subscription.prefetch,
            unacknowledged: consumer.outstanding,
            exclusive: consumer.exclusive.is_some(),
            browser: consumer.is_browser(),
            subscription: consumer.durable().map(|key| key.name.to_string()),
        })
    }

    /// Each local consumer of a destination, and whether its `first` waiting message could go to that one.
    fn owed(
        &self,
        queues: &Subqueues,
        destination: DestinationId,
        first: Option<&Head>,
    ) -> impl Iterator<Item = (&ConsumerBinding, bool)> {
        self.bindings(destination).filter(|binding| !binding.is_browser()).map(move |binding| {
            let queue = &queues[binding.queue];
            let owed = match queue.role {
                Role::Subscriber => !queue.is_empty(),
                _ => first.is_none_or(|head| selects(binding.selector.as_ref(), head) && !binding.is_barred(head)),
            };
            (binding, owed)
        })
    }

    /// The local consumers of a destination by selector, with what keeps its `first` waiting message from them.
    pub(crate) fn prospects(
        &self,
        cx: &Context,
        queues: &Subqueues,
        destination: DestinationId,
        first: Option<&Head>,
        broker_of: impl Fn(&BridgeSettings) -> String,
    ) -> Vec<Prospect> {
        // By broker and selector: whether one of them is owed the message, and whether one of those has room.
        let mut groups = BTreeMap::<_, (bool, bool)>::new();
        for (binding, owed) in self.owed(queues, destination, first) {
            let group = groups
                .entry((binding.bridge.as_deref().map(&broker_of), shown_selector(binding.selector.as_ref())))
                .or_default();
            *group = (group.0 || owed, group.1 || (owed && binding.wait_lists.limit().is_none()));
        }
        let prospect = |((broker, selector), (owed, ready)): ((Option<String>, _), (bool, bool))| Prospect {
            node: broker.clone().unwrap_or_else(|| cx.name().to_string()),
            selector,
            owed,
            via: broker,
            obstacle: (owed && !ready).then_some(Cause::ConsumersBusy),
        };
        groups.into_iter().map(prospect).collect()
    }

    /// The consumers that hold up a destination's messages, each with the limit at which its binding waits.
    pub(crate) fn stalled(
        &self,
        cx: &Context,
        queues: &Subqueues,
        clients: &Clients,
        destination: DestinationId,
        first: Option<&Head>,
    ) -> Vec<StalledConsumer> {
        let mut stalled = Vec::from_iter(self.owed(queues, destination, first).filter_map(|(binding, owed)| {
            let (key, consumer) = (binding.consumer, self.consumer(binding.consumer));
            let unflushed = self.receivers[&key.client].unflushed().filter(|it| it.auto == Some(key.id));
            let leases = consumer.unacked.iter().map(|it| &it.lease).chain(unflushed.map(|it| &it.lease)).flatten();
            let held = leases.filter(|lease| lease.claim.queue == binding.queue).count() as u64;
            let (limit, silence) = (binding.wait_lists.limit(), cx.now.monotonic - consumer.last_progress);
            let holds_up_backlog = owed && limit.is_some() && !queues[binding.queue].is_empty();
            (holds_up_backlog || (held > 0 && silence >= STALLED_AFTER)).then(|| StalledConsumer {
                connection: clients[key.client].connection().to_string(),
                held,
                silent_seconds: silence.as_secs(),
                limit: limit.map(|limit| match limit {
                    Limit::Window => "its connection does not read what it was sent".to_owned(),
                    Limit::Prefetch => format!("its prefetch of {} is used up", consumer.subscription.prefetch),
                    Limit::Node => "the node has no memory for more unacknowledged deliveries".to_owned(),
                }),
            })
        }));
        stalled.sort_by_key(|it| Reverse((it.held > 0, it.silent_seconds)));
        stalled.truncate(MAX_STALLED);
        stalled
    }

    /// The refused messages that wait for their redelivery.
    pub(crate) fn delayed(&self) -> impl Iterator<Item = &Claim> {
        self.leases.delayed()
    }

    /// What this node should be advertising of its consumers.
    pub(crate) fn adverts(&self) -> impl Iterator<Item = Advert> {
        self.all_consumers().flat_map(|(_, consumer)| consumer.adverts())
    }

    /// The messages that are with consumers, or wait for a redelivery.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim> {
        let unacked = self.all_consumers().flat_map(|(_, consumer)| consumer.unacked.iter()).map(|it| &it.lease);
        let unflushed = self.receivers.values().flat_map(|receiver| receiver.unflushed()).map(|it| &it.lease);
        unacked.chain(unflushed).flatten().map(|lease| &lease.claim).chain(self.leases.delayed())
    }

    pub(crate) fn check(&self, queues: &Subqueues, clients: &Clients) {
        assert!(self.receivers.keys().eq(clients.iter().map(|(client, _)| client)), "the dispatcher's clients");
        self.backpressure.check(&self.receivers);
        for receiver in self.receivers.values() {
            receiver.check();
        }
        let (mut weight, mut bindings) = (0, 0);
        for (key, consumer) in self.all_consumers() {
            (weight, bindings) = (weight + consumer.weight, bindings + consumer.destinations.len());
            for destination in &consumer.destinations {
                assert_eq!(self.sets[destination].binding(consumer.serial).consumer, key, "a binding's consumer");
            }
        }
        assert_eq!((self.weight, self.binding_count), (weight, bindings), "what consumers count against the quotas");
        for (destination, set) in self.sets.iter() {
            assert!(queues.is_open(destination), "a consumer set outlived its destination");
            set.check();
            for binding in set.bindings().filter(|binding| binding.state == State::Busy) {
                let is_awaited = binding.is_ready || binding.wait_lists.limit().is_some();
                assert!(is_awaited, "nothing will wake consumer {}", binding.serial);
            }
        }
        assert_eq!(self.sets.values().map(|set| set.bindings().len()).sum::<usize>(), bindings, "the node's bindings");
    }
}
