//! G3 for producers: one may be kept waiting only by a backlog, or by a fault of its own node that never ends.

use std::collections::BTreeSet;

use super::fate::{IDLE, takes_messages};
use super::routes::Path;
use super::tally::Findings;
use super::usage::Usage;
use super::weather::Weather;
use super::{Excuse, Fate, Rule, Violation};
use crate::message::Destination;
use crate::sim::history::Clock;
use crate::sim::ledger::Ledger;
use crate::sim::scenario::whereabouts;
use crate::topology::SlowSubscribers;

/// Call once every message has its fate.
pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, usage: &Usage<'_>, findings: &mut Findings) {
    let waiting =
        findings.fates.iter().filter(|(_, fate)| *fate == Fate::Waiting).map(|(key, _)| &ledger.journeys[key]);
    let backlogs: BTreeSet<_> = waiting.filter(|it| it.confirmed.is_some()).map(|it| &it.destination).collect();
    let is_held_up = |destination: &Destination| {
        let mut present = ledger.sessions_of(destination).filter(|session| session.life.end >= ledger.end);
        let waits = ledger.plan.topology.policies.of(destination).slow_subscribers == SlowSubscribers::Wait;
        backlogs.contains(destination) || (waits && present.any(|session| !takes_messages(ledger, session)))
    };
    for (index, producer) in ledger.plan.scenario.producers.iter().enumerate() {
        if ledger.finished.contains(&index) {
            findings.kept(Rule::NothingStuck);
            continue;
        }
        let own = || ledger.journeys.values().filter(|journey| journey.key.message.producer == index);
        let destinations: BTreeSet<_> = own().map(|journey| &journey.destination).chain(producer.addresses()).collect();
        let (node, last) = (whereabouts(&producer.node, &producer.moves, ledger.end).0, own().next_back());
        let lately = ledger.end.saturating_sub(weather.lag)..ledger.end;
        let excuse = Excuse::Fault.when(weather.is_hindered_for_good(&Path::node(node))).or_else(|| {
            let is_stopped = last.is_some_and(|last| usage.stops_producer(last, &lately));
            Excuse::Limit.when(is_stopped || destinations.into_iter().any(is_held_up))
        });
        let (rule, state) = match last {
            Some(last) if last.sent + producer.every.0 + IDLE >= ledger.end => (Rule::Limit, "sending; raise `limit`"),
            _ => (Rule::NothingStuck, "waiting, for no backlog that it could see"),
        };
        let detail = format!("at {}, {} was still {state}", Clock(ledger.end), producer.name);
        findings.broken_unless(excuse, Violation { rule, message: last.map(|journey| journey.key), detail });
    }
}
