//! Puts frames together.

use std::hash::BuildHasher;

use bytes::Bytes;
use rustc_hash::FxBuildHasher;

use super::Format;
use super::commands::Id;
use super::field::{Cacheable, Object, write_nested};
use crate::protocol::outbox::Outbox;

/// The slots of the client's cache that are used. A value's hash picks its slot, so a collision only costs bytes.
const CACHE_SLOTS: u16 = 127;

/// The room that longer headers took is given back at once.
const KEPT_BYTES: usize = 4 << 10;

/// Writes to one peer, which must get every frame, in order.
#[derive(Default)]
pub(in crate::protocol::openwire) struct Encoder {
    pub(super) format: Format,
    cache: Vec<Option<Box<Id>>>,
    /// The slots that were used last, for the few types that a delivery has. They are tried before any hashing.
    recent: [u16; 4],
    flags: Vec<u8>,
    /// Those that have yet to join `flags`, and how many they are.
    last_flags: (u64, u32),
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
        self.store_flags();
        let [high, low] = (self.flags.len() as u16).to_be_bytes();
        let flag_length: &[u8] = match self.flags.len() {
            _ if !self.format.tight => &[],
            0..64 => &[low],
            64..256 => &[0xC0, low],
            _ => &[0x80, high, low],
        };
        let (split, body) = self.body.take().unwrap_or_default();
        let size = 1 + flag_length.len() + self.flags.len() + self.bytes.len() + body.len();
        outbox.put(&(size as u32).to_be_bytes());
        outbox.put(&[object.code()]);
        outbox.put(flag_length);
        outbox.put(&self.flags);
        outbox.put(&self.bytes[..split]);
        outbox.put_body(&body);
        outbox.put(&self.bytes[split..]);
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
        let (bits, count) = self.last_flags;
        self.last_flags = (bits | u64::from(set) << count, count + 1);
        if count + 1 == u64::BITS {
            self.store_flags();
        }
    }

    #[inline(never)]
    fn store_flags(&mut self) {
        let (bits, count) = std::mem::take(&mut self.last_flags);
        self.flags.extend_from_slice(&bits.to_le_bytes()[..count.div_ceil(8) as usize]);
    }

    /// A number, behind the two flags that give its width.
    #[inline]
    pub(super) fn sized<const N: usize>(&mut self, width: [bool; 2], bytes: [u8; N]) {
        width.into_iter().for_each(|set| self.flag(set));
        self.put(&bytes);
    }

    #[inline]
    pub(super) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.flag(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    #[inline]
    pub(super) fn cached<T: Cacheable>(&mut self, value: Option<&T>) {
        let Some(value) = value else {
            // New, for no slot, and absent.
            self.flag(true);
            self.put(&(-1i16).to_be_bytes());
            return self.flag(false);
        };
        let hint = usize::from(value.code()) % self.recent.len();
        if self.holds(self.recent[hint], value) {
            self.flag(false);
            self.put(&self.recent[hint].to_be_bytes());
        } else {
            self.recent[hint] = self.cached_by_hash(value);
        }
    }

    #[inline]
    fn holds<T: Cacheable>(&self, slot: u16, value: &T) -> bool {
        self.cache[usize::from(slot)].as_deref().and_then(T::within) == Some(value)
    }

    /// Returns the slot.
    #[inline(never)]
    fn cached_by_hash<T: Cacheable>(&mut self, value: &T) -> u16 {
        let slot = (FxBuildHasher.hash_one(value) as u32 % self.cache.len() as u32) as u16;
        let new = !self.holds(slot, value);
        self.flag(new);
        self.put(&slot.to_be_bytes());
        if new {
            write_nested(Some(value), self);
            // Only now, as the reader does: what is nested in the value may have taken the same slot.
            self.cache[usize::from(slot)] = Some(Box::new(value.clone().into()));
        }
        slot
    }
}
