//! What the records add up to: who wants which destination, and the way to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::graph::{Graph, Routes, Site};
use super::records::{Change, Fact, LinkFact};
use crate::broker::{Advert, Demand, Elsewhere, RemoteDemand, Seniority, StoredInterest};
use crate::identity::NodeName;
use crate::message::{Destination, Kind, Pattern, PatternMap};
use crate::operations::Cause;
use crate::queues::{DestinationId, Queues, Taker, Target};
use crate::status::NodeStatus;
use crate::time::Moment;
use crate::topology::Topology;

/// How long a subscriber that is cut off is still owed a topic's messages, unless it is durable.
pub(super) const LAPSE: Duration = Duration::from_secs(30);

/// The kind of advert that a demand came in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tenure {
    Passing,
    Durable,
    Resigned,
    /// A durable subscription that its node has lost with its store. The node is sent none of the topic's messages.
    Missing,
}

pub(super) struct Atlas {
    name: NodeName,
    sites: BTreeMap<NodeName, Site>,
    /// By node and tenure, how many adverts ask for the same.
    demand: PatternMap<BTreeMap<(NodeName, Demand, Tenure), usize>>,
    /// The connections that have temporary destinations, and their nodes.
    owners: BTreeMap<SmolStr, BTreeSet<NodeName>>,
    live: Graph,
    /// The topology file's links, all taken as up. It tells a subscriber that is cut off from one that is walled off.
    declared: Graph,
    declared_nodes: BTreeSet<NodeName>,
    control: Routes,
    unreachable_since: BTreeMap<NodeName, Moment>,
    lapsed: BTreeSet<NodeName>,
    plans: FxHashMap<DestinationId, Arc<[RemoteDemand]>>,
    changed_patterns: BTreeSet<Pattern>,
    changed_owners: BTreeSet<SmolStr>,
    changed_routes: bool,
    seniority: Seniority,
}

fn declared(origin: &NodeName, topology: &Topology) -> Graph {
    let links = |node| LinkFact::declared(topology, node).map(|link| (link.peer.clone(), link)).collect();
    let site = |node| Site { message_size: u64::MAX, links: links(node), ..Site::default() };
    Graph::new(origin, &topology.nodes.keys().map(|node| (node.clone(), site(node))).collect())
}

impl Atlas {
    pub(super) fn new(name: &NodeName, topology: &Topology) -> Self {
        Self {
            name: name.clone(),
            sites: BTreeMap::from([(name.clone(), Site::default())]),
            demand: PatternMap::default(),
            owners: BTreeMap::new(),
            live: Graph::default(),
            declared: declared(name, topology),
            declared_nodes: topology.nodes.keys().cloned().collect(),
            control: Routes::new(),
            unreachable_since: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            plans: FxHashMap::default(),
            changed_patterns: BTreeSet::new(),
            changed_owners: BTreeSet::new(),
            changed_routes: true,
            seniority: Seniority::default(),
        }
    }

    pub(super) fn declare(&mut self, topology: &Topology) {
        (self.declared, self.declared_nodes) =
            (declared(&self.name, topology), topology.nodes.keys().cloned().collect());
        self.changed_routes = true;
    }

    /// Takes effect at the next [`Self::refresh`].
    pub(super) fn learn(&mut self, node: &NodeName, change: Change) {
        let removed = change.removed.into_iter().map(|fact| (fact, false));
        for (fact, holds) in removed.chain(change.added.into_iter().map(|fact| (fact, true))) {
            let site = self.sites.entry(node.clone()).or_default();
            self.changed_routes |=
                matches!(fact, Fact::Advert(Advert::Draining { .. })) || !matches!(fact, Fact::Advert(_));
            match fact {
                Fact::Node { message_size, .. } => site.message_size = message_size,
                Fact::Link(link) if holds => drop(site.links.insert(link.peer.clone(), link)),
                Fact::Link(link) => drop(site.links.remove(&link.peer)),
                Fact::Topology(digest) if holds => site.topology = Some(digest),
                Fact::Forgotten if holds => drop(self.sites.remove(node)),
                Fact::Topology(_) | Fact::Forgotten | Fact::Outbids(_) => {}
                Fact::Advert(Advert::Draining { .. }) => site.draining = holds,
                Fact::Advert(advert) if *node != self.name => self.learn_advert(node, advert, holds),
                Fact::Advert(Advert::Missing { home, interest: StoredInterest::Durable(durable) }) => {
                    if let Some(demand) = durable.demand {
                        self.count_demand(&home, demand, Tenure::Missing, holds);
                    }
                }
                Fact::Advert(_) => {}
            }
        }
    }

    fn learn_advert(&mut self, node: &NodeName, advert: Advert, holds: bool) {
        let (demand, tenure) = match advert {
            Advert::Demand(demand) => (demand, Tenure::Passing),
            Advert::Resigned(demand) => (demand, Tenure::Resigned),
            Advert::Durable(durable) if let Some(demand) = durable.demand.clone() => (demand, Tenure::Durable),
            Advert::Owner(owner) => {
                let nodes = self.owners.entry(owner.clone()).or_default();
                let _ = if holds { nodes.insert(node.clone()) } else { nodes.remove(node) };
                if nodes.is_empty() {
                    self.owners.remove(&owner);
                }
                self.changed_owners.insert(owner);
                return;
            }
            Advert::Durable(_) | Advert::VirtualQueue(_) | Advert::Temporary(_) | Advert::Login { .. } => return,
            Advert::Draining { .. } | Advert::Adopted(_) | Advert::Missing { .. } => return,
        };
        self.count_demand(node, demand, tenure, holds);
    }

    fn count_demand(&mut self, node: &NodeName, demand: Demand, tenure: Tenure, holds: bool) {
        self.seniority = self.seniority.max(demand.exclusive.unwrap_or_default());
        let (pattern, key) = (demand.pattern.clone(), (node.clone(), demand, tenure));
        self.demand.edit(&pattern, |counts| {
            let count = counts.remove(&key).unwrap_or(0).saturating_add_signed(if holds { 1 } else { -1 });
            counts.extend((count > 0).then_some((key, count)));
        });
        self.changed_patterns.insert(pattern);
    }

    /// Touches the destinations whose remote demand may have changed. Returns whether routes have.
    pub(super) fn refresh(&mut self, queues: &mut Queues, now: Moment) -> bool {
        let rerouted = std::mem::take(&mut self.changed_routes);
        let (patterns, owners) = (std::mem::take(&mut self.changed_patterns), std::mem::take(&mut self.changed_owners));
        let affected: Vec<_> = if rerouted {
            self.reroute(now);
            queues.destinations().map(|(id, _)| id).collect()
        } else {
            let owned = owners.iter().flat_map(|owner| queues.owned_by(owner));
            patterns.iter().flat_map(|pattern| queues.matching(pattern)).chain(owned).collect()
        };
        for id in affected {
            self.plans.remove(&id);
            if let Some(main) = queues[id].main {
                let plan = self.demand(id, &queues[id].name);
                let gone = |target: &Target| plan.iter().all(|demand| demand.target != *target);
                queues[main].forget_takers(|taker| matches!(taker, Taker::Remote(target) if gone(target)));
                queues[main].reconsider();
            }
            queues.touch(id);
        }
        rerouted
    }

    fn reroute(&mut self, now: Moment) {
        self.live = Graph::new(&self.name, &self.sites);
        self.control = self.live.control_routes();
        self.unreachable_since.retain(|node, _| self.sites.contains_key(node) && !self.control.contains_key(node));
        self.lapsed.retain(|node| self.unreachable_since.contains_key(node));
        for node in self.sites.keys().filter(|node| **node != self.name && !self.control.contains_key(node)) {
            self.unreachable_since.entry(node.clone()).or_insert(now);
        }
    }

    pub(super) fn tick(&mut self, now: Moment) {
        for (node, _) in self.unreachable_since.iter().filter(|(_, since)| now - **since >= LAPSE) {
            self.changed_routes |= self.lapsed.insert(node.clone());
        }
    }

    pub(super) fn forget(&mut self, destination: DestinationId) {
        self.plans.remove(&destination);
        crate::shrink::shrink(&mut self.plans);
    }

    /// The other nodes that control traffic can reach.
    pub(super) fn reachable(&self) -> &Routes {
        &self.control
    }

    pub(super) fn node_count(&self) -> usize {
        self.sites.len()
    }

    pub(super) fn knows(&self, node: &NodeName) -> bool {
        self.sites.contains_key(node)
    }

    pub(super) fn is_draining(&self, node: &NodeName) -> bool {
        self.sites.get(node).is_some_and(|site| site.draining)
    }

    pub(super) fn message_size(&self, node: &NodeName) -> Option<u64> {
        self.sites.get(node).map(|site| site.message_size)
    }

    /// The nodes within reach that run on another topology file than this one does.
    pub(super) fn dissenters(&self) -> impl Iterator<Item = &NodeName> {
        let own = self.sites[&self.name].topology;
        self.control
            .keys()
            .filter(move |node| self.sites.get(node).and_then(|site| site.topology).is_some_and(|its| Some(its) != own))
    }

    pub(super) fn node_status(&self) -> Vec<NodeStatus> {
        let dissenters: BTreeSet<_> = self.dissenters().collect();
        let status = BTreeSet::from_iter(self.sites.keys().chain(&self.declared_nodes)).into_iter().map(|node| {
            let via = self.control.get(node).map(|route| route.hop.to_string());
            NodeStatus {
                name: node.to_string(),
                reachable: via.is_some() || *node == self.name,
                via,
                draining: self.is_draining(node),
                topology_differs: dissenters.contains(node),
                unlisted: !self.declared_nodes.contains(node),
            }
        });
        status.collect()
    }

    /// Whoever has asked for a destination, within reach or not.
    pub(super) fn interested(&self, name: &Destination) -> BTreeSet<Target> {
        let owners =
            name.owner().and_then(|owner| self.owners.get(owner)).into_iter().flatten().map(|node| (node, None));
        let demand =
            self.demand.matching(name).flat_map(BTreeMap::keys).map(|(node, it, _)| (node, it.selector.clone()));
        owners.chain(demand).map(|(node, selector)| Target { node: node.clone(), selector }).collect()
    }

    /// The first hop for a destination's messages to a node, or why there is none.
    pub(super) fn way_to(&mut self, name: &Destination, node: &NodeName) -> Result<NodeName, Cause> {
        let hop = self.live.routes(name).get(node).map(|route| route.hop.clone());
        let barred = self.declared_nodes.contains(node) && !self.declared.routes(name).contains_key(node);
        hop.ok_or(if barred { Cause::Filter } else { Cause::LinkDown })
    }

    pub(super) fn live(&self) -> &Graph {
        &self.live
    }

    /// The nodes that have lost a durable subscription to the topic with their store.
    pub(super) fn withheld(&self, name: &Destination) -> BTreeSet<NodeName> {
        let demand = self.demand.matching(name).flat_map(BTreeMap::keys);
        demand.filter(|(.., tenure)| *tenure == Tenure::Missing).map(|(node, ..)| node.clone()).collect()
    }

    fn plan(&mut self, name: &Destination) -> Arc<[RemoteDemand]> {
        let (live, declared) = (self.live.routes(name), self.declared.routes(name));
        let mut plan = Vec::new();
        for node in name.owner().and_then(|owner| self.owners.get(owner)).into_iter().flatten() {
            let target = Target { node: node.clone(), selector: None };
            plan.extend(live.get(node).map(|route| RemoteDemand {
                target,
                exclusive: None,
                durable: false,
                resigned: false,
                route: Some(route.clone()),
            }));
        }
        let withheld = self.withheld(name);
        for &(ref node, ref demand, tenure) in self.demand.matching(name).flat_map(BTreeMap::keys) {
            let (durable, resigned) = (tenure != Tenure::Passing, tenure == Tenure::Resigned);
            let route = live.get(node).filter(|_| !withheld.contains(node)).cloned();
            let owed = name.kind() == Kind::Topic && (durable || !self.lapsed.contains(node));
            if route.is_some() || (owed && declared.contains_key(node)) {
                let target = Target { node: node.clone(), selector: demand.selector.clone() };
                plan.push(RemoteDemand { target, exclusive: demand.exclusive, durable, resigned, route });
            }
        }
        // Of the entries for one target, the eldest claim, or the durable one, speaks for all.
        let rank = |demand: &RemoteDemand| {
            let cost = demand.route.as_ref().map_or(u64::MAX, |route| route.cost);
            let seniority = demand.exclusive.unwrap_or(Seniority(u64::MAX));
            (cost, demand.target.clone(), seniority, demand.resigned, !demand.durable)
        };
        plan.sort_by_cached_key(rank);
        plan.dedup_by(|later, first| later.target == first.target);
        plan.into()
    }
}

impl Elsewhere for Atlas {
    fn demand(&mut self, id: DestinationId, name: &Destination) -> Arc<[RemoteDemand]> {
        if let Some(plan) = self.plans.get(&id) {
            return Arc::clone(plan);
        }
        let plan = self.plan(name);
        self.plans.insert(id, Arc::clone(&plan));
        plan
    }

    fn is_wanted(&self, name: &Destination) -> bool {
        self.demand.matching(name).next().is_some()
    }

    fn is_whole(&self) -> bool {
        self.unreachable_since.is_empty()
    }

    fn next_seniority(&mut self) -> Seniority {
        self.seniority.0 = self.seniority.0.saturating_add(1);
        self.seniority
    }
}
