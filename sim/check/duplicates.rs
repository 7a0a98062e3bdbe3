//! G2: a queue message is with one consumer at a time, and a topic message reaches each subscription once.

use super::{Rule, Violation};
use crate::sim::history::{Clock, StoreFate};
use crate::sim::ledger::{Delivery, Journey, Ledger};

pub(super) fn check(ledger: &Ledger<'_>, violations: &mut Vec<Violation>) {
    for journey in ledger.journeys.values() {
        // Those who sent to a store that is gone cannot know what it passed on, and send again.
        let replaced = |at| {
            let mut outages =
                ledger.outages.iter().filter(|outage| outage.store != StoreFate::Kept && outage.span.start <= at);
            outages.any(|outage| journey.hops.iter().any(|hop| hop.to == outage.node && hop.at <= outage.span.end))
        };
        // An older copy of a store has no way to know that what it holds has been consumed since.
        let revived = |at| {
            let mut outages = ledger.outages.iter().filter(|outage| outage.store == StoreFate::Restored);
            outages.any(|outage| journey.touched(outage.node) && (journey.sent..=at).contains(&outage.span.start))
        };
        for (index, repeat) in journey.deliveries.iter().enumerate().filter(|(_, repeat)| !revived(repeat.at)) {
            let earlier = journey.deliveries[..index].iter();
            let mut rivals = earlier.filter(|first| journey.is_queued() || first.session == repeat.session);
            let fault = rivals.find_map(|first| match replaced(repeat.at) {
                true if first.receipt.redelivered || repeat.receipt.redelivered => None,
                true => Some("after a store was replaced, and neither copy was flagged redelivered".to_owned()),
                false => fault(ledger, journey, first, repeat),
            });
            if let Some(fault) = fault {
                let name = ledger.sessions[repeat.session.0].name();
                let detail = format!("was delivered again at {}, to {name}, {fault}", Clock(repeat.at));
                violations.push(Violation::of(Rule::NoDuplicate, journey, detail));
            }
        }
    }
}

fn fault(ledger: &Ledger<'_>, journey: &Journey<'_>, first: &Delivery<'_>, repeat: &Delivery<'_>) -> Option<String> {
    let holder = &ledger.sessions[first.session.0];
    if !journey.is_queued() {
        Some("on the same subscription".to_owned())
    } else if first.acknowledged.is_some() {
        Some(format!("though the acknowledgement of {} was confirmed", holder.name()))
    } else if holder.life.end > repeat.at {
        Some(format!("while {} still held it", holder.name()))
    } else if !repeat.receipt.redelivered {
        Some("without the redelivered flag".to_owned())
    } else {
        None
    }
}
