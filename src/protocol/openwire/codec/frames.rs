//! Decodes and encodes whole frames: a length, a type code, and the fields of one object.

use bytes::{Buf, Bytes, BytesMut};

use super::cache::ReadCache;
use super::field::{Object, recycle};
use super::format::{Format, Malformed, Result};
use super::reader::{Cursor, Reader};
use super::writer::Writer;
use crate::message::SHARED_BODY_BYTES;
use crate::protocol::write_buffer::WriteBuffer;

/// Decodes one peer's frames. They must be decoded in order, since frames update the marshal cache.
#[derive(Default)]
pub(in crate::protocol::openwire) struct Decoder {
    format: Format,
    cache: ReadCache,
}

impl Decoder {
    pub(in crate::protocol::openwire) fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    pub(in crate::protocol::openwire) fn version(&self) -> i32 {
        self.format.version
    }

    /// The whole length of the frame that `input` starts with, once that is known.
    pub(in crate::protocol::openwire) fn frame_length(input: &[u8]) -> Option<usize> {
        input.first_chunk().map(|&prefix| prefix.len() + u32::from_be_bytes(prefix) as usize)
    }

    /// Takes the next frame out of `input`, if that holds a whole one.
    pub(in crate::protocol::openwire) fn decode<T: Object>(
        &mut self,
        input: &mut BytesMut,
        limit: usize,
    ) -> Result<Option<T>> {
        let mut object = None;
        self.decode_over(&mut object, input, limit)?;
        Ok(object)
    }

    /// Like [`Self::decode`], but reuses the object that `slot` holds from an earlier frame.
    pub(in crate::protocol::openwire) fn decode_over<'a, T: Object>(
        &mut self,
        slot: &'a mut Option<T>,
        input: &mut BytesMut,
        limit: usize,
    ) -> Result<Option<&'a mut T>> {
        let Some(&prefix) = input.first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes(prefix) as usize;
        if size > limit {
            return Err(Malformed::Oversized { size, limit });
        } else if input.len() - prefix.len() < size {
            return Ok(None);
        }
        let end = prefix.len() + size;
        let shared = (size >= SHARED_BODY_BYTES).then(|| input.split_to(end).freeze());
        let object = self.read_frame(slot, &shared.as_deref().unwrap_or(input)[prefix.len()..end], shared.as_ref());
        if shared.is_none() {
            input.advance(end);
        }
        object.map(Some)
    }

    fn read_frame<'a, T: Object>(
        &mut self,
        slot: &'a mut Option<T>,
        frame: &[u8],
        shared: Option<&Bytes>,
    ) -> Result<&'a mut T> {
        let mut bytes = Cursor(frame);
        let object = recycle(slot, bytes.byte()?)?;
        let mut reader = Reader::new(self.format, bytes, shared, &mut self.cache)?;
        object.read_fields(&mut reader)?;
        match reader.bytes.0.len() {
            0 => Ok(object),
            left => Err(Malformed::Trailing(left)),
        }
    }
}

/// Encodes frames for one peer. The peer must get every frame, in order, since frames update its marshal cache.
pub(in crate::protocol::openwire) struct Encoder(Writer);

impl Default for Encoder {
    fn default() -> Self {
        Self::new(Format::default())
    }
}

impl Encoder {
    pub(in crate::protocol::openwire) fn new(format: Format) -> Self {
        Self(Writer::new(format))
    }

    pub(in crate::protocol::openwire) fn encode(&mut self, object: &impl Object, output: &mut WriteBuffer) {
        object.write_fields(&mut self.0);
        let body = self.0.take_body();
        self.0.finish(object.code(), &body, output);
    }

    /// Encodes an object whose content is `Content::Lent`, with `body` in its place.
    pub(in crate::protocol::openwire) fn encode_around(
        &mut self,
        object: &impl Object,
        body: &Bytes,
        output: &mut WriteBuffer,
    ) {
        object.write_fields(&mut self.0);
        self.0.finish(object.code(), body, output);
    }

    /// Forgets a frame that a panic left unfinished. Also clears the cache, which the peer may not have received.
    pub(in crate::protocol::openwire) fn reset(&mut self) {
        *self = Self::new(self.0.format);
    }
}
