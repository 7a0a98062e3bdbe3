//! The messages of a backlog that are in memory, in the order of their positions.
//!
//! Nearly all join at the end and leave from the front, which a deque does best. Whatever breaks that pattern moves
//! the messages before it into a tree, so each message moves once at most.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::entry::Queued;
use crate::store::Position;

/// A deque with no more room than this is left as it is.
const KEPT_CAPACITY: usize = 8;

#[derive(Default)]
pub(super) struct Resident {
    /// All of these come before all of `line`.
    ahead: BTreeMap<Position, Queued>,
    line: VecDeque<Queued>,
}

fn position_of(queued: &Queued) -> Position {
    queued.entry.position
}

impl Resident {
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.ahead.is_empty()
    }

    /// How many of `line` come before the position.
    #[inline]
    fn rank(&self, position: Position) -> usize {
        match self.line.front() {
            Some(first) if position_of(first) < position => self.line.partition_point(|it| position_of(it) < position),
            _ => 0,
        }
    }

    #[inline]
    pub(super) fn first_in(&self, range: Range<Position>) -> Option<&Queued> {
        if !self.ahead.is_empty()
            && let Some((_, queued)) = self.ahead.range(range.clone()).next()
        {
            return Some(queued);
        }
        self.line.get(self.rank(range.start)).filter(|queued| position_of(queued) < range.end)
    }

    pub(super) fn last_before(&self, end: Position) -> Option<Position> {
        let in_line = self.line.range(..self.rank(end)).next_back().map(position_of);
        in_line.or_else(|| self.ahead.range(..end).next_back().map(|(&position, _)| position))
    }

    pub(super) fn get(&self, position: Position) -> Option<&Queued> {
        let in_line = self.line.get(self.rank(position)).filter(|queued| position_of(queued) == position);
        in_line.or_else(|| self.ahead.get(&position))
    }

    /// Its position must be free.
    #[inline]
    pub(super) fn insert(&mut self, queued: Queued) {
        let position = position_of(&queued);
        let last = self.line.back().map(position_of).or_else(|| self.ahead.last_key_value().map(|(&last, _)| last));
        if last.is_none_or(|last| last < position) {
            self.line.push_back(queued);
        } else {
            self.clear_way_to(position);
            self.ahead.insert(position, queued);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, position: Position) -> Option<Queued> {
        if self.line.front().is_none_or(|first| position_of(first) != position) {
            self.clear_way_to(position);
        }
        self.line.pop_front_if(|first| position_of(first) == position).or_else(|| self.ahead.remove(&position))
    }

    fn clear_way_to(&mut self, position: Position) {
        let passed = self.line.drain(..self.rank(position));
        self.ahead.extend(passed.map(|queued| (position_of(&queued), queued)));
    }

    /// Drops the messages that the store has too, and names them.
    pub(super) fn drop_stored(&mut self) -> Vec<Position> {
        let all = self.ahead.values().chain(&self.line);
        let stored = all.filter(|queued| queued.entry.stored).map(position_of).collect();
        self.ahead.retain(|_, queued| !queued.entry.stored);
        self.line.retain(|queued| !queued.entry.stored);
        stored
    }

    /// Gives back the room that a burst took.
    pub(super) fn shrink(&mut self) {
        if self.line.capacity() > KEPT_CAPACITY.max(4 * self.line.len()) {
            self.line.shrink_to(2 * self.line.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_behaves_as_a_sorted_set(steps in prop::collection::vec((0..24u64, 0..3u8), 0..80)) {
            let (mut resident, mut plain) = (Resident::default(), BTreeSet::new());
            for (position, step) in steps {
                let position = if step == 2 { plain.last().map_or(0, |last| last + 1) } else { position };
                if step == 0 {
                    prop_assert_eq!(resident.remove(position).as_ref().map(position_of), plain.take(&position));
                } else if plain.insert(position) {
                    resident.insert(Queued::sample(position, b""));
                }
                prop_assert_eq!(resident.is_empty(), plain.is_empty());
                for at in 0..30 {
                    prop_assert_eq!(resident.get(at).map(position_of), plain.get(&at).copied());
                    prop_assert_eq!(resident.last_before(at), plain.range(..at).next_back().copied());
                    prop_assert_eq!(resident.first_in(at..at + 3).map(position_of), plain.range(at..at + 3).next().copied());
                }
            }
            prop_assert_eq!(resident.drop_stored(), Vec::from_iter(plain));
            prop_assert!(resident.is_empty());
        }
    }
}
