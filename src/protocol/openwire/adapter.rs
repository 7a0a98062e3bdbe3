//! The OpenWire adapter: translates one client's frames to commands, and the broker's outputs to frames.

use std::mem::take;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;

use super::codec::commands::{
    Base, BrokerInfo, ConnectionControl, ConnectionError, DataArrayResponse, ExceptionResponse, IntegerResponse,
    KeepAliveInfo, Request, Response, WireFormatInfo,
};
use super::codec::{Decoder, Encoder};
use super::exception::{Class, Failure};
use super::handshake::{Framing, OLDEST_BRIDGE_VERSION};
use super::network::Network;
use super::purpose::Purpose;
use super::requests::Translator;
use super::shared::SharedState;
use super::{handshake, transactions};
use crate::base::time::Timestamp;
use crate::broker::api::{self, Action, Command, ConsumerId, Delivery, Reply, RequestId};
use crate::protocol::adapter::{Fault, HeartBeats, Phase, ProtocolAdapter};
use crate::protocol::pending::PendingRequests;
use crate::protocol::write_buffer::WriteBuffer;
use crate::security::Login;

/// Before login, a frame may hold a long password but little more.
const PRE_LOGIN_FRAME_BYTES: usize = 128 << 10;

/// A request from a frame up to this size is kept, so that the next frame can reuse its allocations.
const KEPT_FRAME_BYTES: usize = 4 << 10;

/// The votes of an XA branch.
const XA_OK: i32 = 0;
const XA_RDONLY: i32 = 3;

/// A request that the broker has not answered yet.
struct Pending {
    /// Its command id, if the client awaits a response.
    request: Option<i32>,
    purpose: Purpose,
}

impl Pending {
    const NOTHING: Self = Self { request: None, purpose: Purpose::Plain };
}

pub(in crate::protocol) struct OpenWire {
    shared: Arc<SharedState>,
    peer: SocketAddr,
    is_tls: bool,
    nonce: u64,
    /// The phase is `Open` from the handshake on, because a Java connection logs in only when it is first used.
    phase: Phase,
    heart_beats: HeartBeats,
    decoder: Decoder,
    encoder: Encoder,
    last_request: Option<Request>,
    /// Whether `last_request` is a compressed message that has yet to be translated.
    awaits_inflating: bool,
    translator: Translator,
    /// The current request's command. It is returned after the translator's leading actions.
    translated: Option<Command>,
    pending: PendingRequests<Pending>,
    /// The connection is ending for a reason that the application should see, even if the client reconnects by itself.
    must_report: bool,
    has_logged_in: bool,
    /// The adapter that takes over, if the client is a broker.
    bridge: Option<Box<Network>>,
}

impl OpenWire {
    /// `nonce` must be random. It distinguishes this socket's deliveries from those of the client's earlier sockets.
    pub(in crate::protocol) fn new(shared: Arc<SharedState>, peer: SocketAddr, is_tls: bool, nonce: u64) -> Self {
        Self {
            translator: Translator::new(nonce, shared.max_body_bytes),
            shared,
            peer,
            is_tls,
            nonce,
            phase: Phase::Handshake,
            heart_beats: HeartBeats::default(),
            decoder: Decoder::default(),
            encoder: Encoder::default(),
            last_request: None,
            awaits_inflating: false,
            translated: None,
            pending: PendingRequests::default(),
            must_report: false,
            has_logged_in: false,
            bridge: None,
        }
    }

    pub(in crate::protocol) fn into_bridge(self) -> Network {
        *self.bridge.expect("the adapter has handed over")
    }

    fn hand_over(&mut self, info: &BrokerInfo) -> Result<(), Fault> {
        if self.decoder.version() < OLDEST_BRIDGE_VERSION {
            return Err(self.violation(format_args!("a bridge needs OpenWire {OLDEST_BRIDGE_VERSION} or later")));
        }
        let (decoder, encoder, heart_beats) = (&mut self.decoder, &mut self.encoder, self.heart_beats);
        let framing = || Framing { decoder: take(decoder), encoder: take(encoder), heart_beats };
        let bridge = Network::accepted(self.shared.clone(), info, framing, self.nonce);
        self.bridge = Some(Box::new(bridge.map_err(|cause| self.violation(cause))?));
        self.phase = Phase::HandedOver;
        Ok(())
    }

    fn violation(&mut self, cause: impl ToString) -> Fault {
        self.must_report = true;
        let fault = Fault::new(cause);
        self.shared.warn_of(self.peer, &fault.cause);
        fault
    }

    /// Reads the next frame into `last_request`, or answers it if it is the handshake. Returns false if no whole frame
    /// has arrived.
    #[inline]
    fn read_frame(&mut self, input: &mut BytesMut, output: &mut WriteBuffer) -> Result<bool, Fault> {
        let limit = if self.translator.is_logged_in() { self.shared.max_frame_bytes() } else { PRE_LOGIN_FRAME_BYTES };
        if self.phase == Phase::Handshake {
            let offer = self.decoder.decode(input, limit).map_err(|cause| self.violation(cause))?;
            return offer.map_or(Ok(false), |offer| self.answer_handshake(&offer, output).map(|()| true));
        }
        match self.decoder.decode_over(&mut self.last_request, input, limit) {
            Ok(request) => Ok(request.is_some()),
            Err(cause) => {
                // Drop the partly read request, which would keep the whole frame in memory until the client
                // disconnects.
                self.last_request = None;
                Err(self.violation(cause))
            }
        }
    }

    /// The command for the request that was read last, if it has one.
    fn translate(&mut self, output: &mut WriteBuffer) -> Result<Option<Command>, Fault> {
        let Some(request) = &mut self.last_request else { return Ok(None) };
        let &Base { id, response_required } = request.base();
        let window = match &*request {
            Request::Message(message) => self.translator.producers.window_ack(&message.fields),
            Request::Blob(message) => self.translator.producers.window_ack(&message.fields),
            // This asks for a keep-alive in return, not for a response.
            Request::KeepAlive(_) if response_required => {
                self.heart_beat(output);
                return Ok(None);
            }
            _ => None,
        };
        let (translated, request) = (self.translator.translate(request), response_required.then_some(id));
        Ok(match translated {
            Ok((action, purpose)) => self.command(action, request, window.map_or(purpose, Purpose::Window), output),
            Err(failure) => {
                let purpose = window.map_or(Purpose::Plain, Purpose::Window);
                self.fail(Pending { request, purpose }, failure, output)?;
                None
            }
        })
    }

    fn translate_and_forget(&mut self, output: &mut WriteBuffer) -> Result<(), Fault> {
        let translated = self.translate(output);
        self.last_request = None;
        self.translated = translated?;
        Ok(())
    }

    fn answer_handshake(&mut self, offer: &WireFormatInfo, output: &mut WriteBuffer) -> Result<(), Fault> {
        let agreement =
            handshake::agree(offer, self.shared.max_frame_bytes()).map_err(|cause| self.violation(cause))?;
        self.encoder.encode(&agreement.answer, output);
        (self.decoder, self.encoder) = (Decoder::new(agreement.format), Encoder::new(agreement.format));
        self.encoder.encode(&self.shared.broker_info(self.nonce), output);
        self.heart_beats = agreement.heart_beats;
        self.phase = Phase::Open(self.heart_beats);
        Ok(())
    }

    /// Builds the command for a request. Returns `None` if the broker does not need to see it.
    fn command(
        &mut self,
        action: Action,
        request: Option<i32>,
        purpose: Purpose,
        output: &mut WriteBuffer,
    ) -> Option<Command> {
        if matches!(purpose, Purpose::Login | Purpose::Reconnect) {
            (self.phase, self.has_logged_in) = (Phase::Connecting, true);
        } else if matches!(action, Action::Barrier) && !self.translator.is_logged_in() {
            // The broker must get no command before the login, so answer directly.
            if let Some(request) = request {
                self.encoder.encode(&Response { base: Base::default(), request }, output);
            }
            return None;
        }
        let needs_answer = request.is_some() || !matches!(purpose, Purpose::Plain);
        let request = needs_answer.then(|| self.pending.add(Pending { request, purpose }));
        (needs_answer || !matches!(action, Action::Barrier)).then_some(Command { action, request })
    }

    fn take_pending(&mut self, id: Option<RequestId>) -> Pending {
        let pending = id.map_or(Pending::NOTHING, |id| self.pending.take(id));
        if matches!(pending.purpose, Purpose::Login | Purpose::Reconnect) {
            self.phase = Phase::Open(self.heart_beats);
        }
        pending
    }

    fn fail(
        &mut self,
        Pending { request, purpose }: Pending,
        failure: Failure,
        output: &mut WriteBuffer,
    ) -> Result<(), Fault> {
        let (class, message) = match failure {
            Failure::Thrown(class, message) => (class, message),
            Failure::Violation(cause) => return Err(self.violation(cause)),
        };
        // If a login after a failover fails, close the connection, which makes the client try again.
        let fault = matches!(purpose, Purpose::Reconnect).then(|| Fault::new(&message));
        match purpose {
            Purpose::Login => self.translator.log_out(),
            Purpose::Subscribe(consumer) => self.translator.consumers.forget(consumer),
            Purpose::Window(ack) => self.encoder.encode(&ack, output),
            _ => {}
        }
        let (base, exception) = (Base::default(), Some(class.throwable(message)));
        match request {
            Some(request) => self.encoder.encode(&ExceptionResponse { base, request, exception }, output),
            None => self.encoder.encode(&ConnectionError { base, exception, connection: None }, output),
        }
        fault.map_or(Ok(()), Err)
    }

    fn send_failover_urls(&mut self, output: &mut WriteBuffer) {
        let mut urls = self.shared.node_info.urls().clone();
        if self.is_tls {
            // Offer a TLS client only TLS ports, or it would send its password in the clear. The client replaces its
            // own URLs with ours, so send nothing unless this node, which comes first, is among them.
            let is_tls = |url: &String| url.starts_with("ssl://");
            let keeps_own = urls.first().is_some_and(is_tls);
            urls.retain(|url| keeps_own && is_tls(url));
        }
        if !urls.is_empty() {
            let control = ConnectionControl { connected_brokers: Some(urls.join(",").into()), ..Default::default() };
            self.encoder.encode(&control, output);
        }
    }
}

impl ProtocolAdapter for OpenWire {
    fn phase(&self) -> Phase {
        self.phase
    }

    #[inline]
    fn next_command(
        &mut self,
        input: &mut BytesMut,
        _: Timestamp,
        output: &mut WriteBuffer,
    ) -> Result<Option<Command>, Fault> {
        loop {
            if let Some(action) = self.translator.leading_actions.pop_front() {
                return Ok(Some(action.into()));
            } else if self.translated.is_some() {
                return Ok(self.translated.take());
            } else if take(&mut self.awaits_inflating) {
                self.translate_and_forget(output)?;
                continue;
            }
            let length = input.len();
            if !self.read_frame(input, output)? {
                return Ok(None);
            } else if !self.has_logged_in
                && let Some(Request::Broker(info)) = self.last_request.take_if(|it| matches!(it, Request::Broker(_)))
            {
                return self.hand_over(&info).map(|()| None);
            } else if let Some(Request::Message(message)) = &self.last_request
                && message.fields.compressed
                && self.translator.is_logged_in()
            {
                self.translator.producers.measure(message, self.shared.max_body_bytes);
                self.awaits_inflating = true;
                return Ok(None);
            } else if length - input.len() > KEPT_FRAME_BYTES {
                self.translate_and_forget(output)?;
                continue;
            }
            // Fast paths for acknowledgements and sends that need no response, which are most of the traffic.
            match &mut self.last_request {
                Some(Request::Ack(ack))
                    if !ack.base.response_required
                        && let Some(action) = self.translator.consumers.consumed(ack) =>
                {
                    return Ok(Some(action.into()));
                }
                Some(Request::Message(message)) if self.translator.is_plain_async(&message.fields) => {
                    match self.translator.send(message, None, true) {
                        Ok(action) => return Ok(Some(action.into())),
                        Err(failure) => self.fail(Pending::NOTHING, failure, output)?,
                    }
                }
                _ => self.translated = self.translate(output)?,
            }
        }
    }

    fn memory_need(&self) -> Option<usize> {
        self.awaits_inflating.then(|| self.translator.producers.measured().memory())
    }

    fn announced_length(&self, input: &[u8]) -> Option<usize> {
        Decoder::frame_length(input)
    }

    fn take_login(&mut self) -> Login {
        take(&mut self.translator.credentials)
    }

    fn input_truncated(&self, bytes: usize) {
        self.shared.warn_of(self.peer, &format!("a frame is truncated: the stream ended {bytes} bytes into it"));
    }

    fn confirmed(&mut self, id: RequestId, reply: Reply, output: &mut WriteBuffer) {
        let (Pending { request, purpose }, base) = (self.take_pending(Some(id)), Base::default());
        match (request, &purpose, reply) {
            (Some(request), _, Reply::Prepared(branches)) => {
                let data = Some(branches.into_iter().map(transactions::to_wire).collect());
                self.encoder.encode(&DataArrayResponse { base, request, data }, output);
            }
            (Some(request), _, Reply::NothingToCommit) => {
                self.encoder.encode(&IntegerResponse { base, request, result: XA_RDONLY }, output);
            }
            (Some(request), Purpose::Prepare, Reply::Done) => {
                self.encoder.encode(&IntegerResponse { base, request, result: XA_OK }, output);
            }
            (Some(request), _, Reply::Done) => self.encoder.encode(&Response { base, request }, output),
            (None, Purpose::Window(ack), _) => self.encoder.encode(ack, output),
            (None, ..) => {}
        }
        if matches!(purpose, Purpose::Login | Purpose::Reconnect) {
            self.send_failover_urls(output);
        }
    }

    fn refused(&mut self, id: Option<RequestId>, refusal: &api::Error, output: &mut WriteBuffer) -> Result<(), Fault> {
        let pending = self.take_pending(id);
        let failure = match pending.purpose {
            Purpose::Prepare | Purpose::CommitAtOnce => Failure::of_branch(refusal, true),
            Purpose::Resolve => Failure::of_branch(refusal, false),
            _ => Failure::of(refusal),
        };
        self.fail(pending, failure, output)
    }

    fn deliver(&mut self, delivery: &Delivery, output: &mut WriteBuffer) {
        self.translator.consumers.deliver(delivery, &mut self.encoder, output);
    }

    fn nothing_left(&mut self, consumer: ConsumerId, output: &mut WriteBuffer) {
        self.translator.consumers.deliver_nothing(consumer, &mut self.encoder, output);
    }

    /// Closes the connection, or the application would wait for ever.
    fn consumer_ended(&mut self, _: ConsumerId, cause: &api::Error, _: &mut WriteBuffer) -> Result<(), Fault> {
        self.must_report = true;
        Err(Fault::new(cause))
    }

    fn shrink(&mut self) {
        self.pending.shrink();
    }

    fn has_consumers(&self) -> bool {
        !self.translator.consumers.is_empty()
    }

    fn heart_beat(&mut self, output: &mut WriteBuffer) {
        self.encoder.encode(&KeepAliveInfo::default(), output);
    }

    fn report(&mut self, fault: &Fault, output: &mut WriteBuffer) {
        // Before the handshake, the client could not decode an error. A `failover:` client is told only if it must be,
        // because pools discard a connection that reports one.
        if self.phase != Phase::Handshake && (self.must_report || !self.translator.fails_over()) {
            let exception = Some(Class::Jms.throwable(fault.cause.as_str().into()));
            self.encoder.reset();
            self.encoder.encode(&ConnectionError { exception, ..ConnectionError::default() }, output);
        }
    }
}
