//! The node's bridges to ActiveMQ brokers: who is connected, what each advertises, and the temporary destinations that
//! each owns for its broker's clients.

mod feed;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::SmolStr;

use self::feed::Feed;
use super::advisories::Advisories;
use super::api::{BridgeSettings, ClientKey, Error, Output};
use super::clients::Clients;
use super::destinations::{Creation, Destinations};
use crate::base::identity::NodeName;
use crate::base::printable::Printable;
use crate::context::Context;
use crate::context::writes::{self, Table};
use crate::demand::{Advert, BEHIND_BRIDGE, BridgeFact, BridgeName, LocalAdverts, RemoteView};
use crate::message::Destination;
use crate::queues::Subqueues;
use crate::store::{BatchId, Recovered, StoreError};
use crate::topology::Topology;

struct Connected {
    settings: Arc<BridgeSettings>,
    /// Those that end with the connection.
    facts: BTreeSet<BridgeFact>,
    temporaries: BTreeSet<Destination>,
    received: u64,
}

#[derive(Default)]
pub(super) struct Bridges {
    connected: BTreeMap<ClientKey, Connected>,
    lasting: BTreeSet<(BridgeName, BridgeFact)>,
    /// The bridges that are connected to other nodes, each with that node and its broker's id.
    remote: BTreeSet<(BridgeName, NodeName, SmolStr)>,
    feed: Feed,
    /// By a broker's name in the topology: why the node's last attempt to dial it ended, and what it calls itself.
    failures: BTreeMap<SmolStr, String>,
    own_names: BTreeMap<SmolStr, SmolStr>,
}

fn advert(name: &BridgeName, fact: &BridgeFact) -> Advert {
    Advert::Bridge(Box::new((name.clone(), fact.clone())))
}

fn owner_of(temporary: &Destination) -> SmolStr {
    temporary.owner().expect("a temporary destination is named after its owner").into()
}

impl Bridges {
    pub(super) fn recover(adverts: &mut LocalAdverts, recovered: &Recovered) -> Result<Self, StoreError> {
        let records = writes::recover::<(BridgeName, BridgeFact), ()>(&recovered.records, Table::Bridge)?;
        let bridges = Self { lasting: records.into_iter().map(|(key, ())| key).collect(), ..Self::default() };
        adverts.extend(bridges.adverts());
        Ok(bridges)
    }

    /// Fails if the broker may not connect under its name. Returns the bridge's earlier connection, which it replaces.
    pub(super) fn admit(
        &self,
        cx: &Context,
        clients: &Clients,
        client: ClientKey,
        settings: &BridgeSettings,
        remote: &impl RemoteView,
    ) -> Result<Option<ClientKey>, Error> {
        let (topology, broker) = (cx.topology(), &settings.name.broker);
        let is_node = topology.nodes.contains_key(&NodeName::new(broker)) && topology.broker_called(broker).is_none();
        match &settings.dialled {
            Some((_, digest)) if *digest != topology.digest => return Err(Error::Reloaded),
            None if is_node => return Err(Error::NameOfNode(broker.clone())),
            _ => {}
        }
        let here = self.connected.values().map(|it| (&it.settings.name, &it.settings.broker_id));
        let elsewhere =
            self.remote.iter().filter(|(_, node, _)| remote.can_reach(node)).map(|(name, _, id)| (name, id));
        let has_namesake = here.chain(elsewhere).any(|(name, id)| name.broker == *broker && *id != settings.broker_id);
        let earlier = self.connected.iter().find(|(_, it)| it.settings.name == settings.name).map(|(key, _)| *key);
        let gives_way =
            |earlier: ClientKey| settings.dialled.is_none() && clients[earlier].user() == clients[client].user();
        if has_namesake || !earlier.is_none_or(gives_way) {
            Err(Error::NameOfBroker(broker.clone()))
        } else {
            Ok(earlier)
        }
    }

    pub(super) fn connect(
        &mut self,
        cx: &mut Context,
        destinations: &mut Destinations,
        client: ClientKey,
        settings: Arc<BridgeSettings>,
    ) {
        tracing::info!("linked to the ActiveMQ broker {}", Printable(&settings.name.broker));
        if let Some((name, _)) = &settings.dialled {
            self.failures.remove(name);
            self.own_names.insert(name.clone(), settings.name.broker.clone());
        }
        let (name, id) = (settings.name.clone(), settings.broker_id.clone());
        let known = BridgeFact::Known(id.clone());
        let (facts, temporaries) = Default::default();
        self.connected.insert(client, Connected { settings, facts, temporaries, received: 0 });
        self.feed.restart();
        destinations.set_has_bridges(true);
        let adverts = destinations.adverts_mut();
        self.drop_lasting(cx, adverts, |own, fact| *own == name && matches!(fact, BridgeFact::Known(_)));
        for fact in [known, BridgeFact::Connected(id)] {
            self.set_fact(cx, adverts, client, fact, true);
        }
    }

    /// Does nothing for a client that is no bridge.
    pub(super) fn disconnect(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        (clients, destinations, advisories): (&mut Clients, &mut Destinations, &mut Advisories),
        client: ClientKey,
    ) {
        let Some(bridge) = self.connected.get(&client) else { return };
        for name in bridge.temporaries.clone() {
            self.release_temporary(cx, queues, (clients, destinations, advisories), client, &name);
        }
        let Connected { settings, facts, .. } = self.connected.remove(&client).expect("it was just found");
        tracing::info!("the link to the ActiveMQ broker {} has ended", Printable(&settings.name.broker));
        for fact in &facts {
            destinations.adverts_mut().remove(advert(&settings.name, fact));
        }
        destinations.set_has_bridges(!self.connected.is_empty());
    }

    /// The bridges that were set up by something that differs in the new topology.
    pub(super) fn outdated(&self, cx: &Context, old: &Topology) -> Vec<ClientKey> {
        let (node, new) = (cx.name(), cx.topology());
        let is_same = |name: &SmolStr| {
            let [before, after] = [old, new].map(|it| it.broker_links_of(node).find(|link| link.broker == *name));
            before == after && old.brokers.get(name) == new.brokers.get(name)
        };
        let is_outdated = |bridge: &Connected| {
            old.policies.virtual_namings != new.policies.virtual_namings
                || bridge.settings.dialled.as_ref().is_some_and(|(name, _)| !is_same(name))
        };
        self.connected.iter().filter(|(_, bridge)| is_outdated(bridge)).map(|(client, _)| *client).collect()
    }

    pub(super) fn note_failure(&mut self, name: SmolStr, cause: String) {
        self.failures.insert(name, cause);
    }

    pub(super) fn count_received(&mut self, client: ClientKey) {
        self.connected.get_mut(&client).expect("the client is a bridge").received += 1;
    }

    pub(super) fn check(&self, clients: &Clients) {
        let is_open_bridge = |client| clients.get(client).is_some_and(|it| it.is_open() && it.bridge().is_some());
        assert!(self.connected.keys().copied().all(is_open_bridge), "a bridge outlived its client");
    }
}

/// Adverts.
impl Bridges {
    /// Begins or ends an advert of a connected bridge. The node takes as many as it takes subscriptions.
    pub(super) fn advertise(
        &mut self,
        cx: &mut Context,
        adverts: &mut LocalAdverts,
        client: ClientKey,
        fact: BridgeFact,
        holds: bool,
    ) -> Result<(), Error> {
        let limit = cx.limits().clients.subscriptions;
        if holds && self.lasting.len() + self.connected.values().map(|it| it.facts.len()).sum::<usize>() >= limit {
            return Err(Error::Limit { what: "ActiveMQ consumers on one node", limit });
        }
        self.set_fact(cx, adverts, client, fact, holds);
        Ok(())
    }

    fn set_fact(
        &mut self,
        cx: &mut Context,
        adverts: &mut LocalAdverts,
        client: ClientKey,
        fact: BridgeFact,
        holds: bool,
    ) {
        let bridge = self.connected.get_mut(&client).expect("the client is a bridge");
        let key = (bridge.settings.name.clone(), fact);
        let advert = advert(&key.0, &key.1);
        match (key.1.is_lasting(), holds) {
            (false, true) if bridge.facts.insert(key.1.clone()) => adverts.add(advert),
            (false, false) if bridge.facts.remove(&key.1) => adverts.remove(advert),
            (true, true) if self.lasting.insert(key.clone()) => {
                cx.writes.put(Table::Bridge, &key, &());
                adverts.add(advert);
            }
            (true, false) => self.remove_lasting(cx, adverts, &key),
            _ => {}
        }
    }

    fn remove_lasting(&mut self, cx: &mut Context, adverts: &mut LocalAdverts, key: &(BridgeName, BridgeFact)) {
        if self.lasting.remove(key) {
            cx.writes.delete(Table::Bridge, key);
            adverts.remove(advert(&key.0, &key.1));
        }
    }

    fn drop_lasting(
        &mut self,
        cx: &mut Context,
        adverts: &mut LocalAdverts,
        is_dropped: impl Fn(&BridgeName, &BridgeFact) -> bool,
    ) {
        for key in Vec::from_iter(self.lasting.iter().filter(|(name, fact)| is_dropped(name, fact)).cloned()) {
            self.remove_lasting(cx, adverts, &key);
        }
    }

    fn is_connected_here(&self, name: &BridgeName) -> bool {
        self.connected.values().any(|bridge| bridge.settings.name == *name)
    }

    /// Whether it is a bridge to the broker that an operator calls `broker`, and is connected to no node.
    pub(super) fn is_absent(&self, cx: &Context, name: &BridgeName, broker: &str) -> bool {
        let is_connected = self.is_connected_here(name) || self.remote.iter().any(|(other, ..)| other == name);
        !is_connected && (name.broker == broker || self.shown_name(cx, name) == broker)
    }

    pub(super) fn forget(&mut self, cx: &mut Context, adverts: &mut LocalAdverts, broker: &str) {
        let names = self.lasting.iter().map(|(name, _)| name).filter(|name| self.is_absent(cx, name, broker));
        let names = BTreeSet::from_iter(names.cloned());
        self.drop_lasting(cx, adverts, |name, _| names.contains(name));
    }

    /// Notes another node's advert. A bridge that has failed over takes its lasting adverts along, so this node then
    /// drops its own copies.
    pub(super) fn learn(
        &mut self,
        cx: &mut Context,
        adverts: &mut LocalAdverts,
        node: &NodeName,
        advert: &Advert,
        holds: bool,
    ) {
        self.note_change(node, advert, holds);
        let Advert::Bridge(key) = advert else { return };
        let has_moved =
            |this: &Self| !this.is_connected_here(&key.0) && this.remote.iter().any(|(it, ..)| *it == key.0);
        match &key.1 {
            BridgeFact::Connected(id) if holds => _ = self.remote.insert((key.0.clone(), node.clone(), id.clone())),
            BridgeFact::Connected(id) => _ = self.remote.remove(&(key.0.clone(), node.clone(), id.clone())),
            _ if holds && has_moved(self) => self.remove_lasting(cx, adverts, key),
            _ => {}
        }
    }

    pub(super) fn note_change(&mut self, node: &NodeName, advert: &Advert, holds: bool) {
        if !self.connected.is_empty() {
            self.feed.note(node, advert, holds);
        }
    }

    /// Whether [`Self::inform`] must be given all other nodes' adverts.
    pub(super) fn needs_all_adverts(&self, rerouted: bool) -> bool {
        !self.connected.is_empty() && (rerouted || self.feed.is_restarting())
    }

    /// Tells the bridges how the adverts have changed since the last call, or else what `all` of them are.
    pub(super) fn inform(
        &mut self,
        cx: &Context,
        clients: &mut Clients,
        all: Option<impl Iterator<Item = (NodeName, Advert)>>,
        remote: &mut impl RemoteView,
    ) {
        let Some(update) = self.feed.take(cx, all, remote) else { return };
        for &client in self.connected.keys() {
            clients.send(client, Output::Adverts(Box::new(update.clone())), BatchId::default());
        }
    }

    /// What this node should be advertising of them.
    pub(super) fn adverts(&self) -> impl Iterator<Item = Advert> {
        let passing =
            self.connected.values().flat_map(|it| it.facts.iter().map(|fact| advert(&it.settings.name, fact)));
        passing.chain(self.lasting.iter().map(|(name, fact)| advert(name, fact)))
    }
}

/// Temporary destinations. Two bridges may own the same one.
impl Bridges {
    /// The caller has opened the destination.
    pub(super) fn hold_temporary(
        &mut self,
        cx: &Context,
        (clients, destinations, advisories): (&mut Clients, &mut Destinations, &mut Advisories),
        client: ClientKey,
        name: &Destination,
    ) -> Result<(), Error> {
        let bridge = self.connected.get_mut(&client).expect("the client is a bridge");
        if !bridge.temporaries.contains(name) {
            clients.claim_for_bridge(client, &owner_of(name))?;
            bridge.temporaries.insert(name.clone());
        }
        if !destinations.temporaries().is_owned_here(name) {
            destinations.add_temporary(cx, advisories, name, Some(&BEHIND_BRIDGE), Creation::Implicit);
        }
        Ok(())
    }

    pub(super) fn release_temporary(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        (clients, destinations, advisories): (&mut Clients, &mut Destinations, &mut Advisories),
        client: ClientKey,
        name: &Destination,
    ) {
        if !self.connected.get_mut(&client).expect("the client is a bridge").temporaries.remove(name) {
            return;
        }
        clients.release_for_bridge(&owner_of(name));
        if self.connected.values().all(|bridge| !bridge.temporaries.contains(name)) {
            destinations.remove_temporary(cx, queues, advisories, name);
        }
    }
}
