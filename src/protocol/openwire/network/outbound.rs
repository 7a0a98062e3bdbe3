//! Converts a delivery to the message that the broker is sent.

use std::borrow::Cow;

use bytes::Bytes;
use smol_str::{SmolStr, format_smolstr};

use super::super::codec::commands::{self as wire};
use super::super::codec::values;
use super::super::outbound::Outbound;
use super::ids;
use super::peer::path_to_wire;
use super::stamp::{self, Stamp};
use super::terms::Terms;
use super::ways::{Choice, Ways};
use crate::broker::api::Delivery;
use crate::message::{BROKER_TYPE, Head, Value};
use crate::protocol::adapter::is_hidden;

/// A queue's message that has entered a mesh this often is marked so that the broker does not send it back. Otherwise
/// one that no consumer selects could go to and fro for ever.
const MAX_ENTRIES: u32 = 8;

/// Whether the broker may have seen a queue's message under its own id, and would take it for a resend.
fn needs_new_id(head: &Head, stamp: &Stamp, broker: &str) -> bool {
    let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
    let was_moved = head.died_in().is_some() || original.is_some_and(|name| !name.kind().is_any_topic());
    was_moved || stamp.entries > 1 || stamp.marks.contains(&stamp::mark(broker))
}

/// `None` if this bridge need not send it. `own_id` is the node's id as a broker.
pub(super) fn convert<'a>(
    (terms, ways, own_id): (&Terms, &Ways, &SmolStr),
    outbound: &mut Outbound,
    delivery: &'a Delivery,
) -> Option<(wire::Message, Cow<'a, Bytes>)> {
    let head = &delivery.message.head;
    let (stamp, mut is_flagged) = (Stamp::of(head), delivery.redeliveries > 0);
    let is_topic = head.destination.kind().is_any_topic();
    let (is_renamed, mut path) = (!is_topic && needs_new_id(head, &stamp, &terms.name().broker), Vec::new());
    if is_topic {
        terms.message_ttl.allows(stamp.path.len()).then_some(())?;
        if !head.destination.kind().is_temporary() {
            match ways.choose(terms.name(), head, &stamp) {
                Choice::Skip => return None,
                Choice::Send { avoid } => path = avoid,
                Choice::SendFlagged => is_flagged = true,
            }
        }
    }
    // A message that keeps its id must not reach the broker that it came from, which would drop it.
    if !is_renamed {
        path.extend(stamp.path);
    }
    // A queue's message usually goes without the node's id, so that it can follow its consumer back to the mesh.
    if is_topic
        || stamp.entries >= MAX_ENTRIES
        || terms.static_destinations.iter().any(|it| it.draws(&head.destination))
    {
        path.push(own_id.clone());
    }

    let (mut message, body) = outbound.message(delivery);
    let fields = &mut message.fields;
    fields.id = Some(if is_renamed { ids::derived(head, stamp.entries) } else { ids::plain(&head.id) });
    if is_renamed {
        let mut properties = Vec::from_iter(head.properties.iter().filter(|(name, _)| !is_hidden(name)).cloned());
        properties.push((ids::ORIGINAL_ID.into(), Value::String(format_smolstr!("{}", head.id))));
        fields.properties = Some(values::write_map(&properties));
    }
    // The queues' copies cross by themselves. The broker makes none of a message that has the type of its own.
    if terms.queues_cross(&head.destination) == Some(true) {
        is_flagged |= *fields.jms_type.get_or_insert(SmolStr::new_static(BROKER_TYPE)) != BROKER_TYPE;
    }
    // A higher count, which the bridge's own reconnects may have caused, would make a Java client dead-letter it.
    (fields.redeliveries, fields.first_of_group) = (is_flagged.into(), false);
    fields.broker_path = path_to_wire(&path);
    Some((message, body))
}
