//! Writes a bridge's commands to the broker.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use smol_str::SmolStr;

use super::super::client::SESSION;
use super::super::codec::commands::{
    self as wire, Base, BrokerId, BrokerInfo, ClientKey, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo,
    MessageAck, MessageDispatch, MessageFields, MessageId, ProducerId, ProducerInfo, SessionInfo, Subject,
};
use super::super::codec::{Encoder, Object};
use super::super::consumers::STANDARD;
use super::terms::{CONSUMER_ADVISORIES, Terms};
use crate::message::{BROKER_TYPE, BodyKind, Kind, TEMPORARY_ADVISORIES};
use crate::protocol::write_buffer::WriteBuffer;

/// The number of the bridge's advisory consumer, and of its producer.
const FIRST: i64 = 1;

const ADVISORY_PREFETCH: i32 = 1000;

pub(super) struct Peer {
    encoder: Encoder,
    /// The node's id as a broker.
    pub(super) own_id: SmolStr,
    /// The id of the bridge's connection, on the node and on the broker.
    pub(super) connection: SmolStr,
    producer: Arc<ProducerId>,
    last_number: i64,
    /// The consumer that takes advisories as dispatches. On a duplex bridge they are plain messages.
    pub(super) advisory_consumer: Option<Arc<ConsumerId>>,
}

pub(super) fn path_to_wire(path: &[SmolStr]) -> Option<Vec<BrokerId>> {
    (!path.is_empty()).then(|| path.iter().map(|id| BrokerId { value: Some(id.clone()) }).collect())
}

pub(super) fn path_from_wire(path: Option<&[BrokerId]>) -> Vec<SmolStr> {
    path.unwrap_or_default().iter().filter_map(|id| id.value.clone()).collect()
}

pub(super) fn topic(name: &str) -> Option<Arc<wire::Destination>> {
    Some(Arc::new(wire::Destination { kind: Kind::Topic, name: Some(name.into()) }))
}

impl Peer {
    pub(super) fn new(encoder: Encoder, own_id: SmolStr, connection: SmolStr) -> Self {
        let producer = Arc::new(ProducerId { connection: Some(connection.clone()), session: SESSION, value: FIRST });
        Self { encoder, own_id, connection, producer, last_number: FIRST, advisory_consumer: None }
    }

    pub(super) fn write(&mut self, command: &impl Object, output: &mut WriteBuffer) {
        self.encoder.encode(command, output);
    }

    /// Forgets a frame that a panic left unfinished.
    pub(super) fn reset(&mut self) {
        self.encoder.reset();
    }

    fn next_number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }

    fn consumer(&self, value: i64) -> Arc<ConsumerId> {
        Arc::new(ConsumerId { connection: Some(self.connection.clone()), session: SESSION, value })
    }

    pub(super) fn new_consumer(&mut self) -> Arc<ConsumerId> {
        let number = self.next_number();
        self.consumer(number)
    }

    /// Makes the broker start its end of a duplex bridge, and logs in.
    pub(super) fn introduce(&mut self, terms: &Terms, login: Option<(&str, &str)>, output: &mut WriteBuffer) {
        let (node, id) = (&terms.name().connector, Some(self.connection.clone()));
        let info = BrokerInfo {
            broker: Some(BrokerId { value: Some(self.own_id.clone()) }.into()),
            name: Some(node.clone()),
            duplex: true,
            network_connection: true,
            network_properties: Some(terms.properties(login).into()),
            ..BrokerInfo::default()
        };
        self.write(&info, output);
        let info = ConnectionInfo {
            connection: Some(ConnectionId { value: id.clone() }.into()),
            client_id: id.clone(),
            user: login.map(|(user, _)| user.into()),
            password: login.map(|(_, password)| password.into()),
            ..ConnectionInfo::default()
        };
        self.write(&info, output);
        let session = Some(Arc::new(ClientKey { connection: id, value: SESSION }));
        self.write(&SessionInfo { base: Base::default(), session }, output);
        self.write(&ProducerInfo { producer: Some(self.producer.clone()), ..ProducerInfo::default() }, output);
    }

    /// Asks for the broker's consumers and temporary destinations.
    pub(super) fn watch_advisories(&mut self, output: &mut WriteBuffer) {
        let info = ConsumerInfo {
            consumer: Some(self.consumer(FIRST)),
            destination: topic(&format!("{CONSUMER_ADVISORIES}>,{}", TEMPORARY_ADVISORIES.join(","))),
            prefetch: ADVISORY_PREFETCH,
            dispatch_async: true,
            ..ConsumerInfo::default()
        };
        self.write(&info, output);
    }

    /// Acknowledges the last `count` advisories. Without that, the broker stops sending them.
    pub(super) fn acknowledge_advisories(&mut self, last: MessageFields, count: i32, output: &mut WriteBuffer) {
        let (consumer, destination) = (Some(self.consumer(FIRST)), last.destination);
        let ack = MessageAck { consumer, destination, kind: STANDARD, last: last.id, count, ..MessageAck::default() };
        self.write(&ack, output);
    }

    pub(super) fn advise(&mut self, topic_name: &str, subject: Subject, output: &mut WriteBuffer) {
        let (destination, producer) = (topic(topic_name), Some(self.producer.clone()));
        let fields = MessageFields {
            id: Some(MessageId { producer: producer.clone(), sequence: self.next_number(), ..MessageId::default() }),
            producer,
            destination: destination.clone(),
            jms_type: Some(SmolStr::new_static(BROKER_TYPE)),
            subject: Some(subject),
            ..MessageFields::default()
        };
        let message = wire::Message { kind: BodyKind::Empty, fields };
        match self.advisory_consumer.clone() {
            None => self.write(&message, output),
            consumer => {
                let dispatch = MessageDispatch { consumer, destination, message: Some(message), ..Default::default() };
                self.write(&dispatch, output);
            }
        }
    }

    /// Sends a message, and returns the number by which the broker will answer.
    pub(super) fn send(&mut self, (mut message, body): (wire::Message, Cow<Bytes>), output: &mut WriteBuffer) -> i32 {
        let id = self.next_number() as i32;
        message.fields.base = Base { id, response_required: true };
        message.fields.producer = Some(self.producer.clone());
        self.encoder.encode_around(&message, &body, output);
        id
    }
}
