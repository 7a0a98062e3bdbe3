//! G2: a queue message is with one consumer at a time, a topic message reaches each subscription once, and a resend
//! is dropped.

use std::time::Duration;

use super::weather::Weather;
use super::{Rule, Violation, knowledge};
use crate::sim::history::{Clock, StoreFate};
use crate::sim::ledger::{Claim, Delivery, Journey, Ledger};

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    for journey in ledger.journeys.values() {
        for (index, repeat) in journey.deliveries.iter().enumerate() {
            let claim = ledger.claim_of(journey, repeat);
            let mut rivals =
                journey.deliveries[..index].iter().filter(|first| ledger.claim_of(journey, first) == claim);
            let fault = rivals.find_map(|first| fault(ledger, journey, first, repeat));
            let fault =
                fault.or_else(|| ledger.twins_of(journey).find_map(|twin| resent(ledger, journey, twin, repeat)));
            if let Some(fault) = fault
                && !was_revived(ledger, journey, repeat.at)
                && !has_two_homes(ledger, weather, claim, repeat.at)
            {
                let name = ledger.sessions[repeat.session.0].name();
                let detail = format!("was delivered again at {}, to {name}, {fault}", Clock(repeat.at));
                violations.push(Violation::of(Rule::NoDuplicate, journey, detail));
            }
        }
    }
}

/// Each home of a durable subscription may have been sent a copy.
pub(super) fn has_two_homes(ledger: &Ledger<'_>, weather: &Weather<'_>, claim: Claim, by: Duration) -> bool {
    matches!(claim, Claim::Durable(index) if knowledge::homes(ledger, weather, index, by).len() > 1)
}

/// Those who sent to a store that is gone cannot know what it passed on, and send again.
pub(super) fn was_sent_again(ledger: &Ledger<'_>, journey: &Journey<'_>, by: Duration) -> bool {
    let mut outages = ledger.outages.iter().filter(|outage| outage.store != StoreFate::Kept && outage.span.start <= by);
    outages.any(|outage| journey.hops.iter().any(|hop| hop.to == outage.node && hop.at <= outage.span.end))
}

/// An older copy of a store has no way to know that what it holds has been consumed since.
pub(super) fn was_revived(ledger: &Ledger<'_>, journey: &Journey<'_>, by: Duration) -> bool {
    let mut outages = ledger.outages.iter().filter(|outage| outage.store == StoreFate::Restored);
    outages.any(|outage| journey.touched(outage.node) && (journey.sent..=by).contains(&outage.span.start))
}

fn fault(ledger: &Ledger<'_>, journey: &Journey<'_>, first: &Delivery<'_>, repeat: &Delivery<'_>) -> Option<String> {
    let holder = &ledger.sessions[first.session.0];
    // A dead letter starts a new life.
    let died = repeat.receipt.dead_letter && !first.receipt.dead_letter;
    // A refusal and a rollback are written a moment after they are confirmed.
    let restarted = ledger.restarted(first.node, &(first.at..repeat.at));
    let least = first.receipt.count + 1 + if restarted { 0 } else { first.rollbacks };
    if was_sent_again(ledger, journey, repeat.at) {
        let is_flagged = [first, repeat].iter().any(|it| it.receipt.redelivered || it.receipt.dead_letter);
        (!is_flagged).then(|| "after a store was replaced, and neither copy was flagged redelivered".to_owned())
    } else if first.acknowledged.is_some() {
        Some(format!("though the acknowledgement of {} was confirmed", holder.name()))
    } else if holder.life.end > repeat.at && first.refusing.is_none_or(|at| at > repeat.at) {
        Some(format!("while {} still held it", holder.name()))
    } else if died {
        None
    } else if first.receipt.dead_letter && !repeat.receipt.dead_letter {
        Some("though it was a dead letter".to_owned())
    } else if first.refused.is_some() && !restarted && ledger.is_last_refusal(journey, first) {
        Some("though it had been refused as often as `redelivery.max` allows".to_owned())
    } else if !repeat.receipt.redelivered {
        Some("without the redelivered flag".to_owned())
    } else {
        (repeat.receipt.count < least).then(|| format!("as delivery {}, not {least} or more", repeat.receipt.count))
    }
}

/// Why `repeat` should have been dropped as a resend of `twin`, if it should.
fn resent(ledger: &Ledger<'_>, journey: &Journey<'_>, twin: &Journey<'_>, repeat: &Delivery<'_>) -> Option<String> {
    let remembers = |node, until| {
        let span = journey.sent.min(twin.sent)..until;
        !if journey.producer.persistent { ledger.forgot(node, &span) } else { ledger.restarted(node, &span) }
            && ledger.plan.topology.nodes[node].limits.resend_window as usize >= ledger.journeys.len()
    };
    let claim = ledger.claim_of(journey, repeat);
    let mut rivals =
        twin.deliveries.iter().filter(|it| it.serial < repeat.serial && ledger.claim_of(twin, it) == claim);
    if twin.origin == journey.origin && remembers(journey.origin, repeat.at) {
        return rivals.next().map(|_| format!("though {} had taken it in before", journey.origin));
    }
    let consumed_here = |first: &Delivery<'_>| {
        first.node == repeat.node
            && first.acknowledged.is_some_and(|at| at <= repeat.at)
            && !(first.receipt.dead_letter || repeat.receipt.dead_letter)
    };
    (rivals.any(consumed_here) && remembers(repeat.node, repeat.at))
        .then(|| format!("though another copy had been consumed on {}", repeat.node))
}
