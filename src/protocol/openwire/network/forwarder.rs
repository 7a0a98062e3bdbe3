//! Subscribes on the node for the broker's consumers, and settles each delivery when the broker has confirmed it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::Instant;

use super::adverts::{Adverts, Scope};
use super::announcer::NETWORK_PRIORITY;
use super::broker_demand::BrokerDemand;
use super::requests::{Awaited, Requests};
use super::rights::Rights;
use super::stamp;
use super::terms::Terms;
use crate::broker::api::{
    AckMode, Action, ConsumerId, Credit, Deliveries, Management, Outcome, Settlement, Subscription, Tag,
};
use crate::demand::{Advert, BridgeFact, BrokerConsumer, Durable};
use crate::message::{Kind, Pattern, PatternMap};
use crate::security::Right;
use crate::selector::Selector;

/// How long a subscription rests after a refusal. The time doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    /// The messages that the broker has not had.
    New(Option<Selector>),
    /// A queue's messages that came from the broker, and that no other consumer would take.
    Returning(Option<Selector>),
    Durable,
}

type Key = (Pattern, Interest);

struct Consumer {
    key: Key,
    /// Its deliveries that the broker has yet to answer.
    unconfirmed: usize,
    /// It ends when those are answered. To end it sooner would deliver them twice.
    is_closing: bool,
}

struct Pause {
    until: Instant,
    length: Duration,
}

#[derive(Default)]
pub(super) struct Forwarder {
    open: BTreeMap<Scope, BTreeMap<Key, ConsumerId>>,
    consumers: BTreeMap<ConsumerId, Consumer>,
    last_consumer: u64,
    /// By the command id that the broker will answer.
    unconfirmed: BTreeMap<i32, (ConsumerId, Tag)>,
    pauses: BTreeMap<Key, Pause>,
    /// The broker's temporary destinations that the bridge owns on the node.
    held: BTreeSet<Scope>,
    /// The bridge's durable subscriptions that it has deleted, while their adverts may linger.
    deleted: BTreeSet<Pattern>,
}

/// What the forwarder reads and writes to.
pub(super) struct Parts<'a> {
    pub(super) terms: &'a Terms,
    pub(super) adverts: &'a Adverts,
    pub(super) demand: &'a BrokerDemand,
    pub(super) rights: &'a mut Rights,
    pub(super) requests: &'a mut Requests,
}

fn index<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> PatternMap<BTreeSet<&'a Pattern>> {
    let mut index = PatternMap::<BTreeSet<_>>::default();
    for pattern in patterns {
        index.edit(pattern, |patterns| patterns.insert(pattern));
    }
    index
}

impl Parts<'_> {
    /// One connector may be connected to several nodes. They share its queues, and the first serves its topics.
    fn serves(&self, scope: &Scope) -> bool {
        let first = self.adverts.first_node_of(self.terms.name());
        let is_topic = *scope == Scope::Topics || matches!(scope, Scope::Temporary(it) if it.kind() == Kind::TempTopic);
        !is_topic || first.is_none_or(|node| node.as_str() == self.terms.mesh.node)
    }

    fn wanted(&mut self, scope: &Scope) -> BTreeSet<Key> {
        let (terms, broker) = (self.terms, &self.terms.name().broker);
        let unselective = self.adverts.in_scope(scope).filter_map(|advert| match advert {
            Advert::Demand(demand) => demand.selector.is_none().then_some(&demand.pattern),
            Advert::Bridge(fact) if fact.0.broker != *broker => {
                fact.1.consumer().filter(|it| it.is_served && it.selector.is_none()).map(|it| &it.pattern)
            }
            _ => None,
        });
        // The broker forwards a static destination without demand, so it would send those messages straight back.
        let (taken, mut wanted) = (index(unselective.chain(&terms.static_destinations)), BTreeSet::new());
        for BrokerConsumer { pattern, selector, durable, .. } in self.demand.consumers(scope).filter(|it| it.is_served)
        {
            if !self.rights.allow(broker, Right::Read, pattern) {
                continue;
            }
            // The node gives a bridge one copy of a topic's message for all its subscriptions, so those select nothing.
            let interest = match durable {
                Some(_) => Interest::Durable,
                None => Interest::New(selector.clone().filter(|_| pattern.kind() != Kind::Topic)),
            };
            wanted.insert((pattern.clone(), interest));
            if *scope == Scope::Queues && !taken.overlapping(pattern).into_iter().flatten().any(|it| it.covers(pattern))
            {
                wanted.insert((pattern.clone(), Interest::Returning(selector.clone())));
            }
        }
        wanted
    }

    /// The topics of the durable subscriptions that the mesh keeps for this bridge.
    fn durables(&self) -> BTreeSet<Pattern> {
        let client_id = self.terms.name().client_id();
        let topics = self.adverts.in_scope(&Scope::Topics).filter_map(|advert| match advert {
            Advert::Durable(Durable { key, demand: Some(demand), .. }) if key.client_id == client_id => Some(demand),
            _ => None,
        });
        topics.map(|demand| demand.pattern.clone()).collect()
    }

    fn subscription(&self, (pattern, interest): &Key) -> Subscription {
        let broker = &self.terms.name().broker;
        let (selector, condition) = match interest {
            Interest::New(selector) => (selector.as_ref(), stamp::new_to(broker)),
            Interest::Returning(selector) => (selector.as_ref(), stamp::came_from(broker)),
            Interest::Durable => (None, stamp::new_to(broker)),
        };
        // A selector that is too long to be added to is left to the broker.
        let selector = Selector::and(selector, &condition).or_else(|_| Selector::and(None, &condition));
        Subscription {
            selector: Some(selector.expect("the condition is valid")),
            priority: NETWORK_PRIORITY,
            durable: (*interest == Interest::Durable).then(|| durable_name(pattern)),
            ..Subscription::new(pattern.clone(), AckMode::Explicit, self.terms.prefetch)
        }
    }
}

fn durable_name(topics: &Pattern) -> SmolStr {
    topics.name().into()
}

/// Subscriptions.
impl Forwarder {
    /// Makes the subscriptions to these destinations match the broker's demand.
    pub(super) fn update(&mut self, parts: &mut Parts, scope: &Scope, now: Instant) {
        let serves = parts.serves(scope);
        let mut wanted = if serves { parts.wanted(scope) } else { BTreeSet::new() };
        let mut open = self.open.remove(scope).unwrap_or_default();
        let mut unwanted = BTreeSet::new();
        if *scope == Scope::Topics && serves {
            // A subscription that is no longer wanted may hold the only copies for one that overlaps it, so it stays.
            let mut durables = parts.durables();
            self.deleted.retain(|topics| durables.remove(topics));
            let existing = open.keys().cloned().chain(durables.into_iter().map(|topics| (topics, Interest::Durable)));
            let topics = index(parts.demand.consumers(scope).filter(|it| it.is_served).map(|it| &it.pattern));
            for key in existing {
                let is_needed = !topics.overlapping(&key.0).is_empty();
                if is_needed { &mut wanted } else { &mut unwanted }.insert(key);
            }
        }
        for (_, id) in open.extract_if(.., |key, _| !wanted.contains(key)) {
            self.close(parts.requests, id);
        }
        self.pauses.retain(|key, _| Scope::of(&key.0) != *scope || wanted.contains(key));
        let closing = BTreeSet::from_iter(self.closing(scope).cloned());
        for (topics, _) in unwanted.into_iter().filter(|key| key.1 == Interest::Durable && !closing.contains(key)) {
            parts.requests.tell(Action::Manage(Management::DeleteDurable(durable_name(&topics))));
            self.deleted.insert(topics);
        }
        for key in wanted {
            let is_paused = self.pauses.get(&key).is_some_and(|pause| now < pause.until);
            if !is_paused && !closing.contains(&key) {
                open.entry(key).or_insert_with_key(|key| self.subscribe(parts, key));
            }
        }
        if let Scope::Temporary(name) = scope {
            let is_reported = parts.demand.in_scope(scope).any(|fact| matches!(fact, BridgeFact::Temporary { .. }));
            let is_needed = is_reported || !open.is_empty() || !closing.is_empty();
            if is_needed && self.held.insert(scope.clone()) {
                parts.requests.tell(Action::Manage(Management::CreateTemporary(name.clone())));
            } else if !is_needed && self.held.remove(scope) {
                parts.requests.tell(Action::Manage(Management::DeleteDestination(name.clone())));
            }
        }
        if !open.is_empty() {
            self.open.insert(scope.clone(), open);
        }
    }

    fn closing(&self, scope: &Scope) -> impl Iterator<Item = &Key> {
        let busy = BTreeSet::from_iter(self.unconfirmed.values().map(|(id, _)| id));
        let closing = busy.into_iter().filter_map(|id| self.consumers.get(id)).filter(|it| it.is_closing);
        closing.map(|consumer| &consumer.key).filter(move |key| Scope::of(&key.0) == *scope)
    }

    fn subscribe(&mut self, parts: &mut Parts, key: &Key) -> ConsumerId {
        self.last_consumer += 1;
        let id = ConsumerId(self.last_consumer);
        if key.1 == Interest::Durable {
            self.deleted.remove(&key.0);
        }
        self.consumers.insert(id, Consumer { key: key.clone(), unconfirmed: 0, is_closing: false });
        parts.requests.ask(Action::Subscribe(id, Box::new(parts.subscription(key))), Awaited::Subscribe(id));
        id
    }

    fn close(&mut self, requests: &mut Requests, id: ConsumerId) {
        let consumer = self.consumers.get_mut(&id).expect("an open subscription has its consumer");
        consumer.is_closing = true;
        if consumer.unconfirmed > 0 {
            return requests.tell(Action::Credit(id, Credit::Window(0)));
        }
        self.consumers.remove(&id);
        // What it still holds has not reached the broker, and so does not count as delivered.
        requests.tell(Action::Unsubscribe { consumer: id, last_seen: Some(Tag(0)) });
    }

    /// Closes a subscription that the node or the broker has refused, and opens it again after a while.
    pub(super) fn pause(&mut self, requests: &mut Requests, id: ConsumerId, now: Instant) {
        let Some(Consumer { key, is_closing: false, .. }) = self.consumers.get(&id) else { return };
        let length = self.pauses.get(key).map_or(FIRST_PAUSE, |pause| (pause.length * 2).min(LONGEST_PAUSE));
        self.pauses.insert(key.clone(), Pause { until: now + length, length });
        self.open.get_mut(&Scope::of(&key.0)).expect("the subscription is open").remove(key);
        self.close(requests, id);
    }

    /// Adds the scopes of the paused subscriptions to `changed`.
    pub(super) fn retry(&self, changed: &mut BTreeSet<Scope>) {
        changed.extend(self.pauses.keys().map(|(pattern, _)| Scope::of(pattern)));
    }
}

/// Deliveries.
impl Forwarder {
    /// Whether the consumer's deliveries should go to the broker.
    pub(super) fn is_open(&self, id: ConsumerId) -> bool {
        self.consumers.get(&id).is_some_and(|consumer| !consumer.is_closing)
    }

    pub(super) fn sent(&mut self, command: i32, id: ConsumerId, tag: Tag) {
        self.consumers.get_mut(&id).expect("the consumer is open").unconfirmed += 1;
        self.unconfirmed.insert(command, (id, tag));
    }

    pub(super) fn consume(requests: &mut Requests, id: ConsumerId, tag: Tag) {
        requests.tell(Action::Settle(Settlement::new(id, Deliveries::one(tag), Outcome::Accepted)));
    }

    /// Takes the broker's answer to a message. If it is a refusal, the message stays on the node, unless only a present
    /// subscriber could have had it. Returns the destinations that it was sent for.
    pub(super) fn answered(
        &mut self,
        requests: &mut Requests,
        command: i32,
        is_taken: bool,
        now: Instant,
        changed: &mut BTreeSet<Scope>,
    ) -> Option<Pattern> {
        let (id, tag) = self.unconfirmed.remove(&command)?;
        let key = self.consumers[&id].key.clone();
        if is_taken || (key.0.kind() != Kind::Queue && key.1 != Interest::Durable) {
            Self::consume(requests, id, tag);
            if self.is_open(id) {
                self.pauses.remove(&key);
            }
        } else {
            self.pause(requests, id, now);
        }
        let consumer = self.consumers.get_mut(&id).expect("a consumer outlasts its deliveries");
        consumer.unconfirmed -= 1;
        if consumer.is_closing && consumer.unconfirmed == 0 {
            self.close(requests, id);
            changed.insert(Scope::of(&key.0));
        }
        Some(key.0)
    }
}
