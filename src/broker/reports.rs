//! What the broker tells an operator of its destinations, clients and subscriptions. Nothing here changes the parts.

use std::cmp::Reverse;

use super::bridges::Bridges;
use super::clients::Clients;
use super::destinations::Destinations;
use super::dispatcher::Dispatcher;
use super::ingress::Ingress;
use super::transactions::{Transaction, Transactions};
use crate::base::identity::NodeName;
use crate::context::{Context, DestinationId};
use crate::message::{Destination, Head, Kind, Pattern};
use crate::operations::status::{BrokerStatus, DestinationStatus, LinkState};
use crate::operations::{
    BranchRow, ConnectionRow, ConsumerRow, DrainBlockers, Holding, Listing, Page, SubscriptionRow,
};
use crate::queues::{Claim, Match, Next, Subqueues, Taker};
use crate::store::SubqueueId;

/// The first message that waits in a destination.
pub(crate) enum First {
    Found(Box<Head>),
    /// It is being read from the store.
    Later,
    Nothing,
}

/// A read-only view of the broker.
pub(crate) struct Reports<'a> {
    pub(super) clients: &'a Clients,
    pub(super) destinations: &'a Destinations,
    pub(super) bridges: &'a Bridges,
    pub(super) dispatcher: &'a Dispatcher,
    pub(super) transactions: &'a Transactions,
    pub(super) ingress: &'a Ingress,
}

impl Reports<'_> {
    pub(crate) fn connection_count(&self) -> u64 {
        self.clients.count() as u64
    }

    pub(crate) fn broker_status(&self, cx: &Context) -> Vec<BrokerStatus> {
        self.bridges.status(cx, |client| self.dispatcher.deliveries_to(client))
    }

    pub(crate) fn blocked_count(&self) -> u64 {
        self.ingress.blocked_count()
    }

    pub(crate) fn resends_dropped(&self) -> u64 {
        self.ingress.resends_dropped() + self.dispatcher.duplicates_dropped()
    }

    fn describe(&self, cx: &Context, queues: &Subqueues, id: DestinationId) -> DestinationStatus {
        let (state, waiting) = (&queues[id], |queue: SubqueueId| queues[queue].waiting_count());
        DestinationStatus {
            name: state.name.to_string(),
            depth: state.usage.depth,
            consumers: self.dispatcher.consumer_count(id) as u64,
            dropped: state.dropped,
            arrived: state.arrived,
            delivered: self.dispatcher.delivery_count(id),
            bytes: state.usage.stored + state.usage.pinned,
            sent: state.sent,
            consumed: state.consumed,
            expired: state.expired,
            in_flight: state.main.map_or(0, |main| queues[main].claimed_count()),
            scheduled: Some(state.job_queues().map(waiting).sum()),
            history: state.history.map_or(0, waiting),
            producers: self.clients.producers().count(&state.name) as u64,
            memory: state.usage.pinned,
            memory_limit: queues.capacity(cx).memory_limit(id),
        }
    }

    pub(crate) fn destination_status(&self, cx: &Context, queues: &Subqueues) -> Vec<DestinationStatus> {
        let mut status: Vec<_> = queues.destinations().map(|(id, _)| self.describe(cx, queues, id)).collect();
        status.sort_by(|one, other| one.name.cmp(&other.name));
        status
    }

    /// The deepest first.
    pub(crate) fn list_destinations(
        &self,
        cx: &Context,
        queues: &Subqueues,
        listing: &Listing,
    ) -> Page<DestinationStatus> {
        let mut listed: Vec<_> = queues.destinations().filter(|(_, it)| listing.covers(&(&it.name).into())).collect();
        listed.sort_by_key(|(_, state)| (Reverse(state.usage.depth), state.name.kind().is_temporary(), &state.name));
        listing.page(listed, |(id, _)| self.describe(cx, queues, id))
    }

    pub(crate) fn list_consumers(&self, listing: &Listing) -> Page<ConsumerRow> {
        self.dispatcher.list_consumers(self.clients, listing)
    }

    /// The oldest first.
    pub(crate) fn list_connections(&self, listing: &Listing) -> Page<ConnectionRow> {
        let mut listed: Vec<_> = self.clients.iter().filter(|(_, state)| state.is_connected()).collect();
        listed.sort_by_key(|(client, _)| *client);
        listing.page(listed, |(client, state)| ConnectionRow {
            id: state.connection().to_string(),
            client_id: state.client_id().map(ToString::to_string),
            user: state.user().map(ToString::to_string),
            address: state.address().map(|address| address.to_string()),
            consumers: self.dispatcher.consumers_of(client).len() as u64,
            transactions: self.transactions.open_count(client) as u64,
            blocked: self.ingress.blocked_of(client),
        })
    }

    pub(crate) fn list_subscriptions(&self, queues: &Subqueues, listing: &Listing) -> Page<SubscriptionRow> {
        let listed = self.destinations.durables().at_home().filter(|(_, demand, _)| listing.covers(&demand.pattern));
        listing.page(listed.collect(), |(key, demand, hidden)| {
            let id = queues.find(hidden);
            SubscriptionRow {
                client_id: key.client_id.to_string(),
                name: key.name.to_string(),
                topic: demand.pattern.to_string(),
                selector: demand.selector.as_ref().map(ToString::to_string),
                destination: hidden.to_string(),
                depth: id.map_or(0, |id| queues[id].usage.depth),
                connected: id.is_some_and(|id| self.dispatcher.has_consumer_anywhere(id)),
            }
        })
    }

    pub(crate) fn list_branches(&self, listing: &Listing) -> Page<BranchRow> {
        self.transactions.list_branches(listing)
    }

    /// A destination, and for a topic the hidden queues of its durable subscriptions.
    pub(crate) fn related(&self, name: &Destination) -> Vec<Destination> {
        let collects_it = |hidden: &&Destination| {
            name.kind() == Kind::Topic && Pattern::subscribed_by(hidden).is_some_and(|topics| topics.draws(name))
        };
        let hidden = self.destinations.durables().hidden_queues().into_keys().filter(collects_it);
        [name].into_iter().chain(hidden).cloned().collect()
    }

    /// The subqueues whose messages could be delivered or forwarded now.
    fn live_queues(&self, queues: &Subqueues, id: DestinationId) -> Vec<SubqueueId> {
        let shared = queues[id].main.into_iter().chain(queues[id].transit_queues.values().copied());
        shared.chain(self.dispatcher.subscriber_queues(queues, id)).collect()
    }

    /// The first message in the destination's longest subqueue. If that is paged out, this has it read.
    pub(crate) fn first_waiting(&self, cx: &mut Context, queues: &mut Subqueues, name: &Destination) -> First {
        let live = queues.find(name).map(|id| self.live_queues(queues, id)).unwrap_or_default();
        let Some(longest) = live.into_iter().max_by_key(|&queue| queues[queue].waiting_count()) else {
            return First::Nothing;
        };
        match queues.next(cx, longest, &Taker::First, |_| Match::Take) {
            Next::Ready(position) => First::Found(Box::new(queues[longest].at(position).message.head.clone())),
            Next::Later => First::Later,
            Next::Nothing => First::Nothing,
        }
    }

    /// What this node has of a destination, for `explain`. The mesh adds the remote consumers and the transfers in doubt.
    pub(crate) fn holding(
        &self,
        cx: &Context,
        queues: &Subqueues,
        name: &Destination,
        first: Option<&Head>,
    ) -> Holding {
        let holding = Holding {
            node: cx.name().to_string(),
            destination: name.to_string(),
            topic: name.kind().is_any_topic(),
            brokers_down: self
                .broker_status(cx)
                .into_iter()
                .filter(|it| it.sends && it.state == LinkState::Down)
                .collect(),
            ..Holding::default()
        };
        let Some(id) = queues.find(name) else { return holding };
        let (state, waiting) = (&queues[id], |queue: SubqueueId| queues[queue].waiting_count());
        let blocked = self.ingress.blocked_for(id);
        let limit = || match self.ingress.blocking_resource(id) {
            Some(resource) => queues.capacity(cx).describe(resource),
            None => "an earlier send or commit on the same connection waits for room".to_owned(),
        };
        let is_own = |claim: &&Claim| queues[claim.queue].destination == id;
        let transactions = self.transactions.all().chain(self.ingress.commits());
        Holding {
            depth: state.usage.depth,
            waiting: self.live_queues(queues, id).into_iter().map(waiting).sum(),
            scheduled: state.scheduled.into_iter().chain(state.handover).map(waiting).sum(),
            dead: state.dead_letters.map_or(0, waiting),
            oldest_seconds: first.filter(|it| it.timestamp.0 > 0).map(|it| cx.now.wall.since(it.timestamp).as_secs()),
            blocked,
            limit: (blocked > 0).then(limit),
            prospects: self.dispatcher.prospects(cx, queues, id, first, |it| self.bridges.shown_name(cx, &it.name)),
            stalled: self.dispatcher.stalled(cx, queues, self.clients, id, first),
            delayed: self.dispatcher.delayed().filter(is_own).count() as u64,
            uncommitted: transactions.flat_map(Transaction::claims).filter(is_own).count() as u64,
            ..holding
        }
    }

    /// What keeps `draining_node`, which may be this node, from being retired, as far as the broker knows.
    pub(crate) fn drain_blockers(&self, cx: &Context, queues: &Subqueues, draining_node: &NodeName) -> DrainBlockers {
        let (mut blockers, drains) = (DrainBlockers::default(), self.destinations.drains());
        if draining_node == cx.name() && !drains.is_draining() {
            blockers.remaining.push("it is not being drained".to_owned());
        } else if !drains.is_adopted(draining_node) {
            blockers.remaining.push(format!("it has yet to hear that an heir has taken over from {draining_node}"));
        }
        if draining_node != cx.name() {
            return blockers;
        }
        let waiting = |queue: Option<SubqueueId>| queue.map_or(0, |queue| queues[queue].waiting_count());
        let mut scheduled = 0;
        for (_, state) in queues.destinations() {
            scheduled += waiting(state.scheduled) + waiting(state.handover);
            // Other nodes keep histories of their own.
            blockers.messages += state.usage.depth - waiting(state.history);
        }
        let closing = self.clients.iter().filter(|&(client, state)| {
            state.is_open() || !self.dispatcher.is_flushed(client) || self.ingress.is_blocked(client)
        });
        let counts = [
            (closing.count() as u64, "connections are closing"),
            (blockers.messages - scheduled, "messages have yet to leave"),
            (self.transactions.prepared().len() as u64, "prepared XA branches await a decision"),
            (scheduled, "scheduled messages have yet to move to the heir, or to fall due"),
        ];
        let left = counts.into_iter().filter(|(count, _)| *count > 0);
        blockers.remaining.extend(left.map(|(count, what)| format!("{count} {what}")));
        blockers
    }
}
