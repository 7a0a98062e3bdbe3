//! A history, sorted by subject: each message's journey, each subscription, each outage.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::history::{Channel, Clock, Event, History, MessageKey, Receipt, SessionId, StoreFate};
use super::plan::Plan;
use super::scenario::{Consumer, FOREVER, Producer};
use crate::identity::NodeName;
use crate::mesh::wire::{FlowId, FlowKey, LaneId};
use crate::message::{Destination, Kind, Pattern};

/// How well the nodes along a path know the offsets between their clocks.
const CLOCK_ERROR: Duration = Duration::from_secs(1);

pub(super) struct Ledger<'a> {
    pub(super) plan: &'a Plan,
    pub(super) history: &'a History,
    pub(super) journeys: BTreeMap<MessageKey, Journey<'a>>,
    pub(super) sessions: Vec<Session<'a>>,
    pub(super) outages: Vec<Outage<'a>>,
    /// When each direction of a link began to use a new connection.
    pub(super) openings: BTreeMap<(&'a NodeName, &'a NodeName), Vec<Duration>>,
    /// The indexes of the producers that sent all they had.
    pub(super) finished: BTreeSet<usize>,
    /// When the sweep began, or the present if it has not.
    pub(super) end: Duration,
}

pub(super) struct Journey<'a> {
    pub(super) key: MessageKey,
    pub(super) producer: &'a Producer,
    pub(super) origin: &'a NodeName,
    pub(super) sent: Duration,
    pub(super) confirmed: Option<Duration>,
    pub(super) hops: Vec<Hop<'a>>,
    pub(super) deliveries: Vec<Delivery<'a>>,
}

pub(super) struct Hop<'a> {
    pub(super) at: Duration,
    pub(super) from: &'a NodeName,
    pub(super) to: &'a NodeName,
    /// One for each target.
    pub(super) flows: Vec<&'a FlowKey>,
    pub(super) cost: u64,
    /// When the receiver owned up to it.
    pub(super) taken: Option<Duration>,
    /// The receiver acknowledged it on the connection that it came by.
    pub(super) acknowledged: bool,
}

pub(super) struct Delivery<'a> {
    pub(super) at: Duration,
    /// Orders the deliveries of one instant.
    pub(super) serial: usize,
    pub(super) session: SessionId,
    pub(super) node: &'a NodeName,
    pub(super) receipt: &'a Receipt,
    /// It went to a sweeper.
    pub(super) swept: bool,
    pub(super) acknowledging: Option<Duration>,
    pub(super) acknowledged: Option<Duration>,
}

pub(super) struct Session<'a> {
    pub(super) id: SessionId,
    /// None for a sweeper.
    pub(super) consumer: Option<&'a Consumer>,
    pub(super) node: &'a NodeName,
    pub(super) pattern: &'a Pattern,
    /// From the request until the client left or its node went down.
    pub(super) life: Range<Duration>,
    pub(super) subscribed: Option<Duration>,
    pub(super) last_delivery: Option<Duration>,
}

pub(super) struct Outage<'a> {
    pub(super) node: &'a NodeName,
    pub(super) span: Range<Duration>,
    pub(super) store: StoreFate,
}

/// The time that a message spent on a node before it was first passed on or delivered there.
pub(super) struct Rest<'a> {
    pub(super) node: &'a NodeName,
    pub(super) span: Range<Duration>,
    /// When a neighbour had taken it over, or a consumer here had it.
    released: Duration,
    /// Its cost, if it came over a link.
    pub(super) transferred: Option<u64>,
}

/// For each lane, the hops not yet owned up to: the transfer's number, the message, and the index of the hop.
type Untaken<'a> = BTreeMap<(&'a Channel, LaneId), VecDeque<(u64, MessageKey, usize)>>;

impl<'a> Ledger<'a> {
    pub(super) fn new(plan: &'a Plan, history: &'a History, now: Duration) -> Self {
        let (journeys, sessions, outages, openings, finished) = Default::default();
        let mut ledger = Self { plan, history, journeys, sessions, outages, openings, finished, end: now };
        // Streams overtake one another, so a flow's key may be written after a transfer that spends on it.
        let mut keys = BTreeMap::new();
        for (_, event) in &history.events {
            match event {
                Event::Wanted { channel, flow, key } => keys.extend([((channel, *flow), key)]),
                Event::Transfer { channel, flows, .. } => {
                    keys.extend(flows.iter().filter_map(|(flow, key)| Some(((channel, *flow), key.as_ref()?))));
                }
                _ => {}
            }
        }
        let mut untaken = Untaken::new();
        for (serial, (at, event)) in history.events.iter().enumerate() {
            ledger.enter(serial, *at, event, &keys, &mut untaken);
        }
        ledger
    }

    fn enter(
        &mut self,
        serial: usize,
        at: Duration,
        event: &'a Event,
        keys: &BTreeMap<(&'a Channel, FlowId), &'a FlowKey>,
        untaken: &mut Untaken<'a>,
    ) {
        let scenario = &self.plan.scenario;
        match event {
            Event::Sent { message: key, node: origin } => {
                let (producer, hops, deliveries) = (&*scenario.producers[key.producer], Vec::new(), Vec::new());
                let journey = Journey { key: *key, producer, origin, sent: at, confirmed: None, hops, deliveries };
                self.journeys.insert(*key, journey);
            }
            Event::Confirmed { message } => self.journey(message).confirmed = Some(at),
            Event::Subscribing { session: id, consumer, node, pattern } => {
                let (consumer, life) = (consumer.map(|index| &*scenario.consumers[index]), at..FOREVER);
                let session = Session { id: *id, consumer, node, pattern, life, subscribed: None, last_delivery: None };
                self.sessions.push(session);
            }
            Event::Subscribed { session } => self.sessions[session.0].subscribed = Some(at),
            Event::Delivered { session, message, receipt } => {
                self.sessions[session.0].last_delivery = Some(at);
                let Session { node, consumer, .. } = self.sessions[session.0];
                let (session, swept) = (*session, consumer.is_none());
                let delivery =
                    Delivery { at, serial, session, node, receipt, swept, acknowledging: None, acknowledged: None };
                self.journey(message).deliveries.push(delivery);
            }
            Event::Acknowledging { session, message } | Event::Acknowledged { session, message } => {
                let own = self.journey(message).deliveries.iter_mut().filter(|delivery| delivery.session == *session);
                let mut times = own.map(|delivery| match event {
                    Event::Acknowledging { .. } => &mut delivery.acknowledging,
                    _ => &mut delivery.acknowledged,
                });
                *times.find(|time| time.is_none()).expect("a client acknowledges what it was given") = Some(at);
            }
            Event::Left { session } => self.sessions[session.0].end(at),
            Event::Opened { channel } => self.openings.entry((&channel.from, &channel.to)).or_default().push(at),
            Event::Transfer { channel, message, lane, number, cost, flows } => {
                let flows = flows.iter().filter_map(|(flow, _)| keys.get(&(channel, *flow)).copied()).collect();
                let (from, to, hops) = (&channel.from, &channel.to, &mut self.journey(message).hops);
                untaken.entry((channel, *lane)).or_default().push_back((*number, *message, hops.len()));
                hops.push(Hop { at, from, to, flows, cost: *cost, taken: None, acknowledged: false });
            }
            Event::Taken { channel, lane, number, late } => {
                let lane = untaken.entry((channel, *lane)).or_default();
                while let Some((_, message, index)) = lane.pop_front_if(|(waiting, ..)| *waiting <= *number) {
                    let hop = &mut self.journey(&message).hops[index];
                    (hop.taken, hop.acknowledged) = (Some(at), !late);
                }
            }
            Event::NodeDown { node, store } => {
                let store = if self.plan.is_volatile(node) { StoreFate::Wiped } else { *store };
                self.outages.push(Outage { node, span: at..FOREVER, store });
                self.sessions.iter_mut().filter(|session| session.node == node).for_each(|session| session.end(at));
            }
            Event::NodeUp { node } => {
                for outage in self.outages.iter_mut().filter(|outage| outage.node == node) {
                    outage.span.end = outage.span.end.min(at);
                }
            }
            Event::Sweep => {
                self.end = at;
                self.sessions.iter_mut().for_each(|session| session.end(at));
            }
            Event::Wanted { .. } | Event::Credited { .. } | Event::Disconnected { .. } | Event::Broke { .. } => {}
            Event::Finished { producer } => drop(self.finished.insert(*producer)),
        }
    }

    fn journey(&mut self, key: &MessageKey) -> &mut Journey<'a> {
        self.journeys.get_mut(key).expect("the recorder lets only sent messages in")
    }

    /// The sessions of the scenario's own consumers that `destination` matches.
    pub(super) fn sessions_of(&self, destination: &Destination) -> impl Iterator<Item = &Session<'a>> {
        self.sessions.iter().filter(|session| session.consumer.is_some() && session.pattern.matches(destination))
    }

    /// For each node, the [`levels`] of the messages in its custody that no consumer has. One that vanished counts until the node next
    /// went down, and a topic message only if it went anywhere.
    pub(super) fn backlogs(&self) -> BTreeMap<&'a NodeName, Vec<(Duration, u64)>> {
        let mut rests = BTreeMap::<_, Vec<_>>::new();
        for journey in self.journeys.values() {
            for Rest { node, span, released, .. } in journey.rests() {
                let mut span = span.start..released;
                if span.end == FOREVER {
                    let downs = self.outages.iter().filter(|outage| outage.node == node).map(|it| it.span.start);
                    let down = downs.filter(|&at| at >= span.start).min().unwrap_or(FOREVER);
                    span.end = if journey.is_queued() { down } else { span.start };
                }
                rests.entry(node).or_default().push((span, 1));
            }
        }
        rests.into_iter().map(|(node, rests)| (node, levels(rests))).collect()
    }

    /// What happened to a message, a line for each step, in order.
    pub(super) fn narrate(&self, journey: &Journey<'_>) -> Vec<String> {
        let mode = if journey.producer.persistent { "persistent" } else { "non-persistent" };
        let mut steps =
            vec![(journey.sent, format!("sent to {} at {}, {mode}", journey.destination(), journey.origin))];
        steps.extend(journey.confirmed.map(|at| (at, "confirmed to the producer".to_owned())));
        for hop in &journey.hops {
            let targets = hop.targets().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
            let doubt = if hop.taken.is_none() { "; never acknowledged" } else { "" };
            steps.push((hop.at, format!("transfer {} → {}, bound for {targets}{doubt}", hop.from, hop.to)));
            let how = if hop.acknowledged { "acknowledged it" } else { "reported after a break that it has it" };
            steps.extend(hop.taken.map(|at| (at, format!("{} {how}", hop.to))));
        }
        for delivery in &journey.deliveries {
            let session = &self.sessions[delivery.session.0];
            let (name, node) = (session.name(), session.node);
            let flag = if delivery.receipt.redelivered { ", flagged redelivered" } else { "" };
            let dead = if delivery.receipt.dead_letter { ", as a dead letter" } else { "" };
            steps.push((delivery.at, format!("delivered to {name} at {node}{flag}{dead}")));
            steps.extend(delivery.acknowledging.map(|at| (at, format!("{name} acknowledges"))));
            match delivery.acknowledged {
                Some(at) => steps.push((at, format!("{node} confirmed the acknowledgement"))),
                None if session.life.end < FOREVER => steps.push((session.life.end, format!("{name} is gone"))),
                None => {}
            }
        }
        for outage in self.outages.iter().filter(|outage| journey.touched(outage.node)) {
            let store = match outage.store {
                StoreFate::Kept => "",
                StoreFate::Wiped => " with an empty store",
                StoreFate::Restored => " with an older copy of its store",
            };
            let ends = [(outage.span.start, "goes down".to_owned()), (outage.span.end, format!("is back{store}"))];
            let ends = ends.into_iter().filter(|(at, _)| (journey.sent..FOREVER).contains(at));
            steps.extend(ends.map(|(at, what)| (at, format!("{} {what}", outage.node))));
        }
        steps.sort_by_key(|(at, _)| *at);
        steps.dedup();
        steps.into_iter().map(|(at, step)| format!("{:>10}  {step}", Clock(at))).collect()
    }
}

impl<'a> Journey<'a> {
    pub(super) fn destination(&self) -> &'a Destination {
        &self.producer.to
    }

    pub(super) fn is_queued(&self) -> bool {
        self.destination().kind() == Kind::Queue
    }

    pub(super) fn name(&self) -> String {
        format!("{} #{}", self.producer.name, self.key.number)
    }

    pub(super) fn touched(&self, node: &NodeName) -> bool {
        self.origin == node || self.hops.iter().any(|hop| hop.to == node)
    }

    /// Whether some node may have found it expired by `time`.
    pub(super) fn has_expired(&self, time: Duration) -> bool {
        self.producer.lifetime.is_some_and(|lifetime| self.sent + lifetime.0 <= time + CLOCK_ERROR)
    }

    /// When a consumer of the scenario first acknowledged it.
    pub(super) fn consumed(&self) -> Option<Duration> {
        self.deliveries.iter().filter(|delivery| !delivery.swept).filter_map(|delivery| delivery.acknowledging).min()
    }

    /// From sending until a consumer of the scenario first had it.
    pub(super) fn latency(&self) -> Option<Duration> {
        self.deliveries.iter().find(|delivery| !delivery.swept).map(|delivery| delivery.at - self.sent)
    }

    pub(super) fn last_hop(&self, time: Duration) -> Option<&Hop<'a>> {
        self.hops.iter().rfind(|hop| hop.at <= time)
    }

    /// The node that answers for a queue message at `time`.
    pub(super) fn custodian(&self, time: Duration) -> &'a NodeName {
        self.last_hop(time).map_or(self.origin, |hop| if hop.is_taken(time) { hop.to } else { hop.from })
    }

    /// A rest that nothing ended lasts [`FOREVER`].
    pub(super) fn rests(&self) -> impl Iterator<Item = Rest<'a>> {
        let origin = self.confirmed.map(|confirmed| (self.origin, self.sent, confirmed, None));
        let arrivals = self.hops.iter().filter_map(|hop| Some((hop.to, hop.at, hop.taken?, Some(hop.cost))));
        origin.into_iter().chain(arrivals).map(|(node, sent, held, transferred)| {
            let onward = || self.hops.iter().filter(|hop| hop.from == node && hop.at >= sent);
            let local = self.deliveries.iter().filter(|delivery| delivery.node == node).map(|delivery| delivery.at);
            let delivered = local.filter(|&at| at >= sent).min().unwrap_or(FOREVER);
            let left = onward().map(|hop| hop.at).fold(delivered, Duration::min);
            let released = onward().filter_map(|hop| hop.taken).fold(delivered, Duration::min);
            Rest { node, span: held.min(left)..left, released, transferred }
        })
    }
}

impl<'a> Hop<'a> {
    pub(super) fn targets(&self) -> impl Iterator<Item = &'a NodeName> {
        self.flows.iter().map(|flow| &flow.target.node)
    }

    pub(super) fn is_taken(&self, time: Duration) -> bool {
        self.taken.is_some_and(|taken| taken <= time)
    }
}

impl Session<'_> {
    fn end(&mut self, at: Duration) {
        self.life.end = self.life.end.min(at);
    }

    pub(super) fn name(&self) -> &str {
        self.consumer.map_or("the sweeper", |consumer| &consumer.name)
    }
}

/// The running total of weights that each last a while, after every change.
pub(super) fn levels(spans: impl IntoIterator<Item = (Range<Duration>, u64)>) -> Vec<(Duration, u64)> {
    let mut changes = BTreeMap::<Duration, i128>::new();
    for (span, weight) in spans.into_iter().filter(|(span, _)| !span.is_empty()) {
        *changes.entry(span.start).or_default() += i128::from(weight);
        *changes.entry(span.end).or_default() -= i128::from(weight);
    }
    let mut level = 0;
    let running = changes.into_iter().map(|(at, change)| {
        level += change;
        (at, level as u64)
    });
    running.collect()
}

/// The highest of [`levels`], and when it was first reached.
pub(super) fn peak(levels: &[(Duration, u64)]) -> (Duration, u64) {
    levels.iter().rev().copied().max_by_key(|(_, level)| *level).unwrap_or_default()
}

pub(super) fn overlap(one: &Range<Duration>, other: &Range<Duration>) -> bool {
    one.start <= other.end && other.start <= one.end
}
