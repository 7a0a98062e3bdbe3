//! One STOMP client's conversation: its frames become commands, and the broker's outputs become frames.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use smol_str::format_smolstr;

use super::decode::{Bounds, Decoder, RawFrame, salvage_receipt, unescape};
use super::encode::FrameWriter;
use super::error::StompError;
use super::frame::{Frame, Verb, Version};
use super::message::Producer;
use super::subscriptions::Subscriptions;
use super::transactions::Transactions;
use super::{handshake, unsupported};
use crate::broker::api::{Action, Command, ConsumerId, Delivery, Outcome, Refusal, SendOptions, Settlement, Token};
use crate::message::MAX_HEAD_BYTES;
use crate::protocol::buffers::Outbox;
use crate::protocol::dialect::{Dialect, Fault, HeartBeats, Phase};
use crate::security::Login;
use crate::time::Timestamp;

/// A client that has not logged in gets room for a long password, and little more.
const GREETING_BOUNDS: Bounds = Bounds { head: 64 << 10, body: 64 << 10 };

pub(in crate::protocol) struct Session {
    phase: Phase,
    version: Version,
    heart_beats: HeartBeats,
    login: Login,
    bounds: Bounds,
    decoder: Decoder,
    producer: Producer,
    subscriptions: Subscriptions,
    transactions: Transactions,
}

impl Session {
    /// `nonce` is random: it makes the connection's message ids and `ack` values its own.
    pub(in crate::protocol) fn new(nonce: u64, max_body_bytes: u64) -> Self {
        let connection = format_smolstr!("ID:{nonce:016x}");
        Self {
            phase: Phase::Greeting,
            version: Version::V1_0,
            heart_beats: HeartBeats::default(),
            login: Login::default(),
            bounds: Bounds { head: MAX_HEAD_BYTES, body: max_body_bytes.try_into().unwrap_or(usize::MAX) },
            decoder: Decoder::default(),
            producer: Producer::new(connection.clone()),
            subscriptions: Subscriptions::new(nonce, connection),
            transactions: Transactions::default(),
        }
    }

    fn translate(&mut self, raw: &RawFrame, now: Timestamp) -> Result<Command, StompError> {
        let frame = raw.parse(self.version)?;
        let confirm = frame.header("receipt").map(|receipt| Token(receipt.into()));
        if self.phase == Phase::Greeting {
            // CONNECTED waits for the broker, whether or not the client asked for a receipt.
            return Ok(Command { action: self.connect(&frame)?, confirm: confirm.or(Some(Token("".into()))) });
        }
        unsupported::check(&frame)?;
        let action = match frame.verb {
            Verb::Send => {
                let (message, also) = self.producer.message(&frame, now)?;
                let transaction = self.transactions.of(&frame)?;
                Action::Send(Arc::new(message), SendOptions { also, transaction, ..SendOptions::default() })
            }
            Verb::Ack => self.settle(&frame, Outcome::Consumed)?,
            Verb::Nack => self.settle(&frame, Outcome::Refused)?,
            Verb::Subscribe => self.subscriptions.subscribe(&frame, self.version)?,
            Verb::Unsubscribe => self.subscriptions.unsubscribe(&frame, self.version)?,
            Verb::Begin => Action::Begin(self.transactions.begin(&frame)?),
            Verb::Commit => Action::Commit(self.transactions.end(&frame)?),
            Verb::Abort => Action::Rollback(self.transactions.end(&frame)?),
            Verb::Disconnect => Action::Disconnect,
            Verb::Connect => return Err(StompError::AlreadyConnected),
            verb => return Err(StompError::NotForBroker(verb)),
        };
        Ok(Command { action, confirm })
    }

    fn connect(&mut self, frame: &Frame<'_>) -> Result<Action, StompError> {
        if frame.verb != Verb::Connect {
            return Err(StompError::NotConnected(frame.verb));
        }
        self.version = handshake::agree_version(frame)?;
        self.heart_beats = handshake::agree_heart_beats(frame)?;
        self.login = handshake::login(frame);
        self.phase = Phase::Admitting;
        // CONNECT has no escapes, but many clients write them there, and ActiveMQ reads them.
        let client_id = frame.header("client-id").filter(|id| !id.is_empty());
        Ok(Action::Connect {
            connection: self.producer.id().into(),
            client_id: client_id.map(|id| unescape(id, self.version).into()),
        })
    }

    fn settle(&self, frame: &Frame<'_>, outcome: Outcome) -> Result<Action, StompError> {
        let delivery = self.subscriptions.named_delivery(frame, self.version)?;
        Ok(Action::Settle(Settlement { delivery, outcome, transaction: self.transactions.of(frame)? }))
    }

    fn fault(&self, error: StompError, frame: &[u8]) -> Fault {
        Fault { request: salvage_receipt(frame, self.version).map(|id| Token(id.into())), ..Fault::new(error) }
    }
}

impl Dialect for Session {
    fn phase(&self) -> Phase {
        self.phase
    }

    fn next_command(&mut self, input: &mut BytesMut, now: Timestamp, _: &mut Outbox) -> Result<Option<Command>, Fault> {
        let bounds = if self.phase == Phase::Greeting { GREETING_BOUNDS } else { self.bounds };
        match self.decoder.decode(input, bounds) {
            Ok(Some(raw)) => self.translate(&raw, now).map(Some).map_err(|error| self.fault(error, &raw.bytes)),
            Ok(None) => Ok(None),
            Err(error) => Err(self.fault(error.into(), input)),
        }
    }

    fn announced_length(&self, _: &[u8]) -> Option<usize> {
        self.decoder.announced_length()
    }

    fn take_login(&mut self) -> Login {
        std::mem::take(&mut self.login)
    }

    fn confirmed(&mut self, token: &Token, outbox: &mut Outbox) {
        if self.phase == Phase::Admitting {
            self.phase = Phase::Open(self.heart_beats);
            return handshake::write_connected(outbox, self.version, self.heart_beats, self.producer.id());
        }
        let mut frame = FrameWriter::start(outbox, Verb::Receipt, self.version);
        frame.name("receipt-id").text(&token.0);
        frame.end();
    }

    fn refused(&mut self, token: Option<Token>, refusal: &Refusal, _: &mut Outbox) -> Result<(), Fault> {
        Err(Fault { request: token.filter(|token| !token.0.is_empty()), ..Fault::new(refusal) })
    }

    fn deliver(&mut self, delivery: &Delivery, outbox: &mut Outbox) {
        self.subscriptions.deliver(delivery, self.version, outbox);
    }

    fn browsed(&mut self, consumer: ConsumerId, outbox: &mut Outbox) {
        self.subscriptions.browsed(consumer, self.version, outbox);
    }

    fn has_consumers(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    fn heart_beat(&mut self, outbox: &mut Outbox) {
        if outbox.enveloped { outbox.end_message(outbox.mark(), &Bytes::new(), b"\n") } else { outbox.put(b"\n") }
    }

    fn report(&mut self, fault: &Fault, outbox: &mut Outbox) {
        let mut frame = FrameWriter::start(outbox, Verb::Error, self.version);
        frame.name("message").text(&fault.cause);
        if let Some(Token(receipt)) = &fault.request {
            frame.name("receipt-id").text(receipt);
        }
        if self.phase == Phase::Greeting {
            frame.name("version").plain(&Version::ALL.map(Version::name).join(","));
        }
        frame.name("content-type").plain("text/plain");
        frame.name("content-length").number(fault.cause.len());
        frame.end_with(&fault.cause.clone().into());
    }
}
