//! A map for the ids that the node itself gives out, where those are too sparse for a slab.
//!
//! No client chooses the keys, so a fast hash is safe. The order of iteration depends only on the insertions and
//! removals, which keeps a simulation reproducible.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::base::shrink::smaller_capacity;

pub(crate) struct IdMap<K, V>(IndexMap<K, V, FxBuildHasher>);

impl<K: Eq + Hash, V> IdMap<K, V> {
    /// The last entry takes the place of the removed one.
    pub(crate) fn remove(&mut self, id: &K) -> Option<V> {
        self.0.swap_remove(id)
    }

    pub(crate) fn shrink(&mut self) {
        if let Some(capacity) = smaller_capacity(self.0.len(), self.0.capacity()) {
            self.0.shrink_to(capacity);
        }
    }
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K, V> Deref for IdMap<K, V> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for IdMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
