//! A simulated producer. Unless it resends, a message that it got no receipt for may or may not arrive.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::clients::{Clients, FAREWELL};
use super::line::{IN_TRANSACTION, Line, REPLY_HEADER};
use crate::identity::NodeName;
use crate::message::DUPLICATE_ID;
use crate::protocol::stomp::client::{ClientError, Frame, Verb};
use crate::sim::history::{Event, MessageKey};
use crate::sim::scenario::{Producer, ResendMark, Temporary, whereabouts};
use crate::sim::world::EPOCH;
use crate::time::millis;

/// Part of the error that ends a wait for room.
const TIMED_OUT: &str = "send_timeout";

struct Run<'a> {
    clients: &'a Clients,
    index: usize,
    producer: &'a Producer,
    /// The number of the last new message.
    last: u32,
    due: Duration,
    transactions: u32,
    /// The messages of the open transaction.
    staged: Vec<MessageKey>,
    /// The numbers of the messages to send again, and how often each that was resent has been.
    again: VecDeque<u32>,
    attempts: BTreeMap<u32, u32>,
    finished: bool,
}

/// Ends once every message has been sent, and has been confirmed or lost its connection. A requester stays for its
/// replies.
pub(super) async fn produce(clients: &Clients, index: usize) {
    let producer = &clients.plan.producers[index];
    let (last, transactions, staged, again, attempts, finished) = Default::default();
    let mut run =
        Run { clients, index, producer, last, due: producer.start.0, transactions, staged, again, attempts, finished };
    clients.sleep_until(producer.start.0).await;
    while run.has_more() {
        let (node, leave) = whereabouts(&producer.node, &producer.moves, clients.now());
        let Some(mut line) = clients.connect(node, &[]).await else { continue };
        let ended = run.visit(&mut line, node, leave).await;
        run.hang_up(line, ended.as_ref().err());
        if let Err(error) = ended {
            clients.disconnected(&producer.name, &error).await;
        }
    }
    run.finish();
}

impl Run<'_> {
    fn has_more(&self) -> bool {
        self.last < self.producer.count || !self.again.is_empty()
    }

    fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            self.clients.finish(self.index);
        }
    }

    async fn visit(&mut self, line: &mut Line<'_>, node: &NodeName, leave: Duration) -> Result<(), ClientError> {
        loop {
            let stays = self.clients.now() < leave;
            let sends = self.has_more() && stays;
            if !sends && line.receipts_awaited() == 0 {
                if !stays || self.producer.reply_to.is_none() {
                    return Ok(());
                }
                self.finish();
            }
            let has_room = line.receipts_awaited() < self.producer.window as usize;
            tokio::select! {
                biased;
                () = self.clients.sleep_until(self.due.min(leave)), if sends && has_room => {
                    if self.clients.now() < leave {
                        self.send(line, node);
                    }
                }
                frame = line.client.next_frame() => match frame? {
                    frame if frame.verb == Verb::Message => self.note_reply(&frame, node),
                    frame => line.note_receipt(&frame),
                },
                () = self.clients.sleep_until(leave + FAREWELL) => return Ok(()),
            }
        }
    }

    fn hang_up(&mut self, line: Line<'_>, error: Option<&ClientError>) {
        let recorder = &self.clients.recorder;
        let mut unconfirmed = line.unconfirmed();
        // One producer's messages wait for room in order, so it is the oldest whose time ran out.
        if matches!(error, Some(ClientError::Refused(cause)) if cause.contains(TIMED_OUT)) {
            unconfirmed.next().into_iter().flatten().for_each(|message| recorder.record(Event::Refused { message }));
        } else if let Some(resend) = self.producer.resend.filter(|_| self.has_more() || line.receipts_awaited() > 0) {
            let numbers = unconfirmed.flatten().map(|message| message.number).chain(self.again.front().copied());
            let first = numbers.min().unwrap_or(self.last + 1);
            self.again = (first.saturating_sub(resend.overlap).max(1)..=self.last).collect();
        }
        self.staged.clear();
        recorder.record(Event::HungUp { producer: self.index });
    }

    fn next_message(&mut self) -> MessageKey {
        if let Some(number) = self.again.pop_front() {
            let attempt = *self.attempts.entry(number).and_modify(|attempt| *attempt += 1).or_insert(1);
            return MessageKey { producer: self.index, number, attempt };
        }
        self.last += 1;
        self.due = self.clients.now() + self.producer.every.0;
        MessageKey { producer: self.index, number: self.last, attempt: 0 }
    }

    fn send(&mut self, line: &mut Line<'_>, node: &NodeName) {
        let (message, staged) = (self.next_message(), self.producer.transaction.is_some());
        if staged && self.staged.is_empty() {
            line.client.queue(Verb::Begin, &[IN_TRANSACTION]);
        }
        let mut headers = self.headers(message, node);
        if let Some(kind) = self.producer.reply_to {
            let prefix = if kind == Temporary::Queue { "/temp-queue/" } else { "/temp-topic/" };
            let name = format!("{prefix}{message}");
            line.client.queue(Verb::Subscribe, &[("id", &message.to_string()), ("destination", &name)]);
            headers.push(("reply-to", name));
        }
        self.clients.recorder.record(Event::Sent { message, node: node.clone(), staged, session: None });
        let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        line.send(self.producer, message, staged, &headers);

        let Some(transaction) = self.producer.transaction else { return };
        self.staged.push(message);
        if self.staged.len() == transaction.size as usize || !self.has_more() {
            let sends = std::mem::take(&mut self.staged);
            self.transactions += 1;
            if transaction.aborts(self.transactions) {
                return line.end_transaction(Verb::Abort, []);
            }
            line.end_transaction(Verb::Commit, sends.iter().map(|&message| Event::Confirmed { message }));
            self.clients.recorder.record(Event::Committing { sends, acknowledgements: Vec::new() });
        }
    }

    /// Those of its lifetime, its schedule and its resends.
    fn headers(&self, message: MessageKey, node: &NodeName) -> Vec<(&'static str, String)> {
        let Producer { lifetime, schedule, resend, .. } = *self.producer;
        let mut headers = Vec::new();
        if let Some(lifetime) = lifetime {
            let now = self.clients.now();
            let clock = millis(EPOCH + now).saturating_add_signed(self.clients.plan.scenario.skew(node, now));
            headers.extend([("timestamp", clock.to_string()), ("expires", (clock + millis(lifetime.0)).to_string())]);
        }
        if let Some(schedule) = schedule {
            headers.push(("AMQ_SCHEDULED_DELAY", millis(schedule.delay.0).to_string()));
            headers.push(("AMQ_SCHEDULED_PERIOD", millis(schedule.period.0).to_string()));
            headers.push(("AMQ_SCHEDULED_REPEAT", schedule.repeat.to_string()));
        }
        match resend.map(|resend| resend.by) {
            Some(ResendMark::Header) => headers.push((DUPLICATE_ID, format!("{}-{}", self.index, message.number))),
            Some(ResendMark::Id) => headers.extend([
                ("ferrymq.producer", format!("producer-{}", self.index)),
                ("ferrymq.sequence", message.number.to_string()),
            ]),
            None => {}
        }
        headers
    }

    fn note_reply(&self, frame: &Frame, node: &NodeName) {
        let mut record = self.clients.recorder.lock();
        if let Some(message) = record.identify(frame.header(REPLY_HEADER), node) {
            record.push(Event::Replied { message, astray: frame.header("subscription") != frame.header(REPLY_HEADER) });
        }
    }
}
