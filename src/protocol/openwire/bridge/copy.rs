//! What the target is sent for a message of the source: the same bytes, less what the source noted for itself.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::super::codec::commands::{Destination, Message, MessageFields, MessageId, ProducerId};
use super::super::codec::{Malformed, values};
use super::super::names;

/// A message in a queue is due. With these, the target would schedule it again, and repeat it.
const SCHEDULING: &str = "AMQ_SCHEDULED_";

/// What tells a message from the others at its source, and is the same each time that it is delivered.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    producer: Option<Arc<ProducerId>>,
    sequence: i64,
    times: (i64, i64),
    places: (Option<Arc<Destination>>, Option<Arc<Destination>>),
}

impl Fingerprint {
    pub(super) fn of(fields: &MessageFields, id: &MessageId) -> Self {
        Self {
            producer: id.producer.clone(),
            sequence: id.sequence,
            times: (fields.timestamp, fields.broker_in_time),
            places: (fields.destination.clone(), fields.original_destination.clone()),
        }
    }
}

/// The id as applications see it.
pub(super) fn jms_id(id: &MessageId) -> SmolStr {
    let producer = || id.producer.as_deref().map(names::producer_name).unwrap_or_default();
    id.text_view.clone().unwrap_or_else(|| format_smolstr!("{}:{}", producer(), id.sequence))
}

/// The target takes the copy for message `sequence` of `series`, and shows applications the original's id. Under
/// that id itself, ActiveMQ would drop a message that it once held, as a duplicate.
pub(super) fn copy(
    Message { kind, fields }: Message,
    original: &MessageId,
    series: &Arc<ProducerId>,
    sequence: i64,
) -> Result<Message, Malformed> {
    let id =
        MessageId { text_view: Some(jms_id(original)), producer: Some(series.clone()), sequence, broker_sequence: 0 };
    let fields = MessageFields {
        id: Some(id),
        properties: fields.properties.map(unscheduled).transpose()?,
        received_by_bridge: true,
        transaction: None,
        original_transaction: None,
        target_consumer: None,
        broker_path: None,
        cluster: None,
        first_of_group: false,
        // A count that the bridge's own reconnects have raised would make a Java client dead-letter the message.
        redeliveries: fields.redeliveries.min(1),
        ..fields
    };
    Ok(Message { kind, fields })
}

fn unscheduled(properties: Vec<u8>) -> Result<Vec<u8>, Malformed> {
    if memchr::memmem::find(&properties, SCHEDULING.as_bytes()).is_none() {
        return Ok(properties);
    }
    let mut properties = values::read_map(&properties)?;
    properties.retain(|(name, _)| !name.starts_with(SCHEDULING));
    Ok(values::write_map(&properties))
}
