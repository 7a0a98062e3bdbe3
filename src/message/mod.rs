//! The broker's message model, which is that of JMS. Each protocol translates to and from it.

mod copy_marks;
mod destination;
mod former;
mod pattern;
mod virtual_queue;

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub(crate) use self::copy_marks::{CopyMarks, SubscriptionDigest};
pub(crate) use self::destination::{ADVISORY_PREFIX, Destination, Kind, NameError, TEMPORARY_ADVISORIES};
pub(crate) use self::pattern::{Contents, Pattern, PatternMap};
pub(crate) use self::virtual_queue::{USUAL_PREFIX, VirtualNaming, VirtualQueue};
use crate::base::time::Timestamp;

pub(crate) const DEFAULT_PRIORITY: u8 = 4;
pub(crate) const MAX_PRIORITY: u8 = 9;

/// Named as in ActiveMQ Artemis, since Classic has no such header.
pub(crate) const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";

/// The property that names the user who sent a message. Only the node that the user logged in to sets it.
pub(crate) const USER_ID: &str = "JMSXUserID";

/// The property that marks a dead letter, named as in ActiveMQ.
pub(crate) const DEAD_LETTER_CAUSE: &str = "dlqDeliveryFailureCause";

/// The property that names the scheduled job from which a message comes, as in ActiveMQ.
pub(crate) const JOB_ID: &str = "scheduledJobId";

/// The property that says which ActiveMQ brokers a message has come through. No client can set it, or is shown it.
pub(crate) const VISITED_BROKERS: &str = "JMS_FerryMQ_Brokers";

/// The `JMSType` that ActiveMQ gives its own messages: advisories, statistics and lists of jobs.
pub(crate) const BROKER_TYPE: &str = "Advisory";

/// The most that a protocol lets a client put in one message's headers and properties.
pub(crate) const MAX_HEAD_BYTES: usize = 256 << 10;

/// A message's cost on top of its text and body. It approximates its structs and index entries.
const FIXED_COST: usize = 320;
const PROPERTY_COST: usize = 56;
const EXTRAS_COST: usize = 144;

/// The first byte of an encoded message.
const FORMAT: u8 = 1;

/// A shorter body is copied out of its read buffer, so that it does not keep the whole buffer alive.
pub(crate) const SHARED_BODY_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    pub(crate) head: Head,
    pub(crate) body: Bytes,
}

/// Everything but the body. The order of the fields is the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) id: MessageId,
    pub(crate) destination: Destination,
    pub(crate) body_kind: BodyKind,
    pub(crate) persistent: bool,
    pub(crate) priority: u8,
    pub(crate) timestamp: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) resend: Resend,
    pub(crate) properties: Vec<(SmolStr, Value)>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// The headers that most messages lack, kept apart so that those stay small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub(crate) correlation_id: Option<SmolStr>,
    pub(crate) reply_to: Option<Destination>,
    pub(crate) jms_type: Option<SmolStr>,
    pub(crate) group: Option<SmolStr>,
    pub(crate) group_sequence: i32,
    /// Where the message was sent, if it has since been moved or copied to another destination.
    pub(crate) original_destination: Option<Destination>,
}

/// Unique in the mesh. Shown as `PRODUCER:SEQUENCE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MessageId {
    pub(crate) producer: SmolStr,
    pub(crate) sequence: u64,
}

/// How the broker can recognize a message that its producer has sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Resend {
    Unknown,
    /// The producer chose the id, and numbers its messages to each destination in rising order.
    ById,
    /// By the property [`DUPLICATE_ID`].
    ByProperty,
}

/// How a consumer should interpret the body. The broker never reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum BodyKind {
    Empty,
    Text,
    Bytes,
    Map,
    Stream,
    Object,
    /// A text message whose text is null, which is not the same as empty.
    NoText,
}

/// A typed property.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    String(SmolStr),
    /// A UTF-16 unit.
    Char(u16),
    /// A byte array, list or map, which JMS lacks and ActiveMQ allows. It stays in OpenWire's encoding.
    Packed(Box<[u8]>),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("message format {0} is unknown to this version")]
    Format(u8),
    #[error("malformed message: {0}")]
    Malformed(#[from] postcard::Error),
}

impl Head {
    /// A non-persistent bytes message with no optional header.
    pub(crate) fn new(id: MessageId, destination: Destination, timestamp: Timestamp) -> Self {
        Self {
            id,
            destination,
            body_kind: BodyKind::Bytes,
            persistent: false,
            priority: DEFAULT_PRIORITY,
            timestamp,
            expires: None,
            resend: Resend::Unknown,
            properties: Vec::new(),
            extras: None,
        }
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub(crate) fn mark_from_broker(&mut self) {
        self.extras_mut().jms_type = Some(SmolStr::new_static(BROKER_TYPE));
    }

    /// Whether it has the type of a broker's own messages. A client may give its messages that type too.
    pub(crate) fn is_from_broker(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.jms_type.as_deref() == Some(BROKER_TYPE))
    }

    pub(crate) fn set_property(&mut self, name: &str, value: Value) {
        self.properties.retain(|(key, _)| key != name);
        self.properties.push((name.into(), value));
    }
}

impl Message {
    /// What the message counts for against limits and credit. Both ends of a link must get the same number.
    #[inline]
    pub(crate) fn cost(&self) -> u64 {
        let head = &self.head;
        let property = |(name, value): &(SmolStr, Value)| {
            let length = match value {
                Value::String(text) => text.len(),
                Value::Packed(bytes) => bytes.len(),
                _ => 0,
            };
            PROPERTY_COST + name.len() + length
        };
        let extras = head.extras.as_deref().map_or(0, |extras| {
            let texts = [&extras.correlation_id, &extras.jms_type, &extras.group];
            let places = [&extras.reply_to, &extras.original_destination];
            EXTRAS_COST
                + texts.into_iter().flatten().map(SmolStr::len).sum::<usize>()
                + places.into_iter().flatten().map(|place| place.name().len()).sum::<usize>()
        });
        let properties: usize = head.properties.iter().map(property).sum();
        (FIXED_COST + head.destination.name().len() + properties + extras + self.body.len()) as u64
    }

    /// A copy for another destination, which remembers the first. The body is shared.
    pub(crate) fn redirected(&self, to: Destination) -> Self {
        let mut copy = self.clone();
        let from = std::mem::replace(&mut copy.head.destination, to);
        copy.head.extras_mut().original_destination.get_or_insert(from);
        copy
    }

    /// Appends the encoding up to the body. The body follows as it is, to the end of the record or frame.
    pub(crate) fn encode_head(&self, output: &mut Vec<u8>) {
        output.push(FORMAT);
        crate::base::encoding::append(&self.head, output);
    }

    /// Reads what [`Self::encode_head`] wrote, and takes the rest of `encoded` as the body.
    pub(crate) fn decode(encoded: &Bytes) -> Result<Self, DecodeError> {
        let (&format, rest) = encoded.split_first().ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        if format != FORMAT {
            return Err(DecodeError::Format(format));
        }
        let (head, body) = postcard::take_from_bytes(rest)?;
        Ok(Self { head, body: body_from(encoded, body) })
    }
}

/// Makes a body from `part`, which must be a slice of `buffer`. It is shared if it is long, and otherwise copied.
pub(crate) fn body_from(buffer: &Bytes, part: &[u8]) -> Bytes {
    if part.len() < SHARED_BODY_BYTES { Bytes::copy_from_slice(part) } else { buffer.slice_ref(part) }
}

impl MessageId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (producer, sequence) = text.rsplit_once(':')?;
        Some(Self { producer: producer.into(), sequence: sequence.parse().ok()? })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.producer, self.sequence)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Bool(value) => value.fmt(formatter),
            Self::Byte(value) => value.fmt(formatter),
            Self::Short(value) => value.fmt(formatter),
            Self::Int(value) => value.fmt(formatter),
            Self::Long(value) => value.fmt(formatter),
            Self::Float(value) => write!(formatter, "{value:?}"),
            Self::Double(value) => write!(formatter, "{value:?}"),
            Self::String(value) => value.fmt(formatter),
            Self::Char(unit) => char::from_u32((*unit).into()).unwrap_or(char::REPLACEMENT_CHARACTER).fmt(formatter),
            Self::Packed(bytes) => bytes.iter().try_for_each(|byte| write!(formatter, "{byte:02x}")),
        }
    }
}

#[cfg(test)]
impl Message {
    /// A persistent message for `destination`, such as `queue://orders`.
    pub(crate) fn sample(destination: &str, sequence: u64, body: &[u8]) -> Self {
        let id = MessageId { producer: "ID:test".into(), sequence };
        let head = Head { persistent: true, ..Head::new(id, destination.parse().unwrap(), Timestamp(1)) };
        Self { head, body: Bytes::copy_from_slice(body) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(message: &Message) -> Bytes {
        let mut bytes = Vec::new();
        message.encode_head(&mut bytes);
        bytes.extend_from_slice(&message.body);
        bytes.into()
    }

    #[test]
    fn a_message_survives_encoding() {
        let mut message = Message::sample("topic://prices.eu", 7, b"\0body");
        message.head.set_property("weight", Value::Double(2.5));
        message.head.extras_mut().reply_to = Some("queue://answers".parse().unwrap());
        assert_eq!(Message::decode(&encoded(&message)).unwrap(), message);
    }

    #[test]
    fn a_truncated_head_or_a_newer_format_is_an_error() {
        let bytes = encoded(&Message::sample("queue://a", 1, b""));
        for length in 0..bytes.len() {
            assert!(Message::decode(&bytes.slice(..length)).is_err());
        }
        assert!(matches!(Message::decode(&Bytes::from_static(&[2])), Err(DecodeError::Format(2))));
    }

    #[test]
    fn an_id_is_read_back_from_its_text() {
        let id = MessageId { producer: "ID:a:1".into(), sequence: 42 };
        assert_eq!(MessageId::parse(&id.to_string()), Some(id));
        assert_eq!(MessageId::parse("nonsense"), None);
    }
}
