//! Derives from all nodes' records who wants which destination, and the routes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::graph::{Graph, NodeState, Routes};
use super::link_state::{Change, LinkStateEntry};
use crate::base::identity::NodeName;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::demand::{
    Advert, Demand, DemandKind, ExclusiveRank, PatternDemand, Plan, RemoteNode, RemoteView, Route, StoredInterest,
};
use crate::mesh::peers::LinkEntry;
use crate::message::{Destination, Kind, Pattern, PatternMap};
use crate::operations::Cause;
use crate::operations::status::NodeStatus;
use crate::queues::{Subqueue, Subqueues, Taker, Target};
use crate::topology::Topology;

/// How long a subscriber that is cut off is still owed a topic's messages, unless it is durable.
pub(in crate::mesh) const LAPSE: Duration = Duration::from_secs(30);

pub(in crate::mesh) struct RoutingTable {
    name: NodeName,
    states: BTreeMap<NodeName, NodeState>,
    demand: PatternMap<BTreeMap<(NodeName, DemandKind), Arc<PatternDemand>>>,
    /// Adverts that have begun or ended, and are not in `demand` yet. Plans share its values, so changing one before
    /// those plans are dropped would copy it.
    uncounted: Vec<(NodeName, Demand, DemandKind, bool)>,
    /// The connections that have temporary destinations, and their nodes.
    owners: BTreeMap<SmolStr, BTreeSet<NodeName>>,
    /// By temporary destination, where the requests that name it were sent, and on which other nodes.
    requests: BTreeMap<Destination, BTreeSet<(Destination, NodeName)>>,
    /// For each draining or forgotten node, its heirs, each with the advert by which it says so.
    heirs: BTreeMap<NodeName, BTreeSet<(NodeName, Advert)>>,
    live: Graph,
    /// The topology file's links, all taken as up. It tells a subscriber behind a broken link from one behind a filter.
    declared: Graph,
    declared_nodes: BTreeSet<NodeName>,
    /// The routes for control traffic, to every node within reach.
    control: Routes,
    unreachable_since: BTreeMap<NodeName, Monotonic>,
    /// The nodes that have been out of reach for [`LAPSE`].
    lapsed: BTreeSet<NodeName>,
    plans: FxHashMap<DestinationId, Arc<Plan>>,
    changed_targets: BTreeMap<Pattern, BTreeSet<Target>>,
    changed_owners: BTreeSet<SmolStr>,
    changed_routes: bool,
    /// The highest rank that this node has given out or heard of.
    last_rank: ExclusiveRank,
}

fn declared(origin: &NodeName, topology: &Topology) -> Graph {
    let links = |node| LinkEntry::declared(topology, node).map(|link| (link.peer.clone(), link)).collect();
    let state = |node| NodeState { message_size: u64::MAX, links: links(node), ..NodeState::default() };
    Graph::new(origin, &topology.nodes.keys().map(|node| (node.clone(), state(node))).collect())
}

impl RoutingTable {
    pub(super) fn new(name: &NodeName, topology: &Topology) -> Self {
        Self {
            name: name.clone(),
            states: BTreeMap::from([(name.clone(), NodeState::default())]),
            demand: PatternMap::default(),
            uncounted: Vec::new(),
            owners: BTreeMap::new(),
            requests: BTreeMap::new(),
            heirs: BTreeMap::new(),
            live: Graph::default(),
            declared: declared(name, topology),
            declared_nodes: topology.nodes.keys().cloned().collect(),
            control: Routes::new(),
            unreachable_since: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            plans: FxHashMap::default(),
            changed_targets: BTreeMap::new(),
            changed_owners: BTreeSet::new(),
            changed_routes: true,
            last_rank: ExclusiveRank::default(),
        }
    }

    pub(super) fn declare(&mut self, topology: &Topology) {
        (self.declared, self.declared_nodes) =
            (declared(&self.name, topology), topology.nodes.keys().cloned().collect());
        self.changed_routes = true;
    }

    /// Takes effect at the next [`Self::refresh`].
    pub(super) fn learn(&mut self, node: &NodeName, change: Change) {
        let removed = change.removed.into_iter().map(|entry| (entry, false));
        for (entry, holds) in removed.chain(change.added.into_iter().map(|entry| (entry, true))) {
            let state = self.states.entry(node.clone()).or_default();
            self.changed_routes |= matches!(entry, LinkStateEntry::Advert(Advert::Draining { .. }))
                || !matches!(entry, LinkStateEntry::Advert(_));
            match entry {
                LinkStateEntry::Node { message_size, .. } => state.message_size = message_size,
                LinkStateEntry::Link(link) if holds => drop(state.links.insert(link.peer.clone(), link)),
                LinkStateEntry::Link(link) => drop(state.links.remove(&link.peer)),
                LinkStateEntry::Topology(digest) if holds => state.topology = Some(digest),
                LinkStateEntry::ReportsRequests => state.reports_requests = holds,
                LinkStateEntry::Forgotten if holds => drop(self.states.remove(node)),
                LinkStateEntry::TakesJobs => state.takes_jobs = holds,
                LinkStateEntry::Topology(_) | LinkStateEntry::Forgotten | LinkStateEntry::Supersedes(_) => {}
                LinkStateEntry::Advert(Advert::Draining { .. }) => state.draining = holds,
                LinkStateEntry::Advert(ref advert @ (Advert::Adopted(ref from) | Advert::Inherited(ref from))) => {
                    self.learn_heir(from.clone(), (node.clone(), advert.clone()), holds);
                }
                LinkStateEntry::Advert(advert) if *node != self.name => self.learn_advert(node, advert, holds),
                LinkStateEntry::Advert(Advert::Missing { home, interest: StoredInterest::Durable(durable) }) => {
                    if let Some(demand) = durable.demand {
                        self.count_demand(&home, demand, DemandKind::Missing, holds);
                    }
                }
                LinkStateEntry::Advert(_) => {}
            }
        }
    }

    fn learn_heir(&mut self, from: NodeName, heir: (NodeName, Advert), holds: bool) {
        let heirs = self.heirs.entry(from).or_default();
        _ = if holds { heirs.insert(heir) } else { heirs.remove(&heir) };
        self.heirs.retain(|_, heirs| !heirs.is_empty());
        self.changed_routes = true;
    }

    fn learn_advert(&mut self, node: &NodeName, advert: Advert, holds: bool) {
        let (demand, kind) = match advert {
            Advert::Demand(demand) => (demand, DemandKind::NonDurable),
            Advert::Resigned(demand) => (demand, DemandKind::Resigned),
            Advert::Durable(durable) if let Some(demand) = durable.demand.clone() => (demand, DemandKind::Durable),
            Advert::Owner(owner) => {
                let nodes = self.owners.entry(owner.clone()).or_default();
                let _ = if holds { nodes.insert(node.clone()) } else { nodes.remove(node) };
                if nodes.is_empty() {
                    self.owners.remove(&owner);
                }
                self.changed_owners.insert(owner);
                return;
            }
            Advert::Request { reply_to, to } => {
                self.changed_owners.extend(reply_to.owner().map(SmolStr::new));
                let request = (to, node.clone());
                let requests = self.requests.entry(reply_to.clone()).or_default();
                let _ = if holds { requests.insert(request) } else { requests.remove(&request) };
                if requests.is_empty() {
                    self.requests.remove(&reply_to);
                }
                return;
            }
            Advert::Durable(_) | Advert::VirtualQueue(_) | Advert::Temporary(_) | Advert::Login { .. } => return,
            Advert::Draining { .. } | Advert::Adopted(_) | Advert::Missing { .. } => return,
            Advert::SkipsServed | Advert::Inherited(_) | Advert::Bridge(_) => return,
        };
        self.count_demand(node, demand, kind, holds);
    }

    fn count_demand(&mut self, node: &NodeName, demand: Demand, kind: DemandKind, holds: bool) {
        self.last_rank = self.last_rank.max(demand.exclusive.unwrap_or_default());
        let target = Target { node: node.clone(), selector: demand.selector.clone() };
        self.changed_targets.entry(demand.pattern.clone()).or_default().insert(target);
        self.uncounted.push((node.clone(), demand, kind, holds));
    }

    fn count_adverts(&mut self) {
        for (node, demand, kind, holds) in std::mem::take(&mut self.uncounted) {
            self.demand.edit(&demand.pattern, |nodes| {
                let key = (node, kind);
                let mut counted = nodes.remove(&key).unwrap_or_default();
                Arc::make_mut(&mut counted).count(&demand.selector, demand.exclusive, holds);
                nodes.extend((!counted.is_empty()).then_some((key, counted)));
            });
        }
    }

    /// Wakes the destinations whose plans may have changed. Returns whether the routes have been computed anew.
    pub(super) fn refresh(&mut self, cx: &mut Context, queues: &mut Subqueues) -> bool {
        let rerouted = std::mem::take(&mut self.changed_routes);
        let (patterns, owners) = (std::mem::take(&mut self.changed_targets), std::mem::take(&mut self.changed_owners));
        // Each destination comes with the targets that have changed, or with `None` if any may have.
        let affected: Vec<_> = if rerouted {
            self.reroute(cx.now.monotonic);
            queues.destinations().map(|(id, _)| (id, None)).collect()
        } else {
            let owned = owners.iter().flat_map(|owner| queues.owned_by(owner)).map(|id| (id, None));
            let matching = |(pattern, targets)| queues.matching(pattern).into_iter().map(move |id| (id, Some(targets)));
            patterns.iter().flat_map(matching).chain(owned).collect()
        };
        for (id, _) in &affected {
            self.plans.remove(id);
        }
        self.count_adverts();
        for (id, targets) in affected {
            if let Some(main) = queues[id].main.filter(|&main| !queues[main].is_empty()) {
                let plan = self.plan(id, &queues[id].name);
                offer_again(&mut queues[main], &plan, targets);
            }
            cx.wake(id);
        }
        rerouted
    }

    fn reroute(&mut self, now: Monotonic) {
        self.live = Graph::new(&self.name, &self.states);
        self.control = self.live.control_routes();
        tracing::debug!("rerouted: {} of {} other nodes are within reach", self.control.len(), self.states.len() - 1);
        self.unreachable_since.retain(|node, _| self.states.contains_key(node) && !self.control.contains_key(node));
        self.lapsed.retain(|node| self.unreachable_since.contains_key(node));
        for node in self.states.keys().filter(|node| **node != self.name && !self.control.contains_key(node)) {
            self.unreachable_since.entry(node.clone()).or_insert(now);
        }
    }

    pub(super) fn tick(&mut self, now: Monotonic) {
        for (node, _) in self.unreachable_since.iter().filter(|(_, since)| now - **since >= LAPSE) {
            self.changed_routes |= self.lapsed.insert(node.clone());
        }
    }

    pub(super) fn forget(&mut self, destination: DestinationId) {
        self.plans.remove(&destination);
        crate::base::shrink::shrink(&mut self.plans);
    }

    /// The other nodes that control traffic can reach.
    pub(in crate::mesh) fn reachable(&self) -> &Routes {
        &self.control
    }

    pub(in crate::mesh) fn node_count(&self) -> usize {
        self.states.len()
    }

    pub(in crate::mesh) fn knows(&self, node: &NodeName) -> bool {
        self.states.contains_key(node)
    }

    pub(in crate::mesh) fn is_draining(&self, node: &NodeName) -> bool {
        self.states.get(node).is_some_and(|state| state.draining)
    }

    pub(in crate::mesh) fn takes_jobs(&self, node: &NodeName) -> bool {
        self.states.get(node).is_some_and(|state| state.takes_jobs)
    }

    pub(in crate::mesh) fn message_size(&self, node: &NodeName) -> Option<u64> {
        self.states.get(node).map(|state| state.message_size)
    }

    /// The nodes within reach that run on another topology file than this one does.
    pub(super) fn mismatched_nodes(&self) -> impl Iterator<Item = &NodeName> {
        let own = self.states[&self.name].topology;
        self.control.keys().filter(move |node| {
            self.states.get(node).and_then(|state| state.topology).is_some_and(|its| Some(its) != own)
        })
    }

    pub(in crate::mesh) fn node_status(&self) -> Vec<NodeStatus> {
        let mismatched_nodes: BTreeSet<_> = self.mismatched_nodes().collect();
        let status = BTreeSet::from_iter(self.states.keys().chain(&self.declared_nodes)).into_iter().map(|node| {
            let via = self.control.get(node).map(|route| route.hop.to_string());
            NodeStatus {
                name: node.to_string(),
                reachable: via.is_some() || *node == self.name,
                via,
                draining: self.is_draining(node),
                topology_differs: mismatched_nodes.contains(node),
                unlisted: !self.declared_nodes.contains(node),
            }
        });
        status.collect()
    }

    /// Whoever has asked for a destination, within reach or not.
    pub(in crate::mesh) fn interested(&self, name: &Destination) -> BTreeSet<Target> {
        let owners =
            name.owner().and_then(|owner| self.owners.get(owner)).into_iter().flatten().map(|node| (node, None));
        let demands = self.demand.matching(name).flatten();
        let demand = demands.flat_map(|((node, _), demand)| demand.selectors().map(move |it| (node, it.clone())));
        owners.chain(demand).map(|(node, selector)| Target { node: node.clone(), selector }).collect()
    }

    /// Whether `node` is the heir of a forgotten node, and has asked for the destination, whatever the routes.
    pub(in crate::mesh) fn is_owed_as_heir(&self, node: &NodeName, name: &Destination) -> bool {
        self.heirs.keys().any(|forgotten| self.heir_of(forgotten) == Some(node))
            && self
                .demand
                .matching(name)
                .flat_map(BTreeMap::keys)
                .any(|(it, kind)| it == node && *kind == DemandKind::Durable)
    }

    /// The first hop for a destination's messages to a node, or why there is none.
    pub(in crate::mesh) fn next_hop(&mut self, name: &Destination, node: &NodeName) -> Result<NodeName, Cause> {
        let hop = self.route_to(name, node).map(|route| route.hop);
        let is_unasked = name.kind().is_temporary() && self.live.routes(name).contains_key(node);
        let barred = is_unasked || (self.declared_nodes.contains(node) && self.usual_route(name, node).is_none());
        hop.ok_or(if barred { Cause::Filter } else { Cause::LinkDown })
    }

    /// The route for a destination's messages. A link with a filter carries a reply to a temporary destination only
    /// if it would let through one of the requests that named it.
    pub(in crate::mesh) fn route_to(&mut self, name: &Destination, node: &NodeName) -> Option<Route> {
        if !name.kind().is_temporary() || self.states.get(node).is_none_or(|state| !state.reports_requests) {
            return self.live.routes(name).get(node).cloned();
        }
        let requests = || self.requests.get(name).into_iter().flatten().filter(|(to, _)| !to.kind().is_temporary());
        let routes = self.live.routes_where(|filter| filter.is_open() || requests().any(|(to, _)| filter.allows(to)));
        routes.get(node).cloned()
    }

    /// The route while every link is up.
    pub(in crate::mesh) fn usual_route(&mut self, name: &Destination, node: &NodeName) -> Option<Route> {
        self.declared.routes(name).get(node).cloned()
    }

    /// Whether a destination's messages can come from `node` to here.
    pub(in crate::mesh) fn admits(&self, node: &NodeName, name: &Destination) -> bool {
        self.live.admits(node, name)
    }

    /// Neighbours that would be cut off from the others if this node were gone.
    pub(in crate::mesh) fn dependent_neighbours(&self) -> Vec<&NodeName> {
        self.live.cut_off_without_origin()
    }

    /// The nodes that have lost a durable subscription to the topic with their store.
    pub(in crate::mesh) fn withheld(&self, name: &Destination) -> BTreeSet<NodeName> {
        let demand = self.demand.matching(name).flat_map(BTreeMap::keys);
        demand.filter(|(_, kind)| *kind == DemandKind::Missing).map(|(node, _)| node.clone()).collect()
    }

    fn make_plan(&mut self, name: &Destination) -> Plan {
        self.count_adverts();
        let (live, declared) = (self.live.routes(name), self.declared.routes(name));
        let owners = name.owner().and_then(|owner| self.owners.get(owner)).cloned().unwrap_or_default();
        let routed = owners.into_iter().filter_map(|node| Some((self.route_to(name, &node)?, node)));
        let mut remotes = Vec::from_iter(routed.map(|(route, node)| RemoteNode::unselective(node, route)));
        let (withheld, mut nodes) = (self.withheld(name), BTreeMap::<_, SmallVec<_>>::new());
        for ((node, kind), demand) in self.demand.matching(name).flatten() {
            nodes.entry(node).or_default().push((*kind, Arc::clone(demand)));
        }
        for (node, mut demands) in nodes {
            let route = live.get(node).filter(|_| !withheld.contains(node)).cloned();
            // A lost node may be taken out of the file before it is forgotten, and its heir is then owed the copies.
            let is_lost = !self.declared_nodes.contains(node) && !self.control.contains_key(node);
            let may_be_owed = name.kind() == Kind::Topic && (declared.contains_key(node) || is_lost);
            let is_owed = |kind| may_be_owed && (kind != DemandKind::NonDurable || !self.lapsed.contains(node));
            demands.retain(|(kind, _)| route.is_some() || is_owed(*kind));
            if !demands.is_empty() {
                remotes.push(RemoteNode { node: node.clone(), route, demands });
            }
        }
        Plan::new(remotes)
    }
}

/// Has a queue's waiting messages offered again to the `targets` that have changed, or with `None` to all.
fn offer_again(main: &mut Subqueue, plan: &Plan, targets: Option<&BTreeSet<Target>>) {
    main.reconsider();
    let Some(targets) = targets else {
        main.forget_takers(|taker| matches!(taker, Taker::Remote(target) if plan.node_of(target).is_none()));
        return main.offer_again(None);
    };
    for target in targets {
        match plan.node_of(target) {
            Some(_) => main.offer_again(Some(target)),
            None => main.forget_taker(&Taker::Remote(target.clone())),
        }
    }
}

impl RemoteView for RoutingTable {
    fn plan(&mut self, id: DestinationId, name: &Destination) -> Arc<Plan> {
        if let Some(plan) = self.plans.get(&id) {
            return Arc::clone(plan);
        }
        let plan = Arc::new(self.make_plan(name));
        self.plans.insert(id, Arc::clone(&plan));
        plan
    }

    fn is_wanted(&self, name: &Destination) -> bool {
        self.demand.matching(name).next().is_some()
    }

    fn is_wanted_within_reach(&self, name: &Destination) -> bool {
        self.demand.matching(name).flat_map(BTreeMap::keys).any(|(node, _)| self.control.contains_key(node))
    }

    fn is_whole(&self) -> bool {
        self.unreachable_since.is_empty()
    }

    fn can_reach(&self, node: &NodeName) -> bool {
        self.control.contains_key(node)
    }

    fn can_send(&mut self, names: &Pattern, node: &NodeName) -> bool {
        self.can_reach(node) && names.exact().is_none_or(|name| self.route_to(&name, node).is_some())
    }

    fn absent_for(&self, time: Duration, now: Monotonic) -> BTreeSet<NodeName> {
        self.unreachable_since.iter().filter(|(_, since)| now - **since >= time).map(|(node, _)| node.clone()).collect()
    }

    fn heir_of(&self, node: &NodeName) -> Option<&NodeName> {
        self.heirs.get(node)?.first().filter(|_| !self.knows(node)).map(|(heir, _)| heir)
    }

    fn next_rank(&mut self) -> ExclusiveRank {
        self.last_rank.0 = self.last_rank.0.saturating_add(1);
        self.last_rank
    }
}
