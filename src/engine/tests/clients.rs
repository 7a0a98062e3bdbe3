//! The rig's clients, and the messages that they send. A message's number is the sequence of its id.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::{Rig, SECOND};
use crate::base::slab::SlabId;
use crate::base::time::Timestamp;
use crate::broker::api::*;
use crate::engine::Event;
use crate::message::{DUPLICATE_ID, Destination, Kind, Message, Pattern, Resend, Value};
use crate::selector::{Selector, Typing};

pub(super) const DLQ: &str = "queue://ActiveMQ.DLQ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Client(pub(super) usize);

impl Client {
    pub(super) fn key(self) -> ClientKey {
        ClientKey(SlabId::at(self.0 as u32))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Consumer {
    pub(super) client: Client,
    pub(super) id: ConsumerId,
}

pub(super) struct Receipt(Client, RequestId);

#[derive(Default)]
pub(super) struct ClientState {
    pub(super) node: usize,
    pub(super) live: bool,
    /// It has stopped reading its socket.
    pub(super) deaf: bool,
    pub(super) held: bool,
    pub(super) deliveries: Vec<Delivery>,
    /// Why the node has ended consumers.
    pub(super) ended_because: Vec<Error>,
    pub(super) browsed: Vec<ConsumerId>,
    pub(super) last_reply: Option<Reply>,
    answers: BTreeMap<RequestId, Result<(), Error>>,
}

impl ClientState {
    pub(super) fn on(node: usize) -> Self {
        Self { node, live: true, ..Self::default() }
    }
}

impl Client {
    pub(super) fn connection(self) -> SmolStr {
        format_smolstr!("ID:client-{}", self.0)
    }

    pub(super) fn temporary(self, kind: Kind) -> Destination {
        Destination::new(kind, &format!("{}:replies", self.connection())).unwrap()
    }
}

pub(super) fn message(destination: &str, number: u64) -> Message {
    Message::sample(destination, number, b"")
}

impl Message {
    pub(super) fn sized(self, bytes: usize) -> Self {
        Self { body: vec![b'x'; bytes].into(), ..self }
    }

    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.head.set_property(name, Value::String(value.into()));
        self.head.resend = if name == DUPLICATE_ID { Resend::ByProperty } else { self.head.resend };
        self
    }

    pub(super) fn non_persistent(mut self) -> Self {
        self.head.persistent = false;
        self
    }

    pub(super) fn expiring(mut self, time: Timestamp, lifetime: u64) -> Self {
        self.head.expires = Some(Timestamp(time.0 + lifetime));
        self
    }

    pub(super) fn grouped(mut self, group: &str, sequence: i32) -> Self {
        let extras = self.head.extras_mut();
        (extras.group, extras.group_sequence) = (Some(group.into()), sequence);
        self
    }

    pub(super) fn text_of(&self, property: &str) -> String {
        self.head.property(property).map(Value::to_string).unwrap_or_default()
    }
}

pub(super) fn to(pattern: &str) -> Subscription {
    to_pattern(pattern.parse().unwrap())
}

pub(super) fn to_pattern(pattern: Pattern) -> Subscription {
    Subscription::new(pattern, AckMode::Explicit, 1000)
}

pub(super) fn durable(pattern: &str) -> Subscription {
    Subscription { durable: Some("feed".into()), ..to(pattern) }
}

pub(super) fn selector(text: &str) -> Option<Selector> {
    Some(Selector::parse(text, Typing::Strict).unwrap())
}

pub(super) fn sending(mut message: Message, client: Client, transaction: Option<TransactionId>) -> Action {
    message.head.id.producer = client.connection();
    Action::Send(Arc::new(message), SendOptions { transaction, ..SendOptions::default() })
}

pub(super) fn settling(delivery: &Delivery, outcome: Outcome, transaction: Option<TransactionId>) -> Action {
    Action::Settle(Settlement {
        transaction,
        ..Settlement::new(delivery.consumer, Deliveries::one(delivery.tag), outcome)
    })
}

pub(super) fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.message.head.id.sequence).collect()
}

impl Rig {
    pub(super) fn connect(&mut self, node: usize) -> Client {
        self.connect_as(node, None)
    }

    pub(super) fn connect_as(&mut self, node: usize, client_id: Option<&str>) -> Client {
        let client = Client(self.clients.len());
        self.clients.push(ClientState::on(node));
        self.apply(node, Event::ClientOpened(client.key()));
        self.post(client, Action::connect(client.connection(), client_id.map(SmolStr::new)));
        client
    }

    pub(super) fn hang_up(&mut self, client: Client) {
        if std::mem::take(&mut self.clients[client.0].live) {
            self.apply(self.clients[client.0].node, Event::ClientEnded(client.key()));
        }
    }

    fn command(&mut self, client: Client, command: Command) {
        let ClientState { node, live: true, .. } = self.clients[client.0] else { return };
        self.apply(node, Event::Commands(client.key(), vec![command]));
    }

    pub(super) fn handle_outputs(&mut self, session: ClientKey, outputs: Vec<Output>) {
        let (client, mut last) = (Client(session.0.index()), None);
        let state = &mut self.clients[client.0];
        for output in outputs {
            match output {
                Output::Confirmed(request, reply) => {
                    state.answers.insert(request, Ok(()));
                    state.last_reply = Some(reply);
                }
                Output::Refused(Some(request), error) => drop(state.answers.insert(request, Err(*error))),
                Output::Refused(None, cause) | Output::ConsumerEnded(_, cause) => state.ended_because.push(*cause),
                Output::Deliver(delivery) => {
                    last = Some(delivery.tag);
                    state.deliveries.push(delivery);
                }
                Output::Pause(held) => state.held = held,
                Output::NothingLeft(consumer) => state.browsed.push(consumer),
                _ => {}
            }
        }
        if let Some(last) = last.filter(|_| !state.deaf) {
            self.command(client, Action::Flushed(last).into());
        }
    }

    /// Does not wait for the answer.
    pub(super) fn post(&mut self, client: Client, action: Action) -> Receipt {
        let request = RequestId(self.next_serial());
        self.command(client, Command { action, request: Some(request) });
        Receipt(client, request)
    }

    pub(super) fn answer(&self, Receipt(client, request): &Receipt) -> Option<Result<(), Error>> {
        self.clients[client.0].answers.get(request).cloned()
    }

    #[track_caller]
    pub(super) fn wait_for(&mut self, receipt: &Receipt) -> Result<(), Error> {
        let deadline = self.time + 10 * SECOND;
        self.pass(0);
        while self.answer(receipt).is_none() && self.time < deadline {
            self.pass(2);
        }
        self.answer(receipt).expect("an answer within ten seconds")
    }

    #[track_caller]
    pub(super) fn ask(&mut self, client: Client, action: Action) -> Result<(), Error> {
        let receipt = self.post(client, action);
        self.wait_for(&receipt)
    }

    /// Does not wait for the answer.
    pub(super) fn offer(&mut self, client: Client, message: Message) -> Receipt {
        self.post(client, sending(message, client, None))
    }

    /// Sends from a connection of its own, and waits until all is confirmed.
    #[track_caller]
    pub(super) fn send_all(&mut self, node: usize, numbers: Range<u64>, make: impl Fn(u64) -> Message) {
        let client = self.connect(node);
        for receipt in numbers.map(|number| self.offer(client, make(number))).collect::<Vec<_>>() {
            self.wait_for(&receipt).unwrap();
        }
        self.hang_up(client);
    }

    #[track_caller]
    pub(super) fn send(&mut self, node: usize, message: Message) {
        self.send_all(node, 0..1, |_| message.clone());
    }

    #[track_caller]
    pub(super) fn subscribe(&mut self, client: Client, subscription: Subscription) -> Consumer {
        let id = ConsumerId(self.next_serial());
        self.ask(client, Action::Subscribe(id, Box::new(subscription))).unwrap();
        Consumer { client, id }
    }

    /// Subscribes on a connection of its own. Every durable subscriber has the same client id.
    #[track_caller]
    pub(super) fn consumer(&mut self, node: usize, subscription: Subscription) -> Consumer {
        let client = self.connect_as(node, subscription.durable.as_ref().map(|_| "reader"));
        self.subscribe(client, subscription)
    }

    /// What has come for the consumer by a moment from now, unacknowledged.
    pub(super) fn take(&mut self, consumer: Consumer) -> Vec<Delivery> {
        self.pass(200);
        self.clients[consumer.client.0].deliveries.extract_if(.., |it| it.consumer == consumer.id).collect()
    }

    /// Acknowledges all that comes, until nothing has for three seconds.
    pub(super) fn drain(&mut self, consumer: Consumer) -> Vec<Delivery> {
        let (mut all, mut last) = (Vec::new(), self.time);
        while self.time - last < 3 * SECOND {
            for delivery in self.take(consumer) {
                self.post(consumer.client, settling(&delivery, Outcome::Accepted, None));
                all.push(delivery);
                last = self.time;
            }
        }
        all
    }

    /// Subscribes, drains and leaves.
    #[track_caller]
    pub(super) fn collect(&mut self, node: usize, subscription: Subscription) -> Vec<Delivery> {
        let consumer = self.consumer(node, subscription);
        let all = self.drain(consumer);
        self.hang_up(consumer.client);
        all
    }

    /// [`Self::collect`], for the numbers alone.
    #[track_caller]
    pub(super) fn read(&mut self, node: usize, subscription: Subscription) -> Vec<u64> {
        numbers(&self.collect(node, subscription))
    }
}
