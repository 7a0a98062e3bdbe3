//! What the records add up to: who wants which destination, and the way to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::graph::{Graph, Routes, Site};
use super::records::{Change, Fact, LinkFact};
use crate::broker::{Demand, Elsewhere, RemoteDemand, Seniority};
use crate::identity::NodeName;
use crate::message::{Destination, Kind, Pattern, PatternMap};
use crate::queues::{DestinationId, Queues, Taker, Target};
use crate::status::NodeStatus;
use crate::time::Moment;
use crate::topology::Topology;

/// How long a subscriber that is cut off is still owed a topic's messages, unless it is durable.
pub(super) const LAPSE: Duration = Duration::from_secs(30);

pub(super) struct Atlas {
    name: NodeName,
    sites: BTreeMap<NodeName, Site>,
    demand: PatternMap<BTreeSet<(NodeName, Demand)>>,
    live: Graph,
    /// The topology file's links, all taken as up. It tells a subscriber that is cut off from one that is walled off.
    declared: Graph,
    control: Routes,
    unreachable_since: BTreeMap<NodeName, Moment>,
    lapsed: BTreeSet<NodeName>,
    plans: FxHashMap<DestinationId, Arc<[RemoteDemand]>>,
    changed_patterns: BTreeSet<Pattern>,
    changed_routes: bool,
    seniority: Seniority,
}

impl Atlas {
    pub(super) fn new(name: &NodeName, topology: &Topology) -> Self {
        let site = |node| Site {
            message_size: u64::MAX,
            links: LinkFact::declared(topology, node).map(|link| (link.peer.clone(), link)).collect(),
        };
        let declared = topology.nodes.keys().map(|node| (node.clone(), site(node))).collect();
        Self {
            name: name.clone(),
            sites: BTreeMap::from([(name.clone(), Site::default())]),
            demand: PatternMap::default(),
            live: Graph::default(),
            declared: Graph::new(name, &declared),
            control: Routes::new(),
            unreachable_since: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            plans: FxHashMap::default(),
            changed_patterns: BTreeSet::new(),
            changed_routes: true,
            seniority: Seniority::default(),
        }
    }

    /// Takes effect at the next [`Self::refresh`].
    pub(super) fn learn(&mut self, node: &NodeName, change: Change) {
        let removed = change.removed.into_iter().map(|fact| (fact, false));
        for (fact, holds) in removed.chain(change.added.into_iter().map(|fact| (fact, true))) {
            let site = self.sites.entry(node.clone()).or_default();
            self.changed_routes |= !matches!(fact, Fact::Demand(_));
            match fact {
                Fact::Node { message_size, .. } => site.message_size = message_size,
                Fact::Link(link) if holds => drop(site.links.insert(link.peer.clone(), link)),
                Fact::Link(link) => drop(site.links.remove(&link.peer)),
                Fact::Demand(demand) if *node != self.name => {
                    self.seniority = self.seniority.max(demand.exclusive.unwrap_or_default());
                    let (pattern, entry) = (demand.pattern.clone(), (node.clone(), demand));
                    self.demand.edit(&pattern, |set| if holds { set.insert(entry) } else { set.remove(&entry) });
                    self.changed_patterns.insert(pattern);
                }
                Fact::Demand(_) => {}
            }
        }
    }

    /// Touches the destinations whose remote demand may have changed. Returns whether routes have.
    pub(super) fn refresh(&mut self, queues: &mut Queues, now: Moment) -> bool {
        let rerouted = std::mem::take(&mut self.changed_routes);
        let patterns = std::mem::take(&mut self.changed_patterns);
        let affected: Vec<_> = if rerouted {
            self.reroute(now);
            queues.destinations().map(|(id, _)| id).collect()
        } else {
            patterns.iter().flat_map(|pattern| queues.matching(pattern)).collect()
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
        self.unreachable_since.retain(|node, _| !self.control.contains_key(node));
        self.lapsed.retain(|node| !self.control.contains_key(node));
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
    }

    /// The other nodes that control traffic can reach.
    pub(super) fn reachable(&self) -> &Routes {
        &self.control
    }

    pub(super) fn node_count(&self) -> usize {
        self.sites.len()
    }

    pub(super) fn node_status(&self) -> Vec<NodeStatus> {
        let status = self.sites.keys().map(|node| {
            let via = self.control.get(node).map(|route| route.hop.to_string());
            NodeStatus { name: node.to_string(), reachable: via.is_some() || *node == self.name, via }
        });
        status.collect()
    }

    fn plan(&mut self, name: &Destination) -> Arc<[RemoteDemand]> {
        let (live, declared) = (self.live.routes(name), self.declared.routes(name));
        let mut plan = Vec::new();
        for (node, demand) in self.demand.matching(name).flatten() {
            let route = live.get(node).cloned();
            let owed = name.kind() == Kind::Topic && (demand.durable || !self.lapsed.contains(node));
            if route.is_some() || (owed && declared.contains_key(node)) {
                let target = Target { node: node.clone(), selector: demand.selector.clone() };
                plan.push(RemoteDemand { target, exclusive: demand.exclusive, durable: demand.durable, route });
            }
        }
        // Of the entries for one target, the eldest claim, or the durable one, speaks for all.
        let rank = |demand: &RemoteDemand| {
            let cost = demand.route.as_ref().map_or(u64::MAX, |route| route.cost);
            (cost, demand.target.clone(), demand.exclusive.unwrap_or(Seniority(u64::MAX)), !demand.durable)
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

    fn next_seniority(&mut self) -> Seniority {
        self.seniority.0 = self.seniority.0.saturating_add(1);
        self.seniority
    }
}
