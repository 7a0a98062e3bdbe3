//! The parts of an open journal, and the reads and writes that its user asks for.

use std::ops::Range;

use super::batch::{Address, Batch};
use super::checkpoint;
use super::folder::Folder;
use super::index::Extent;
use super::log::Log;
use super::reader::Reader;
use super::reserve::{Need, Reserve};
use super::state::State;
use crate::message::Message;
use crate::store::{Loaded, Op, Place, Position, QueueId, StoreError};

pub(super) struct Parts {
    pub(super) folder: Folder,
    pub(super) state: State,
    pub(super) log: Log,
    pub(super) reader: Reader,
    pub(super) reserve: Reserve,
    /// Empty between calls.
    pub(super) batch: Batch,
}

impl Parts {
    pub(super) fn write(&mut self, ops: &[Op], sync: bool) -> Result<(), StoreError> {
        if !ops.is_empty() {
            let appended = self.append(ops);
            self.batch.clear();
            appended?;
        }
        if sync { self.log.commit() } else { Ok(()) }
    }

    pub(super) fn read(
        &mut self,
        queue: QueueId,
        positions: Range<Position>,
        budget: u64,
    ) -> Result<Vec<Loaded>, StoreError> {
        let (mut wanted, mut extents, mut cost) = (Vec::new(), Vec::<Extent>::new(), 0);
        let end = Place { queue, position: positions.end };
        for (place, entry) in self.state.index().entries_from(Place { queue, position: positions.start }) {
            if place >= end || (cost >= budget && !wanted.is_empty()) {
                break;
            }
            cost += u64::from(entry.cost);
            wanted.push((place, entry.history));
            extents.push(entry.extent);
        }
        let mut loaded = Vec::with_capacity(wanted.len());
        self.reader.read(&extents, |number, add, buffer| {
            let (place, history) = wanted[number];
            if !add.places().any(|(held, _)| held == place) {
                return Err("the record belongs to another message".into());
            }
            let message = Message::decode(&buffer.slice_ref(add.message)).map_err(|error| error.to_string())?;
            loaded.push(Loaded { position: place.position, history, message });
            Ok(())
        })?;
        Ok(loaded)
    }

    /// Appends `self.batch`, on the reserve if the disk is full.
    pub(super) fn append_batch(&mut self, need: Need) -> Result<Address, StoreError> {
        self.reserve.spend(need, self.batch.size(), || self.log.append(&mut self.batch))
    }

    pub(super) fn plan_reserve(&mut self) {
        self.reserve.plan(self.log.total_bytes(), checkpoint::estimated_bytes(&self.state));
    }

    fn append(&mut self, ops: &[Op]) -> Result<(), StoreError> {
        ops.iter().try_for_each(|op| self.batch.push(op))?;
        let start = self.append_batch(if self.batch.added().is_empty() { Need::Removals } else { Need::Messages })?;
        self.state.apply(ops, start, self.batch.added());
        Ok(())
    }
}
