//! G1 and G3 for topics: a confirmed subscription misses nothing while its path is calm, and no persistent message
//! through a short cut.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::fate::{IDLE, forfeit, is_busy, takes_messages};
use super::routes::Path;
use super::tally::Findings;
use super::usage::Usage;
use super::weather::Weather;
use super::{Excuse, Fate, Rule, Violation, knowledge, order};
use crate::sim::ledger::{Journey, Ledger, Session, overlap};
use crate::sim::scenario::FOREVER;
use crate::topology::SlowSubscribers;

/// Copies wait 30 s for a subscriber that is out of reach. A storm begins over a second before a node notices it, and
/// ends a second after the node has heard that it is over.
const LONGEST_STORM: Duration = Duration::from_secs(32);

/// What became of a message that a subscription was there for.
enum Outcome {
    Arrived,
    Excused(Excuse),
    /// If it is `overtaken`, a later one has come.
    Missing {
        overtaken: bool,
    },
}

/// One subscription, and the evidence by which it is judged.
struct Subscriber<'a> {
    ledger: &'a Ledger<'a>,
    weather: &'a Weather<'a>,
    usage: &'a Usage<'a>,
    session: &'a Session<'a>,
}

pub(super) fn check(ledger: &Ledger<'_>, weather: &Weather<'_>, usage: &Usage<'_>, findings: &mut Findings) {
    let mut copies = outcomes(ledger, weather, usage);
    copies.sort_by_key(|(journey, ..)| journey.sent);
    for (journey, session, outcome) in copies {
        let (fate, rule) = match outcome {
            Outcome::Arrived => {
                findings.kept(Rule::NoLoss);
                continue;
            }
            Outcome::Excused(excuse) => (forfeit(excuse, findings), None),
            Outcome::Missing { overtaken: true } => (Fate::Lost, Some(Rule::NoLoss)),
            Outcome::Missing { .. } if is_busy(ledger, session) => (Fate::Late, Some(Rule::Limit)),
            Outcome::Missing { .. } => (Fate::Stuck, Some(Rule::NothingStuck)),
        };
        if let Some(rule) = rule {
            let (name, node) = (session.name(), session.node);
            let detail = format!("never reached {name} at {node}, though nothing on its path could cost it");
            findings.broken(Violation::of(rule, journey, detail));
        }
        findings.fates.push((journey.key, fate));
    }
}

/// Whether every subscription has had all that it is owed.
pub(super) fn are_complete(ledger: &Ledger<'_>, weather: &Weather<'_>, usage: &Usage<'_>) -> bool {
    outcomes(ledger, weather, usage).iter().all(|(.., outcome)| !matches!(outcome, Outcome::Missing { .. }))
}

fn outcomes<'a>(
    ledger: &'a Ledger<'a>,
    weather: &'a Weather<'a>,
    usage: &'a Usage<'a>,
) -> Vec<(&'a Journey<'a>, &'a Session<'a>, Outcome)> {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for journey in ledger.journeys.values().filter(|journey| !journey.is_queued() && journey.key.message.attempt == 0) {
        streams.entry((order::stream(ledger, journey), journey.key.firing)).or_default().push(journey);
    }
    let mut outcomes = Vec::new();
    for journeys in streams.into_values() {
        let Journey { producer, origin, ref destination, .. } = *journeys[0];
        let reached = ledger.plan.reach(origin, destination, |_, _| true);
        for session in ledger.sessions_of(destination).filter(|session| reached.contains(session.node)) {
            let Some(subscribed) = session.subscribed else { continue };
            let subscriber = Subscriber { ledger, weather, usage, session };
            let is_there =
                |it: &&&Journey<'_>| (subscribed..session.life.end).contains(&it.sent) && session.selects(it);
            let mut next_arrival = None;
            for &journey in journeys.iter().rev().filter(is_there) {
                if let Some(at) = arrival(ledger, journey, session) {
                    // A schedule and a resend have an order of their own.
                    next_arrival = Some(at).filter(|_| producer.schedule.is_none() && producer.resend.is_none());
                    outcomes.push((journey, session, Outcome::Arrived));
                } else if let Some(confirmed) = journey.confirmed {
                    let due = confirmed + producer.delay_of(journey.key.firing);
                    outcomes.push((journey, session, subscriber.judge(journey, due, next_arrival)));
                }
            }
        }
    }
    outcomes
}

/// When the session first had the message, or a resend of it.
pub(super) fn arrival(ledger: &Ledger<'_>, journey: &Journey<'_>, session: &Session<'_>) -> Option<Duration> {
    let at = |journey: &Journey<'_>| journey.deliveries.iter().find(|it| it.session == session.id).map(|it| it.at);
    at(journey).or_else(|| ledger.twins_of(journey).find_map(at))
}

impl Subscriber<'_> {
    /// Of a confirmed message that never came.
    fn judge(&self, journey: &Journey<'_>, due: Duration, next_arrival: Option<Duration>) -> Outcome {
        let Self { ledger, weather, session, .. } = *self;
        // A resend may have been taken in its place, and gone another way.
        let copies = [journey].into_iter().chain(ledger.twins_of(journey));
        let path: Path = copies.map(|copy| weather.routes.of_message(copy, session.node)).collect();
        // A later message proves that this one is gone only if neither can have been rerouted.
        let proof = next_arrival.filter(|&at| weather.is_calm(&path, &(journey.sent..at)));
        let horizon = proof.map_or_else(|| self.deadline(journey, due, &path), Ok);
        let until = horizon.unwrap_or(session.life.end.min(ledger.end));
        let is_postponed = journey.producer.schedule.is_some() && ledger.met_a_clock_change(journey, until);
        let has_died = ledger.plan.is_oversized(journey.producer.size.0) || ledger.may_have_expired(journey, until);
        let excuse = Excuse::UnknownSubscription
            .when(!self.was_known(journey))
            .or_else(|| knowledge::unfed(ledger, weather, journey))
            .or(Excuse::Died.when(has_died))
            .or(Excuse::ClockChange.when(is_postponed))
            .or_else(|| self.storm(journey, &path, &(journey.sent..until)))
            .or(horizon.err())
            .or_else(|| Excuse::SlowConsumer.when(self.may_have_been_dropped(journey, until)));
        excuse.map_or(Outcome::Missing { overtaken: next_arrival.is_some() }, Outcome::Excused)
    }

    /// When the message should have come, or why there is no such time.
    fn deadline(&self, journey: &Journey<'_>, due: Duration, path: &Path) -> Result<Duration, Excuse> {
        let Self { ledger, weather, usage, session } = *self;
        let producer = journey.producer;
        let bytes = producer.size.0 * u64::from(producer.count) * u64::from(producer.firings());
        let overdue = weather.settled(path, due, IDLE + ledger.plan.crossing_time(bytes));
        let is_stopped = |span: Range<Duration>| {
            let holder = journey.custody(span.start, |hop| hop.is_for(session.node)).0;
            usage.stops_transfer(journey, holder, path, &span)
                || (producer.schedule.is_some() && usage.stops_producer(journey, &span))
        };
        let is_prompt = session.consumer.is_some_and(|consumer| consumer.is_prompt());
        if is_prompt && overdue < ledger.end.min(session.life.end) && !is_stopped(due..overdue) {
            Ok(overdue)
        } else if session.life.end < ledger.end {
            Err(Excuse::EndedSubscription)
        } else if !takes_messages(ledger, session) {
            Err(Excuse::SlowConsumer)
        } else if weather.is_hindered_for_good(path) {
            Err(Excuse::Fault)
        } else if is_stopped(ledger.end..ledger.end) {
            Err(Excuse::Limit)
        } else {
            Ok(ledger.end)
        }
    }

    /// A node keeps what it has heard of a subscriber in memory alone.
    fn was_known(&self, journey: &Journey<'_>) -> bool {
        let Self { ledger, weather, session, .. } = *self;
        let origin = journey.origin;
        let mut restarts = ledger.outages.iter().filter(|it| it.node == origin && it.span.start <= journey.sent);
        knowledge::told(weather, origin, session) < journey.sent
            && (origin == session.node
                || restarts.all(|outage| weather.heard(session.node, outage.span.end, origin) < journey.sent))
    }

    /// What a fault on the path may have cost the message within `span`.
    fn storm(&self, journey: &Journey<'_>, path: &Path, span: &Range<Duration>) -> Option<Excuse> {
        let Self { ledger, weather, session, .. } = *self;
        let mut storms = weather.storms(path);
        storms.retain(|storm| overlap(storm, span));
        let start = storms.first()?.start.min(span.start);
        if !journey.producer.persistent {
            Some(Excuse::NotPersistent)
        } else if ledger.was_wiped(journey, |hop| hop.is_for(session.node)) {
            Some(Excuse::WipedStore)
        } else if path.nodes.iter().any(|node| ledger.restarted(node, &(start..span.end))) {
            Some(Excuse::Restart)
        } else {
            Excuse::Fault.when(storms.iter().any(|storm| storm.end - storm.start >= LONGEST_STORM))
        }
    }

    /// Whether the topic's policy for slow subscribers may have applied: this one was too far behind, or memory was full.
    fn may_have_been_dropped(&self, journey: &Journey<'_>, until: Duration) -> bool {
        let Self { ledger, usage, session, .. } = *self;
        let (topic, node) = (&journey.destination, session.node);
        let policy = ledger.plan.topology.policies.of(topic);
        let (SlowSubscribers::Drop(limit) | SlowSubscribers::Disconnect(limit)) = policy.slow_subscribers else {
            return false;
        };
        if !journey.touched(node) {
            return false;
        }
        // A node drops the oldest, so only those that came later can have pushed this one out.
        let drops_oldest = matches!(policy.slow_subscribers, SlowSubscribers::Drop(_)) && !policy.prioritized;
        let came = journey.came(node).start;
        let since = if drops_oldest { came } else { session.life.start };
        let pending = ledger.journeys.values().filter(|other| {
            other.destination == *topic
                && other.touched(node)
                && session.selects(other)
                && overlap(&other.came(node), &(since..until))
                && arrival(ledger, other, session).unwrap_or(FOREVER) >= came
        });
        pending.take(limit.saturating_add(1) as usize).count() as u64 > limit
            || usage.fills_memory(node, topic, &(came..until))
    }
}
