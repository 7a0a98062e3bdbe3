//! G1 and G3 for durable subscriptions: each gets every persistent message whose origin knew of it, through any fault
//! and on whichever node its subscriber turns up. A deleted one keeps nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fate::{left_behind, may_have_died, takes_messages};
use super::weather::Weather;
use super::{Fate, Outstanding, Rule, Violation, knowledge, memory};
use crate::identity::NodeName;
use crate::sim::history::Clock;
use crate::sim::ledger::{Claim, Delivery, Journey, JourneyKey, Ledger, Session};
use crate::sim::scenario::{Consumer, Effect, FOREVER};

struct Subscription<'a> {
    ledger: &'a Ledger<'a>,
    weather: &'a Weather<'a>,
    index: usize,
    consumer: &'a Consumer,
    /// Those of its own subscriber, in order. There is at least one.
    sessions: Vec<&'a Session<'a>>,
    homes: BTreeSet<&'a NodeName>,
    /// It was neither deleted nor in a store that was lost.
    lasts: bool,
}

fn subscriptions<'a>(ledger: &'a Ledger<'a>, weather: &'a Weather<'a>) -> impl Iterator<Item = Subscription<'a>> {
    ledger.plan.scenario.consumers.iter().enumerate().filter_map(|(index, consumer)| {
        let own = ledger.sessions.iter().filter(|session| session.durable == Some(index) && session.consumer.is_some());
        let sessions: Vec<_> = own.collect();
        let homes = knowledge::homes(ledger, weather, index, sessions.last()?.life.start);
        let lasts = !consumer.unsubscribe && !knowledge::may_be_forgotten(ledger, index);
        Some(Subscription { ledger, weather, index, consumer, sessions, homes, lasts })
    })
}

pub(super) fn check(
    ledger: &Ledger<'_>,
    weather: &Weather<'_>,
    violations: &mut Vec<Violation>,
) -> Vec<(JourneyKey, Fate)> {
    let mut fates = Vec::new();
    for subscription in subscriptions(ledger, weather) {
        let each = subscription.journeys().filter_map(|it| Some((it.key, subscription.fate(it, violations)?)));
        fates.extend(each);
    }
    fates
}

pub(super) fn outstanding(ledger: &Ledger<'_>, weather: &Weather<'_>, sweeping: bool) -> Outstanding {
    let mut outstanding = Outstanding::Nothing;
    for subscription in subscriptions(ledger, weather) {
        for journey in subscription.journeys().filter(|journey| journey.committed.is_some()) {
            let deliveries = || subscription.deliveries(journey);
            if deliveries().any(|it| it.acknowledged.is_some()) || !(sweeping || subscription.taker(journey).is_some())
            {
                continue;
            }
            if subscription.is_owed(journey) && deliveries().all(|delivery| delivery.acknowledging.is_none()) {
                return Outstanding::Owed;
            }
            outstanding = Outstanding::Possible;
        }
    }
    outstanding
}

impl<'a> Subscription<'a> {
    fn journeys(&self) -> impl Iterator<Item = &'a Journey<'a>> {
        let wanted = |journey: &&Journey<'_>| {
            self.consumer.from.matches(&journey.destination) && self.sessions.iter().all(|it| it.selects(journey))
        };
        self.ledger.journeys.values().filter(wanted)
    }

    /// Those of its resends too.
    fn deliveries(&self, journey: &'a Journey<'a>) -> impl Iterator<Item = &'a Delivery<'a>> {
        let all = [journey].into_iter().chain(self.ledger.twins_of(journey)).flat_map(|journey| &journey.deliveries);
        all.filter(move |delivery| self.ledger.claim_of(journey, delivery) == Claim::Durable(self.index))
    }

    fn is_owed(&self, journey: &Journey<'_>) -> bool {
        let Self { ledger, weather, .. } = *self;
        let Journey { origin, ref destination, .. } = *journey;
        let is_safe = |journey: &Journey<'_>| {
            let mut nodes = journey.hops.iter().map(|hop| hop.to).chain([journey.origin]);
            self.sessions.iter().any(|session| knowledge::knew(ledger, weather, journey.origin, session, journey.sent))
                && nodes.all(|node| !ledger.forgot(node, &(journey.sent..FOREVER)))
                && !may_have_died(ledger, journey, FOREVER)
        };
        self.lasts
            && journey.producer.persistent
            && journey.confirmed.is_some()
            && is_safe(journey)
            && ledger.twins_of(journey).all(|twin| is_safe(twin) && twin.origin == origin)
            && self.homes.iter().all(|home| ledger.plan.connects(origin, home, destination))
            && !(journey.producer.schedule.is_some() && ledger.met_a_clock_change(journey, FOREVER))
            && ledger.plan.topology.policies.of(destination).remove_after.is_none()
            && knowledge::is_fed(ledger, weather, journey)
    }

    /// The subscriber's last session, if at the end it has room and the message can get to it from wherever it is.
    fn taker(&self, journey: &Journey<'_>) -> Option<&'a Session<'a>> {
        let (ledger, plan) = (self.ledger, self.ledger.plan);
        let session = self.sessions.last().copied().filter(|session| takes_messages(ledger, session))?;
        let backlog = self.consumer.from.subscription("");
        let visited = journey.hops.iter().filter(|hop| hop.subscription().is_some()).map(|hop| hop.to);
        let mut places = self.homes.iter().copied().chain(visited);
        let mut lasting = plan.scenario.faults.iter().filter(|fault| fault.window().contains(&ledger.end));
        let is_open = lasting.all(|fault| matches!(fault.effect, Effect::Skew(_)))
            && places.all(|place| plan.connects(place, session.node, &backlog));
        is_open.then_some(session)
    }

    /// None if there is nothing to tell.
    fn fate(&self, journey: &'a Journey<'a>, violations: &mut Vec<Violation>) -> Option<Fate> {
        let (ledger, name) = (self.ledger, &self.consumer.name);
        if self.deliveries(journey).any(|delivery| !delivery.swept && delivery.acknowledged.is_some()) {
            return None;
        }
        let Some(found) = self.deliveries(journey).find(|delivery| delivery.swept) else {
            if self.deliveries(journey).any(|delivery| delivery.acknowledging.is_some()) || !self.is_owed(journey) {
                return None;
            }
            let detail =
                format!("was confirmed after {} knew of {name}'s subscription, and is not in it", journey.origin);
            violations.push(Violation::of(Rule::NoLoss, journey, detail));
            return Some(Fate::Lost);
        };
        if let Some(deleted) = knowledge::deletion(ledger, self.index).filter(|&at| self.had_come(journey, at)) {
            let detail = format!("was still in {name}'s subscription, which was deleted at {}", Clock(deleted));
            violations.push(Violation::of(Rule::OnlyOnDemand, journey, detail));
        }
        match self.taker(journey).filter(|_| self.lasts && memory::crowded_node(ledger, ledger.end).is_none()) {
            Some(session) => Some(left_behind(ledger, journey, found.node, session, violations)),
            None => Some(Fate::Waiting),
        }
    }

    /// Whether it had stopped travelling in its topic by `deleted`, and all nodes have heard of that deletion.
    fn had_come(&self, journey: &Journey<'_>, deleted: Duration) -> bool {
        let mut hops = journey.hops.iter().filter(|hop| hop.subscription().is_none());
        journey.confirmed.is_some_and(|at| at + journey.producer.delay_of(journey.key.firing) < deleted)
            && hops.all(|hop| hop.is_taken(deleted))
            && self.weather.settled(deleted, self.weather.lag) < self.ledger.end
    }
}
