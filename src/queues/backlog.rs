//! The messages that wait in one queue, in memory or paged out, and how far each taker has looked through them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Target;
use super::entry::{Entry, Queued, Travel};
use super::positions::{Positions, band_start};
use super::resident::Resident;
use crate::store::{Loaded, Position};

/// How many unwanted messages one search passes before it lets other work run.
const SCAN_STEP: usize = 1024;

/// Whoever looks through a backlog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Taker {
    /// Takes whatever is first, so it needs no cursor.
    First,
    Consumer(u64),
    Remote(Target),
    Sweep,
    /// Drops the non-persistent copies for a node that is out of reach.
    Discard,
    /// An operator's.
    Errand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Take,
    /// This taker will never want the message.
    Never,
    /// Another taker has the right to it, until consumers change.
    NotNow,
}

#[derive(Debug, PartialEq)]
pub(super) enum Search {
    Found(Position),
    /// The next message to look at is paged out.
    Load(Position),
    Paused,
    Nothing,
}

#[derive(Default)]
struct Cursor {
    /// Every waiting message in here has been turned down.
    passed: Positions,
    provisional: bool,
}

#[derive(Default)]
pub(super) struct Backlog {
    resident: Resident,
    paged: Positions,
    /// Only for takers that have turned something down.
    cursors: BTreeMap<Taker, Cursor>,
    /// Set while a page is being read, to what was paged out since: the page's copy of those may be stale.
    loading: Option<Positions>,
    /// The cost of the resident messages that the store has too.
    cached: u64,
    /// The cost of all the messages.
    cost: u64,
    count: u64,
}

impl Backlog {
    pub(super) fn recovered(paged: Positions, cost: u64, count: u64) -> Self {
        Self { paged, cost, count, ..Self::default() }
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn first(&self) -> Option<Position> {
        let resident = self.resident.first_in(0..Position::MAX).map(|queued| queued.entry.position);
        resident.into_iter().chain(self.paged.first_from(0)).min()
    }

    pub(super) fn last_before(&self, end: Position) -> Option<Position> {
        self.resident.last_before(end).max(self.paged.last_before(end))
    }

    pub(super) fn holds(&self, position: Position) -> bool {
        self.resident.get(position).is_some() || self.paged.contains(position)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.resident.is_empty() && self.paged.is_empty()
    }

    pub(super) fn has_paged(&self) -> bool {
        !self.paged.is_empty()
    }

    pub(super) fn is_paged(&self, position: Position) -> bool {
        self.paged.contains(position)
    }

    pub(super) fn position_bytes(&self) -> u64 {
        self.paged.memory_bytes()
    }

    pub(super) fn cached(&self) -> u64 {
        self.cached
    }

    pub(super) fn cost(&self) -> u64 {
        self.cost
    }

    pub(super) fn get(&self, position: Position) -> Option<&Queued> {
        self.resident.get(position)
    }

    #[inline]
    pub(super) fn insert(&mut self, queued: Queued) {
        self.note_arrival(&queued.entry);
        self.keep(queued);
    }

    pub(super) fn insert_paged(&mut self, entry: &Entry) {
        self.note_arrival(entry);
        self.page_out(entry.position);
    }

    #[inline]
    fn note_arrival(&mut self, entry: &Entry) {
        self.cost += entry.cost;
        self.count += 1;
        if !self.cursors.is_empty() {
            self.cursors.values_mut().for_each(|cursor| _ = cursor.passed.remove(entry.position));
        }
    }

    #[inline]
    fn keep(&mut self, queued: Queued) {
        if queued.entry.stored {
            self.cached += queued.entry.cost;
        }
        self.resident.insert(queued);
    }

    fn page_out(&mut self, position: Position) {
        self.paged.insert(position..position + 1);
        if let Some(since) = &mut self.loading {
            since.insert(position..position + 1);
        }
    }

    #[inline]
    pub(super) fn take(&mut self, position: Position) -> Option<Queued> {
        let queued = self.resident.remove(position)?;
        self.cost = self.cost.saturating_sub(queued.entry.cost);
        self.count -= 1;
        if queued.entry.stored {
            self.cached -= queued.entry.cost;
        }
        Some(queued)
    }

    /// Takes a message out without reading it.
    pub(super) fn take_paged(&mut self, entry: &Entry) -> bool {
        let found = self.paged.remove(entry.position);
        if found {
            self.cost = self.cost.saturating_sub(entry.cost);
            self.count -= 1;
        }
        found
    }

    /// Pages out whatever the store has.
    pub(super) fn evict(&mut self) {
        for position in self.resident.drop_stored() {
            self.page_out(position);
        }
        self.cached = 0;
    }

    pub(super) fn shrink(&mut self) {
        self.resident.shrink();
    }

    /// False if a page is being read already.
    pub(super) fn begin_load(&mut self) -> bool {
        let idle = self.loading.is_none();
        self.loading.get_or_insert_default();
        idle
    }

    pub(super) fn finish_load(&mut self, page: Vec<Loaded>) {
        let stale = self.loading.take().unwrap_or_default();
        for Loaded { position, history, message } in page {
            if !stale.contains(position) && self.paged.remove(position) {
                let entry = Entry { position, cost: message.cost(), stored: true, history };
                self.keep(Queued { entry, travel: Travel::default(), message: Arc::new(message) });
            }
        }
    }

    /// Finds the first message that `judge` wants, of those that `taker` has not turned down before.
    #[inline]
    pub(super) fn search(&mut self, taker: &Taker, mut judge: impl FnMut(&Queued) -> Verdict) -> Search {
        let mut from = 0;
        for _ in 0..SCAN_STEP {
            let gap = self.cursors.get(taker).map_or(from..Position::MAX, |cursor| cursor.passed.gap_from(from));
            let resident = self.resident.first_in(gap.clone()).map(|queued| (queued.entry.position, queued));
            let paged = self.paged.first_from(gap.start).filter(|position| gap.contains(position));
            let (passed, provisional) = match (resident, paged) {
                (resident, Some(paged)) if resident.is_none_or(|(position, _)| paged < position) => {
                    return Search::Load(paged);
                }
                (Some((position, queued)), _) => match judge(queued) {
                    Verdict::Take => return Search::Found(position),
                    verdict => (gap.start.max(band_start(position))..position + 1, verdict == Verdict::NotNow),
                },
                (None, _) if gap.end == Position::MAX => return Search::Nothing,
                // The end of a band stays open for new messages; a hole within one is closed.
                (None, _) if band_start(gap.start) != band_start(gap.end) => {
                    from = gap.end;
                    continue;
                }
                (None, _) => (gap, false),
            };
            from = passed.end;
            let cursor = self.cursors.entry(taker.clone()).or_default();
            cursor.passed.insert(passed);
            cursor.provisional |= provisional;
        }
        Search::Paused
    }

    pub(super) fn pass(&mut self, taker: &Taker, position: Position) {
        self.cursors.entry(taker.clone()).or_default().passed.insert(band_start(position)..position + 1);
    }

    pub(super) fn skip_to(&mut self, taker: &Taker, position: Position) {
        if position > 0 {
            self.cursors.entry(taker.clone()).or_default().passed.insert(0..position);
        }
    }

    pub(super) fn forget_takers(&mut self, mut gone: impl FnMut(&Taker) -> bool) {
        self.cursors.retain(|taker, _| !gone(taker));
    }

    /// Makes takers look again at what they left to others.
    pub(super) fn reconsider(&mut self) {
        self.cursors.retain(|_, cursor| !cursor.provisional);
    }
}

#[cfg(test)]
mod tests {
    use super::super::positions::Counter;
    use super::*;
    use crate::message::Message;
    use crate::store::History;

    const PICKY: Taker = Taker::Consumer(1);

    fn seek_red(backlog: &mut Backlog) -> (Search, usize) {
        let mut looked = 0;
        let search = backlog.search(&PICKY, |queued| {
            looked += 1;
            if queued.message.body == "red" { Verdict::Take } else { Verdict::Never }
        });
        (search, looked)
    }

    #[test]
    fn a_taker_looks_at_each_message_once_and_at_those_that_come_back() {
        let mut backlog = Backlog::default();
        for position in [0, 2, 3] {
            backlog.insert(Queued::sample(position, b"blue"));
        }
        assert_eq!(seek_red(&mut backlog), (Search::Nothing, 3));
        assert_eq!(seek_red(&mut backlog), (Search::Nothing, 0));
        backlog.insert(Queued::sample(1, b"red"));
        assert_eq!(seek_red(&mut backlog), (Search::Found(1), 1));
        backlog.take(1);
        assert_eq!(seek_red(&mut backlog), (Search::Nothing, 0));
    }

    #[test]
    fn a_new_urgent_message_is_found_before_what_was_passed() {
        let (mut backlog, mut counter) = (Backlog::default(), Counter::default());
        for priority in [9, 1] {
            backlog.insert(Queued::sample(counter.next(priority), b"blue"));
        }
        assert_eq!(seek_red(&mut backlog), (Search::Nothing, 2));
        let urgent = counter.next(9);
        backlog.insert(Queued::sample(urgent, b"red"));
        assert_eq!(seek_red(&mut backlog), (Search::Found(urgent), 1));
    }

    #[test]
    fn a_long_search_pauses() {
        let mut backlog = Backlog::default();
        for position in 0..=SCAN_STEP as u64 {
            backlog.insert(Queued::sample(position, b"blue"));
        }
        assert_eq!(seek_red(&mut backlog), (Search::Paused, SCAN_STEP));
        assert_eq!(seek_red(&mut backlog), (Search::Nothing, 1));
    }

    #[test]
    fn a_page_brings_back_only_what_was_paged_out_all_along() {
        let mut backlog = Backlog::default();
        backlog.insert_paged(&Queued::sample(0, b"red").entry);
        assert_eq!(seek_red(&mut backlog).0, Search::Load(0));
        assert!(backlog.begin_load() && !backlog.begin_load());
        backlog.insert_paged(&Queued::sample(1, b"red").entry);
        let loaded = |position| Loaded {
            position,
            history: History::default(),
            message: Message::sample("queue://q", position, b"red"),
        };
        backlog.finish_load(vec![loaded(0), loaded(1), loaded(2)]);
        assert!(backlog.get(0).is_some() && backlog.is_paged(1) && backlog.get(2).is_none());
    }
}
