//! A simulated consumer. It settles each message by itself, or a few in a transaction, and asks for a receipt.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::clients::{Clients, FAREWELL};
use super::line::{IN_TRANSACTION, Line, REPLY_HEADER, body};
use crate::broker::api::AckMode;
use crate::identity::NodeName;
use crate::message::{DEAD_LETTER_CAUSE, Destination};
use crate::protocol::stomp::client::{ClientError, Frame, Verb};
use crate::sim::history::{DeliveryId, Event, MessageKey, Receipt, SessionId};
use crate::sim::scenario::{Consumer, FOREVER, whereabouts};

const SUBSCRIPTION: &str = "1";
const DURABLE_NAME: (&str, &str) = ("activemq.subscriptionName", "sim");

/// How long a transaction that is not full waits for another message.
const TRANSACTION_PATIENCE: Duration = Duration::from_millis(50);

/// Indexes into the scenario's consumers.
#[derive(Clone, Copy)]
pub(super) struct Role {
    /// None for a sweeper.
    pub(super) consumer: Option<usize>,
    /// Whose durable subscription it uses.
    pub(super) durable: Option<usize>,
}

/// What a consumer has done on all its connections.
#[derive(Default)]
struct Counts {
    results: u32,
    transactions: u32,
}

struct Held {
    delivery: DeliveryId,
    message: MessageKey,
    receipt: Receipt,
    frame: Frame,
    arrived: Duration,
}

struct Session<'a> {
    clients: &'a Clients,
    consumer: &'a Consumer,
    role: Role,
    counts: &'a mut Counts,
    node: &'a NodeName,
    id: SessionId,
    line: Line<'a>,
    in_hand: VecDeque<Held>,
    /// What the open transaction has acknowledged, and has sent.
    staged: Vec<Held>,
    results: Vec<MessageKey>,
}

pub(super) async fn consume(clients: &Clients, role: Role, consumer: &Consumer) {
    let stop = consumer.stop.map_or(FOREVER, |stop| stop.0);
    let client_id = role.durable.map(|index| format!("consumer-{index}"));
    let login: Vec<_> = client_id.iter().map(|id| ("client-id", id.as_str())).collect();
    let counts = &mut Counts::default();
    clients.sleep_until(consumer.start.0).await;
    while clients.now() < stop {
        let (node, next_move) = whereabouts(&consumer.node, &consumer.moves, clients.now());
        let Some(line) = clients.connect(node, &login).await else { continue };
        let id = clients.recorder.subscribing(role.consumer, role.durable, node, &consumer.from);
        let (in_hand, staged, results) = Default::default();
        let mut session = Session { clients, consumer, role, counts, node, id, line, in_hand, staged, results };
        let ended = session.work_until(next_move.min(stop)).await;
        clients.recorder.record(Event::Left { session: id });
        match ended {
            Err(error) => clients.disconnected(&consumer.name, &error).await,
            Ok(()) if consumer.abrupt => {}
            Ok(()) => drop(tokio::time::timeout(FAREWELL, session.take_leave(next_move >= stop)).await),
        }
    }
}

/// Reads `/queue/NAME` or `/topic/NAME`.
fn destination(header: &str) -> Option<Destination> {
    header.strip_prefix('/')?.replacen('/', "://", 1).parse().ok()
}

impl Session<'_> {
    fn subscribe(&mut self) {
        let Consumer { prefetch, exclusive, retroactive, no_local, browse, .. } = *self.consumer;
        let (prefetch, receipt) =
            (prefetch.to_string(), self.line.upon_receipt([Event::Subscribed { session: self.id }]));
        let selector = self.consumer.selector.as_ref().map(|selector| selector.to_string());
        let flags = [
            ("activemq.exclusive", exclusive),
            ("activemq.retroactive", retroactive),
            ("activemq.noLocal", no_local),
            ("browser", browse),
        ];
        let mut headers = vec![("activemq.prefetchSize", &*prefetch), ("receipt", &receipt)];
        headers.extend(flags.into_iter().filter_map(|(name, set)| set.then_some((name, "true"))));
        headers.extend(selector.as_deref().map(|selector| ("selector", selector)));
        headers.extend(self.role.durable.map(|_| DURABLE_NAME));
        self.line.client.subscribe(SUBSCRIPTION, &self.consumer.from, AckMode::Individual, &headers);
    }

    async fn work_until(&mut self, leave: Duration) -> Result<(), ClientError> {
        self.subscribe();
        let mut free_since = Duration::ZERO;
        loop {
            let started = self.in_hand.front().map_or(FOREVER, |held| free_since.max(held.arrived));
            let mut done = (started + self.consumer.work.0).min(FOREVER);
            while let Some(later) = self.consumer.stalled_until(done).filter(|_| done < FOREVER) {
                done = later;
            }
            let idles = self.in_hand.is_empty() && !self.staged.is_empty();
            tokio::select! {
                biased;
                () = self.clients.sleep_until(leave) => return Ok(()),
                () = self.clients.sleep_until(done) => {
                    self.settle_first();
                    free_since = done;
                }
                frame = self.line.client.next_frame() => match frame? {
                    frame if frame.verb == Verb::Message => self.take(frame),
                    frame => self.line.note_receipt(&frame),
                },
                () = self.clients.sleep_until(free_since + TRANSACTION_PATIENCE), if idles => self.end_transaction(),
            }
        }
    }

    /// Collects the receipts that are due. Messages that are still on their way are left unread.
    async fn take_leave(&mut self, for_good: bool) {
        if for_good && self.consumer.unsubscribe {
            let receipt = self.line.upon_receipt([Event::Unsubscribed { session: self.id }]);
            self.line.client.queue(Verb::Unsubscribe, &[("id", SUBSCRIPTION), DURABLE_NAME, ("receipt", &receipt)]);
        }
        let receipt = self.line.upon_receipt([]);
        self.line.client.queue(Verb::Disconnect, &[("receipt", &receipt)]);
        while self.line.receipts_awaited() > 0
            && let Ok(frame) = self.line.client.next_frame().await
        {
            if frame.verb == Verb::Receipt {
                self.line.note_receipt(&frame);
            }
        }
    }

    fn take(&mut self, frame: Frame) {
        let (mut record, session) = (self.clients.recorder.lock(), self.id);
        if frame.header("browser") == Some("end") {
            return record.push(Event::Browsed { session });
        }
        let dead_letter = frame.header(DEAD_LETTER_CAUSE).is_some();
        let source = frame.header(if dead_letter { "original-destination" } else { "destination" });
        let Some(source) = source.and_then(destination) else {
            return record.push(Event::Broke { cause: format!("{} delivered a message from nowhere", self.node) });
        };
        let id = frame.header("message-id").unwrap_or_default();
        let Some(label) = record.label(|name| frame.header(name).map(str::to_owned), id, source, self.node) else {
            return;
        };
        if self.consumer.browse {
            self.line.client.ack(&frame, &[]);
            if !dead_letter {
                record.push(Event::Shown { session, label });
            }
            return;
        }
        let message = label.message;
        let receipt = Receipt {
            id: id.to_owned(),
            redelivered: frame.header("redelivered") == Some("true"),
            count: frame.header("JMSXDeliveryCount").and_then(|count| count.parse().ok()).unwrap_or(1),
            intact: frame.body == body(message, self.clients.plan.producers[message.producer].size.0),
            dead_letter,
        };
        let delivery = record.delivered(session, label, receipt.clone());
        self.in_hand.push_back(Held { delivery, message, receipt, frame, arrived: self.clients.now() });
    }

    fn settle_first(&mut self) {
        let held = self.in_hand.pop_front().expect("only a message in hand is ever done");
        let Held { delivery, ref receipt, ref frame, .. } = held;
        let refusal = !receipt.dead_letter && self.consumer.refuses(held.message.number, receipt.count);
        let transaction = self.consumer.transaction.filter(|_| !refusal);
        if transaction.is_some() && self.staged.is_empty() {
            self.line.client.queue(Verb::Begin, &[IN_TRANSACTION]);
        }
        if !refusal && !receipt.dead_letter {
            self.answer(&held, transaction.is_some());
        }
        if let Some(transaction) = transaction {
            self.line.client.ack(frame, &[IN_TRANSACTION]);
            self.staged.push(held);
            if self.staged.len() == transaction.size as usize {
                self.end_transaction();
            }
            return;
        }
        self.clients.recorder.record(Event::Settling { delivery, refusal });
        let receipt = self.line.upon_receipt([Event::Settled { delivery }]);
        match refusal {
            true => self.line.client.nack(frame, &[("receipt", &receipt)]),
            false => self.line.client.ack(frame, &[("receipt", &receipt)]),
        }
    }

    /// Sends a reply and a result, as far as they are due. They go ahead of the acknowledgement.
    fn answer(&mut self, Held { message: request, frame, .. }: &Held, staged: bool) {
        let (plan, Some(index)) = (&self.clients.plan, self.role.consumer) else { return };
        if let Some(to) = frame.header("reply-to") {
            let key = request.to_string();
            let mut headers = vec![("destination", to), (REPLY_HEADER, &key)];
            headers.extend(staged.then_some(IN_TRANSACTION));
            self.line.client.send_as_addressed(&headers, &Bytes::new());
        }
        if self.consumer.result_to.is_some() && request.producer < plan.scenario.producers.len() {
            self.counts.results += 1;
            let message = MessageKey { producer: plan.results_of(index), number: self.counts.results, attempt: 0 };
            self.clients.recorder.record(Event::Sent {
                message,
                node: self.node.clone(),
                staged,
                session: Some(self.id),
            });
            self.line.send(&plan.producers[message.producer], message, staged, &[]);
            self.results.extend(staged.then_some(message));
        }
    }

    /// After a rollback the messages are still this consumer's, and it works on them again.
    fn end_transaction(&mut self) {
        let (staged, sends) = (std::mem::take(&mut self.staged), std::mem::take(&mut self.results));
        let acknowledgements: Vec<_> = staged.iter().map(|held| held.delivery).collect();
        self.counts.transactions += 1;
        if self.consumer.transaction.is_some_and(|transaction| transaction.aborts(self.counts.transactions)) {
            self.line
                .end_transaction(Verb::Abort, acknowledgements.iter().map(|&delivery| Event::RolledBack { delivery }));
            return staged.into_iter().rev().for_each(|held| self.in_hand.push_front(held));
        }
        let settled = acknowledgements.iter().map(|&delivery| Event::Settled { delivery });
        self.line
            .end_transaction(Verb::Commit, settled.chain(sends.iter().map(|&message| Event::Confirmed { message })));
        self.clients.recorder.record(Event::Committing { sends, acknowledgements });
    }
}
