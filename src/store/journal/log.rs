//! The segments: batches are appended to the last of them, the head.

use std::collections::BTreeMap;

use super::batch::{Address, Batch, SEGMENT_MAGIC};
use super::folder::{File, Folder, segment_name};
use super::framing::file_header;
use crate::store::StoreError;

/// Overwriting zeros syncs faster than growing a file. Beyond this size of batch, the zeros cost more than that saves.
const SMALL_BATCH_BYTES: u64 = 32 << 10;

/// How many zeros are written at a time. They hold up the next sync.
const ZEROING_BYTES: u64 = 256 << 10;

pub(super) struct Log {
    folder: Folder,
    segment_size: u64,
    /// The sizes of the segments before the head.
    sealed: BTreeMap<u32, u64>,
    sealed_bytes: u64,
    head: File,
    end: Address,
    /// The head's size: from `end` to here it holds zeros.
    allocated: u64,
    /// How much of the head is durable.
    synced: u64,
    /// Whether any record lies beyond `synced`.
    unsynced_records: bool,
    /// Whether records have become durable that no batch vouches for.
    unvouched_records: bool,
    /// Whether the last batch was small, and was waited for.
    worth_zeroing: bool,
}

impl Log {
    /// `head` ends at `end`, and all of it is durable.
    pub(super) fn new(folder: Folder, segment_size: u64, sealed: BTreeMap<u32, u64>, head: File, end: Address) -> Self {
        Self {
            folder,
            segment_size,
            sealed_bytes: sealed.values().sum(),
            sealed,
            head,
            end,
            allocated: end.offset,
            synced: end.offset,
            unsynced_records: false,
            unvouched_records: end.offset > 0,
            worth_zeroing: false,
        }
    }

    pub(super) fn segment_size(&self) -> u64 {
        self.segment_size
    }

    pub(super) fn end(&self) -> Address {
        self.end
    }

    pub(super) fn sealed(&self) -> &BTreeMap<u32, u64> {
        &self.sealed
    }

    pub(super) fn total_bytes(&self) -> u64 {
        self.sealed_bytes + self.end.offset
    }

    /// Returns where the batch starts. A batch never spans segments: a large one makes its segment oversized.
    pub(super) fn append(&mut self, batch: &mut Batch) -> Result<Address, StoreError> {
        if self.end.offset > 0 && self.end.offset + batch.size() > self.segment_size {
            self.roll()?;
        }
        self.write(batch)
    }

    /// Makes every record durable, for a caller that waits.
    pub(super) fn commit(&mut self) -> Result<(), StoreError> {
        if !self.unsynced_records {
            return Ok(());
        }
        self.worth_zeroing = self.end.offset - self.synced <= SMALL_BATCH_BYTES;
        self.sync_head()
    }

    /// Makes everything up to [`Self::end`] durable, empty batches too.
    pub(super) fn sync(&mut self) -> Result<(), StoreError> {
        if self.synced < self.end.offset { self.sync_head() } else { Ok(()) }
    }

    /// Writes an empty batch if need be, so that damage to the last synced batch is not mistaken for a torn tail.
    pub(super) fn vouch(&mut self) -> Result<(), StoreError> {
        if self.unvouched_records { self.write(&mut Batch::new()).map(drop) } else { Ok(()) }
    }

    /// Starts a new head. Recovery relies on the order: the next segment is durably there before the seal says so,
    /// and stays empty until the seal is durable.
    pub(super) fn roll(&mut self) -> Result<(), StoreError> {
        let number = self.end.segment.checked_add(1).ok_or_else(|| self.head.fatal("has the last possible number"))?;
        let next = self.folder.create(&segment_name(number))?;
        self.folder.sync()?;
        self.write(&mut Batch::seal())?;
        if self.allocated > self.end.offset {
            self.head.truncate(self.end.offset)?;
        }
        self.sync_head()?;
        self.sealed.insert(self.end.segment, self.end.offset);
        self.sealed_bytes += self.end.offset;
        (self.head, self.end) = (next, Address { segment: number, offset: 0 });
        (self.allocated, self.synced) = (0, 0);
        Ok(())
    }

    pub(super) fn delete(&mut self, segment: u32) -> Result<(), StoreError> {
        // What emptied the segment must not be lost while its deletion is kept.
        self.sync()?;
        self.folder.remove(&segment_name(segment))?;
        self.sealed_bytes -= self.sealed.remove(&segment).unwrap_or(0);
        Ok(())
    }

    pub(super) fn zero_ahead(&mut self) -> Result<(), StoreError> {
        if !std::mem::take(&mut self.worth_zeroing) || self.allocated - self.end.offset >= SMALL_BATCH_BYTES {
            return Ok(());
        }
        let offset = self.allocated;
        let length = ZEROING_BYTES.min(self.segment_size.saturating_sub(offset));
        if length == 0 {
            return Ok(());
        }
        self.allocated += length;
        let written = self.head.write(&vec![0; length as usize], offset);
        self.undo_if_full(written)
    }

    fn write(&mut self, batch: &mut Batch) -> Result<Address, StoreError> {
        let written = self.write_at_end(batch);
        let start = self.undo_if_full(written)?;
        self.end.offset = start.offset + batch.size();
        self.allocated = self.allocated.max(self.end.offset);
        self.unsynced_records |= !batch.is_empty();
        self.unvouched_records = false;
        Ok(start)
    }

    fn write_at_end(&self, batch: &mut Batch) -> Result<Address, StoreError> {
        let mut start = self.end;
        // The header waits for the first batch, so that making a segment takes no space.
        if start.offset == 0 {
            let header = file_header(SEGMENT_MAGIC, &self.folder.node);
            self.head.write(&header, 0)?;
            start.offset = header.len() as u64;
        }
        batch.write(&self.head, start, self.synced).map(|()| start)
    }

    /// Takes back, for good, the part that a write left before the disk filled.
    fn undo_if_full<T>(&mut self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        if let Err(StoreError::Full(_)) = result {
            self.head.truncate(self.end.offset)?;
            self.allocated = self.end.offset;
            self.sync_head()?;
        }
        result
    }

    fn sync_head(&mut self) -> Result<(), StoreError> {
        self.head.sync()?;
        self.synced = self.end.offset;
        self.unvouched_records |= std::mem::take(&mut self.unsynced_records);
        Ok(())
    }
}
