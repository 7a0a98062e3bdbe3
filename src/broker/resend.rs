//! Drops what a producer sends twice.
//!
//! A resend to the same node is caught as it comes in. Copies that came in at different nodes are caught where they
//! are consumed, and no sooner: were two nodes each to drop the other's copy for one that they had merely seen pass,
//! both would be lost.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use ring::digest;
use serde::{Deserialize, Serialize};

use super::api::Xid;
use crate::ledger::{self, Ledger, Table};
use crate::message::{DUPLICATE_ID, Destination, Head, Resend, USER_ID};
use crate::store::{Recovered, StoreError};

/// A producer's sequences are remembered in blocks, a bit each. They come in any order: a client's transactions may
/// overlap, and it replays them as it likes.
const BLOCK: u64 = u64::BITS as u64;

/// Part of a SHA-256, so that no client can make another's message look like a resend by accident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct AuditKey([u8; 16]);

impl AuditKey {
    fn new(destination: &Destination, head: &Head, sequence: u64) -> Option<Self> {
        let name = match head.resend {
            Resend::Unknown => return None,
            // Clients choose these ids, and one user's must not pass for another's.
            Resend::ById if let Some(user) = head.property(USER_ID) => format!("{user}\n{}", head.id.producer),
            Resend::ById => head.id.producer.to_string(),
            Resend::ByProperty => head.property(DUPLICATE_ID)?.to_string(),
        };
        Self::of_bytes(&crate::encoding::tagged(0, &(destination, head.resend, name, sequence)))
    }

    fn of_bytes(text: &[u8]) -> Option<Self> {
        digest::digest(&digest::SHA256, text).as_ref().first_chunk().copied().map(Self)
    }

    /// A message that has been back to the other broker has arrived there again, and so is new.
    fn of_bridged(head: &Head, arrival: NonZeroU64) -> Option<Self> {
        let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
        Self::of_bytes(&crate::encoding::tagged(2, &(&head.destination, original, &head.id, arrival)))
    }

    /// Messages that were sent to different destinations are different, even if they meet in one queue.
    pub(super) fn of_message(destination: &Destination, head: &Head) -> Option<Self> {
        let key = Self::new(destination, head, sequence(head))?;
        let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
        match original.is_none() && *destination == head.destination {
            true => Some(key),
            false => Self::of_bytes(&crate::encoding::tagged(3, &(key, &head.destination, original))),
        }
    }

    /// With its first message, as a transaction manager may use an id again.
    pub(super) fn of_branch(xid: &Xid, first: &Head) -> Option<Self> {
        Self::of_bytes(&crate::encoding::tagged(1, &(xid, &first.id)))
    }
}

fn sequence(head: &Head) -> u64 {
    if head.resend == Resend::ById { head.id.sequence } else { 0 }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sighting {
    /// Orders the keys by their last use.
    serial: u64,
    /// Which sequences of a block have been seen. None, for a key that stands for one message.
    bits: u64,
    stored: bool,
}

/// The most recently used keys.
struct Window {
    table: Table,
    capacity: usize,
    sightings: BTreeMap<AuditKey, Sighting>,
    by_age: BTreeMap<u64, AuditKey>,
}

impl Window {
    fn recover(table: Table, capacity: u32, recovered: &Recovered) -> Result<Self, StoreError> {
        let sightings = BTreeMap::from_iter(ledger::recover::<AuditKey, Sighting>(&recovered.records, table)?);
        let by_age = sightings.iter().map(|(&key, sighting)| (sighting.serial, key)).collect();
        Ok(Self { table, capacity: capacity as usize, sightings, by_age })
    }

    /// Notes a sighting. Returns false if the key has been seen with this bit.
    fn admit(&mut self, key: AuditKey, bit: u64, store: bool, ledger: &mut Ledger) -> bool {
        let known = self.sightings.get(&key).copied();
        if known.is_some_and(|known| known.bits & bit == bit) {
            return false;
        }
        let serial = self.by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        let bits = bit | known.map_or(0, |known| known.bits);
        let sighting = Sighting { serial, bits, stored: store || known.is_some_and(|known| known.stored) };
        known.map(|known| self.by_age.remove(&known.serial));
        self.by_age.insert(serial, key);
        self.sightings.insert(key, sighting);
        if store {
            ledger.put(self.table, &key, &sighting);
        }
        while self.by_age.len() > self.capacity
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            if self.sightings.remove(&oldest).is_some_and(|sighting| sighting.stored) {
                ledger.delete(self.table, &oldest);
            }
        }
        true
    }
}

pub(super) struct Resends {
    /// For each producer and destination, its blocks of sequences; and each duplicate id.
    accepted: Window,
    consumed: Window,
    delivering: BTreeSet<AuditKey>,
    pub(super) dropped: u64,
}

impl Resends {
    pub(super) fn recover(window: u32, recovered: &Recovered) -> Result<Self, StoreError> {
        Ok(Self {
            accepted: Window::recover(Table::Accepted, window, recovered)?,
            consumed: Window::recover(Table::Consumed, window, recovered)?,
            delivering: BTreeSet::new(),
            dropped: 0,
        })
    }

    /// A smaller window sheds its excess with the next message.
    pub(super) fn resize(&mut self, window: u32) {
        (self.accepted.capacity, self.consumed.capacity) = (window as usize, window as usize);
    }

    fn count(&mut self, fresh: bool) -> bool {
        self.dropped += u64::from(!fresh);
        fresh
    }

    /// Whether a producer's message is new to this node. The entry goes in the same batch as the message.
    #[inline]
    pub(super) fn accept(&mut self, head: &Head, ledger: &mut Ledger) -> bool {
        if head.resend == Resend::Unknown {
            return true;
        }
        let sequence = sequence(head);
        let Some(key) = AuditKey::new(&head.destination, head, sequence / BLOCK) else { return true };
        let bit = u64::from(head.resend == Resend::ById) << (sequence % BLOCK);
        let fresh = self.accepted.admit(key, bit, head.persistent, ledger);
        self.count(fresh)
    }

    /// As [`Self::accept`]. Each of a bridge's messages has an entry of its own.
    pub(super) fn accept_bridged(&mut self, head: &Head, arrival: NonZeroU64, ledger: &mut Ledger) -> bool {
        let Some(key) = AuditKey::of_bridged(head, arrival) else { return true };
        let fresh = self.accepted.admit(key, 0, head.persistent, ledger);
        self.count(fresh)
    }

    /// Whether a topic's message is new to this node's subscribers.
    pub(super) fn consume(&mut self, key: AuditKey, store: bool, ledger: &mut Ledger) -> bool {
        let fresh = self.consumed.admit(key, 0, store, ledger);
        self.count(fresh)
    }

    /// False if another copy has been consumed here, or is with a consumer now.
    pub(super) fn begin_delivery(&mut self, key: AuditKey) -> bool {
        let fresh = !self.consumed.sightings.contains_key(&key) && self.delivering.insert(key);
        self.count(fresh)
    }

    pub(super) fn end_delivery(&mut self, key: AuditKey, consumed: bool, store: bool, ledger: &mut Ledger) {
        self.delivering.remove(&key);
        if consumed {
            self.consumed.admit(key, 0, store, ledger);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;
    use crate::topology::SyncPolicy;

    fn head(producer: &str, sequence: u64) -> Head {
        let mut head = Message::sample("queue://q", sequence, b"").head;
        (head.resend, head.id.producer) = (Resend::ById, producer.into());
        head
    }

    #[test]
    fn the_window_forgets_the_producer_that_has_been_quiet_longest() {
        let (mut resends, mut ledger) =
            (Resends::recover(2, &Recovered::default()).unwrap(), Ledger::new(SyncPolicy::Always));
        let sends = [("a", 1), ("b", 1), ("a", 2), ("a", 1), ("c", 1), ("a", 2), ("b", 1)];
        let fresh = sends.map(|(producer, sequence)| resends.accept(&head(producer, sequence), &mut ledger));
        assert_eq!(fresh, [true, true, true, false, true, false, true]);
    }

    #[test]
    fn a_producers_messages_may_come_in_any_order() {
        let (mut resends, mut ledger) =
            (Resends::recover(9, &Recovered::default()).unwrap(), Ledger::new(SyncPolicy::Always));
        let fresh = [3, 1, 67, 2, 1, 67, 3].map(|sequence| resends.accept(&head("a", sequence), &mut ledger));
        assert_eq!(fresh, [true, true, true, true, false, false, false]);
    }

    #[test]
    fn messages_that_were_sent_to_different_destinations_differ_where_they_meet() {
        let key = |original: &str| {
            let mut head = head("a", 1);
            head.extras_mut().original_destination = Some(original.parse().unwrap());
            AuditKey::of_message(&head.destination, &head)
        };
        assert_eq!(key("queue://east"), key("queue://east"));
        assert_ne!(key("queue://east"), key("queue://west"));
    }

    #[test]
    fn a_bridged_message_is_known_by_its_id_and_its_arrival_at_the_source_in_any_order() {
        let (mut resends, mut ledger) =
            (Resends::recover(9, &Recovered::default()).unwrap(), Ledger::new(SyncPolicy::Always));
        let fresh = [(2, 7), (1, 7), (2, 7), (2, 8)].map(|(sequence, arrival)| {
            resends.accept_bridged(&head("a", sequence), NonZeroU64::new(arrival).unwrap(), &mut ledger)
        });
        assert_eq!(fresh, [true, true, false, true]);
    }

    #[test]
    fn a_copy_that_was_given_back_does_not_stand_in_the_way_of_another() {
        let (mut resends, mut ledger) =
            (Resends::recover(2, &Recovered::default()).unwrap(), Ledger::new(SyncPolicy::Always));
        let head = head("a", 1);
        let key = AuditKey::of_message(&head.destination, &head).unwrap();
        assert!(resends.begin_delivery(key) && !resends.begin_delivery(key));
        resends.end_delivery(key, false, true, &mut ledger);
        assert!(resends.begin_delivery(key));
        resends.end_delivery(key, true, true, &mut ledger);
        assert!(!resends.begin_delivery(key));
    }
}
