//! A transaction takes effect as a whole or not at all, and so does one send to several destinations.

use std::collections::BTreeSet;

use super::duplicates::{was_revived, was_sent_again};
use super::tally::Findings;
use super::weather::Weather;
use super::{Rule, Violation, fate};
use crate::sim::history::{Clock, MessageKey};
use crate::sim::ledger::{Journey, JourneyKey, Ledger};
use crate::sim::scenario::FOREVER;

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, findings: &mut Findings) {
    let mut in_doubt = BTreeSet::new();
    for journey in ledger.journeys.values() {
        let Some(seen) = journey.first_seen() else { continue };
        if journey.committed.is_none_or(|committed| seen < committed) {
            let detail = format!("was seen at {}, though its transaction had not been committed", Clock(seen));
            findings.broken(Violation::of(Rule::Atomicity, journey, detail));
        } else if journey.refused.is_some() {
            findings.broken(Violation::of(Rule::Atomicity, journey, "was taken in, though it was refused"));
        }
        in_doubt.extend(journey.confirmed.is_none().then_some(journey.key.message));
    }
    for commit in &ledger.commits {
        in_doubt.retain(|message| !commit.sends.contains(message));
        findings.judged(Rule::Atomicity, torn(ledger, weather, &commit.sends, &commit.acknowledgements));
    }
    for message in in_doubt {
        findings.judged(Rule::Atomicity, torn(ledger, weather, &[message], &[]));
    }
}

/// Looks for one part that took effect, and one that did not. What was confirmed is for the other checkers.
fn torn(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    sends: &[MessageKey],
    acknowledgements: &[(JourneyKey, usize)],
) -> Option<Violation> {
    // Only such a message is sure to be found, if it is there.
    let would_show = |journey: &Journey<'_>| {
        journey.is_queued()
            && journey.producer.persistent
            && journey.producer.schedule.is_none()
            && fate::excuse(ledger, weather, journey).is_none()
    };
    let sent = || sends.iter().flat_map(|&message| ledger.copies_of(message)).filter(|it| it.confirmed.is_none());
    let acknowledged = || {
        let each = acknowledgements.iter().map(|(key, index)| (&ledger.journeys[key], *index));
        let each =
            each.filter(|(journey, index)| journey.is_queued() && journey.deliveries[*index].acknowledged.is_none());
        each.map(|(journey, index)| (journey, index + 1 < journey.deliveries.len()))
    };
    let is_single = |it: &Journey<'_>| !was_sent_again(ledger, it, FOREVER) && !was_revived(ledger, it, FOREVER);

    let gone = acknowledged().find(|&(journey, came_back)| !came_back && would_show(journey));
    let done = sent().find(|journey| journey.first_seen().is_some()).or(gone.map(|(journey, _)| journey))?;
    let unsent = sent().find(|journey| journey.first_seen().is_none() && would_show(journey));
    let returned = acknowledged().find(|&(journey, came_back)| came_back && is_single(journey));
    let (undone, how) = unsent.map(|it| (it, "was not taken in")).or(returned.map(|(it, _)| (it, "came again")))?;
    Some(Violation::of(Rule::Atomicity, undone, format!("{how}, though the same write took effect on {}", done.name())))
}
