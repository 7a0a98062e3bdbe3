//! While a queue's consumers stay the same, in a calm, the eldest exclusive one gets all that it selects, and a group
//! keeps to one consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::routes::Path;
use super::tally::Findings;
use super::weather::Weather;
use super::{Excuse, Rule, Violation};
use crate::sim::history::Clock;
use crate::sim::ledger::{Delivery, Journey, Ledger, Session, overlap};
use crate::sim::scenario::Consumer;

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, findings: &mut Findings) {
    for (destination, journeys) in ledger.by_destination().into_iter().filter(|(_, all)| all[0].is_queued()) {
        let sessions: Vec<_> = ledger.sessions_of(destination).collect();
        let any = |test: fn(&Consumer) -> bool| sessions.iter().any(|session| session.consumer.is_some_and(test));
        let (has_exclusive, has_selector) = (any(|it| it.exclusive), any(|it| it.selector.is_some()));
        if !has_exclusive && journeys.iter().all(|journey| journey.producer.groups.is_empty()) {
            continue;
        }
        let reaches = |from: &Session<'_>, to: &Session<'_>| ledger.plan.connects(from.node, to.node, destination);
        // Each consumer's node decides by what it has heard of the others.
        let nodes: BTreeSet<_> = sessions.iter().map(|session| session.node).collect();
        let pairs = nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from, to)));
        let path: Path = pairs.map(|(from, to)| weather.routes.of(destination, from, to)).collect();
        let mut deliveries: Vec<_> =
            journeys.iter().flat_map(|&it| it.deliveries.iter().map(move |one| (it, one))).collect();
        deliveries.retain(|(_, delivery)| !delivery.swept && !delivery.receipt.dead_letter);
        deliveries.sort_by_key(|(_, delivery)| delivery.serial);
        let mut previous = BTreeMap::<_, (&Journey<'_>, &Delivery<'_>)>::new();
        for (journey, delivery) in deliveries {
            let taker = &ledger.sessions[delivery.session.0];
            let since = |time: Duration| time.saturating_sub(weather.lag)..delivery.at;
            let outranks = |rival: &&&Session<'_>| {
                is_elder(weather, &path, rival, taker) && rival.selects(journey) && reaches(taker, rival)
            };
            let excuse = |span: Range<Duration>| {
                let has_changed = Excuse::ConsumersChanged.when(!is_stable(&sessions, &span));
                Excuse::Fault.when(!weather.is_calm(&path, &span)).or(has_changed)
            };
            let mut present = sessions.iter().filter(|session| session.life.contains(&delivery.at));
            if let Some(elder) = present.find(outranks) {
                let detail = format!("went to {}, past the exclusive consumer {}", taker.name(), elder.name());
                findings.broken_unless(excuse(since(delivery.at)), Violation::of(Rule::Ownership, journey, detail));
                continue;
            }

            // Selectors may rightly split a group, and so may one exclusive consumer's coming after another.
            let group = journey.producer.group_of(journey.number());
            let is_exclusive = taker.consumer.is_some_and(|consumer| consumer.exclusive);
            if has_selector || (group.is_none() && !is_exclusive) {
                continue;
            }
            let share = if is_exclusive { None } else { group };
            let Some((earlier, first)) = previous.insert(share, (journey, delivery)) else { continue };
            let owner = &ledger.sessions[first.session.0];
            if owner.id == taker.id {
                findings.kept(Rule::Ownership);
            } else {
                let is_apart = Excuse::NoRoute.when(!reaches(owner, taker) || !reaches(taker, owner));
                let (name, other, at) = (taker.name(), owner.name(), Clock(first.at));
                let detail = format!("went to {name}, though {other} was there and got {} at {at}", earlier.name());
                let excuse = is_apart.or_else(|| excuse(since(first.at)));
                findings.broken_unless(excuse, Violation::of(Rule::Ownership, journey, detail));
            }
        }
    }
}

/// Whether `rival` is exclusive, and `other` is not or had heard of it before it came.
fn is_elder(weather: &Weather<'_>, path: &Path, rival: &Session<'_>, other: &Session<'_>) -> bool {
    let is_exclusive = |session: &Session<'_>| session.consumer.is_some_and(|consumer| consumer.exclusive);
    let heard = other.life.start.saturating_sub(weather.lag)..other.life.start;
    is_exclusive(rival) && (!is_exclusive(other) || (rival.life.start < heard.start && weather.is_calm(path, &heard)))
}

/// Whether no consumer came or went.
fn is_stable(sessions: &[&Session<'_>], span: &Range<Duration>) -> bool {
    let mut present = sessions.iter().filter(|session| overlap(&session.life, span));
    present.all(|session| session.life.start <= span.start && session.life.end > span.end)
}
