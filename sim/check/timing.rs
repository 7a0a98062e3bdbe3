//! Nothing comes before its time or after it: schedules, lifetimes, the delay of a redelivery, and `send_timeout`.

use std::time::Duration;

use super::duplicates::{has_two_homes, was_sent_again};
use super::weather::Weather;
use super::{Rule, Violation};
use crate::sim::history::Clock;
use crate::sim::ledger::{CLOCK_ERROR, Delivery, Journey, Ledger, overlap};
use crate::sim::world::DEFAULT_TICK;

/// Nodes and clients take turns, so their times differ by this much.
const TURNS: Duration = DEFAULT_TICK.saturating_mul(2);

/// Back-off stops growing here.
const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    for journey in ledger.journeys.values() {
        let faults = [
            fired_early(ledger, journey),
            journey.deliveries.iter().find_map(|delivery| outlived(ledger, weather, journey, delivery)),
            journey.deliveries.iter().find_map(|delivery| came_back_early(ledger, weather, journey, delivery)),
            mistimed_wait(ledger, weather, journey),
        ];
        violations.extend(faults.into_iter().flatten().map(|fault| Violation::of(Rule::Timing, journey, fault)));
    }
}

fn fired_early(ledger: &Ledger<'_>, journey: &Journey<'_>) -> Option<String> {
    let seen = journey.producer.schedule.and(journey.committed).and(journey.first_seen())?;
    (seen + TURNS < journey.due() && !ledger.met_a_clock_change(journey, seen))
        .then(|| format!("was seen at {}, and was not due until {}", Clock(seen), Clock(journey.due())))
}

fn outlived(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journey: &Journey<'_>,
    delivery: &Delivery<'_>,
) -> Option<String> {
    // A firing that was delayed has its whole lifetime.
    let born = journey.producer.schedule.and(journey.first_seen()).unwrap_or(journey.sent);
    let expiry = born + journey.producer.lifetime?.0;
    // A delivery waits for the disk after it has been decided.
    let mut faults = ledger.plan.scenario.faults.iter().filter(|fault| fault.effect.hinders_node(delivery.node));
    let is_late = !delivery.receipt.dead_letter
        && delivery.at > expiry + CLOCK_ERROR
        && !ledger.met_a_clock_change(journey, delivery.at)
        && !faults.any(|fault| {
            fault.effect.downs().is_none()
                && overlap(&fault.window(), &(delivery.at.saturating_sub(weather.recovery)..delivery.at))
        });
    is_late.then(|| format!("was delivered at {}, and had expired at {}", Clock(delivery.at), Clock(expiry)))
}

fn came_back_early(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journey: &Journey<'_>,
    refusal: &Delivery<'_>,
) -> Option<String> {
    let refused = refusal.refused.and(refusal.refusing).filter(|_| !ledger.is_last_refusal(journey, refusal))?;
    let policy = ledger.plan.topology.policies.of(&journey.destination).redelivery;
    let seconds = policy.delay.as_secs_f64() * policy.backoff.powf(f64::from(refusal.receipt.count - 1));
    let due = refused + Duration::from_secs_f64(seconds.min(MAX_DELAY.as_secs_f64()));
    let claim = ledger.claim_of(journey, refusal);
    let mut later = journey.deliveries.iter().filter(|it| it.serial > refusal.serial && !it.receipt.dead_letter);
    let again = later.find(|delivery| ledger.claim_of(journey, delivery) == claim)?;
    // With two copies about, this may be the other.
    let is_single = !was_sent_again(ledger, journey, again.at)
        && again.receipt.count > refusal.receipt.count
        && !has_two_homes(ledger, weather, claim, again.at);
    (again.at + TURNS < due && is_single && !ledger.restarted(refusal.node, &(refused..again.at)))
        .then(|| format!("came again at {}, and its redelivery was not due until {}", Clock(again.at), Clock(due)))
}

fn mistimed_wait(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> Option<String> {
    let (start, end) = (journey.committed?, journey.refused.or(journey.confirmed).unwrap_or(ledger.end));
    if journey.refused.is_none() && end < start + weather.lag {
        return None;
    }
    let topology = &ledger.plan.topology;
    let of = |to| topology.policies.of(to).send_timeout.or(topology.nodes[journey.origin].limits.send_timeout);
    let copies = ledger.copies_of(journey.key.message).map(|copy| &copy.destination);
    let timeouts: Vec<_> =
        copies.chain(journey.producer.schedule.iter().flat_map(|_| journey.producer.addresses())).map(of).collect();
    let waited = Clock(end - start);
    if journey.refused.is_some() {
        let is_early = timeouts.iter().all(|timeout| timeout.is_none_or(|timeout| end + TURNS < start + timeout));
        return is_early.then(|| format!("was refused after {waited}, before any `send_timeout` had passed"));
    }
    // With a wider window it may have waited unread, and with no answer its connection may have ended.
    let longest = timeouts.into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let is_watched = journey.producer.window == 1 && journey.sender.is_none() && journey.confirmed.is_some();
    (is_watched && end > start + longest + weather.lag && weather.is_calm(&(start..end)))
        .then(|| format!("waited for {waited}, beyond its `send_timeout`"))
}
