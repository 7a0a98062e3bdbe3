//! Works out what each node must have known at a given time. A message is owed only to the subscriptions that its
//! origin knew of.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use super::Excuse;
use super::disturbances::Disturbances;
use crate::base::identity::NodeName;
use crate::message::Destination;
use crate::sim::event_log::StoreFate;
use crate::sim::index::{ConsumerSession, IndexedRun, Journey};
use crate::sim::scenario::{Effect, FOREVER};

/// A node confirms a subscription when every reachable node knows it, or else after two seconds. A receipt that comes
/// sooner than this therefore proves that they know it.
const QUICK_RECEIPT: Duration = Duration::from_millis(1900);

/// A node looks for abandoned subscriptions and unused queues more often than this.
const CLEANUP: Duration = Duration::from_secs(2);

/// The time from which `node` certainly knew of the session.
pub(super) fn known_at(disturbances: &Disturbances<'_>, node: &NodeName, session: &ConsumerSession<'_>) -> Duration {
    let Some(subscribed) = session.subscribed else { return FOREVER };
    let is_announced = || {
        subscribed - session.life.start < QUICK_RECEIPT
            && disturbances.is_calm(&disturbances.routes.control(session.node, node), &(session.life.start..subscribed))
    };
    if node == session.node || is_announced() { subscribed } else { disturbances.heard(session.node, subscribed, node) }
}

/// Whether `node` had stored, by `time`, the durable subscription or virtual topic's queue that this session created.
pub(super) fn had_heard(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    node: &NodeName,
    session: &ConsumerSession<'_>,
    time: Duration,
) -> bool {
    let mut outages = run.outages.iter().filter(|outage| outage.node == node && outage.is_on_another_store);
    known_at(disturbances, node, session) < time
        && outages.all(|outage| {
            // A retired node that rejoins learns of its old subscriptions from its heir, which may be any neighbour.
            let is_retired = node == session.node && outage.store == StoreFate::Kept;
            let path = || {
                if is_retired {
                    disturbances.routes.whole_mesh()
                } else {
                    disturbances.routes.control(session.node, node)
                }
            };
            outage.span.start > time
                || (node == session.node && outage.span.end <= session.life.start)
                || disturbances.settled(&path(), outage.span.end, disturbances.lag) < time
        })
}

/// The outage in which the session's node lost the subscription or queue that the session created, if any.
pub(super) fn loss(run: &IndexedRun<'_>, session: &ConsumerSession<'_>) -> Option<Range<Duration>> {
    let mut later = run.outages.iter().filter(|it| it.node == session.node && it.span.start >= session.life.start);
    later.find(|outage| outage.loses(session.subscribed.unwrap_or(FOREVER))).map(|outage| outage.span.clone())
}

/// Whether `node` knew of the session's subscription at `time`, and had no reason to believe it gone.
fn knew(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    node: &NodeName,
    session: &ConsumerSession<'_>,
    time: Duration,
) -> bool {
    let mut absences = run.absences_of_store(session.node).filter(|span| span.start >= session.life.start);
    had_heard(run, disturbances, node, session, time)
        && loss(run, session).is_none_or(|outage| outage.start > time)
        && absences.all(|span| time < span.start || disturbances.heard(session.node, span.end, node) < time)
}

/// Whether `node` still made copies for the session's subscription at `time`. It keeps doing so after the session's
/// node comes back with another store, unless that store is in memory.
pub(super) fn remembers(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    node: &NodeName,
    session: &ConsumerSession<'_>,
    time: Duration,
) -> bool {
    let mut outages = run.outages.iter().filter(|it| it.node == session.node && it.store != StoreFate::Kept);
    let change = outages.find(|outage| (session.life.start..=time).contains(&outage.span.start));
    knew(run, disturbances, node, session, time)
        || change.is_some_and(|change| {
            node != session.node
                && !run.plan.is_volatile(session.node)
                && had_heard(run, disturbances, node, session, change.span.start)
                && !run.changed_store(node, &(change.span.start..time))
        })
}

/// Whether `remove_after` may have deleted, by `time`, the subscription or queue that the session used.
pub(super) fn may_be_removed(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    session: &ConsumerSession<'_>,
    queue: &Destination,
    time: Duration,
) -> bool {
    let Some(limit) = run.plan.topology.policies.of(queue).remove_after else { return false };
    let users: Vec<_> = match session.durable {
        Some(index) => run.sessions_of_durable(index).collect(),
        None => run.sessions_of(queue).collect(),
    };
    let homes = users.iter().filter(|user| session.durable.is_some() || user.id == session.id);
    let homes: BTreeSet<_> = homes.filter(|user| user.life.start <= time).map(|user| user.node).collect();
    homes.into_iter().any(|home| {
        let skews = run.plan.scenario.faults.iter().filter_map(|fault| match &fault.effect {
            Effect::Skew(skew) if *skew.node == *home => Some(Duration::from_millis(skew.by.0.unsigned_abs())),
            _ => None,
        });
        // A node stores the time of last use with a precision of a twentieth of the limit.
        let least = limit.saturating_sub(limit / 20 + CLEANUP + skews.sum::<Duration>());
        let mut times_in_use: Vec<_> =
            users.iter().flat_map(|user| times_in_use(run, disturbances, home, user, queue)).collect();
        times_in_use.sort_by_key(|period| period.start);
        let first = users.iter().filter(|user| user.node == home).map(|user| user.life.start).min();
        let mut away_since = first.expect("a keeper has had a session");
        times_in_use.into_iter().chain([FOREVER..FOREVER]).any(|period| {
            let (start, end) = (away_since, period.start.min(time));
            away_since = away_since.max(period.end);
            end > session.life.start && end > start && end - start >= least
        })
    })
}

/// The periods in which `home` certainly saw the session as a consumer of the queue.
fn times_in_use(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    home: &NodeName,
    session: &ConsumerSession<'_>,
    queue: &Destination,
) -> Vec<Range<Duration>> {
    let Some(subscribed) = session.subscribed.filter(|_| run.plan.connects(home, session.node, queue)) else {
        return Vec::new();
    };
    if home == session.node {
        return vec![session.life.clone()];
    }
    let (mut times_in_use, mut start) = (Vec::new(), subscribed + disturbances.lag);
    let windows = disturbances.windows(&disturbances.routes.of(queue, home, session.node));
    for window in windows.into_iter().chain([FOREVER..FOREVER]) {
        times_in_use.push(start + CLEANUP..window.start.min(session.life.end));
        start = start.max(window.end);
    }
    times_in_use.retain(|period| !period.is_empty());
    times_in_use
}

/// Why the origin may not have copied the message from a virtual topic to this queue. Returns `None` if it had to, or
/// if no virtual topic is involved.
pub(super) fn virtual_topic_excuse(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    journey: &Journey<'_>,
) -> Option<Excuse> {
    let queue = journey.through.as_ref()?;
    let routed = run.routed_by(journey);
    let mut excuse = Excuse::UnknownSubscription;
    // Such a copy is made only while its origin sees both that consumer and another queue of its group.
    if run.plan.is_wildcards_own(queue) {
        return Some(excuse);
    }
    for session in run.sessions_of(queue).filter(|it| had_heard(run, disturbances, journey.origin, it, journey.sent)) {
        excuse = if !run.plan.connects(journey.origin, session.node, queue) {
            Excuse::NoRoute
        } else if may_be_removed(run, disturbances, session, queue, routed) {
            Excuse::EndedSubscription
        } else if may_be_lost_by_heir(run, &[session]) {
            Excuse::WipedStore
        } else if remembers_throughout(run, disturbances, session, journey) {
            return None;
        } else if loss(run, session).is_some_and(|outage| outage.start <= routed) {
            Excuse::WipedStore
        } else {
            Excuse::UnknownSubscription
        };
    }
    Some(excuse)
}

/// Whether [`remembers`] holds for the origin from the send until the message was routed.
pub(super) fn remembers_throughout(
    run: &IndexedRun<'_>,
    disturbances: &Disturbances<'_>,
    session: &ConsumerSession<'_>,
    journey: &Journey<'_>,
) -> bool {
    let routed = run.routed_by(journey);
    [journey.sent, routed].iter().all(|&time| remembers(run, disturbances, journey.origin, session, time))
        && !(journey.producer.schedule.is_some() && run.changed_store(journey.origin, &(journey.sent..routed)))
}

/// Whether the links let `node` read the session's durable subscription. If not, the same name means a separate
/// subscription on `node`.
fn reads(run: &IndexedRun<'_>, node: &NodeName, session: &ConsumerSession<'_>) -> bool {
    run.plan.connects(session.node, node, &session.pattern.subscription(""))
}

/// The sessions that may have created the consumer's durable subscription by `time`, because their node knew of no
/// existing one.
pub(super) fn creators<'a>(
    run: &'a IndexedRun<'a>,
    disturbances: &Disturbances<'_>,
    index: usize,
    time: Duration,
) -> Vec<&'a ConsumerSession<'a>> {
    let sessions = || run.sessions.iter().filter(|it| it.durable == Some(index) && it.life.start <= time);
    let mut creators = Vec::<&ConsumerSession<'_>>::new();
    for session in sessions() {
        let start = session.life.start;
        // An earlier session does not prove that the subscription exists if the home that it used has been lost.
        let is_intact = |earlier: &ConsumerSession<'_>| {
            let mut homes = creators.iter().filter(|creator| creator.id <= earlier.id);
            homes.all(|home| loss(run, home).is_none_or(|outage| outage.start > start))
                || creators.iter().any(|it| it.id == earlier.id)
        };
        let is_resumed = |earlier: &ConsumerSession<'_>| {
            reads(run, session.node, earlier)
                && knew(run, disturbances, session.node, earlier, start)
                && is_intact(earlier)
                && !may_be_removed(run, disturbances, earlier, &earlier.pattern.subscription(""), start)
        };
        if !sessions().filter(|earlier| earlier.id < session.id).any(is_resumed) {
            creators.push(session);
        }
    }
    creators
}

/// The nodes that may be homes of the durable subscription: those of its [`creators`], and their possible heirs. Both
/// count, because a cancelled drain leaves two homes.
pub(super) fn homes<'a>(
    run: &'a IndexedRun<'a>,
    disturbances: &Disturbances<'_>,
    index: usize,
    time: Duration,
) -> BTreeSet<&'a NodeName> {
    with_heirs(run, &creators(run, disturbances, index, time))
}

/// The sessions' nodes, and the neighbours of each that was drained: any of those may be its heir.
pub(super) fn with_heirs<'a>(run: &IndexedRun<'a>, sessions: &[&ConsumerSession<'a>]) -> BTreeSet<&'a NodeName> {
    let (mut nodes, mut pending) = (BTreeSet::new(), Vec::from_iter(sessions.iter().map(|session| session.node)));
    while let Some(node) = pending.pop() {
        if nodes.insert(node) && run.plan.has_drained(Some(node), run.now) {
            pending.extend(run.plan.directions().filter(|(from, _)| *from == node).map(|(_, to)| to));
        }
    }
    nodes
}

/// Whether a possible heir of these sessions' nodes has lost its store.
pub(super) fn may_be_lost_by_heir<'a>(run: &IndexedRun<'a>, sessions: &[&ConsumerSession<'a>]) -> bool {
    let is_heir = |node: &NodeName| {
        sessions.iter().any(|session| session.node != node && with_heirs(run, &[session]).contains(node))
    };
    run.outages.iter().any(|outage| outage.loses(outage.span.start) && is_heir(outage.node))
}

/// The node on which the consumer's durable subscription was deleted for good, and when.
pub(super) fn deletion<'a>(run: &'a IndexedRun<'a>, index: usize) -> Option<(&'a NodeName, Duration)> {
    let (node, at) = run.sessions_of_durable(index).find_map(|it| Some((it.node, it.unsubscribed?)))?;
    // The subscription may come back if the deletion cannot reach one of its nodes, or one of them changes its store.
    let mut sessions = run.sessions_of_durable(index);
    let is_ended = |session: &ConsumerSession<'_>| {
        reads(run, node, session) && !run.changed_store(session.node, &(session.life.start..FOREVER))
    };
    sessions.all(is_ended).then_some((node, at))
}
