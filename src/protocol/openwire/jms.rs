//! A JMS-like client for the simulator. It sends the same commands as ActiveMQ's Java client, and uses the broker's own
//! types.
//!
//! A command that returns a [`Request`] is answered by an [`Event::Answer`].

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::client::{self, Client, SESSION};
pub(crate) use super::client::{ClientError, Failover};
use super::codec::commands::{
    self as wire, ADD, Base, ConsumerInfo, DestinationInfo, Id, LocalTransactionId, MessageAck, MessageDispatch,
    MessageFields, MessagePull, NONE_DELIVERED, ProducerId, RemoveInfo, RemoveSubscriptionInfo, TransactionInfo,
    XaTransactionId,
};
use super::codec::{Content, values};
use super::consumers::{DELIVERED, INDIVIDUAL, STANDARD};
use super::outbound::Outbound;
use super::transactions::{BEGIN, COMMIT_ONE_PHASE, COMMIT_TWO_PHASE, END, PREPARE, ROLLBACK};
use super::{body, names};
use crate::base::time::{Timestamp, millis};
use crate::broker::api::Subscription;
use crate::env::Stream;
use crate::message::{BodyKind, Destination, Head, Kind, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request(pub(crate) i32);

#[derive(Clone, Debug)]
pub(crate) enum Transaction {
    Local(i64),
    /// By its global id.
    Xa(SmolStr),
}

#[derive(Clone, Copy)]
#[repr(i8)]
pub(crate) enum Step {
    Begin = BEGIN,
    End = END,
    Prepare = PREPARE,
    CommitOnePhase = COMMIT_ONE_PHASE,
    CommitTwoPhase = COMMIT_TWO_PHASE,
    Rollback = ROLLBACK,
}

/// Names a delivery in an acknowledgement, on this connection or a later one.
#[derive(Clone)]
pub(crate) struct Tag(wire::MessageId);

pub(crate) struct Delivery {
    pub(crate) consumer: i64,
    pub(crate) message: Message,
    pub(crate) redeliveries: u32,
    pub(crate) tag: Tag,
}

pub(crate) enum Event {
    Message(Box<Delivery>),
    /// The end of a browse, or of a pull that found nothing.
    Nothing,
    Answer(Request, Result<(), ClientError>),
}

/// One connection with one session. Its consumers and producers are numbered by the caller.
pub(crate) struct Connection(Client);

impl Connection {
    pub(crate) async fn open(
        stream: Box<dyn Stream>,
        id: SmolStr,
        client_id: SmolStr,
        failover: Failover,
    ) -> Result<Self, ClientError> {
        Client::connect(stream, id, client_id, None, failover).await.map(Self)
    }

    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    fn consumer(&self, value: i64) -> Arc<wire::ConsumerId> {
        Arc::new(wire::ConsumerId { connection: Some(self.0.id.clone()), session: SESSION, value })
    }

    fn transaction(&self, transaction: &Transaction) -> Id {
        match transaction {
            &Transaction::Local(value) => {
                Id::Local(Arc::new(LocalTransactionId { value, connection: Some(self.0.connection().into()) }))
            }
            Transaction::Xa(global) => {
                Id::Xa(Arc::new(XaTransactionId { format: 1, global: Some(global.as_bytes().into()), branch: None }))
            }
        }
    }

    fn base(&mut self, answered: bool) -> (Base, Option<Request>) {
        let base = if answered { self.0.request() } else { Base::default() };
        let request = answered.then_some(Request(base.id));
        (base, request)
    }

    fn request(&mut self) -> (Base, Request) {
        let base = self.0.request();
        let request = Request(base.id);
        (base, request)
    }

    pub(crate) fn create_temporary(&mut self, name: &Destination) {
        let (connection, destination) = (Some(self.0.connection().into()), Some(names::to_wire(name).into()));
        self.0.queue(&DestinationInfo { connection, destination, operation: ADD, ..DestinationInfo::default() });
    }

    pub(crate) fn subscribe(&mut self, consumer: i64, subscription: &Subscription) -> Request {
        let ((base, request), pattern) = (self.request(), &subscription.patterns[0]);
        self.0.queue(&ConsumerInfo {
            base,
            consumer: Some(self.consumer(consumer)),
            browser: subscription.browse,
            destination: Some(wire::Destination { kind: pattern.kind(), name: Some(pattern.name().into()) }.into()),
            prefetch: subscription.prefetch.try_into().unwrap_or(i32::MAX),
            selector: subscription.selector.as_ref().map(|selector| selector.to_string().into()),
            subscription: subscription.durable.clone(),
            no_local: subscription.no_local,
            exclusive: subscription.exclusive,
            retroactive: subscription.retroactive,
            ..ConsumerInfo::default()
        });
        request
    }

    /// Without `max_wait`, the pull waits for ever.
    pub(crate) fn pull(&mut self, consumer: i64, max_wait: Option<Duration>) {
        let timeout = max_wait.map_or(0, |max_wait| millis(max_wait) as i64);
        self.0.queue(&MessagePull { consumer: Some(self.consumer(consumer)), timeout, ..MessagePull::default() });
    }

    /// `last_seen` is the last delivery that reached the application.
    pub(crate) fn close_consumer(&mut self, consumer: i64, last_seen: Option<&Tag>) {
        let last_delivered = last_seen.map_or(NONE_DELIVERED, |tag| tag.0.broker_sequence);
        let object = Some(Id::Consumer(self.consumer(consumer)));
        self.0.queue(&RemoveInfo { base: Base::default(), object, last_delivered });
    }

    pub(crate) fn unsubscribe(&mut self, name: &str) -> Request {
        let ((base, request), connection) = (self.request(), Some(self.0.connection().into()));
        self.0.queue(&RemoveSubscriptionInfo { base, connection, subscription: Some(name.into()), client_id: None });
        request
    }

    /// Sends a bytes message to its destination and to those in `also`. Only the sequence of its id is used.
    pub(crate) fn send(
        &mut self,
        producer: i64,
        Message { head, body }: &Message,
        also: &[Destination],
        transaction: Option<&Transaction>,
        answered: bool,
    ) -> Option<Request> {
        let (base, request) = self.base(answered);
        let producer =
            Some(Arc::new(ProducerId { connection: Some(self.0.id.clone()), value: producer, session: SESSION }));
        let name = also.iter().fold(head.destination.name().to_owned(), |name, other| format!("{name},{other}"));
        let id =
            wire::MessageId { producer: producer.clone(), sequence: head.id.sequence as i64, ..Default::default() };
        let fields = MessageFields {
            base,
            producer,
            destination: Some(wire::Destination { kind: head.destination.kind(), name: Some(name.into()) }.into()),
            transaction: transaction.map(|transaction| self.transaction(transaction)),
            id: Some(id),
            group: head.extras.as_ref().and_then(|extras| extras.group.clone()),
            persistent: head.persistent,
            expiration: head.expires.map_or(0, |time| time.0 as i64),
            priority: head.priority as i8,
            reply_to: head.extras.as_ref().and_then(|extras| extras.reply_to.as_ref()).map(names::to_wire),
            timestamp: head.timestamp.0 as i64,
            content: Some(Content::Held(body.clone())),
            properties: Some(values::write_map(&head.properties)),
            ..MessageFields::default()
        };
        self.0.queue(&wire::Message { kind: BodyKind::Bytes, fields });
        request
    }

    /// Says that the application has seen the delivery, which then no longer counts against the prefetch.
    pub(crate) fn note_delivered(&mut self, consumer: i64, tag: &Tag) {
        let (consumer, id) = (Some(self.consumer(consumer)), Some(tag.0.clone()));
        let ack = MessageAck { consumer, kind: DELIVERED, first: id.clone(), last: id, count: 1, ..Default::default() };
        self.0.queue(&ack);
    }

    /// Acknowledges consecutive deliveries as one range. In a transaction there is no answer until the commit.
    pub(crate) fn acknowledge(
        &mut self,
        consumer: i64,
        tags: &[Tag],
        transaction: Option<&Transaction>,
    ) -> Option<Request> {
        let (base, request) = self.base(transaction.is_none());
        self.0.queue(&MessageAck {
            base,
            transaction: transaction.map(|transaction| self.transaction(transaction)),
            consumer: Some(self.consumer(consumer)),
            kind: if tags.len() == 1 && transaction.is_none() { INDIVIDUAL } else { STANDARD },
            first: tags.first().map(|tag| tag.0.clone()),
            last: tags.last().map(|tag| tag.0.clone()),
            count: tags.len() as i32,
            ..MessageAck::default()
        });
        request
    }

    pub(crate) fn step(&mut self, transaction: &Transaction, step: Step) -> Request {
        let ((base, request), connection) = (self.request(), Some(self.0.connection().into()));
        let transaction = Some(self.transaction(transaction));
        self.0.queue(&TransactionInfo { base, connection, transaction, step: step as i8 });
        request
    }

    /// Writes what is queued while it waits. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Event, ClientError> {
        Ok(match self.0.next(true).await? {
            client::Event::Answer(request, outcome) => Event::Answer(Request(request), outcome),
            client::Event::Subscriptions(_) => {
                return Err(ClientError::Malformed("a list that was not asked for".into()));
            }
            client::Event::Message(dispatch) if dispatch.message.is_none() => Event::Nothing,
            client::Event::Message(dispatch) => {
                let incomplete = || ClientError::Malformed("a message lacks an id or a valid destination".into());
                Event::Message(Box::new(delivery(*dispatch).ok_or_else(incomplete)?))
            }
        })
    }

    pub(crate) async fn close(&mut self) -> Result<(), ClientError> {
        self.0.close().await
    }
}

fn delivery(dispatch: MessageDispatch) -> Option<Delivery> {
    let wire::Message { kind, fields } = dispatch.message?;
    let read =
        |wire_name: &wire::Destination| names::single(wire_name).ok().filter(|it| it.kind() != Kind::Subscription);
    let id = fields.id?;
    let (destination, timestamp) = (read(fields.destination.as_ref()?)?, Timestamp(fields.timestamp as u64));
    let mut head = Head::new(Outbound::message_id(&id)?, destination, timestamp);
    head.properties = fields.properties.as_deref().map(values::read_map).transpose().ok()?.unwrap_or_default();
    head.extras_mut().reply_to = fields.reply_to.as_ref().and_then(read);
    head.extras_mut().original_destination = fields.original_destination.as_deref().and_then(read);
    let compressed = fields.compressed.then(|| body::measure(kind, fields.content.as_ref(), usize::MAX));
    let (_, body) = body::from_content(kind, fields.content, compressed, usize::MAX).ok()?;
    let (consumer, redeliveries) = (dispatch.consumer?.value, dispatch.redeliveries.try_into().ok()?);
    Some(Delivery { consumer, message: Message { head, body }, redeliveries, tag: Tag(id) })
}
