//! What the mesh's [planted faults](crate::planted) do, where that takes more than a line.

use super::Mesh;
use super::forward::Offer;
use super::lanes::{Claims, Fate};
use crate::message::Kind;
use crate::queues::{Cause, DestinationId, Queues};
use crate::store::QueueId;
use crate::time::{Moment, Now, Timestamp};

fn destinations(queues: &Queues, kind: Kind) -> Vec<DestinationId> {
    queues.destinations().filter(|(_, state)| state.name.kind() == kind).map(|(id, _)| id).collect()
}

fn outboxes(queues: &Queues, kind: Kind) -> Vec<QueueId> {
    destinations(queues, kind).into_iter().flat_map(|id| queues[id].outboxes.values().copied()).collect()
}

pub(super) fn drop_topic_copies(queues: &mut Queues) {
    for outbox in outboxes(queues, Kind::Topic) {
        queues.purge(outbox, Cause::Unwanted);
    }
}

/// Spares a queue that has persistent messages too, whose loss any rule would notice.
pub(super) fn purge_non_persistent(queues: &mut Queues) {
    for id in destinations(queues, Kind::Queue) {
        if queues[id].usage.stored == 0 {
            queues.purge_destination(id, Cause::Unwanted);
        }
    }
}

pub(super) fn purge_durables(queues: &mut Queues) {
    for id in destinations(queues, Kind::Subscription) {
        queues.purge_destination(id, Cause::Unwanted);
    }
}

pub(super) fn reorder_outboxes(queues: &mut Queues) {
    for outbox in [Kind::Queue, Kind::Topic].map(|kind| outboxes(queues, kind)).concat() {
        let moment = queues[outbox].last_used();
        // No message has expired at the start of time.
        let now = Now { moment, wall: Timestamp::default() };
        if let Some((claim, queued)) = queues.take_first(outbox, now) {
            queues.insert(queued.message, &[outbox], queued.entry.history, queued.travel, moment);
            queues.remove(claim);
        }
    }
}

pub(super) fn close_links(mesh: &mut Mesh, queues: &mut Queues, now: Moment) {
    if now.0 % 20_000 >= 19_500 {
        for id in Vec::from_iter(mesh.connections.keys().copied()) {
            mesh.close(id, queues);
        }
    }
}

pub(super) fn delays_copies(offer: Offer<'_>, kind: Kind) -> bool {
    kind == Kind::Topic && offer.rivals.has_local() && offer.now.moment.0 % 10_000 >= 1_000
}

pub(super) fn is_resent(fate: &Fate<'_>, claims: &Claims, queues: &Queues) -> bool {
    let destination = queues[claims[0].queue].destination;
    matches!(fate, Fate::Marked { exact: false, .. }) && queues[destination].name.kind() == Kind::Topic
}
