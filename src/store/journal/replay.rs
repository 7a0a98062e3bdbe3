//! Replays one segment, and reports how it ends.

use memchr::memmem;

use super::batch::{Address, BATCH_HEADER_BYTES, BATCH_MAGIC, BatchHeader, Record, SEGMENT_MAGIC};
use super::folder::{File, Folder, segment_name};
use super::framing::{Frame, SCAN_BYTES, Scanner};
use super::index::Extent;
use super::state::State;
use crate::store::StoreError;

const HEADER_BYTES: u64 = BATCH_HEADER_BYTES as u64;

/// A segment whose sound batches have been applied, up to its seal or the first that is not sound.
pub(super) struct Replayed {
    scanner: Scanner,
    pub(super) end: Address,
    pub(super) sealed: bool,
    /// The first thing that is wrong, at or after `end`. Meaningless if the segment is sealed.
    pub(super) fault_offset: u64,
    /// What is known to have been durable.
    vouched: u64,
}

pub(super) fn replay(folder: &Folder, from: Address, state: &mut State) -> Result<Replayed, StoreError> {
    let mut scanner = Scanner::new(folder.open(&segment_name(from.segment))?)?;
    if scanner.size < from.offset {
        return Err(scanner.file.damaged(scanner.size, "the file is truncated"));
    }
    let header_end = scanner.header(SEGMENT_MAGIC, &folder.node)?;
    let end = Address { offset: 0, ..from };
    let mut replayed = Replayed { scanner, end, sealed: false, fault_offset: 0, vouched: from.offset };
    if let Some(header_end) = header_end {
        replayed.end.offset = header_end.max(from.offset);
        while !replayed.sealed && replayed.apply_batch(state)? {}
    }
    Ok(replayed)
}

impl Replayed {
    pub(super) fn file(&self) -> &File {
        &self.scanner.file
    }

    pub(super) fn size(&self) -> u64 {
        self.scanner.size
    }

    /// Whether a batch that lies beyond the end says that more than that was durable.
    pub(super) fn later_batch_vouches(&mut self) -> Result<bool, StoreError> {
        let mut offset = self.end.offset;
        while offset + HEADER_BYTES <= self.scanner.size {
            offset = match self.header(offset)? {
                Some(header) if header.synced > self.end.offset => return Ok(true),
                Some(header) => (offset + HEADER_BYTES).saturating_add(header.length).min(self.scanner.size),
                None => self.next_magic(offset + 1)?,
            };
        }
        Ok(false)
    }

    /// Whether anything but zeros follows the end.
    pub(super) fn has_remains(&mut self) -> Result<bool, StoreError> {
        Ok(self.scanner.bytes(self.end.offset, SCAN_BYTES as u64)?.iter().any(|&byte| byte != 0))
    }

    /// Cuts off for good what follows the end, and makes the rest durable.
    pub(super) fn settle(mut self) -> Result<File, StoreError> {
        let end = self.end.offset;
        if self.scanner.size > end {
            self.scanner.file.truncate(end)?;
            self.scanner.size = end;
        }
        // After a failed sync, Linux shows data that it will never write unless it is written again.
        for offset in (self.vouched..end).step_by(SCAN_BYTES) {
            let bytes = self.scanner.bytes(offset, (end - offset).min(SCAN_BYTES as u64))?.to_vec();
            match self.scanner.file.write(&bytes, offset) {
                // A full copy-on-write file system refuses even this, and the node must still start.
                Err(StoreError::Full(_)) => break,
                written => written?,
            }
        }
        self.scanner.file.sync()?;
        Ok(self.scanner.file)
    }

    /// Applies the batch at the end, if it is sound.
    fn apply_batch(&mut self, state: &mut State) -> Result<bool, StoreError> {
        self.fault_offset = self.end.offset;
        let Some(header) = self.header(self.end.offset)? else { return Ok(false) };
        let mut address = Address { offset: self.end.offset + HEADER_BYTES, ..self.end };
        let mut records = self.scanner.bytes(address.offset, header.length)?;
        if let Err(fault) = header.verify(records) {
            self.fault_offset = address.offset + fault;
            return Ok(false);
        }
        while let Some(frame) = Frame::unverified(records) {
            let Some(record) = Record::decode(frame.payload) else {
                return Err(self.scanner.file.damaged(address.offset, "the record is of no known form"));
            };
            state.replay(&record, Extent { address, length: frame.size() as u32 });
            self.sealed |= matches!(record, Record::Seal);
            address.offset += frame.size() as u64;
            records = &records[frame.size()..];
        }
        self.end = address;
        self.vouched = self.vouched.max(header.synced);
        Ok(true)
    }

    fn header(&mut self, offset: u64) -> Result<Option<BatchHeader>, StoreError> {
        Ok(BatchHeader::decode(self.scanner.bytes(offset, HEADER_BYTES)?, Address { offset, ..self.end }))
    }

    /// An offset from `offset` on, before which no batch starts.
    fn next_magic(&mut self, offset: u64) -> Result<u64, StoreError> {
        let bytes = self.scanner.bytes(offset, SCAN_BYTES as u64 / 16)?;
        let searched = bytes.len().saturating_sub(BATCH_MAGIC.len() - 1);
        Ok(offset + memmem::find(bytes, BATCH_MAGIC).unwrap_or(searched) as u64)
    }
}
