//! G5: one producer's messages reach a consumer in order, unless they were rerouted or redelivered.

use std::collections::BTreeMap;

use super::weather::Weather;
use super::{Rule, Violation};
use crate::sim::ledger::{Delivery, Hop, Journey, Ledger, overlap};

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    let mut arrivals = Vec::new();
    for journey in ledger.journeys.values() {
        let firsts = if journey.is_queued() { 1 } else { usize::MAX };
        let fresh = |delivery: &&Delivery<'_>| !delivery.receipt.redelivered && !delivery.receipt.dead_letter;
        arrivals.extend(journey.deliveries.iter().take(firsts).filter(fresh).map(|delivery| (delivery, journey)));
    }
    arrivals.sort_by_key(|(delivery, _)| delivery.serial);
    let mut latest = BTreeMap::new();
    for (delivery, journey) in arrivals {
        let hops = path(journey, delivery);
        let route: Vec<_> =
            hops.iter().map(|hop| (hop.from, hop.to, hop.targets().next().filter(|_| journey.is_queued()))).collect();
        let ahead = latest.entry((delivery.session, journey.key.producer, journey.origin, route)).or_insert(journey);
        if ahead.key <= journey.key {
            *ahead = journey;
        } else if journey.confirmed.is_some() && !may_have_been_in_doubt(ledger, weather, journey, &hops) {
            let name = ledger.sessions[delivery.session.0].name();
            let detail =
                format!("reached {name} after #{}, which was sent later and came the same way", ahead.key.number);
            violations.push(Violation::of(Rule::Order, journey, detail));
        }
    }
}

/// The hops that brought the message to this delivery.
fn path<'a>(journey: &'a Journey<'a>, delivery: &Delivery<'_>) -> Vec<&'a Hop<'a>> {
    let toward = |hop: &Hop<'_>| journey.is_queued() || hop.targets().any(|target| target == delivery.node);
    journey.hops.iter().filter(|hop| hop.at <= delivery.at && toward(hop)).collect()
}

/// A message is bound to a connection before it is written, so one that breaks may hold back messages that the wire
/// never showed. They are let go, behind later ones, when the peer has answered for the connection.
fn may_have_been_in_doubt(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journey: &Journey<'_>,
    hops: &[&Hop<'_>],
) -> bool {
    hops.iter().any(|hop| !hop.acknowledged)
        || journey.rests().any(|rest| {
            let wanted = |before| {
                let mut sessions = ledger.sessions_of(journey.destination());
                sessions.any(|session| session.node != rest.node && session.life.start <= before)
            };
            weather.breaks(rest.node).iter().any(|span| overlap(span, &rest.span) && wanted(span.end))
        })
}
