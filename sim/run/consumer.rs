//! A simulated consumer. It acknowledges each message by itself, and asks for a receipt.

use std::collections::VecDeque;
use std::time::Duration;

use super::clients::{Clients, FAREWELL, body};
use crate::broker::api::AckMode;
use crate::identity::NodeName;
use crate::protocol::stomp::client::{Client, ClientError, Frame, Verb};
use crate::sim::history::{Event, MessageKey, Receipt, SessionId};
use crate::sim::scenario::{Consumer, FOREVER, whereabouts};

const SUBSCRIBED: &str = "subscribed";
const GONE: &str = "gone";

struct Session<'a> {
    clients: &'a Clients,
    consumer: &'a Consumer,
    node: &'a NodeName,
    id: SessionId,
    client: Client,
    /// Each with the time at which it arrived.
    in_hand: VecDeque<(MessageKey, Frame, Duration)>,
}

/// `index` is the consumer's place in the scenario; a sweeper has none.
pub(super) async fn consume(clients: &Clients, index: Option<usize>, consumer: &Consumer) {
    let stop = consumer.stop.map_or(FOREVER, |stop| stop.0);
    clients.sleep_until(consumer.start.0).await;
    while clients.now() < stop {
        let (node, next_move) = whereabouts(&consumer.node, &consumer.moves, clients.now());
        let Some(client) = clients.connect(node).await else { continue };
        let id = clients.recorder.subscribing(index, node, &consumer.from);
        let mut session = Session { clients, consumer, node, id, client, in_hand: VecDeque::new() };
        let ended = session.work_until(next_move.min(stop)).await;
        clients.recorder.record(Event::Left { session: id });
        match ended {
            Err(error) => clients.disconnected(&consumer.name, &error).await,
            Ok(()) if consumer.abrupt => {}
            Ok(()) => drop(tokio::time::timeout(FAREWELL, session.take_leave()).await),
        }
    }
}

impl Session<'_> {
    async fn work_until(&mut self, leave: Duration) -> Result<(), ClientError> {
        let prefetch = self.consumer.prefetch.to_string();
        let headers = [("activemq.prefetchSize", &*prefetch), ("receipt", SUBSCRIBED)];
        self.client.subscribe("1", &self.consumer.from, AckMode::Individual, &headers);
        let mut free_since = Duration::ZERO;
        loop {
            let started = self.in_hand.front().map_or(FOREVER, |(.., arrived)| free_since.max(*arrived));
            let mut done = (started + self.consumer.work.0).min(FOREVER);
            while let Some(later) = self.consumer.stalled_until(done).filter(|_| done < FOREVER) {
                done = later;
            }
            tokio::select! {
                biased;
                () = self.clients.sleep_until(leave) => return Ok(()),
                () = self.clients.sleep_until(done) => {
                    let (message, frame, _) = self.in_hand.pop_front().expect("only a message in hand is ever done");
                    self.clients.recorder.record(Event::Acknowledging { session: self.id, message });
                    self.client.ack(&frame, &[("receipt", &message.to_string())]);
                    free_since = done;
                }
                frame = self.client.next_frame() => match frame? {
                    frame if frame.verb == Verb::Message => self.take(frame),
                    frame => self.note_receipt(&frame),
                },
            }
        }
    }

    /// Collects the receipts that are due. Messages that are still on their way are left unread.
    async fn take_leave(&mut self) {
        self.client.queue(Verb::Disconnect, &[("receipt", GONE)]);
        while let Ok(frame) = self.client.next_frame().await {
            match frame.header("receipt-id") {
                Some(GONE) => return,
                Some(_) => self.note_receipt(&frame),
                None => {}
            }
        }
    }

    fn take(&mut self, frame: Frame) {
        let mut record = self.clients.recorder.lock();
        let Some(message) = record.identify(frame.header(MessageKey::HEADER), self.node) else { return };
        let producer = &self.clients.plan.scenario.producers[message.producer];
        // As in `/queue/NAME`.
        let source = frame.header("destination").and_then(|header| header.splitn(3, '/').nth(2));
        let receipt = Receipt {
            id: frame.header("message-id").unwrap_or_default().to_owned(),
            redelivered: frame.header("redelivered") == Some("true"),
            intact: frame.body == body(message, producer.size.0),
            dead_letter: source != Some(producer.to.name()),
        };
        record.push(Event::Delivered { session: self.id, message, receipt });
        self.in_hand.push_back((message, frame, self.clients.now()));
    }

    fn note_receipt(&self, frame: &Frame) {
        let mut record = self.clients.recorder.lock();
        let receipt = frame.header("receipt-id");
        if receipt == Some(SUBSCRIBED) {
            record.push(Event::Subscribed { session: self.id });
        } else if let Some(message) = record.identify(receipt, self.node) {
            record.push(Event::Acknowledged { session: self.id, message });
        }
    }
}
