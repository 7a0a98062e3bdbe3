//! The adapter for a bridge: takes it through its login, and hands each frame and each output to the part that it is for.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use smol_str::format_smolstr;
use tokio::time::Instant;

use super::super::client::ClientError;
use super::super::codec::Decoder;
use super::super::codec::commands::{
    self as wire, Base, BridgeTraffic, BrokerInfo, ConnectionError, ExceptionResponse, KeepAliveInfo, MessageFields,
    Response,
};
use super::super::exception::{Class, Failure};
use super::super::handshake::Framing;
use super::super::outbound::Outbound;
use super::super::producers::Producers;
use super::super::shared::SharedState;
use super::adverts::{Adverts, Scope};
use super::announcer::{self, Announcer};
use super::broker_demand::BrokerDemand;
use super::forwarder::{self, Forwarder};
use super::peer::Peer;
use super::requests::{Awaited, Requests};
use super::rights::Rights;
use super::terms::Terms;
use super::ways::Ways;
use super::{inbound, outbound};
use crate::base::password::Secret;
use crate::base::time::Timestamp;
use crate::broker::api::{self, Action, AdvertUpdate, Command, ConsumerId, Delivery, Management, Reply, RequestId};
use crate::message::{ADVISORY_PREFIX, Kind};
use crate::protocol::adapter::{Fault, HeartBeats, Phase, ProtocolAdapter, RightsLookup};
use crate::protocol::write_buffer::WriteBuffer;
use crate::security::Login;

/// Before its login, a broker may send the list of its durable subscriptions.
const PRE_LOGIN_FRAME_BYTES: usize = 2 << 20;

/// How often the bridge looks at its user's rights, its paused subscriptions and its reply addresses.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The broker has dialled, and has yet to log in.
    AwaitingLogin,
    /// The node has yet to admit the bridge, and to send it the adverts.
    Joining,
    Open,
}

pub(in crate::protocol) struct Network {
    shared: Arc<SharedState>,
    terms: Terms,
    stage: Stage,
    decoder: Decoder,
    heart_beats: HeartBeats,
    peer: Peer,
    requests: Requests,
    /// The broker's login at the node, or the node's at the broker. Each is held only until it has been used.
    their_login: Login,
    own_login: Option<(String, Secret)>,
    /// The broker's list of durable subscriptions, if it came before the login.
    early_list: Option<Vec<wire::ConsumerInfo>>,
    rights: Rights,
    has_lost_right: bool,
    adverts: Adverts,
    demand: BrokerDemand,
    ways: Ways,
    /// Set once the broker listens to advisories.
    announcer: Option<Announcer>,
    forwarder: Forwarder,
    /// The scopes whose subscriptions and announcements may be out of date.
    changed: BTreeSet<Scope>,
    next_review: Instant,
    producers: Producers,
    outbound: Outbound,
    /// A compressed message that waits for the memory to be inflated.
    compressed: Option<Box<wire::Message>>,
    /// The last of the broker's advisories that are not acknowledged, and their number.
    unacknowledged: Option<(MessageFields, i32)>,
    /// The class of the error with which the connection ends.
    error_class: Class,
}

/// The start and the end.
impl Network {
    fn new(shared: Arc<SharedState>, terms: Terms, framing: Framing, nonce: u64) -> Self {
        let connection = format_smolstr!("ID:ferrymq-link-{nonce:016x}");
        Self {
            peer: Peer::new(framing.encoder, shared.broker_id(nonce), connection),
            shared,
            terms,
            stage: Stage::AwaitingLogin,
            decoder: framing.decoder,
            heart_beats: framing.heart_beats,
            requests: Requests::default(),
            their_login: Login::default(),
            own_login: None,
            early_list: None,
            rights: Rights::default(),
            has_lost_right: false,
            adverts: Adverts::default(),
            demand: BrokerDemand::default(),
            ways: Ways::default(),
            announcer: None,
            forwarder: Forwarder::default(),
            changed: BTreeSet::new(),
            next_review: Instant::now(),
            producers: Producers::default(),
            outbound: Outbound::default(),
            compressed: None,
            unacknowledged: None,
            error_class: Class::Jms,
        }
    }

    /// For a broker that has dialled a client port, and introduced itself with `info`. If its terms cannot be read,
    /// `framing` is left as it was.
    pub(in crate::protocol::openwire) fn accepted(
        shared: Arc<SharedState>,
        info: &BrokerInfo,
        framing: impl FnOnce() -> Framing,
        nonce: u64,
    ) -> Result<Self, String> {
        let terms = Terms::of_connector(info, shared.node_info.mesh())?;
        Ok(Self::new(shared, terms, framing(), nonce))
    }

    pub(super) fn dialled(
        shared: Arc<SharedState>,
        terms: Terms,
        framing: Framing,
        own_login: Option<(String, Secret)>,
        nonce: u64,
    ) -> Self {
        let mut network = Self { own_login, ..Self::new(shared, terms, framing, nonce) };
        network.join();
        network
    }

    fn join(&mut self) {
        self.stage = Stage::Joining;
        self.requests.ask(Action::connect(self.peer.connection.clone(), None), Awaited::Connect);
    }

    fn open(&mut self, output: &mut WriteBuffer) {
        self.stage = Stage::Open;
        if self.terms.settings.dialled.is_some() {
            let login = self.own_login.take();
            let login = login.as_ref().map(|(user, password)| (user.as_str(), password.expose()));
            self.peer.introduce(&self.terms, login, output);
        }
        if self.terms.is_duplex && self.terms.is_dynamic {
            self.peer.watch_advisories(output);
        }
        self.demand.start(&self.terms, &self.adverts);
    }

    fn fault(&mut self, class: Class, cause: impl ToString) -> Fault {
        let fault = Fault::new(cause);
        self.error_class = class;
        if self.terms.settings.dialled.is_none() {
            self.shared.warn_of(format_args!("the ActiveMQ broker {}", self.terms.name().broker), &fault.cause);
        }
        fault
    }
}

/// Demand.
impl Network {
    /// Brings the subscriptions and the announcements up to date.
    fn update(&mut self, now: Instant, output: &mut WriteBuffer) {
        let Self { terms, adverts, demand, rights, requests, peer, .. } = self;
        demand.publish(terms, rights, requests, &mut self.changed);
        for scope in mem::take(&mut self.changed) {
            if scope == Scope::Topics {
                self.ways = Ways::new(terms, adverts, demand);
            }
            self.forwarder.update(&mut forwarder::Parts { terms, adverts, demand, rights, requests }, &scope, now);
            if let Some(announcer) = &mut self.announcer {
                announcer.update(&mut announcer::Parts { terms, adverts, rights, requests, peer, output }, &scope);
            }
        }
    }

    fn review(&mut self, now: Instant, lookup: RightsLookup) {
        self.next_review = now + REVIEW_INTERVAL;
        if self.rights.review(lookup()) || self.has_lost_right {
            self.demand.recheck(mem::take(&mut self.has_lost_right));
            self.changed.extend([Scope::Queues, Scope::Topics]);
        }
        self.forwarder.retry(&mut self.changed);
        if let Some(announcer) = &mut self.announcer {
            announcer.expire(&self.adverts, &mut self.requests, now, &mut self.changed);
        }
    }

    fn start_announcing(&mut self, info: wire::ConsumerInfo, output: &mut WriteBuffer) {
        let Self { terms, adverts, rights, requests, peer, .. } = self;
        peer.advisory_consumer = info.consumer.filter(|_| !terms.is_duplex);
        let announcer = self.announcer.insert(Announcer::default());
        announcer.start(&mut announcer::Parts { terms, adverts, rights, requests, peer, output });
        self.changed.extend(adverts.scopes().cloned());
    }

    fn learn_list(&mut self, list: &[wire::ConsumerInfo], now: Timestamp) {
        if self.terms.lists_durables && self.terms.is_duplex {
            self.demand.learn_list(&self.terms, list, now);
        }
    }
}

/// The broker's frames.
impl Network {
    fn take(&mut self, frame: BridgeTraffic, now: Timestamp, output: &mut WriteBuffer) -> Result<(), Fault> {
        match frame {
            BridgeTraffic::KeepAlive(KeepAliveInfo { base }) if base.response_required => self.heart_beat(output),
            BridgeTraffic::KeepAlive(_) | BridgeTraffic::Broker(_) | BridgeTraffic::ConnectionControl(_) => {}
            BridgeTraffic::Shutdown(_) if self.stage == Stage::Open => return Err(Fault::new(ClientError::Closed)),
            BridgeTraffic::Error(error) => return Err(self.fault(Class::Jms, ClientError::from(error.exception))),
            BridgeTraffic::Connection(info) if self.stage == Stage::AwaitingLogin => {
                self.their_login = Login::new(&info.user.unwrap_or_default(), &info.password.unwrap_or_default());
                self.join();
            }
            BridgeTraffic::Subscriptions(list) if self.stage != Stage::Open => {
                self.early_list = Some(list.subscriptions.unwrap_or_default());
            }
            _ if self.stage != Stage::Open => {
                return Err(self.fault(Class::IllegalState, "the bridge has not logged in"));
            }
            BridgeTraffic::Subscriptions(list) => self.learn_list(&list.subscriptions.unwrap_or_default(), now),
            BridgeTraffic::Consumer(info) if self.announcer.is_none() => self.start_announcing(*info, output),
            BridgeTraffic::Message(message) => return self.take_message(message, now, output),
            BridgeTraffic::Blob(blob) => {
                return self.refuse(&blob.fields.base, Class::Jms.because("blob messages are not supported"), output);
            }
            BridgeTraffic::Response(response) => self.answered(response.request, None),
            BridgeTraffic::Exception(response) => self.answered(response.request, Some(response.exception.into())),
            // The node needs no sessions or producers, and sends its advisories without waiting.
            BridgeTraffic::Connection(_)
            | BridgeTraffic::Session(_)
            | BridgeTraffic::Producer(_)
            | BridgeTraffic::Consumer(_)
            | BridgeTraffic::Remove(_)
            | BridgeTraffic::Shutdown(_)
            | BridgeTraffic::Ack(_) => {}
        }
        Ok(())
    }

    fn take_message(
        &mut self,
        mut message: Box<wire::Message>,
        now: Timestamp,
        output: &mut WriteBuffer,
    ) -> Result<(), Fault> {
        let fields = &mut message.fields;
        let topic = fields.destination.as_deref().filter(|it| it.kind == Kind::Topic).and_then(|it| it.name.as_deref());
        if !topic.is_some_and(|name| name.starts_with(ADVISORY_PREFIX)) {
            if fields.compressed {
                self.producers.measure(&message, self.shared.max_body_bytes);
                self.compressed = Some(message);
                return Ok(());
            }
            return self.forward(&mut message, output);
        }
        // Other advisories come for a wildcard, as messages that await a response. The mesh has its own.
        if fields.base.response_required {
            self.respond(Some(fields.base.id), output);
        } else if let Some(subject) = fields.subject.take().filter(|_| self.terms.is_duplex) {
            self.demand.learn(&self.terms, subject, now);
            let count = self.unacknowledged.as_ref().map_or(0, |(_, count)| *count);
            self.unacknowledged = Some((message.fields, count + 1));
        }
        Ok(())
    }

    fn forward(&mut self, message: &mut wire::Message, output: &mut WriteBuffer) -> Result<(), Fault> {
        // The message may name a temporary destination that the broker has just reported.
        self.update(Instant::now(), output);
        let (base, known) = (message.fields.base.clone(), (&self.terms, &self.adverts, &self.ways));
        let request = base.response_required.then_some(base.id);
        match inbound::convert(known, &mut self.producers, message, self.shared.max_body_bytes) {
            Ok(Some(send)) => self.requests.ask(send, Awaited::Send(request)),
            Ok(None) => self.respond(request, output),
            Err(failure) => return self.refuse(&base, failure, output),
        }
        Ok(())
    }

    fn respond(&mut self, request: Option<i32>, output: &mut WriteBuffer) {
        if let Some(request) = request {
            self.peer.write(&Response { base: Base::default(), request }, output);
        }
    }

    /// Refuses a message. The broker keeps it, logs the cause, and starts the bridge again.
    fn refuse(&mut self, of: &Base, failure: Failure, output: &mut WriteBuffer) -> Result<(), Fault> {
        let (class, cause) = match failure {
            Failure::Thrown(class, cause) => (class, cause),
            Failure::Violation(cause) => return Err(self.fault(Class::Jms, cause)),
        };
        self.rights.warn(&self.terms.name().broker, format_args!("refused a message: {cause}"));
        if of.response_required {
            let exception = Some(class.throwable(cause));
            self.peer.write(&ExceptionResponse { base: Base::default(), request: of.id, exception }, output);
        }
        Ok(())
    }

    fn answered(&mut self, command: i32, refusal: Option<ClientError>) {
        let is_taken = refusal.is_none();
        let sent_for =
            self.forwarder.answered(&mut self.requests, command, is_taken, Instant::now(), &mut self.changed);
        // A reply that comes after its requester has gone is no fault.
        if let (Some(refusal), Some(pattern)) = (refusal, sent_for.filter(|it| !it.kind().is_temporary())) {
            self.rights.warn(&self.terms.name().broker, format_args!("it refused a message for {pattern}: {refusal}"));
        }
    }
}

impl ProtocolAdapter for Network {
    fn phase(&self) -> Phase {
        if self.stage == Stage::Joining { Phase::Connecting } else { Phase::Open(self.heart_beats) }
    }

    fn next_command(
        &mut self,
        input: &mut BytesMut,
        now: Timestamp,
        output: &mut WriteBuffer,
    ) -> Result<Option<Command>, Fault> {
        if let Some(mut message) = self.compressed.take() {
            self.forward(&mut message, output)?;
        }
        if let Some(list) = self.early_list.take_if(|_| self.stage == Stage::Open) {
            self.learn_list(&list, now);
        }
        loop {
            if self.compressed.is_some() {
                return Ok(None);
            } else if let Some(command) = self.requests.next_command() {
                return Ok(Some(command));
            }
            let limit = if self.stage == Stage::Open { self.shared.max_frame_bytes() } else { PRE_LOGIN_FRAME_BYTES };
            match self.decoder.decode(input, limit) {
                Ok(Some(frame)) => self.take(frame, now, output)?,
                Ok(None) => return Ok(None),
                Err(cause) => return Err(self.fault(Class::Jms, cause)),
            }
        }
    }

    fn poll(&mut self, now: Instant, lookup: RightsLookup, output: &mut WriteBuffer) -> Result<Option<Command>, Fault> {
        if self.stage == Stage::Joining {
            self.rights.review(lookup());
        } else if self.stage == Stage::Open {
            if self.next_review <= now {
                self.review(now, lookup);
            }
            self.update(now, output);
            if let Some((last, count)) = self.unacknowledged.take() {
                self.peer.acknowledge_advisories(last, count, output);
            }
            // The broker logs only an error that ends its bridge. So it is told once, and served when it is back.
            if let Some(denial) = self.rights.unreported.take()
                && self.shared.is_first_denial(&self.terms.settings.broker_id)
            {
                return Err(self.fault(Class::Security, denial));
            }
        }
        Ok(self.requests.next_command())
    }

    fn deadline(&self) -> Option<Instant> {
        (self.stage == Stage::Open).then_some(self.next_review)
    }

    fn learn(&mut self, update: AdvertUpdate, output: &mut WriteBuffer) {
        let is_first = self.stage == Stage::Joining && update.is_complete;
        self.adverts.apply(update, &mut self.changed);
        if is_first {
            self.open(output);
        }
    }

    fn memory_need(&self) -> Option<usize> {
        self.compressed.as_ref().map(|_| self.producers.measured().memory())
    }

    fn announced_length(&self, input: &[u8]) -> Option<usize> {
        Decoder::frame_length(input)
    }

    fn take_login(&mut self) -> Login {
        mem::take(&mut self.their_login)
    }

    fn confirmed(&mut self, request: RequestId, _: Reply, output: &mut WriteBuffer) {
        match self.requests.answered(request) {
            Awaited::Connect => {
                let action = Action::Manage(Management::BecomeBridge(self.terms.settings.clone()));
                self.requests.ask(action, Awaited::Admission);
            }
            Awaited::Send(request) => self.respond(request, output),
            Awaited::Admission | Awaited::Subscribe(_) => {}
        }
    }

    fn refused(&mut self, id: Option<RequestId>, error: &api::Error, output: &mut WriteBuffer) -> Result<(), Fault> {
        match (id.map(|id| self.requests.answered(id)), error) {
            (Some(Awaited::Connect | Awaited::Admission), _) | (None, api::Error::Limit { .. }) => {
                let class = if matches!(error, api::Error::Denied(_)) { Class::Security } else { Class::Jms };
                return Err(self.fault(class, error));
            }
            // The requester has gone. A refusal would end the bridge, and the reply would come again.
            (Some(Awaited::Send(request)), api::Error::Deleted(_)) => self.respond(request, output),
            (Some(Awaited::Send(request)), _) => {
                let base = Base { id: request.unwrap_or_default(), response_required: request.is_some() };
                return self.refuse(&base, Failure::of(error), output);
            }
            (Some(Awaited::Subscribe(consumer)), _) => return self.consumer_ended(consumer, error, output),
            (None, _) => tracing::debug!("a bridge's command had no effect: {error}"),
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery, output: &mut WriteBuffer) {
        let now = Instant::now();
        // The request's reply address, and other bridges' demand, may have been advertised just before it.
        self.update(now, output);
        if !self.forwarder.is_open(delivery.consumer) {
            return;
        }
        let Self { terms, adverts, rights, requests, peer, .. } = self;
        let Some(message) = outbound::convert((terms, &self.ways, &peer.own_id), &mut self.outbound, delivery) else {
            return Forwarder::consume(requests, delivery.consumer, delivery.tag);
        };
        let reply_to = delivery.message.head.extras.as_ref().and_then(|extras| extras.reply_to.as_ref());
        if let Some(name) = reply_to.filter(|name| name.kind().is_temporary() && !delivery.hints.reply_to_deleted)
            && let Some(announcer) = &mut self.announcer
        {
            let parts = &mut announcer::Parts { terms, adverts, rights, requests, peer, output };
            announcer.announce_reply_to(parts, name, now);
        }
        self.forwarder.sent(peer.send(message, output), delivery.consumer, delivery.tag);
    }

    /// A bridge neither browses nor pulls.
    fn nothing_left(&mut self, _: ConsumerId, _: &mut WriteBuffer) {}

    fn consumer_ended(&mut self, consumer: ConsumerId, cause: &api::Error, _: &mut WriteBuffer) -> Result<(), Fault> {
        self.rights.warn(&self.terms.name().broker, format_args!("cannot subscribe for it: {cause}"));
        self.forwarder.pause(&mut self.requests, consumer, Instant::now());
        if matches!(cause, api::Error::Denied(_) | api::Error::Withdrawn(_)) {
            (self.has_lost_right, self.next_review) = (true, Instant::now());
        }
        Ok(())
    }

    fn shrink(&mut self) {
        self.requests.shrink();
    }

    fn has_consumers(&self) -> bool {
        self.terms.settings.sends
    }

    fn heart_beat(&mut self, output: &mut WriteBuffer) {
        self.peer.write(&KeepAliveInfo::default(), output);
    }

    fn report(&mut self, fault: &Fault, output: &mut WriteBuffer) {
        let exception = Some(self.error_class.throwable(fault.cause.as_str().into()));
        self.peer.reset();
        self.peer.write(&ConnectionError { exception, ..ConnectionError::default() }, output);
    }
}
