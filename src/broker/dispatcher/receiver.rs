//! The receiving side of one client: its consumers, and the deliveries on their way to its socket.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use smallvec::SmallVec;

use super::consumer::Consumer;
use super::leases::Lease;
use super::unacked::{ALL_TAGS, Unacked};
use super::wait_list::WaitList;
use crate::base::id_map::IdMap;
use crate::broker::api::{ConsumerId, CountedRange, RangeEnd, Tag};
use crate::message::MessageId;

/// A [`MessageIndex`] of few deliveries takes at least this many more before it is dropped.
const SPARE_ENTRIES: usize = 1024;

/// A delivery that the connection has yet to write to its socket.
pub(super) struct Unflushed {
    pub(super) tag: Tag,
    pub(super) cost: u64,
    /// Set if the flush acknowledges the delivery for this consumer.
    pub(super) auto: Option<ConsumerId>,
    pub(super) lease: Option<Lease>,
}

/// A client's deliveries by message id, built when a client that has reconnected first names one that way.
///
/// Settled deliveries stay in it. It is dropped once it has doubled, which amortizes the cost of building it again.
struct MessageIndex {
    entries: BTreeSet<(MessageId, ConsumerId, Tag)>,
    limit: usize,
}

#[derive(Default)]
pub(super) struct Receiver {
    pub(super) consumers: IdMap<ConsumerId, Consumer>,
    /// The bindings that found the delivery window full.
    pub(super) waiters: WaitList,
    /// How many deliveries its open transactions have settled.
    pub(super) staged: usize,
    unflushed: VecDeque<Unflushed>,
    unflushed_cost: u64,
    last_tag: u64,
    by_message: Option<Box<MessageIndex>>,
}

impl Receiver {
    pub(super) fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        self.consumers.get_mut(&id).expect("the consumer exists")
    }

    pub(super) fn next_tag(&mut self) -> Tag {
        self.last_tag += 1;
        Tag(self.last_tag)
    }

    pub(super) fn delivery_count(&self) -> u64 {
        self.last_tag
    }

    pub(super) fn unflushed(&self) -> impl ExactSizeIterator<Item = &Unflushed> {
        self.unflushed.iter()
    }

    pub(super) fn unflushed_cost(&self) -> u64 {
        self.unflushed_cost
    }

    pub(super) fn push_unflushed(&mut self, delivery: Unflushed) {
        self.unflushed_cost += delivery.cost;
        self.unflushed.push_back(delivery);
    }

    pub(super) fn pop_flushed(&mut self, through: Tag) -> Option<Unflushed> {
        let flushed = self.unflushed.pop_front_if(|delivery| delivery.tag <= through)?;
        self.unflushed_cost -= flushed.cost;
        Some(flushed)
    }

    /// Takes a delivery's lease, so that its flush does not consume the message.
    pub(super) fn withhold(&mut self, tag: Tag) -> Option<Lease> {
        let index = self.unflushed.binary_search_by_key(&tag, |delivery| delivery.tag).ok()?;
        self.unflushed[index].lease.take()
    }

    pub(super) fn await_ack(&mut self, consumer: ConsumerId, delivery: Unacked) {
        if let Some(index) = &mut self.by_message {
            index.entries.insert((delivery.id.clone(), consumer, delivery.tag));
            self.by_message.take_if(|index| index.entries.len() > index.limit);
        }
        self.consumer_mut(consumer).unacked.insert(delivery);
    }

    /// The tags that a range certainly covers, the later run first.
    pub(super) fn covered_by(&mut self, id: ConsumerId, range: &CountedRange) -> SmallVec<[Range<u64>; 2]> {
        let first = range.first.as_ref().and_then(|first| self.find_end(id, first));
        let Some(last) = self.find_end(id, &range.last) else {
            return self.consumers.get(&id).map(|consumer| consumer.unacked.remainder_of(range)).unwrap_or_default();
        };
        let consumer = &self.consumers[&id];
        // A subscriber that acknowledges lazily does not count the messages on which its listener failed.
        let is_subscriber = consumer.durable.is_some() || consumer.patterns()[0].kind().is_any_topic();
        consumer.unacked.covered_by(range, (first, last), is_subscriber)
    }

    /// Finds the unacknowledged delivery at one end of a range.
    fn find_end(&mut self, consumer: ConsumerId, end: &RangeEnd) -> Option<Tag> {
        let Self { consumers, by_message, .. } = self;
        let unacked = &consumers.get(&consumer)?.unacked;
        let id = match end {
            RangeEnd::Tag(tag) => return unacked.get(tag.0).map(|_| *tag),
            RangeEnd::Earlier(id) => id,
        };
        let oldest = unacked.first_in(ALL_TAGS)?;
        if oldest.id == *id {
            return Some(oldest.tag);
        }
        let index = by_message.get_or_insert_with(|| {
            let all = consumers.iter().flat_map(|(&key, consumer)| consumer.unacked.iter().map(move |it| (key, it)));
            let entries = BTreeSet::from_iter(all.map(|(key, delivery)| (delivery.id.clone(), key, delivery.tag)));
            Box::new(MessageIndex { limit: 2 * entries.len() + consumers.len() + SPARE_ENTRIES, entries })
        });
        let entries = index.entries.range((id.clone(), consumer, Tag(0))..=(id.clone(), consumer, Tag(u64::MAX)));
        entries.map(|&(.., tag)| tag).find(|tag| unacked.get(tag.0).is_some())
    }

    pub(super) fn has_unacked(&self) -> bool {
        self.consumers.values().any(|consumer| !consumer.unacked.is_empty())
    }

    /// Frees the capacity that a burst left behind.
    pub(super) fn shrink(&mut self) {
        for consumer in self.consumers.values_mut() {
            consumer.unacked.shrink();
        }
        if !self.has_unacked() {
            self.by_message = None;
        }
        if self.unflushed.is_empty() {
            self.unflushed.shrink_to_fit();
        }
    }

    pub(super) fn check(&self) {
        assert_eq!(self.unflushed_cost, self.unflushed().map(|it| it.cost).sum::<u64>(), "a client's unflushed cost");
        let mut auto: Vec<_> = self.unflushed().filter_map(|delivery| delivery.auto).collect();
        auto.sort_unstable();
        for (id, consumer) in self.consumers.iter() {
            let unflushed = auto.partition_point(|it| it <= id) - auto.partition_point(|it| it < id);
            let outstanding = consumer.unacked.count_outstanding() + unflushed as u32;
            assert_eq!(consumer.outstanding, outstanding, "the outstanding deliveries of {id:?}");
        }
    }
}
