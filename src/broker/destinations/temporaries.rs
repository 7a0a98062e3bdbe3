//! Temporary destinations, which live as long as the connection that they are named after.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::base::identity::NodeName;
use crate::broker::advisories::{Advisories, Advisory};
use crate::context::Context;
use crate::demand::{Advert, BEHIND_BRIDGE, LocalAdverts};
use crate::message::Destination;
use crate::queues::{DiscardCause, Subqueues};

/// How a temporary destination came to exist.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Creation {
    /// Its client created it, as Java clients do.
    Declared,
    /// Its client just used the name.
    Implicit,
}

/// A local connection that has temporary destinations.
struct Owner {
    user: Option<SmolStr>,
    destinations: BTreeMap<Destination, Creation>,
}

#[derive(Default)]
pub(crate) struct Temporaries {
    /// By connection id.
    local: BTreeMap<SmolStr, Owner>,
    /// Those declared on other nodes. While a client fails over, two nodes have its destinations.
    remote: BTreeMap<Destination, BTreeSet<NodeName>>,
    /// An ActiveMQ broker is connected, which may yet tell of one.
    pub(super) has_bridges: bool,
}

impl Owner {
    fn adverts(&self, connection: &SmolStr) -> impl Iterator<Item = Advert> + use<> {
        let login = self.user.clone().map(|user| Advert::Login { connection: connection.clone(), user });
        [Advert::Owner(connection.clone())].into_iter().chain(login)
    }
}

impl Temporaries {
    pub(crate) fn is_owned_here(&self, name: &Destination) -> bool {
        name.owner().and_then(|owner| self.local.get(owner)).is_some_and(|owner| owner.destinations.contains_key(name))
    }

    /// Whether `name` is a temporary destination that has certainly gone. If this node does not know the owner, an
    /// advert from another node may still be on its way.
    pub(crate) fn is_deleted(&self, cx: &Context, name: &Destination) -> bool {
        let Some(owner) = name.owner() else { return false };
        match self.local.get(owner) {
            Some(owner) if owner.user == Some(BEHIND_BRIDGE) => false,
            Some(owner) => !owner.destinations.contains_key(name) && !self.remote.contains_key(name),
            None => !cx.is_linked() && !self.has_bridges,
        }
    }

    /// One advisory for each temporary destination in the mesh, for a subscriber that has just arrived.
    pub(crate) fn advisories(&self) -> impl Iterator<Item = Advisory> {
        let local = self.local.values().flat_map(|owner| owner.destinations.keys()).map(|name| (name, None));
        let remote = self.remote.iter().map(|(name, nodes)| (name, nodes.first()));
        local.chain(remote).filter_map(|(name, node)| Advisory::temporary(name, node, true))
    }

    pub(super) fn add(
        &mut self,
        adverts: &mut LocalAdverts,
        advisories: &mut Advisories,
        name: &Destination,
        user: Option<&SmolStr>,
        creation: Creation,
    ) {
        let connection = SmolStr::from(name.owner().expect("a temporary destination is named after its owner"));
        let owner = self.local.entry(connection).or_insert_with_key(|connection| {
            let owner = Owner { user: user.cloned(), destinations: BTreeMap::new() };
            adverts.extend(owner.adverts(connection));
            owner
        });
        owner.destinations.insert(name.clone(), creation);
        self.report(adverts, advisories, name, creation, true);
    }

    /// Deletes one temporary destination, if this node has it.
    pub(super) fn remove(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        advisories: &mut Advisories,
        name: &Destination,
    ) {
        let Some(connection) = name.owner() else { return };
        let Some(owner) = self.local.get_mut(connection) else { return };
        let Some(creation) = owner.destinations.remove(name) else { return };
        if owner.destinations.is_empty() {
            self.remove_owner(cx, queues, adverts, advisories, &connection.into());
        }
        purge(cx, queues, name);
        self.report(adverts, advisories, name, creation, false);
    }

    /// Deletes all of a connection's temporary destinations.
    pub(super) fn remove_owner(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: &mut LocalAdverts,
        advisories: &mut Advisories,
        connection: &SmolStr,
    ) {
        let Some(owner) = self.local.remove(connection) else { return };
        for advert in owner.adverts(connection) {
            adverts.remove(advert);
        }
        for (name, &creation) in &owner.destinations {
            purge(cx, queues, name);
            self.report(adverts, advisories, name, creation, false);
        }
    }

    /// A declared destination is advertised, and each node makes its own advisory from the advert. That way a node can
    /// also tell the subscribers that connect to it later.
    fn report(
        &self,
        adverts: &mut LocalAdverts,
        advisories: &mut Advisories,
        name: &Destination,
        creation: Creation,
        added: bool,
    ) {
        match (creation, added) {
            (Creation::Implicit, _) => return advisories.report(|| Advisory::destination(name, added)),
            (Creation::Declared, true) => adverts.add(Advert::Temporary(name.clone())),
            (Creation::Declared, false) => adverts.remove(Advert::Temporary(name.clone())),
        }
        if !self.remote.contains_key(name) {
            advisories.report_locally(|| Advisory::temporary(name, None, added));
        }
    }

    pub(super) fn learn(&mut self, advisories: &mut Advisories, node: &NodeName, name: &Destination, holds: bool) {
        let nodes = self.remote.entry(name.clone()).or_default();
        let existed = !nodes.is_empty();
        _ = if holds { nodes.insert(node.clone()) } else { nodes.remove(node) };
        let exists = !nodes.is_empty();
        if !exists {
            self.remote.remove(name);
        }
        if exists != existed && !self.is_owned_here(name) {
            advisories.report_locally(|| Advisory::temporary(name, Some(node), exists));
        }
    }

    /// What this node should be advertising of them.
    pub(super) fn adverts(&self) -> impl Iterator<Item = Advert> {
        self.local.iter().flat_map(|(connection, owner)| {
            let declared = owner.destinations.iter().filter(|(_, creation)| **creation == Creation::Declared);
            owner.adverts(connection).chain(declared.map(|(name, _)| Advert::Temporary(name.clone())))
        })
    }
}

fn purge(cx: &mut Context, queues: &mut Subqueues, name: &Destination) {
    if let Some(id) = queues.find(name) {
        queues.purge_destination(cx, id, DiscardCause::Unwanted);
    }
}
