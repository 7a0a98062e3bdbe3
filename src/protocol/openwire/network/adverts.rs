//! A bridge's copy of the mesh's adverts.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::base::identity::NodeName;
use crate::broker::api::AdvertUpdate;
use crate::demand::{Advert, BEHIND_BRIDGE, BridgeFact, BridgeName, Demand, is_bridge_selector};
use crate::message::{Destination, Kind, Pattern};

/// Destinations whose demand a bridge works out together. Temporary ones come and go with each request, and no
/// wildcard matches them, so each stands alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Queues,
    Topics,
    Temporary(Destination),
}

#[derive(Default)]
pub(super) struct Adverts {
    by_scope: BTreeMap<Scope, BTreeSet<(NodeName, Advert)>>,
    /// The id of each broker that a bridge has been connected to, by the bridge and its node.
    ids: BTreeSet<(BridgeName, NodeName, SmolStr)>,
    connected: BTreeSet<(BridgeName, NodeName, SmolStr)>,
    /// The connections that have temporary destinations, each with its node, and those of them that are a broker's.
    owners: BTreeSet<(SmolStr, NodeName)>,
    bridged_owners: BTreeSet<(SmolStr, NodeName)>,
}

impl Scope {
    pub(super) fn of(pattern: &Pattern) -> Self {
        match pattern.exact().filter(|name| name.kind().is_temporary()) {
            Some(name) => Self::Temporary(name),
            None if pattern.kind() == Kind::Topic => Self::Topics,
            None => Self::Queues,
        }
    }

    /// `None` for an advert that no bridge acts on.
    fn of_advert(advert: &Advert) -> Option<Self> {
        match advert {
            Advert::Demand(demand) if is_bridge_selector(demand.selector.as_ref()) => None,
            Advert::Demand(Demand { pattern, .. }) if pattern.kind() == Kind::Subscription => None,
            Advert::Demand(Demand { pattern, .. }) => (!pattern.is_advisory()).then(|| Self::of(pattern)),
            Advert::Temporary(name) => Some(Self::Temporary(name.clone())),
            Advert::Durable(_) | Advert::VirtualQueue(_) | Advert::Missing { .. } => Some(Self::Topics),
            Advert::Bridge(bridge) => match &bridge.1 {
                BridgeFact::Consumer(consumer) => Some(Self::of(&consumer.pattern)),
                BridgeFact::Temporary { name, .. } | BridgeFact::ReplyTo(name) => Some(Self::Temporary(name.clone())),
                BridgeFact::Connected(_) | BridgeFact::Known(_) | BridgeFact::Announced(_) => Some(Self::Topics),
            },
            _ => None,
        }
    }
}

fn set<T: Ord>(items: &mut BTreeSet<T>, item: T, holds: bool) {
    match holds {
        true => items.insert(item),
        false => items.remove(&item),
    };
}

impl Adverts {
    /// Adds the scopes that the update touches to `changed`.
    pub(super) fn apply(&mut self, update: AdvertUpdate, changed: &mut BTreeSet<Scope>) {
        if update.is_complete {
            changed.extend(std::mem::take(self).by_scope.into_keys().chain([Scope::Queues, Scope::Topics]));
        }
        for (node, advert, holds) in update.changes {
            match &advert {
                Advert::Owner(connection) => set(&mut self.owners, (connection.clone(), node.clone()), holds),
                Advert::Login { connection, user } if *user == BEHIND_BRIDGE => {
                    set(&mut self.bridged_owners, (connection.clone(), node.clone()), holds);
                }
                _ => {}
            }
            let Some(scope) = Scope::of_advert(&advert) else { continue };
            if let Advert::Bridge(bridge) = &advert {
                let key = |id: &SmolStr| (bridge.0.clone(), node.clone(), id.clone());
                match &bridge.1 {
                    BridgeFact::Known(id) => set(&mut self.ids, key(id), holds),
                    BridgeFact::Connected(id) => set(&mut self.connected, key(id), holds),
                    _ => {}
                }
            }
            let adverts = self.by_scope.entry(scope.clone()).or_default();
            set(adverts, (node, advert), holds);
            if adverts.is_empty() {
                self.by_scope.remove(&scope);
            }
            changed.insert(scope);
        }
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.by_scope.keys()
    }

    pub(super) fn in_scope(&self, scope: &Scope) -> impl Iterator<Item = &Advert> {
        self.by_scope.get(scope).into_iter().flatten().map(|(_, advert)| advert)
    }

    pub(super) fn facts(&self, scope: &Scope) -> impl Iterator<Item = &(BridgeName, BridgeFact)> {
        self.in_scope(scope).filter_map(|advert| if let Advert::Bridge(fact) = advert { Some(&**fact) } else { None })
    }

    /// The present id of the broker of this name, or else the last one.
    pub(super) fn id_of(&self, broker: &str) -> Option<&SmolStr> {
        self.connected.iter().chain(&self.ids).find(|(name, ..)| name.broker == broker).map(|(.., id)| id)
    }

    pub(super) fn name_of(&self, broker_id: &str) -> Option<&SmolStr> {
        self.ids.iter().find(|(.., id)| id == broker_id).map(|(name, ..)| &name.broker)
    }

    /// Whether a client of the mesh has the connection that a temporary destination is named after.
    pub(super) fn is_owned_in_mesh(&self, name: &Destination) -> bool {
        let connection = name.owner().unwrap_or_default();
        let from = self.owners.range((connection.into(), NodeName::new(""))..);
        from.take_while(|(owner, _)| owner == connection).any(|key| !self.bridged_owners.contains(key))
    }

    pub(super) fn is_connected(&self, broker: &str) -> bool {
        self.connected.iter().any(|(name, ..)| name.broker == broker)
    }

    /// The first of the nodes that the bridge of this name is connected to. One connector may list several.
    pub(super) fn first_node_of(&self, bridge: &BridgeName) -> Option<&NodeName> {
        self.connected.iter().find(|(name, ..)| name == bridge).map(|(_, node, _)| node)
    }
}
