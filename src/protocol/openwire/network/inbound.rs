//! Converts a message that the broker forwards.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::super::codec::commands as wire;
use super::super::exception::{Class, Failure, required};
use super::super::names;
use super::super::producers::Producers;
use super::adverts::Adverts;
use super::ids;
use super::peer::path_from_wire;
use super::stamp::{self, Stamp};
use super::terms::Terms;
use super::ways::Ways;
use crate::broker::api::{Action, Bridged, SendOptions};
use crate::message::Resend;

/// A forwarded message is already due. With these properties, the node would schedule and repeat it again.
const SCHEDULING: &str = "AMQ_SCHEDULED_";

/// The send for a message. `None` if the mesh does not need it.
pub(super) fn convert(
    (terms, adverts, ways): (&Terms, &Adverts, &Ways),
    producers: &mut Producers,
    message: &mut wire::Message,
    max_body_bytes: usize,
) -> Result<Option<Action>, Failure> {
    let fields = &mut message.fields;
    let id = required(fields.id.as_ref(), "message id")?;
    let producer = required(id.producer.clone(), "producer id")?;
    let real_id = format!("{}:{}", names::producer_name(&producer), id.sequence);
    let (path, redelivered) = (path_from_wire(fields.broker_path.as_deref()), fields.redeliveries > 0);
    let arrived = fields.broker_in_time;
    fields.received_by_bridge = true;
    let (mut message, _) = producers.message(message, Resend::Unknown, max_body_bytes)?;
    let head = &mut Arc::make_mut(&mut message).head;
    head.properties.retain(|(name, _)| !name.starts_with(SCHEDULING));
    // One that has passed several brokers may have left the mesh before, under its own id.
    let entries = ids::restore(head, &producer).saturating_add(1).max(if path.len() > 1 { 2 } else { 1 });
    let settings = &terms.settings;
    let is_barred = !settings.receives || !settings.filter.allows(&head.destination);

    let (arrival, stamp) = if head.destination.kind().is_any_topic() {
        if is_barred || path.iter().any(|id| terms.mesh.is_own_id(id)) {
            return Ok(None);
        }
        // It may come once for each subscription that the broker has made for the mesh, and through other brokers.
        head.resend = Resend::ById;
        (real_id, ways.stamp(adverts, head, path))
    } else if is_barred && settings.dialled.is_some() {
        return Err(Class::Security.because(format_args!("the link does not let {} cross", head.destination)));
    } else {
        let (marks, path) = (vec![stamp::mark(&terms.name().broker)], vec![terms.settings.broker_id.clone()]);
        (format!("{real_id}@{arrived}"), Stamp { marks, entries, path, served: Vec::new() })
    };
    stamp.put_on(head);
    let arrival = NonZeroU64::new(stamp::hash(&arrival)).expect("a hash is never zero");
    let is_copied = terms.queues_cross(&head.destination) == Some(true);
    let bridged = Some(Bridged { arrival, redelivered, is_copied });
    Ok(Some(Action::Send(message, SendOptions { declared_temporaries: true, bridged, ..SendOptions::default() })))
}
