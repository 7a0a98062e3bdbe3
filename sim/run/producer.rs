//! A simulated producer. It never resends, so a message that it got no receipt for may or may not arrive.

use std::time::Duration;

use super::clients::{Clients, FAREWELL, body};
use crate::identity::NodeName;
use crate::protocol::stomp::client::{Client, ClientError};
use crate::sim::history::{Event, MessageKey};
use crate::sim::scenario::{Producer, whereabouts};
use crate::sim::world::EPOCH;
use crate::time::millis;

struct Run<'a> {
    clients: &'a Clients,
    producer: &'a Producer,
    /// The last message sent.
    last: MessageKey,
    due: Duration,
}

/// Returns once every message has been sent, and has been confirmed or lost its connection.
pub(super) async fn produce(clients: &Clients, index: usize) {
    let producer = &*clients.plan.scenario.producers[index];
    let mut run = Run { clients, producer, last: MessageKey { producer: index, number: 0 }, due: producer.start.0 };
    clients.sleep_until(producer.start.0).await;
    while run.last.number < producer.count {
        let (node, leave) = whereabouts(&producer.node, &producer.moves, clients.now());
        if let Some(mut client) = clients.connect(node).await
            && let Err(error) = run.visit(&mut client, node, leave).await
        {
            clients.disconnected(&producer.name, &error).await;
        }
    }
}

impl Run<'_> {
    async fn visit(&mut self, client: &mut Client, node: &NodeName, leave: Duration) -> Result<(), ClientError> {
        let mut unconfirmed = 0;
        loop {
            let has_more = self.last.number < self.producer.count && self.clients.now() < leave;
            if !has_more && unconfirmed == 0 {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = self.clients.sleep_until(self.due.min(leave)), if has_more && unconfirmed < self.producer.window => {
                    if self.clients.now() < leave {
                        self.send(client, node);
                        unconfirmed += 1;
                    }
                }
                frame = client.next_frame() => {
                    let mut record = self.clients.recorder.lock();
                    if let Some(message) = record.identify(frame?.header("receipt-id"), node) {
                        record.push(Event::Confirmed { message });
                        unconfirmed -= 1;
                    }
                }
                () = self.clients.sleep_until(leave + FAREWELL) => return Ok(()),
            }
        }
    }

    fn send(&mut self, client: &mut Client, node: &NodeName) {
        self.last.number += 1;
        self.due = self.clients.now() + self.producer.every.0;
        self.clients.recorder.record(Event::Sent { message: self.last, node: node.clone() });
        let (key, persistent) = (self.last.to_string(), self.producer.persistent.to_string());
        let expires = self.producer.lifetime.map(|lifetime| {
            let (now, scenario) = (self.clients.now(), &self.clients.plan.scenario);
            millis(EPOCH + now + lifetime.0).saturating_add_signed(scenario.skew(node, now)).to_string()
        });
        let mut headers = vec![(MessageKey::HEADER, &*key), ("receipt", &key), ("persistent", &persistent)];
        headers.extend(expires.as_deref().map(|time| ("expires", time)));
        client.send(&self.producer.to, &headers, &body(self.last, self.producer.size.0));
    }
}
