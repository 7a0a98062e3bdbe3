//! Durable subscriptions.
//!
//! Each has a home, the node that created it, which collects its topics' messages in a hidden queue. The subscriber is
//! an ordinary consumer of that queue, on whichever node it connects to. Every node works out from the same adverts
//! which generation of a subscription is in force and where it lives, so a partition needs no repair afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::drains::{Drains, defer_new_messages};
use super::durable_entry::{Entry, Home, LocalDurable, View};
use super::opening::open_hidden;
use crate::base::identity::NodeName;
use crate::base::time::Timestamp;
use crate::broker::api::Error;
use crate::broker::clients::ConsumerKey;
use crate::broker::counts::Counts;
use crate::context::writes::{self, Table};
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, BridgeName, Demand, Durable, DurableKey, LocalAdverts};
use crate::message::{Destination, Head, Pattern, PatternMap, SubscriptionDigest};
use crate::queues::Subqueues;
use crate::selector::Selector;
use crate::store::{Recovered, StoreError};

const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;

/// How long a node keeps advertising a deletion, and how long a home that has resigned still accepts the messages that
/// were on their way to it. Only time during which the whole mesh is within reach counts.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(60);

/// How stale the stored time of a subscriber's last visit may be while it is connected.
const VISIT_PRECISION: Duration = Duration::from_secs(3600);

/// Connects the topics that a subscription matches to its hidden queue on this node.
#[derive(Clone)]
pub(crate) struct DurableBinding {
    pub(crate) hidden: DestinationId,
    pub(super) digest: SubscriptionDigest,
    pub(super) selector: Option<Selector>,
    /// The draining node that is also its home, or the forgotten node that was.
    pub(super) inherited_from: Option<NodeName>,
    /// Another node is its home now, so it accepts only what was already on its way here.
    pub(super) resigned: bool,
    created: Option<Timestamp>,
    /// It replaces a subscription that was deleted or changed.
    is_successor: bool,
    /// Its client id, if it is a bridge's.
    pub(super) bridge: Option<SmolStr>,
}

/// A subscription that lives on one other node alone.
pub(super) struct SoleHome<'a> {
    pub(super) key: &'a DurableKey,
    pub(super) node: &'a NodeName,
    pub(super) demand: &'a Demand,
    pub(super) hidden: Destination,
    /// Its subscriber is connected to this node.
    pub(super) is_read_here: bool,
}

/// What a review has found to be over. The broker ends the subscriber, and then has the rest removed.
#[must_use]
pub(crate) struct Ended {
    pub(crate) key: DurableKey,
    /// The local subscriber, if it reads one of `hidden_queues`.
    pub(crate) subscriber: Option<ConsumerKey>,
    pub(super) hidden_queues: SmallVec<[Destination; 1]>,
    /// The other nodes that have an entry for the subscription, but are not a home of a generation in force.
    pub(super) former_homes: Vec<NodeName>,
}

#[derive(Default)]
pub(crate) struct Durables {
    entries: BTreeMap<DurableKey, Entry>,
    /// The entries that need a review.
    changed: Vec<DurableKey>,
    /// By topic pattern, the hidden queues that this node fills.
    bindings: PatternMap<BTreeMap<DestinationId, DurableBinding>>,
    /// By topic pattern, the demand of the subscriptions that have two homes.
    contested: PatternMap<Counts<Demand>>,
    /// The topics of those of which a home has resigned in this turn.
    newly_resigned: Vec<Pattern>,
    /// The entries whose local part is provisional.
    provisional: BTreeSet<DurableKey>,
}

impl DurableBinding {
    /// Whether the message was sent before this new home existed. It may then be a copy that was meant for another
    /// home, which this node has not heard of. A producer with a slow clock has the same effect, hence the time limit.
    /// A message without a timestamp counts only if an earlier subscription is known to have existed.
    pub(super) fn is_younger_than(&self, head: &Head, now: Timestamp) -> bool {
        let is_older = |created| if head.timestamp.0 == 0 { self.is_successor } else { head.timestamp < created };
        self.created.is_some_and(|created| is_older(created) && now.since(created) < SETTLING_TIME)
    }
}

/// Queries.
impl Durables {
    fn view<'a>(&'a self, cx: &'a Context, key: &DurableKey) -> Option<View<'a>> {
        Some(View::new(cx, self.entries.get(key)?))
    }

    /// The subscriptions that collect a topic's messages on this node. They are looked up each time, because a list
    /// for each topic would grow with the number of topics times the number of wildcards.
    pub(crate) fn bindings<'a>(&'a self, topic: &Destination) -> impl Iterator<Item = &'a DurableBinding> + use<'a> {
        self.bindings.matching(topic).flat_map(BTreeMap::values)
    }

    /// Whether one of a bridge's durable subscriptions collects the topic's messages on this node.
    pub(crate) fn collect_for(&self, bridge: &BridgeName, topic: &Destination) -> bool {
        let mut clients = self.bindings(topic).filter(|it| !it.resigned).filter_map(|it| it.bridge.as_ref());
        clients.any(|client_id| *client_id == bridge.client_id())
    }

    /// The demand of a topic's subscriptions that have two homes, and so may collect a message twice.
    pub(super) fn contested<'a>(&'a self, topic: &'a Destination) -> impl Iterator<Item = &'a Demand> {
        self.contested.matching(topic).flat_map(Counts::keys)
    }

    pub(crate) fn is_in_force(&self, hidden: &Destination) -> bool {
        self.entries.values().any(|entry| entry.hidden.contains(hidden))
    }

    /// The subscriptions that this node is a home of, each with its demand and its hidden queue.
    pub(crate) fn at_home(&self) -> impl Iterator<Item = (&DurableKey, &Demand, &Destination)> {
        let all = self.entries.iter();
        all.filter_map(|(key, entry)| Some((key, entry.local.as_ref()?.demand.as_ref()?, entry.hidden.first()?)))
    }

    /// The subscriptions for which this node stores a record: as their home, or because it deleted them.
    pub(crate) fn local_keys(&self) -> Vec<DurableKey> {
        self.entries.iter().filter(|(_, entry)| entry.local.is_some()).map(|(key, _)| key.clone()).collect()
    }

    /// The hidden queues of all subscriptions in force, each with whether this node fills it.
    pub(crate) fn hidden_queues(&self) -> BTreeMap<&Destination, bool> {
        let queues = self.entries.values().flat_map(|entry| {
            let is_home = entry.local.as_ref().is_some_and(|local| local.demand.is_some());
            // An entry lists this node's own queue first.
            entry.hidden.iter().enumerate().map(move |(index, hidden)| (hidden, is_home && index == 0))
        });
        queues.collect()
    }

    /// The topic patterns that a client on this node would affect by changing or deleting the subscription.
    pub(crate) fn patterns<'a>(&'a self, cx: &'a Context, key: &DurableKey) -> Vec<&'a Pattern> {
        self.view(cx, key).into_iter().flat_map(View::readable_homes).map(|home| &home.demand.pattern).collect()
    }

    /// The hidden queues that a subscriber on this node could read.
    pub(crate) fn readable_queues(&self, cx: &Context, key: &DurableKey) -> Vec<Destination> {
        self.view(cx, key).into_iter().flat_map(View::readable_homes).map(|home| home.hidden_queue(key)).collect()
    }

    /// One of the subscription's homes, wherever it is.
    pub(crate) fn home<'a>(&'a self, cx: &'a Context, key: &DurableKey) -> Option<&'a NodeName> {
        self.view(cx, key)?.homes().next().map(|home| home.node)
    }

    /// The hidden queues of the subscriptions that this node is adopting from `node`.
    pub(super) fn adopted_from<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = &'a Destination> {
        let is_adopted = move |local: &LocalDurable| local.inherited_from.as_ref() == Some(node);
        self.entries
            .values()
            .filter(move |it| it.local.as_ref().is_some_and(is_adopted))
            .filter_map(|it| it.hidden.first())
    }

    /// The subscriptions whose only home is one of `nodes`.
    pub(super) fn sole_homes<'a>(
        &'a self,
        cx: &'a Context,
        nodes: &'a BTreeSet<NodeName>,
    ) -> impl Iterator<Item = SoleHome<'a>> {
        self.entries.iter().take_while(|_| !nodes.is_empty()).flat_map(move |(key, entry)| {
            View::new(cx, entry).sole_homes().filter(|home| nodes.contains(home.node)).map(|home| {
                let hidden = home.hidden_queue(key);
                let is_read_here = entry.subscriber.as_ref().is_some_and(|(_, read)| *read == hidden);
                SoleHome { key, node: home.node, demand: home.demand, hidden, is_read_here }
            })
        })
    }

    /// The topic pattern of a subscription on `home` whose backlog the links would not carry to `other`.
    pub(crate) fn barred<'a>(&'a self, cx: &'a Context, home: &NodeName, other: &NodeName) -> Option<&'a Pattern> {
        let homes = self.entries.values().flat_map(|entry| View::new(cx, entry).homes());
        let mut patterns = homes.filter(|it| it.node == home).map(|it| &it.demand.pattern);
        patterns.find(|topics| cx.topology().carries_all(topics, home, other) == Some(false))
    }

    /// Whether the generation that `node` advertised has since been deleted or changed.
    pub(super) fn has_ended(&self, cx: &Context, node: &NodeName, durable: &Durable) -> bool {
        let home = durable.demand.as_ref().map(|demand| Home { node, generation: durable.generation, demand });
        self.view(cx, &durable.key).zip(home).is_some_and(|(view, home)| view.has_ended(home))
    }

    pub(super) fn provisional(&self) -> &BTreeSet<DurableKey> {
        &self.provisional
    }

    /// The key of a client's subscription. Fails if the subscription has a consumer on this node.
    pub(crate) fn unused_key(&self, client_id: Option<&SmolStr>, name: &SmolStr) -> Result<DurableKey, Error> {
        let client_id = client_id.cloned().ok_or(Error::NoClientId)?;
        if client_id.len() + name.len() > MAX_NAME_BYTES {
            return Err(Error::Limit { what: "bytes in a client id and subscription name", limit: MAX_NAME_BYTES });
        }
        let key = DurableKey { client_id, name: name.clone() };
        match self.entries.get(&key) {
            Some(entry) if entry.subscriber.is_some() => Err(Error::DurableInUse(key.name)),
            _ => Ok(key),
        }
    }

    /// What this node should be advertising of them.
    pub(super) fn adverts(&self) -> impl Iterator<Item = Advert> {
        self.entries.iter().filter_map(|(key, entry)| Some(entry.local.as_ref()?.adverts(key))).flatten()
    }

    pub(super) fn check(&self) {
        let provisional = self.entries.iter().filter(|(_, it)| it.local.as_ref().is_some_and(|it| it.is_provisional()));
        assert!(provisional.map(|(key, _)| key).eq(&self.provisional), "the provisional durable subscriptions");
    }
}

/// Changes.
impl Durables {
    /// Finds the subscription that a subscriber asks for, or creates it. Returns its hidden queue.
    pub(super) fn find_or_create(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
        demand: Demand,
    ) -> Result<Destination, Error> {
        let view = self.view(cx, key);
        if view.is_none() && self.entries.len() >= MAX_SUBSCRIPTIONS {
            return Err(Error::Limit { what: "durable subscriptions", limit: MAX_SUBSCRIPTIONS });
        }
        // As in JMS, another topic or selector makes it a new subscription.
        if let Some(home) = view.and_then(|view| view.readable_homes().find(|home| *home.demand == demand)) {
            return Ok(home.hidden_queue(key));
        }
        let generation = view.map_or(1, |view| view.generation_for(&demand));
        tracing::debug!(?key, generation, "created a durable subscription");
        let hidden = Home { node: cx.name(), generation, demand: &demand }.hidden_queue(key);
        self.entries.entry(key.clone()).or_default().created = Some(cx.now.wall);
        self.store(cx, queues, adverts, key, Some(LocalDurable::new(generation, Some(demand), cx.now.wall)));
        Ok(hidden)
    }

    pub(super) fn attach_subscriber(&mut self, key: &DurableKey, subscriber: ConsumerKey, hidden: Destination) {
        self.entries.entry(key.clone()).or_default().subscriber = Some((subscriber, hidden));
    }

    pub(super) fn detach_subscriber(&mut self, cx: &mut Context, key: &DurableKey) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.subscriber = None;
        }
        self.note_visit(cx, key, Duration::ZERO);
    }

    /// Ends every generation, by advertising a later one without demand. The caller must review the entry.
    /// Returns false if there is no subscription that this node may delete.
    pub(super) fn delete(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
    ) -> bool {
        let view = self.view(cx, key).filter(|view| view.readable_homes().next().is_some());
        let Some(generation) = view.map(View::next_generation) else { return false };
        tracing::debug!(?key, generation, "deleted a durable subscription");
        self.store(cx, queues, adverts, key, Some(LocalDurable::new(generation, None, cx.now.wall)));
        true
    }

    pub(super) fn learn(&mut self, node: &NodeName, durable: &Durable, holds: bool) {
        let remote = &mut self.entries.entry(durable.key.clone()).or_default().remote;
        if holds {
            remote.insert(node.clone(), durable.clone());
        } else if remote.get(node) == Some(durable) {
            remote.remove(node);
        }
        self.changed.push(durable.key.clone());
    }

    /// Counts a subscription with two homes in or out. A home that has resigned still counts as one of the two.
    fn count_contested(&mut self, demand: &Demand, holds: bool) {
        self.contested.edit(&demand.pattern, |counts| counts.update(demand, holds));
    }

    /// Notes that another node has begun or ceased to be a home that has resigned.
    pub(super) fn learn_resigned(&mut self, demand: &Demand, holds: bool) {
        self.count_contested(demand, holds);
        self.newly_resigned.extend(holds.then(|| demand.pattern.clone()));
    }

    /// A home that has resigned may have collected a message whose copy for the other home still waits here. That copy
    /// could arrive after the other has ceased to flag what it collects, so this node flags it.
    pub(super) fn flag_contested_copies(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        for pattern in mem::take(&mut self.newly_resigned) {
            for topic in queues.matching(&pattern) {
                queues.flag_in_transit(cx, topic);
            }
        }
    }

    /// Becomes a home of the subscriptions on a draining or forgotten node, if `is_wanted` accepts their hidden queues.
    pub(super) fn adopt(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        from: &NodeName,
        is_wanted: impl Fn(&Destination) -> bool,
    ) {
        let adopted = self.entries.iter().filter_map(|(key, entry)| {
            let home = View::new(cx, entry).homes().find(|it| it.node == from && is_wanted(&it.hidden_queue(key)))?;
            let mut local = LocalDurable::new(home.generation, Some(home.demand.clone()), cx.now.wall);
            local.inherited_from = Some(from.clone());
            entry.local.as_ref().is_none_or(|it| it.resigned).then(|| (key.clone(), home.hidden_queue(key), local))
        });
        for (key, hidden, local) in adopted.collect::<Vec<_>>() {
            tracing::debug!(?key, %from, "adopted a durable subscription");
            let hidden = open_hidden(cx, queues, &hidden);
            defer_new_messages(cx, queues, hidden);
            self.store(cx, queues, adverts, &key, Some(local));
            self.changed.push(key);
        }
    }

    /// Makes ordinary subscriptions of those adopted from a node that has now gone, or is back in service.
    pub(super) fn complete_adoption(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        draining_node: &NodeName,
    ) {
        let all = self.entries.iter().filter_map(|(key, entry)| Some((key.clone(), entry.local.clone()?)));
        let adopted = all.filter(|(_, local)| local.inherited_from.as_ref() == Some(draining_node));
        for (key, mut local) in adopted.collect::<Vec<_>>() {
            local.inherited_from = None;
            self.store(cx, queues, adverts, &key, Some(local));
            self.changed.push(key);
        }
    }

    /// Recreates a subscription that this node had on an earlier store. Returns false if it is outdated.
    pub(super) fn recreate(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        durable: Durable,
        provisional: bool,
    ) -> bool {
        let Durable { key, generation, demand: Some(demand) } = durable else { return false };
        let home = Home { node: cx.name(), generation, demand: &demand };
        let is_older = |local: &LocalDurable| local.generation < generation && local.demand.as_ref() != Some(&demand);
        let is_lacking = |view: View<'_>| view.entry.local.as_ref().is_none_or(is_older) && !view.has_ended(home);
        if !self.view(cx, &key).is_none_or(is_lacking) {
            return false;
        }
        tracing::debug!(?key, provisional, "recreated a durable subscription that the store lacked");
        let local = LocalDurable::new(generation, Some(demand), cx.now.wall).with_provisional(provisional);
        self.store(cx, queues, adverts, &key, Some(local));
        self.changed.push(key);
        true
    }

    /// Starts advertising a subscription that was provisional.
    pub(super) fn confirm(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
    ) {
        let local = self.entries.get(key).and_then(|entry| entry.local.as_ref());
        if let Some(local) = local.filter(|local| local.is_provisional()) {
            self.store(cx, queues, adverts, key, Some(local.clone().with_provisional(false)));
            self.changed.push(key.clone());
        }
    }

    /// Replaces this node's part in a subscription, in the store and in memory.
    fn store(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
        local: Option<LocalDurable>,
    ) {
        match &local {
            Some(local) => cx.writes.put(Table::Durable, key, local),
            None => cx.writes.delete(Table::Durable, key),
        }
        self.install(cx, queues, adverts, key, local);
    }

    fn install(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
        local: Option<LocalDurable>,
    ) {
        let entry = self.entries.entry(key.clone()).or_default();
        entry.stable_since = cx.now.monotonic;
        let (created, old) = (entry.created, mem::replace(&mut entry.local, local.clone()));
        match local.as_ref().is_some_and(LocalDurable::is_provisional) {
            true => self.provisional.insert(key.clone()),
            false => self.provisional.remove(key),
        };
        for advert in old.iter().flat_map(|old| old.adverts(key)) {
            adverts.remove(advert);
        }
        adverts.extend(local.iter().flat_map(|local| local.adverts(key)));
        for (part, is_new) in [(old, false), (local, true)] {
            let Some(LocalDurable { generation, demand: Some(demand), resigned, inherited_from, .. }) = part else {
                continue;
            };
            let name = Home { node: cx.name(), generation, demand: &demand }.hidden_queue(key);
            let hidden = open_hidden(cx, queues, &name);
            let (digest, selector) = (key.digest(), demand.selector);
            let bridge = BridgeName::is_client_id(&key.client_id).then(|| key.client_id.clone());
            let binding = DurableBinding {
                hidden,
                digest,
                inherited_from,
                selector,
                resigned,
                created,
                is_successor: generation > 1,
                bridge,
            };
            self.bindings.edit(&demand.pattern, |bindings| match is_new {
                true => bindings.insert(hidden, binding.clone()),
                false => bindings.remove(&hidden),
            });
            for topic in queues.matching(&demand.pattern) {
                cx.wake(topic);
            }
        }
    }

    pub(super) fn review_all_later(&mut self) {
        self.changed.extend(self.entries.keys().cloned());
    }

    pub(super) fn take_changed(&mut self) -> Vec<DurableKey> {
        mem::take(&mut self.changed)
    }

    /// Works out which generations of a subscription are in force now.
    pub(super) fn review(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        drains: &Drains,
        key: &DurableKey,
    ) -> Option<Ended> {
        let is_draining = |node: &NodeName| drains.is_other_draining(node);
        if let Some(local) = self.view(cx, key)?.revised_local(key, drains.is_draining(), is_draining, cx.now.wall) {
            let resigned = local.as_ref().map(|local| local.resigned);
            tracing::debug!(?key, ?resigned, "changed this node's part in a durable subscription");
            let given_up = local.as_ref().filter(|local| local.resigned).and_then(|local| local.demand.as_ref());
            self.newly_resigned.extend(given_up.map(|demand| demand.pattern.clone()));
            self.store(cx, queues, adverts, key, local);
        }

        let view = self.view(cx, key)?;
        let is_home = |node: &NodeName| view.homes().any(|home| home.node == node);
        let former_homes = view.entry.remote.keys().filter(|node| !is_home(node)).cloned().collect();
        let mut in_force = SmallVec::<[Destination; 1]>::new();
        for hidden in view.homes().map(|home| home.hidden_queue(key)) {
            if !in_force.contains(&hidden) {
                in_force.push(hidden);
            }
        }
        let contested =
            view.contested(|node| is_draining(node) || (node == cx.name() && drains.is_draining())).cloned();

        let entry = self.entries.get_mut(key).expect("it was just viewed");
        let mut hidden_queues = mem::replace(&mut entry.hidden, in_force);
        hidden_queues.retain(|old| !entry.hidden.contains(old));
        let subscriber = entry.subscriber.as_ref().filter(|(_, read)| hidden_queues.contains(read)).map(|(it, _)| *it);
        let was_contested = mem::replace(&mut entry.contested, contested.clone());
        if entry.local.is_none() && entry.remote.is_empty() {
            self.entries.remove(key);
        }
        for (demand, holds) in [(was_contested, false), (contested, true)] {
            if let Some(demand) = demand {
                self.count_contested(&demand, holds);
            }
        }
        Some(Ended { key: key.clone(), subscriber, hidden_queues, former_homes })
    }

    fn note_visit(&mut self, cx: &mut Context, key: &DurableKey, precision: Duration) {
        let local = self.entries.get_mut(key).and_then(|entry| entry.local.as_mut());
        if let Some(local) = local.filter(|it| it.demand.is_some() && cx.now.wall.since(it.last_visit) >= precision) {
            local.last_visit = cx.now.wall;
            cx.writes.put(Table::Durable, key, local);
        }
    }

    /// Deletes the subscription if it is abandoned, and forgets a deletion or a resignation that the mesh has had time
    /// to learn. Returns whether the caller must review the entry.
    pub(super) fn expire(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        key: &DurableKey,
        mesh_is_whole: bool,
        has_consumer: impl Fn(DestinationId) -> bool,
    ) -> bool {
        let Some(view) = self.view(cx, key) else { return false };
        let (now, is_pending) = (cx.now, view.local_home().is_none() && view.has_pending_deletion());
        let Some(Entry { local: Some(local), stable_since, hidden, .. }) = self.entries.get_mut(key) else {
            return false;
        };
        if local.demand.is_none() || local.resigned {
            if !mesh_is_whole || is_pending {
                *stable_since = now.monotonic;
            } else if now.monotonic - *stable_since >= SETTLING_TIME {
                self.store(cx, queues, adverts, key, None);
                return true;
            }
            return false;
        }

        let Some(hidden) = hidden.first().and_then(|hidden| queues.find(hidden)) else { return false };
        let limit = queues[hidden].policy.remove_after;
        if has_consumer(hidden) {
            self.confirm(cx, queues, adverts, key);
            self.note_visit(cx, key, limit.map_or(VISIT_PRECISION, |limit| VISIT_PRECISION.min(limit / 20)));
            return false;
        }
        let away = if planted!(RemovalIgnoresAbsence) { Duration::MAX } else { now.wall.since(local.last_visit) };
        // The node must also have been up long enough for its subscribers to come back.
        if !limit.is_some_and(|limit| away >= limit && now.monotonic - *stable_since >= limit.min(SETTLING_TIME)) {
            return false;
        }
        tracing::info!("removing the durable subscription {:?} of {:?}: it is abandoned", key.name, key.client_id);
        self.delete(cx, queues, adverts, key)
    }

    pub(super) fn recover(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        recovered: &Recovered,
    ) -> Result<(), StoreError> {
        for (key, local) in writes::recover::<DurableKey, LocalDurable>(&recovered.records, Table::Durable)? {
            self.install(cx, queues, adverts, &key, Some(local));
            self.changed.push(key);
        }
        Ok(())
    }
}
