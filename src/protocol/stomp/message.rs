//! Translates SEND frames to messages, and messages to the headers and body of MESSAGE frames.

use std::sync::Arc;

use memchr::memchr;
use smol_str::SmolStr;

use super::encode::{FrameWriter, Recent};
use super::error::{StompError, number, required};
use super::frame::{Excerpt, Frame};
use super::{names, transformation};
use crate::base::time::Timestamp;
use crate::message::{
    BodyKind, DUPLICATE_ID, Destination, Head, MAX_PRIORITY, Message, MessageId, Resend, USER_ID, Value,
};
use crate::protocol::adapter::{MAX_PARTS, is_hidden};
use crate::protocol::services;

const A_TIME: &str = "a time in milliseconds since 1970";

/// With these two headers a producer chooses a message's id, so that the broker can recognize a resend.
const PRODUCER: &str = "ferrymq.producer";
const SEQUENCE: &str = "ferrymq.sequence";
const MAX_PRODUCER_BYTES: usize = 256;

/// Makes the messages that one connection sends.
pub(super) struct Producer {
    id: SmolStr,
    sent: u64,
    /// The last `destination` header that named one destination, and that destination. Most producers keep to one.
    last_destination: Option<(SmolStr, Destination)>,
}

impl Producer {
    pub(super) fn new(id: SmolStr) -> Self {
        Self { id, sent: 0, last_destination: None }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// The message, and the other parts of its destination if that is a composite.
    #[inline]
    pub(super) fn message(
        &mut self,
        send: &Frame<'_>,
        now: Timestamp,
    ) -> Result<(Arc<Message>, Vec<Destination>), StompError> {
        let names = required(send, "destination")?;
        let (destination, also) = match &self.last_destination {
            Some((header, destination)) if header == names => (destination.clone(), Vec::new()),
            _ => self.destinations(names)?,
        };
        self.sent += 1;
        let mut head = Head::new(MessageId { producer: self.id.clone(), sequence: self.sent }, destination, now);
        head.body_kind = body_kind(send)?;
        // Iterate backwards, so that the first of repeated headers wins.
        for (name, value) in send.headers.iter().rev() {
            set_header(&mut head, name, value, &self.id)?;
        }
        if head.resend == Resend::ById {
            head.id = chosen_id(send)?;
        }
        if !head.properties.is_empty() {
            head.properties.reverse();
            head.properties.sort_by(|(one, _), (other, _)| one.cmp(other));
            head.properties.dedup_by(|(later, _), (first, _)| later == first);
            head.properties.shrink_to_fit();
        }
        let mut message = Message { head, body: send.keep_body() };
        if message.head.property(transformation::HEADER).is_some() {
            transformation::read(&mut message)?;
        }
        Ok((Arc::new(message), also))
    }

    /// The first part of a `destination` header, and the others.
    fn destinations(&mut self, header: &str) -> Result<(Destination, Vec<Destination>), StompError> {
        let mut parts = names::without_options(header).split(',').map(|part| {
            let (kind, name) = names::split(part, &self.id);
            services::destination(kind, &name).map_err(|cause| StompError::Destination(Excerpt::of(part), cause))
        });
        let first = parts.next().expect("splitting gives at least one part")?;
        let others: Vec<_> = parts.take(MAX_PARTS).collect::<Result<_, _>>()?;
        match others.len() {
            0 => self.last_destination = Some((header.into(), first.clone())),
            MAX_PARTS => return Err(StompError::Limit { what: "parts in a composite destination", limit: MAX_PARTS }),
            _ => {}
        }
        Ok((first, others))
    }
}

fn body_kind(send: &Frame<'_>) -> Result<BodyKind, StompError> {
    match send.header("amq-msg-type") {
        Some(kind) if kind.eq_ignore_ascii_case("text") => Ok(BodyKind::Text),
        Some(kind) if kind.eq_ignore_ascii_case("bytes") => Ok(BodyKind::Bytes),
        Some(kind) => Err(StompError::bad_header("amq-msg-type", kind, "text or bytes")),
        None if send.header("content-length").is_some() => Ok(BodyKind::Bytes),
        None => Ok(BodyKind::Text),
    }
}

fn chosen_id(send: &Frame<'_>) -> Result<MessageId, StompError> {
    let producer = required(send, PRODUCER)?;
    if producer.is_empty() || producer.len() > MAX_PRODUCER_BYTES {
        return Err(StompError::bad_header(PRODUCER, producer, "a name of 1 to 256 bytes"));
    }
    Ok(MessageId {
        producer: producer.into(),
        sequence: number(SEQUENCE, required(send, SEQUENCE)?, "a number from 0 up")?,
    })
}

#[inline]
fn set_header(head: &mut Head, name: &str, value: &str, connection: &str) -> Result<(), StompError> {
    match name {
        "persistent" => head.persistent = value.trim_ascii().eq_ignore_ascii_case("true"),
        "priority" => {
            head.priority = number::<i32>("priority", value, "a number")?.clamp(0, MAX_PRIORITY.into()) as u8;
        }
        "timestamp" => head.timestamp = Timestamp(number("timestamp", value, A_TIME)?),
        "expires" => head.expires = Some(Timestamp(number("expires", value, A_TIME)?)).filter(|time| time.0 > 0),
        "correlation-id" => head.extras_mut().correlation_id = Some(value.into()),
        "type" => head.extras_mut().jms_type = Some(value.into()),
        "JMSXGroupID" => head.extras_mut().group = Some(value.into()),
        "JMSXGroupSeq" => head.extras_mut().group_sequence = number("JMSXGroupSeq", value, "a number")?,
        // As in ActiveMQ, a reply-to that names no destination is passed on as text.
        "reply-to" if let Some(place) = reply_to(value, connection) => head.extras_mut().reply_to = Some(place),
        PRODUCER | SEQUENCE => head.resend = Resend::ById,
        DUPLICATE_ID => {
            head.resend = if head.resend == Resend::ById { Resend::ById } else { Resend::ByProperty };
            head.properties.push((name.into(), Value::String(value.into())));
        }
        _ if is_reserved(name) => {}
        _ => head.properties.push((name.into(), Value::String(value.into()))),
    }
    Ok(())
}

fn reply_to(text: &str, connection: &str) -> Option<Destination> {
    let (kind, name) = names::split_prefixed(text, connection)?;
    Destination::new(kind, &name).ok()
}

/// The headers that only the broker may set, or that belong to a frame and not to its message.
fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        "destination"
            | "content-length"
            | "receipt"
            | "message-id"
            | "subscription"
            | "ack"
            | "redelivered"
            | "transaction"
            | "browser"
            | "JMSXDeliveryCount"
            | USER_ID
    )
}

/// Whether a property can be sent as a header. Some clients trim names, and a header with an empty name would end the
/// consumer's connection.
fn can_be_header(property: &str) -> bool {
    let name = property.trim();
    property == USER_ID || !(name.is_empty() || is_hidden(name) || is_reserved(name))
}

/// The headers that most messages share with the one before.
#[derive(Default)]
pub(super) struct RecentHeaders {
    destination: Recent<Destination>,
    producer: Recent<SmolStr>,
    terms: Recent<(Timestamp, Option<Timestamp>, u8, bool)>,
}

/// Completes a MESSAGE frame with the message's own headers and its body.
pub(super) fn write_message(
    mut frame: FrameWriter<'_>,
    message: &Message,
    connection: &str,
    recent: &mut RecentHeaders,
) {
    let Message { head, body } = message;
    frame.repeat(&mut recent.destination, &head.destination, |frame, destination| {
        write_destination(frame, "destination", destination, connection);
    });
    frame.repeat(&mut recent.producer, &head.id.producer, |frame, producer| {
        frame.name("message-id").text(producer).text(":");
    });
    frame.number(head.id.sequence);
    let terms = (head.timestamp, head.expires, head.priority, head.persistent);
    frame.repeat(&mut recent.terms, &terms, |frame, &(timestamp, expires, priority, persistent)| {
        frame.name("timestamp").number(timestamp.0);
        frame.name("expires").number(expires.map_or(0, |time| time.0));
        frame.name("priority").number(priority);
        if persistent {
            frame.name("persistent").plain("true");
        }
    });
    // Clients treat a frame without `content-length` as text, but text that contains a NUL needs the length.
    if !matches!(head.body_kind, BodyKind::Text | BodyKind::NoText | BodyKind::Empty) || memchr(0, body).is_some() {
        frame.name("content-length").number(body.len());
    }
    if let Some(extras) = &head.extras {
        let texts =
            [("correlation-id", &extras.correlation_id), ("type", &extras.jms_type), ("JMSXGroupID", &extras.group)];
        for (name, text) in texts {
            if let Some(text) = text {
                frame.name(name).text(text);
            }
        }
        for (name, place) in [("reply-to", &extras.reply_to), ("original-destination", &extras.original_destination)] {
            if let Some(place) = place {
                write_destination(&mut frame, name, place, connection);
            }
        }
        if extras.group_sequence != 0 {
            frame.name("JMSXGroupSeq").number(extras.group_sequence);
        }
    }
    for (name, value) in head.properties.iter().filter(|(name, _)| can_be_header(name)) {
        match value {
            Value::String(text) => frame.header(name, text),
            other => frame.header(name, &other.to_string()),
        };
    }
    frame.end_with(body);
}

#[inline]
fn write_destination(frame: &mut FrameWriter<'_>, header: &'static str, destination: &Destination, connection: &str) {
    let (prefix, name) = names::to_wire(destination, connection);
    frame.name(header).plain(prefix).text(&name);
}
