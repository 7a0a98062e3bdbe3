//! A retroactive subscriber starts with the latest messages of its topic. No other gets what came before it.

use std::ops::Range;
use std::time::Duration;

use super::copies::arrival;
use super::fate::IDLE;
use super::memory::HEAD_BYTES;
use super::weather::Weather;
use super::{Rule, Violation};
use crate::identity::NodeName;
use crate::sim::ledger::{Hop, Journey, Ledger, Session};
use crate::sim::scenario::FOREVER;
use crate::topology::HistoryRule;

/// What a subscriber with a prefetch of 1 takes for a message. The history moves on meanwhile.
const REPLAY: Duration = Duration::from_millis(30);

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, violations: &mut Vec<Violation>) {
    for (topic, journeys) in ledger.by_destination().into_iter().filter(|(_, all)| !all[0].is_queued()) {
        let policy = ledger.plan.topology.policies.of(topic);
        for session in ledger.sessions_of(topic) {
            let is_retroactive = session.consumer.is_some_and(|consumer| consumer.retroactive);
            let history = policy.history.as_deref().filter(|rule| is_retroactive && rule.is_kept_on(session.node));
            let got = |journey: &Journey<'_>| journey.deliveries.iter().any(|it| it.session == session.id);
            let mut old = journeys.iter().filter(|it| got(it) && came(it, session.node).end < session.life.start);
            let most = history.map_or(0, |history| history.count);
            if let Some(journey) = old.nth(most as usize) {
                let detail = format!("came before {} did, who was due at most {most} such messages", session.name());
                violations.push(Violation::of(Rule::History, journey, detail));
            }
            let Some(history) = history else { continue };
            let node = ledger.plan.topology.nodes[session.node].limits.memory / 4;
            let limits = [policy.memory_limit, policy.store_limit].into_iter().flatten().map(|limit| limit / 2);
            let room = limits.fold(history.size.min(node), u64::min);
            if let Some(journey) = missed(ledger, weather, &journeys, session, history, room) {
                let detail = format!("was among the latest, and not in the history that {} got", session.name());
                violations.push(Violation::of(Rule::History, journey, detail));
            }
        }
    }
}

/// The time within which the message came to the node's subscribers, if it did. Its end is [`FOREVER`] if not known.
fn came(journey: &Journey<'_>, node: &NodeName) -> Range<Duration> {
    if journey.origin == node {
        return journey.sent..journey.confirmed.filter(|_| journey.producer.schedule.is_none()).unwrap_or(FOREVER);
    }
    let arrives =
        |hop: &&Hop<'_>| hop.to == node && hop.subscription().is_none() && hop.targets().any(|target| target == node);
    // A node that lost its store is sent it again.
    let mut hops = journey.hops.iter().filter(arrives);
    let first = hops.clone().next().map_or(journey.sent, |hop| hop.at);
    first..hops.next_back().and_then(|hop| hop.taken).unwrap_or(FOREVER)
}

fn missed<'a>(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    journeys: &[&'a Journey<'a>],
    session: &Session<'_>,
    history: &HistoryRule,
    room: u64,
) -> Option<&'a Journey<'a>> {
    let (node, start) = (session.node, session.life.start);
    let replayed = session.subscribed? + weather.lag + REPLAY * history.count.min(journeys.len() as u64) as u32;
    let stayed = session.life.end >= ledger.end.min(replayed + IDLE) && session.consumer?.is_prompt();
    let mut hindrances = ledger.plan.scenario.faults.iter().filter(|fault| fault.effect.hinders_node(node));
    if !stayed
        || hindrances.any(|it| it.effect.downs().is_none() && it.at.0 < replayed && it.window().end + IDLE > start)
    {
        return None;
    }
    let arrivals: Vec<_> = journeys.iter().map(|journey| (came(journey, node), journey.producer.size.0)).collect();
    let is_kept = |journey: &&Journey<'_>| {
        let (came, since) = (came(journey, node), journey.sent..replayed);
        let is_overdue = || {
            journey.confirmed.is_some_and(|at| at + IDLE < start)
                && journey.producer.schedule.is_none()
                && weather.is_calm(&(journey.sent..start))
                && ledger.plan.connects(journey.origin, node, &journey.destination)
        };
        let later = arrivals.iter().filter(|(other, _)| other.end >= came.start && other.start <= replayed);
        (came.end < start || is_overdue())
            && later.clone().count() as u64 <= history.count
            && later.map(|(_, size)| size + HEAD_BYTES).sum::<u64>() <= room
            && !if journey.producer.persistent { ledger.forgot(node, &since) } else { ledger.restarted(node, &since) }
            && history
                .age
                .is_none_or(|age| journey.sent + age > replayed && !ledger.met_a_clock_change(journey, replayed))
            && !ledger.may_have_expired(journey, replayed)
            && journey.producer.resend.is_none()
    };
    let lacking = journeys.iter().copied().filter(|it| session.selects(it) && arrival(ledger, it, session).is_none());
    lacking.rev().find(is_kept)
}
