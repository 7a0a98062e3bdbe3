//! G1 and G3 for topics: in a calm, a confirmed subscription misses nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fate::{IDLE, is_busy, takes_messages};
use super::knowledge::QUICK_RECEIPT;
use super::memory::HEAD_BYTES;
use super::weather::Weather;
use super::{Fate, Rule, Violation, knowledge, order};
use crate::message::Destination;
use crate::sim::ledger::{Journey, JourneyKey, Ledger, Session};
use crate::topology::SlowSubscribers;

/// A message that a subscription was owed and has not got.
pub(super) struct Missing<'a> {
    journey: &'a Journey<'a>,
    session: &'a Session<'a>,
    /// A later one has come.
    overtaken: bool,
}

pub(super) fn check(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    violations: &mut Vec<Violation>,
) -> Vec<(JourneyKey, Fate)> {
    let each = missing(ledger, weather).into_iter().map(|Missing { journey, session, overtaken }| {
        let (fate, rule) = match overtaken {
            true => (Fate::Lost, Rule::NoLoss),
            false if is_busy(ledger, session) => (Fate::Late, Rule::Limit),
            false => (Fate::Stuck, Rule::NothingStuck),
        };
        let detail = format!("never reached {} at {}, though nothing went wrong", session.name(), session.node);
        violations.push(Violation::of(rule, journey, detail));
        (journey.key, fate)
    });
    each.collect()
}

/// Whether no consumer of the destination can hold up the others.
pub(super) fn keeps_pace(ledger: &Ledger<'_>, destination: &Destination) -> bool {
    ledger.sessions_of(destination).all(|session| session.consumer.is_some_and(|consumer| consumer.is_prompt()))
        && ledger.durables_of(destination).next().is_none()
}

pub(super) fn missing<'a>(ledger: &'a Ledger<'a>, weather: &Weather<'_>) -> Vec<Missing<'a>> {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for journey in ledger.journeys.values().filter(|journey| !journey.is_queued() && journey.key.message.attempt == 0) {
        streams.entry((order::stream(ledger, journey), journey.key.firing)).or_default().push(journey);
    }
    let mut missing = Vec::new();
    for journeys in streams.into_values() {
        let Journey { producer, origin, ref destination, .. } = *journeys[0];
        if ledger.plan.is_oversized(producer.size.0) {
            continue;
        }
        let reached = ledger.plan.reach(origin, destination, |_, _| true);
        // Where no subscriber holds the others up, a copy is due long before the run ends.
        let bytes = producer.size.0 * u64::from(producer.count) * u64::from(producer.firings());
        let patience = keeps_pace(ledger, destination).then(|| IDLE + ledger.plan.crossing_time(bytes));
        for session in ledger.sessions_of(destination).filter(|session| reached.contains(session.node)) {
            let Some(subscribed) = session.subscribed else { continue };
            let quick = subscribed - session.life.start < QUICK_RECEIPT;
            let known = if quick { subscribed } else { subscribed + weather.lag };
            let mut next_arrival = None;
            for &journey in journeys.iter().rev().filter(|journey| journey.sent > known && session.selects(journey)) {
                if let Some(at) = arrival(ledger, journey, session) {
                    // A schedule and a resend have an order of their own.
                    let in_order = producer.schedule.is_none() && producer.resend.is_none();
                    next_arrival = Some(at).filter(|_| in_order);
                    continue;
                }
                let Some(confirmed) = journey.confirmed else { continue };
                let due = confirmed + producer.delay_of(journey.key.firing);
                let overdue = patience.map(|it| due + it).filter(|&at| at < ledger.end.min(session.life.end));
                let last_chance = takes_messages(ledger, session).then_some(ledger.end);
                let Some(horizon) = [next_arrival, overdue, last_chance].into_iter().flatten().min() else { continue };
                let excused = ledger.may_have_expired(journey, horizon)
                    || (producer.schedule.is_some() && ledger.met_a_clock_change(journey, horizon))
                    || may_have_been_dropped(ledger, journey, session, horizon);
                if !excused && weather.is_calm(&(journey.sent..horizon)) && knowledge::is_fed(ledger, weather, journey)
                {
                    missing.push(Missing { journey, session, overtaken: next_arrival.is_some() });
                }
            }
        }
    }
    missing.sort_by_key(|missing| missing.journey.sent);
    missing
}

/// When the session first had the message, or a resend of it.
pub(super) fn arrival(ledger: &Ledger<'_>, journey: &Journey<'_>, session: &Session<'_>) -> Option<Duration> {
    let at = |journey: &Journey<'_>| journey.deliveries.iter().find(|it| it.session == session.id).map(|it| it.at);
    at(journey).or_else(|| ledger.twins_of(journey).find_map(at))
}

/// Whether the topic's policy for slow subscribers may have applied: this one was too far behind, or memory was full.
fn may_have_been_dropped(ledger: &Ledger<'_>, journey: &Journey<'_>, session: &Session<'_>, until: Duration) -> bool {
    let policy = ledger.plan.topology.policies.of(&journey.destination);
    let (SlowSubscribers::Drop(limit) | SlowSubscribers::Disconnect(limit)) = policy.slow_subscribers else {
        return false;
    };
    let sent =
        || ledger.journeys.values().filter(|other| other.destination == journey.destination && other.sent <= until);
    let pending = sent().filter(|other| arrival(ledger, other, session).is_none_or(|at| at >= journey.sent));
    let memory = policy.memory_limit.unwrap_or(ledger.plan.topology.nodes[session.node].limits.memory / 2);
    pending.count() as u64 > limit || sent().map(|other| other.producer.size.0 + HEAD_BYTES).sum::<u64>() >= memory
}
