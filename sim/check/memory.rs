//! G7, as far as it is visible from outside: senders stay within their credit, receivers grant little more credit than
//! they pass on, and producers block at the limits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::disturbances::Disturbances;
use super::tally::Findings;
use super::{Rule, Violation};
use crate::base::identity::NodeName;
use crate::mesh::wire::{FlowKey, INITIAL_CREDIT, Target};
use crate::message::Destination;
use crate::sim::event_log::{Clock, Event};
use crate::sim::index::{IndexedRun, Journey, levels, peak};
use crate::sim::scenario::FOREVER;
use crate::topology::SlowSubscribers;

/// What one flow may bring to a node that passes nothing on: the promised 4 MiB, and half as much for what is in
/// flight.
const FLOW_BYTES: u64 = 6 << 20;

pub(super) fn check(run: &IndexedRun<'_>, _: &Disturbances<'_>, findings: &mut Findings) {
    check_credit(run, findings);
    check_transit(run, findings);
    check_producers(run, findings);
}

fn check_credit(run: &IndexedRun<'_>, findings: &mut Findings) {
    let mut balances = BTreeMap::<_, i128>::new();
    // QUIC streams overtake one another, so a transfer may precede the frame that announces its loan. Collect the loans
    // first.
    for (_, event) in &run.log.events {
        let lent = |flow, key: &FlowKey| key.loan.then_some((flow, i128::from(INITIAL_CREDIT)));
        match event {
            Event::Wanted { channel, flow, key } => balances.extend(lent((channel, *flow), key)),
            Event::Transfer { channel, flows, .. } => {
                balances.extend(flows.iter().filter_map(|(flow, key)| lent((channel, *flow), key.as_ref()?)));
            }
            _ => {}
        }
    }
    for (at, event) in &run.log.events {
        match event {
            Event::Credited { channel, flow, bytes } => {
                *balances.entry((channel, *flow)).or_default() += i128::from(*bytes);
            }
            Event::Transfer { channel, label, cost, flows, .. } => {
                for (flow, _) in flows {
                    let balance = balances.entry((channel, *flow)).or_default();
                    *balance -= i128::from(*cost);
                    let (from, to, debt) = (&channel.from, &channel.to, -*balance);
                    let overdraft = (debt > 0).then(|| run.find(label)).flatten().map(|journey| {
                        let detail = format!("crossed {from} → {to} at {}, {debt} bytes beyond its credit", Clock(*at));
                        Violation::of(Rule::BoundedMemory, journey, detail)
                    });
                    findings.judged(Rule::BoundedMemory, overdraft);
                }
            }
            _ => {}
        }
    }
}

/// Whether links carry the message only as fast as a consumer takes it. They do not if it is stored for later, is part
/// of a drained node's backlog, or belongs to a group: a stalled group must not block the others.
fn waits_for_a_consumer(run: &IndexedRun<'_>, journey: &Journey<'_>) -> bool {
    let is_kept = || {
        let policy = run.plan.topology.policies.of(&journey.destination);
        policy.history.is_some()
            || policy.slow_subscribers != SlowSubscribers::Wait
            || run.durables_of(&journey.destination).next().is_some()
    };
    let is_handed_over = journey.hops.iter().any(|hop| run.plan.has_drained(Some(hop.from), hop.at));
    !journey.is_dead() && !is_handed_over && journey.producer.groups.is_empty() && (journey.is_queued() || !is_kept())
}

fn check_transit(run: &IndexedRun<'_>, findings: &mut Findings) {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    let mut flows = BTreeMap::<_, BTreeSet<_>>::new();
    for journey in run.journeys.values().filter(|journey| waits_for_a_consumer(run, journey)) {
        for residence in journey.residences().filter(|residence| residence.span.end < FOREVER) {
            held.entry((residence.node, &journey.destination))
                .or_default()
                .extend(residence.transferred.map(|it| (residence.span, it)));
        }
        for hop in &journey.hops {
            let targets = hop.flows.iter().map(|flow| (hop.from, &flow.target, flow.overflow_only));
            flows.entry((hop.to, &journey.destination)).or_default().extend(targets);
        }
    }
    for ((node, destination), residences) in held.into_iter().filter(|(_, residences)| !residences.is_empty()) {
        let largest = residences.iter().map(|(_, cost)| *cost).max().unwrap_or(0);
        // A flow gets fresh credit with each new connection, and with each new consumer.
        let rounds = |(from, target, _): &(&NodeName, &Target, bool)| {
            let consumers = run.sessions_of(destination).filter(|session| *session.node == target.node).count();
            // A transit node may hold one more window, assigned to the next link but not yet written.
            let windows = if target.node == *node { 2 } else { 3 };
            (run.openings.get(&(*from, node)).map_or(1, Vec::len) + consumers.saturating_sub(1)) as u64 * windows
        };
        let allowed = flows[&(node, destination)].iter().map(rounds).sum::<u64>() * (FLOW_BYTES / 2 + largest);
        let (at, bytes) = peak(&levels(residences));
        if bytes > allowed {
            let detail = format!(
                "at {}, {node} held {bytes} bytes of {destination} that links had brought; credit allows {allowed}",
                Clock(at)
            );
            findings.broken(Violation::general(Rule::BoundedMemory, detail));
        } else {
            findings.kept(Rule::BoundedMemory);
        }
    }
}

/// The confirmed messages that count against one limit.
#[derive(Default)]
struct Account {
    residences: Vec<(Range<Duration>, u64)>,
    /// For each producer, the bytes that it may have had in flight when the limit was reached.
    overshoot: BTreeMap<usize, u64>,
}

/// Whether the queue had a consumer on the message's first node for all that time. A node may move the non-persistent
/// messages of any other queue to its store.
fn is_read_throughout(run: &IndexedRun<'_>, journey: &Journey<'_>, span: &Range<Duration>) -> bool {
    let mut sessions = run.sessions_of(&journey.destination).filter(|it| it.node == journey.origin);
    sessions.any(|it| {
        it.subscribed.is_some_and(|at| at <= span.start) && span.end <= it.unsubscribed.unwrap_or(it.life.end)
    })
}

fn check_producers(run: &IndexedRun<'_>, findings: &mut Findings) {
    let topology = &run.plan.topology;
    let mut accounts = BTreeMap::<(&NodeName, Option<&Destination>, &str, u64), Account>::new();
    // Skip dead letters, which leave their destination at an unknown time. Also skip scheduled messages and consumers'
    // results, which are allowed to exceed a limit.
    let counts = |it: &&Journey<'_>| !it.is_dead() && it.producer.schedule.is_none() && it.sender.is_none();
    for journey in run.journeys.values().filter(counts) {
        let Some(residence) =
            journey.residences().find(|residence| residence.transferred.is_none() && residence.span.end < FOREVER)
        else {
            continue;
        };
        let Journey { origin, producer, .. } = *journey;
        // Usage starts again from zero on another store or, for non-persistent messages, in a new process.
        if run.changed_store(origin, &residence.span)
            || (!producer.persistent && run.restarted(origin, &residence.span))
        {
            continue;
        }
        // The copies for a durable subscriber that is offline go to disk.
        let is_offline = |index| {
            let mut sessions = run.sessions_of_durable(index);
            !sessions.any(|it| it.life.start <= residence.span.start && residence.span.end <= it.life.end)
        };
        if run
            .durables_of(&journey.destination)
            .filter(|it| it.consumer.is_some())
            .flat_map(|it| it.durable)
            .any(is_offline)
        {
            continue;
        }
        let (limits, policy) = (topology.nodes[origin].limits, topology.policies.of(&journey.destination));
        let [node, destination] = match producer.persistent {
            true if journey.is_queued() => [("limits.store", Some(limits.store)), ("store_limit", policy.store_limit)],
            true => continue,
            false if journey.is_queued() && !is_read_throughout(run, journey, &residence.span) => {
                let own = policy.memory_limit.zip(policy.store_limit).map(|(memory, store)| memory + store);
                let all = limits.memory.saturating_add(limits.store);
                [("limits.memory + limits.store", Some(all)), ("memory_limit + store_limit", own)]
            }
            false => [("limits.memory", Some(limits.memory)), ("memory_limit", policy.memory_limit)],
        };
        for (scope, (name, limit)) in [(None, node), (Some(&journey.destination), destination)] {
            let Some(limit) = limit else { continue };
            let account = accounts.entry((origin, scope, name, limit)).or_default();
            account.residences.push((residence.span.clone(), producer.size.0));
            let at_once = u64::from(producer.window) * producer.transaction.map_or(1, |it| u64::from(it.size));
            account.overshoot.insert(journey.key.message.producer, producer.size.0.saturating_mul(at_once));
        }
    }
    for ((node, scope, name, limit), account) in accounts {
        let (at, bytes) = peak(&levels(account.residences));
        if bytes > limit + account.overshoot.values().sum::<u64>() {
            let of = scope.map(|destination| format!(" for {destination}")).unwrap_or_default();
            let detail = format!("at {}, {node} held {bytes} confirmed bytes{of}; `{name}` is {limit}", Clock(at));
            findings.broken(Violation::general(Rule::BoundedMemory, detail));
        } else {
            findings.kept(Rule::BoundedMemory);
        }
    }
}
