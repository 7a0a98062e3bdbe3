//! The accidents of real service: wrong stores, second processes, changes of the mesh, and faults that never end.

use std::time::Duration;

use super::dice::Dice;
use super::faults::{self, Aim};
use crate::sim::scenario::{self, Effect, Fault, NameUse, Namesake, NodeRef, Restore, Scenario, Span, Standby};
use crate::topology::Topology;

/// Links open, or are found dead, within this time.
const SETTLING: Duration = Duration::from_secs(8);

/// Gives a fault, if the scenario has what it needs.
type Accident = fn(&mut Dice, &Topology, &Scenario, Aim) -> Option<Fault>;

/// Each with its chance, in percent.
const ACCIDENTS: [(u64, Accident); 10] = [
    (20, |_, _, _, aim| Some(aim.fault(Effect::CutClients(aim.node.clone())))),
    (15, standby),
    (12, restore),
    (12, |_, _, _, aim| Some(aim.fault(Effect::MissingStore(aim.node.clone())))),
    (6, |_, _, _, aim| Some(Fault::new(Duration::ZERO, aim.at.max(aim.lasts), Effect::Join(aim.node)))),
    (12, retire),
    (30, second_home),
    (60, namesake),
    (10, after_packets),
    (8, without_end),
];

pub(super) fn draw(dice: &mut Dice, topology: &Topology, busy: Duration, scenario: &mut Scenario) {
    for (chance, accident) in ACCIDENTS {
        let aim = faults::aim(dice, topology, busy, scenario);
        if dice.chance(chance) {
            add(accident(dice, topology, scenario, aim), topology, scenario);
        }
    }
    // Last, since no other fault may meet it.
    let aim = faults::aim(dice, topology, busy, scenario);
    if dice.chance(25) {
        add(twin(scenario, aim), topology, scenario);
    }
    scenario.faults.sort_by_key(|fault| fault.at);
}

/// Leaves out a fault that does not go with the topology, or with the others.
fn add(fault: Option<Fault>, topology: &Topology, scenario: &mut Scenario) {
    let Some(fault) = fault else { return };
    scenario.faults.push(fault.into());
    if scenario::validate(scenario, topology).is_err() {
        scenario.faults.pop();
    }
}

fn standby(dice: &mut Dice, _: &Topology, _: &Scenario, aim: Aim) -> Option<Fault> {
    let after = if dice.chance(50) { Span::default() } else { dice.within(Duration::ZERO, aim.lasts / 2) };
    Some(aim.fault(Effect::Standby(Standby { node: aim.node.clone(), after })))
}

fn restore(dice: &mut Dice, _: &Topology, _: &Scenario, aim: Aim) -> Option<Fault> {
    let backup = dice.within(Duration::ZERO, aim.at);
    Some(aim.fault(Effect::Restore(Restore { node: aim.node.clone(), backup })))
}

/// Behind a filter or a one-way link, an heir cannot serve every consumer that the node did.
/// The checkers do not follow a scheduled job to the heir.
fn retire(_: &mut Dice, topology: &Topology, scenario: &Scenario, aim: Aim) -> Option<Fault> {
    let is_open = topology.links.iter().all(|link| link.duplex && link.filter == Default::default());
    let mut schedulers = scenario.producers.iter().filter(|producer| producer.schedule.is_some());
    let has_jobs = schedulers.any(|it| *it.node == *aim.node || it.moves.iter().any(|change| *change.to == *aim.node));
    (is_open && !has_jobs).then(|| aim.fault(Effect::Retire(aim.node.clone())))
}

/// A durable subscriber moves to a node that is cut off from its home.
fn second_home(dice: &mut Dice, _: &Topology, scenario: &Scenario, aim: Aim) -> Option<Fault> {
    let change = scenario.consumers.iter().filter(|consumer| consumer.durable).find_map(|it| it.moves.first())?;
    let lead = dice.span(0..=10_000).0.min(change.at.0);
    Some(Fault::new(change.at.0 - lead, lead + aim.lasts, Effect::Partition(vec![change.to.clone()])))
}

fn namesake(dice: &mut Dice, topology: &Topology, scenario: &Scenario, aim: Aim) -> Option<Fault> {
    let durables = scenario.consumers.iter().filter(|consumer| consumer.durable);
    let pairs = durables.flat_map(|consumer| topology.nodes.keys().map(move |site| (&consumer.name, site)));
    let far: Vec<_> = pairs.filter(|(consumer, site)| scenario.is_far_site(topology, consumer, site)).collect();
    let (of, node) = *(!far.is_empty()).then(|| dice.pick(&far))?;
    let by = *dice.pick(&[NameUse::Subscribe, NameUse::Unsubscribe]);
    Some(aim.fault(Effect::Namesake(Namesake { of: of.clone().into(), node: node.clone().into(), by })))
}

fn neighbour(dice: &mut Dice, topology: &Topology, node: &NodeRef) -> Option<NodeRef> {
    topology.is_linked(node).then(|| faults::neighbour(dice, topology, node))
}

/// Half of them fall into the first handshakes.
fn after_packets(dice: &mut Dice, topology: &Topology, _: &Scenario, aim: Aim) -> Option<Fault> {
    let (node, peer) = (aim.node.clone(), neighbour(dice, topology, &aim.node)?);
    let effect =
        dice.pick(&[Effect::Cut([node.clone(), peer]), Effect::Kill(node.clone()), Effect::Crash(node)]).clone();
    let at = if dice.chance(50) { Duration::ZERO } else { aim.at };
    Some(Fault { after_packets: Some(dice.number(0..=40)), ..Fault::new(at, aim.lasts, effect) })
}

fn without_end(dice: &mut Dice, topology: &Topology, _: &Scenario, aim: Aim) -> Option<Fault> {
    let (node, peer) = (aim.node.clone(), neighbour(dice, topology, &aim.node)?);
    let effects = [Effect::Cut([node.clone(), peer]), Effect::Partition(vec![node.clone()]), Effect::Crash(node)];
    Some(Fault { lasts: None, ..aim.fault(dice.pick(&effects).clone()) })
}

/// A neighbour can tell the twin from the node only while it has a live link to the node.
fn twin(scenario: &Scenario, aim: Aim) -> Option<Fault> {
    let at = aim.at.max(SETTLING / 2);
    let is_apart = |other: &Fault| other.at.0 > at + aim.lasts + SETTLING || other.window().end + SETTLING < at;
    let is_calm = scenario.faults.iter().all(|other| is_apart(other));
    is_calm.then(|| Fault::new(at, aim.lasts, Effect::Twin(aim.node)))
}
