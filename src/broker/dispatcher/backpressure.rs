//! The limits on deliveries that concern more than one consumer, and the waking of bindings that waited for room.

use std::mem;
use std::time::Duration;

use super::consumer::Consumer;
use super::consumer_set::ConsumerSet;
use super::receiver::Receiver;
use super::wait_list::{BindingKey, Limit, Membership, WaitList};
use crate::base::slab::Slab;
use crate::base::time::Monotonic;
use crate::broker::api::{ClientKey, ConsumerId};
use crate::broker::clients::ConsumerKey;
use crate::context::{Context, DestinationId};
use crate::queues::Subqueues;
use crate::store::SubqueueId;

/// The cost of the deliveries that may be on their way to one socket. One message may overshoot it.
const DELIVERY_WINDOW: u64 = 1 << 20;
/// The window while the deliveries to all sockets together exceed half of `limits.buffers`.
const REDUCED_WINDOW: u64 = 16 << 10;

/// The memory that an unacknowledged delivery takes when the message itself is in the store.
const UNACKED_COST: u64 = 256;
/// Such deliveries may take a quarter of the node's memory, or this much if that is more.
const MIN_UNACKED_BYTES: u64 = 16 << 20;
/// Beyond that limit each consumer may still hold this many, which exceeds every client's default prefetch for a
/// queue. Beyond twice the limit, each may hold one.
const REDUCED_PREFETCH: usize = 1024;

/// How often the bindings that wait at [`Limit::Node`] are tried again.
const RECHECK: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// How many bindings are woken at once when there is room again. The number doubles each turn while room is left.
/// Waking all of a wildcard consumer's bindings would cost a dispatch of each destination for every message.
///
/// The first is woken alone. An acknowledgement has already woken its own destination, which would otherwise be
/// serviced first and take all the room, every time.
const FIRST_BATCH: usize = 1;

/// A wait list whose resource has room: a consumer's, or else the client's own.
struct Waking {
    client: ClientKey,
    consumer: Option<ConsumerId>,
    batch: usize,
}

#[derive(Default)]
pub(super) struct Backpressure {
    /// The cost of the deliveries on their way to all sockets.
    pub(super) unflushed_cost: u64,
    /// Browsers' unacknowledged deliveries. They hold no claims, so the subqueues do not count them.
    browses: u64,
    waking: Vec<Waking>,
    /// The bindings that wait at [`Limit::Node`].
    throttled: WaitList,
    next_recheck: Monotonic,
    next_warning: Monotonic,
}

fn max_unacked(cx: &Context) -> u64 {
    MIN_UNACKED_BYTES.max(cx.limits().memory / 4) / UNACKED_COST
}

/// Whether a subqueue must stop delivering because too many refused messages wait for their redelivery. A consumer
/// that refuses everything holds nothing, so no other limit would stop it.
pub(super) fn has_too_many_delayed(cx: &Context, delayed: usize, queues: &Subqueues, id: SubqueueId) -> bool {
    delayed as u64 >= max_unacked(cx) && queues[id].claimed_count() >= REDUCED_PREFETCH as u64
}

impl Backpressure {
    pub(super) fn has_work(&self) -> bool {
        !self.waking.is_empty()
    }

    pub(super) fn has_window(&self, cx: &Context, receiver: &Receiver) -> bool {
        let is_reduced = self.unflushed_cost > cx.limits().clients.buffers / 2;
        receiver.unflushed_cost() < if is_reduced { REDUCED_WINDOW } else { DELIVERY_WINDOW }
    }

    /// Whether the node's limit makes a consumer acknowledge before it gets more. That never applies to one that holds
    /// nothing, so every consumer makes progress.
    pub(super) fn throttles(&self, cx: &Context, queues: &Subqueues, receiver: &Receiver, consumer: &Consumer) -> bool {
        let (used, limit) = (queues.stored_claims() + self.browses, max_unacked(cx));
        // A topic's copies are in memory, where the limits on messages already count them.
        if used < limit || consumer.reads_only_topics() {
            return false;
        }
        let allowed = if used < 2 * limit { REDUCED_PREFETCH } else { 1 };
        receiver.staged >= REDUCED_PREFETCH || consumer.unacked.len() >= allowed
    }

    pub(super) fn throttle(&mut self, key: BindingKey, membership: &mut Membership) {
        self.throttled.join(Limit::Node, key, membership);
    }

    /// Call when a client's delivery window may have room again.
    pub(super) fn wake_client(&mut self, client: ClientKey, receiver: &mut Receiver) {
        if receiver.waiters.begin_waking() {
            self.waking.push(Waking { client, consumer: None, batch: FIRST_BATCH });
        }
    }

    /// Call when a consumer has settled deliveries, or may have room for another reason.
    pub(super) fn wake_consumer(&mut self, key: ConsumerKey, consumer: &mut Consumer) {
        self.count_browses(consumer);
        if consumer.waiters.begin_waking() {
            self.waking.push(Waking { client: key.client, consumer: Some(key.id), batch: FIRST_BATCH });
        }
    }

    /// Call when the number of a consumer's unacknowledged deliveries changes.
    pub(super) fn count_browses(&mut self, consumer: &mut Consumer) {
        if consumer.is_browser() {
            let unacked = consumer.unacked.len() as u64;
            self.browses = self.browses + unacked - mem::replace(&mut consumer.counted_browses, unacked);
        }
    }

    /// Wakes the next batch from each wait list whose resource has room.
    pub(super) fn wake_bindings(
        &mut self,
        cx: &mut Context,
        queues: &Subqueues,
        receivers: &mut Slab<ClientKey, Receiver>,
        sets: &mut Slab<DestinationId, ConsumerSet>,
    ) {
        let mut waking = mem::take(&mut self.waking);
        waking.retain_mut(|Waking { client, consumer, batch }| {
            let Some(receiver) = receivers.get_mut(client) else { return false };
            let (limit, has_room, list) = match consumer {
                None => (Limit::Window, self.has_window(cx, receiver), &mut receiver.waiters),
                Some(id) => {
                    let Some(consumer) = receiver.consumers.get(id) else { return false };
                    let has_room = consumer.has_prefetch() && !self.throttles(cx, queues, receiver, consumer);
                    (Limit::Prefetch, has_room, &mut receiver.consumer_mut(*id).waiters)
                }
            };
            if has_room {
                wake(cx, sets, list, limit, *batch);
                *batch = batch.saturating_mul(2);
            }
            list.waking = has_room && !list.is_empty();
            list.waking
        });
        self.waking = waking;

        let now = cx.now.monotonic;
        if now >= self.next_recheck {
            self.next_recheck = now + RECHECK;
            if !self.throttled.is_empty() && now >= self.next_warning {
                self.next_warning = now + WARNING_INTERVAL;
                tracing::warn!(
                    "limits.memory has room for {} deliveries that await an acknowledgement or a redelivery, so \
                     consumers get less than their prefetch; `ferrymq list consumers` shows who holds them",
                    max_unacked(cx)
                );
            }
            wake(cx, sets, &mut self.throttled, Limit::Node, usize::MAX);
        }
    }

    pub(super) fn check(&self, receivers: &Slab<ClientKey, Receiver>) {
        let unflushed: u64 = receivers.values().map(Receiver::unflushed_cost).sum();
        assert_eq!(self.unflushed_cost, unflushed, "the node's unflushed cost");
        let consumers = receivers.values().flat_map(|receiver| receiver.consumers.values());
        assert_eq!(self.browses, consumers.map(|it| it.counted_browses).sum::<u64>(), "the browsers' deliveries");
    }
}

fn wake(
    cx: &mut Context,
    sets: &mut Slab<DestinationId, ConsumerSet>,
    list: &mut WaitList,
    limit: Limit,
    count: usize,
) {
    for BindingKey { destination, serial } in list.take(count) {
        if let Some(set) = sets.get_mut(&destination).filter(|set| set.get(serial).is_some()) {
            tracing::debug!(consumer = serial, ?destination, ?limit, "woke a consumer");
            set.binding_mut(serial).wait_lists.note_woken(limit);
            set.mark_ready(serial);
            cx.wake(destination);
        }
    }
}
