//! Finds the destinations that a wildcard may match, without testing the others.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::base::slab::SlabId;
use crate::context::DestinationId;
use crate::message::{Destination, Kind, Pattern};

/// The parts of a name that are indexed. It bounds what a name of many short parts takes.
const MAX_PARTS: usize = 8;

/// Each destination under the hash of each part of its name, with that part's place.
#[derive(Default)]
pub(super) struct Names(BTreeSet<(u64, DestinationId)>);

fn literal_parts(kind: Kind, name: &str) -> impl Iterator<Item = u64> {
    let wildcards_apply = matches!(kind, Kind::Queue | Kind::Topic);
    let parts = name.split('.').enumerate().take(if wildcards_apply { MAX_PARTS } else { 0 });
    parts.filter(|(_, part)| !matches!(*part, "*" | ">")).map(move |part| FxBuildHasher.hash_one((kind, part)))
}

impl Names {
    pub(super) fn insert(&mut self, name: &Destination, id: DestinationId) {
        self.0.extend(literal_parts(name.kind(), name.name()).map(|part| (part, id)));
    }

    pub(super) fn remove(&mut self, name: &Destination, id: DestinationId) {
        for part in literal_parts(name.kind(), name.name()) {
            self.0.remove(&(part, id));
        }
    }

    /// The destinations that have the pattern's rarest part. `None` if it has only wildcards.
    pub(super) fn candidates(&self, pattern: &Pattern) -> Option<impl Iterator<Item = DestinationId>> {
        let having = |part| self.0.range((part, DestinationId(SlabId::MIN))..=(part, DestinationId(SlabId::MAX)));
        let mut lists: Vec<_> = literal_parts(pattern.kind(), pattern.name()).map(|it| (it, having(it))).collect();
        // Advance all lists together, so that the long lists are read no further than the shortest.
        while !lists.is_empty() {
            if let Some(rarest) = lists.iter_mut().find_map(|(part, list)| list.next().is_none().then_some(*part)) {
                return Some(having(rarest).map(|&(_, id)| id));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_destinations_with_the_rarest_part_are_candidates() {
        let mut names = Names::default();
        let name = |number| format!("topic://device.{number}.state").parse().unwrap();
        for number in 0..100 {
            names.insert(&name(number), DestinationId(SlabId::at(number)));
        }
        names.remove(&name(8), DestinationId(SlabId::at(8)));
        let count = |pattern: &str| names.candidates(&pattern.parse().unwrap()).map(Iterator::count);
        let patterns = ["topic://device.7.>", "topic://*.7.state", "topic://*.8.*", "topic://device.>", "topic://*.>"];
        assert_eq!(patterns.map(count), [Some(1), Some(1), Some(0), Some(99), None]);
        assert_eq!(count("queue://device.>"), Some(0));
    }
}
