//! What the journal's records add up to: the index, the keyed records, and how much of each segment is live.

use std::collections::{BTreeMap, btree_map};

use bytes::Bytes;

use super::batch::{Added, Address, Record};
use super::index::{Entry, Extent, FIRST_PLACE, Index};
use crate::store::{History, Op, Place, Recovered};

/// With the slack of B-trees whose nodes are half full.
const SHARED_RECORD_BYTES: usize = 2 * size_of::<(Address, u32)>();
const KEYED_RECORD_BYTES: usize = 2 * size_of::<(Bytes, Bytes)>();

#[derive(Default)]
pub(super) struct State {
    index: Index,
    records: BTreeMap<Bytes, Bytes>,
    /// Of the keys and values in `records`.
    record_bytes: usize,
    /// For each shared record that is live, the number of places that hold it.
    holders: BTreeMap<Address, u32>,
    /// For each segment that has live records, their size.
    live: BTreeMap<u32, u64>,
    /// The oldest segment that has lost its last live record since this was last taken.
    oldest_emptied: Option<u32>,
}

impl State {
    pub(super) fn index(&self) -> &Index {
        &self.index
    }

    pub(super) fn records(&self) -> &BTreeMap<Bytes, Bytes> {
        &self.records
    }

    pub(super) fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    pub(super) fn live_bytes(&self, segment: u32) -> u64 {
        self.live.get(&segment).copied().unwrap_or(0)
    }

    pub(super) fn take_oldest_emptied(&mut self) -> Option<u32> {
        self.oldest_emptied.take()
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        let records = self.record_bytes + self.records.len() * KEYED_RECORD_BYTES;
        (self.index.memory_bytes() + self.holders.len() * SHARED_RECORD_BYTES + records) as u64
    }

    /// Applies `ops`, whose batch has been written at `start`.
    pub(super) fn apply(&mut self, ops: &[Op], start: Address, added: &[Added]) {
        let mut added = added.iter();
        for op in ops {
            match op {
                Op::Add { history, places, .. } => {
                    let added = added.next().expect("each Add was encoded");
                    self.add(start, *added, places.len(), places.iter().map(|&place| (place, *history)));
                }
                Op::Update { place, history } => self.index.set_history(*place, *history),
                Op::Remove { place } => self.remove(*place),
                Op::Put { key, value } => self.put(key.clone(), value.clone()),
                Op::Delete { key } => self.delete(key),
            }
        }
    }

    /// Every record overwrites, so replaying one whose effect is already here ends in the same state.
    pub(super) fn replay(&mut self, record: &Record, extent: Extent) {
        match record {
            Record::Add(add) => {
                let added = Added { offset: 0, length: extent.length, cost: add.cost };
                self.add(extent.address, added, add.place_count, add.places());
            }
            Record::Update(place, history) => self.index.set_history(*place, *history),
            Record::Remove(place) => self.remove(*place),
            Record::Put(key, value) => self.put(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)),
            Record::Delete(key) => self.delete(key),
            Record::Seal => {}
        }
    }

    /// Points `places`, of which there are `count`, to a record of the batch at `start`.
    pub(super) fn add(
        &mut self,
        start: Address,
        added: Added,
        count: usize,
        places: impl Iterator<Item = (Place, History)>,
    ) {
        let extent = Extent { address: Address { offset: start.offset + added.offset, ..start }, length: added.length };
        for (place, history) in places {
            self.insert(place, Entry { extent, cost: added.cost, history, shared: count > 1 });
        }
    }

    pub(super) fn insert(&mut self, place: Place, entry: Entry) {
        let Extent { address, length } = entry.extent;
        let holders = entry.shared.then(|| *self.holders.entry(address).and_modify(|count| *count += 1).or_insert(1));
        if holders.unwrap_or(1) == 1 {
            *self.live.entry(address.segment).or_default() += u64::from(length);
        }
        if let Some(displaced) = self.index.insert(place, entry) {
            self.release(displaced);
        }
    }

    pub(super) fn put(&mut self, key: Bytes, value: Bytes) {
        let key_length = key.len();
        self.record_bytes += key_length + value.len();
        if let Some(old) = self.records.insert(key, value) {
            self.record_bytes -= key_length + old.len();
        }
    }

    pub(super) fn recovered(&self) -> Recovered {
        let mut recovered = Recovered { records: self.records.clone(), queues: BTreeMap::new() };
        for chunk in self.index.chunks_from(FIRST_PLACE) {
            let mut chunk = chunk.peekable();
            let Some((first, _)) = chunk.peek() else { continue };
            let queue = recovered.queues.entry(first.queue).or_default();
            chunk.for_each(|(place, entry)| queue.push(place.position, entry.cost.into()));
        }
        recovered
    }

    fn remove(&mut self, place: Place) {
        if let Some(entry) = self.index.remove(place) {
            self.release(entry);
        }
    }

    fn delete(&mut self, key: &[u8]) {
        if let Some(value) = self.records.remove(key) {
            self.record_bytes -= key.len() + value.len();
        }
    }

    fn release(&mut self, entry: Entry) {
        let Extent { address, length } = entry.extent;
        if entry.shared
            && let btree_map::Entry::Occupied(mut holders) = self.holders.entry(address)
        {
            *holders.get_mut() -= 1;
            if *holders.get() > 0 {
                return;
            }
            holders.remove();
        }
        let live = self.live.get_mut(&address.segment).expect("an indexed record is counted as live");
        *live -= u64::from(length);
        if *live == 0 {
            self.live.remove(&address.segment);
            self.oldest_emptied = Some(self.oldest_emptied.map_or(address.segment, |old| old.min(address.segment)));
        }
    }
}
