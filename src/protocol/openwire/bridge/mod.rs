//! Moves queued messages from one OpenWire broker to another.
//!
//! The bridge acknowledges a message at the source only after the target has confirmed it. So a failure can duplicate a
//! message, but cannot lose it.

mod backlog;
mod copy;
mod jobs;
mod mover;
mod probe;

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};
use tokio::time::{Instant, sleep, timeout};

use self::backlog::Backlog;
use self::copy::{BRIDGE_PREFIX, Fingerprint};
pub(crate) use self::mover::{Mover, Outcome};
use super::client::{Client, ClientError, Event, Failover, SESSION};
use super::codec::commands::{
    Base, ConsumerId, ConsumerInfo, Destination, MessageAck, MessageDispatch, ProducerId, ProducerInfo,
};
use super::consumers::INDIVIDUAL;
use super::names;
use crate::base::password::Secret;
use crate::env::Stream;
use crate::message::Pattern;

/// The messages that the source may send ahead, for each queue or pattern: enough for one sync to cover many.
const PREFETCH: i32 = 500;

/// The source is not read while this much waits for the target.
const MAX_BACKLOG_BYTES: usize = 8 << 20;

/// Limits the remembered messages. An acknowledgement whose answer was lost leaves its entry behind, and forgetting an
/// entry only risks a duplicate.
const MAX_REMEMBERED: usize = 100_000;

const LOGIN_TIME_LIMIT: Duration = Duration::from_secs(30);
const GOODBYE_TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Target,
}

/// Why a pair of connections ended.
#[derive(Debug)]
pub(crate) struct Interruption {
    pub(crate) side: Side,
    pub(crate) cause: String,
    /// The broker refused, and would refuse again. Otherwise it is only unavailable or full.
    pub(crate) refused: bool,
}

/// An open socket to a broker, and the name and password to give it.
pub(crate) type Endpoint<'a> = (Box<dyn Stream>, Option<&'a (String, Secret)>);

pub(crate) struct Route {
    pub(crate) queues: Vec<Pattern>,
    pub(crate) selector: Option<String>,
    /// The bridge ends when it has had nothing to do for this long.
    pub(crate) idle_limit: Duration,
}

/// A message that has gone to the target, and that the source may still have.
struct Forwarded {
    sequence: i64,
    confirmed: bool,
    /// The connection attempt that last saw it. Within one attempt, a second message with the same fingerprint is a
    /// different message.
    attempt: u64,
}

/// The bridge's state, which survives reconnects.
pub(crate) struct Bridge<'a> {
    route: Route,
    name: SmolStr,
    attempt: u64,
    /// The producer that the copies are numbered by.
    series: Arc<ProducerId>,
    last_sequence: i64,
    forwarded: FxHashMap<Fingerprint, Forwarded>,
    moved: &'a AtomicU64,
    /// Set if it moves only what the source held at one moment.
    backlog: Option<Backlog>,
}

struct Transfer {
    fingerprint: Fingerprint,
    /// The sequence of its [`Forwarded`] entry. A later message with the same fingerprint replaces that entry.
    sequence: i64,
    ack: MessageAck,
}

/// The connections to the source and the target, and the transfers under way on them.
pub(crate) struct ConnectionPair {
    source: Client,
    target: Client,
    /// Keyed by request id at the target. The prefetch limits their number.
    unconfirmed: BTreeMap<i32, Transfer>,
    confirmed: Vec<Transfer>,
    /// The batch of acknowledgements in flight. They are batched because each one that the source answers costs it a
    /// sync.
    acknowledging: Option<(i32, Vec<(Fingerprint, i64)>)>,
    subscribing: VecDeque<i32>,
    /// Once this is set, the bridge takes no new message, and finishes those under way.
    ending: Option<Result<(), Interruption>>,
}

impl Side {
    fn lost(self, error: ClientError) -> Interruption {
        let refused = matches!(error, ClientError::Malformed(_) | ClientError::Handshake | ClientError::Thrown { .. });
        let passing = ["ResourceAllocationException", "IOException", "BrokerStoppedException"];
        Interruption {
            side: self,
            refused: refused && !passing.iter().any(|class| error.is_class(class)),
            cause: error.to_string(),
        }
    }
}

impl<'a> Bridge<'a> {
    /// `nonce` is random. `moved` counts the messages that the target has confirmed.
    pub(crate) fn new(route: Route, nonce: u64, moved: &'a AtomicU64) -> Self {
        let name = format_smolstr!("{BRIDGE_PREFIX}{nonce:016x}");
        let series = producer(&name);
        Self {
            route,
            name,
            attempt: 0,
            series,
            last_sequence: 0,
            forwarded: FxHashMap::default(),
            moved,
            backlog: None,
        }
    }

    pub(crate) fn moved(&self) -> u64 {
        self.moved.load(Ordering::Relaxed)
    }

    /// Logs in at both ends, and takes no message yet.
    pub(crate) async fn connect(
        &mut self,
        source: Endpoint<'_>,
        target: Endpoint<'_>,
    ) -> Result<ConnectionPair, Interruption> {
        self.attempt += 1;
        // Both connections use one client id. A broker accepts it only once, which detects a source that is also the
        // target.
        let client_id = format_smolstr!("{}-{}", self.name, self.attempt);
        let log_in = async |(stream, login): Endpoint<'_>, role: &str| {
            let client =
                Client::connect(stream, format_smolstr!("{client_id}-{role}"), client_id.clone(), login, Failover::No);
            timeout(LOGIN_TIME_LIMIT, client).await.unwrap_or(Err(ClientError::Handshake))
        };
        let target = log_in(target, "to").await.map_err(|error| Side::Target.lost(error))?;
        let source =
            log_in(source, "from").await.map_err(|error| match error.is_class("InvalidClientIDException") {
                true => {
                    Interruption { cause: "it is the same broker as the target".into(), ..Side::Source.lost(error) }
                }
                false => Side::Source.lost(error),
            })?;
        Ok(ConnectionPair::new(source, target))
    }

    /// Moves messages until `stop`, or the idle limit.
    pub(crate) async fn run(
        &mut self,
        mut pair: ConnectionPair,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Interruption> {
        pair.subscribe(&self.route, self.backlog.as_ref());
        let (mut stop, mut last_work) = (pin!(stop), Instant::now());
        loop {
            pair.acknowledge();
            let idle = pair.unconfirmed.is_empty() && pair.acknowledging.is_none() && pair.subscribing.is_empty();
            if let Some(outcome) = pair.ending.take_if(|_| idle) {
                // Every moved message is settled by now, so errors while closing do not matter.
                let goodbyes = async { tokio::join!(biased; pair.source.close(), pair.target.close()) };
                let _ = timeout(GOODBYE_TIME_LIMIT, goodbyes).await;
                return outcome;
            }
            let (has_room, taking) = (pair.target.backlog() < MAX_BACKLOG_BYTES, pair.ending.is_none());
            let max_wait = self.route.idle_limit.saturating_sub(last_work.elapsed());
            tokio::select! {
                biased;
                () = &mut stop, if taking => pair.ending = Some(Ok(())),
                event = pair.target.next(true) => {
                    if let Event::Answer(request, outcome) = event.map_err(|error| Side::Target.lost(error))? {
                        self.answered(&mut pair, request, outcome);
                    }
                }
                event = pair.source.next(has_room) => match event.map_err(|error| Side::Source.lost(error))? {
                    Event::Message(dispatch) if taking => self.forward(&mut pair, *dispatch),
                    Event::Message(_) | Event::Subscriptions(_) => {}
                    Event::Answer(request, outcome) => {
                        outcome.map_err(|error| Side::Source.lost(error))?;
                        pair.subscribing.retain(|waiting| *waiting != request);
                        let settled = pair.acknowledging.take_if(|(last, _)| *last == request);
                        for (fingerprint, sequence) in settled.into_iter().flat_map(|(_, batch)| batch) {
                            self.forget(&fingerprint, sequence);
                        }
                    }
                },
                // Receiving a long message does not count as idle.
                () = sleep(max_wait), if taking && idle => if !pair.source.is_mid_frame() {
                    pair.ending = Some(Ok(()));
                }
            }
            last_work = Instant::now();
        }
    }

    fn forward(&mut self, pair: &mut ConnectionPair, dispatch: MessageDispatch) {
        let MessageDispatch { consumer, destination, message: Some(mut message), redeliveries, .. } = dispatch else {
            return;
        };
        if self.backlog.as_mut().is_some_and(|backlog| backlog.has_ended(&message.fields, self.route.idle_limit)) {
            return pair.ending = Some(Ok(()));
        }
        let id = message.fields.id.take().unwrap_or_default();
        message.fields.destination.clone_from(&destination);
        let fingerprint = Fingerprint::of(&message.fields, &id);
        let ack = MessageAck {
            destination,
            consumer,
            kind: INDIVIDUAL,
            first: Some(id.clone()),
            last: Some(id.clone()),
            count: 1,
            ..MessageAck::default()
        };
        // A FerryMQ node stores the count before it delivers, so a count of zero proves that this is a new message.
        if pair.source.is_node && redeliveries == 0 {
            self.forwarded.remove(&fingerprint);
        }
        let record = self.record(&fingerprint);
        let (sequence, transfer) = (record.sequence, Transfer { fingerprint, sequence: record.sequence, ack });
        if record.confirmed {
            return pair.confirmed.push(transfer);
        }
        if message.fields.payload_bytes() > pair.target.max_frame_bytes {
            let cause = format!("it takes frames of up to {} bytes", pair.target.max_frame_bytes);
            return pair.give_up(&transfer, Interruption { side: Side::Target, cause, refused: true });
        }
        let addressed = self.backlog.as_ref().map_or(Ok(()), |backlog| backlog.address(&mut message.fields));
        match addressed.and_then(|()| copy::copy(message, &id, &self.series, sequence, pair.target.is_node)) {
            Ok(mut copy) => {
                (copy.fields.base, copy.fields.producer) = (pair.target.request(), Some(producer(&pair.target.id)));
                pair.target.queue(&copy);
                pair.unconfirmed.insert(copy.fields.base.id, transfer);
            }
            Err(malformed) => pair.give_up(&transfer, Side::Source.lost(malformed.into())),
        }
    }

    /// Records a message. A redelivered one keeps its sequence, by which ActiveMQ recognizes a resend.
    fn record(&mut self, fingerprint: &Fingerprint) -> &Forwarded {
        if self.forwarded.len() >= MAX_REMEMBERED {
            self.forwarded.clear();
        }
        let earlier = self.forwarded.remove(fingerprint).filter(|record| record.attempt < self.attempt);
        self.last_sequence += i64::from(earlier.is_none());
        let (sequence, confirmed) = earlier.map_or((self.last_sequence, false), |it| (it.sequence, it.confirmed));
        self.forwarded.entry(fingerprint.clone()).or_insert(Forwarded { sequence, confirmed, attempt: self.attempt })
    }

    fn forget(&mut self, fingerprint: &Fingerprint, sequence: i64) {
        if self.forwarded.get(fingerprint).is_some_and(|record| record.sequence == sequence) {
            self.forwarded.remove(fingerprint);
        }
    }

    fn answered(&mut self, pair: &mut ConnectionPair, request: i32, outcome: Result<(), ClientError>) {
        let Some(transfer) = pair.unconfirmed.remove(&request) else { return };
        if let Err(error) = outcome {
            // Use a new sequence next time. The target's duplicate check may have recorded this one, although it
            // refused the message.
            self.forget(&transfer.fingerprint, transfer.sequence);
            return pair.give_up(&transfer, Side::Target.lost(error));
        }
        if let Some(record) =
            self.forwarded.get_mut(&transfer.fingerprint).filter(|it| it.sequence == transfer.sequence)
        {
            record.confirmed = true;
        }
        self.moved.fetch_add(1, Ordering::Relaxed);
        pair.confirmed.push(transfer);
    }
}

impl ConnectionPair {
    fn new(source: Client, mut target: Client) -> Self {
        target.queue(&ProducerInfo { producer: Some(producer(&target.id)), ..ProducerInfo::default() });
        let (unconfirmed, confirmed, acknowledging, subscribing, ending) = Default::default();
        Self { source, target, unconfirmed, confirmed, acknowledging, subscribing, ending }
    }

    fn subscribe(&mut self, route: &Route, backlog: Option<&Backlog>) {
        for (value, queue) in (1..).zip(&route.queues) {
            let info = ConsumerInfo {
                base: self.source.request(),
                consumer: Some(ConsumerId { connection: Some(self.source.id.clone()), session: SESSION, value }.into()),
                destination: Some(Destination { kind: queue.kind(), name: Some(queue.name().into()) }.into()),
                prefetch: PREFETCH,
                dispatch_async: true,
                selector: route.selector.as_ref().map(SmolStr::new),
                ..ConsumerInfo::default()
            };
            let info = backlog.map_or(info.clone(), |backlog| backlog.consumer(info));
            self.source.queue(&info);
            self.subscribing.push_back(info.base.id);
        }
    }

    fn acknowledge(&mut self) {
        if self.acknowledging.is_some() || self.confirmed.is_empty() {
            return;
        }
        let (last, count, mut batch) = (self.source.request(), self.confirmed.len(), Vec::new());
        for Transfer { fingerprint, sequence, ack } in self.confirmed.drain(..) {
            batch.push((fingerprint, sequence));
            let base = if batch.len() == count { last.clone() } else { Base::default() };
            self.source.queue(&MessageAck { base, ..ack });
        }
        self.acknowledging = Some((last.id, batch));
    }

    /// Leaves a message at its source, and makes the bridge end with the first such failure.
    fn give_up(&mut self, Transfer { ack, .. }: &Transfer, failure: Interruption) {
        let id = ack.last.as_ref().map(copy::jms_id).unwrap_or_default();
        let place = ack.destination.as_deref().map(names::shown).unwrap_or_default();
        let cause = format!("message {id} of {place} stays where it is: {}", failure.cause);
        if !matches!(self.ending, Some(Err(_))) {
            self.ending = Some(Err(Interruption { cause, ..failure }));
        }
    }
}

fn producer(connection: &SmolStr) -> Arc<ProducerId> {
    Arc::new(ProducerId { connection: Some(connection.clone()), session: SESSION, value: 1 })
}
