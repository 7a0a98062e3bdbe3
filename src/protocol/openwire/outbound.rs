//! Translates messages for delivery.

use smol_str::{SmolStr, format_smolstr};

use super::codec::commands::{self as wire, MessageFields, ProducerId};
use super::codec::values;
use super::{advisories, body, names};
use crate::message::{Message, MessageId};

/// Stands for the session and the number of a producer that has none, such as a STOMP client.
const FOREIGN: i64 = i64::MIN;

#[derive(Default)]
pub(super) struct Outbound {
    /// Most messages have the producer of the one before.
    last_producer: Option<(SmolStr, ProducerId)>,
}

impl Outbound {
    /// The client hands `broker_sequence` back when it acknowledges the message, or closes after it.
    pub(super) fn message(&mut self, Message { head, body }: &Message, broker_sequence: i64) -> wire::Message {
        let producer = self.producer(&head.id.producer);
        let id = wire::MessageId {
            text_view: (producer.session == FOREIGN).then(|| format_smolstr!("{}", head.id)),
            producer: Some(producer.clone()),
            sequence: head.id.sequence as i64,
            broker_sequence,
        };
        let millis = |time: u64| time.try_into().unwrap_or(i64::MAX);
        let mut fields = MessageFields {
            producer: Some(producer),
            destination: Some(names::spell(&head.destination)),
            id: Some(id),
            persistent: head.persistent,
            expiration: head.expires.map_or(0, |time| millis(time.0)),
            priority: head.priority as i8,
            timestamp: millis(head.timestamp.0),
            content: body::to_content(head.body_kind, body),
            properties: (!head.properties.is_empty()).then(|| values::write_map(&head.properties)),
            subject: advisories::subject(head),
            ..MessageFields::default()
        };
        if let Some(extras) = head.extras.as_deref() {
            fields.correlation_id.clone_from(&extras.correlation_id);
            fields.jms_type.clone_from(&extras.jms_type);
            fields.group.clone_from(&extras.group);
            fields.group_sequence = extras.group_sequence;
            fields.reply_to = extras.reply_to.as_ref().map(names::spell);
            fields.original_destination = extras.original_destination.as_ref().map(names::spell);
        }
        wire::Message { kind: head.body_kind, fields }
    }

    fn producer(&mut self, name: &SmolStr) -> ProducerId {
        self.last_producer.take_if(|(last, _)| last != name);
        let (_, id) = self.last_producer.get_or_insert_with(|| {
            let foreign = || ProducerId { connection: Some(name.clone()), value: FOREIGN, session: FOREIGN };
            (name.clone(), names::producer_id(name).filter(|id| id.session != FOREIGN).unwrap_or_else(foreign))
        });
        id.clone()
    }

    /// The id of a message that the client names.
    pub(super) fn recognize(&self, id: &wire::MessageId) -> Option<MessageId> {
        let producer = match (id.producer.as_ref()?, &self.last_producer) {
            (producer, Some((name, last))) if producer == last => name.clone(),
            (producer, _) if producer.session == FOREIGN => producer.connection.clone()?,
            (producer, _) => names::producer_name(producer),
        };
        Some(MessageId { producer, sequence: id.sequence as u64 })
    }
}
