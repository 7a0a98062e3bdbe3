//! The vocabulary of STOMP frames.

use std::fmt;

use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub(super) const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }
}

/// A frame's first line, which the specification calls its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Connect,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Disconnect,
    Connected,
    Message,
    Receipt,
    Error,
}

impl Verb {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        Some(match line {
            b"CONNECT" | b"STOMP" => Self::Connect,
            b"SEND" => Self::Send,
            b"SUBSCRIBE" => Self::Subscribe,
            b"UNSUBSCRIBE" => Self::Unsubscribe,
            b"ACK" => Self::Ack,
            b"NACK" => Self::Nack,
            b"BEGIN" => Self::Begin,
            b"COMMIT" => Self::Commit,
            b"ABORT" => Self::Abort,
            b"DISCONNECT" => Self::Disconnect,
            b"CONNECTED" => Self::Connected,
            b"MESSAGE" => Self::Message,
            b"RECEIPT" => Self::Receipt,
            b"ERROR" => Self::Error,
            _ => return None,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Connect => "CONNECT",
            Self::Send => "SEND",
            Self::Subscribe => "SUBSCRIBE",
            Self::Unsubscribe => "UNSUBSCRIBE",
            Self::Ack => "ACK",
            Self::Nack => "NACK",
            Self::Begin => "BEGIN",
            Self::Commit => "COMMIT",
            Self::Abort => "ABORT",
            Self::Disconnect => "DISCONNECT",
            Self::Connected => "CONNECTED",
            Self::Message => "MESSAGE",
            Self::Receipt => "RECEIPT",
            Self::Error => "ERROR",
        }
    }

    /// On other frames `content-length` means nothing: some clients copy a message's headers into its ACK.
    pub(super) fn has_body(self) -> bool {
        matches!(self, Self::Send | Self::Message | Self::Error)
    }

    /// The version whose rules this frame's headers follow. The handshake keeps to 1.0's, which has no escapes.
    pub(super) fn syntax(self, version: Version) -> Version {
        if matches!(self, Self::Connect | Self::Connected) { Version::V1_0 } else { version }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A name and a value, unescaped.
pub(super) type Header<'a> = (&'a str, &'a str);

/// A frame that borrows from the bytes that it came in.
pub(super) struct Frame<'a> {
    pub(super) verb: Verb,
    /// In the order sent, with repeats.
    pub(super) headers: &'a [Header<'a>],
    pub(super) body: &'a [u8],
    /// The buffer that holds `body`, if it is long enough to be shared instead of copied.
    pub(super) buffer: Option<&'a Bytes>,
}

impl Frame<'_> {
    /// Of repeated headers, the first counts.
    #[inline]
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
    }

    pub(super) fn keep_body(&self) -> Bytes {
        self.buffer.map_or_else(|| Bytes::copy_from_slice(self.body), |buffer| buffer.slice_ref(self.body))
    }
}

/// A peer's text, made fit for an error message: short, quoted and free of control characters.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Excerpt(String);

impl Excerpt {
    const MAX_BYTES: usize = 80;

    pub(super) fn of(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        let (shown, more) = text.get(..Self::MAX_BYTES).map_or((text, ""), |start| (start, "..."));
        Self(format!("{:?}{more}", String::from_utf8_lossy(shown)))
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
