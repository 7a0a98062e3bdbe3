//! Decides which destinations the engine services next: a ready list, and one timer for each destination.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use crate::base::slab::{Slab, SlabId, SlabKey};
use crate::base::time::Monotonic;

/// Names a destination for as long as this node has it open. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DestinationId(pub(crate) SlabId);

impl SlabKey for DestinationId {
    fn id(self) -> SlabId {
        self.0
    }
}

#[derive(Default)]
struct Slot {
    /// The destination is on the ready list.
    ready: bool,
    timer: Option<Monotonic>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    /// One for each open destination.
    slots: Slab<DestinationId, Slot>,
    /// This and `timers` may name destinations that have been closed since. Those entries are skipped.
    ready: VecDeque<DestinationId>,
    timers: BTreeSet<(Monotonic, DestinationId)>,
    serviced: u64,
}

impl Scheduler {
    pub(crate) fn register(&mut self, id: DestinationId) {
        self.slots.insert(id, Slot::default());
    }

    pub(crate) fn unregister(&mut self, id: DestinationId) {
        self.slots.remove(&id);
    }

    /// Puts a destination on the ready list, because one of its messages may be able to move.
    pub(crate) fn wake(&mut self, id: DestinationId) {
        if self.slots.get_mut(&id).is_some_and(|slot| !mem::replace(&mut slot.ready, true)) {
            self.ready.push_back(id);
        }
    }

    pub(crate) fn wake_all(&mut self) {
        for (id, slot) in self.slots.iter_mut() {
            if !mem::replace(&mut slot.ready, true) {
                self.ready.push_back(id);
            }
        }
    }

    /// Wakes a destination at `due`. Only its earliest timer is kept, so a caller that still waits when the
    /// destination is serviced must set its timer again.
    pub(crate) fn wake_at(&mut self, id: DestinationId, due: Monotonic) {
        let slot = self.slots.get_mut(&id).expect("only an open destination gets a timer");
        if slot.timer.is_none_or(|timer| due < timer) {
            if let Some(later) = slot.timer.replace(due) {
                self.timers.remove(&(later, id));
            }
            self.timers.insert((due, id));
        }
    }

    pub(crate) fn fire_timers(&mut self, now: Monotonic) {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.timer = None;
            }
            self.wake(id);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Monotonic> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// The next destination to service.
    pub(crate) fn pop_ready(&mut self) -> Option<DestinationId> {
        while let Some(id) = self.ready.pop_front() {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.ready = false;
                self.serviced += 1;
                return Some(id);
            }
        }
        None
    }

    /// How many destinations [`Self::pop_ready`] has returned so far.
    pub(crate) fn serviced(&self) -> u64 {
        self.serviced
    }

    pub(crate) fn shrink(&mut self) {
        self.slots.shrink();
    }

    /// Panics unless the ready list and the timers agree with the slots.
    pub(crate) fn check(&self) {
        let listed = self.ready.iter().filter(|id| self.slots.contains_key(*id)).count();
        assert_eq!(listed, self.slots.values().filter(|slot| slot.ready).count(), "ready destinations");
        for (id, slot) in self.slots.iter() {
            assert!(slot.timer.is_none_or(|due| self.timers.contains(&(due, id))), "{id:?} has lost its timer");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [DestinationId; 3] =
        [DestinationId(SlabId::at(1)), DestinationId(SlabId::at(2)), DestinationId(SlabId::at(3))];

    fn scheduler() -> Scheduler {
        let mut scheduler = Scheduler::default();
        for id in IDS {
            scheduler.register(id);
        }
        scheduler
    }

    #[test]
    fn a_destination_is_listed_once_and_skipped_if_it_has_been_closed() {
        let (mut scheduler, [a, b, c]) = (scheduler(), IDS);
        for id in [c, a, c, b] {
            scheduler.wake(id);
        }
        scheduler.unregister(a);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| scheduler.pop_ready())), [c, b]);
    }

    #[test]
    fn only_the_earliest_timer_of_a_destination_fires() {
        let (mut scheduler, [a, ..]) = (scheduler(), IDS);
        for due in [20, 10, 30] {
            scheduler.wake_at(a, Monotonic(due));
        }
        scheduler.fire_timers(Monotonic(9));
        assert_eq!((scheduler.pop_ready(), scheduler.deadline()), (None, Some(Monotonic(10))));
        scheduler.fire_timers(Monotonic(10));
        assert_eq!((scheduler.pop_ready(), scheduler.deadline()), (Some(a), None));
    }
}
