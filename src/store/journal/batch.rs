//! What a segment holds: batches of records, each batch valid whole or not at all.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::folder::File;
use super::framing::{Frame, Magic, append_frame, take, u32_at, u64_at};
use crate::encoding::append;
use crate::store::{History, Op, Place, StoreError};

pub(super) const SEGMENT_MAGIC: &Magic = b"FerryMQj";

/// Lets recovery find the batches that follow a bad one.
pub(super) const BATCH_MAGIC: &[u8; 4] = b"\xf3\xb7Q\x9e";
pub(super) const BATCH_HEADER_BYTES: usize = 28;

/// From this size on, a body's own write call is cheaper than a copy of it.
const UNCOPIED_BODY_BYTES: usize = 128 << 10;

/// A larger buffer is freed after its batch.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

/// Leaves a gigabyte of a frame's 32-bit length for a message's places and for the encoding.
const MAX_OP_BYTES: u64 = 3 << 30;

const ADD: u8 = 1;
const UPDATE: u8 = 2;
const REMOVE: u8 = 3;
const PUT: u8 = 4;
const DELETE: u8 = 5;
const SEAL: u8 = 6;

/// A point in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) segment: u32,
    pub(super) offset: u64,
}

pub(super) struct BatchHeader {
    /// Of the records.
    pub(super) length: u64,
    /// How much of the segment was known to be durable when the batch was written.
    pub(super) synced: u64,
    /// The checksum of the records' checksums, so that records of two attempts never pass as one batch.
    digest: u32,
}

impl BatchHeader {
    /// Covers the address, so that a piece of a journal inside a message is not taken for a batch.
    fn checksum(fields: &[u8], address: Address) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&address.segment.to_le_bytes());
        hasher.update(&address.offset.to_le_bytes());
        hasher.update(fields);
        hasher.finalize()
    }

    fn encode(&self, output: &mut [u8], address: Address) {
        output[..4].copy_from_slice(BATCH_MAGIC);
        output[4..12].copy_from_slice(&self.length.to_le_bytes());
        output[12..20].copy_from_slice(&self.synced.to_le_bytes());
        output[20..24].copy_from_slice(&self.digest.to_le_bytes());
        let checksum = Self::checksum(&output[..24], address);
        output[24..28].copy_from_slice(&checksum.to_le_bytes());
    }

    pub(super) fn decode(bytes: &[u8], address: Address) -> Option<Self> {
        if !bytes.starts_with(BATCH_MAGIC) || u32_at(bytes, 24)? != Self::checksum(&bytes[..24], address) {
            return None;
        }
        Some(Self { length: u64_at(bytes, 4)?, synced: u64_at(bytes, 12)?, digest: u32_at(bytes, 20)? })
    }

    /// Checks the batch's records. An error says where among them the fault lies.
    pub(super) fn verify(&self, records: &[u8]) -> Result<(), u64> {
        let (mut digest, mut offset) = (crc32fast::Hasher::new(), 0);
        while (offset as u64) < self.length {
            let frame = Frame::verified(&records[offset..]).ok_or(offset as u64)?;
            digest.update(&frame.checksum.to_le_bytes());
            offset += frame.size();
        }
        if digest.finalize() == self.digest { Ok(()) } else { Err(0) }
    }
}

pub(super) enum Record<'a> {
    Add(Add<'a>),
    Update(Place, History),
    Remove(Place),
    Put(&'a [u8], &'a [u8]),
    Delete(&'a [u8]),
    /// Ends a segment. The next one exists.
    Seal,
}

/// Sets its places whatever they held, so a copy made by compaction is just another `Add`.
pub(super) struct Add<'a> {
    pub(super) cost: u32,
    pub(super) place_count: usize,
    places: &'a [u8],
    pub(super) message: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn decode(payload: &'a [u8]) -> Option<Self> {
        let (&kind, mut rest) = payload.split_first()?;
        let rest = &mut rest;
        Some(match kind {
            ADD => {
                let (cost, place_count) = take(rest)?;
                let places = *rest;
                (0..place_count).try_for_each(|_| take::<(Place, History)>(rest).map(drop))?;
                Self::Add(Add { cost, place_count, places, message: rest })
            }
            UPDATE => Self::Update(take(rest)?, take(rest)?),
            REMOVE => Self::Remove(take(rest)?),
            PUT => Self::Put(take(rest)?, rest),
            DELETE => Self::Delete(rest),
            SEAL => Self::Seal,
            _ => return None,
        })
    }
}

impl Add<'_> {
    pub(super) fn places(&self) -> impl Iterator<Item = (Place, History)> {
        let mut rest = self.places;
        (0..self.place_count).map_while(move |_| take(&mut rest))
    }
}

/// Where an `Add` record lies in its batch, and what its message costs.
#[derive(Clone, Copy)]
pub(super) struct Added {
    pub(super) offset: u64,
    pub(super) length: u32,
    pub(super) cost: u32,
}

/// A batch being encoded. It is used again and again, for its buffers.
#[derive(Default)]
pub(super) struct Batch {
    buffer: Vec<u8>,
    /// Large bodies, each with the place in `buffer` where it belongs.
    uncopied: Vec<(usize, Bytes)>,
    uncopied_bytes: u64,
    digest: crc32fast::Hasher,
    added: Vec<Added>,
}

impl Batch {
    pub(super) fn new() -> Self {
        let mut batch = Self::default();
        batch.clear();
        batch
    }

    pub(super) fn seal() -> Self {
        let mut batch = Self::new();
        batch.record(SEAL, &Bytes::new(), |_| {});
        batch
    }

    pub(super) fn clear(&mut self) {
        if self.buffer.capacity() > KEPT_BUFFER_BYTES {
            *self = Self::default();
        }
        self.buffer.clear();
        self.buffer.extend_from_slice(&[0; BATCH_HEADER_BYTES]);
        self.uncopied.clear();
        self.uncopied_bytes = 0;
        self.digest.reset();
        self.added.clear();
    }

    pub(super) fn size(&self) -> u64 {
        self.buffer.len() as u64 + self.uncopied_bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.len() == BATCH_HEADER_BYTES
    }

    /// One for each `Add`, in order.
    pub(super) fn added(&self) -> &[Added] {
        &self.added
    }

    pub(super) fn push(&mut self, op: &Op) -> Result<(), StoreError> {
        let none = Bytes::new();
        match op {
            Op::Add { message, history, places } => {
                let places = places.iter().map(|&place| (place, *history));
                self.add(bounded(message.cost())?, places, |output| message.encode_head(output), &message.body);
            }
            Op::Update { place, history } => self.record(UPDATE, &none, |output| append(&(place, history), output)),
            Op::Remove { place } => self.record(REMOVE, &none, |output| append(place, output)),
            Op::Put { key, value } => {
                bounded((key.len() + value.len()) as u64)?;
                self.record(PUT, value, |output| append(key, output));
            }
            Op::Delete { key } => {
                bounded(key.len() as u64)?;
                self.record(DELETE, key, |_| {});
            }
        }
        Ok(())
    }

    /// The encoded message is what `head` appends, and then `body`.
    pub(super) fn add(
        &mut self,
        cost: u32,
        places: impl ExactSizeIterator<Item = (Place, History)>,
        head: impl FnOnce(&mut Vec<u8>),
        body: &Bytes,
    ) {
        let offset = self.size();
        self.record(ADD, body, |output| {
            append(&(cost, places.len()), output);
            places.for_each(|place| append(&place, output));
            head(output);
        });
        self.added.push(Added { offset, length: (self.size() - offset) as u32, cost });
    }

    fn record(&mut self, kind: u8, tail: &Bytes, fill: impl FnOnce(&mut Vec<u8>)) {
        let copied = tail.len() < UNCOPIED_BODY_BYTES;
        let checksum = append_frame(&mut self.buffer, if copied { &[] } else { tail }, |output| {
            output.push(kind);
            fill(output);
            if copied {
                output.extend_from_slice(tail);
            }
        });
        self.digest.update(&checksum.to_le_bytes());
        if !copied {
            self.uncopied.push((self.buffer.len(), tail.clone()));
            self.uncopied_bytes += tail.len() as u64;
        }
    }

    pub(super) fn write(&mut self, file: &File, address: Address, synced: u64) -> Result<(), StoreError> {
        let length = self.size() - BATCH_HEADER_BYTES as u64;
        BatchHeader { length, synced, digest: self.digest.clone().finalize() }.encode(&mut self.buffer, address);
        let mut offset = address.offset;
        let mut write = |bytes: &[u8]| file.write(bytes, offset).map(|()| offset += bytes.len() as u64);
        let mut written = 0;
        for (place, body) in &self.uncopied {
            write(&self.buffer[written..*place])?;
            write(body)?;
            written = *place;
        }
        if written < self.buffer.len() { write(&self.buffer[written..]) } else { Ok(()) }
    }
}

fn bounded(size: u64) -> Result<u32, StoreError> {
    if size > MAX_OP_BYTES {
        return Err(StoreError::Fatal(format!("a record of {size} bytes exceeds the journal's {MAX_OP_BYTES}")));
    }
    Ok(size as u32)
}
