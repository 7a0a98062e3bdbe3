//! The durable store: batches appended to segment files, and an index of them in memory. See `docs/journal.md`.

mod batch;
mod checkpoint;
mod compaction;
mod folder;
mod framing;
mod index;
mod log;
mod parts;
mod reader;
mod recovery;
mod replay;
mod reserve;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use self::batch::Batch;
use self::folder::Folder;
use self::parts::Parts;
use self::reader::Reader;
use self::recovery::{Recovery, recover};
use self::reserve::Reserve;
use self::upkeep::Upkeep;
use super::{Health, Loaded, Op, Position, QueueId, Recovered, Store, StoreError};
use crate::env::{Disk, DiskLock};
use crate::identity::NodeName;

/// In a smaller segment the headers alone would count as dead space. A larger one would outgrow the index's offsets.
const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const MAX_SEGMENT_BYTES: u64 = 64 << 30;

pub(super) struct Journal {
    parts: Parts,
    upkeep: Upkeep,
    /// The first fatal error. Memory and disk may disagree since, so nothing more is done.
    failure: Option<String>,
    _lock: Box<dyn DiskLock>,
}

impl Journal {
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        path: &Path,
        segment_size: u64,
        node: &NodeName,
    ) -> Result<(Self, Recovered), StoreError> {
        if !(MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&segment_size) {
            let problem = format!("the segment_size of {path:?} is {segment_size} bytes, and must be 1KiB to 64GiB");
            return Err(StoreError::Fatal(problem));
        }
        let (folder, lock) = Folder::lock(disk, path, node)?;
        let Recovery { state, log, replay_from, has_reserve } = recover(&folder, segment_size)?;
        let recovered = state.recovered();
        let reserve = Reserve::open(folder.clone(), has_reserve, segment_size)?;
        let mut parts = Parts { reader: Reader::new(folder.clone()), folder, state, log, reserve, batch: Batch::new() };
        parts.plan_reserve();
        Ok((Self { parts, upkeep: Upkeep::new(replay_from), failure: None, _lock: lock }, recovered))
    }

    fn unless_failed<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Result<T, StoreError> {
        if let Some(failure) = &self.failure {
            return Err(StoreError::Fatal(failure.clone()));
        }
        call(self).inspect_err(|error| {
            if let StoreError::Fatal(failure) = error {
                self.failure = Some(failure.clone());
            }
        })
    }
}

impl Store for Journal {
    fn write(&mut self, batch: &[Op], sync: bool) -> Result<(), StoreError> {
        self.unless_failed(|journal| journal.parts.write(batch, sync))
    }

    fn read(&mut self, queue: QueueId, positions: Range<Position>, budget: u64) -> Result<Vec<Loaded>, StoreError> {
        self.unless_failed(|journal| journal.parts.read(queue, positions, budget))
    }

    fn maintain(&mut self, tick: bool) -> Result<bool, StoreError> {
        self.unless_failed(|journal| journal.upkeep.step(&mut journal.parts, tick))
    }

    fn health(&self) -> Health {
        Health { low_on_space: self.parts.reserve.is_low(), index_bytes: self.parts.state.memory_bytes() }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // If this fails, the journal is as after a crash: nothing is lost.
        drop(self.unless_failed(|journal| journal.parts.log.vouch()));
    }
}
