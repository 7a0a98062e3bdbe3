//! Cuts a byte stream into frames, and reads their headers.

use std::borrow::Cow;

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memchr2};
use smallvec::SmallVec;

use super::frame::{Excerpt, Frame, Verb, Version};

/// As in ActiveMQ. It bounds what a head of tiny headers costs once it is parsed.
const MAX_HEADERS: usize = 1000;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) head: usize,
    pub(super) body: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("{0} is not a STOMP command")]
    UnknownCommand(Excerpt),
    #[error("a frame's headers are over the limit of {0} bytes")]
    HeadTooLong(usize),
    #[error("a frame has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("a frame has a NUL before the blank line that ends its headers")]
    NulInHead,
    #[error("a frame's headers are not UTF-8")]
    NotUtf8,
    #[error("the header line {0} is not NAME:VALUE")]
    HeaderLine(Excerpt),
    #[error("content-length {0} is not a number of bytes")]
    ContentLength(Excerpt),
    #[error("a frame's body is over the limit of {0} bytes")]
    BodyTooLong(usize),
    #[error("no NUL follows the {0} bytes that content-length declares")]
    Unterminated(usize),
}

/// Remembers how far it has looked, so that a frame which trickles in is scanned once.
#[derive(Default)]
pub(super) struct Decoder {
    scanned: usize,
    line_start: usize,
    lines: usize,
    content_length: Option<usize>,
    /// Known once the head is complete.
    head: Option<Head>,
}

#[derive(Clone, Copy)]
struct Head {
    verb: Verb,
    /// Where the blank line starts.
    end: usize,
    body_start: usize,
}

/// One whole frame, as it came.
pub(super) struct RawFrame {
    pub(super) bytes: Bytes,
    head: Head,
}

impl Decoder {
    /// Takes the next whole frame out of `input`. After an error, `input` starts with the frame at fault.
    pub(super) fn decode(&mut self, input: &mut BytesMut, bounds: Bounds) -> Result<Option<RawFrame>, FrameError> {
        if self.scanned == 0 {
            // Heart-beats and padding. Some clients end a frame with two NULs.
            input.advance(input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count());
        }
        if self.head.is_none() {
            self.head = self.scan_head(input, bounds.head)?;
        }
        let Some(head) = self.head else { return Ok(None) };
        let Some(nul) = self.scan_body(input, head, bounds.body)? else { return Ok(None) };
        *self = Self::default();
        Ok(Some(RawFrame { bytes: input.split_to(nul + 1).freeze(), head }))
    }

    /// Of the frame that is under way.
    pub(super) fn announced_length(&self) -> Option<usize> {
        let head = self.head.filter(|head| head.verb.has_body())?;
        self.content_length?.checked_add(head.body_start + 1)
    }

    fn scan_head(&mut self, input: &[u8], limit: usize) -> Result<Option<Head>, FrameError> {
        let allowed = &input[..input.len().min(limit)];
        while let Some(offset) = memchr2(b'\n', 0, &allowed[self.scanned..]) {
            let (start, end) = (self.line_start, self.scanned + offset);
            let line = &input[start..end];
            if input[end] == 0 {
                return verb(input).and(Err(FrameError::NulInHead));
            }
            (self.scanned, self.line_start) = (end + 1, end + 1);
            if matches!(line, b"" | b"\r") {
                return Ok(Some(Head { verb: verb(input)?, end: start, body_start: end + 1 }));
            }
            if self.lines > MAX_HEADERS {
                return Err(FrameError::TooManyHeaders);
            }
            self.lines += 1;
            if let (None, Some(value)) = (self.content_length, line.strip_prefix(b"content-length:")) {
                self.content_length = Some(length(value)?);
            }
        }
        self.scanned = allowed.len();
        if input.len() > limit { Err(FrameError::HeadTooLong(limit)) } else { Ok(None) }
    }

    /// Finds the NUL that ends the frame.
    fn scan_body(&mut self, input: &[u8], head: Head, limit: usize) -> Result<Option<usize>, FrameError> {
        if let Some(length) = self.content_length.filter(|_| head.verb.has_body()) {
            if length > limit {
                return Err(FrameError::BodyTooLong(limit));
            }
            return match input[head.body_start..].get(length) {
                None => Ok(None),
                Some(0) => Ok(Some(head.body_start + length)),
                Some(_) => Err(FrameError::Unterminated(length)),
            };
        }
        let nul = memchr(0, &input[self.scanned..]).map(|offset| self.scanned + offset);
        self.scanned = nul.unwrap_or(input.len());
        if self.scanned - head.body_start > limit { Err(FrameError::BodyTooLong(limit)) } else { Ok(nul) }
    }
}

fn verb(frame: &[u8]) -> Result<Verb, FrameError> {
    let line = frame.split(|byte| matches!(byte, b'\n' | 0)).next().unwrap_or_default().trim_ascii();
    Verb::parse(line).ok_or_else(|| FrameError::UnknownCommand(Excerpt::of(line)))
}

fn length(value: &[u8]) -> Result<usize, FrameError> {
    let value = value.trim_ascii();
    let number = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| FrameError::ContentLength(Excerpt::of(value)))
}

impl RawFrame {
    pub(super) fn parse(&self, version: Version) -> Result<Frame<'_>, FrameError> {
        let Head { verb, end, body_start } = self.head;
        let syntax = verb.syntax(version);
        let head = str::from_utf8(&self.bytes[..end]).map_err(|_| FrameError::NotUtf8)?;
        let escaped = syntax != Version::V1_0 && memchr(b'\\', head.as_bytes()).is_some();
        let mut start = 0;
        let mut lines = memchr::memchr_iter(b'\n', head.as_bytes()).map(|end| {
            let line = &head[start..end];
            start = end + 1;
            line
        });
        // 1.1 has no escape for CR, so there a final CR is data, unless the frame shows that it ends lines so.
        let crlf = lines.next().is_some_and(|first| first.ends_with('\r')) || syntax != Version::V1_1;
        let mut headers = SmallVec::new();
        for line in lines {
            let line = line.strip_suffix('\r').filter(|_| crlf).unwrap_or(line);
            let colon = line.bytes().position(|byte| byte == b':').filter(|&colon| colon > 0);
            let colon = colon.ok_or_else(|| FrameError::HeaderLine(Excerpt::of(line)))?;
            let (name, value) = (&line[..colon], &line[colon + 1..]);
            headers.push(match syntax {
                Version::V1_0 => (name.into(), value.trim_ascii().into()),
                _ if escaped => (unescape(name, syntax), unescape(value, syntax)),
                _ => (name.into(), value.into()),
            });
        }
        Ok(Frame { verb, headers, body: &self.bytes[body_start..self.bytes.len() - 1], buffer: &self.bytes })
    }
}

/// An undefined escape stays as it is. The specification makes it an error, but ActiveMQ's clients rely on it.
pub(super) fn unescape(text: &str, version: Version) -> Cow<'_, str> {
    if version == Version::V1_0 || !text.contains('\\') {
        return text.into();
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let (character, used) = match after.as_bytes().first() {
            Some(b'c') => (':', 1),
            Some(b'n') => ('\n', 1),
            Some(b'r') if version == Version::V1_2 => ('\r', 1),
            Some(b'\\') => ('\\', 1),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(character);
        rest = &after[used..];
    }
    (plain + rest).into()
}

/// The `receipt` header of the frame that `bytes` starts with, however broken the rest of it is.
pub(super) fn salvage_receipt(bytes: &[u8], version: Version) -> Option<Cow<'_, str>> {
    let head = &bytes[..memchr(0, bytes).unwrap_or(bytes.len())];
    let lines = head.split_inclusive(|&byte| byte == b'\n').map_while(|line| line.strip_suffix(b"\n"));
    let mut lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).take_while(|line| !line.is_empty());
    let value = lines.find_map(|line| line.strip_prefix(b"receipt:"))?;
    Some(unescape(str::from_utf8(value).ok()?, version))
}

#[cfg(test)]
mod tests;
