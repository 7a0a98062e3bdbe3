//! Hands messages to local consumers: those that wait, in rotation, and a topic's new ones as they arrive.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Dispatcher;
use super::binding::{Mode, State};
use super::groups::GroupChange;
use super::leases::Lease;
use super::receiver::Unflushed;
use super::slow_subscribers::SlowSubscribers;
use super::state_index::List;
use super::unacked::{ALL_TAGS, ReceiveState, Unacked};
use super::wait_list::BindingKey;
use crate::broker::api::{AckMode, Delivery, Hints, Output};
use crate::broker::clients::{Clients, ConsumerKey};
use crate::broker::dedup::DedupKey;
use crate::broker::destinations::Destinations;
use crate::broker::quotas::QUANTUM;
use crate::context::{Context, DestinationId};
use crate::demand::{Arrival, OwnershipRule, Plan, selects};
use crate::message::{CopyMarks, Head, Kind, Message, Resend};
use crate::queues::{Match, Next, Role, Seeker, Side, Subqueues, Taker, TransitState};
use crate::selector::keys_of;
use crate::store::{BatchId, DeliveryCounts};

/// A topic's subscribers do not compete for messages, so each gets this many in a row, which one write can carry.
const SUBSCRIBER_RUN: usize = 32;

/// A message for one binding.
struct Offer {
    message: Arc<Message>,
    /// Without a lease, the node keeps nothing that it could deliver again.
    lease: Option<Lease>,
    opens_group: bool,
}

impl Offer {
    fn without_lease(message: Arc<Message>) -> Self {
        Self { message, lease: None, opens_group: false }
    }
}

impl Dispatcher {
    /// Puts a message into the subqueues where it is to wait.
    pub(crate) fn enqueue(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        mut arrival: Arrival,
    ) {
        let destination = arrival.destination;
        let mut idle = SmallVec::new();
        let state = &queues[destination];
        if arrival.here && !destinations.fans_out(&state.name) {
            arrival.onward.push(state.main.unwrap_or_else(|| queues.main(destination)));
        } else if arrival.here {
            let marks = CopyMarks::take(&mut arrival.message);
            if marks.held_for.is_some() {
                destinations.keep_inherited(cx, queues, &arrival, &marks);
            } else if self.count_topic_arrival(cx, queues, &arrival) {
                idle = self.fan_out(cx, queues, clients, destinations, &mut arrival);
                destinations.keep_for_later(cx, queues, &mut arrival, &marks);
            }
        }
        cx.wake(destination);
        queues.insert(cx, arrival.message, &arrival.onward, arrival.counts, arrival.transit);
        // Idle subscribers are served at once, so that a subscriber to several topics gets their messages in order.
        for serial in idle {
            self.serve(cx, queues, clients, destinations, BindingKey { destination, serial }, Plan::EMPTY);
        }
    }

    /// Returns false if this node's subscribers have already had the message.
    fn count_topic_arrival(&mut self, cx: &mut Context, queues: &Subqueues, arrival: &Arrival) -> bool {
        let head = &arrival.message.head;
        self.sets.get_or_default(arrival.destination).arrived_cost += arrival.message.cost();
        let key = DedupKey::of_message(&queues[arrival.destination].name, head);
        key.is_none_or(|key| self.leases.deduplicator.consume(key, head.persistent, &mut cx.writes))
    }

    /// Delivers directly to the subscribers that need no copy kept, and adds the others' subqueues to the arrival.
    /// Returns those of the others that could take the message now.
    fn fan_out(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        arrival: &mut Arrival,
    ) -> SmallVec<[u64; 4]> {
        let (destination, head) = (arrival.destination, &arrival.message.head);
        let needs_no_copy = head.expires.is_none() && arrival.counts.deliveries == 0;
        let (mut idle, mut bridges) = (SmallVec::new(), Vec::new());
        for serial in self.sets[&destination].candidates(head) {
            let binding = self.sets[&destination].binding(serial);
            if !selects(binding.selector.as_ref(), head) || binding.is_own(head) {
                continue;
            }
            // The broker behind a bridge gives one copy to all its subscribers.
            if let Some(bridge) = &binding.bridge {
                let is_served = bridges.contains(&binding.consumer.client)
                    || destinations.durables().collect_for(&bridge.name, &head.destination);
                if is_served || bridge.bars(head) {
                    continue;
                }
                bridges.push(binding.consumer.client);
            }
            let receiver = &self.receivers[&binding.consumer.client];
            let consumer = &receiver.consumers[&binding.consumer.id];
            let is_idle = matches!(binding.mode, Mode::Consuming)
                && queues[binding.queue].is_empty()
                && self.backpressure.has_window(cx, receiver)
                && consumer.has_prefetch();
            if is_idle && needs_no_copy && consumer.subscription.mode == AckMode::Auto {
                let offer = Offer::without_lease(Arc::clone(&arrival.message));
                self.deliver(cx, queues, clients, destinations, BindingKey { destination, serial }, offer);
                continue;
            }
            arrival.onward.push(binding.queue);
            idle.extend(is_idle.then_some(serial));
            if binding.state == State::Idle {
                self.set_mut(destination).mark_ready(serial);
            }
        }
        idle
    }

    /// Gives a topic's message to one subscriber alone, which has just subscribed. The next dispatch delivers it.
    pub(crate) fn enqueue_for(
        &self,
        cx: &mut Context,
        queues: &mut Subqueues,
        consumer: ConsumerKey,
        topic: DestinationId,
        message: Message,
    ) {
        let binding = self.sets.get(&topic).and_then(|set| set.get(self.consumer(consumer).serial));
        if let Some(binding) = binding.filter(|binding| selects(binding.selector.as_ref(), &message.head)) {
            queues.insert(cx, Arc::new(message), &[binding.queue], DeliveryCounts::default(), TransitState::default());
        }
    }

    /// Tells a destination's consumer set what other nodes want, and whether they send to it. Call before
    /// [`Self::dispatch`].
    pub(crate) fn prepare(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        remote: &Plan,
        has_inflows: bool,
    ) {
        let set = self.sets.get_or_default(destination);
        (set.wanted_elsewhere, set.has_inflows) = (!remote.is_empty(), has_inflows);
        if mem::take(&mut queues[destination].copy_returned) {
            set.mark_idle_ready();
        }
        while let Some(first) = { set.listed(List::Standby).next() }
            && !OwnershipRule::new(cx.name(), set, remote).is_outranked(first.exclusive, cx.name())
        {
            let serial = first.serial;
            tracing::debug!(consumer = serial, ?destination, "a standby consumer takes over");
            set.retry(serial);
        }
        let Some(main) = queues[destination].main else { return };
        queues[main].index_by(|| set.shapes().chain(remote.shapes()));
        // A backlog that nobody reads must not fill the memory, which would stop its producers.
        if matches!(queues[destination].name.kind(), Kind::Queue | Kind::Subscription) && !set.has_consumer_anywhere() {
            queues.spool(cx, main);
        }
    }

    /// Delivers a destination's waiting messages, for one quantum. Returns false if its consumers may want more, in
    /// which case the destination is woken again.
    pub(crate) fn dispatch(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        destination: DestinationId,
        remote: &Plan,
    ) -> bool {
        let is_topic = queues[destination].name.kind().is_any_topic();
        let shared = queues[destination].main.filter(|_| !is_topic);
        let run = if is_topic { SUBSCRIBER_RUN } else { 1 };
        let (mut rotation, mut left) = (mem::take(&mut self.rotation), QUANTUM);
        let set = self.set_mut(destination);
        rotation.begin(set.last_served, shared.map(|main| &queues[main]), set);
        while let Some((rank, serial)) = set.pop_ready() {
            rotation.call(rank, serial);
            left += run;
        }
        while left > 0
            && let Some(turn) = rotation.next(shared.map(|main| &mut queues[main]), &self.sets[&destination])
        {
            let (key, run) =
                (BindingKey { destination, serial: turn.id }, if rotation.is_empty() { left } else { run });
            let served = (0..run).take_while(|_| self.serve(cx, queues, clients, destinations, key, remote)).count();
            left = left.saturating_sub(served);
            let set = self.set_mut(destination);
            if set.has_inflows && !is_topic {
                let selector = set.binding(turn.id).selector.clone();
                set.tried_selectors.extend(selector);
            }
            if served == run {
                rotation.again(turn);
            }
        }
        let set = self.set_mut(destination);
        set.unfinished = left == 0;
        if set.unfinished {
            for serial in rotation.suspend(Side::Local, shared.map(|main| &mut queues[main])) {
                set.retry(serial);
            }
            cx.wake(destination);
        }
        self.rotation = rotation;
        left > 0
    }

    /// Deals with a binding's next message. If it has no room or there is none, notes what it waits for and returns false.
    fn serve(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        key: BindingKey,
        remote: &Plan,
    ) -> bool {
        let BindingKey { destination, serial } = key;
        let has_room = self.has_room_or_wait(cx, queues, destinations, key);
        let set = self.sets.get_mut(&destination).expect("a destination with a binding has a consumer set");
        let binding = set.binding(serial);
        if !matches!(binding.mode, Mode::Consuming) {
            return self.replay(cx, queues, clients, destinations, key, has_room);
        } else if !has_room {
            return false;
        }
        let rule = OwnershipRule::new(cx.name(), set, remote);
        if rule.is_outranked(binding.exclusive, cx.name()) {
            tracing::debug!(consumer = serial, ?destination, "a consumer stands by behind an exclusive one");
            set.set_state(serial, State::Standby);
            return false;
        }

        let (queue, selector) = (binding.queue, binding.selector.as_ref());
        let is_shared = queues[queue].role == Role::Main;
        let seeker = Seeker { taker: &Taker::Consumer(serial), keys: Some(keys_of(selector)) };
        // What a filter bars stays in a queue, for other consumers. A durable subscription has no others.
        let leaves_barred = binding.bridge.is_some() && queues[destination].name.kind() != Kind::Subscription;
        let next = queues.next(cx, queue, seeker, |queued| match &queued.message.head {
            _ if !is_shared => Match::Take,
            head if leaves_barred && binding.is_barred(head) => Match::Never,
            head => rule.match_local(serial, selector, head),
        });
        let Next::Ready(position) = next else {
            if next == Next::Later {
                set.retry(serial)
            } else {
                set.set_state(serial, State::Idle)
            }
            return false;
        };

        let (claim, queued) = queues.take(cx, queue, position);
        let head = &queued.message.head;
        let may_be_resend = is_shared && head.resend != Resend::Unknown;
        let dedup_key = if may_be_resend { DedupKey::of_message(&queues[destination].name, head) } else { None };
        let is_unwanted = binding.is_own(head) || binding.is_barred(head);
        if is_unwanted || dedup_key.is_some_and(|key| !self.leases.deduplicator.begin_delivery(key)) {
            queues.remove(cx, claim);
            return true;
        }
        set.last_served = Some(serial);
        let spread_by_hash = set.groups.is_full();
        let group = if is_shared { set.groups.note_delivery(head, serial) } else { None };
        if let Some(GroupChange::Closed(owner)) = group {
            // A free place in a full table changes the owners of the groups that were spread by hash.
            if spread_by_hash {
                queues[queue].reconsider()
            } else {
                queues[queue].release(owner)
            }
            cx.wake(destination);
        }
        let (lease, opens_group) = (Some(Lease { claim, dedup_key }), group == Some(GroupChange::Opened));
        self.deliver(cx, queues, clients, destinations, key, Offer { message: queued.message, lease, opens_group });
        true
    }

    /// [`Self::serve`] for a binding that is shown messages which stay where they are.
    fn replay(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        key: BindingKey,
        has_room: bool,
    ) -> bool {
        let set = self.set_mut(key.destination);
        let binding = set.binding_mut(key.serial);
        let (Mode::CatchingUp(replay) | Mode::Browsing(replay)) = &binding.mode else {
            set.set_state(key.serial, State::Done);
            return false;
        };
        let (replay, taker) = (**replay, Taker::Consumer(key.serial));
        let is_wanted = |head: &Head| selects(binding.selector.as_ref(), head) && !binding.is_own(head);
        let next = match replay.left {
            0 => Next::Nothing,
            // Looking ahead would keep requesting a page, and starve the consumers that could use theirs.
            _ if !has_room => return false,
            _ => queues.next(cx, replay.queue, &taker, |queued| {
                let position = queued.entry.position;
                let is_due = position >= replay.from && replay.at_start.has_given(position);
                let stops = position >= replay.end || (is_due && is_wanted(&queued.message.head));
                if stops { Match::Take } else { Match::Never }
            }),
        };
        match (next, &mut binding.mode) {
            (Next::Later, _) => {
                set.mark_ready(key.serial);
                return false;
            }
            (Next::Ready(position), Mode::CatchingUp(replay) | Mode::Browsing(replay)) if position < replay.end => {
                (replay.from, replay.left) = (position + 1, replay.left - 1);
                queues[replay.queue].mark_seen(&taker, position);
                let offer = Offer::without_lease(Arc::clone(&queues[replay.queue].at(position).message));
                self.deliver(cx, queues, clients, destinations, key, offer);
                return true;
            }
            (_, mode @ Mode::CatchingUp(_)) => *mode = Mode::Consuming,
            (_, mode) => {
                *mode = Mode::Browsed;
                let ConsumerKey { client, id } = binding.consumer;
                let consumer = self.receiver_mut(client).consumer_mut(id);
                consumer.queues_to_browse -= 1;
                if consumer.queues_to_browse == 0 {
                    clients.send(client, Output::NothingLeft(id), BatchId::default());
                }
            }
        }
        queues[replay.queue].forget_taker(&taker);
        true
    }

    fn deliver(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        destinations: &Destinations,
        key: BindingKey,
        Offer { message, mut lease, opens_group }: Offer,
    ) {
        let reply_to = message.head.extras.as_ref().and_then(|extras| extras.reply_to.as_ref());
        let reply_to_deleted = reply_to.is_some_and(|name| destinations.temporaries().is_deleted(cx, name));
        let cost = lease.as_ref().map_or_else(|| message.cost(), |lease| lease.claim.entry.cost);
        let redeliveries = lease.as_ref().map_or(0, |lease| lease.claim.entry.counts.deliveries);
        if let Some(lease) = &mut lease {
            queues.count_deliveries(cx, &mut lease.claim, 1);
        }
        // If the message left before its new count was stored, a crash would repeat it without the redelivered flag.
        let after = if message.head.persistent { cx.writes.delivery_barrier() } else { BatchId::default() };

        let to @ ConsumerKey { client, id } = self.set_mut(key.destination).count_delivery(key.serial, cost).consumer;
        let receiver = self.receivers.get_mut(&client).expect("a binding's client is connected");
        let tag = receiver.next_tag();
        let consumer = receiver.consumer_mut(id);
        let is_auto = consumer.subscription.mode == AckMode::Auto;
        if consumer.outstanding == 0 && consumer.unacked.is_empty() {
            consumer.last_progress = cx.now.monotonic;
        }
        consumer.outstanding += 1;
        self.pulls.cancel(to, &mut consumer.pull);
        if !is_auto {
            self.backpressure.count_browses(consumer);
            let state = ReceiveState::Unknown;
            receiver.await_ack(id, Unacked { tag, id: message.head.id.clone(), lease: lease.take(), state });
        }
        // A subscriber's subqueue may be deleted before the flush, so its copy cannot wait for that.
        if let Some(lease) = lease.take_if(|lease| lease.is_subscriber_copy(queues)) {
            queues.remove(cx, lease.claim);
        }
        self.backpressure.unflushed_cost += cost;
        receiver.push_unflushed(Unflushed { tag, cost, auto: is_auto.then_some(id), lease });
        let hints = Hints { opens_group, reply_to_deleted };
        clients.send(client, Output::Deliver(Delivery { consumer: id, tag, message, redeliveries, hints }), after);
    }

    /// Makes room in a full topic, by dropping the copies that were kept only in case they must be dead-lettered.
    ///
    /// A subscriber that acknowledges in batches may do so only after half its prefetch, which it may never reach while the
    /// producers wait.
    pub(crate) fn drop_delivered_copies(&mut self, cx: &mut Context, queues: &mut Subqueues, topic: DestinationId) {
        if queues.capacity(cx).admits_to_memory(topic) {
            return;
        }
        for ConsumerKey { client, id } in self.sets[&topic].bindings().map(|binding| binding.consumer) {
            let consumer = self.receivers.get_mut(&client).expect("a binding's client is connected").consumer_mut(id);
            if consumer.subscription.mode != AckMode::Buffered {
                continue;
            }
            for delivery in consumer.unacked.range_mut(ALL_TAGS).rev().take_while(|delivery| delivery.lease.is_some()) {
                if let Some(lease) = delivery.lease.take_if(|lease| lease.is_subscriber_copy(queues)) {
                    queues.remove(cx, lease.claim);
                }
            }
            // A consumer that also reads queues keeps its entries: it may name one as the end of a range.
            while consumer.reads_only_topics()
                && let Some(delivery) = consumer.unacked.pop_first_in(ALL_TAGS)
            {
                consumer.unacked.forget(&delivery, consumer.subscription.prefetch);
                if let Some(lease) = delivery.lease {
                    queues.remove(cx, lease.claim);
                }
            }
        }
    }

    /// Call after a topic's dispatch has finished.
    pub(crate) fn slow_subscribers(
        &self,
        cx: &Context,
        queues: &Subqueues,
        topic: DestinationId,
    ) -> Option<SlowSubscribers> {
        let busy = self.sets[&topic].listed(List::Busy).map(|binding| (binding, self.consumer(binding.consumer)));
        SlowSubscribers::find(cx, queues, topic, busy)
    }
}
