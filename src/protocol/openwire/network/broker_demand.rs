//! The broker's consumers and temporary destinations, as its advisories report them. The node advertises each.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::super::codec::commands::{ADD, ConsumerId, ConsumerInfo, DestinationInfo, Id, Subject};
use super::super::{moved, names};
use super::adverts::{Adverts, Scope};
use super::announcer::DURABLE_PREFIX;
use super::peer::path_from_wire;
use super::requests::Requests;
use super::rights::Rights;
use super::terms::{Terms, Ttl};
use crate::base::printable::Printable;
use crate::base::time::Timestamp;
use crate::demand::{BridgeFact, BrokerConsumer, DurableKey};
use crate::message::{Kind, Pattern};
use crate::security::Right;
use crate::selector::{Selector, Typing};
use crate::topology::Filter;

/// Starts the name of a durable subscription that an ActiveMQ bridge keeps for another broker.
const NETWORK_DURABLE_PREFIX: &str = "NC-DS_";

type ConsumerKey = (Option<SmolStr>, i64, i64);

#[derive(Default)]
pub(super) struct BrokerDemand {
    /// Each fact, with the number of consumers that it stands for.
    facts: BTreeMap<Scope, BTreeMap<BridgeFact, usize>>,
    /// The facts that end with each consumer. A durable subscription's outlast it.
    consumers: BTreeMap<ConsumerKey, Vec<BridgeFact>>,
    durables: BTreeMap<DurableKey, Vec<BridgeFact>>,
    /// The facts that have begun or ended since the last call of `publish`.
    changes: Vec<(BridgeFact, bool)>,
    /// The facts that the node is not told, for want of a right.
    denied: BTreeSet<BridgeFact>,
}

fn scope_of(fact: &BridgeFact) -> Scope {
    match fact {
        BridgeFact::Consumer(consumer) => Scope::of(&consumer.pattern),
        BridgeFact::Temporary { name, .. } => Scope::Temporary(name.clone()),
        _ => unreachable!("a broker reports only consumers and temporary destinations"),
    }
}

fn consumer_key(id: &ConsumerId) -> ConsumerKey {
    (id.connection.clone(), id.session, id.value)
}

/// The broker that a bridge's consumer stands for. Such a consumer's connection is named `HERE->THERE-PORT-TIME-N:M`.
fn next_broker(info: &ConsumerInfo) -> Option<SmolStr> {
    let connection = info.consumer.as_ref()?.connection.as_ref().filter(|_| info.network_subscription)?;
    Some(connection.split_once("->")?.1.rsplitn(4, '-').last()?.into())
}

/// The broker does not report the client id of a STOMP client, nor a bridge's own. The next broker's name, which is part
/// of the latter, stands in for it.
fn durable_key(info: &ConsumerInfo) -> Option<DurableKey> {
    let client_id = if info.network_subscription { next_broker(info) } else { info.client_id.clone() };
    Some(DurableKey { client_id: client_id.unwrap_or_default(), name: info.subscription.clone()? })
}

/// Whether a durable subscription is one that a bridge keeps for another broker or a mesh.
pub(in crate::protocol::openwire) fn is_of_bridge(subscription: &str) -> bool {
    subscription.starts_with(NETWORK_DURABLE_PREFIX) || subscription.starts_with(DURABLE_PREFIX)
}

/// Whether the key that [`durable_key`] made is for the subscription that the broker knows by this id and name.
fn is_known_as(key: &DurableKey, client_id: &str, name: &str) -> bool {
    let is_client = key.client_id == client_id || (is_of_bridge(name) && client_id.contains(key.client_id.as_str()));
    key.name == name && is_client
}

fn plain_consumer(terms: &Terms, pattern: Pattern) -> BrokerConsumer {
    let filter = if pattern.kind() == Kind::Topic { terms.settings.filter.clone() } else { Filter::default() };
    let (selector, durable, path, next_broker) = Default::default();
    let (is_served, message_ttl) = (terms.settings.sends, terms.message_ttl.0);
    BrokerConsumer { pattern, selector, durable, path, next_broker, is_served, filter, message_ttl }
}

/// What the mesh is told of a consumer.
fn describe(terms: &Terms, info: &ConsumerInfo, since: Timestamp) -> Vec<BrokerConsumer> {
    let Some(Ok((first, others))) = info.destination.as_deref().map(|name| names::parts(name, Pattern::new)) else {
        tracing::warn!("the broker {} has a consumer whose destination is not valid", Printable(&terms.name().broker));
        return Vec::new();
    };
    let mut path = path_from_wire(info.broker_path.as_deref());
    let message_ttl = Ttl::new(info.predicate.as_ref().map_or(-1, |filter| filter.message_ttl));
    let mut is_served = terms.settings.sends && message_ttl.allows(path.len()) && terms.consumer_ttl.allows(path.len());
    // The mesh's own demand comes back. It shows only which brokers lie on its way.
    if let Some(own) = path.iter().rposition(|id| terms.mesh.is_own_id(id)) {
        (path, is_served) = (path.split_off(own + 1), false);
    }
    let selector = info.selector.as_deref().filter(|text| !text.trim().is_empty());
    // Without a selector that the node cannot read, the broker gets more than it needs, and selects again itself.
    let selector = selector.and_then(|text| Selector::parse(text, Typing::Strict).ok());
    let (durable, next_broker) = (durable_key(info).map(|key| (key, since)), next_broker(info));
    let parts = [first].into_iter().chain(others).flat_map(|pattern| terms.narrow(&pattern));
    let consumer = |pattern: Pattern| BrokerConsumer {
        durable: durable.clone().filter(|_| pattern.kind() == Kind::Topic),
        selector: selector.clone(),
        path: path.clone(),
        next_broker: next_broker.clone(),
        is_served,
        ..plain_consumer(terms, pattern)
    };
    parts.map(consumer).filter(|it| is_served || (it.pattern.kind() == Kind::Topic && !path.is_empty())).collect()
}

impl BrokerDemand {
    /// Starts with the static destinations, and with the durable subscriptions that earlier connections have learned of.
    pub(super) fn start(&mut self, terms: &Terms, adverts: &Adverts) {
        let patterns = terms.static_destinations.iter().filter(|_| terms.settings.sends);
        for pattern in patterns.flat_map(|pattern| terms.narrow(pattern)) {
            self.add(&BridgeFact::Consumer(plain_consumer(terms, pattern)));
        }
        for (_, fact) in adverts.facts(&Scope::Topics).filter(|(name, _)| name == terms.name()) {
            let BridgeFact::Consumer(consumer @ BrokerConsumer { durable: Some((key, _)), .. }) = fact else {
                continue;
            };
            // The terms may have changed. What they still let through stays.
            let renewed = Vec::from_iter(terms.narrow(&consumer.pattern).into_iter().map(|pattern| {
                let BrokerConsumer { pattern, is_served, filter, message_ttl, .. } = plain_consumer(terms, pattern);
                let is_served = is_served && consumer.is_served;
                BridgeFact::Consumer(BrokerConsumer { pattern, is_served, filter, message_ttl, ..consumer.clone() })
            }));
            for new in &renewed {
                if self.durables.get(key).is_none_or(|facts| !facts.contains(new)) {
                    self.durables.entry(key.clone()).or_default().push(new.clone());
                    self.add(new);
                }
            }
            if !self.facts.get(&Scope::Topics).is_some_and(|facts| facts.contains_key(fact)) {
                self.changes.push((fact.clone(), false));
            }
        }
    }

    pub(super) fn learn(&mut self, terms: &Terms, subject: Subject, now: Timestamp) {
        match subject {
            Subject::Consumer(info) if info.browser || moved::is_movers(&info) => {}
            Subject::Consumer(info) if info.subscription.is_some() => self.learn_durable(terms, &info, now),
            Subject::Consumer(info) => {
                let Some(id) = &info.consumer else { return };
                let facts = Vec::from_iter(describe(terms, &info, now).into_iter().map(BridgeFact::Consumer));
                facts.iter().for_each(|fact| self.add(fact));
                let replaced = match facts.is_empty() {
                    true => None,
                    false => self.consumers.insert(consumer_key(id), facts),
                };
                self.remove_all(replaced);
            }
            Subject::Remove(info) => {
                let Some(Id::Consumer(id)) = &info.object else { return };
                let facts = self.consumers.remove(&consumer_key(id));
                self.remove_all(facts);
            }
            Subject::Unsubscribe(info) => {
                let (client_id, name) = (info.client_id.unwrap_or_default(), info.subscription.unwrap_or_default());
                self.retain_durables(|key| !is_known_as(key, &client_id, &name));
            }
            Subject::Destination(info) => self.learn_temporary(terms, &info),
            _ => {}
        }
    }

    /// Takes the list of all the broker's durable subscriptions. It alone shows those whose subscribers are offline,
    /// and those that were deleted while the bridge was down.
    pub(super) fn learn_list(&mut self, terms: &Terms, list: &[ConsumerInfo], now: Timestamp) {
        let mut clients = BTreeMap::<&str, Vec<&str>>::new();
        for info in list {
            let name = info.subscription.as_deref().unwrap_or_default();
            clients.entry(name).or_default().push(info.client_id.as_deref().unwrap_or_default());
        }
        // A bridge's subscription is reported with its path when that bridge is connected.
        for info in list.iter().filter(|info| info.subscription.as_deref().is_some_and(|name| !is_of_bridge(name))) {
            self.learn_durable(terms, &ConsumerInfo { broker_path: None, ..info.clone() }, now);
        }
        self.retain_durables(|key| {
            clients.get(key.name.as_str()).into_iter().flatten().any(|client| is_known_as(key, client, &key.name))
        });
    }

    fn learn_durable(&mut self, terms: &Terms, info: &ConsumerInfo, now: Timestamp) {
        let Some(key) = durable_key(info) else { return };
        let earlier = self.durables.remove(&key).unwrap_or_default();
        let mut facts = Vec::new();
        for mut consumer in describe(terms, info, now) {
            // The node has one subscription for all the broker's to these topics, and the ways are ranked by its age.
            let age = self.oldest_durable(&consumer.pattern);
            let Some((_, since)) = &mut consumer.durable else { continue };
            *since = age.unwrap_or(now);
            facts.push(BridgeFact::Consumer(consumer));
        }
        // Without a client id, the name may be that of several subscriptions.
        if key.client_id.is_empty() {
            facts.extend(Vec::from_iter(earlier.iter().filter(|fact| !facts.contains(fact)).cloned()));
        }
        facts.iter().for_each(|fact| self.add(fact));
        self.remove_all(Some(earlier));
        if !facts.is_empty() {
            self.durables.insert(key, facts);
        }
    }

    fn oldest_durable(&self, topics: &Pattern) -> Option<Timestamp> {
        let (selector, durable, path, next_broker, is_served, filter, message_ttl) = Default::default();
        let first = BrokerConsumer {
            pattern: topics.clone(),
            selector,
            durable,
            path,
            next_broker,
            is_served,
            filter,
            message_ttl,
        };
        let facts = self.facts.get(&Scope::Topics)?.range(BridgeFact::Consumer(first)..);
        let mut same = facts.map_while(|(fact, _)| fact.consumer().filter(|it| it.pattern == *topics));
        same.find_map(|it| it.durable.as_ref().filter(|_| it.is_served)).map(|(_, since)| *since)
    }

    fn retain_durables(&mut self, is_kept: impl Fn(&DurableKey) -> bool) {
        for (_, facts) in Vec::from_iter(self.durables.extract_if(.., |key, _| !is_kept(key))) {
            self.remove_all(Some(facts));
        }
    }

    fn learn_temporary(&mut self, terms: &Terms, info: &DestinationInfo) {
        let name = info.destination.as_deref().and_then(|name| names::single(name).ok());
        let Some(name) = name.filter(|name| name.kind().is_temporary() && terms.bridges_temporaries) else { return };
        let (scope, path) = (Scope::Temporary(name.clone()), path_from_wire(info.broker_path.as_deref()));
        let is_temporary = |fact: &&BridgeFact| matches!(fact, BridgeFact::Temporary { .. });
        let known = self.in_scope(&scope).find(is_temporary).cloned();
        if info.operation != ADD {
            return self.remove_all(Some(Vec::from_iter(known)));
        }
        // The broker also creates one for a bridge's consumer, and reports it without a path, as that bridge's.
        let creator = info.connection.as_ref().and_then(|id| id.value.as_deref());
        let is_echo = path.iter().any(|id| terms.mesh.is_own_id(id)) || (path.is_empty() && creator != name.owner());
        if known.is_none() && !is_echo && terms.settings.sends && terms.consumer_ttl.allows(path.len()) {
            self.add(&BridgeFact::Temporary { name, path });
        }
    }

    fn add(&mut self, fact: &BridgeFact) {
        let count = self.facts.entry(scope_of(fact)).or_default().entry(fact.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.changes.push((fact.clone(), true));
        }
    }

    fn remove_all(&mut self, facts: Option<Vec<BridgeFact>>) {
        for fact in facts.into_iter().flatten() {
            let scope = scope_of(&fact);
            let counts = self.facts.get_mut(&scope).expect("a fact is removed as it was added");
            let count = counts.get_mut(&fact).expect("a fact is removed as it was added");
            *count -= 1;
            if *count == 0 {
                counts.remove(&fact);
                self.changes.push((fact, false));
            }
            if counts.is_empty() {
                self.facts.remove(&scope);
            }
        }
    }

    /// Tells the node what has changed, and adds the scopes of that to `changed`. It leaves out the consumers that the
    /// bridge may not serve, since other bridges would count on it for those.
    pub(super) fn publish(
        &mut self,
        terms: &Terms,
        rights: &mut Rights,
        requests: &mut Requests,
        changed: &mut BTreeSet<Scope>,
    ) {
        for (fact, holds) in self.changes.drain(..) {
            changed.insert(scope_of(&fact));
            let served = fact.consumer().filter(|it| holds && it.is_served);
            let is_denied = served.is_some_and(|it| !rights.allow(&terms.name().broker, Right::Read, &it.pattern));
            let was_denied = if is_denied { !self.denied.insert(fact.clone()) } else { self.denied.remove(&fact) };
            if !(is_denied && was_denied) {
                requests.advertise(fact, holds && !is_denied);
            }
        }
    }

    /// Makes the next [`Self::publish`] check the rights again: for all facts, or for those that it has left out.
    pub(super) fn recheck(&mut self, all: bool) {
        let facts = self.facts.values().flat_map(BTreeMap::keys).filter(|fact| all || self.denied.contains(fact));
        self.changes.extend(facts.map(|fact| (fact.clone(), true)));
    }

    pub(super) fn in_scope(&self, scope: &Scope) -> impl Iterator<Item = &BridgeFact> {
        self.facts.get(scope).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn consumers(&self, scope: &Scope) -> impl Iterator<Item = &BrokerConsumer> {
        self.in_scope(scope).filter_map(BridgeFact::consumer)
    }
}
