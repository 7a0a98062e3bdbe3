//! Draws random scenarios, and shrinks those that fail.

mod accidents;
mod dice;
mod faults;
mod features;
mod graph;
mod parts;
mod protocols;
mod shrink;
#[cfg(test)]
mod tests;
mod workload;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use self::dice::Dice;
use self::parts::Mood;
pub(super) use self::shrink::shrink;
use super::plan::Plan;
use super::scenario::{Bandwidth, Conditions, Scenario, Share, Span};
use crate::topology::Topology;

/// What a run may take to drain after its last event, beyond the time that its bytes need.
const DRAIN: Duration = Duration::from_secs(120);

/// What is explored.
pub(super) enum Subject {
    File {
        path: String,
        topology: Box<Topology>,
    },
    /// A new graph for each seed, of so many nodes.
    Graphs(RangeInclusive<u64>),
}

/// The scenario of this seed.
pub(super) fn draw(subject: &Subject, seed: u64) -> (Scenario, Topology) {
    let mut dice = Dice::new(seed);
    let mut scenario = Scenario { seed: Some(seed), ..Scenario::default() };
    let featured = dice.chance(75);
    let topology = match subject {
        Subject::File { path, topology } => {
            scenario.topology = Some(path.clone().into());
            Topology::clone(topology)
        }
        Subject::Graphs(nodes) => {
            let text = graph::draw(&mut dice, nodes.clone(), featured);
            let topology = Topology::parse(&text, Path::new("random graph")).expect("a drawn graph is valid");
            scenario.mesh = Some(text.into());
            topology
        }
    };
    let busy = Duration::from_secs(dice.number(6..=30));
    // Megabytes would take hours over a poor network.
    let bulky = dice.chance(15);
    scenario.network = network(&mut dice, &topology, bulky).into_iter().map(Into::into).collect();
    parts::draw(&mut dice, &topology, Mood { busy, bulky, featured }, &mut scenario);
    // Some promises hold only while nothing goes wrong.
    let is_stormy = dice.chance(80);
    if is_stormy && dice.chance(85) {
        faults::draw(&mut dice, &topology, busy, &mut scenario);
    }
    protocols::draw(&mut dice, &mut scenario);
    if is_stormy {
        accidents::draw(&mut dice, &topology, busy, &mut scenario);
    }
    let bytes = scenario.producers.iter().map(|producer| producer.size.0 * u64::from(producer.count)).sum();
    let carrying = Plan::new(scenario.clone(), &topology).crossing_time(bytes).min(5 * DRAIN);
    let limit = scenario.script_end() + DRAIN + carrying;
    scenario.limit = Some(Span(Duration::from_secs(limit.as_secs())).into());
    (scenario, topology)
}

fn network(dice: &mut Dice, topology: &Topology, fast: bool) -> Vec<Conditions> {
    if topology.links.is_empty() {
        return Vec::new();
    }
    let mut everywhere = Conditions { latency: Some(dice.span(1..=20)), ..Conditions::default() };
    everywhere.duplicate = dice.chance(40).then(|| Share(*dice.pick(&[1.0, 5.0, 20.0])));
    if fast {
        return vec![everywhere];
    }
    everywhere.jitter = dice.chance(40).then(|| dice.span(1..=5));
    let mut entries = vec![everywhere];
    for link in &topology.links {
        if dice.chance(40) {
            entries.push(Conditions {
                between: Some([link.from.clone().into(), link.to.clone().into()]),
                latency: Some(dice.span(5..=80)),
                loss: dice.chance(30).then(|| Share(*dice.pick(&[0.1, 1.0, 3.0]))),
                reorder: dice.chance(20).then(|| Share(*dice.pick(&[1.0, 3.0]))),
                bandwidth: dice.chance(25).then(|| Bandwidth(*dice.pick(&[2, 10, 100]) * 1_000_000)),
                ..Conditions::default()
            });
        }
    }
    entries
}
