//! A copy of the state, which frees the journal before it from being replayed.
//!
//! It is written in steps while batches go on, so its parts show different moments. Replaying from the point at which
//! it was begun makes up for that, since every record overwrites.

use std::ops::Bound;

use bytes::Bytes;

use super::batch::Address;
use super::folder::{CHECKPOINT, CHECKPOINT_DRAFT, File, Folder};
use super::framing::{Magic, Scanner, append_frame, file_header, take};
use super::index::{Entry, Extent, FIRST_PLACE};
use super::state::State;
use crate::encoding::append;
use crate::store::{History, Place, QueueId, StoreError};

const MAGIC: &Magic = b"FerryMQc";

const KEYED_RECORD: u8 = 1;
const CHUNK: u8 = 2;
const END: u8 = 3;

/// Generous sizes for estimates. An entry usually takes 10 bytes.
const ENTRY_BYTES: usize = 16;
const FRAME_BYTES: usize = 32;
const FIXED_BYTES: usize = 512;

/// Position, segment and offset are differences from the entry before, which are mostly small.
type StoredEntry = (u64, i32, i64, u32, u32, History, bool);

/// The stretch of the journal that a checkpoint depends on.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) replay_from: Address,
    /// The checkpoint may show the effects of everything before this, which was durable first.
    pub(super) synced: Address,
}

pub(super) fn estimated_bytes(state: &State) -> u64 {
    let frames = state.index().chunk_count() + state.records().len();
    (FIXED_BYTES + state.index().len() * ENTRY_BYTES + frames * FRAME_BYTES + state.record_bytes()) as u64
}

/// A checkpoint being written.
pub(super) struct Draft {
    file: File,
    size: u64,
    replay_from: Address,
    next: Next,
}

enum Next {
    Records(Bound<Bytes>),
    Entries(Place),
    End,
}

impl Draft {
    pub(super) fn begin(folder: &Folder, replay_from: Address) -> Result<Self, StoreError> {
        Ok(Self { file: folder.create(CHECKPOINT_DRAFT)?, size: 0, replay_from, next: Next::Records(Bound::Unbounded) })
    }

    pub(super) fn replay_from(&self) -> Address {
        self.replay_from
    }

    /// Whether the last step has been encoded.
    pub(super) fn is_complete(&self) -> bool {
        matches!(self.next, Next::End)
    }

    /// Encodes about `budget` more bytes, to be given to [`Self::write`]. The journal now ends at `end`.
    pub(super) fn encode_step(&mut self, folder: &Folder, state: &State, end: Address, budget: usize) -> Vec<u8> {
        let mut output = if self.size == 0 { file_header(MAGIC, &folder.node) } else { Vec::new() };
        if let Next::Records(from) = &self.next {
            for (key, value) in state.records().range((from.clone(), Bound::Unbounded)) {
                if output.len() >= budget {
                    self.next = Next::Records(Bound::Included(key.clone()));
                    return output;
                }
                append_frame(&mut output, &[], |output| append(&(KEYED_RECORD, key, value), output));
            }
            self.next = Next::Entries(FIRST_PLACE);
        }
        if let Next::Entries(from) = self.next {
            for chunk in state.index().chunks_from(from) {
                let mut chunk = chunk.peekable();
                let Some(&(first, _)) = chunk.peek() else { continue };
                if output.len() >= budget {
                    self.next = Next::Entries(first);
                    return output;
                }
                append_frame(&mut output, &[], |output| encode_chunk(first.queue, chunk, output));
            }
        }
        let size = self.size + output.len() as u64;
        append_frame(&mut output, &[], |output| append(&(END, size, self.replay_from, end), output));
        self.next = Next::End;
        output
    }

    /// Syncs each step, so that no one sync is long.
    pub(super) fn write(&mut self, step: &[u8]) -> Result<(), StoreError> {
        self.file.write(step, self.size)?;
        self.size += step.len() as u64;
        self.file.sync()
    }
}

fn encode_chunk(queue: QueueId, entries: impl Iterator<Item = (Place, Entry)>, output: &mut Vec<u8>) {
    append(&(CHUNK, queue), output);
    let (mut position, mut end) = (0, Address::default());
    for (place, Entry { extent, cost, history, shared }) in entries {
        let segment = extent.address.segment.wrapping_sub(end.segment).cast_signed();
        let offset = extent.address.offset.wrapping_sub(end.offset).cast_signed();
        let stored: StoredEntry = (place.position - position, segment, offset, extent.length, cost, history, shared);
        append(&stored, output);
        (position, end) = (place.position, Address { offset: extent.end(), ..extent.address });
    }
}

fn decode_chunk(mut bytes: &[u8], state: &mut State) -> Option<()> {
    let (mut place, mut end) = (Place { queue: take(&mut bytes)?, position: 0 }, Address::default());
    while !bytes.is_empty() {
        let (position, segment, offset, length, cost, history, shared): StoredEntry = take(&mut bytes)?;
        place.position = place.position.checked_add(position)?;
        let address = Address {
            segment: end.segment.wrapping_add_signed(segment),
            offset: end.offset.checked_add_signed(offset)?,
        };
        end = Address { offset: address.offset.checked_add(length.into())?, ..address };
        state.insert(place, Entry { extent: Extent { address, length }, cost, history, shared });
    }
    Some(())
}

/// The inner error is the offset at which the checkpoint is damaged.
pub(super) fn load(folder: &Folder) -> Result<Result<(State, Span), u64>, StoreError> {
    let mut scanner = Scanner::new(folder.open(CHECKPOINT)?)?;
    let Some(mut offset) = scanner.header(MAGIC, &folder.node)? else { return Ok(Err(0)) };
    let mut state = State::default();
    while let Some(frame) = scanner.frame(offset)? {
        let understood = match frame.payload.split_first() {
            Some((&KEYED_RECORD, mut rest)) => take(&mut rest).map(|(key, value)| state.put(key, value)),
            Some((&CHUNK, rest)) => decode_chunk(rest, &mut state),
            Some((&END, mut rest)) => match take::<(u64, Address, Address)>(&mut rest) {
                Some((size, replay_from, synced)) if size == offset => {
                    return Ok(Ok((state, Span { replay_from, synced })));
                }
                _ => None,
            },
            _ => None,
        };
        if understood.is_none() {
            break;
        }
        offset += frame.size() as u64;
    }
    Ok(Err(offset))
}
