//! G3 for producers: one may be kept waiting only by a backlog, or by a fault that never ends.

use std::collections::BTreeSet;

use super::fate::{IDLE, takes_messages};
use super::{Fate, Rule, Violation, memory};
use crate::message::Destination;
use crate::sim::history::Clock;
use crate::sim::ledger::{JourneyKey, Ledger};
use crate::sim::scenario::Effect;
use crate::topology::SlowSubscribers;

pub(super) fn check(ledger: &Ledger<'_>, fates: &[(JourneyKey, Fate)], violations: &mut Vec<Violation>) {
    let scenario = &ledger.plan.scenario;
    if scenario.faults.iter().any(|fault| fault.lasts.is_none() && !matches!(fault.effect, Effect::Skew(_))) {
        return;
    }
    let waiting = fates.iter().filter(|(_, fate)| *fate == Fate::Waiting);
    let backlogs: BTreeSet<_> = waiting.map(|(key, _)| &ledger.journeys[key].destination).collect();
    let is_held_up = |destination: &Destination| {
        let mut present = ledger.sessions_of(destination).filter(|session| session.life.end >= ledger.end);
        let waits = ledger.plan.topology.policies.of(destination).slow_subscribers == SlowSubscribers::Wait;
        backlogs.contains(destination) || (waits && present.any(|session| !takes_messages(ledger, session)))
    };
    for (index, producer) in scenario.producers.iter().enumerate().filter(|(index, _)| !ledger.finished.contains(index))
    {
        let own = || ledger.journeys.values().filter(|journey| journey.key.message.producer == index);
        let destinations: BTreeSet<_> = own().map(|journey| &journey.destination).chain(producer.addresses()).collect();
        if destinations.into_iter().any(is_held_up) || memory::crowded_node(ledger, ledger.end).is_some() {
            continue;
        }
        let last = own().next_back();
        let (rule, state) = match last {
            Some(last) if last.sent + producer.every.0 + IDLE >= ledger.end => (Rule::Limit, "sending; raise `limit`"),
            _ => (Rule::NothingStuck, "waiting, for no backlog that it could see"),
        };
        let detail = format!("at {}, {} was still {state}", Clock(ledger.end), producer.name);
        violations.push(Violation { rule, message: last.map(|journey| journey.key), detail });
    }
}
