//! One journal's segments: batches are appended to the last of them, the head.

use super::address::Address;
use super::batch::{Batch, SEGMENT_MAGIC};
use super::folder::{File, Folder, Segments, segment_name};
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
    sealed: Segments,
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
    pub(super) fn new(folder: Folder, segment_size: u64, sealed: Segments, head: File, end: Address) -> Self {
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

    /// A log whose head is a new segment of that number. The folder's earlier segments count as sealed.
    pub(super) fn create(folder: Folder, number: u32, segment_size: u64) -> Result<Self, StoreError> {
        let mut sealed = folder.segments()?;
        sealed.remove(&number);
        let (head, end) = (folder.create(&segment_name(number))?, folder.journal().segment(number).at(0));
        folder.sync()?;
        Ok(Self::new(folder, segment_size, sealed, head, end))
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(super) fn segment_size(&self) -> u64 {
        self.segment_size
    }

    pub(super) fn end(&self) -> Address {
        self.end
    }

    pub(super) fn sealed(&self) -> &Segments {
        &self.sealed
    }

    pub(super) fn total_bytes(&self) -> u64 {
        self.sealed_bytes + self.end.offset
    }

    pub(super) fn bytes_since(&self, from: Address) -> u64 {
        let sealed: u64 = self.sealed.range(from.segment.number..).map(|(_, size)| size).sum();
        (sealed + self.end.offset).saturating_sub(from.offset)
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        self.end.offset == 0 || self.end.offset + bytes <= self.segment_size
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
        if self.unvouched_records { self.append(&mut Batch::new()).map(drop) } else { Ok(()) }
    }

    /// Starts a new head. Recovery relies on the order: the next segment is durably there before the seal says so,
    /// and stays empty until the seal is durable.
    pub(super) fn roll(&mut self) -> Result<(), StoreError> {
        let last = self.end.segment;
        let number = last.number.checked_add(1).ok_or_else(|| self.head.fatal("has the last possible number"))?;
        let next = self.folder.create(&segment_name(number))?;
        self.folder.sync()?;
        self.append(&mut Batch::seal())?;
        if self.allocated > self.end.offset {
            self.head.truncate(self.end.offset)?;
        }
        self.sync_head()?;
        self.sealed.insert(last.number, self.end.offset);
        self.sealed_bytes += self.end.offset;
        (self.head, self.end) = (next, last.journal.segment(number).at(0));
        (self.allocated, self.synced) = (0, 0);
        Ok(())
    }

    /// Notes that a sealed segment's file is gone.
    pub(super) fn forget(&mut self, number: u32) {
        self.sealed_bytes -= self.sealed.remove(&number).unwrap_or(0);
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

    /// Returns where the batch starts.
    pub(super) fn append(&mut self, batch: &mut Batch) -> Result<Address, StoreError> {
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
            let header = file_header(SEGMENT_MAGIC, &self.folder);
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
            // This does not count as a sync of the batches: they may refer to side journals that have had none.
            self.head.sync()?;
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
