//! Asks an ActiveMQ broker what it holds, over a client's connection.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::super::client::{Client, ClientError, Event, SESSION};
use super::super::codec::commands::{
    ADD, BrokerInfo, ConsumerId, ConsumerInfo, Destination, DestinationInfo, Message, MessageAck, MessageDispatch,
    MessageFields, MessageId, MessagePull, ProducerInfo,
};
use super::super::codec::values;
use super::super::consumers::INDIVIDUAL;
use super::{PREFETCH, producer};
use crate::message::{BodyKind, Kind, Value};

/// The timeout of a pull that is answered at once.
const NO_WAIT: i64 = -1;

/// Makes the broker list its durable subscriptions, as it does for a network connector with these settings.
const LISTING: &str = "syncDurableSubs=true\ndynamicallyIncludedDestinations=[topic://>]\n";

pub(super) struct Probe {
    pub(super) client: Client,
    last_sequence: i64,
}

pub(super) fn destination(kind: Kind, name: impl Into<SmolStr>) -> Destination {
    Destination { kind, name: Some(name.into()) }
}

/// A message without a body.
pub(super) fn request(to: Destination, properties: &[(impl AsRef<str>, Value)]) -> Message {
    let (destination, properties) = (Some(Arc::new(to)), Some(values::write_map(properties)));
    Message { kind: BodyKind::Empty, fields: MessageFields { destination, properties, ..MessageFields::default() } }
}

impl Probe {
    pub(super) fn new(mut client: Client) -> Self {
        client.queue(&ProducerInfo { producer: Some(producer(&client.id)), ..ProducerInfo::default() });
        Self { client, last_sequence: 0 }
    }

    /// Sends a message, under a new id unless it has one, and waits for the answer.
    pub(super) async fn send(&mut self, mut message: Message) -> Result<(), ClientError> {
        self.last_sequence += 1;
        let (fields, producer) = (&mut message.fields, Some(producer(&self.client.id)));
        fields.id.get_or_insert(MessageId {
            producer: producer.clone(),
            sequence: self.last_sequence,
            ..Default::default()
        });
        (fields.base, fields.producer) = (self.client.request(), producer);
        self.client.queue(&message);
        self.client.answer(message.fields.base.id).await
    }

    /// Makes the connection's one consumer. It gets nothing before the answer, since its prefetch is 0.
    pub(super) async fn subscribe(&mut self, info: ConsumerInfo) -> Result<(), ClientError> {
        let info = ConsumerInfo { base: self.client.request(), consumer: Some(self.consumer()), prefetch: 0, ..info };
        self.client.queue(&info);
        self.client.answer(info.base.id).await
    }

    fn consumer(&self) -> Arc<ConsumerId> {
        Arc::new(ConsumerId { connection: Some(self.client.id.clone()), session: SESSION, value: 1 })
    }

    /// The consumer's next message, if one is waiting.
    pub(super) async fn pull(&mut self, destination: Option<Arc<Destination>>) -> Result<Option<Message>, ClientError> {
        let consumer = Some(self.consumer());
        self.client.queue(&MessagePull { consumer, destination, timeout: NO_WAIT, ..MessagePull::default() });
        Ok(self.next_dispatch().await?.message)
    }

    pub(super) async fn next_dispatch(&mut self) -> Result<MessageDispatch, ClientError> {
        loop {
            match self.client.next(true).await? {
                Event::Message(dispatch) => return Ok(*dispatch),
                Event::Answer(_, outcome) => outcome?,
                Event::Subscriptions(_) => {}
            }
        }
    }

    /// Starts the connection's one consumer, whose messages [`Self::take`] reads.
    pub(super) fn listen(&mut self, info: ConsumerInfo) {
        let (base, consumer) = (self.client.request(), Some(self.consumer()));
        self.client.queue(&ConsumerInfo { base, consumer, prefetch: PREFETCH, ..info });
    }

    /// Reads and acknowledges the next message. `None` is the end of a browse.
    pub(super) async fn take(&mut self) -> Result<Option<Message>, ClientError> {
        let MessageDispatch { consumer, destination, message, .. } = self.next_dispatch().await?;
        if let Some(id) = message.as_ref().map(|message| message.fields.id.clone()) {
            let (first, last) = (id.clone(), id);
            self.client.queue(&MessageAck {
                consumer,
                destination,
                kind: INDIVIDUAL,
                first,
                last,
                count: 1,
                ..Default::default()
            });
        }
        Ok(message)
    }

    pub(super) async fn create_temporary_queue(&mut self) -> Result<Destination, ClientError> {
        let queue = destination(Kind::TempQueue, format_smolstr!("{}:1", self.client.id));
        let (base, connection) = (self.client.request(), Some(self.client.connection().into()));
        let destination = Some(Arc::new(queue.clone()));
        let info = DestinationInfo { base, connection, destination, operation: ADD, ..DestinationInfo::default() };
        self.client.queue(&info);
        self.client.answer(info.base.id).await.map(|()| queue)
    }

    /// The broker's time, as it stamps a message that it receives.
    pub(super) async fn clock(&mut self) -> Result<i64, ClientError> {
        let queue = self.create_temporary_queue().await?;
        self.send(request(queue.clone(), &[("clock", Value::Bool(true))])).await?;
        self.listen(ConsumerInfo { destination: Some(queue.into()), ..ConsumerInfo::default() });
        Ok(self.take().await?.ok_or(ClientError::Closed)?.fields.broker_in_time)
    }

    pub(super) async fn durable_subscriptions(&mut self) -> Result<Vec<ConsumerInfo>, ClientError> {
        let (base, network_properties) = (self.client.request(), Some(LISTING.into()));
        self.client.queue(&BrokerInfo { base, network_connection: true, network_properties, ..BrokerInfo::default() });
        loop {
            match self.client.next(true).await? {
                Event::Subscriptions(list) => return Ok(list),
                Event::Answer(_, outcome) => {
                    outcome?;
                    return Err(ClientError::Malformed(
                        "no list of durable subscriptions; that needs 5.14 or later".into(),
                    ));
                }
                Event::Message(_) => {}
            }
        }
    }
}
