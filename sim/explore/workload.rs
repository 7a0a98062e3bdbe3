//! Draws single clients for a scenario that is being made.

use std::time::Duration;

use super::rng::Rng;
use crate::base::identity::NodeName;
use crate::base::time::millis;
use crate::message::{Destination, Kind, Pattern, VirtualNaming};
use crate::sim::scenario::{Consumer, Move, NodeRef, Parsed, Producer, Scenario, Size, Span};
use crate::topology::Topology;

pub(super) struct Workload<'a> {
    pub(super) rng: &'a mut Rng,
    pub(super) topology: &'a Topology,
    pub(super) scenario: &'a mut Scenario,
    pub(super) busy: Duration,
    /// They join the scenario as they are, when the others have their features.
    pub(super) late_consumers: Vec<Consumer>,
}

impl Workload<'_> {
    /// Adds consumers where a topology's rule or a virtual topic takes the destination's messages.
    pub(super) fn serve_copies(&mut self, destination: &Destination) {
        let forwarding = self.topology.policies.of(destination).forwarding;
        let mut targets: Vec<_> = forwarding.iter().flat_map(|it| &it.targets).map(|(to, _)| to.clone()).collect();
        if let Some(VirtualNaming { prefix, postfix, .. }) = self.topology.policies.namings_of(destination).next() {
            let name = |group| format!("{}{}{postfix}", prefix.replace('*', group), destination.name());
            targets.extend(
                ["A", "A", "B"].into_iter().filter_map(|group| Destination::new(Kind::Queue, &name(group)).ok()),
            );
        }
        for target in targets.iter().filter(|target| !target.is_advisory()) {
            let mut consumer = self.consumer(target);
            consumer.stop = self.rng.chance(30).then(|| self.rng.within(Duration::from_secs(1), self.busy));
            self.late_consumers.push(consumer);
        }
    }

    pub(super) fn node(&mut self) -> NodeRef {
        let names: Vec<&NodeName> = self.topology.nodes.keys().collect();
        (*self.rng.pick(&names)).clone().into()
    }

    /// The largest body that every node takes, and of which a few fit within the destination's limits.
    pub(super) fn largest(&self, destination: &Destination) -> u64 {
        let policy = self.topology.policies.of(destination);
        let nodes = self.topology.nodes.values().map(|node| node.limits);
        let nodes = nodes.map(|limits| limits.message_size.min(limits.memory / 8).min(limits.store / 8));
        let rules = [policy.memory_limit, policy.store_limit].into_iter().flatten().map(|limit| limit / 2);
        nodes.chain(rules).min().unwrap_or_default().max(1)
    }

    pub(super) fn producer(&mut self, destination: &Destination) -> Producer {
        let size = self.largest(destination).min(*self.rng.pick(&[0, 100, 100, 1 << 10, 4 << 10, 48 << 10]));
        let count = self.rng.number(10..=if size > 4 << 10 { 20 } else { 200 });
        let start = self.rng.within(Duration::ZERO, self.busy / 4);
        let length = match self.rng.number(1..=10) {
            1 | 2 => Duration::ZERO,
            // Keeps sending until after the faults have ended.
            3 => self.busy + Duration::from_secs(30),
            _ => self.rng.within(self.busy / 4, self.busy / 2).0,
        };
        let name = format!("p{}", self.scenario.producers.len() + 1);
        Producer {
            start,
            every: Span(Duration::from_millis(millis(length) / count)),
            size: Size(size),
            persistent: self.rng.chance(75),
            window: *self.rng.pick(&[1, 1, 8, 50]),
            ..Producer::new(name, self.node(), Parsed(destination.clone()), count as u32)
        }
    }

    /// It gets its name at the end.
    pub(super) fn consumer(&mut self, destination: &Destination) -> Consumer {
        let siblings = destination.name().rsplit_once('.').filter(|_| self.rng.chance(10));
        let wildcard = siblings.and_then(|(parent, _)| Pattern::new(destination.kind(), &format!("{parent}.*")).ok());
        let consumer =
            Consumer::new(String::new(), self.node(), Parsed(wildcard.unwrap_or_else(|| destination.into())));
        Consumer { prefetch: *self.rng.pick(&[1, 10, 100]), ..consumer }
    }

    pub(super) fn moves(&mut self, start: Duration, length: Duration, percent: u64) -> Vec<Move> {
        let count = if self.rng.chance(percent) { self.rng.number(1..=3) } else { 0 };
        (0..count).map(|_| Move { at: self.rng.within(start, length), to: self.node() }).collect()
    }
}
