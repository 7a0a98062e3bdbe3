//! G6: a destination whose consumers have room keeps moving, whatever the others do.

use std::collections::BTreeMap;
use std::time::Duration;

use super::weather::Weather;
use super::{Rule, Violation, memory};
use crate::message::Destination;
use crate::sim::history::Clock;
use crate::sim::ledger::{Journey, Ledger, overlap};

/// How long a destination may stand still, beyond the network's own delay.
const PATIENCE: Duration = Duration::from_secs(3);

/// What other destinations may put ahead of a message on a link that they share.
const SHARED_BYTES: u64 = 64 << 10;

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    let mut destinations = BTreeMap::<&Destination, Vec<&Journey<'_>>>::new();
    ledger.journeys.values().for_each(|journey| destinations.entry(journey.destination()).or_default().push(journey));
    for (destination, journeys) in destinations {
        let sessions: Vec<_> = ledger.sessions_of(destination).collect();
        let largest = journeys.iter().map(|journey| journey.producer.size.0).max().unwrap_or(0);
        if !sessions.iter().all(|session| session.consumer.is_some_and(|consumer| consumer.is_prompt())) {
            continue;
        }
        let allowed = PATIENCE + ledger.plan.crossing_time(largest + SHARED_BYTES);
        let mut moved: Vec<_> = journeys.iter().flat_map(|journey| &journey.deliveries).map(|it| it.at).collect();
        moved.sort_unstable();
        for journey in
            journeys.into_iter().filter(|journey| journey.deliveries.iter().all(|it| !it.receipt.dead_letter))
        {
            let wait = journey.sent..journey.sent + allowed;
            let next = moved.get(moved.partition_point(|&at| at < wait.start));
            // One that never arrives is for the other checkers.
            if journey.deliveries.is_empty() || next.is_some_and(|&at| at <= wait.end) || wait.end >= ledger.end {
                continue;
            }
            let watched = wait.start.saturating_sub(weather.lag)..wait.end;
            let present = || sessions.iter().filter(|session| overlap(&session.life, &watched));
            let stable = present().all(|session| session.life.start <= watched.start && session.life.end > watched.end);
            let reached = ledger.plan.reach(journey.origin, destination, |_, _| true);
            let Some(session) = present().find(|session| reached.contains(session.node)) else { continue };
            if !stable || !weather.is_calm(&wait) || memory::crowded_node(ledger, wait.end).is_some() {
                continue;
            }
            let mut others = ledger.journeys.values().filter(|other| other.destination() != destination);
            let jammed = others.find(|other| other.rests().any(|rest| rest.span.contains(&wait.end)));
            let rule = if jammed.is_some() { Rule::Isolation } else { Rule::NothingStuck };
            let beside = jammed.map(|other| format!(", while {} had a backlog", other.destination()));
            let detail = format!(
                "and all else for {destination} stood still from {} to {}, though {} had room{}",
                Clock(wait.start),
                Clock(next.copied().unwrap_or(ledger.end)),
                session.name(),
                beside.unwrap_or_default(),
            );
            violations.push(Violation::of(rule, journey, detail));
            break;
        }
    }
}
