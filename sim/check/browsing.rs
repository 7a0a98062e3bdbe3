//! A browser is shown what waits on its node, once, and nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use super::duplicates::{was_revived, was_sent_again};
use super::fate::IDLE;
use super::routes::Path;
use super::tally::Findings;
use super::weather::Weather;
use super::{Excuse, Rule, Violation};
use crate::sim::history::Clock;
use crate::sim::ledger::{Journey, Ledger, Session};

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, findings: &mut Findings) {
    for browser in ledger.sessions.iter().filter(|session| session.consumer.is_some_and(|it| it.browse)) {
        let mut shown = BTreeMap::<_, usize>::new();
        browser.shown.iter().for_each(|key| *shown.entry(key).or_default() += 1);
        for journey in ledger.journeys.values() {
            let fault = match shown.get(&journey.key) {
                None if browser.browsed.is_some_and(|end| lay_still(ledger, journey, browser, end)) => "was not shown",
                None => continue,
                Some(_) if !was_there(ledger, journey, browser) => "did not wait there, and was shown",
                Some(2..) if browser.browsed.is_some_and(|end| lay_still(ledger, journey, browser, end)) => {
                    "was shown twice"
                }
                Some(_) => {
                    findings.kept(Rule::Browsing);
                    continue;
                }
            };
            findings.broken(Violation::of(
                Rule::Browsing,
                journey,
                format!("{fault} to {} at {}", browser.name(), browser.node),
            ));
        }
        let overdue = browser.life.start + IDLE + Duration::from_millis(20) * ledger.journeys.len() as u32;
        if browser.browsed.is_none() && overdue < browser.life.end {
            let is_calm = weather.is_calm(&Path::node(browser.node), &(browser.life.start..overdue));
            let detail = format!("at {}, {} had not been told that it had seen all", Clock(overdue), browser.name());
            findings.broken_unless(Excuse::Fault.when(!is_calm), Violation::general(Rule::Browsing, detail));
        }
    }
}

fn was_there(ledger: &Ledger<'_>, journey: &Journey<'_>, browser: &Session<'_>) -> bool {
    let start = browser.life.start;
    let consumed = journey.deliveries.iter().any(|delivery| delivery.acknowledged.is_some_and(|at| at < start));
    let has_double = was_sent_again(ledger, journey, browser.life.end) || was_revived(ledger, journey, start);
    browser.pattern.matches(&journey.destination)
        && browser.selects(journey)
        && journey.touched(browser.node)
        && journey.committed.is_some()
        && (!consumed || has_double)
}

/// Whether the message was sure to wait on the browser's node all the while, with no consumer to draw it away.
fn lay_still(ledger: &Ledger<'_>, journey: &Journey<'_>, browser: &Session<'_>, end: Duration) -> bool {
    let (node, span) = (browser.node, journey.sent..end);
    browser.pattern.matches(&journey.destination)
        && browser.selects(journey)
        && journey.origin == node
        && journey.confirmed.is_some_and(|at| at < browser.life.start)
        // It was found later, so it had been made, was no resend, and had not been lost.
        && journey.first_seen().is_some_and(|seen| seen > end)
        && journey.producer.schedule.is_none()
        && !ledger.may_have_expired(journey, end)
        && !ledger.forgot(node, &span)
        && ledger.sessions_of(&journey.destination).all(|session| session.life.start > end || !session.selects(journey))
}
