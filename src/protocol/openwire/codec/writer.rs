//! Puts frames together.

use std::hash::BuildHasher;

use bytes::Bytes;
use rustc_hash::FxBuildHasher;

use super::Format;
use super::commands::Id;
use super::field::{Cacheable, Object, write_nested};
use crate::protocol::buffers::Outbox;

/// The slots of the client's cache that are used. A value's hash picks its slot, so a collision only costs bytes.
const CACHE_SLOTS: u16 = 127;

/// The room that longer headers took is given back at once.
const KEPT_BYTES: usize = 4 << 10;

/// Writes to one peer, which must get every frame, in order.
#[derive(Default)]
pub(in crate::protocol::openwire) struct Encoder {
    pub(super) format: Format,
    cache: Vec<Option<Box<Id>>>,
    flags: Vec<u8>,
    flag_count: usize,
    pub(super) bytes: Vec<u8>,
    /// The frame's one body, and where in `bytes` it belongs.
    body: Option<(usize, Bytes)>,
}

impl Encoder {
    pub(in crate::protocol::openwire) fn new(format: Format) -> Self {
        Self { format, cache: vec![None; format.cache.min(CACHE_SLOTS).into()], ..Self::default() }
    }

    pub(in crate::protocol::openwire) fn encode(&mut self, object: &impl Object, outbox: &mut Outbox) {
        object.write_fields(self);
        let [high, low] = (self.flags.len() as u16).to_be_bytes();
        let flag_length: &[u8] = match self.flags.len() {
            _ if !self.format.tight => &[],
            0..64 => &[low],
            64..256 => &[0xC0, low],
            _ => &[0x80, high, low],
        };
        let (split, body) = self.body.take().unwrap_or_default();
        let size = 1 + flag_length.len() + self.flags.len() + self.bytes.len() + body.len();
        for part in [&(size as u32).to_be_bytes(), &[object.code()][..], flag_length, &self.flags] {
            outbox.put(part);
        }
        outbox.put(&self.bytes[..split]);
        outbox.put_body(&body);
        outbox.put(&self.bytes[split..]);
        self.flag_count = 0;
        for buffer in [&mut self.flags, &mut self.bytes] {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
        }
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn put_body(&mut self, body: &Bytes) {
        match self.body {
            None => self.body = Some((self.bytes.len(), body.clone())),
            Some(_) => self.put(body),
        }
    }

    #[inline]
    pub(super) fn flag(&mut self, set: bool) {
        if !self.format.tight {
            return self.bytes.push(set.into());
        }
        match (self.flag_count % 8, self.flags.last_mut()) {
            (bit @ 1.., Some(last)) => *last |= u8::from(set) << bit,
            _ => self.flags.push(set.into()),
        }
        self.flag_count += 1;
    }

    #[inline]
    pub(super) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.flag(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    pub(super) fn cached<T: Cacheable>(&mut self, value: Option<&T>) {
        let Some(value) = value else {
            // New, for no slot, and absent.
            self.flag(true);
            self.put(&(-1i16).to_be_bytes());
            return self.flag(false);
        };
        let slot = FxBuildHasher.hash_one(value) as u32 % self.cache.len() as u32;
        let new = self.cache[slot as usize].as_deref().and_then(T::within) != Some(value);
        self.flag(new);
        self.put(&(slot as u16).to_be_bytes());
        if new {
            write_nested(Some(value), self);
            // Only now, as the reader does: what is nested in the value may have taken the same slot.
            self.cache[slot as usize] = Some(Box::new(value.clone().into()));
        }
    }
}
