//! What segments and checkpoints are both made of: a header, then checksummed frames.

use serde::Deserialize;

use super::folder::File;
use crate::identity::NodeName;
use crate::store::StoreError;

const VERSION: u32 = 1;

/// A file starts with eight bytes that say what it is, then the version. No later version may move these.
pub(super) type Magic = [u8; 8];
const PREAMBLE_BYTES: usize = size_of::<Magic>() + size_of::<u32>();

/// A checksum of all that follows it in the frame, then the payload's length.
pub(super) const FRAME_HEADER_BYTES: usize = 8;

/// How much [`Scanner`] reads at a time.
pub(super) const SCAN_BYTES: usize = 1 << 20;

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Takes one postcard value off the front of `bytes`.
pub(super) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// Appends a frame, and returns its checksum. Its payload is what `fill` appends and then `tail`, which is not
/// copied: the caller must write it next. The payload must be shorter than 4 GiB.
pub(super) fn append_frame(output: &mut Vec<u8>, tail: &[u8], fill: impl FnOnce(&mut Vec<u8>)) -> u32 {
    let start = output.len();
    output.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
    fill(output);
    let frame = &mut output[start..];
    let length = u32::try_from(frame.len() - FRAME_HEADER_BYTES + tail.len()).expect("callers bound their payloads");
    frame[4..8].copy_from_slice(&length.to_le_bytes());
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&frame[4..]);
    hasher.update(tail);
    let checksum = hasher.finalize();
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    checksum
}

pub(super) struct Frame<'a> {
    pub(super) checksum: u32,
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`, if it is whole and its checksum holds.
    pub(super) fn verified(bytes: &'a [u8]) -> Option<Self> {
        Self::unverified(bytes).filter(|frame| crc32fast::hash(&bytes[4..frame.size()]) == frame.checksum)
    }

    pub(super) fn unverified(bytes: &'a [u8]) -> Option<Self> {
        let (checksum, length) = (u32_at(bytes, 0)?, u32_at(bytes, 4)?);
        Some(Self { checksum, payload: bytes[FRAME_HEADER_BYTES..].get(..length as usize)? })
    }

    pub(super) fn size(&self) -> usize {
        FRAME_HEADER_BYTES + self.payload.len()
    }
}

pub(super) fn file_header(magic: &Magic, node: &NodeName) -> Vec<u8> {
    let mut header = [&magic[..], &VERSION.to_le_bytes()].concat();
    append_frame(&mut header, &[], |output| output.extend_from_slice(node.as_str().as_bytes()));
    header
}

/// Reads a file from front to back in few calls.
pub(super) struct Scanner {
    pub(super) file: File,
    pub(super) size: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl Scanner {
    pub(super) fn new(file: File) -> Result<Self, StoreError> {
        Ok(Self { size: file.size()?, file, window: Vec::new(), window_offset: 0 })
    }

    /// `length` bytes, or fewer if the file ends first.
    pub(super) fn bytes(&mut self, offset: u64, length: u64) -> Result<&[u8], StoreError> {
        let rest = self.size.saturating_sub(offset);
        let length = length.min(rest);
        if length == 0 {
            return Ok(&[]);
        }
        if offset < self.window_offset || offset + length > self.window_offset + self.window.len() as u64 {
            self.window.resize(length.max(rest.min(SCAN_BYTES as u64)) as usize, 0);
            self.window_offset = offset;
            self.file.read(&mut self.window, offset)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..length as usize])
    }

    /// The frame at `offset`, if it is sound.
    pub(super) fn frame(&mut self, offset: u64) -> Result<Option<Frame<'_>>, StoreError> {
        let Some(length) = u32_at(self.bytes(offset, FRAME_HEADER_BYTES as u64)?, 4) else { return Ok(None) };
        Ok(Frame::verified(self.bytes(offset, FRAME_HEADER_BYTES as u64 + u64::from(length))?))
    }

    /// Where the file's header ends, if it is sound. A file of a newer version or of another node is an error.
    pub(super) fn header(&mut self, magic: &Magic, node: &NodeName) -> Result<Option<u64>, StoreError> {
        let preamble = self.bytes(0, PREAMBLE_BYTES as u64)?;
        match preamble.strip_prefix(magic).and_then(|rest| u32_at(rest, 0)) {
            Some(VERSION) => {}
            None | Some(0) => return Ok(None),
            Some(newer) => {
                let problem = format!("has format {newer}, and this version of FerryMQ reads up to format {VERSION}");
                return Err(self.file.fatal(problem));
            }
        }
        let Some(frame) = self.frame(PREAMBLE_BYTES as u64)? else { return Ok(None) };
        if frame.payload == node.as_str().as_bytes() {
            return Ok(Some((PREAMBLE_BYTES + frame.size()) as u64));
        }
        let problem = format!("belongs to node {:?}, not {:?}", String::from_utf8_lossy(frame.payload), node.as_str());
        Err(self.file.fatal(problem))
    }
}
