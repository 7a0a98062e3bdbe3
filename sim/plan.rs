//! A scenario together with its topology, and what follows from the two before anything has run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::machines;
use super::scenario::{Conditions, Producer, Scenario, Span};
use crate::base::identity::NodeName;
use crate::message::Destination;
use crate::topology::{Link, StoreSettings, Topology};

/// The one-way latency, if the scenario sets none.
const DEFAULT_LATENCY: Duration = Duration::from_millis(10);

/// The same between two replicas.
const REPLICA_LATENCY: Duration = Duration::from_millis(1);

/// How long a run may take to deliver its backlog, if the scenario sets no `limit`.
const DEFAULT_DRAIN: Duration = Duration::from_secs(300);

/// What a node adds to a hop: its syncs, and the tick of the simulated clock.
const NODE_DELAY: Duration = Duration::from_millis(8);

/// The payload of the smallest packet that QUIC allows.
const PACKET_BYTES: f64 = 1200.0;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) scenario: Scenario,
    /// Without the nodes in the scenario's `without` list.
    pub(super) topology: Arc<Topology>,
    /// The scenario's producers, followed by one for each consumer that sends results.
    pub(super) producers: Vec<Producer>,
}

/// A destination that a send reaches.
pub(super) struct ResolvedDestination {
    pub(super) destination: Destination,
    /// If set, the send reaches the destination only if its origin knows of this virtual topic's queue.
    pub(super) through: Option<Destination>,
}

impl Plan {
    pub(super) fn new(scenario: Scenario, topology: &Topology) -> Self {
        let mut topology = topology.clone();
        let kept = |name: &NodeName| scenario.without.iter().all(|node| **node != *name);
        topology.nodes.retain(|name, _| kept(name));
        topology.links.retain(|link| kept(&link.from) && kept(&link.to));
        let results = scenario.consumers.iter().filter_map(|consumer| {
            let name = format!("{}'s result", consumer.name);
            Some(Producer::new(name, consumer.node.clone(), consumer.result_to.clone()?, 0))
        });
        let producers = scenario.producers.iter().map(|producer| Producer::clone(producer)).chain(results).collect();
        Self { scenario, topology: Arc::new(topology), producers }
    }

    /// The index of the producer that stands for the results of the consumer with this index.
    pub(super) fn results_of(&self, consumer: usize) -> usize {
        let earlier = self.scenario.consumers[..consumer].iter().filter(|other| other.result_to.is_some());
        self.scenario.producers.len() + earlier.count()
    }

    /// Where the topology's rules and the scenario's virtual topics take a producer's message, each place once.
    pub(super) fn resolve_destinations(&self, producer: &Producer, number: u32) -> Vec<ResolvedDestination> {
        // Unconditional destinations go first, because a virtual topic may lead to the same destination.
        let certain = producer.addresses().map(|to| ResolvedDestination { destination: to.clone(), through: None });
        let mut waiting: VecDeque<_> = certain.collect();
        let (mut reached, mut resolved) = (BTreeSet::new(), Vec::new());
        while let Some(ResolvedDestination { destination, through }) = waiting.pop_front() {
            if !reached.insert(destination.clone()) {
                continue;
            }
            let forwarding = self.topology.policies.of(&destination).forwarding;
            for (to, only) in forwarding.iter().flat_map(|forwarding| &forwarding.targets) {
                if only.as_ref().is_none_or(|only| only.matches(&producer.head_of(number))) {
                    waiting.push_front(ResolvedDestination { destination: to.clone(), through: through.clone() });
                }
            }
            let consumers = self.scenario.consumers.iter().filter(|consumer| !consumer.browse);
            let groups = consumers
                .filter_map(|it| self.topology.policies.virtual_queue(&it.from))
                .filter(|it| it.topics.matches(&destination));
            let fed = groups.flat_map(|queue| queue.fed_by(&destination).into_iter().chain(queue.wildcard_queue()));
            waiting.extend(fed.map(|queue| ResolvedDestination { destination: queue.clone(), through: Some(queue) }));
            if forwarding.is_none_or(|forwarding| forwarding.keep) {
                resolved.push(ResolvedDestination { destination, through });
            }
        }
        resolved
    }

    /// Whether the queue holds a wildcard consumer's own copies of a virtual topic's messages.
    pub(super) fn is_wildcards_own(&self, queue: &Destination) -> bool {
        let wildcards = self.scenario.consumers.iter().filter(|it| it.from.exact().is_none());
        wildcards
            .filter_map(|it| self.topology.policies.virtual_queue(&it.from)?.wildcard_queue())
            .any(|it| it == *queue)
    }

    pub(super) fn limit(&self) -> Duration {
        self.scenario.limit.as_ref().map_or_else(|| self.scenario.script_end() + DEFAULT_DRAIN, |limit| limit.0)
    }

    /// Whether a drain of `node`, or of any node if that is `None`, has begun by `time`.
    pub(super) fn has_drained(&self, node: Option<&NodeName>, time: Duration) -> bool {
        let begun = self.scenario.faults.iter().filter(|fault| fault.at.0 <= time);
        begun.filter_map(|fault| fault.effect.retires()).any(|retired| node.is_none_or(|node| node == retired))
    }

    /// Both directions of every link, as packets travel.
    pub(super) fn directions(&self) -> impl Iterator<Item = (&NodeName, &NodeName)> {
        self.topology.links.iter().flat_map(|link| [(&link.from, &link.to), (&link.to, &link.from)])
    }

    pub(super) fn link(&self, one: &NodeName, other: &NodeName) -> Option<&Link> {
        let joins = |link: &&Link| [(one, other), (other, one)].contains(&(&link.from, &link.to));
        self.topology.links.iter().find(joins)
    }

    /// The network from one node to another while there is no fault.
    pub(super) fn conditions(&self, from: &NodeName, to: &NodeName) -> Conditions {
        let mut conditions = Conditions { latency: Some(Span(DEFAULT_LATENCY)), ..Conditions::default() };
        for entry in self.scenario.network.iter().filter(|entry| entry.covers(from, to)) {
            conditions.overlay(entry);
        }
        conditions
    }

    /// The same between two replicas of a node. Only the entries that name them apply.
    pub(super) fn replica_conditions(&self, from: &NodeName, to: &NodeName) -> Conditions {
        let mut conditions = Conditions { latency: Some(Span(REPLICA_LATENCY)), ..Conditions::default() };
        for entry in
            self.scenario.network.iter().filter(|entry| entry.nodes().next().is_some() && entry.covers(from, to))
        {
            conditions.overlay(entry);
        }
        conditions
    }

    /// The longest round trip between a node's replicas, with a sync. Zero if it has none.
    pub(super) fn replicas_round_trip(&self, node: &NodeName) -> Duration {
        if self.topology.nodes[node].replicas.is_empty() {
            return Duration::ZERO;
        }
        let replicas = machines::of(&self.topology, node);
        let all = replicas.iter().flat_map(|from| replicas.iter().map(move |to| self.replica_conditions(from, to)));
        let slowest = all.map(|it| it.latency.unwrap_or_default().0 + it.jitter.unwrap_or_default().0).max();
        2 * (slowest.unwrap_or_default() + NODE_DELAY)
    }

    /// Whether the topology lets messages for `destination` go straight from one node to the other.
    pub(super) fn permits(&self, from: &NodeName, to: &NodeName, destination: &Destination) -> bool {
        self.link(from, to).is_some_and(|link| (link.duplex || link.from == *from) && link.filter.allows(destination))
    }

    /// Where messages for `destination` may go from `start`, itself included, by the steps that `open` allows.
    pub(super) fn reach<'a>(
        &'a self,
        start: &'a NodeName,
        destination: &Destination,
        open: impl Fn(&NodeName, &NodeName) -> bool,
    ) -> BTreeSet<&'a NodeName> {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for link in self.topology.links.iter().filter(|link| link.filter.allows(destination)) {
            steps.entry(&link.from).or_default().push(&link.to);
            if link.duplex {
                steps.entry(&link.to).or_default().push(&link.from);
            }
        }
        let mut reached = BTreeSet::from([start]);
        let mut frontier = vec![start];
        while let Some(node) = frontier.pop() {
            let next = steps.get(node).into_iter().flatten().copied();
            frontier.extend(next.filter(|&next| open(node, next) && reached.insert(next)));
        }
        reached
    }

    /// Whether messages for `destination` can get from one node to the other while there is no fault.
    pub(super) fn connects(&self, from: &NodeName, to: &NodeName, destination: &Destination) -> bool {
        from == to || self.reach(from, destination, |_, _| true).contains(to)
    }

    pub(super) fn is_volatile(&self, node: &NodeName) -> bool {
        self.topology.nodes[node].store == StoreSettings::Memory
    }

    /// Whether some node would not take a body of this size.
    pub(super) fn is_oversized(&self, size: u64) -> bool {
        self.topology.nodes.values().any(|node| size > node.limits.message_size)
    }

    /// A generous bound on the time that `bytes` need to cross the whole mesh while there is no fault.
    pub(super) fn crossing_time(&self, bytes: u64) -> Duration {
        let slowest = self.directions().map(|(from, to)| self.hop_time(from, to, bytes)).max().unwrap_or_default();
        (slowest * (self.topology.nodes.len() - 1) as u32).min(Duration::from_secs(1_000_000_000))
    }

    /// The same for one link.
    pub(super) fn hop_time(&self, from: &NodeName, to: &NodeName, bytes: u64) -> Duration {
        let conditions = self.conditions(from, to);
        let one_way = conditions.latency.unwrap_or_default().0 + conditions.jitter.unwrap_or_default().0;
        // At either end, a write may have to wait for the one before it.
        let commits = self.replicas_round_trip(from) + self.replicas_round_trip(to);
        let round_trip = 2.0 * (one_way + NODE_DELAY + commits).as_secs_f64();
        // QUIC takes a packet that is overtaken for a lost one.
        let loss = conditions.loss.unwrap_or_default().fraction() + conditions.reorder.unwrap_or_default().fraction();
        // Mathis's bound on a congestion window, and the window that a connection starts with.
        let window = PACKET_BYTES * if loss > 0.0 { loss.sqrt().recip().min(10.0) } else { 10.0 };
        let rate = conditions.bandwidth.map_or(f64::MAX, |rate| rate.bytes_per_second() as f64);
        let round_trips = if loss > 0.0 { 8.0 } else { 2.0 };
        Duration::from_secs_f64((round_trips * round_trip + bytes as f64 / rate.min(window / round_trip)).min(1e9))
    }
}
