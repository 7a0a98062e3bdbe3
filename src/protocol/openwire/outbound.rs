//! Translates messages for delivery.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use smol_str::{SmolStr, format_smolstr};

use super::codec::commands::{self as wire, MessageDispatch, ProducerId};
use super::codec::{Content, Encoder, assign, values};
use super::{advisories, body, names};
use crate::broker::api::Delivery;
use crate::message::{Message, MessageId};
use crate::protocol::adapter::{COMPRESSED, is_hidden};
use crate::protocol::write_buffer::WriteBuffer;

/// The session and producer number that we report for a producer that has none, such as a STOMP client.
const FOREIGN: i64 = i64::MIN;

#[derive(Default)]
pub(super) struct Outbound {
    /// Cached, since most messages have the same producer as the previous one.
    last_producer: Option<(SmolStr, Arc<ProducerId>)>,
    /// Reused for the next delivery, since most of its ids stay the same.
    last_dispatch: Option<Box<MessageDispatch>>,
}

fn producer_id<'a>(last: &'a mut Option<(SmolStr, Arc<ProducerId>)>, name: &SmolStr) -> &'a Arc<ProducerId> {
    last.take_if(|(last, _)| last != name);
    let (_, id) = last.get_or_insert_with(|| {
        let foreign = || ProducerId { connection: Some(name.clone()), value: FOREIGN, session: FOREIGN };
        (name.clone(), names::producer_id(name).filter(|id| id.session != FOREIGN).unwrap_or_else(foreign).into())
    });
    id
}

impl Outbound {
    /// Encodes a delivery. The client returns `broker_sequence` when it acknowledges the message or closes the
    /// consumer.
    pub(super) fn deliver(
        &mut self,
        consumer: &Arc<wire::ConsumerId>,
        delivery: &Delivery,
        broker_sequence: i64,
        encoder: &mut Encoder,
        output: &mut WriteBuffer,
    ) {
        let (dispatch, body) = self.fill(delivery, broker_sequence);
        assign(&mut dispatch.consumer, Some(consumer));
        encoder.encode_around(dispatch, &body, output);

        // Clear these fields, so that an idle connection holds nothing large and the next message does not inherit
        // them.
        let Some(wire::Message { fields, .. }) = &mut dispatch.message else { return };
        (fields.properties, fields.subject) = (None, None);
        if delivery.message.head.extras.is_some() {
            (fields.correlation_id, fields.jms_type, fields.group, fields.group_sequence) = (None, None, None, 0);
            (fields.reply_to, fields.original_destination) = (None, None);
        }
    }

    /// The message alone, and the body that its content stands for.
    pub(super) fn message<'a>(&mut self, delivery: &'a Delivery) -> (wire::Message, Cow<'a, Bytes>) {
        let (dispatch, body) = self.fill(delivery, 0);
        (dispatch.message.take().expect("it was just filled"), body)
    }

    fn fill<'a>(&mut self, delivery: &'a Delivery, broker_sequence: i64) -> (&mut MessageDispatch, Cow<'a, Bytes>) {
        let Message { head, body } = &*delivery.message;
        let producer = producer_id(&mut self.last_producer, &head.id.producer);
        let dispatch = self.last_dispatch.get_or_insert_default();
        if !dispatch.destination.as_ref().is_some_and(|wire_name| names::is_wire_form(wire_name, &head.destination)) {
            dispatch.destination = Some(names::to_wire(&head.destination).into());
        }
        dispatch.redeliveries = delivery.redeliveries.into();

        let blank = || wire::Message { kind: head.body_kind, fields: wire::MessageFields::default() };
        let wire::Message { kind, fields } = dispatch.message.get_or_insert_with(blank);
        *kind = head.body_kind;
        let id = fields.id.get_or_insert_default();
        id.text_view = (producer.session == FOREIGN).then(|| format_smolstr!("{}", head.id));
        assign(&mut id.producer, Some(producer));
        (id.sequence, id.broker_sequence) = (head.id.sequence as i64, broker_sequence);
        assign(&mut fields.producer, Some(producer));
        assign(&mut fields.destination, dispatch.destination.as_ref());
        let millis = |time: u64| time.try_into().unwrap_or(i64::MAX);
        (fields.timestamp, fields.expiration) =
            (millis(head.timestamp.0), head.expires.map_or(0, |time| millis(time.0)));
        (fields.persistent, fields.priority) = (head.persistent, head.priority as i8);
        fields.first_of_group = delivery.hints.opens_group;
        let (mut content, mut body) = body::to_content(head.body_kind, body);
        let mut properties = Cow::Borrowed(&head.properties[..]);
        fields.compressed = false;
        if properties.iter().any(|(name, _)| is_hidden(name)) {
            properties.to_mut().retain(|(name, _)| !is_hidden(name));
            if content.is_some() && head.property(COMPRESSED).is_some() {
                body = Cow::Owned(body::deflate(head.body_kind, &body));
                content = Some(Content::Lent { length: body.len() as u32, is_text: false });
                fields.compressed = true;
            }
        }
        fields.content = content;
        fields.properties = (!properties.is_empty()).then(|| values::write_map(&properties));
        fields.subject = advisories::subject(head);
        if let Some(extras) = head.extras.as_deref() {
            fields.correlation_id.clone_from(&extras.correlation_id);
            fields.jms_type.clone_from(&extras.jms_type);
            fields.group.clone_from(&extras.group);
            fields.group_sequence = extras.group_sequence;
            fields.reply_to = extras.reply_to.as_ref().map(names::to_wire);
            fields.original_destination = extras.original_destination.as_ref().map(|name| names::to_wire(name).into());
        }
        (dispatch, body)
    }

    /// The id of a message that the client names.
    pub(super) fn message_id(id: &wire::MessageId) -> Option<MessageId> {
        let producer = match id.producer.as_ref()? {
            producer if producer.session == FOREIGN => producer.connection.clone()?,
            producer => names::producer_name(producer),
        };
        Some(MessageId { producer, sequence: id.sequence as u64 })
    }
}
