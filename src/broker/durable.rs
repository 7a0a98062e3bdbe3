//! Durable subscriptions.
//!
//! Each has a home, the node that made it, which draws its topic's messages into a hidden queue. The subscriber is an
//! ordinary consumer of that queue, on whichever node it connects to. Every node judges from the same adverts which
//! generation of a subscription is in force and where it lives, so that a partition needs no repair.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Broker;
use super::api::{ConsumerId, Refusal, SessionId, Subscription};
use super::audience::Collector;
use super::demand::{Advert, Demand, Durable, DurableKey, Elsewhere};
use crate::identity::NodeName;
use crate::ledger::{self, Table};
use crate::message::{Destination, Kind, Pattern, PatternMap};
use crate::queues::{Cause, DestinationId};
use crate::store::{Recovered, StoreError};
use crate::time::{Moment, Timestamp};

const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;

/// How long a deletion is advertised at least, and a home that has lost to another takes what is on its way there.
/// Only time in which the whole mesh is within reach counts.
const AFTERMATH: Duration = Duration::from_secs(60);

/// How stale the stored time of a subscriber's last visit may be while it is connected.
const VISIT_PRECISION: Duration = Duration::from_secs(3600);

/// This node's part in a subscription.
#[derive(Clone, Serialize, Deserialize)]
struct Own {
    generation: u64,
    /// None once it has been deleted here.
    demand: Option<Demand>,
    /// A partition made two homes, and the other has won.
    resigned: bool,
    last_visit: Timestamp,
    /// The draining node that it was adopted from, for as long as that is its home too.
    inherited_from: Option<NodeName>,
}

#[derive(Default)]
struct Entry {
    own: Option<Own>,
    /// When `own` last changed, or the mesh was last split.
    calm_since: Moment,
    remote: BTreeMap<NodeName, Durable>,
    /// The hidden queue of the generation in force.
    hidden: Option<Destination>,
    consumer: Option<(SessionId, ConsumerId)>,
}

#[derive(Default)]
pub(super) struct Durables {
    entries: BTreeMap<DurableKey, Entry>,
    changed: Vec<DurableKey>,
    /// By topic, the hidden queues that this node fills.
    collecting: PatternMap<BTreeMap<DestinationId, Collector>>,
}

impl Own {
    fn new(generation: u64, demand: Option<Demand>, now: Timestamp) -> Self {
        Self { generation, demand, resigned: false, last_visit: now, inherited_from: None }
    }

    fn advert(&self, key: &DurableKey) -> Option<Advert> {
        let durable = Durable { key: key.clone(), generation: self.generation, demand: self.demand.clone() };
        if self.resigned { durable.demand.map(Advert::Resigned) } else { Some(Advert::Durable(durable)) }
    }
}

impl Entry {
    /// The generation in force, what it asks for, and its home.
    fn current<'a>(&'a self, here: &'a NodeName) -> Option<(u64, Option<&'a Demand>, &'a NodeName)> {
        let own = self.own.iter().filter(|own| !own.resigned).map(|own| (own.generation, own.demand.as_ref(), here));
        let remote = self.remote.iter().map(|(node, durable)| (durable.generation, durable.demand.as_ref(), node));
        own.chain(remote).max_by_key(|&(generation, demand, node)| (generation, demand, Reverse(node)))
    }
}

fn hidden_queue(key: &DurableKey, generation: u64, demand: &Demand) -> Destination {
    demand.pattern.subscription(&format!("{:?},{:?},{generation}", key.client_id, key.name))
}

impl Durables {
    pub(super) fn learn(&mut self, node: &NodeName, durable: &Durable, holds: bool) {
        let remote = &mut self.entries.entry(durable.key.clone()).or_default().remote;
        if holds {
            remote.insert(node.clone(), durable.clone());
        } else if remote.get(node) == Some(durable) {
            remote.remove(node);
        }
        self.changed.push(durable.key.clone());
    }

    pub(super) fn collectors(&self, topic: &Destination) -> Vec<Collector> {
        self.collecting.matching(topic).flat_map(BTreeMap::values).cloned().collect()
    }

    pub(super) fn is_in_force(&self, hidden: &Destination) -> bool {
        self.entries.values().any(|entry| entry.hidden.as_ref() == Some(hidden))
    }

    pub(super) fn review_all(&mut self) {
        self.changed.extend(self.entries.keys().cloned());
    }

    /// Those that this node is a home of, each with what it asks for and its hidden queue.
    pub(super) fn at_home(&self) -> impl Iterator<Item = (&DurableKey, &Demand, &Destination)> {
        self.entries.iter().filter_map(|(key, it)| Some((key, it.own.as_ref()?.demand.as_ref()?, it.hidden.as_ref()?)))
    }

    /// The hidden queues of all the subscriptions in force, each with whether this node fills it.
    pub(super) fn hidden_queues(&self) -> BTreeMap<&Destination, bool> {
        let fills = |entry: &Entry| entry.own.as_ref().is_some_and(|own| own.demand.is_some());
        self.entries.values().filter_map(|entry| Some((entry.hidden.as_ref()?, fills(entry)))).collect()
    }
}

impl Broker {
    fn durable_key(&self, session: SessionId, name: &SmolStr) -> Result<DurableKey, Refusal> {
        let client_id = self.sessions[&session].client_id.clone().ok_or(Refusal::NoClientId)?;
        if client_id.len() + name.len() > MAX_NAME_BYTES {
            return Err(Refusal::Limit { what: "bytes in a client id and subscription name", limit: MAX_NAME_BYTES });
        }
        let key = DurableKey { client_id, name: name.clone() };
        match self.durables.entries.get(&key) {
            Some(entry) if entry.consumer.is_some() => Err(Refusal::DurableInUse(key.name)),
            _ => Ok(key),
        }
    }

    /// The topics of the session's durable subscription of this name.
    pub(super) fn durable_pattern(&self, session: SessionId, name: &SmolStr) -> Option<&Pattern> {
        let key = DurableKey { client_id: self.sessions[&session].client_id.clone()?, name: name.clone() };
        self.durables.entries.get(&key)?.current(&self.name)?.1.map(|demand| &demand.pattern)
    }

    /// Finds or makes the durable subscription that `subscription` names, and turns it to the hidden queue.
    pub(super) fn resume_durable(
        &mut self,
        session: SessionId,
        id: ConsumerId,
        subscription: &mut Subscription,
    ) -> Result<Option<DurableKey>, Refusal> {
        let Some(name) = &subscription.durable else { return Ok(None) };
        let key = self.durable_key(session, name)?;
        let demand = match &subscription.patterns[..] {
            [pattern] if pattern.kind() == Kind::Topic => {
                Demand { pattern: pattern.clone(), selector: subscription.selector.take(), exclusive: None }
            }
            _ => return Err(Refusal::NotDurable),
        };
        let current = self.durables.entries.get(&key).and_then(|entry| entry.current(&self.name));
        if current.is_none() && self.durables.entries.len() >= MAX_SUBSCRIPTIONS {
            return Err(Refusal::Limit { what: "durable subscriptions", limit: MAX_SUBSCRIPTIONS });
        }
        let known = current.filter(|(_, known, _)| *known == Some(&demand)).map(|(generation, ..)| generation);
        let generation = known.unwrap_or_else(|| current.map_or(1, |(generation, ..)| generation + 1));
        let hidden = hidden_queue(&key, generation, &demand);
        // As in JMS, another topic or selector makes it a new subscription.
        if known.is_none() {
            self.set_own(&key, Some(Own::new(generation, Some(demand), self.now.wall)));
        }
        self.review_durable(&key);
        self.open(&hidden);
        self.note_write(session);
        self.durables.entries.entry(key.clone()).or_default().consumer = Some((session, id));
        subscription.patterns = vec![Pattern::from(&hidden)];
        Ok(Some(key))
    }

    pub(super) fn leave_durable(&mut self, key: &DurableKey) {
        self.durables.entries.entry(key.clone()).and_modify(|entry| entry.consumer = None);
        self.note_visit(key, Duration::ZERO);
    }

    pub(super) fn remove_durable(&mut self, session: SessionId, name: &SmolStr) -> Result<(), Refusal> {
        let key = self.durable_key(session, name)?;
        self.remove_by_key(key)?;
        self.note_write(session);
        Ok(())
    }

    /// A subscriber that is connected is dismissed.
    pub(super) fn remove_by_key(&mut self, key: DurableKey) -> Result<(), Refusal> {
        match self.durables.entries.get(&key).and_then(|entry| entry.current(&self.name)) {
            Some((generation, Some(_), _)) => self.delete_durable(&key, generation),
            _ => return Err(Refusal::NoSuchDurable(key.name)),
        }
        Ok(())
    }

    /// Becomes the home of the subscriptions that live on a draining node alone.
    pub(super) fn adopt_durables(&mut self, leaver: &NodeName) {
        let adopt = |(key, entry): (&DurableKey, &Entry)| {
            let (generation, demand, _) = entry.current(&self.name)?;
            let theirs =
                entry.remote.get(leaver).filter(|it| (it.generation, it.demand.as_ref()) == (generation, demand))?;
            let own = Own::new(generation, Some(theirs.demand.clone()?), self.now.wall);
            entry.own.is_none().then(|| (key.clone(), Own { inherited_from: Some(leaver.clone()), ..own }))
        };
        for (key, own) in self.durables.entries.iter().filter_map(adopt).collect::<Vec<_>>() {
            self.set_own(&key, Some(own));
        }
    }

    /// The node that subscriptions were adopted from has gone, or is in service again.
    pub(super) fn complete_adoption(&mut self, leaver: &NodeName) {
        let homes = self.durables.entries.iter().filter_map(|(key, entry)| Some((key.clone(), entry.own.clone()?)));
        for (key, own) in homes.filter(|(_, own)| own.inherited_from.as_ref() == Some(leaver)).collect::<Vec<_>>() {
            self.set_own(&key, Some(Own { inherited_from: None, ..own }));
            self.durables.changed.push(key);
        }
    }

    fn delete_durable(&mut self, key: &DurableKey, generation: u64) {
        self.set_own(key, Some(Own::new(generation + 1, None, self.now.wall)));
        self.review_durable(key);
    }

    fn set_own(&mut self, key: &DurableKey, own: Option<Own>) {
        match &own {
            Some(own) => self.queues.ledger.put(Table::Durable, key, own),
            None => self.queues.ledger.delete(Table::Durable, key),
        }
        self.install_own(key, own);
    }

    fn install_own(&mut self, key: &DurableKey, own: Option<Own>) {
        let entry = self.durables.entries.entry(key.clone()).or_default();
        entry.calm_since = self.now.moment;
        let old = std::mem::replace(&mut entry.own, own.clone());
        old.iter().filter_map(|old| old.advert(key)).for_each(|advert| self.adverts.remove(advert));
        own.iter().filter_map(|own| own.advert(key)).for_each(|advert| self.adverts.add(advert));
        for (Own { generation, demand, resigned, inherited_from, .. }, holds) in
            old.map(|old| (old, false)).into_iter().chain(own.map(|own| (own, true)))
        {
            let Some(demand) = demand else { continue };
            let hidden = self.open(&hidden_queue(key, generation, &demand));
            let collector = Collector { hidden, inherited_from, selector: demand.selector.clone(), resigned };
            self.durables.collecting.edit(&demand.pattern, |queues| match holds {
                true => drop(queues.insert(hidden, collector.clone())),
                false => drop(queues.remove(&hidden)),
            });
            for topic in self.queues.matching(&demand.pattern) {
                let collectors = &mut self.audiences.entry(topic).or_default().collectors;
                match holds {
                    true => collectors.push(collector.clone()),
                    false => collectors.retain(|collector| collector.hidden != hidden),
                }
                self.queues.touch(topic);
            }
        }
    }

    /// Acts on what other nodes have said since the last call.
    pub(super) fn review_durables(&mut self) {
        std::mem::take(&mut self.durables.changed).iter().for_each(|key| self.review_durable(key));
    }

    fn review_durable(&mut self, key: &DurableKey) {
        let Some(entry) = self.durables.entries.get(key) else { return };
        let current = entry.current(&self.name);
        let hidden = current.and_then(|(generation, demand, _)| Some(hidden_queue(key, generation, demand?)));
        if let Some(own) = &entry.own {
            match current
                .filter(|&(generation, demand, _)| (generation, demand) == (own.generation, own.demand.as_ref()))
            {
                None => self.set_own(key, None),
                // In a drain, two homes share the messages by another rule.
                Some(_) if self.is_draining() || own.inherited_from.is_some() => {}
                Some((_, Some(_), home))
                    if *home != self.name && !own.resigned && !self.succession.is_leaving(home) =>
                {
                    self.set_own(key, Some(Own { resigned: true, ..own.clone() }));
                }
                Some(_) => {}
            }
        }
        let entry = self.durables.entries.entry(key.clone()).or_default();
        let ended = std::mem::replace(&mut entry.hidden, hidden).filter(|old| Some(old) != entry.hidden.as_ref());
        let (consumer, forgotten) = (entry.consumer, entry.own.is_none() && entry.remote.is_empty());
        if let Some(ended) = ended {
            consumer
                .into_iter()
                .for_each(|(session, id)| self.dismiss(session, id, Refusal::DurableGone(key.name.clone())));
            self.queues
                .find(&ended)
                .into_iter()
                .for_each(|hidden| self.queues.purge_destination(hidden, Cause::Unwanted));
        }
        if forgotten {
            self.durables.entries.remove(key);
        }
    }

    fn note_visit(&mut self, key: &DurableKey, precision: Duration) {
        let own = self.durables.entries.get_mut(key).and_then(|entry| entry.own.as_mut());
        if let Some(own) = own.filter(|own| own.demand.is_some() && self.now.wall.since(own.last_visit) >= precision) {
            own.last_visit = self.now.wall;
            self.queues.ledger.put(Table::Durable, key, own);
        }
    }

    /// Deletes abandoned subscriptions, and forgets deletions and resignations that have done their work.
    pub(super) fn tidy_durables(&mut self, elsewhere: &impl Elsewhere) {
        // After a slow start this comes before the first review, and must not take hidden queues for unused.
        self.review_durables();
        let (now, whole) = (self.now, elsewhere.is_whole());
        let own = self.durables.entries.iter().filter(|(_, entry)| entry.own.is_some());
        for key in own.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let Some(Entry { own: Some(own), calm_since, remote, hidden, .. }) = self.durables.entries.get_mut(&key)
            else {
                continue;
            };
            if own.demand.is_none() || own.resigned {
                let pending = own.demand.is_none() && remote.values().any(|remote| remote.demand.is_some());
                if !whole || pending {
                    *calm_since = now.moment;
                } else if now.moment - *calm_since >= AFTERMATH {
                    self.set_own(&key, None);
                    self.review_durable(&key);
                }
            } else if let Some(hidden) = hidden.as_ref().and_then(|hidden| self.queues.find(hidden)) {
                let limit = self.queues[hidden].policy.remove_after;
                let (generation, away) = (own.generation, now.wall.since(own.last_visit));
                if self.audiences.get(&hidden).is_some_and(|audience| audience.has_consumer_anywhere()) {
                    self.note_visit(&key, limit.map_or(VISIT_PRECISION, |limit| VISIT_PRECISION.min(limit / 20)));
                // The node must have been up long enough for its subscribers to come back.
                } else if limit.is_some_and(|limit| away >= limit && now.moment - *calm_since >= limit.min(AFTERMATH)) {
                    tracing::info!(
                        "removing the durable subscription {:?} of {:?}: it is abandoned",
                        key.name,
                        key.client_id
                    );
                    self.delete_durable(&key, generation);
                }
            }
        }
    }

    pub(super) fn recover_durables(&mut self, recovered: &Recovered) -> Result<(), StoreError> {
        for (key, own) in ledger::recover::<DurableKey, Own>(&recovered.records, Table::Durable)? {
            self.install_own(&key, Some(own));
            self.durables.changed.push(key);
        }
        Ok(())
    }
}
