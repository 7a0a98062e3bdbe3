//! The id that a message has on an ActiveMQ broker.
//!
//! OpenWire lets a message show one id and be stored under another. The node does not use that, because the broker's
//! STOMP clients cannot acknowledge such a message.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::super::codec::commands::{self as wire, ProducerId};
use super::super::names;
use super::super::producers::MAX_ID_BYTES;
use super::stamp;
use crate::message::{Head, MessageId, Value};

/// The property that has the id of a message that got a [`derived`] one.
pub(super) const ORIGINAL_ID: &str = "ferrymqOriginalId";

/// Starts a derived id. The number of the message's entries into a mesh follows.
const DERIVED_PREFIX: &str = "ID:ferrymq-entries-";

/// The session and the number of a producer that has none, such as a node's STOMP client.
const UNNUMBERED: i64 = -2;

fn wire_id(producer: ProducerId, sequence: u64) -> wire::MessageId {
    wire::MessageId { producer: Some(Arc::new(producer)), sequence: sequence as i64, ..wire::MessageId::default() }
}

fn unnumbered(name: SmolStr) -> ProducerId {
    ProducerId { connection: Some(name), session: UNNUMBERED, value: UNNUMBERED }
}

pub(super) fn plain(id: &MessageId) -> wire::MessageId {
    wire_id(names::producer_id(&id.producer).unwrap_or_else(|| unnumbered(id.producer.clone())), id.sequence)
}

/// An id that is new to the broker, which drops a message whose id it has seen in that queue. It is the same for each
/// delivery of one message, so the broker still drops a resend.
pub(super) fn derived(head: &Head, entries: u32) -> wire::MessageId {
    let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
    // Two subscribers' dead letters differ only in their properties.
    let details = original.map(|name| format!("{name}{:?}", head.properties)).unwrap_or_default();
    let hash = stamp::hash(&format!("{}{details}", head.id.producer));
    wire_id(unnumbered(format_smolstr!("{DERIVED_PREFIX}{entries}-{hash:016x}")), head.id.sequence)
}

/// Gives a message that returns from a broker the id that it had in the mesh. `producer` is that of its id there.
/// Returns how often it has entered a mesh before.
pub(super) fn restore(head: &mut Head, producer: &ProducerId) -> u32 {
    let Some(name) = producer.connection.as_ref().filter(|_| producer.session == UNNUMBERED) else { return 0 };
    head.id.producer = name.clone();
    let Some(derived) = name.strip_prefix(DERIVED_PREFIX) else { return 0 };
    if let Some(Value::String(original)) = head.property(ORIGINAL_ID)
        && let Some(original) = MessageId::parse(original).filter(|id| id.producer.len() <= MAX_ID_BYTES)
    {
        head.id = original;
    }
    head.properties.retain(|(name, _)| name != ORIGINAL_ID);
    derived.split('-').next().and_then(|entries| entries.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;

    #[test]
    fn a_message_gets_its_id_back_when_it_returns() {
        for producer in ["ID:host-1:1:2:3", "ID:54fd83cc52a2d56e"] {
            let mut sent = Message::sample("queue://a", 7, b"").head;
            sent.id.producer = producer.into();
            for (id, entries) in [(plain(&sent.id), 0), (derived(&sent, 3), 3)] {
                let (producer, mut head) = (id.producer.unwrap(), sent.clone());
                head.id.producer = names::producer_name(&producer);
                if entries > 0 {
                    head.set_property(ORIGINAL_ID, Value::String(sent.id.to_string().into()));
                }
                assert_eq!((restore(&mut head, &producer), head), (entries, sent.clone()));
            }
        }
    }
}
