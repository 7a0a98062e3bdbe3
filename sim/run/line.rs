//! A client's connection, and what each receipt on it will mean.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::recorder::Recorder;
use crate::protocol::stomp::client::{Client, Frame, Headers, Verb};
use crate::sim::history::{Event, MessageKey};
use crate::sim::scenario::Producer;

/// The header in which a reply names its request.
pub(super) const REPLY_HEADER: &str = "sim-reply";

/// A client has one transaction open at a time, and always calls it this.
pub(super) const IN_TRANSACTION: (&str, &str) = ("transaction", "t");

pub(super) struct Line<'a> {
    pub(super) client: Client,
    recorder: &'a Recorder,
    awaited: BTreeMap<u64, Vec<Event>>,
    asked: u64,
}

impl<'a> Line<'a> {
    pub(super) fn new(client: Client, recorder: &'a Recorder) -> Self {
        Self { client, recorder, awaited: BTreeMap::new(), asked: 0 }
    }

    /// A value for the `receipt` header. The events are recorded when that receipt comes.
    pub(super) fn upon_receipt(&mut self, events: impl IntoIterator<Item = Event>) -> String {
        self.asked += 1;
        self.awaited.insert(self.asked, events.into_iter().collect());
        self.asked.to_string()
    }

    pub(super) fn receipts_awaited(&self) -> usize {
        self.awaited.len()
    }

    /// The messages that await their confirmation, by receipt, the oldest first.
    pub(super) fn unconfirmed(&self) -> impl Iterator<Item = Vec<MessageKey>> {
        let message = |event: &Event| if let Event::Confirmed { message } = event { Some(*message) } else { None };
        self.awaited.values().map(move |events| events.iter().filter_map(message).collect())
    }

    pub(super) fn note_receipt(&mut self, frame: &Frame) {
        let events = frame.header("receipt-id").and_then(|id| self.awaited.remove(&id.parse().ok()?));
        let unasked = || vec![Event::Broke { cause: "a client got a receipt that it was not waiting for".to_owned() }];
        events.unwrap_or_else(unasked).into_iter().for_each(|event| self.recorder.record(event));
    }

    /// Outside a transaction, the message asks for a receipt.
    pub(super) fn send(&mut self, producer: &Producer, message: MessageKey, staged: bool, more: Headers<'_>) {
        let addresses: Vec<_> = producer.addresses().map(ToString::to_string).collect();
        let (to, key, persistent) = (addresses.join(","), message.to_string(), producer.persistent.to_string());
        let priority = producer.priority_of(message.number).to_string();
        let receipt = (!staged).then(|| self.upon_receipt([Event::Confirmed { message }]));
        let mut headers = vec![
            ("destination", &*to),
            (MessageKey::HEADER, &key),
            ("persistent", &persistent),
            ("priority", &priority),
        ];
        headers.push(receipt.as_deref().map_or(IN_TRANSACTION, |receipt| ("receipt", receipt)));
        headers.extend(producer.group_of(message.number).map(|group| ("JMSXGroupID", group)));
        headers.extend(producer.properties_of(message.number).chain(more.iter().copied()));
        self.client.send_as_addressed(&headers, &body(message, producer.size.0));
    }

    /// Commits or rolls back the open transaction.
    pub(super) fn end_transaction(&mut self, verb: Verb, upon_receipt: impl IntoIterator<Item = Event>) {
        let receipt = self.upon_receipt(upon_receipt);
        self.client.queue(verb, &[IN_TRANSACTION, ("receipt", &receipt)]);
    }
}

/// Differs from message to message, and from place to place within one, so that any mix-up shows.
pub(super) fn body(message: MessageKey, size: u64) -> Bytes {
    let stamp = (message.producer as u64) << 32 | u64::from(message.number);
    let mut body = vec![0; size as usize];
    for (place, word) in (0_u64..).zip(body.chunks_mut(8)) {
        word.copy_from_slice(&(stamp ^ (place << 40)).to_le_bytes()[..word.len()]);
    }
    body.into()
}
