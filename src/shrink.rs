//! Gives back the memory that a burst made a map take.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// Smaller maps are left alone.
const MIN_CAPACITY: usize = 1024;

pub(crate) fn shrink<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) {
    if map.capacity() > MIN_CAPACITY && map.len() < map.capacity() / 4 {
        map.shrink_to(map.len() * 2);
    }
}
