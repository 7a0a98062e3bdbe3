//! From a place to its record, in 24 bytes a message.
//!
//! The index is a sorted map of chunks, each a short stretch of one queue. A chunk refers to nothing outside
//! itself, and is the unit in which a checkpoint stores the index.

use std::collections::{BTreeMap, VecDeque};

use super::batch::Address;
use crate::store::{History, Place, Position, QueueId};

/// Bounds what an insertion or a removal in the middle has to shift.
const CHUNK_SLOTS: usize = 512;

/// With the slack of a B-tree whose nodes are half full.
const CHUNK_OVERHEAD_BYTES: usize = 2 * size_of::<(Place, Chunk)>();

/// 512 GiB: more than the largest segment, or than a batch that has fitted in memory.
const OFFSET_BITS: u32 = 39;

pub(super) const FIRST_PLACE: Place = Place { queue: QueueId(0), position: 0 };

/// Where a record lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Extent {
    pub(super) address: Address,
    pub(super) length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) extent: Extent,
    pub(super) cost: u32,
    pub(super) history: History,
    /// Whether the record was written for several places.
    pub(super) shared: bool,
}

/// An [`Entry`], packed.
#[derive(Clone, Copy)]
struct Slot {
    /// The high half is the chunk's.
    low_position: u32,
    segment: u32,
    length: u32,
    cost: u32,
    /// From the top: deliveries, moves, shared, offset.
    packed: u64,
}

const _: () = assert!(size_of::<Slot>() == 24);

/// Holds the places from its key up to the next chunk's, as far as they share the key's queue and high half.
struct Chunk {
    /// Sorted, and never empty.
    slots: VecDeque<Slot>,
    /// No slot's segment lies outside these.
    oldest_segment: u32,
    newest_segment: u32,
}

#[derive(Default)]
pub(super) struct Index {
    chunks: BTreeMap<Place, Chunk>,
    len: usize,
    /// The sum of the chunks' capacities.
    capacity: usize,
}

impl Extent {
    pub(super) fn end(self) -> u64 {
        self.address.offset + u64::from(self.length)
    }
}

impl Slot {
    fn new(position: Position, entry: Entry) -> Self {
        let Entry { extent: Extent { address, length }, cost, history, shared } = entry;
        let flags = u64::from(history.deliveries) << 9 | u64::from(history.moves) << 1 | u64::from(shared);
        let packed = flags << OFFSET_BITS | address.offset;
        Self { low_position: position as u32, segment: address.segment, length, cost, packed }
    }

    fn entry(self) -> Entry {
        let flags = self.packed >> OFFSET_BITS;
        let address = Address { segment: self.segment, offset: self.packed & ((1 << OFFSET_BITS) - 1) };
        let history = History { deliveries: (flags >> 9) as u16, moves: (flags >> 1) as u8 };
        Entry { extent: Extent { address, length: self.length }, cost: self.cost, history, shared: flags & 1 == 1 }
    }
}

/// `place` with the low half of its position replaced.
fn with_low(place: Place, low: u32) -> Place {
    Place { queue: place.queue, position: place.position & !u64::from(u32::MAX) | u64::from(low) }
}

impl Chunk {
    fn new(slots: VecDeque<Slot>) -> Self {
        let segments = || slots.iter().map(|slot| slot.segment);
        Self { oldest_segment: segments().min().unwrap_or(0), newest_segment: segments().max().unwrap_or(0), slots }
    }

    /// Like a binary search, which an unbroken run does not need.
    fn search(&self, position: Position) -> Result<usize, usize> {
        let low = position as u32;
        let guess = low.saturating_sub(self.slots[0].low_position) as usize;
        match self.slots.get(guess) {
            Some(slot) if slot.low_position == low => Ok(guess),
            None if self.slots[self.slots.len() - 1].low_position < low => Err(self.slots.len()),
            _ => self.slots.binary_search_by_key(&low, |slot| slot.low_position),
        }
    }

    fn entries(&self, key: Place, skipped: usize) -> impl Iterator<Item = (Place, Entry)> {
        self.slots.range(skipped..).map(move |slot| (with_low(key, slot.low_position), slot.entry()))
    }
}

impl Index {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.capacity * size_of::<Slot>() + self.chunks.len() * CHUNK_OVERHEAD_BYTES
    }

    pub(super) fn get(&self, place: Place) -> Option<Entry> {
        let (_, chunk) = self.chunk(place)?;
        Some(chunk.slots[chunk.search(place.position).ok()?].entry())
    }

    /// Returns what the place held.
    pub(super) fn insert(&mut self, place: Place, entry: Entry) -> Option<Entry> {
        let slot = Slot::new(place.position, entry);
        let Some((_, chunk)) = Self::chunk_mut(&mut self.chunks, place) else {
            self.add_chunk(with_low(place, 0), VecDeque::from([slot]));
            return None;
        };
        chunk.oldest_segment = chunk.oldest_segment.min(slot.segment);
        chunk.newest_segment = chunk.newest_segment.max(slot.segment);
        match chunk.search(place.position) {
            Ok(found) => return Some(std::mem::replace(&mut chunk.slots[found], slot).entry()),
            Err(vacant) if chunk.slots.len() < CHUNK_SLOTS => {
                self.capacity -= chunk.slots.capacity();
                if chunk.slots.len() == chunk.slots.capacity() {
                    chunk.slots.reserve_exact(chunk.slots.len().min(CHUNK_SLOTS - chunk.slots.len()));
                }
                chunk.slots.insert(vacant, slot);
                self.capacity += chunk.slots.capacity();
                self.len += 1;
            }
            // A rising run leaves full chunks behind.
            Err(CHUNK_SLOTS) => {
                let key = with_low(place, chunk.slots[CHUNK_SLOTS - 1].low_position + 1);
                self.add_chunk(key, VecDeque::from([slot]));
            }
            Err(_) => {
                self.capacity -= chunk.slots.capacity();
                let upper = chunk.slots.split_off(CHUNK_SLOTS / 2);
                chunk.slots.shrink_to_fit();
                self.capacity += chunk.slots.capacity();
                self.len -= upper.len();
                self.add_chunk(with_low(place, upper[0].low_position), upper);
                return self.insert(place, entry);
            }
        }
        None
    }

    pub(super) fn set_history(&mut self, place: Place, history: History) {
        if let Some((_, chunk)) = Self::chunk_mut(&mut self.chunks, place)
            && let Ok(found) = chunk.search(place.position)
        {
            let slot = &mut chunk.slots[found];
            *slot = Slot::new(place.position, Entry { history, ..slot.entry() });
        }
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Entry> {
        let (key, chunk) = Self::chunk_mut(&mut self.chunks, place)?;
        let slot = chunk.slots.remove(chunk.search(place.position).ok()?)?;
        self.len -= 1;
        self.capacity -= chunk.slots.capacity();
        if chunk.slots.is_empty() {
            self.chunks.remove(&key);
        } else {
            if chunk.slots.len() * 4 <= chunk.slots.capacity() {
                chunk.slots.shrink_to(chunk.slots.len() * 2);
            }
            self.capacity += chunk.slots.capacity();
        }
        Some(slot.entry())
    }

    /// The entries from `start` on, in order, chunk by chunk. The first chunk may yield none.
    pub(super) fn chunks_from(&self, start: Place) -> impl Iterator<Item = impl Iterator<Item = (Place, Entry)>> {
        let (first, mut skipped) = match self.chunk(start) {
            Some((key, chunk)) => (key, chunk.search(start.position).unwrap_or_else(|vacant| vacant)),
            None => (start, 0),
        };
        self.chunks.range(first..).map(move |(&key, chunk)| chunk.entries(key, std::mem::take(&mut skipped)))
    }

    pub(super) fn entries_from(&self, start: Place) -> impl Iterator<Item = (Place, Entry)> {
        self.chunks_from(start).flatten()
    }

    /// The live records of `segment`, in order.
    pub(super) fn extents_in(&self, segment: u32) -> Vec<Extent> {
        let likely = self.chunks.values().filter(|it| (it.oldest_segment..=it.newest_segment).contains(&segment));
        let slots = likely.flat_map(|chunk| &chunk.slots).filter(|slot| slot.segment == segment);
        let mut extents: Vec<Extent> = slots.map(|slot| slot.entry().extent).collect();
        extents.sort_unstable();
        extents.dedup();
        extents
    }

    fn chunk(&self, place: Place) -> Option<(Place, &Chunk)> {
        let (&key, chunk) = self.chunks.range(..=place).next_back()?;
        (key >= with_low(place, 0)).then_some((key, chunk))
    }

    fn chunk_mut(chunks: &mut BTreeMap<Place, Chunk>, place: Place) -> Option<(Place, &mut Chunk)> {
        let (&key, chunk) = chunks.range_mut(..=place).next_back()?;
        (key >= with_low(place, 0)).then_some((key, chunk))
    }

    fn add_chunk(&mut self, key: Place, slots: VecDeque<Slot>) {
        self.len += slots.len();
        self.capacity += slots.capacity();
        let displaced = self.chunks.insert(key, Chunk::new(slots));
        assert!(displaced.is_none(), "a new chunk's key lies before the next chunk's");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::model::{at, seeded};

    fn entry(serial: u64) -> Entry {
        let address = Address { segment: serial as u32 % 7, offset: (1 << OFFSET_BITS) - 1 - serial };
        let history = History { deliveries: !(serial as u16), moves: !(serial as u8) };
        Entry { extent: Extent { address, length: u32::MAX }, cost: serial as u32, history, shared: serial % 2 == 1 }
    }

    #[test]
    fn rising_runs_take_24_bytes_a_message_and_stragglers_little_more() {
        let mut index = Index::default();
        let places = || (0..20_480).map(|n| at(1, (n % 2) << 60 | (n / 2)));
        places().for_each(|place| assert_eq!(index.insert(place, entry(0)), None));
        assert!(index.memory_bytes() < 20_480 * 49 / 2, "{}", index.memory_bytes());
        places().filter(|place| place.position % 64 != 0).for_each(|place| assert!(index.remove(place).is_some()));
        assert!(index.memory_bytes() < index.len() * 100, "{}", index.memory_bytes());
    }

    proptest! {
        #![proptest_config(seeded(24))]

        #[test]
        fn it_behaves_as_a_sorted_map(
            runs in prop::collection::vec((0..2_u64, 0..3000_u64, -3..4_i64, 1..900_i64, 0..4_u8), 1..12),
        ) {
            let (mut index, mut model, mut serial) = (Index::default(), BTreeMap::new(), 0);
            for (queue, start, stride, count, action) in runs {
                // Runs cross a boundary of the high half.
                let start = at(queue, (1 << 32) - 1500 + start);
                for place in (0..count).map(|n| at(queue, start.position.wrapping_add_signed(n * stride))) {
                    serial += 1;
                    match action {
                        0 => prop_assert_eq!(index.remove(place), model.remove(&place)),
                        _ => prop_assert_eq!(index.insert(place, entry(serial)), model.insert(place, entry(serial))),
                    }
                    prop_assert_eq!(index.get(place), model.get(&place).copied());
                }
                prop_assert!(index.entries_from(start).eq(model.range(start..).map(|(&place, &entry)| (place, entry))));
            }
            let mut expected = Vec::from_iter(model.values().map(|it| it.extent).filter(|it| it.address.segment == 3));
            expected.sort();
            prop_assert_eq!(index.extents_in(3), expected);
            prop_assert_eq!(index.len(), model.len());
            model.into_iter().for_each(|(place, entry)| assert_eq!(index.remove(place), Some(entry)));
            prop_assert_eq!(index.memory_bytes(), 0);
        }
    }
}
