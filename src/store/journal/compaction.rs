//! Copies the live records of one segment to the head.

use super::index::Extent;
use super::parts::Parts;
use super::reserve::Need;
use crate::store::StoreError;

/// Keeps a step short even if each record needs a read of its own.
const MAX_STEP_RECORDS: usize = 1024;

pub(super) struct Compaction {
    /// The records that were live when it began.
    extents: Vec<Extent>,
    done: usize,
}

impl Compaction {
    pub(super) fn begin(parts: &Parts, segment: u32) -> Self {
        Self { extents: parts.state.index().extents_in(segment), done: 0 }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.done == self.extents.len()
    }

    /// Copies about `budget` bytes, and at least one record. The copies are not synced.
    pub(super) fn step(&mut self, parts: &mut Parts, budget: u64) -> Result<(), StoreError> {
        let (start, mut bytes) = (self.done, 0);
        while !self.is_complete() && bytes < budget && self.done - start < MAX_STEP_RECORDS {
            bytes += u64::from(self.extents[self.done].length);
            self.done += 1;
        }
        let extents = &self.extents[start..self.done];
        // The segment may have died meanwhile, and be gone.
        if extents.first().is_none_or(|extent| parts.state.live_bytes(extent.address.segment) == 0) {
            self.done = self.extents.len();
            return Ok(());
        }
        let copied = copy(parts, extents);
        parts.batch.clear();
        copied
    }
}

fn copy(parts: &mut Parts, extents: &[Extent]) -> Result<(), StoreError> {
    // The places that still hold each copied record, back to back, and how many each record has.
    let (mut places, mut counts) = (Vec::new(), Vec::new());
    parts.reader.read(extents, |number, add, buffer| {
        let start = places.len();
        places.extend(add.places().filter_map(|(place, _)| {
            let entry = parts.state.index().get(place).filter(|entry| entry.extent == extents[number])?;
            Some((place, entry.history))
        }));
        if places.len() > start {
            counts.push(places.len() - start);
            parts.batch.add(add.cost, places[start..].iter().copied(), |_| {}, &buffer.slice_ref(add.message));
        }
        Ok(())
    })?;
    if counts.is_empty() {
        return Ok(());
    }
    let start = parts.append_batch(Need::Removals)?;
    let mut places = places.into_iter();
    for (&added, count) in parts.batch.added().iter().zip(counts) {
        parts.state.add(start, added, count, places.by_ref().take(count));
    }
    Ok(())
}
