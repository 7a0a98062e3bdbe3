//! Computes an upper bound on each node's memory and store usage, to decide whether a limit may have blocked a message.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::disturbances::Disturbances;
use super::routes::Path;
use crate::base::identity::NodeName;
use crate::message::{Destination, Message};
use crate::sim::index::{ConsumerSession, CopyOwner, Delivery, Hop, IndexedRun, Journey, levels};
use crate::sim::scenario::FOREVER;

/// An upper bound on the cost of the headers that a scenario does not list.
const UNLISTED_HEADERS: u64 = 640;

/// A node drops its copies for a subscriber this long after it learns that the subscriber is gone.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Memory,
    Store,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Node,
    Destination(Destination),
    /// The subscription of the consumer with this index.
    Durable(usize),
}

type Accounts<T> = BTreeMap<(NodeName, Account, Resource), Vec<T>>;

/// The time that one copy of a message spends on one node. Each copy counts against the node's limits.
struct Stay<'a> {
    node: &'a NodeName,
    span: Range<Duration>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// A queue, an outbox, a history or a schedule.
    Queue,
    /// A subscriber's copy is never stored.
    Subscriber,
    Durable(usize),
}

pub(super) struct Usage<'a> {
    run: &'a IndexedRun<'a>,
    disturbances: &'a Disturbances<'a>,
    /// Computed on first use, because most runs never need it.
    levels: OnceCell<Accounts<(Duration, u64)>>,
}

/// The message's `Message::cost`, or an upper bound if it never crossed a link.
fn cost(journey: &Journey<'_>) -> u64 {
    journey.hops.iter().map(|hop| hop.cost).max().unwrap_or_else(|| {
        let head = journey.producer.head_of(journey.number());
        Message { head, body: Bytes::new() }.cost() + UNLISTED_HEADERS + journey.producer.size.0
    })
}

impl<'a> Usage<'a> {
    pub(super) fn new(run: &'a IndexedRun<'a>, disturbances: &'a Disturbances<'a>) -> Self {
        Self { run, disturbances, levels: OnceCell::new() }
    }

    /// Whether, within `span`, the origin may have had no room for one of the copies that the send makes.
    pub(super) fn stops_producer(&self, journey: &Journey<'_>, span: &Range<Duration>) -> bool {
        let (node, persistent) = (journey.origin, journey.producer.persistent);
        self.run.copies_of(journey.key.message).any(|copy| {
            let needs_memory = !persistent || !copy.is_queued() || self.run.plan.is_volatile(node);
            let is_full = |resource| self.is_full(node, copy, resource, true, span);
            (needs_memory && is_full(Resource::Memory)) || (persistent && is_full(Resource::Store))
        })
    }

    /// Whether, within `span`, a node of the path other than `holder` may have had no room for the message.
    pub(super) fn stops_transfer(
        &self,
        journey: &Journey<'_>,
        holder: &NodeName,
        path: &Path,
        span: &Range<Duration>,
    ) -> bool {
        // A durable subscription's backlog may not use the last eighth of the store, which is reserved for transit.
        let is_kept = self.run.durables_of(&journey.destination).next().is_some();
        path.nodes.iter().filter(|node| *node != holder).any(|node| {
            self.is_full(node, journey, Resource::Memory, false, span)
                || self.is_full(node, journey, Resource::Store, is_kept, span)
        })
    }

    /// Whether, within `span`, a topic may have been at its own memory limit on the node.
    pub(super) fn fills_memory(&self, node: &NodeName, topic: &Destination, span: &Range<Duration>) -> bool {
        self.peak(node, Account::Destination(topic.clone()), Resource::Memory, span) >= self.memory_limit(node, topic)
    }

    fn memory_limit(&self, node: &NodeName, destination: &Destination) -> u64 {
        let topology = &self.run.plan.topology;
        topology.policies.of(destination).memory_limit.unwrap_or(topology.nodes[node].limits.memory / 2)
    }

    /// Whether the node or the destination may have been at its limit within `span`. With `reserves_for_transit`, the
    /// node counts as full at 7/8 of its limit.
    fn is_full(
        &self,
        node: &NodeName,
        journey: &Journey<'_>,
        resource: Resource,
        reserves_for_transit: bool,
        span: &Range<Duration>,
    ) -> bool {
        let (topology, destination) = (&self.run.plan.topology, &journey.destination);
        let limits = topology.nodes[node].limits;
        let (of_node, own) = match resource {
            Resource::Memory => (limits.memory, Some(self.memory_limit(node, destination))),
            Resource::Store => (limits.store, topology.policies.of(destination).store_limit),
        };
        let of_node = if reserves_for_transit { of_node - of_node / 8 } else { of_node };
        let durables = self.run.durables_of(destination).filter_map(|session| session.durable);
        let mut accounts = durables.map(Account::Durable).chain([Account::Destination(destination.clone())]);
        self.peak(node, Account::Node, resource, span) + cost(journey) > of_node
            || own.is_some_and(|limit| accounts.any(|account| self.peak(node, account, resource, span) >= limit))
    }

    fn peak(&self, node: &NodeName, account: Account, resource: Resource, span: &Range<Duration>) -> u64 {
        let all = self.levels.get_or_init(|| self.measure());
        let Some(levels) = all.get(&(node.clone(), account, resource)) else { return 0 };
        let first = levels.partition_point(|(at, _)| *at <= span.start).saturating_sub(1);
        levels[first..].iter().take_while(|(at, _)| *at <= span.end).map(|(_, level)| *level).max().unwrap_or(0)
    }

    fn measure(&self) -> Accounts<(Duration, u64)> {
        let mut accounts = Accounts::new();
        let mut next_deliveries = BTreeMap::new();
        for journey in self.run.journeys.values().rev() {
            let mut stays = if journey.is_queued() { self.queue_stays(journey) } else { self.topic_stays(journey) };
            for session in self.run.sessions_of(&journey.destination).filter(|_| !journey.is_queued()) {
                let stream = (journey.key.message.producer, &journey.destination, session.id);
                let next = next_deliveries.entry(stream).or_insert(FOREVER);
                match journey.deliveries.iter().find(|delivery| delivery.session == session.id) {
                    Some(delivery) => *next = delivery.at,
                    None => stays.extend(self.unseen_stays(journey, session, *next)),
                }
            }
            let cost = cost(journey);
            for Stay { node, span, place } in stays {
                let is_stored = journey.producer.persistent && place != Place::Subscriber;
                let is_pinned = !is_stored || self.run.plan.is_volatile(node);
                // A queue or a durable subscription spools to the store what it does not keep in memory.
                let is_stored = is_stored || place != Place::Subscriber;
                let own = match place {
                    Place::Durable(index) => Account::Durable(index),
                    Place::Queue | Place::Subscriber => Account::Destination(journey.destination.clone()),
                };
                for resource in
                    is_pinned.then_some(Resource::Memory).into_iter().chain(is_stored.then_some(Resource::Store))
                {
                    for account in [Account::Node, own.clone()] {
                        accounts.entry((node.clone(), account, resource)).or_default().push((span.clone(), cost));
                    }
                }
            }
        }
        accounts.into_iter().map(|(key, stays)| (key, levels(stays))).collect()
    }

    /// The time by which the sender has received the acknowledgement, and freed its copy.
    fn released(&self, hop: &Hop<'_>) -> Duration {
        let (link, trip) = (Path::link(hop.from, hop.to), self.run.plan.hop_time(hop.to, hop.from, 0));
        hop.taken.map_or(FOREVER, |taken| self.disturbances.settled(&link, taken, trip))
    }

    /// The time by which `node` knows that the session has ended.
    fn noticed(&self, session: &ConsumerSession<'_>, node: &NodeName) -> Duration {
        self.disturbances.heard(session.node, session.life.end, node)
    }

    /// When a copy that `node` has held from `since` is gone at the latest: on refusal, with a lost store, or, if it is
    /// not persistent, at the next restart.
    fn lifetime(&self, journey: &Journey<'_>, node: &NodeName, since: Duration) -> Duration {
        let outages = self.run.outages.iter().filter(|outage| outage.node == node && outage.span.start > since);
        let mut fatal = outages.filter(|outage| !journey.producer.persistent || outage.loses(since));
        journey.refused.or(fatal.next().map(|outage| outage.span.end)).unwrap_or(FOREVER)
    }

    fn queue_stays(&self, journey: &Journey<'a>) -> Vec<Stay<'a>> {
        let each = journey.arrivals().map(|(node, since)| {
            let onward = journey.hops.iter().filter(|hop| hop.from == node && hop.at >= since);
            let local = journey.deliveries.iter().filter(|delivery| delivery.node == node && delivery.at >= since);
            let gone = onward.map(|hop| self.released(hop)).chain(local.filter_map(|delivery| delivery.acknowledged));
            let end = gone.fold(self.lifetime(journey, node, since), Duration::min);
            Stay { node, span: since..end, place: Place::Queue }
        });
        each.collect()
    }

    /// The copies of a topic message that were later transferred or delivered, and those in a history, a schedule or a
    /// durable subscription.
    fn topic_stays(&self, journey: &Journey<'a>) -> Vec<Stay<'a>> {
        let (run, mut stays) = (self.run, Vec::new());
        let history = run.plan.topology.policies.of(&journey.destination).history;
        let mut nodes = BTreeMap::new();
        for (node, since) in journey.arrivals() {
            nodes.entry(node).or_insert(since);
        }
        let mut durables = BTreeMap::<_, Vec<_>>::new();
        for session in run.durables_of(&journey.destination).filter(|it| it.consumer.is_some()) {
            durables.entry(session.durable).or_default().push(session);
        }
        for (node, since) in nodes {
            let mut add = |end: Duration, place| stays.push(Stay { node, span: since..end, place });
            for hop in journey.hops.iter().filter(|hop| hop.from == node && hop.subscription().is_none()) {
                for _ in hop.targets() {
                    add(self.released(hop), Place::Queue);
                }
            }
            for delivery in journey.deliveries.iter().filter(|delivery| delivery.node == node) {
                let end = || self.noticed(&run.sessions[delivery.session.0], node);
                match run.owner_of(journey, delivery) {
                    CopyOwner::Subscription(_) => {
                        add(delivery.acknowledged.or(delivery.refused).unwrap_or_else(end), Place::Subscriber);
                    }
                    CopyOwner::DeadLetter(_) => add(delivery.acknowledged.unwrap_or(FOREVER), Place::Queue),
                    CopyOwner::Queue | CopyOwner::Durable(_) => {}
                }
            }
            if history.as_ref().is_some_and(|history| history.is_kept_on(node)) {
                add(self.lifetime(journey, node, since), Place::Queue);
            }
            if journey.producer.schedule.is_some() && node == journey.origin {
                add(journey.first_seen().unwrap_or(FOREVER), Place::Queue);
            }
            for (index, sessions) in durables.iter().filter_map(|(index, sessions)| Some(((*index)?, sessions))) {
                let is_own = |it: &&Delivery<'_>| run.owner_of(journey, it) == CopyOwner::Durable(index);
                let consumed = journey.deliveries.iter().filter(is_own).find_map(|delivery| delivery.acknowledged);
                let passes = journey.hops.iter().any(|hop| hop.to == node && hop.subscription().is_some());
                let is_collected = sessions.iter().any(|session| session.node == node && session.selects(journey))
                    && journey.came(node).end >= sessions[0].life.start;
                if passes || is_collected {
                    add(consumed.unwrap_or_else(|| self.lifetime(journey, node, since)), Place::Durable(index));
                }
            }
        }
        stays
    }

    /// Where an undelivered copy for `session` may have waited. It was gone by `next`, when a later message arrived.
    fn unseen_stays(&self, journey: &Journey<'a>, session: &ConsumerSession<'_>, next: Duration) -> Vec<Stay<'a>> {
        let has_left = |node| journey.hops.iter().any(|hop| hop.from == node && hop.is_for(session.node));
        let may_be_owed = |node| session.selects(journey) && journey.came(node).end >= session.life.start;
        let holders = journey.arrivals().filter(|&(node, _)| !has_left(node) && may_be_owed(node));
        let each = holders.map(|(node, since)| {
            let is_local = node == session.node;
            let forgotten = self.noticed(session, node) + if is_local { Duration::ZERO } else { GRACE };
            let end = next.min(forgotten).min(self.lifetime(journey, node, since));
            Stay { node, span: since..end, place: if is_local { Place::Subscriber } else { Place::Queue } }
        });
        each.collect()
    }
}
