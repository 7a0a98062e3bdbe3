//! Takes frames apart. Every length is checked against the bytes at hand before anything is allocated.

use bytes::{Buf, Bytes, BytesMut};

use super::commands::Id;
use super::field::{Cacheable, Field, Nested, Object};
use super::{Format, Malformed, Result};

/// What a client may keep in its marshal cache here, as encoded. A full cache of real ids takes a fortieth of it.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// Big-endian numbers and runs of bytes, from the front of a slice.
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(Malformed::Truncated)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// Bytes behind a 16-bit length.
    pub(super) fn short_run(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.take(length.into())
    }

    /// Bytes behind a 32-bit length.
    pub(super) fn long_run(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize)
    }
}

#[derive(Default)]
struct Cache {
    /// Each with its encoded size. Grows to the highest slot in use.
    slots: Vec<(Option<Id>, usize)>,
    bytes: usize,
}

/// Reads what one peer writes, which must be decoded in order.
#[derive(Default)]
pub(in crate::protocol::openwire) struct Decoder {
    format: Format,
    cache: Cache,
}

impl Decoder {
    pub(in crate::protocol::openwire) fn new(format: Format) -> Self {
        Self { format, cache: Cache::default() }
    }

    /// Takes the next frame out of `input`, if that holds a whole one.
    pub(in crate::protocol::openwire) fn decode<T: Object>(
        &mut self,
        input: &mut BytesMut,
        limit: usize,
    ) -> Result<Option<T>> {
        let Some(&prefix) = input.first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes(prefix) as usize;
        if size > limit {
            return Err(Malformed::Oversized { size, limit });
        } else if input.len() - prefix.len() < size {
            return Ok(None);
        }
        input.advance(prefix.len());
        let frame = input.split_to(size).freeze();
        let mut bytes = Cursor(&frame);
        let code = bytes.byte()?;
        if !T::has_code(code) {
            return Err(Malformed::Type(code));
        }
        let flags = match self.format.tight.then(|| bytes.byte()).transpose()? {
            None => &[],
            Some(0x80) => bytes.short_run()?,
            Some(0xC0) => bytes.byte().and_then(|length| bytes.take(length.into()))?,
            Some(length) => bytes.take(length.into())?,
        };
        let mut reader = Reader { format: self.format, bytes, frame: &frame, flags, flag: 0, cache: &mut self.cache };
        let object = T::read_as(code, &mut reader)?;
        match reader.bytes.0.len() {
            0 => Ok(Some(object)),
            left => Err(Malformed::Trailing(left)),
        }
    }
}

/// A place in one frame.
pub(in crate::protocol::openwire) struct Reader<'a> {
    pub(super) format: Format,
    pub(super) bytes: Cursor<'a>,
    frame: &'a Bytes,
    flags: &'a [u8],
    flag: usize,
    cache: &'a mut Cache,
}

impl Reader<'_> {
    #[inline]
    pub(super) fn flag(&mut self) -> Result<bool> {
        if !self.format.tight {
            return Ok(self.bytes.byte()? != 0);
        }
        let byte = self.flags.get(self.flag / 8).ok_or(Malformed::Truncated)?;
        let set = byte >> (self.flag % 8) & 1 == 1;
        self.flag += 1;
        Ok(set)
    }

    #[inline]
    pub(super) fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Ok(None) }
    }

    /// Bytes behind a 32-bit length, which share the frame's memory.
    pub(super) fn shared_run(&mut self) -> Result<Bytes> {
        Ok(self.frame.slice_ref(self.bytes.long_run()?))
    }

    pub(super) fn cached<T: Cacheable>(&mut self) -> Result<Option<T>> {
        let (new, slot) = (self.flag()?, i16::from_be_bytes(self.bytes.array()?));
        if new && slot == -1 {
            return Nested::<T>::read(self);
        }
        let index = u16::try_from(slot).ok().filter(|&index| index < self.format.cache);
        let index = usize::from(index.ok_or(Malformed::Slot(slot))?);
        if !new {
            let known = self.cache.slots.get(index).and_then(|(id, _)| id.as_ref());
            return known.map(|id| T::within(id).cloned().ok_or(Malformed::Slot(slot))).transpose();
        }
        let before = self.bytes.0.len();
        let value = Nested::<T>::read(self)?;
        let (size, cache) = (before - self.bytes.0.len(), &mut *self.cache);
        if cache.slots.len() <= index {
            cache.slots.resize(index + 1, (None, 0));
        }
        let (_, freed) = std::mem::replace(&mut cache.slots[index], (value.clone().map(Into::into), size));
        cache.bytes = cache.bytes + size - freed;
        if cache.bytes > MAX_CACHED_BYTES {
            return Err(Malformed::Limit { what: "bytes in the marshal cache", limit: MAX_CACHED_BYTES });
        }
        Ok(value)
    }
}
