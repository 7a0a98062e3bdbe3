//! Reads numbers, flags and byte runs from one frame. Every length is checked before anything is allocated.

use bytes::Bytes;

use super::cache::ReadCache;
use super::format::{Format, Malformed, Result};
use crate::message::body_from;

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

    /// Bytes preceded by their 16-bit length.
    pub(super) fn short_run(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.take(length.into())
    }

    /// Bytes preceded by their 32-bit length.
    pub(super) fn long_run(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize)
    }
}

/// The bit that marks the end of [`Reader::next_flags`].
const NO_FLAGS: u64 = 1;

/// A read position within one frame.
pub(in crate::protocol::openwire) struct Reader<'a> {
    pub(super) format: Format,
    pub(super) bytes: Cursor<'a>,
    pub(super) nested_messages: u8,
    /// The buffer that holds the frame, if it is long enough for its body to be shared instead of copied.
    shared: Option<&'a Bytes>,
    /// The next flags, lowest bit first. Those in `flags` follow.
    next_flags: u64,
    flags: &'a [u8],
    pub(super) cache: &'a mut ReadCache,
}

impl<'a> Reader<'a> {
    /// `bytes` follow the frame's type code. A tight frame has all its flags there, ahead of the fields.
    pub(super) fn new(
        format: Format,
        mut bytes: Cursor<'a>,
        shared: Option<&'a Bytes>,
        cache: &'a mut ReadCache,
    ) -> Result<Self> {
        let flags = match format.tight.then(|| bytes.byte()).transpose()? {
            None => &[],
            Some(0x80) => bytes.short_run()?,
            Some(0xC0) => bytes.byte().and_then(|length| bytes.take(length.into()))?,
            Some(length) => bytes.take(length.into())?,
        };
        Ok(Self { nested_messages: 0, format, bytes, shared, flags, next_flags: NO_FLAGS, cache })
    }

    pub(super) fn flag(&mut self) -> Result<bool> {
        if self.next_flags == NO_FLAGS && !self.load_flags() {
            return Err(Malformed::Truncated);
        }
        let set = self.next_flags & 1 == 1;
        self.next_flags >>= 1;
        Ok(set)
    }

    /// Refills `next_flags`, and returns false if there are no more. In a loose frame, each flag is a byte among the
    /// fields.
    #[cold]
    fn load_flags(&mut self) -> bool {
        if self.format.tight {
            let loaded;
            (loaded, self.flags) = self.flags.split_at(self.flags.len().min(size_of::<u64>() - 1));
            self.next_flags = loaded.iter().rev().fold(NO_FLAGS, |bits, &byte| bits << 8 | u64::from(byte));
        } else if let Ok(byte) = self.bytes.byte() {
            self.next_flags = NO_FLAGS << 1 | u64::from(byte != 0);
        }
        self.next_flags != NO_FLAGS
    }

    /// Reads the presence flag of an optional field, and clears `value` if the field is absent.
    pub(super) fn is_present<T>(&mut self, value: &mut Option<T>) -> Result<bool> {
        let present = self.flag()?;
        if !present {
            *value = None;
        }
        Ok(present)
    }

    pub(super) fn optional<T: Default>(
        &mut self,
        value: &mut Option<T>,
        read: impl FnOnce(&mut T, &mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.is_present(value)? { read(value.get_or_insert_default(), self) } else { Ok(()) }
    }

    /// Bytes preceded by their 32-bit length.
    pub(super) fn body(&mut self) -> Result<Bytes> {
        let run = self.bytes.long_run()?;
        Ok(self.shared.map_or_else(|| Bytes::copy_from_slice(run), |frame| body_from(frame, run)))
    }
}
