//! Cuts a byte stream into frames, and reads their headers.

use std::borrow::Cow;

use bytes::{Buf, BytesMut};
use memchr::{memchr, memchr3};
use smallvec::SmallVec;

use super::frame::{Excerpt, Frame, Header, Verb, Version};
use crate::message::SHARED_BODY_BYTES;

/// As in ActiveMQ. It bounds what a head of tiny headers costs once it is parsed.
pub(super) const MAX_HEADERS: usize = 1000;

/// A head with more lines than this needs a heap allocation.
const USUAL_LINES: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The limits on the head and the body are in bytes.
    pub(super) head: usize,
    pub(super) body: usize,
    pub(super) headers: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("{0} is not a STOMP command")]
    UnknownCommand(Excerpt),
    #[error("a frame's headers are over the limit of {0} bytes")]
    HeadTooLong(usize),
    #[error("a frame has more than {0} headers")]
    TooManyHeaders(usize),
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
    /// Where each line of the head ends, but for the blank one.
    line_ends: SmallVec<[u32; USUAL_LINES]>,
    content_length: Option<usize>,
    has_backslash: bool,
    /// Known once the head is complete.
    head: Option<Head>,
}

#[derive(Clone, Copy)]
struct Head {
    verb: Verb,
    body_start: usize,
}

impl Decoder {
    /// Calls `read` with the next whole frame, and removes it from `input`. After an error, `input` starts with the
    /// head of the faulty frame.
    #[inline]
    pub(super) fn decode<T, E: From<FrameError>>(
        &mut self,
        input: &mut BytesMut,
        bounds: Bounds,
        version: Version,
        read: impl FnOnce(&Frame<'_>) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        if self.scanned == 0 {
            // Heart-beats and padding. Some clients end a frame with two NULs.
            input.advance(input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count());
        }
        if self.head.is_none() {
            self.head = self.scan_head(input, bounds)?;
        }
        let Some(head) = self.head else { return Ok(None) };
        let Some(nul) = self.scan_body(input, head, bounds.body)? else { return Ok(None) };
        let shared = (nul - head.body_start >= SHARED_BODY_BYTES).then(|| input.split_to(nul + 1).freeze());
        let (bytes, syntax) = (shared.as_deref().unwrap_or(input), head.verb.syntax(version));

        let (mut headers, unescaped) = (SmallVec::new(), &mut Vec::new());
        let outcome = self.split_headers(&bytes[..head.body_start], syntax, &mut headers).map_err(E::from);
        let outcome = outcome.and_then(|escaped| {
            if escaped {
                unescaped.extend(headers.iter().map(|(name, value)| (unescape(name, syntax), unescape(value, syntax))));
                headers = unescaped.iter().map(|(name, value)| (&**name, &**value)).collect();
            }
            let body = &bytes[head.body_start..nul];
            read(&Frame { verb: head.verb, headers: &headers, body, buffer: shared.as_ref() })
        });
        drop(headers);
        *self = Self::default();
        match (&outcome, shared) {
            (Ok(_), None) => input.advance(nul + 1),
            (Err(_), Some(frame)) => *input = frame[..head.body_start].into(),
            _ => {}
        }
        outcome.map(Some)
    }

    /// The total length of the partly received frame, if it has a `content-length`.
    pub(super) fn announced_length(&self) -> Option<usize> {
        let head = self.head.filter(|head| head.verb.has_body())?;
        self.content_length?.checked_add(head.body_start + 1)
    }

    fn scan_head(&mut self, input: &[u8], bounds: Bounds) -> Result<Option<Head>, FrameError> {
        let limit = bounds.head;
        let allowed = &input[..input.len().min(limit)];
        while let Some(offset) = memchr3(b'\n', 0, b'\\', &allowed[self.scanned..]) {
            let (start, end) = (self.line_ends.last().map_or(0, |&end| end as usize + 1), self.scanned + offset);
            let line = &input[start..end];
            let first_line = self.line_ends.first().map_or(end, |&end| end as usize);
            if input[end] == 0 {
                return verb(&input[..first_line]).and(Err(FrameError::NulInHead));
            }
            self.scanned = end + 1;
            if input[end] == b'\\' {
                self.has_backslash = true;
                continue;
            }
            if matches!(line, b"" | b"\r") {
                return Ok(Some(Head { verb: verb(&input[..first_line])?, body_start: end + 1 }));
            }
            if self.line_ends.len() > bounds.headers {
                return Err(FrameError::TooManyHeaders(bounds.headers));
            }
            self.line_ends.push(end as u32);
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

    /// Splits the head into headers without unescaping them. Returns whether any contains an escape.
    fn split_headers<'a>(
        &self,
        head: &'a [u8],
        syntax: Version,
        headers: &mut SmallVec<[Header<'a>; USUAL_LINES]>,
    ) -> Result<bool, FrameError> {
        let text = str::from_utf8(head).map_err(|_| FrameError::NotUtf8)?;
        // STOMP 1.1 has no escape for CR, so a final CR is data, unless the command line shows that the client uses
        // CRLF.
        let crlf = syntax != Version::V1_1 || head[..self.line_ends[0] as usize].ends_with(b"\r");
        for ends in self.line_ends.windows(2) {
            let line = &text[ends[0] as usize + 1..ends[1] as usize];
            let line = if crlf && line.as_bytes().ends_with(b"\r") { &line[..line.len() - 1] } else { line };
            // As in ActiveMQ, a line without a colon has no effect.
            let Some(colon) = line.bytes().position(|byte| byte == b':') else { continue };
            if colon == 0 {
                return Err(FrameError::HeaderLine(Excerpt::of(line)));
            }
            let (name, value) = (&line[..colon], &line[colon + 1..]);
            headers.push((name, if syntax == Version::V1_0 { value.trim_ascii() } else { value }));
        }
        Ok(syntax != Version::V1_0 && self.has_backslash)
    }
}

fn verb(line: &[u8]) -> Result<Verb, FrameError> {
    let line = line.trim_ascii();
    Verb::parse(line).ok_or_else(|| FrameError::UnknownCommand(Excerpt::of(line)))
}

fn length(value: &[u8]) -> Result<usize, FrameError> {
    let value = value.trim_ascii();
    let digits = Some(value.strip_prefix(b"+").unwrap_or(value)).filter(|digits| !digits.is_empty());
    let add = |sum: usize, digit: &u8| sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as usize);
    digits
        .and_then(|digits| digits.iter().try_fold(0, add))
        .ok_or_else(|| FrameError::ContentLength(Excerpt::of(value)))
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
