//! Tells the broker of the mesh's consumers and temporary destinations, and of those of other brokers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};
use tokio::time::Instant;

use super::super::codec::commands::{
    ADD, ConsumerId, ConsumerInfo, DestinationInfo, REMOVE, RemoveInfo, RemoveSubscriptionInfo, Subject,
};
use super::super::names;
use super::adverts::{Adverts, Scope};
use super::peer::{Peer, path_to_wire};
use super::requests::Requests;
use super::rights::Rights;
use super::terms::{CONSUMER_ADVISORIES, Terms};
use crate::demand::{Advert, BridgeFact, BridgeName, Durable, KeptTopics, StoredInterest};
use crate::message::{Destination, Pattern, TEMPORARY_ADVISORIES, VirtualQueue};
use crate::protocol::write_buffer::WriteBuffer;
use crate::security::Right;
use crate::selector::Selector;

/// Starts the name of a durable subscription that a broker keeps for the mesh.
pub(super) const DURABLE_PREFIX: &str = "ferrymq-";

/// ActiveMQ's own priority for a neighbour's consumers, by which it serves its own first.
pub(super) const NETWORK_PRIORITY: i8 = -5;

/// How often the bridge checks whether the client of an undeclared reply address is still connected.
const REPLY_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Beyond this many undeclared reply addresses, the oldest is given up.
const MAX_REPLY_ADDRESSES: usize = 10_000;

/// The order is that in which the broker is told.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Announcement {
    /// `source` is the broker that has it, if it is not the mesh's.
    Destination {
        name: Destination,
        source: Option<SmolStr>,
    },
    Durable(KeptTopics),
    Consumer {
        pattern: Pattern,
        selector: Option<Selector>,
        path: Vec<SmolStr>,
    },
}

/// Each with the ids of the brokers that it lies behind.
type Wanted = BTreeMap<Announcement, Vec<SmolStr>>;

#[derive(Default)]
pub(super) struct Announcer {
    announced: BTreeMap<Scope, BTreeMap<Announcement, Arc<ConsumerId>>>,
    /// The reply addresses that no advert names, such as a STOMP client's, and when each is next checked.
    reply_addresses: BTreeSet<Destination>,
    reply_checks: VecDeque<(Instant, Destination)>,
}

/// What the announcer reads and writes to.
pub(super) struct Parts<'a> {
    pub(super) terms: &'a Terms,
    pub(super) adverts: &'a Adverts,
    pub(super) rights: &'a mut Rights,
    pub(super) requests: &'a mut Requests,
    pub(super) peer: &'a mut Peer,
    pub(super) output: &'a mut WriteBuffer,
}

impl Announcer {
    /// Repeats the durable demand of earlier connections. The broker ends only what it has been told of on this one.
    pub(super) fn start(&mut self, parts: &mut Parts) {
        let (terms, adverts) = (parts.terms, parts.adverts);
        let (wanted, announced) = (parts.wanted(&Scope::Topics), self.announced.entry(Scope::Topics).or_default());
        for (name, fact) in adverts.facts(&Scope::Topics) {
            let BridgeFact::Announced(kept) = fact else { continue };
            let durable = Announcement::Durable(kept.clone());
            if name == terms.name() && !wanted.contains_key(&durable) {
                announced.entry(durable).or_insert_with_key(|durable| parts.begin(durable, &[]));
            }
        }
    }

    /// Makes what the broker knows of these destinations match the adverts.
    pub(super) fn update(&mut self, parts: &mut Parts, scope: &Scope) {
        let mut wanted = parts.wanted(scope);
        if let Scope::Temporary(name) = scope
            && self.reply_addresses.contains(name)
        {
            parts.want_temporary(&mut wanted, name);
        }
        let mut announced = self.announced.remove(scope).unwrap_or_default();
        let ended = Vec::from_iter(announced.extract_if(.., |it, _| !wanted.contains_key(it)));
        if parts.terms.is_conduit && *scope == Scope::Topics {
            // Such a broker lets a subscription stand for the later ones that it covers, durable or not. So the
            // consumers around a durable subscription that begins or ends are announced again after it.
            let changed = wanted.keys().filter(|it| !announced.contains_key(it)).chain(ended.iter().map(|(it, _)| it));
            let changed = Vec::from_iter(changed.filter_map(Announcement::durable_topics));
            let is_near = |it: &Announcement, _: &mut _| matches!(it, Announcement::Consumer { pattern, .. } if changed.iter().any(|it| it.overlaps(pattern)));
            announced.extract_if(.., is_near).for_each(|(it, id)| parts.end(&it, id));
        }
        // A conduit's new consumer must not join a durable subscription that is about to end.
        let (durables, others): (Vec<_>, Vec<_>) = ended.into_iter().partition(|(it, _)| it.durable_topics().is_some());
        let (first, last): (Wanted, Wanted) = wanted.into_iter().partition(|(it, _)| it.durable_topics().is_some());
        let mut begin = |parts: &mut Parts, wanted: Wanted| {
            for (announcement, path) in wanted {
                announced.entry(announcement).or_insert_with_key(|it| parts.begin(it, &path));
            }
        };
        begin(parts, first);
        durables.into_iter().for_each(|(it, id)| parts.end(&it, id));
        begin(parts, last);
        others.into_iter().rev().for_each(|(it, id)| parts.end(&it, id));
        if !announced.is_empty() {
            self.announced.insert(scope.clone(), announced);
        }
    }

    /// Announces a request's reply address, unless the broker knows it. The broker would refuse the reply otherwise.
    pub(super) fn announce_reply_to(&mut self, parts: &mut Parts, name: &Destination, now: Instant) {
        let scope = Scope::Temporary(name.clone());
        if parts.adverts.in_scope(&scope).next().is_none() && self.reply_addresses.insert(name.clone()) {
            self.reply_checks.push_back((now + REPLY_CHECK_INTERVAL, name.clone()));
            parts.requests.advertise(BridgeFact::ReplyTo(name.clone()), true);
            self.update(parts, &scope);
        }
    }

    /// Gives up the reply addresses whose clients have gone, and adds their scopes to `changed`.
    pub(super) fn expire(
        &mut self,
        adverts: &Adverts,
        requests: &mut Requests,
        now: Instant,
        changed: &mut BTreeSet<Scope>,
    ) {
        let mut excess = self.reply_checks.len().saturating_sub(MAX_REPLY_ADDRESSES);
        while let Some((_, name)) = self.reply_checks.pop_front_if(|(due, _)| *due <= now || excess > 0) {
            if excess == 0 && adverts.is_owned_in_mesh(&name) {
                self.reply_checks.push_back((now + REPLY_CHECK_INTERVAL, name));
                continue;
            }
            excess = excess.saturating_sub(1);
            self.reply_addresses.remove(&name);
            requests.advertise(BridgeFact::ReplyTo(name.clone()), false);
            changed.insert(Scope::Temporary(name));
        }
    }
}

impl Announcement {
    fn durable_topics(&self) -> Option<&Pattern> {
        if let Self::Durable(kept) = self { Some(&kept.topics) } else { None }
    }
}

fn subscription_name(KeptTopics { topics, relayed }: &KeptTopics) -> SmolStr {
    let relayed = relayed.as_ref().map(|broker| format!("{broker}-")).unwrap_or_default();
    format_smolstr!("{DURABLE_PREFIX}{relayed}{}", topics.name())
}

/// The condition that a message is in none of the excluded queues. `*` may then match several parts of a name.
fn not_in(excluded: &Pattern) -> String {
    let name = excluded.name().replace('\'', "''").replace('!', "!!").replace('_', "!_").replace('%', "!%");
    let parts = name.split('.').map(|part| if matches!(part, "*" | ">") { "%" } else { part });
    let name = Vec::from_iter(parts).join(".");
    let names = [Some(name.as_str()), name.strip_suffix(".%").filter(|_| excluded.name().ends_with('>'))];
    let condition = |name| format!("JMSDestination NOT LIKE 'queue://{name}' ESCAPE '!'");
    Vec::from_iter(names.into_iter().flatten().map(condition)).join(" AND ")
}

/// What the broker should know.
impl Parts<'_> {
    fn wanted(&mut self, scope: &Scope) -> Wanted {
        let (mut wanted, adverts, broker) = (Wanted::new(), self.adverts, &self.terms.name().broker);
        // The broker has this temporary destination without the mesh, and must not be told of its end.
        let is_theirs = matches!(scope, Scope::Temporary(_))
            && adverts
                .facts(scope)
                .any(|(name, fact)| name.broker == *broker && !matches!(fact, BridgeFact::ReplyTo(_)));
        for advert in adverts.in_scope(scope).filter(|_| !is_theirs) {
            match advert {
                Advert::Temporary(name) => self.want_temporary(&mut wanted, name),
                _ if !self.terms.settings.receives => {}
                Advert::Demand(it) => self.want_consumer(&mut wanted, &it.pattern, it.selector.as_ref(), None),
                Advert::Durable(durable) | Advert::Missing { interest: StoredInterest::Durable(durable), .. } => {
                    if let Durable { key, demand: Some(demand), .. } = durable
                        && !BridgeName::is_client_id(&key.client_id)
                    {
                        self.want_durable(&mut wanted, &demand.pattern, None);
                    }
                }
                Advert::VirtualQueue(queue) | Advert::Missing { interest: StoredInterest::VirtualQueue(queue), .. } => {
                    self.want_virtual_queue(&mut wanted, queue);
                }
                Advert::Bridge(fact) if fact.0.broker != *broker => {
                    self.want_relayed(&mut wanted, &fact.0.broker, &fact.1)
                }
                Advert::Bridge(fact) if let BridgeFact::ReplyTo(name) = &fact.1 => {
                    self.want_temporary(&mut wanted, name)
                }
                _ => {}
            }
        }
        wanted
    }

    fn want_relayed(&mut self, wanted: &mut Wanted, source: &SmolStr, fact: &BridgeFact) {
        let (terms, id) = (self.terms, self.adverts.id_of(source).unwrap_or(source));
        let behind = |path: &[SmolStr]| {
            let path = [path, std::slice::from_ref(id)].concat();
            (!path.contains(&terms.settings.broker_id) && terms.consumer_ttl.allows(path.len()))
                .then_some((source, path))
        };
        match fact {
            BridgeFact::Consumer(consumer)
                if consumer.is_served
                    && consumer.next_broker.as_ref() != Some(&terms.name().broker)
                    && let Some(behind) = behind(&consumer.path) =>
            {
                match consumer.durable {
                    Some(_) => self.want_durable(wanted, &consumer.pattern, Some(behind)),
                    None => self.want_consumer(wanted, &consumer.pattern, consumer.selector.as_ref(), Some(behind)),
                }
            }
            BridgeFact::Temporary { name, path } if let Some(behind) = behind(path) => {
                self.want_destination(wanted, name, Some(behind));
            }
            _ => {}
        }
    }

    /// The parts of `pattern` whose messages the broker may send.
    fn allowed(&mut self, pattern: &Pattern) -> Vec<Pattern> {
        let mut parts = self.terms.narrow(pattern);
        parts.retain(|part| self.rights.allow(&self.terms.name().broker, Right::Write, part));
        parts
    }

    fn want_consumer(&mut self, wanted: &mut Wanted, pattern: &Pattern, selector: Option<&Selector>, behind: Behind) {
        let path = behind.as_ref().map(|(_, path)| path.clone()).unwrap_or_default();
        for pattern in self.allowed(pattern) {
            if let Some(name) = pattern.exact().filter(|name| name.kind().is_temporary()) {
                self.want_destination(wanted, &name, behind.clone());
            }
            let consumer = Announcement::Consumer { pattern, selector: selector.cloned(), path: path.clone() };
            wanted.insert(consumer, path.clone());
        }
    }

    /// The mesh routes a temporary destination's messages to its owner, and has no adverts for its consumers. A bridge
    /// that takes no messages still makes the destination exist, so that a reply can wait there for another bridge.
    fn want_temporary(&mut self, wanted: &mut Wanted, name: &Destination) {
        match self.terms.settings.receives {
            true => self.want_consumer(wanted, &name.into(), None, None),
            false => self.want_destination(wanted, name, None),
        }
    }

    fn want_destination(&mut self, wanted: &mut Wanted, name: &Destination, behind: Behind) {
        if !self.allowed(&name.into()).is_empty() {
            let (source, path) = behind.map(|(source, path)| (Some(source.clone()), path)).unwrap_or_default();
            wanted.insert(Announcement::Destination { name: name.clone(), source }, path);
        }
    }

    /// It has no selector, because the broker would drop its backlog if that changed.
    fn want_durable(&mut self, wanted: &mut Wanted, topics: &Pattern, behind: Behind) {
        let (relayed, path) = behind.map(|(source, path)| (Some(source.clone()), path)).unwrap_or_default();
        for topics in self.terms.narrow(topics) {
            let kept = KeptTopics { topics, relayed: relayed.clone() };
            // A right that is withdrawn must not make the broker delete what it has kept.
            let is_announced = |(name, fact): &(BridgeName, BridgeFact)| {
                name == self.terms.name() && matches!(fact, BridgeFact::Announced(own) if *own == kept)
            };
            if self.rights.allow(&self.terms.name().broker, Right::Write, &kept.topics)
                || self.adverts.facts(&Scope::Topics).any(is_announced)
            {
                wanted.insert(Announcement::Durable(kept), path.clone());
            }
        }
    }

    /// The broker copies a virtual topic's messages only to queues that exist. If those queues cannot cross, the topic's
    /// messages must.
    fn want_virtual_queue(&mut self, wanted: &mut Wanted, queue: &VirtualQueue) {
        let Some(queues) = queue.queues() else { return };
        if self.terms.narrow(&queues).is_empty() {
            let crosses = queue.topics.exact().and_then(|topic| self.terms.queues_cross(&topic));
            if crosses != Some(true) {
                self.want_durable(wanted, &queue.topics, None);
            }
        } else if let Some(name) = queues.exact() {
            self.want_destination(wanted, &name, None);
        }
    }
}

/// The name of the broker that a consumer or destination is relayed from, and the path to it.
type Behind<'a> = Option<(&'a SmolStr, Vec<SmolStr>)>;

/// The advisories.
impl Parts<'_> {
    fn advise(&mut self, subject: Subject) {
        // The broker reads only the subject.
        let topic = match subject {
            Subject::Destination(_) => TEMPORARY_ADVISORIES[0],
            _ => &format!("{CONSUMER_ADVISORIES}Queue.mesh"),
        };
        self.peer.advise(topic, subject, self.output);
    }

    fn advise_of_destination(&mut self, name: &Destination, operation: i8, path: &[SmolStr]) {
        let (destination, broker_path) = (Some(names::to_wire(name).into()), path_to_wire(path));
        let info = DestinationInfo { destination, operation, broker_path, ..DestinationInfo::default() };
        self.advise(Subject::Destination(Box::new(info)));
    }

    /// The selector for the broker. If the node has dialled, it keeps a wildcard from the queues that the link excludes.
    fn selector_text(&self, pattern: &Pattern, selector: Option<&Selector>) -> Option<SmolStr> {
        let is_applied = |it: &Pattern| self.terms.settings.dialled.is_some() && it.overlaps(pattern);
        let conditions = Vec::from_iter(self.terms.excluded_queues().filter(is_applied).map(|it| not_in(&it)));
        let own = selector.map(Selector::for_activemq);
        match conditions.join(" AND ") {
            conditions if conditions.is_empty() => own.map(Into::into),
            conditions => Some(Selector::and(selector, &conditions).map_or(conditions, |it| it.for_activemq()).into()),
        }
    }

    fn begin(&mut self, announcement: &Announcement, path: &[SmolStr]) -> Arc<ConsumerId> {
        let id = self.peer.new_consumer();
        let (pattern, selector, subscription) = match announcement {
            Announcement::Destination { name, .. } => {
                self.advise_of_destination(name, ADD, path);
                return id;
            }
            Announcement::Durable(kept) => {
                self.requests.advertise(BridgeFact::Announced(kept.clone()), true);
                (&kept.topics, None, Some(subscription_name(kept)))
            }
            Announcement::Consumer { pattern, selector, .. } => {
                (pattern, self.selector_text(pattern, selector.as_ref()), None)
            }
        };
        let info = ConsumerInfo {
            consumer: Some(id.clone()),
            destination: Some(names::pattern_to_wire(pattern).into()),
            selector,
            client_id: subscription.as_ref().map(|_| self.client_id()),
            subscription,
            priority: NETWORK_PRIORITY.saturating_sub_unsigned(path.len() as u8),
            broker_path: path_to_wire(path),
            ..ConsumerInfo::default()
        };
        self.advise(Subject::Consumer(Box::new(info)));
        id
    }

    fn end(&mut self, announcement: &Announcement, id: Arc<ConsumerId>) {
        match announcement {
            // The broker would delete a queue with its messages. And another broker that is merely out of reach may
            // still have its temporary destination.
            Announcement::Destination { name, source } => {
                if name.kind().is_temporary() && source.as_ref().is_none_or(|it| self.adverts.is_connected(it)) {
                    self.advise_of_destination(name, REMOVE, &[]);
                }
            }
            Announcement::Durable(kept) => {
                let (client_id, subscription) = (Some(self.client_id()), Some(subscription_name(kept)));
                let info = RemoveSubscriptionInfo { client_id, subscription, ..RemoveSubscriptionInfo::default() };
                self.advise(Subject::Unsubscribe(Box::new(info)));
                self.requests.advertise(BridgeFact::Announced(kept.clone()), false);
            }
            Announcement::Consumer { .. } => {
                self.advise(Subject::Remove(Box::new(RemoveInfo { object: Some(id.into()), ..RemoveInfo::default() })));
            }
        }
    }

    /// The client id under which a broker keeps the subscriptions for a node that dials it.
    fn client_id(&self) -> SmolStr {
        let BridgeName { broker, connector } = self.terms.name();
        format_smolstr!("{connector}_{connector}_inbound_{broker}")
    }
}
