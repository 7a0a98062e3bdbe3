//! A reply reaches the temporary destination of its request, once, and in a calm it always does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fate::IDLE;
use super::weather::Weather;
use super::{Rule, Violation};
use crate::message::{Destination, Kind};
use crate::sim::history::{Clock, Event, MessageKey};
use crate::sim::ledger::{Delivery, Journey, Ledger};

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    let mut counts = BTreeMap::<_, usize>::new();
    for (at, event) in &ledger.history.events {
        let Event::Replied { message, astray } = *event else { continue };
        let count = counts.entry(message).or_default();
        *count += 1;
        let sent = answers(ledger, message).filter(|answer| answer.acknowledging.is_some_and(|sent| sent <= *at));
        let fault = match astray {
            true => "at another request's destination",
            false if *count > sent.count() => "more often than it had been answered",
            false => continue,
        };
        let detail = format!("got a reply at {}, {fault}", Clock(*at));
        violations.extend(ledger.copies_of(message).next().map(|it| Violation::of(Rule::Replies, it, detail)));
    }
    for request in missing(ledger, weather) {
        violations.push(Violation::of(Rule::Replies, request, "was answered, and the reply never came"));
    }
}

/// A consumer sends its reply just ahead of its acknowledgement.
fn answers<'a>(ledger: &'a Ledger<'a>, request: MessageKey) -> impl Iterator<Item = &'a Delivery<'a>> {
    let deliveries = ledger.copies_of(request).flat_map(|journey| &journey.deliveries);
    deliveries.filter(|delivery| !delivery.swept && !delivery.receipt.dead_letter)
}

/// The requests that are still owed a reply.
pub(super) fn missing<'a>(ledger: &'a Ledger<'a>, weather: &Weather<'_>) -> Vec<&'a Journey<'a>> {
    let (mut replies, mut farewells) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<Duration>>::new());
    for (at, event) in &ledger.history.events {
        match event {
            Event::Replied { message, .. } => *replies.entry(*message).or_default() += 1,
            Event::HungUp { producer } => farewells.entry(*producer).or_default().push(*at),
            _ => {}
        }
    }
    let temporary = Destination::new(Kind::TempQueue, "any").expect("a valid name");
    let lacks_reply = |request: &&Journey<'_>| {
        let message = request.key.message;
        let mut later = farewells.get(&message.producer).into_iter().flatten().filter(|&&at| at >= request.sent);
        let gone = later.next().map_or(ledger.end, |&at| at.min(ledger.end));
        let is_owed = |answer: &&Delivery<'_>| {
            let overdue = answer.acknowledged.map(|at| (at + weather.lag + IDLE).min(ledger.end));
            overdue.is_some_and(|overdue| overdue <= gone && weather.is_calm(&(request.sent..overdue)))
                && ledger.plan.connects(answer.node, request.origin, &temporary)
        };
        answers(ledger, message).filter(is_owed).count() > replies.get(&message).copied().unwrap_or(0)
    };
    let is_request = |it: &&Journey<'_>| it.producer.reply_to.is_some() && (it.key.firing, it.key.copy) == (0, 0);
    ledger.journeys.values().filter(is_request).filter(lacks_reply).collect()
}
