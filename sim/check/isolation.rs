//! G6: a destination whose consumers have room keeps moving, whatever the others do.

use std::time::Duration;

use super::copies::keeps_pace;
use super::weather::Weather;
use super::{Rule, Violation, memory};
use crate::sim::history::Clock;
use crate::sim::ledger::{Journey, Ledger, overlap};

/// How long a destination may stand still, beyond the network's own delay.
const PATIENCE: Duration = Duration::from_secs(3);

/// What other destinations may put ahead of a message on a link that they share.
const SHARED_BYTES: u64 = 64 << 10;

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    for (destination, journeys) in ledger.by_destination() {
        let sessions: Vec<_> = ledger.sessions_of(destination).collect();
        let largest = journeys.iter().map(|journey| journey.producer.size.0).max().unwrap_or(0);
        if !keeps_pace(ledger, destination) {
            continue;
        }
        let allowed = PATIENCE + ledger.plan.crossing_time(largest + SHARED_BYTES);
        let mut moved: Vec<_> = journeys.iter().flat_map(|journey| &journey.deliveries).map(|it| it.at).collect();
        moved.sort_unstable();
        let is_picky = sessions.iter().any(|session| session.consumer.is_some_and(|it| it.selector.is_some()));
        // A repeating job waits, unseen, for room that what nobody selects may have taken.
        let policy = ledger.plan.topology.policies.of(destination);
        let may_fill = is_picky && policy.memory_limit.or(policy.store_limit).is_some();
        let is_watched = |it: &&Journey<'_>| !(it.is_dead() || (may_fill && it.producer.schedule.is_some()));
        for journey in journeys.into_iter().filter(is_watched) {
            // A send may have to wait for another of its destinations, or behind what nobody selects.
            let may_wait = is_picky || journey.sender.is_some() || ledger.copies_of(journey.key.message).count() > 1;
            let admitted = if may_wait { journey.confirmed } else { journey.committed };
            let Some(start) = admitted.map(|at| at + journey.producer.delay_of(journey.key.firing)) else { continue };
            let wait = start..start + allowed;
            let next = moved.get(moved.partition_point(|&at| at < wait.start));
            // One that never arrives is for the other checkers.
            if journey.deliveries.iter().all(|it| it.at < start)
                || next.is_some_and(|&at| at <= wait.end)
                || wait.end >= ledger.end
            {
                continue;
            }
            let watched = wait.start.saturating_sub(weather.lag)..wait.end;
            let present = || sessions.iter().filter(|session| overlap(&session.life, &watched));
            let stable = present().all(|session| session.life.start <= watched.start && session.life.end > watched.end);
            let reached = ledger.plan.reach(journey.origin, destination, |_, _| true);
            let Some(session) = present().find(|it| reached.contains(it.node) && it.selects(journey)) else { continue };
            let is_timely = journey.producer.schedule.is_none() || !ledger.met_a_clock_change(journey, wait.end);
            if !stable
                || !is_timely
                || !weather.is_calm(&(journey.sent..wait.end))
                || memory::crowded_node(ledger, wait.end).is_some()
            {
                continue;
            }
            let mut others = ledger.journeys.values().filter(|other| other.destination != *destination);
            let jammed = others.find(|other| other.rests().any(|rest| rest.span.contains(&wait.end)));
            let rule = if jammed.is_some() { Rule::Isolation } else { Rule::NothingStuck };
            let beside = jammed.map(|other| format!(", while {} had a backlog", other.destination));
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
