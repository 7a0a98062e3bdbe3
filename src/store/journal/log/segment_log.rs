//! One journal's segments: batches are appended to the last of them, the head.

use crate::store::StoreError;
use crate::store::journal::format::{
    Address, EncodedBatch, File, Folder, SEGMENT_MAGIC, Segments, file_header, segment_name,
};

/// Overwriting preallocated zeros syncs faster than growing a file. Above this batch size, the zeros cost more than
/// they save.
const SMALL_BATCH_BYTES: u64 = 32 << 10;

/// How many zeros are written at a time. They delay the next sync.
const ZEROING_BYTES: u64 = 256 << 10;

pub(crate) struct SegmentLog {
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
    /// Whether records have been synced since the last batch header was written, so that no header records that yet.
    needs_sync_marker: bool,
    /// Whether the last batch was small and synced, which is when preallocation pays off.
    worth_zeroing: bool,
}

impl SegmentLog {
    /// `head` must end at `end`, and be fully synced.
    pub(crate) fn new(folder: Folder, segment_size: u64, sealed: Segments, head: File, end: Address) -> Self {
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
            needs_sync_marker: end.offset > 0,
            worth_zeroing: false,
        }
    }

    /// A log whose head is a new segment of that number. The folder's earlier segments count as sealed.
    pub(crate) fn create(folder: Folder, number: u32, segment_size: u64) -> Result<Self, StoreError> {
        let mut sealed = folder.segments()?;
        sealed.remove(&number);
        let (head, end) = (folder.create(&segment_name(number))?, folder.journal().segment(number).at(0));
        folder.sync()?;
        Ok(Self::new(folder, segment_size, sealed, head, end))
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(crate) fn segment_size(&self) -> u64 {
        self.segment_size
    }

    pub(crate) fn end(&self) -> Address {
        self.end
    }

    pub(crate) fn sealed(&self) -> &Segments {
        &self.sealed
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.sealed_bytes + self.end.offset
    }

    pub(crate) fn bytes_since(&self, from: Address) -> u64 {
        let sealed: u64 = self.sealed.range(from.segment.number..).map(|(_, size)| size).sum();
        (sealed + self.end.offset).saturating_sub(from.offset)
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        self.end.offset == 0 || self.end.offset + bytes <= self.segment_size
    }

    /// Makes every record durable. Unlike [`Self::sync`], it does not sync for empty batches alone.
    pub(crate) fn commit(&mut self) -> Result<(), StoreError> {
        if !self.unsynced_records {
            return Ok(());
        }
        self.worth_zeroing = self.end.offset - self.synced <= SMALL_BATCH_BYTES;
        self.sync_head()
    }

    /// Makes everything up to [`Self::end`] durable, empty batches too.
    pub(crate) fn sync(&mut self) -> Result<(), StoreError> {
        if self.synced < self.end.offset { self.sync_head() } else { Ok(()) }
    }

    /// If necessary, writes an empty batch whose header records the synced offset. Recovery can then tell damage to the
    /// last synced batch from a torn tail.
    pub(crate) fn mark_synced(&mut self) -> Result<(), StoreError> {
        if self.needs_sync_marker { self.append(&mut EncodedBatch::new()).map(drop) } else { Ok(()) }
    }

    /// Seals the head and starts a new one. Recovery relies on the order: the next segment exists durably before the
    /// seal is written, and stays empty until the seal is durable.
    pub(crate) fn roll(&mut self) -> Result<(), StoreError> {
        let last = self.end.segment;
        let number = last.number.checked_add(1).ok_or_else(|| self.head.fatal("has the last possible number"))?;
        let next = self.folder.create(&segment_name(number))?;
        self.folder.sync()?;
        self.append(&mut EncodedBatch::seal())?;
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
    pub(crate) fn forget(&mut self, number: u32) {
        self.sealed_bytes -= self.sealed.remove(&number).unwrap_or(0);
    }

    pub(crate) fn wants_zeroing(&self) -> bool {
        self.worth_zeroing && self.allocated - self.end.offset < SMALL_BATCH_BYTES && self.allocated < self.segment_size
    }

    pub(crate) fn zero_ahead(&mut self) -> Result<(), StoreError> {
        let is_wanted = self.wants_zeroing();
        self.worth_zeroing = false;
        if !is_wanted {
            return Ok(());
        }
        let offset = self.allocated;
        let length = ZEROING_BYTES.min(self.segment_size - offset);
        self.allocated += length;
        let written = self.head.write(&vec![0; length as usize], offset);
        self.undo_if_full(written)
    }

    /// Appends a batch, and returns where it starts.
    pub(crate) fn append(&mut self, batch: &mut EncodedBatch) -> Result<Address, StoreError> {
        let written = self.write_at_end(batch);
        let start = self.undo_if_full(written)?;
        self.end.offset = start.offset + batch.size();
        self.allocated = self.allocated.max(self.end.offset);
        self.unsynced_records |= !batch.is_empty();
        self.needs_sync_marker = false;
        Ok(start)
    }

    fn write_at_end(&self, batch: &mut EncodedBatch) -> Result<Address, StoreError> {
        let mut start = self.end;
        // The file header is written with the first batch, so that creating a segment needs no space.
        if start.offset == 0 {
            let header = file_header(SEGMENT_MAGIC, &self.folder);
            self.head.write(&header, 0)?;
            start.offset = header.len() as u64;
        }
        batch.write(&self.head, start, self.synced).map(|()| start)
    }

    /// If the disk filled up, durably removes the partial write.
    fn undo_if_full<T>(&mut self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        if let Err(StoreError::Full(_)) = result {
            // Making a shorter file longer would need room too.
            if self.head.size()? > self.end.offset {
                self.head.truncate(self.end.offset)?;
            }
            self.allocated = self.end.offset;
            // Do not advance `synced`: the batches may refer to side journals that have not been synced.
            self.head.sync()?;
        }
        result
    }

    fn sync_head(&mut self) -> Result<(), StoreError> {
        self.head.sync()?;
        self.synced = self.end.offset;
        self.needs_sync_marker |= std::mem::take(&mut self.unsynced_records);
        Ok(())
    }
}
