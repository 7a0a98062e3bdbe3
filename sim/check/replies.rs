//! A reply reaches the temporary destination of its request, once, and in a calm it always does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fate::IDLE;
use super::routes::Path;
use super::tally::Findings;
use super::weather::Weather;
use super::{Excuse, Rule, Violation};
use crate::message::{Destination, Kind};
use crate::sim::history::{Clock, Event, MessageKey};
use crate::sim::ledger::{Delivery, Journey, Ledger};

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, findings: &mut Findings) {
    let mut counts = BTreeMap::<_, usize>::new();
    for (at, event) in &ledger.history.events {
        let Event::Replied { message, astray } = *event else { continue };
        let count = counts.entry(message).or_default();
        *count += 1;
        let sent = answers(ledger, message).filter(|answer| answer.acknowledging.is_some_and(|sent| sent <= *at));
        let fault = match astray {
            true => "at another request's destination",
            false if *count > sent.count() => "more often than it had been answered",
            false => {
                findings.kept(Rule::Replies);
                continue;
            }
        };
        let detail = format!("got a reply at {}, {fault}", Clock(*at));
        findings
            .judged(Rule::Replies, ledger.copies_of(message).next().map(|it| Violation::of(Rule::Replies, it, detail)));
    }
    for (request, excuse) in missing(ledger, weather) {
        findings.broken_unless(excuse, Violation::of(Rule::Replies, request, "was answered, and the reply never came"));
    }
}

/// Whether every reply that is owed has come.
pub(super) fn are_complete(ledger: &Ledger<'_>, weather: &Weather<'_>) -> bool {
    missing(ledger, weather).iter().all(|(_, excuse)| excuse.is_some())
}

/// A consumer sends its reply just ahead of its acknowledgement.
fn answers<'a>(ledger: &'a Ledger<'a>, request: MessageKey) -> impl Iterator<Item = &'a Delivery<'a>> {
    let deliveries = ledger.copies_of(request).flat_map(|journey| &journey.deliveries);
    deliveries.filter(|delivery| !delivery.swept && !delivery.receipt.dead_letter)
}

/// The requests that have had fewer replies than answers, each with its excuse.
fn missing<'a>(ledger: &'a Ledger<'a>, weather: &Weather<'_>) -> Vec<(&'a Journey<'a>, Option<Excuse>)> {
    let (mut replies, mut farewells) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<Duration>>::new());
    for (at, event) in &ledger.history.events {
        match event {
            Event::Replied { message, .. } => *replies.entry(*message).or_default() += 1,
            Event::HungUp { producer } => farewells.entry(*producer).or_default().push(*at),
            _ => {}
        }
    }
    let temporary = Destination::new(Kind::TempQueue, "any").expect("a valid name");
    let lacks_reply = |request: &'a Journey<'a>| {
        let message = request.key.message;
        let mut later = farewells.get(&message.producer).into_iter().flatten().filter(|&&at| at >= request.sent);
        let gone = later.next().map_or(ledger.end, |&at| at.min(ledger.end));
        let excuse = |(answer, at): (&Delivery<'_>, Duration)| {
            let overdue = (at + weather.lag + IDLE).min(ledger.end);
            // A reply takes the links whose filters let its request through.
            let asked = || ledger.copies_of(message).map(|copy| &copy.destination);
            let path: Path =
                asked().chain([&temporary]).map(|it| weather.routes.of(it, answer.node, request.origin)).collect();
            Excuse::NoRoute
                .when(!asked().any(|name| ledger.plan.connects(answer.node, request.origin, name)))
                .or(Excuse::Fault.when(!weather.is_calm(&path, &(request.sent..overdue))))
                .or(Excuse::NoConsumer.when(overdue > gone))
        };
        let sent = || answers(ledger, message).filter_map(|answer| Some((answer, answer.acknowledged?)));
        let lacking = sent().count().saturating_sub(replies.get(&message).copied().unwrap_or(0));
        // Each reply that is lacking needs an excuse of its own.
        (lacking > 0).then(|| (request, sent().filter_map(excuse).nth(lacking - 1)))
    };
    let is_request = |it: &&Journey<'_>| it.producer.reply_to.is_some() && (it.key.firing, it.key.copy) == (0, 0);
    ledger.journeys.values().filter(is_request).filter_map(lacks_reply).collect()
}
