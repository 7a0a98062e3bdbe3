//! How far each taker has looked through a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::backlog::Taker;
use super::positions::{Positions, band_start};
use crate::store::Position;

#[derive(Default)]
pub(super) struct Cursors {
    /// Only for takers that have turned something down. Every waiting message in a taker's set is not for it.
    passed: BTreeMap<Taker, Positions>,
    /// Those that have passed a message only because another had the right to it.
    provisional: BTreeSet<Taker>,
    /// Covers all the sets, so that a new message needs no look at each.
    reach: Positions,
}

impl Cursors {
    pub(super) fn is_empty(&self) -> bool {
        self.passed.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.passed.values().map(Positions::memory_bytes).sum()
    }

    /// The first stretch at or after `from` that the taker has not passed.
    #[inline]
    pub(super) fn gap_from(&self, taker: &Taker, from: Position) -> Range<Position> {
        self.passed.get(taker).map_or(from..Position::MAX, |passed| passed.gap_from(from))
    }

    pub(super) fn pass(&mut self, taker: &Taker, run: Range<Position>, provisional: bool) {
        if !self.passed.contains_key(taker) {
            self.passed.insert(taker.clone(), Positions::default());
        }
        if provisional {
            self.provisional.insert(taker.clone());
        }
        self.extend(taker, run);
    }

    /// [`Self::pass`] for messages that the bins keep from the taker anyway. It only keeps a cursor in one piece.
    pub(super) fn extend(&mut self, taker: &Taker, run: Range<Position>) {
        if let Some(passed) = self.passed.get_mut(taker) {
            self.reach.insert(band_start(run.start)..run.end);
            passed.insert(run);
        }
    }

    /// Has every taker look at this position again.
    #[inline]
    pub(super) fn unpass(&mut self, position: Position) {
        if !self.passed.is_empty() && self.reach.contains(position) {
            for passed in self.passed.values_mut() {
                passed.remove(position);
            }
        }
    }

    pub(super) fn forget(&mut self, taker: &Taker) {
        self.passed.remove(taker);
        self.provisional.remove(taker);
        self.reset_if_unused();
    }

    pub(super) fn forget_all(&mut self, mut gone: impl FnMut(&Taker) -> bool) {
        for (taker, _) in self.passed.extract_if(.., |taker, _| gone(taker)) {
            self.provisional.remove(&taker);
        }
        self.reset_if_unused();
    }

    /// Returns whether there were any.
    pub(super) fn forget_provisional(&mut self) -> bool {
        let any = !self.provisional.is_empty();
        while let Some(taker) = self.provisional.pop_first() {
            self.forget(&taker);
        }
        any
    }

    fn reset_if_unused(&mut self) {
        if self.passed.is_empty() {
            *self = Self::default();
        }
    }
}
