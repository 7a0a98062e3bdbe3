//! Handles what clients say of their deliveries.
//!
//! Settling takes two steps. The first finds the deliveries that a command names, and frees their prefetch. The second,
//! [`Dispatcher::end_deliveries`], follows at once or when their transaction commits.

use std::iter;

use smallvec::{SmallVec, smallvec};
use smol_str::SmolStr;

use super::Dispatcher;
use super::leases::{Lease, Leases};
use super::settled::{Settled, SettledDelivery};
use super::unacked::{ALL_TAGS, ReceiveState};
use crate::broker::api::{ClientKey, Deliveries, Outcome, RangeEnd, Settlement, Tag};
use crate::broker::clients::{Clients, ConsumerKey};
use crate::broker::dedup::DedupKey;
use crate::context::Context;
use crate::queues::{Claim, Subqueues};

fn ignore(cx: &mut Context, client: ClientKey, count: u64) {
    if count > 0 {
        tracing::debug!(client = %client.0, count, "ignored acknowledgements of unknown deliveries");
        cx.counters.ignored_acks += count;
    }
}

/// The first and last tag that the client certainly means, unless it names a delivery of an earlier connection.
fn named_tags(deliveries: &Deliveries) -> Option<(Tag, Tag)> {
    match deliveries {
        Deliveries::Each(tags) => Some((*tags.start(), *tags.end())),
        Deliveries::UpTo(last) => Some((*last, *last)),
        Deliveries::Counted(range) if let RangeEnd::Tag(last) = range.last => Some((last, last)),
        Deliveries::Counted(_) => None,
    }
}

fn end_lease(
    leases: &mut Leases,
    cx: &mut Context,
    queues: &mut Subqueues,
    clients: &mut Clients,
    client: ClientKey,
    lease: Lease,
    outcome: Outcome,
) {
    let stored = lease.claim.entry.stored;
    leases.end(cx, queues, lease, outcome);
    if stored {
        clients.note_write(cx, client);
    }
}

impl Dispatcher {
    /// Takes the deliveries that a settlement covers from their consumer, and returns their credit.
    pub(crate) fn settle(&mut self, cx: &mut Context, client: ClientKey, settlement: &Settlement) -> Settled {
        let &Settlement { consumer: id, ref deliveries, outcome, .. } = settlement;
        let receiver = self.receivers.get_mut(&client).expect("the client is connected");
        let runs: SmallVec<[_; 2]> = match deliveries {
            Deliveries::Each(tags) => smallvec![tags.start().0..tags.end().0.saturating_add(1)],
            Deliveries::UpTo(last) => smallvec![0..last.0.saturating_add(1)],
            Deliveries::Counted(range) => receiver.covered_by(id, range),
        };
        let (key, mut settled, mut found, mut may_be_forgotten) =
            (ConsumerKey { client, id }, Settled::default(), 0, false);
        if let Some(consumer) = receiver.consumers.get_mut(&id) {
            if outcome == Outcome::Received {
                found = usize::from(runs.iter().any(|run| consumer.unacked.first_in(run.clone()).is_some()));
                consumer.mark_seen_before(runs.first().map_or(0, |latest| latest.end));
            } else {
                for run in runs {
                    let taken = iter::from_fn(|| consumer.pop_settled(run.clone()));
                    settled.deliveries.extend(taken.map(|delivery| SettledDelivery {
                        consumer: key,
                        delivery,
                        outcome,
                    }));
                }
                found = settled.deliveries.len();
                if found > 0 {
                    consumer.last_progress = cx.now.monotonic;
                }
            }
            if let Some((first, last)) = named_tags(deliveries) {
                consumer.outstanding -= consumer.unacked.free_forgotten(last);
                may_be_forgotten = consumer.unacked.may_have_forgotten(first);
            }
            self.backpressure.wake_consumer(key, consumer);
        }
        let unknown = match deliveries {
            _ if may_be_forgotten => 0,
            Deliveries::Each(tags) if outcome != Outcome::Received => tags.end().0 - tags.start().0 + 1 - found as u64,
            _ => (found == 0).into(),
        };
        ignore(cx, client, unknown);
        settled.is_incomplete = outcome != Outcome::Received
            && matches!(deliveries, Deliveries::Counted(it) if matches!(it.last, RangeEnd::Earlier(_)) && it.count != found);
        settled
    }

    /// Removes, delays or discards settled messages. The next confirmation to `client` waits for the resulting writes.
    pub(crate) fn end_deliveries(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        client: ClientKey,
        deliveries: impl IntoIterator<Item = SettledDelivery>,
    ) {
        for SettledDelivery { delivery, outcome, .. } in deliveries {
            if let Some(lease) = delivery.lease {
                end_lease(&mut self.leases, cx, queues, clients, client, lease, outcome);
            }
        }
    }

    /// Remembers why a client gave up on messages, for their dead letters. Call before ending the deliveries.
    pub(crate) fn note_reject_cause(&mut self, settled: &Settled, cause: &str) {
        let rejected = settled.deliveries.iter().filter(|settled| settled.outcome == Outcome::Rejected);
        for lease in rejected.filter_map(SettledDelivery::lease) {
            self.leases.note_reject_cause(&lease.claim, cause.into());
        }
    }

    pub(crate) fn take_reject_cause(&mut self, claim: &Claim) -> Option<SmolStr> {
        self.leases.take_reject_cause(claim)
    }

    /// Undoes a settlement. As in ActiveMQ, a consumer that still exists keeps the message, and may settle it again.
    pub(crate) fn roll_back(&mut self, cx: &mut Context, queues: &mut Subqueues, settled: SettledDelivery) {
        let SettledDelivery { consumer: ConsumerKey { client, id }, mut delivery, .. } = settled;
        let Some(receiver) = self.receivers.get_mut(&client).filter(|it| it.consumers.contains_key(&id)) else {
            if let Some(lease) = delivery.lease {
                self.leases.release(cx, queues, lease);
            }
            return;
        };
        if let Some(lease) = delivery.lease.as_mut().filter(|_| delivery.state != ReceiveState::Seen) {
            queues.count_deliveries(cx, &mut lease.claim, 1);
        }
        match delivery.state {
            ReceiveState::Unknown => receiver.consumer_mut(id).outstanding += 1,
            ReceiveState::Seen | ReceiveState::RolledBack => delivery.state = ReceiveState::RolledBack,
        }
        receiver.await_ack(id, delivery);
    }

    /// Counts settlements into a client's open transactions, or out of them. They count against the node's limit on
    /// unacknowledged deliveries.
    pub(crate) fn count_staged(&mut self, client: ClientKey, change: isize) {
        let staged = &mut self.receiver_mut(client).staged;
        *staged = staged.checked_add_signed(change).expect("no more settlements leave than were staged");
    }

    /// Takes up a settlement that a prepared branch held before a restart.
    pub(crate) fn recover_settlement(&mut self, lease: Lease, outcome: Outcome) -> SettledDelivery {
        if let Some(key) = lease.dedup_key {
            self.leases.deduplicator.begin_delivery(key);
        }
        SettledDelivery::recovered(lease, outcome)
    }

    /// Durably records that the branch `key` has been committed. Returns false if it already had been.
    pub(crate) fn consume_once(&mut self, cx: &mut Context, key: DedupKey) -> bool {
        self.leases.deduplicator.consume(key, true, &mut cx.writes)
    }

    /// The connection has written all deliveries up to `through` to its socket.
    pub(crate) fn flushed(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        client: ClientKey,
        through: Tag,
    ) {
        let receiver = self.receivers.get_mut(&client).expect("the client is connected");
        while let Some(flushed) = receiver.pop_flushed(through) {
            self.backpressure.unflushed_cost -= flushed.cost;
            if let Some(id) = flushed.auto
                && let Some(consumer) = receiver.consumers.get_mut(&id)
            {
                consumer.outstanding -= 1;
                consumer.last_progress = cx.now.monotonic;
                self.backpressure.wake_consumer(ConsumerKey { client, id }, consumer);
            }
            if let Some(lease) = flushed.lease {
                end_lease(&mut self.leases, cx, queues, clients, client, lease, Outcome::Accepted);
            }
        }
        self.backpressure.wake_client(client, receiver);
    }

    /// Takes back a delivery that the connection did not write, as if it had never been made.
    pub(crate) fn withhold(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey, tag: Tag) {
        if let Some(mut lease) = self.receiver_mut(client).withhold(tag) {
            queues.count_deliveries(cx, &mut lease.claim, -1);
            self.leases.release(cx, queues, lease);
        }
    }

    /// Stops counting a closing consumer's deliveries after `last_seen`: it only prefetched them.
    pub(crate) fn uncount_unseen(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: ConsumerKey,
        last_seen: Tag,
    ) {
        let Some(consumer) = self.receiver_mut(key.client).consumers.get_mut(&key.id) else { return };
        let all = consumer.unacked.range_mut(ALL_TAGS);
        let unseen = all.filter(|delivery| delivery.state == ReceiveState::Unknown && delivery.tag > last_seen);
        for lease in unseen.filter_map(|delivery| delivery.lease.as_mut()) {
            queues.count_deliveries(cx, &mut lease.claim, -1);
        }
    }
}
