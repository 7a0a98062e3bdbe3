//! G1 and G3: what became of each message, and whether that is what it was owed.
//!
//! The sweep tells the two apart. A queue message that a sweeper finds was still there, rightly or not; one that
//! nobody finds is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use super::weather::Weather;
use super::{Rule, Violation, memory};
use crate::identity::NodeName;
use crate::sim::history::{Clock, MessageKey, StoreFate};
use crate::sim::ledger::{Journey, Ledger, Session};
use crate::sim::scenario::Effect;
use crate::topology::{StoreSettings, SyncPolicy};

/// A subscription that was confirmed sooner than its two-second time-out is known on every reachable node.
const QUICK_RECEIPT: Duration = Duration::from_millis(1900);

/// A consumer that got nothing for this long, beyond its own work, has room.
const IDLE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) enum Fate {
    Consumed,
    DeadLettered,
    /// Safe in a queue, or with a consumer that hangs. No consumer with room can be reached.
    Waiting,
    /// Gone with no promise broken: it was never confirmed, was not persistent, or lay in a store that was wiped.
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
) -> Vec<(MessageKey, Fate)> {
    let mut fates = Vec::new();
    for journey in ledger.journeys.values() {
        if journey.deliveries.iter().any(|delivery| !delivery.receipt.intact) {
            violations.push(Violation::of(Rule::NoLoss, journey, "arrived with another body than was sent"));
        }
        if journey.is_queued() {
            fates.push((journey.key, of_queue_message(ledger, weather, journey, violations)));
        }
    }
    for (journey, session, overtaken) in missing_copies(ledger, weather) {
        let (fate, rule) = match overtaken {
            true => (Fate::Lost, Rule::NoLoss),
            false if is_busy(ledger, session) => (Fate::Late, Rule::Limit),
            false => (Fate::Stuck, Rule::NothingStuck),
        };
        let detail = format!("never reached {} at {}, though nothing went wrong", session.name(), session.node);
        violations.push(Violation::of(rule, journey, detail));
        fates.push((journey.key, fate));
    }
    blocked_producers(ledger, &fates, violations);
    fates
}

/// A producer may be kept waiting only by a backlog, or by a fault that never ends.
fn blocked_producers(ledger: &Ledger<'_>, fates: &[(MessageKey, Fate)], violations: &mut Vec<Violation>) {
    let scenario = &ledger.plan.scenario;
    let hindered =
        scenario.faults.iter().any(|fault| fault.lasts.is_none() && !matches!(fault.effect, Effect::Skew(_)));
    for (index, producer) in scenario.producers.iter().enumerate().filter(|(index, _)| !ledger.finished.contains(index))
    {
        let mut waiting = fates.iter().filter(|(_, fate)| *fate == Fate::Waiting).map(|(key, _)| &ledger.journeys[key]);
        let mut present = ledger.sessions_of(&producer.to).filter(|session| session.life.end >= ledger.end);
        if hindered
            || waiting.any(|journey| *journey.destination() == *producer.to)
            || present.any(|session| !takes_messages(ledger, session))
            || memory::crowded_node(ledger, ledger.end).is_some()
        {
            continue;
        }
        let last = ledger.journeys.values().rfind(|journey| journey.key.producer == index);
        let (rule, state) = match last {
            Some(last) if last.sent + producer.every.0 + IDLE >= ledger.end => (Rule::Limit, "sending; raise `limit`"),
            _ => (Rule::NothingStuck, "waiting, for no backlog that it could see"),
        };
        let detail = format!("at {}, {} was still {state}", Clock(ledger.end), producer.name);
        violations.push(Violation { rule, message: last.map(|journey| journey.key), detail });
    }
}

/// While `sweeping`, every queue message is owed, whether or not one of the scenario's consumers can be reached.
pub(in crate::sim) fn outstanding(ledger: &Ledger<'_>, sweeping: bool) -> Outstanding {
    let weather = Weather::new(ledger);
    if !sweeping && !missing_copies(ledger, &weather).is_empty() {
        return Outstanding::Owed;
    }
    let unsettled = |journey: &&Journey<'_>| journey.deliveries.iter().all(|delivery| delivery.acknowledged.is_none());
    let of = |journey: &Journey<'_>| {
        let in_hand = |session: &Session<'_>| takes_messages(ledger, session);
        let expected = sweeping || holder(ledger, journey).map_or_else(|| taker(ledger, journey).is_some(), in_hand);
        let answered = journey.deliveries.iter().any(|delivery| delivery.acknowledging.is_some());
        match expected {
            false => Outstanding::Nothing,
            true if answered || may_vanish(ledger, &weather, journey) => Outstanding::Possible,
            true if ledger.plan.is_oversized(journey.producer.size.0) && !sweeping => Outstanding::Possible,
            true => Outstanding::Owed,
        }
    };
    let queued = ledger.journeys.values().filter(|journey| journey.is_queued());
    queued.filter(unsettled).map(of).max().unwrap_or(Outstanding::Nothing)
}

fn of_queue_message(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journey: &Journey<'_>,
    violations: &mut Vec<Violation>,
) -> Fate {
    let deliveries = || journey.deliveries.iter();
    let place = journey.custodian(ledger.end);
    if let Some(dead) = deliveries().find(|delivery| delivery.receipt.dead_letter) {
        if !ledger.plan.is_oversized(journey.producer.size.0) && !journey.has_expired(dead.at) {
            violations.push(Violation::of(Rule::NothingStuck, journey, "was dead-lettered, though nobody refused it"));
        }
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
    let session = match holder(ledger, journey) {
        Some(session) => Some(session).filter(|session| takes_messages(ledger, session)),
        None => taker(ledger, journey),
    };
    let Some(session) = session.filter(|_| memory::crowded_node(ledger, ledger.end).is_none()) else {
        return Fate::Waiting;
    };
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
    let mut outages = ledger.outages.iter();
    if journey.confirmed.is_none() || journey.has_expired(ledger.end) {
        true
    } else if journey.producer.persistent {
        outages.any(|outage| {
            outage.store != StoreFate::Kept
                && outage.span.start >= journey.sent
                && journey.custodian(outage.span.start) == outage.node
        })
    } else {
        // It may have been bound for a neighbour that restarted, without ever being written to the wire.
        let near = |node| journey.touched(node) || ledger.plan.link(journey.custodian(ledger.end), node).is_some();
        outages.any(|outage| near(outage.node) && outage.span.end + weather.recovery >= journey.sent)
    }
}

/// The session that has the message at the end, and has not acknowledged it.
fn holder<'a>(ledger: &'a Ledger<'a>, journey: &Journey<'_>) -> Option<&'a Session<'a>> {
    let last = journey.deliveries.iter().rfind(|delivery| !delivery.swept)?;
    Some(&ledger.sessions[last.session.0]).filter(|session| session.life.end >= ledger.end)
}

/// A session that the message can get to at the end, past the faults that never end.
fn taker<'a>(ledger: &'a Ledger<'a>, journey: &Journey<'a>) -> Option<&'a Session<'a>> {
    let (plan, destination) = (ledger.plan, journey.destination());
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
        let takers = ledger.sessions_of(destination).filter(|session| takes_messages(ledger, session));
        takers.filter(|session| serves && reached.contains(session.node)).min_by_key(|session| session.last_delivery)
    };
    places.into_iter().map(taker_from).reduce(Option::and)?
}

fn takes_messages(ledger: &Ledger<'_>, session: &Session<'_>) -> bool {
    session.life.end >= ledger.end
        && session.consumer.is_some_and(|consumer| consumer.stalled_until(ledger.end).is_none())
}

fn is_busy(ledger: &Ledger<'_>, session: &Session<'_>) -> bool {
    let work = session.consumer.map_or(Duration::ZERO, |consumer| consumer.work.0 * consumer.prefetch);
    session.last_delivery.is_some_and(|last| last + work + IDLE >= ledger.end)
}

/// The topic messages that a subscription was owed and has not got, and whether a later one overtook each.
fn missing_copies<'a>(ledger: &'a Ledger<'a>, weather: &Weather<'_>) -> Vec<(&'a Journey<'a>, &'a Session<'a>, bool)> {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for journey in ledger.journeys.values().filter(|journey| !journey.is_queued()) {
        streams.entry((journey.key.producer, journey.origin)).or_default().push(journey);
    }
    let mut missing = Vec::new();
    for ((_, origin), journeys) in streams {
        let (producer, destination) = (journeys[0].producer, journeys[0].destination());
        if ledger.plan.is_oversized(producer.size.0) {
            continue;
        }
        let reached = ledger.plan.reach(origin, destination, |_, _| true);
        // Where no subscriber holds the others up, a copy is due long before the run ends.
        let prompt = ledger.sessions_of(destination).all(|session| session.consumer.is_some_and(|it| it.is_prompt()));
        let due = prompt.then(|| IDLE + ledger.plan.crossing_time(producer.size.0 * u64::from(producer.count)));
        for session in ledger.sessions_of(destination).filter(|session| reached.contains(session.node)) {
            let Some(subscribed) = session.subscribed else { continue };
            let quick = subscribed - session.life.start < QUICK_RECEIPT;
            let known = if quick { subscribed } else { subscribed + weather.lag };
            let mut next_arrival = None;
            for &journey in journeys.iter().rev().filter(|journey| journey.sent > known) {
                if let Some(delivery) = journey.deliveries.iter().find(|delivery| delivery.session == session.id) {
                    next_arrival = Some(delivery.at);
                    continue;
                }
                let overdue = due.map(|due| journey.sent + due).filter(|&due| due < ledger.end.min(session.life.end));
                let last_chance = takes_messages(ledger, session).then_some(ledger.end);
                let Some(horizon) = [next_arrival, overdue, last_chance].into_iter().flatten().min() else { continue };
                if journey.confirmed.is_some()
                    && !journey.has_expired(horizon)
                    && weather.is_calm(&(journey.sent..horizon))
                {
                    missing.push((journey, session, next_arrival.is_some()));
                }
            }
        }
    }
    missing.sort_by_key(|(journey, ..)| journey.sent);
    missing
}
