//! What a node must have heard of by when. A message is owed only to the subscriptions that its origin knew.

use std::collections::BTreeSet;
use std::time::Duration;

use super::weather::Weather;
use crate::identity::NodeName;
use crate::sim::history::StoreFate;
use crate::sim::ledger::{Journey, Ledger, Session};
use crate::sim::scenario::FOREVER;

/// A subscription that was confirmed sooner than its two-second time-out is known on every reachable node.
pub(super) const QUICK_RECEIPT: Duration = Duration::from_millis(1900);

/// Whether `node` had stored by `time` that this session made a durable subscription or a virtual topic's queue.
pub(super) fn knew(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    node: &NodeName,
    session: &Session<'_>,
    time: Duration,
) -> bool {
    let Some(subscribed) = session.subscribed else { return false };
    let announced =
        subscribed - session.life.start < QUICK_RECEIPT && weather.is_calm(&(session.life.start..subscribed));
    let told = if announced || node == session.node { subscribed } else { weather.settled(subscribed, weather.lag) };
    let wipes = ledger.outages.iter().filter(|outage| outage.node == node && outage.store != StoreFate::Kept);
    let told_again =
        wipes.filter(|outage| outage.span.start <= time).map(|it| weather.settled(it.span.end, weather.lag));
    told_again.fold(told, Duration::max) < time && !ledger.forgot(session.node, &(session.life.start..time))
}

/// Whether the copy is one that its origin had to make. That is in doubt only beyond a virtual topic.
pub(super) fn is_fed(ledger: &Ledger<'_>, weather: &Weather<'_>, journey: &Journey<'_>) -> bool {
    let Some(queue) = &journey.through else { return true };
    // It is routed when it is taken in, or when it fires.
    let routed =
        journey.sent..if journey.producer.schedule.is_some() { FOREVER } else { journey.confirmed.unwrap_or(FOREVER) };
    ledger.plan.topology.policies.of(queue).remove_after.is_none()
        && ledger.sessions_of(queue).any(|session| {
            knew(ledger, weather, journey.origin, session, journey.sent)
                && !ledger.forgot(session.node, &routed)
                && ledger.plan.connects(journey.origin, session.node, queue)
        })
}

/// The nodes that may have made the consumer's durable subscription by `time`, not knowing that it existed.
pub(super) fn homes<'a>(
    ledger: &Ledger<'a>,
    weather: &Weather<'_>,
    index: usize,
    time: Duration,
) -> BTreeSet<&'a NodeName> {
    let sessions = || ledger.sessions.iter().filter(|session| session.durable == Some(index));
    let founders = sessions().filter(|session| {
        session.life.start <= time
            && !sessions().any(|earlier| knew(ledger, weather, session.node, earlier, session.life.start))
    });
    founders.map(|session| session.node).collect()
}

/// Whether a node that the consumer's durable subscription has been used on lost its store within the run.
pub(super) fn may_be_forgotten(ledger: &Ledger<'_>, index: usize) -> bool {
    let mut sessions = ledger.sessions.iter().filter(|it| it.durable == Some(index) && it.consumer.is_some());
    sessions.any(|session| ledger.forgot(session.node, &(session.life.start..FOREVER)))
}

/// When the consumer's durable subscription was deleted for good.
pub(super) fn deletion(ledger: &Ledger<'_>, index: usize) -> Option<Duration> {
    let mut sessions = ledger.sessions.iter().filter(|session| session.durable == Some(index));
    sessions.find_map(|session| session.unsubscribed).filter(|_| !may_be_forgotten(ledger, index))
}
