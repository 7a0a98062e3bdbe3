//! The link-state database: each node's versioned record of its links and adverts, and how records are updated.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::encoding;
use crate::base::identity::{Epoch, Identity, NodeName, StoreId};
use crate::base::time::Monotonic;
use crate::context::writes::{self, Table, WriteBatcher};
use crate::demand::Advert;
use crate::mesh::peers::LinkEntry;
use crate::mesh::wire::{RecordVersion, Update};
use crate::store::{Recovered, StoreError};

/// The first byte of an entry. Entries with another, or of an unknown kind, are relayed but not read.
const ENTRY_FORMAT: u8 = 1;

/// Each boot starts its versions above all that an earlier one can have used.
const VERSION_BITS_PER_BOOT: u32 = 40;

/// Two live processes of one name supersede each other's records no faster than this.
const SUPERSEDE_PAUSE: Duration = Duration::from_secs(1);

/// One entry of a record. Add new kinds at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mesh) enum LinkStateEntry {
    Node {
        store: StoreId,
        boot: u64,
        message_size: u64,
    },
    Link(LinkEntry),
    Advert(Advert),
    /// The digest of the node's topology file.
    Topology(u64),
    /// An operator has said that the node is gone for good.
    Forgotten,
    /// The record replaces one that this run of another process wrote in the node's name.
    Supersedes(u64),
    /// The node makes [`Advert::Request`], so a reply to it that matches none was not asked for.
    ReportsRequests,
    /// The node schedules the jobs that a draining node hands over. An older version would deliver them at once.
    TakesJobs,
}

impl LinkStateEntry {
    fn encode(&self) -> Bytes {
        encoding::tagged(ENTRY_FORMAT, self)
    }

    fn decode(entry: &[u8]) -> Option<Self> {
        postcard::from_bytes(entry.strip_prefix(&[ENTRY_FORMAT])?).ok()
    }

    pub(super) fn all_in(update: &Update) -> impl Iterator<Item = Self> {
        update.entries.iter().filter_map(|(_, entry)| Self::decode(entry.as_ref()?))
    }

    /// The process that wrote a record, if this is the record's `Node` entry.
    pub(super) fn epoch(&self, version: RecordVersion) -> Option<Epoch> {
        let &Self::Node { store, boot, .. } = self else { return None };
        Some(Epoch { store, boot, run: version.run })
    }
}

#[derive(Default)]
struct Record {
    version: RecordVersion,
    confirm: bool,
    entries: BTreeMap<u64, Bytes>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Change {
    pub(super) removed: Vec<LinkStateEntry>,
    pub(super) added: Vec<LinkStateEntry>,
}

impl Change {
    /// Each advert with whether it holds now, the removed ones first.
    pub(super) fn adverts(&self) -> impl Iterator<Item = (&Advert, bool)> {
        let entries =
            self.removed.iter().map(|entry| (entry, false)).chain(self.added.iter().map(|entry| (entry, true)));
        entries.filter_map(
            |(entry, holds)| if let LinkStateEntry::Advert(advert) = entry { Some((advert, holds)) } else { None },
        )
    }

    /// Stores the changes to lasting adverts. Returns whether there were any.
    pub(super) fn store(&self, node: &NodeName, writes: &mut WriteBatcher) -> bool {
        let lasting = self.adverts().filter(|(advert, _)| advert.is_lasting());
        let write = |(advert, holds)| match holds {
            true => writes.put(Table::RemoteAdvert, &(node, advert), &()),
            false => writes.delete(Table::RemoteAdvert, &(node, advert)),
        };
        lasting.map(write).count() > 0
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Merge {
    Applied(Change),
    Known,
    /// It is in this node's name, but this run did not write it.
    OtherProcess,
    /// It is based on a version that this node does not have.
    Gap,
}

pub(super) struct LinkStateDb {
    identity: Identity,
    records: BTreeMap<NodeName, Record>,
    /// The key of each of this node's own entries.
    own_keys: BTreeMap<Bytes, u64>,
    next_key: u64,
    unpublished: BTreeMap<u64, Option<Bytes>>,
    /// The highest version of a record in this node's name that this run did not write.
    foreign_version: Option<RecordVersion>,
    next_supersede: Monotonic,
    /// The run whose record this node superseded last.
    superseded: Option<u64>,
    message_size: u64,
}

impl LinkStateDb {
    pub(super) fn new(identity: Identity, message_size: u64) -> Self {
        let version = RecordVersion { number: identity.boot << VERSION_BITS_PER_BOOT, run: identity.run };
        let mut records = Self {
            records: BTreeMap::from([(identity.name.clone(), Record { version, ..Record::default() })]),
            identity,
            own_keys: BTreeMap::new(),
            next_key: 0,
            unpublished: BTreeMap::new(),
            foreign_version: None,
            next_supersede: Monotonic::default(),
            superseded: None,
            message_size,
        };
        records.set_node_entry(true);
        records
    }

    fn set_node_entry(&mut self, holds: bool) {
        let Identity { store, boot, .. } = self.identity;
        self.set(&LinkStateEntry::Node { store, boot, message_size: self.message_size }, holds);
    }

    pub(super) fn replace_store(&mut self, store: StoreId) {
        self.set_node_entry(false);
        self.identity.store = store;
        self.set_node_entry(true);
    }

    pub(super) fn epoch_of(&self, node: &NodeName) -> Option<Epoch> {
        let record = self.records.get(node)?;
        record.entries.values().find_map(|entry| LinkStateEntry::decode(entry)?.epoch(record.version))
    }

    /// Loads the stored adverts of other nodes, as records with the lowest version, which any update replaces.
    pub(super) fn recover(&mut self, recovered: &Recovered) -> Result<Vec<(NodeName, Change)>, StoreError> {
        let mut stored = BTreeMap::<NodeName, Vec<_>>::new();
        for (key, ((node, advert), ())) in (0..).zip(writes::recover(&recovered.records, Table::RemoteAdvert)?) {
            stored.entry(node).or_default().push((key, Some(LinkStateEntry::Advert(advert).encode())));
        }
        let updates = stored.into_iter().map(|(node, entries)| Update {
            node,
            base: None,
            version: RecordVersion::default(),
            confirm: false,
            entries,
        });
        Ok(updates.map(|update| (update.node.clone(), self.apply(&update))).collect())
    }

    pub(super) fn known(&self) -> Vec<(NodeName, RecordVersion)> {
        self.records.iter().map(|(node, record)| (node.clone(), record.version)).collect()
    }

    /// All other nodes' adverts.
    pub(super) fn remote_adverts(&self) -> impl Iterator<Item = (NodeName, Advert)> {
        let others = self.records.iter().filter(|(node, _)| **node != self.identity.name);
        others.flat_map(|(node, record)| {
            record.entries.values().filter_map(|entry| match LinkStateEntry::decode(entry)? {
                LinkStateEntry::Advert(advert) => Some((node.clone(), advert)),
                _ => None,
            })
        })
    }

    pub(super) fn whole(&self, node: &NodeName) -> Option<Update> {
        let record = self.records.get(node)?;
        let entries = record.entries.iter().map(|(&key, entry)| (key, Some(entry.clone()))).collect();
        Some(Update { node: node.clone(), base: None, version: record.version, confirm: record.confirm, entries })
    }

    /// The records that a neighbour who has `known` lacks. Tombstones come last, because the neighbour must know of
    /// a node's heir by the time that it forgets the node.
    pub(super) fn updates_for(&self, known: Vec<(NodeName, RecordVersion)>) -> Vec<Update> {
        let known = BTreeMap::from_iter(known);
        let newer =
            self.records.iter().filter(|(node, record)| known.get(node).is_none_or(|had| *had < record.version));
        let mut updates: Vec<_> = newer.filter_map(|(node, _)| self.whole(node)).collect();
        let forgotten = Some(LinkStateEntry::Forgotten.encode());
        updates.sort_by_key(|update| update.entries.first().is_some_and(|(_, entry)| *entry == forgotten));
        updates
    }

    /// A record that says that a node is gone. Its version is above all that the node's last boot can have used.
    pub(super) fn tombstone(&self, node: &NodeName) -> Update {
        let last = self.records.get(node).map_or(0, |record| record.version.number);
        let version = RecordVersion { number: last.saturating_add(1) | ((1 << VERSION_BITS_PER_BOOT) - 1), run: 0 };
        Update {
            node: node.clone(),
            base: None,
            version,
            confirm: false,
            entries: vec![(0, Some(LinkStateEntry::Forgotten.encode()))],
        }
    }

    /// Takes in an update from a neighbour.
    pub(super) fn merge(&mut self, update: &Update) -> Merge {
        if update.node == self.identity.name {
            if update.version.run == self.identity.run {
                return Merge::Known;
            }
            if update.version > self.records[&update.node].version {
                self.foreign_version = self.foreign_version.max(Some(update.version));
            }
            return Merge::OtherProcess;
        }
        let current = self.records.get(&update.node).map(|record| record.version);
        if current.is_some_and(|current| update.version <= current) {
            Merge::Known
        } else if update.base.is_some() && update.base != current {
            Merge::Gap
        } else {
            Merge::Applied(self.apply(update))
        }
    }

    fn apply(&mut self, update: &Update) -> Change {
        let record = self.records.entry(update.node.clone()).or_default();
        (record.version, record.confirm) = (update.version, update.confirm);
        let mut left_out = if update.base.is_none() { std::mem::take(&mut record.entries) } else { BTreeMap::new() };
        let mut change = Change::default();
        for (key, new) in &update.entries {
            let old = match new {
                Some(new) => record.entries.insert(*key, new.clone()),
                None => record.entries.remove(key),
            };
            let old = old.or_else(|| left_out.remove(key));
            if old != *new {
                change.removed.extend(old.as_deref().and_then(LinkStateEntry::decode));
                change.added.extend(new.as_deref().and_then(LinkStateEntry::decode));
            }
        }
        change.removed.extend(left_out.values().filter_map(|entry| LinkStateEntry::decode(entry)));
        change
    }

    /// Adds an entry to this node's record, or takes it out, as of the next [`Self::publish`].
    pub(super) fn set(&mut self, entry: &LinkStateEntry, holds: bool) {
        let entry = entry.encode();
        if holds && !self.own_keys.contains_key(&entry) {
            self.next_key += 1;
            self.own_keys.insert(entry.clone(), self.next_key);
            self.unpublished.insert(self.next_key, Some(entry));
        } else if !holds && let Some(key) = self.own_keys.remove(&entry) {
            self.unpublished.insert(key, None);
        }
    }

    /// Makes the next version of this node's record, if one is due.
    pub(super) fn publish(&mut self, confirm: bool, now: Monotonic) -> Option<(Update, Change)> {
        let superseded = self.foreign_version.take_if(|_| now >= self.next_supersede);
        if self.unpublished.is_empty() && !confirm && superseded.is_none() {
            return None;
        }
        if let Some(foreign_version) = superseded {
            if let Some(earlier) = self.superseded.replace(foreign_version.run) {
                self.set(&LinkStateEntry::Supersedes(earlier), false);
            }
            self.set(&LinkStateEntry::Supersedes(foreign_version.run), true);
        }
        let node = self.identity.name.clone();
        let base = self.records[&node].version;
        let version =
            RecordVersion { number: base.number.max(superseded.unwrap_or_default().number).saturating_add(1), ..base };
        let entries = std::mem::take(&mut self.unpublished).into_iter().collect();
        let mut update = Update { node, base: Some(base), version, confirm, entries };
        let change = self.apply(&update);
        if superseded.is_some() {
            self.next_supersede = now + SUPERSEDE_PAUSE;
            update = self.whole(&update.node)?;
        }
        Some((update, change))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(name: &str, boot: u64, run: u64) -> LinkStateDb {
        LinkStateDb::new(
            Identity { name: NodeName::new(name), store: StoreId::from_random([run as u8; 16]), boot, run },
            1,
        )
    }

    fn node(boot: u64, run: u8) -> LinkStateEntry {
        LinkStateEntry::Node { store: StoreId::from_random([run; 16]), boot, message_size: 1 }
    }

    fn wants(name: &str) -> LinkStateEntry {
        LinkStateEntry::Advert(Advert::Demand(crate::demand::Demand {
            pattern: name.parse().unwrap(),
            selector: None,
            exclusive: None,
        }))
    }

    fn publish(records: &mut LinkStateDb, entry: &LinkStateEntry, holds: bool) -> Update {
        records.set(entry, holds);
        records.publish(false, Monotonic(0)).unwrap().0
    }

    #[test]
    fn changes_apply_in_order_and_a_gap_is_filled_by_the_whole_record() {
        let (mut a, mut b) = (records("a", 1, 1), records("b", 1, 2));
        let (x, y) = (wants("queue://x"), wants("queue://y"));
        assert_eq!(b.merge(&publish(&mut a, &x, true)), Merge::Gap);
        let [whole] = a.updates_for(b.known()).try_into().unwrap();
        assert_eq!(b.merge(&whole), Merge::Applied(Change { removed: vec![], added: vec![node(1, 1), x.clone()] }));
        assert_eq!(b.merge(&whole), Merge::Known);

        publish(&mut a, &x, false);
        assert_eq!(b.merge(&publish(&mut a, &y, true)), Merge::Gap);
        assert_eq!(
            b.merge(&a.whole(&whole.node).unwrap()),
            Merge::Applied(Change { removed: vec![x], added: vec![y] })
        );
    }

    #[test]
    fn a_node_that_lost_its_store_supersedes_its_old_record() {
        let (mut old, mut new, mut b) = (records("a", 7, 1), records("a", 1, 2), records("b", 1, 3));
        let name = publish(&mut old, &wants("queue://old"), true).node;
        b.merge(&old.whole(&name).unwrap());
        assert_eq!(b.merge(&publish(&mut new, &wants("queue://new"), true)), Merge::Known);

        new.merge(&b.whole(&name).unwrap());
        let added = vec![node(1, 2), wants("queue://new"), LinkStateEntry::Supersedes(1)];
        let expected = Change { removed: vec![node(7, 1), wants("queue://old")], added };
        assert_eq!(b.merge(&new.publish(false, Monotonic(0)).unwrap().0), Merge::Applied(expected));
    }

    #[test]
    fn an_entry_from_a_later_version_is_kept_and_relayed() {
        let mut b = records("b", 1, 1);
        let entries = vec![(1, Some(Bytes::from_static(&[ENTRY_FORMAT, 99, 1, 2])))];
        let update =
            Update { node: NodeName::new("a"), base: None, version: RecordVersion::default(), confirm: false, entries };
        assert_eq!(b.merge(&update), Merge::Applied(Change::default()));
        assert_eq!(b.whole(&update.node), Some(update));
    }
}
