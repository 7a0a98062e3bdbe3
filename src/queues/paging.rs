//! Which stored messages are also kept in memory.

use std::time::Duration;

use super::backlog::Backlog;
use super::{QueueId, Queues};
use crate::ledger::Read;
use crate::store::{Loaded, Position};
use crate::time::Moment;

/// More than this in memory speeds up no consumer.
const MAX_CACHED_BYTES: u64 = 8 << 20;
const PAGE_BYTES: u64 = 1 << 20;
/// The page that is read even with no room for it, so that every queue can move.
const SMALL_PAGE_BYTES: u64 = 16 << 10;
/// A backlog from which nothing is taken for this long gives its memory back.
const IDLE: Duration = Duration::from_secs(5);

impl Queues {
    fn node_cache_room(&self, freed: u64) -> u64 {
        let share = (self.limits.memory / 4).saturating_sub(self.usage.cached - freed);
        share.min(self.limits.memory.saturating_sub(self.usage.memory() - freed))
    }

    /// The room that there would be with `freed` of the queue's cache paged out.
    fn cache_room(&self, id: QueueId, freed: u64) -> u64 {
        let queue = &self[id];
        let own = self.memory_limit(queue.destination).saturating_sub(self[queue.destination].usage.memory() - freed);
        own.min(MAX_CACHED_BYTES.saturating_sub(queue.backlog.cached() - freed)).min(self.node_cache_room(freed))
    }

    fn is_crowded(&self, id: QueueId) -> bool {
        self.cache_room(id, 0) < SMALL_PAGE_BYTES
    }

    /// Whether a new stored message stays in memory. Behind paged-out ones it would only be in the way.
    pub(super) fn may_cache(&self, id: QueueId, cost: u64) -> bool {
        let backlog = &self[id].backlog;
        !backlog.has_paged()
            && cost <= if backlog.is_empty() { self.node_cache_room(0) } else { self.cache_room(id, 0) }
    }

    /// Changes a backlog, and accounts for what that does to its cache.
    pub(super) fn edit_backlog<R>(&mut self, id: QueueId, edit: impl FnOnce(&mut Backlog) -> R) -> R {
        let queue = &mut self[id];
        let (destination, before) = (queue.destination, queue.backlog.cached());
        let result = edit(&mut queue.backlog);
        let after = queue.backlog.cached();
        if after != before {
            self.account(destination, |usage| usage.cached = usage.cached + after - before);
        }
        result
    }

    pub(super) fn request_page(&mut self, id: QueueId, from: Position) {
        if !self[id].backlog.begin_load() {
            return;
        }
        let freed = if self.is_crowded(id) { self[id].backlog.cached() } else { 0 };
        let budget = self.cache_room(id, freed).clamp(SMALL_PAGE_BYTES, PAGE_BYTES);
        self.ledger.read(Read { queue: id, from, budget });
    }

    pub(crate) fn page_loaded(&mut self, id: QueueId, page: Vec<Loaded>, now: Moment) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.last_used = now;
            let destination = queue.destination;
            // No sooner, or one taker's request would throw out the page that another has not seen yet.
            if self.is_crowded(id) {
                self.edit_backlog(id, Backlog::evict);
            }
            self.edit_backlog(id, |backlog| backlog.finish_load(page));
            self.touch(destination);
        }
    }

    pub(super) fn evict_idle(&mut self, now: Moment) {
        let idle = self.queues.iter().filter(|(_, queue)| queue.backlog.cached() > 0 && now - queue.last_used >= IDLE);
        for id in idle.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.edit_backlog(id, Backlog::evict);
        }
    }
}
