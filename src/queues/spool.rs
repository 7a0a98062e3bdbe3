//! Moves non-persistent messages to the store while nobody takes them, so that they do not fill the memory.
//!
//! They stay non-persistent. One that is taken leaves the store at once, and a restart drops the rest.

use std::time::Duration;

use super::{Cause, Entry, Queued, Queues, Resource};
use crate::store::{Op, Place, Position, QueueId};
use crate::time::Moment;

/// A queue keeps this much in memory, unless the node is short of it.
const KEPT_BYTES: u64 = 1 << 20;

/// When to try again if the store is busy, and if it is full.
const BUSY_RETRY: Duration = Duration::from_millis(5);
const FULL_RETRY: Duration = Duration::from_secs(1);

impl Queues {
    /// Does nothing while the queue takes little memory. Once the store is full too, producers wait.
    pub(crate) fn spool(&mut self, id: QueueId, now: Moment) {
        let destination = self[id].destination;
        let kept = KEPT_BYTES.min(self.memory_limit(destination) / 2);
        let pinned = self[destination].usage.pinned;
        if pinned == 0 || (pinned < kept && self.usage.pinned < self.limits.memory / 4) {
            return;
        }
        for position in self[id].backlog.unstored() {
            let cost = self[id].at(position).entry.cost;
            if !self.has_room(Resource::WriteBatch, cost) {
                return self.touch_at(destination, now + BUSY_RETRY);
            }
            let limits = [Resource::DestinationStore(destination), self.node_store(cost)];
            if limits.into_iter().any(|limit| !self.has_room(limit, cost)) || cost > self.room_for_copies() {
                return self.touch_at(destination, now + FULL_RETRY);
            }
            let (claim, Queued { entry, message, .. }) = self.take(id, position, now);
            self.remove(claim);
            self.declare(id, message.head.expires.is_some());
            self[id].backlog.insert_paged(&Entry { stored: true, ..entry });
            self.account(destination, |usage| (usage.depth, usage.stored) = (usage.depth + 1, usage.stored + cost));
            let places = smallvec::smallvec![Place { queue: id, position }];
            self.ledger.push(Op::Add { message, history: entry.history, places });
        }
    }

    /// Makes a spooled message that is being taken an ordinary non-persistent one again.
    pub(super) fn unspool(&mut self, id: QueueId, entry: &mut Entry) {
        let Entry { position, cost, .. } = *entry;
        entry.stored = false;
        self.account(self[id].destination, |usage| {
            (usage.stored, usage.pinned) = (usage.stored - cost, usage.pinned + cost)
        });
        self.ledger.push(Op::Remove { place: Place { queue: id, position } });
    }

    /// Drops those of a page's spooled messages that an earlier run left. That run may have delivered them.
    pub(super) fn drop_stale_spool(&mut self, id: QueueId, spooled: Vec<Position>, now: Moment) {
        for position in spooled {
            if self.repeats.was_recovered(id, position) && self[id].backlog.get(position).is_some() {
                self.bury(id, position, Cause::Unwanted, now);
            }
        }
    }
}
