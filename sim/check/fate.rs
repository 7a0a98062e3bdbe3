//! G1 and G3 for queues: what became of each message, and whether that is what it was owed.
//!
//! The sweep tells the two apart. A queue message that a sweeper finds was still there, rightly or not; one that
//! nobody finds is lost.

use std::time::Duration;

use super::weather::Weather;
use super::{Rule, Violation, knowledge, memory};
use crate::identity::NodeName;
use crate::sim::history::{Clock, StoreFate};
use crate::sim::ledger::{Delivery, Journey, JourneyKey, Ledger, Session};
use crate::sim::scenario::Effect;
use crate::topology::{StoreSettings, SyncPolicy};

/// A consumer that got nothing for this long, beyond its own work, has room.
pub(super) const IDLE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) enum Fate {
    Consumed,
    DeadLettered,
    /// Safe in a queue, or with a consumer that hangs. No consumer with room can be reached.
    Waiting,
    /// Gone with no promise broken: it was never confirmed, was not persistent, was a resend, or lay in a store that
    /// was wiped.
    Forfeited,
    /// Consumers were still at work when the time ran out.
    Late,
    Stuck,
    Lost,
}

/// Why a run should go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) enum Outstanding {
    Nothing,
    /// A message may be gone for good reason, or may yet arrive.
    Possible,
    Owed,
}

pub(super) fn check(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    violations: &mut Vec<Violation>,
) -> Vec<(JourneyKey, Fate)> {
    let mut fates = Vec::new();
    for journey in ledger.journeys.values() {
        if journey.deliveries.iter().any(|delivery| !delivery.receipt.intact) {
            violations.push(Violation::of(Rule::NoLoss, journey, "arrived with another body than was sent"));
        }
        let dead = journey.deliveries.iter().find(|delivery| delivery.receipt.dead_letter);
        if dead.is_some_and(|dead| !may_have_died(ledger, journey, dead.at)) {
            violations.push(Violation::of(Rule::NothingStuck, journey, "was dead-lettered before its time"));
        }
        if journey.is_queued() {
            fates.push((journey.key, of_queue_message(ledger, weather, journey, violations)));
        }
    }
    fates
}

/// Whether there was cause by `time` to dead-letter the message, or to drop it if it is not persistent.
pub(super) fn may_have_died(ledger: &Ledger<'_>, journey: &Journey<'_>, time: Duration) -> bool {
    ledger.plan.is_oversized(journey.producer.size.0)
        || ledger.may_have_expired(journey, time)
        || journey.deliveries.iter().any(|delivery| ledger.is_last_refusal(journey, delivery))
}

pub(super) fn outstanding(ledger: &Ledger<'_>, weather: &Weather<'_>, sweeping: bool) -> Outstanding {
    let of = |journey: &Journey<'_>| {
        let expected = sweeping || journey.due() > ledger.end || claimant(ledger, journey).is_some();
        let answered = journey.deliveries.iter().any(|delivery| delivery.acknowledging.is_some());
        match expected {
            false => Outstanding::Nothing,
            true if answered || may_vanish(ledger, weather, journey) => Outstanding::Possible,
            true if !sweeping && may_have_died(ledger, journey, ledger.end) => Outstanding::Possible,
            true => Outstanding::Owed,
        }
    };
    let taken_in = |journey: &&Journey<'_>| journey.committed.is_some() && journey.refused.is_none();
    let queued = ledger.journeys.values().filter(|journey| journey.is_queued() && !journey.is_settled());
    queued.filter(taken_in).map(of).max().unwrap_or(Outstanding::Nothing)
}

fn of_queue_message(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journey: &Journey<'_>,
    violations: &mut Vec<Violation>,
) -> Fate {
    let deliveries = || journey.deliveries.iter();
    let place = journey.custodian(ledger.end);
    if journey.is_dead() {
        return Fate::DeadLettered;
    }
    let found = deliveries().any(|delivery| delivery.swept);
    let settled = deliveries().any(|delivery| !delivery.swept && delivery.acknowledged.is_some());
    if settled || (!found && journey.consumed().is_some()) {
        return Fate::Consumed;
    }
    if !found && may_vanish(ledger, weather, journey) {
        return Fate::Forfeited;
    }
    if !found {
        let hint = match ledger.plan.topology.nodes[place].store {
            StoreSettings::Journal { sync: SyncPolicy::Never | SyncPolicy::Every(_), .. } => {
                ", which confirms before it syncs"
            }
            _ => "",
        };
        let detail = format!("was confirmed, never consumed, and is in no queue; it was last with {place}{hint}");
        violations.push(Violation::of(Rule::NoLoss, journey, detail));
        return Fate::Lost;
    }
    let Some(session) = claimant(ledger, journey).filter(|_| memory::crowded_node(ledger, ledger.end).is_none()) else {
        return Fate::Waiting;
    };
    // Behind what nobody takes, it may have had to wait to be taken in, to be fired, or to cross.
    let is_full = |node| memory::is_full(ledger, node, &journey.destination);
    let was_taken_in = (journey.confirmed.is_some() && journey.producer.schedule.is_none())
        || journey.first_seen().is_some_and(|seen| seen < ledger.end);
    if (!was_taken_in && is_full(journey.origin)) || (place != session.node && is_full(session.node)) {
        return Fate::Waiting;
    }
    left_behind(ledger, journey, place, session, violations)
}

/// Reports a message that the sweep found on `place`, and that `session` should have had.
pub(super) fn left_behind(
    ledger: &Ledger<'_>,
    journey: &Journey<'_>,
    place: &NodeName,
    session: &Session<'_>,
    violations: &mut Vec<Violation>,
) -> Fate {
    let (end, name, node) = (Clock(ledger.end), session.name(), session.node);
    let (fate, rule, state) = match is_busy(ledger, session) {
        true => (Fate::Late, Rule::Limit, "was still at work; raise `limit`"),
        false => (Fate::Stuck, Rule::NothingStuck, "had room and could be reached"),
    };
    violations.push(Violation::of(rule, journey, format!("was still on {place} at {end}; {name} at {node} {state}")));
    fate
}

/// Whether a queue message may be gone with no promise broken.
fn may_vanish(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> bool {
    journey.confirmed.is_none() || has_excuse(ledger, weather, journey)
}

/// The same, for one that its node is known to have taken in.
pub(super) fn has_excuse(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> bool {
    let stands_in = |twin: &Journey<'_>| !twin.deliveries.is_empty() || met_with_mishap(ledger, weather, twin);
    met_with_mishap(ledger, weather, journey)
        || ledger.twins_of(journey).any(stands_in)
        || journey.first_seen().is_none() && may_not_have_been_made(ledger, weather, journey)
}

fn may_not_have_been_made(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> bool {
    // What is scheduled by a clock that is then set back has long to wait.
    let postponed = ledger.plan.scenario.faults.iter().any(|fault| match &fault.effect {
        Effect::Skew(skew) if *skew.node == *journey.origin => {
            let set_back = if skew.by.0 > 0 { fault.window().end.min(ledger.end) } else { fault.at.0 };
            set_back >= journey.sent && (skew.by.0 > 0 || fault.lasts.is_none())
        }
        _ => false,
    });
    (postponed && journey.producer.schedule.is_some()) || !knowledge::is_fed(ledger, weather, journey)
}

fn met_with_mishap(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> bool {
    let mut outages = ledger.outages.iter();
    if journey.producer.persistent {
        outages.any(|outage| {
            outage.store != StoreFate::Kept
                && outage.span.start >= journey.sent
                && journey.custodian(outage.span.start) == outage.node
        })
    } else {
        // It may have been bound for a neighbour that restarted, without ever being written to the wire.
        let near = |node| journey.touched(node) || ledger.plan.link(journey.custodian(ledger.end), node).is_some();
        outages.any(|outage| near(outage.node) && outage.span.end + weather.recovery >= journey.sent)
            || may_have_died(ledger, journey, ledger.end + IDLE)
    }
}

/// The session that should consume the message at the end.
fn claimant<'a>(ledger: &'a Ledger<'a>, journey: &Journey<'a>) -> Option<&'a Session<'a>> {
    let last = journey.deliveries.iter().rfind(|delivery| !delivery.swept);
    match last.and_then(|last| holder(ledger, last)) {
        Some(session) => Some(session).filter(|session| takes_messages(ledger, session)),
        None if may_belong_to_a_stalled_consumer(ledger, journey) => None,
        None => taker(ledger, journey),
    }
}

/// The session of a delivery, if it still has the message at the end.
fn holder<'a>(ledger: &'a Ledger<'a>, delivery: &Delivery<'_>) -> Option<&'a Session<'a>> {
    Some(&ledger.sessions[delivery.session.0]).filter(|it| it.life.end >= ledger.end && delivery.refusing.is_none())
}

fn may_belong_to_a_stalled_consumer(ledger: &Ledger<'_>, journey: &Journey<'_>) -> bool {
    let present = ledger.sessions_of(&journey.destination).filter(|session| session.life.end >= ledger.end);
    let mut stalled = present.filter(|session| !takes_messages(ledger, session) && session.selects(journey));
    stalled.any(|session| !journey.producer.groups.is_empty() || session.consumer.is_some_and(|it| it.exclusive))
}

/// A session that the message can get to at the end, past the faults that never end.
fn taker<'a>(ledger: &'a Ledger<'a>, journey: &Journey<'a>) -> Option<&'a Session<'a>> {
    let (plan, destination) = (ledger.plan, &journey.destination);
    let lasting = || plan.scenario.faults.iter().filter(|fault| fault.window().contains(&ledger.end));
    let open = |from: &NodeName, to: &NodeName| lasting().all(|fault| !fault.effect.hinders(from, to));
    let mut places = vec![journey.custodian(ledger.end)];
    if let Some(hop) = journey.last_hop(ledger.end).filter(|hop| !hop.is_taken(ledger.end)) {
        // A transfer in doubt waits for its peer, and may be on either side.
        open(hop.from, hop.to).then(|| places.push(hop.to))?;
    }
    let taker_from = |place| {
        let reached = plan.reach(place, destination, open);
        let serves = lasting().all(|fault| !fault.effect.hinders_node(place));
        let takers = ledger.sessions_of(destination).filter(|it| takes_messages(ledger, it) && it.selects(journey));
        takers.filter(|session| serves && reached.contains(session.node)).min_by_key(|session| session.last_delivery)
    };
    places.into_iter().map(taker_from).reduce(Option::and)?
}

pub(super) fn takes_messages(ledger: &Ledger<'_>, session: &Session<'_>) -> bool {
    session.life.end >= ledger.end
        && session.consumer.is_some_and(|consumer| consumer.stalled_until(ledger.end).is_none())
}

pub(super) fn is_busy(ledger: &Ledger<'_>, session: &Session<'_>) -> bool {
    let work = session.consumer.map_or(Duration::ZERO, |consumer| consumer.work.0 * consumer.prefetch);
    session.last_delivery.is_some_and(|last| last + work + IDLE >= ledger.end)
}
