//! Ids that carry their own index, and a map that finds them by it.
//!
//! The engine looks up a message's destination and clients many times. With these ids, that takes no hashing.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Index;

/// A serial number above an index. Two live ids never share an index, and the serial tells an index's holders apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SlabId(u64);

impl SlabId {
    pub(crate) const MIN: Self = Self(0);
    pub(crate) const MAX: Self = Self(u64::MAX);

    /// An id that no [`IdPool`] has given out.
    #[cfg(any(test, feature = "fuzz"))]
    pub(crate) const fn at(index: u32) -> Self {
        Self(index as u64)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// Shows the serial number.
impl fmt::Display for SlabId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 >> u32::BITS).fmt(formatter)
    }
}

pub(crate) trait SlabKey: Copy + Eq {
    fn id(self) -> SlabId;
}

/// Gives out ids with the lowest free index, so that slabs can shrink again after a burst.
#[derive(Default)]
pub(crate) struct IdPool {
    serial: u32,
    /// No index from this one up is in use.
    end: u32,
    free: BTreeSet<u32>,
}

impl IdPool {
    pub(crate) fn take(&mut self) -> SlabId {
        let index = self.free.pop_first().unwrap_or(self.end);
        self.end = self.end.max(index + 1);
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        SlabId(u64::from(self.serial) << u32::BITS | u64::from(index))
    }

    /// Call once the id has been removed from every slab.
    pub(crate) fn release(&mut self, id: SlabId) {
        assert!(self.free.insert(id.index() as u32), "an id is released once");
        while self.end > 0 && self.free.remove(&(self.end - 1)) {
            self.end -= 1;
        }
    }
}

/// Iterates in the order of the indexes, which keeps a simulation reproducible. Values are boxed, so that a vacant index
/// takes little memory.
pub(crate) struct Slab<K, V> {
    entries: Vec<Option<(K, Box<V>)>>,
    len: usize,
}

impl<K: SlabKey, V> Slab<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let (holder, value) = self.entries.get(key.id().index())?.as_ref()?;
        (holder == key).then_some(value)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (holder, value) = self.entries.get_mut(key.id().index())?.as_mut()?;
        (holder == key).then_some(value)
    }

    pub(crate) fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        let index = key.id().index();
        if index >= self.entries.len() {
            self.entries.resize_with(index + 1, || None);
        }
        let replaced = self.entries[index].replace((key, Box::new(value)));
        assert!(replaced.is_none(), "an index is vacated before it is used again");
        self.len += 1;
    }

    pub(crate) fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        if !self.contains_key(&key) {
            self.insert(key, V::default());
        }
        self.get_mut(&key).expect("the key was just inserted")
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let (_, value) = self.entries.get_mut(key.id().index())?.take_if(|(holder, _)| holder == key)?;
        while self.entries.pop_if(|last| last.is_none()).is_some() {}
        self.len -= 1;
        Some(*value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.entries.iter().flatten().map(|(key, value)| (*key, &**value))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.entries.iter_mut().flatten().map(|(key, value)| (*key, &mut **value))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.iter().map(|(key, _)| key)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.iter_mut().map(|(_, value)| value)
    }

    /// Frees the capacity that a burst left behind.
    pub(crate) fn shrink(&mut self) {
        self.entries.shrink_to(self.entries.len() * 2);
    }
}

impl<K, V> Default for Slab<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), len: 0 }
    }
}

impl<K: SlabKey, V> Index<&K> for Slab<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the slab")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SlabKey for SlabId {
        fn id(self) -> Self {
            self
        }
    }

    #[test]
    fn an_old_id_does_not_find_the_next_holder_of_its_index() {
        let (mut pool, mut slab) = (IdPool::default(), Slab::default());
        let [old, other] = [pool.take(), pool.take()];
        slab.insert(old, "old");
        slab.insert(other, "other");
        assert_eq!(slab.remove(&old), Some("old"));
        pool.release(old);

        let new = pool.take();
        slab.insert(new, "new");
        assert_eq!(new.index(), old.index());
        assert_eq!((slab.get(&old).copied(), slab.remove(&old), slab[&new], slab.len()), (None, None, "new", 2));
    }

    #[test]
    fn a_burst_leaves_nothing_behind() {
        let (mut pool, mut slab) = (IdPool::default(), Slab::default());
        let ids = Vec::from_iter((0..1000).map(|_| pool.take()));
        ids.iter().for_each(|&id| slab.insert(id, ()));
        for id in &ids[1..] {
            slab.remove(id);
            pool.release(*id);
        }
        slab.shrink();
        assert_eq!((slab.entries.capacity(), pool.free.len(), pool.take().index()), (2, 0, 1));
    }
}
