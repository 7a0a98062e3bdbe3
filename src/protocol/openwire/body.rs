//! Bodies. A node keeps them uncompressed and texts in real UTF-8, so that any protocol can deliver them.
//! Map, stream and object bodies are carried as they come, and never looked into.

use std::borrow::Cow;
use std::io::Read;

use bytes::{Buf, Bytes};
use flate2::bufread::ZlibDecoder;

use super::codec::{Content, Malformed, text};
use super::exception::{Class, Failure};
use crate::message::BodyKind;

/// The length in front of a text, and of a bytes message's compressed content.
const LENGTH_BYTES: usize = 4;

#[inline(always)]
pub(super) fn from_content(
    kind: BodyKind,
    content: Option<Content>,
    compressed: bool,
    limit: usize,
) -> Result<(BodyKind, Bytes), Failure> {
    let content = if let Some(Content::Held(bytes)) = content { bytes } else { Bytes::new() };
    let is_as_kept = kind != BodyKind::Text && !compressed && content.len() <= limit;
    if is_as_kept { Ok((kind, content)) } else { convert(kind, content, compressed, limit) }
}

fn convert(kind: BodyKind, mut content: Bytes, compressed: bool, limit: usize) -> Result<(BodyKind, Bytes), Failure> {
    if compressed && !content.is_empty() {
        content = inflate(kind, &content, limit)?;
    }
    let text = match (kind, content.split_first_chunk::<LENGTH_BYTES>()) {
        (BodyKind::Text, Some((length, rest))) if let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) => {
            text::from_java(rest.get(..length).ok_or(Malformed::Truncated)?)
        }
        (BodyKind::Text, None) if !content.is_empty() => return Err(Malformed::Truncated.into()),
        (BodyKind::Text, _) => return Ok((BodyKind::NoText, Bytes::new())),
        _ if content.len() > limit => return Err(too_large(limit)),
        _ => return Ok((kind, content)),
    };
    match text {
        text if text.len() > limit => Err(too_large(limit)),
        Cow::Borrowed(all) if all.len() + LENGTH_BYTES == content.len() => {
            content.advance(LENGTH_BYTES);
            Ok((kind, content))
        }
        text => Ok((kind, Box::<[u8]>::from(text).into())),
    }
}

fn too_large(limit: usize) -> Failure {
    Class::Jms.because(format_args!("the body exceeds the message_size of {limit} bytes"))
}

/// Stops a little beyond the limit. Not inlined, as it takes pages of stack.
#[inline(never)]
fn inflate(kind: BodyKind, mut compressed: &[u8], limit: usize) -> Result<Bytes, Failure> {
    let (mut most, mut stated) = (limit.saturating_add(LENGTH_BYTES + 1), None);
    if kind == BodyKind::Bytes {
        // The client compresses its whole buffer, so the length says where the body ends.
        let (length, rest) = compressed.split_first_chunk().ok_or(Malformed::Truncated)?;
        most = most.min(u32::from_be_bytes(*length) as usize);
        (compressed, stated) = (rest, Some(most));
    }
    let mut content = Vec::new();
    match ZlibDecoder::new(compressed).take(most as u64).read_to_end(&mut content) {
        Ok(length) if length > limit.saturating_add(LENGTH_BYTES) => Err(too_large(limit)),
        Ok(length) if stated.is_some_and(|stated| length < stated) => Err(Malformed::Truncated.into()),
        Ok(_) => Ok(content.into_boxed_slice().into()),
        Err(error) => Err(Failure::Violation(format!("a compressed body is damaged: {error}"))),
    }
}

/// The field of a message, and the bytes that it stands for.
#[inline]
pub(super) fn to_content(kind: BodyKind, body: &Bytes) -> (Option<Content>, Cow<'_, Bytes>) {
    let is_text = kind == BodyKind::Text;
    let bytes = match is_text.then(|| text::to_java(body)) {
        Some(Cow::Owned(java)) => Cow::Owned(java.into()),
        _ => Cow::Borrowed(body),
    };
    ((is_text || !body.is_empty()).then_some(Content::Lent { length: bytes.len() as u32, is_text }), bytes)
}
