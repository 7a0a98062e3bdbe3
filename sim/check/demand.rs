//! G4: a message crosses a link only toward a consumer, and a topic message only once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::weather::Weather;
use super::{Rule, Violation};
use crate::identity::NodeName;
use crate::message::Destination;
use crate::sim::history::Clock;
use crate::sim::ledger::{Hop, Journey, Ledger};

/// Copies for targets that are less than a second apart share a transfer; this leaves room for timers.
const PACE: Duration = Duration::from_millis(900);

/// A target that fell behind has caught up once its topic has been quick for this long.
const CATCH_UP: Duration = Duration::from_secs(10);

/// The most that can have been credited, and be waiting for a slow link, when demand is withdrawn.
const CREDITED_BYTES: u64 = 8 << 20;

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    let plan = ledger.plan;
    let sent: u64 = ledger.journeys.values().map(|journey| journey.producer.size.0).sum();
    let withdrawal = weather.lag + plan.crossing_time(sent.min(CREDITED_BYTES));
    let believed: Vec<_> = ledger.sessions.iter().map(|it| weather.settled(it.life.end, withdrawal)).collect();
    let mut slow = BTreeMap::<&Destination, Vec<_>>::new();
    for journey in ledger.journeys.values().filter(|journey| !journey.is_queued()) {
        let last = journey.hops.last().map(|hop| hop.at).filter(|&at| at - journey.sent >= PACE);
        slow.entry(journey.destination()).or_default().extend(last.map(|at| journey.sent..at + CATCH_UP));
    }
    let mut beyond = BTreeMap::new();
    for journey in ledger.journeys.values() {
        let destination = journey.destination();
        // A dead letter travels under another name than it was sent to.
        let judged = |hop: &Hop<'_>| hop.at < ledger.end && hop.flows.iter().all(|it| it.destination == *destination);
        for (index, hop) in journey.hops.iter().enumerate().filter(|(_, hop)| judged(hop)) {
            let wants = |node: &NodeName| {
                let mut sessions = ledger.sessions_of(destination).filter(|session| session.node == node);
                sessions.any(|session| (session.life.start..believed[session.id.0]).contains(&hop.at))
            };
            let calm = weather.is_calm(&(journey.sent..hop.at));
            let reached = beyond
                .entry((hop.from, hop.to, destination))
                .or_insert_with(|| plan.reach(hop.to, destination, |_, next| next != hop.from));
            let kept_pace = || slow[destination].iter().all(|span| !span.contains(&hop.at));
            let fault = if !plan.permits(hop.from, hop.to, destination) {
                "against the link's direction or filter".to_owned()
            } else if hop.flows.is_empty() {
                "bound for no node".to_owned()
            } else if let Some(node) = hop.targets().find(|node| !wants(node)) {
                format!("bound for {node}, which had no consumer for it")
            } else if let Some(node) = hop.targets().find(|node| calm && !reached.contains(node)) {
                format!("bound for {node}, which does not lie beyond that link")
            } else if !journey.is_queued() && calm && crossed_before(journey, index, hop) && kept_pace() {
                "for the second time, though its subscribers kept pace".to_owned()
            } else {
                continue;
            };
            let detail = format!("crossed {} → {} at {} {fault}", hop.from, hop.to, Clock(hop.at));
            violations.push(Violation::of(Rule::OnlyOnDemand, journey, detail));
        }
        for delivery in journey.deliveries.iter().filter(|delivery| !delivery.receipt.dead_letter) {
            let session = &ledger.sessions[delivery.session.0];
            if !session.pattern.matches(destination) {
                let detail = format!("was delivered to {}, who asked for {}", session.name(), session.pattern);
                violations.push(Violation::of(Rule::OnlyOnDemand, journey, detail));
            }
        }
    }
}

fn crossed_before(journey: &Journey<'_>, index: usize, hop: &Hop<'_>) -> bool {
    journey.hops[..index].iter().any(|earlier| (earlier.from, earlier.to) == (hop.from, hop.to))
}
