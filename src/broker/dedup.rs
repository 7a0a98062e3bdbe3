//! Drops the messages that a producer sends twice.
//!
//! A resend to the same node is caught as it is admitted. Copies that were sent to different nodes are caught where they
//! are consumed, and no sooner. If two nodes each dropped the other's copy because they had seen their own pass through,
//! both copies would be lost.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use ring::digest;
use serde::{Deserialize, Serialize};

use super::api::Xid;
use super::fanout::Publish;
use crate::context::writes::{self, Table, WriteBatcher};
use crate::message::{DUPLICATE_ID, Destination, Head, Resend, USER_ID, VISITED_BROKERS, Value};
use crate::store::{Recovered, StoreError};

/// A producer's sequence numbers are remembered in blocks of this many, one bit each. They may come in any order, since
/// a client's transactions may overlap, and it may replay them in another order.
const BLOCK: u64 = u64::BITS as u64;

/// The first bytes of a key depend only on what was sent. The others also depend on who sent it.
const SUBJECT_BYTES: usize = 8;

/// The bit for a key that stands for one message, and not for a block.
const SINGLE: u64 = 1;

/// Made from SHA-256 hashes, so that no client can make another's message look like a resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DedupKey([u8; 16]);

impl DedupKey {
    fn new(destination: &Destination, head: &Head, sequence: u64) -> Option<Self> {
        let name = match (head.resend, head.property(USER_ID)) {
            (Resend::Unknown, _) => return None,
            // A topic's message may enter by several bridges, which need not have the same user.
            (Resend::ById, _) if head.property(VISITED_BROKERS).is_some() => {
                return Some(Self::hash(5, &(destination, &head.id.producer, sequence)));
            }
            (Resend::ById, Some(user)) => format!("{user}\n{}", head.id.producer),
            // An anonymous client must not be able to forge the name of a user's producer.
            (Resend::ById, None) if head.id.producer.contains('\n') => format!("\n{}", head.id.producer),
            (Resend::ById, None) => head.id.producer.to_string(),
            (Resend::ByProperty, _) => {
                let id = head.property(DUPLICATE_ID).filter(|id| **id != Value::Null)?;
                Some(id.to_string()).filter(|id| !id.is_empty())?
            }
        };
        Some(Self::hash(0, &(destination, head.resend, name, sequence)))
    }

    fn hash(kind: u8, value: &impl Serialize) -> Self {
        let hash = digest::digest(&digest::SHA256, &crate::base::encoding::tagged(kind, value));
        Self(*hash.as_ref().first_chunk().expect("a SHA-256 has 32 bytes"))
    }

    /// Clients choose their ids, so an id counts only for one user and one list of destinations.
    fn scoped(mut self, head: &Head, also: &[Destination]) -> Self {
        let user = head.property(USER_ID);
        if user.is_some() || !also.is_empty() {
            let scope = Self::hash(4, &(self, user, also));
            self.0[SUBJECT_BYTES..].copy_from_slice(&scope.0[SUBJECT_BYTES..]);
        }
        self
    }

    fn subject(self) -> [u8; SUBJECT_BYTES] {
        *self.0.first_chunk().expect("the subject is a part of the key")
    }

    /// The key includes the message's arrival at the other broker, so one that has been back there counts as new.
    fn of_bridged(head: &Head, arrival: NonZeroU64) -> Self {
        let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
        Self::hash(2, &(&head.destination, original, &head.id, arrival))
    }

    /// Messages that were sent to different destinations are different, even if they meet in one queue.
    pub(super) fn of_message(destination: &Destination, head: &Head) -> Option<Self> {
        let mut key = Self::new(destination, head, sequence(head))?;
        let original = head.extras.as_ref().and_then(|extras| extras.original_destination.as_ref());
        if original.is_some() || *destination != head.destination {
            key = Self::hash(3, &(key, &head.destination, original));
        }
        Some(if head.resend == Resend::ById { key } else { key.scoped(head, &[]) })
    }

    /// The key includes the branch's first message, since a transaction manager may reuse an id.
    pub(super) fn of_branch(xid: &Xid, first: &Head) -> Self {
        Self::hash(1, &(xid, &first.id)).scoped(first, &[])
    }
}

fn sequence(head: &Head) -> u64 {
    if head.resend == Resend::ById { head.id.sequence } else { 0 }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct DedupEntry {
    /// Orders the keys by their last use.
    serial: u64,
    /// Which sequence numbers of a block have been seen, or [`SINGLE`]. Zero in an entry that is not scoped.
    bits: u64,
    stored: bool,
}

/// The most recently used keys.
struct DedupWindow {
    table: Table,
    capacity: usize,
    entries: BTreeMap<DedupKey, DedupEntry>,
    by_age: BTreeMap<u64, DedupKey>,
    /// The subjects of stored entries that do not say who sent the message. Until they age out, they match every sender.
    unscoped: BTreeSet<[u8; SUBJECT_BYTES]>,
}

impl DedupWindow {
    fn recover(table: Table, capacity: u32, recovered: &Recovered) -> Result<Self, StoreError> {
        let entries = BTreeMap::from_iter(writes::recover::<DedupKey, DedupEntry>(&recovered.records, table)?);
        let by_age = entries.iter().map(|(&key, entry)| (entry.serial, key)).collect();
        let unscoped = entries.iter().filter(|(_, it)| it.bits == 0).map(|(key, _)| key.subject()).collect();
        Ok(Self { table, capacity: capacity as usize, entries, by_age, unscoped })
    }

    fn contains(&self, key: DedupKey) -> bool {
        self.entries.contains_key(&key) || self.unscoped.contains(&key.subject())
    }

    /// Records a message. Returns false if the key has been seen with this bit.
    fn admit(&mut self, key: DedupKey, bit: u64, store: bool, writes: &mut WriteBatcher) -> bool {
        let known = self.entries.get(&key).copied();
        if known.is_some_and(|known| known.bits & bit != 0) || self.unscoped.contains(&key.subject()) {
            return false;
        }
        let serial = self.by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        let bits = bit | known.map_or(0, |known| known.bits);
        let entry = DedupEntry { serial, bits, stored: store || known.is_some_and(|known| known.stored) };
        if let Some(known) = known {
            self.by_age.remove(&known.serial);
        }
        self.by_age.insert(serial, key);
        self.entries.insert(key, entry);
        if store {
            writes.put(self.table, &key, &entry);
        }
        while self.by_age.len() > self.capacity
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.unscoped.remove(&oldest.subject());
            if self.entries.remove(&oldest).is_some_and(|entry| entry.stored) {
                writes.delete(self.table, &oldest);
            }
        }
        true
    }
}

/// Catches resends as this node admits them.
pub(super) struct SendDeduplicator {
    /// The blocks of sequence numbers of each producer and destination, and each duplicate id.
    accepted: DedupWindow,
    dropped: u64,
}

/// Catches a second copy of a message as this node delivers it.
pub(super) struct DeliveryDeduplicator {
    consumed: DedupWindow,
    /// The messages that are with consumers now.
    delivering: BTreeSet<DedupKey>,
    dropped: u64,
}

/// Counts a message as dropped unless it `is_new`, and returns that.
fn count(dropped: &mut u64, is_new: bool) -> bool {
    if !is_new {
        tracing::debug!("dropped a message that its producer sent twice");
        *dropped += 1;
    }
    is_new
}

impl SendDeduplicator {
    pub(super) fn recover(window: u32, recovered: &Recovered) -> Result<Self, StoreError> {
        Ok(Self { accepted: DedupWindow::recover(Table::Accepted, window, recovered)?, dropped: 0 })
    }

    /// A smaller window drops its oldest entries with the next message.
    pub(super) fn resize(&mut self, window: u32) {
        self.accepted.capacity = window as usize;
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns whether a producer's message is new to this node. Its entry goes into the same batch as the message.
    pub(super) fn accept(&mut self, publish: &Publish, writes: &mut WriteBatcher) -> bool {
        let Publish { message, also, bridged, subscription } = publish;
        let (head, sequence) = (&message.head, sequence(&message.head));
        let (key, bit) = match *bridged {
            // Each of a bridge's messages has an entry of its own.
            Some(bridged) => {
                let scope = subscription.as_deref().map_or(&also[..], std::slice::from_ref);
                (DedupKey::of_bridged(head, bridged.arrival).scoped(head, scope), SINGLE)
            }
            None => match DedupKey::new(&head.destination, head, sequence / BLOCK) {
                // The key for a message id already includes the user.
                Some(key) if head.resend == Resend::ById && also.is_empty() => (key, 1 << (sequence % BLOCK)),
                Some(key) => (key.scoped(head, also), 1 << (sequence % BLOCK)),
                None => return true,
            },
        };
        count(&mut self.dropped, self.accepted.admit(key, bit, head.persistent, writes))
    }
}

impl DeliveryDeduplicator {
    pub(super) fn recover(window: u32, recovered: &Recovered) -> Result<Self, StoreError> {
        let consumed = DedupWindow::recover(Table::Consumed, window, recovered)?;
        Ok(Self { consumed, delivering: BTreeSet::new(), dropped: 0 })
    }

    /// A smaller window drops its oldest entries with the next message.
    pub(super) fn resize(&mut self, window: u32) {
        self.consumed.capacity = window as usize;
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Records a message as consumed at once, as a topic's is on arrival. Returns whether it is new.
    pub(super) fn consume(&mut self, key: DedupKey, store: bool, writes: &mut WriteBatcher) -> bool {
        count(&mut self.dropped, self.consumed.admit(key, SINGLE, store, writes))
    }

    /// Returns false if another copy has been consumed here, or is with a consumer now.
    pub(super) fn begin_delivery(&mut self, key: DedupKey) -> bool {
        count(&mut self.dropped, !self.consumed.contains(key) && self.delivering.insert(key))
    }

    pub(super) fn end_delivery(&mut self, key: DedupKey, consumed: bool, store: bool, writes: &mut WriteBatcher) {
        self.delivering.remove(&key);
        if consumed {
            self.consumed.admit(key, SINGLE, store, writes);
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

    fn send(head: Head) -> Publish {
        Publish::of(Message { head, body: Default::default() })
    }

    fn marked(user: Option<&str>, id: Value) -> Head {
        let mut head = Head { resend: Resend::ByProperty, ..head("a", 1) };
        head.set_property(DUPLICATE_ID, id);
        head.properties.extend(user.map(|user| (USER_ID.into(), Value::String(user.into()))));
        head
    }

    fn fresh<const N: usize>(recovered: &Recovered, sends: [Publish; N]) -> [bool; N] {
        let (mut resends, mut writes) =
            (SendDeduplicator::recover(9, recovered).unwrap(), WriteBatcher::new(SyncPolicy::Always));
        sends.map(|send| resends.accept(&send, &mut writes))
    }

    #[test]
    fn an_id_counts_for_one_user_and_one_list_of_destinations() {
        let by = |user| send(marked(user, Value::Int(1)));
        let composite = || Publish { also: vec!["queue://r".parse().unwrap()], ..by(None) };
        let sends = [by(None), by(Some("shop")), by(Some("till")), composite(), by(Some("shop")), composite()];
        assert_eq!(fresh(&Recovered::default(), sends), [true, true, true, true, false, false]);
    }

    #[test]
    fn an_anonymous_producer_cannot_pass_for_a_users() {
        let mut signed = head("a", 1);
        signed.set_property(USER_ID, Value::String("shop".into()));
        assert_eq!(fresh(&Recovered::default(), [send(head("shop\na", 1)), send(signed)]), [true, true]);
    }

    #[test]
    fn a_null_or_empty_duplicate_id_marks_nothing() {
        for id in [Value::Null, Value::String("".into())] {
            assert_eq!(fresh(&Recovered::default(), [(); 2].map(|()| send(marked(None, id.clone())))), [true, true]);
        }
    }

    #[test]
    fn a_stored_entry_without_a_user_still_catches_a_users_resend() {
        let head = marked(Some("shop"), Value::Int(1));
        let key =
            crate::base::encoding::tagged(Table::Accepted as u8, &DedupKey::new(&head.destination, &head, 0).unwrap());
        let entry = crate::base::encoding::tagged(1, &DedupEntry { serial: 0, bits: 0, stored: true });
        let recovered = Recovered { records: [(key, entry)].into(), ..Recovered::default() };
        assert_eq!(fresh(&recovered, [send(head), send(marked(Some("shop"), Value::Int(2)))]), [false, true]);
    }

    #[test]
    fn the_window_forgets_the_producer_that_has_been_quiet_longest() {
        let (mut resends, mut writes) =
            (SendDeduplicator::recover(2, &Recovered::default()).unwrap(), WriteBatcher::new(SyncPolicy::Always));
        let sends = [("a", 1), ("b", 1), ("a", 2), ("a", 1), ("c", 1), ("a", 2), ("b", 1)];
        let fresh = sends.map(|(producer, sequence)| resends.accept(&send(head(producer, sequence)), &mut writes));
        assert_eq!(fresh, [true, true, true, false, true, false, true]);
    }

    #[test]
    fn a_producers_messages_may_come_in_any_order() {
        let (mut resends, mut writes) =
            (SendDeduplicator::recover(9, &Recovered::default()).unwrap(), WriteBatcher::new(SyncPolicy::Always));
        let fresh = [3, 1, 67, 2, 1, 67, 3].map(|sequence| resends.accept(&send(head("a", sequence)), &mut writes));
        assert_eq!(fresh, [true, true, true, true, false, false, false]);
    }

    #[test]
    fn messages_that_were_sent_to_different_destinations_differ_where_they_meet() {
        let key = |original: &str| {
            let mut head = head("a", 1);
            head.extras_mut().original_destination = Some(original.parse().unwrap());
            DedupKey::of_message(&head.destination, &head)
        };
        assert_eq!(key("queue://east"), key("queue://east"));
        assert_ne!(key("queue://east"), key("queue://west"));
    }

    #[test]
    fn a_bridged_message_is_known_by_its_id_and_its_arrival_at_the_source_in_any_order() {
        let (mut resends, mut writes) =
            (SendDeduplicator::recover(9, &Recovered::default()).unwrap(), WriteBatcher::new(SyncPolicy::Always));
        let fresh = [(2, 7), (1, 7), (2, 7), (2, 8)].map(|(sequence, arrival)| {
            let bridged = NonZeroU64::new(arrival).map(|arrival| crate::broker::api::Bridged {
                arrival,
                redelivered: false,
                is_copied: false,
            });
            resends.accept(&Publish { bridged, ..send(head("a", sequence)) }, &mut writes)
        });
        assert_eq!(fresh, [true, true, false, true]);
    }

    #[test]
    fn a_copy_that_was_given_back_does_not_stand_in_the_way_of_another() {
        let (mut resends, mut writes) =
            (DeliveryDeduplicator::recover(2, &Recovered::default()).unwrap(), WriteBatcher::new(SyncPolicy::Always));
        let head = head("a", 1);
        let key = DedupKey::of_message(&head.destination, &head).unwrap();
        assert!(resends.begin_delivery(key) && !resends.begin_delivery(key));
        resends.end_delivery(key, false, true, &mut writes);
        assert!(resends.begin_delivery(key));
        resends.end_delivery(key, true, true, &mut writes);
        assert!(!resends.begin_delivery(key));
    }
}
