//! Gathers the node's writes into batches, and tells when an effect that depends on them may leave.
//!
//! A batch ends with the first turn in which something waits for it. Several batches may be with the store at once.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::encoding;
use crate::base::time::Monotonic;
use crate::store::{BatchId, Op, Read, StoreError, StoreRequest, WriteBatch};
use crate::topology::{StoreSettings, SyncPolicy};

/// How long writes that nobody waits for are held back. Syncing them at once would delay the next receipt.
const LAZY_WRITE: Duration = Duration::from_millis(10);

/// The first byte of every record's value.
const RECORD_VERSION: u8 = 1;

/// While this many batches are with the store, the writes of further turns form one batch.
pub(crate) const MAX_BATCHES_IN_FLIGHT: usize = 8;

/// The kinds of keyed record. The number is the first byte of the key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Table {
    Identity = 1,
    Queue = 2,
    Binding = 3,
    Marks = 4,
    Durable = 5,
    VirtualQueue = 6,
    RemoteAdvert = 7,
    Accepted = 8,
    Consumed = 9,
    Branch = 10,
    Drain = 11,
    Adoption = 12,
    Run = 13,
    Sighting = 14,
    NodeStore = 15,
    Missing = 16,
    StoreAccepted = 17,
    Repeats = 18,
    RepeatedJobs = 19,
    SettlingBranch = 20,
    Inherited = 21,
    Bridge = 22,
}

/// A batch that is with the store.
struct InFlight {
    id: BatchId,
    sync: bool,
    /// The cost of its messages, and that together with its records.
    message_bytes: u64,
    bytes: u64,
}

/// The bytes of messages and records that the store has yet to find room for.
#[derive(Default)]
pub(crate) struct Unwritten {
    with_store: u64,
    gathered: u64,
    /// The dead letters that the messages discarded in this turn will become.
    pub(crate) dead_letters: u64,
    /// The transfers that other nodes have credit for.
    pub(crate) transfers: u64,
}

impl Unwritten {
    /// All but the transfers.
    pub(crate) fn here(&self) -> u64 {
        self.with_store + self.gathered + self.dead_letters
    }
}

pub(crate) struct WriteBatcher {
    policy: SyncPolicy,
    ops: Vec<Op>,
    reads: Vec<Read>,
    is_reading: bool,
    gathered_bytes: u64,
    pub(crate) unwritten: Unwritten,
    max_gathered_bytes: u64,
    /// The batch being gathered.
    open: BatchId,
    done: BatchId,
    in_flight: VecDeque<InFlight>,
    in_flight_message_bytes: u64,
    /// The last batch that asked for a sync, of those that are done.
    synced: BatchId,
    op_count: u64,
    /// Set while the broker posts sends that must take effect together.
    is_posting_together: bool,
    urgent: bool,
    must_sync: bool,
    gathering_since: Option<Monotonic>,
    unsynced_since: Option<Monotonic>,
}

impl WriteBatcher {
    pub(crate) fn for_store(settings: &StoreSettings) -> Self {
        Self {
            policy: settings.sync_policy(),
            ops: Vec::new(),
            reads: Vec::new(),
            is_reading: false,
            gathered_bytes: 0,
            unwritten: Unwritten::default(),
            max_gathered_bytes: settings.write_batch(),
            open: BatchId(1),
            done: BatchId(0),
            in_flight: VecDeque::new(),
            in_flight_message_bytes: 0,
            synced: BatchId(0),
            op_count: 0,
            is_posting_together: false,
            urgent: false,
            must_sync: false,
            gathering_since: None,
            unsynced_since: None,
        }
    }

    pub(crate) fn new(policy: SyncPolicy) -> Self {
        Self { policy, ..Self::for_store(&StoreSettings::Memory) }
    }

    pub(crate) fn push(&mut self, op: Op) {
        match &op {
            Op::Add { message, .. } => {
                let cost = message.cost();
                self.gathered_bytes += cost;
                self.unwritten.gathered += cost;
            }
            Op::Put { value, .. } => self.unwritten.gathered += value.len() as u64,
            Op::Update { .. } | Op::Remove { .. } | Op::Delete { .. } => {}
        }
        self.ops.push(op);
        self.op_count += 1;
    }

    /// How many writes this run has made.
    pub(crate) fn op_count(&self) -> u64 {
        self.op_count
    }

    pub(crate) fn put(&mut self, table: Table, key: &impl Serialize, value: &impl Serialize) {
        self.push(Op::Put { key: encoding::tagged(table as u8, key), value: encoding::tagged(RECORD_VERSION, value) });
    }

    pub(crate) fn delete(&mut self, table: Table, key: &impl Serialize) {
        self.push(Op::Delete { key: encoding::tagged(table as u8, key) });
    }

    /// Adds to the next read request, which will see every write so far.
    pub(crate) fn read(&mut self, read: Read) {
        assert!(!self.is_reading, "one read request is in flight at most");
        self.reads.push(read);
        self.urgent |= !self.ops.is_empty();
    }

    /// Whether [`Self::take_requests`] would submit a read now.
    pub(crate) fn can_read(&self) -> bool {
        !self.is_reading && !self.is_busy()
    }

    /// Whether persistent producers must wait for the store: it has one full write under way, and another waiting.
    pub(crate) fn is_full(&self) -> bool {
        // The first batch counts as no more than a full one, so a large message does not stop the others.
        let excess =
            self.in_flight.front().map_or(0, |first| first.message_bytes.saturating_sub(self.max_gathered_bytes));
        self.gathered_bytes >= self.max_gathered_bytes
            || self.gathered_bytes + self.in_flight_message_bytes - excess >= 2 * self.max_gathered_bytes
    }

    /// The batch that covers every write so far. Asking does not make it go sooner.
    pub(crate) fn latest(&self) -> BatchId {
        if self.ops.is_empty() && !self.must_sync { BatchId(self.open.0 - 1) } else { self.open }
    }

    /// Sends the batch to the store as soon as possible, because a client waits for it.
    pub(crate) fn flush_soon(&mut self, batch_id: BatchId) -> BatchId {
        self.urgent |= batch_id == self.open;
        batch_id
    }

    /// The batch that a persistent message's delivery must wait for.
    pub(crate) fn delivery_barrier(&mut self) -> BatchId {
        // The other copies of a composite send, or the rest of a commit, have yet to be added to the open batch.
        self.flush_soon(if self.is_posting_together { self.open } else { self.latest() })
    }

    pub(crate) fn set_posting_together(&mut self, is_posting: bool) {
        self.is_posting_together = is_posting;
    }

    /// Has every write so far synced, whatever the policy, because another node is about to rely on them.
    pub(crate) fn sync_barrier(&mut self) -> BatchId {
        self.must_sync |= !self.ops.is_empty() || self.unsynced_since.is_some();
        self.flush_soon(self.latest())
    }

    /// Forces a new synced batch, even if nothing is pending. The write fails if a standby has taken the store's
    /// lock, so a replaced master never reports stale marks to a peer.
    pub(crate) fn fenced_barrier(&mut self) -> BatchId {
        self.must_sync = true;
        self.sync_barrier()
    }

    pub(crate) fn is_done(&self, batch_id: BatchId) -> bool {
        batch_id <= self.done
    }

    /// Whether the batch would survive a power cut. Under a relaxed `sync`, a batch can be done before that.
    pub(crate) fn is_synced(&self, batch_id: BatchId) -> bool {
        batch_id <= self.synced
    }

    /// Whether the store has as many batches as it may get.
    fn is_busy(&self) -> bool {
        self.in_flight.len() >= MAX_BATCHES_IN_FLIGHT
    }

    fn sync_due(&self) -> Option<Monotonic> {
        match self.policy {
            SyncPolicy::Every(interval) => self.unsynced_since.map(|since| since + interval),
            SyncPolicy::Always | SyncPolicy::Never => None,
        }
    }

    /// When [`Self::take_batch`] will have something, if nothing else happens.
    pub(crate) fn deadline(&self) -> Option<Monotonic> {
        // Writes that nobody waits for do not queue up behind another batch.
        let lazy = self.gathering_since.filter(|_| self.in_flight.is_empty()).map(|since| since + LAZY_WRITE);
        lazy.into_iter().chain(self.sync_due()).min().filter(|_| !self.is_busy())
    }

    /// What is due to go to the store, in order.
    pub(crate) fn take_requests(&mut self, now: Monotonic) -> impl Iterator<Item = StoreRequest> + use<> {
        let write = self.take_batch(now).map(StoreRequest::Write);
        let reads = (!self.reads.is_empty()).then(|| mem::take(&mut self.reads));
        assert!(reads.is_none() || self.ops.is_empty(), "a read must see every write before it");
        self.is_reading |= reads.is_some();
        write.into_iter().chain(reads.map(StoreRequest::Read))
    }

    pub(crate) fn take_batch(&mut self, now: Monotonic) -> Option<WriteBatch> {
        if !self.ops.is_empty() {
            self.gathering_since.get_or_insert(now);
        }
        let due = self.urgent || self.gathered_bytes >= self.max_gathered_bytes / 8;
        if self.is_busy() || !(due || self.deadline().is_some_and(|deadline| deadline <= now)) {
            return None;
        }
        let sync = self.must_sync || self.policy == SyncPolicy::Always || self.sync_due().is_some_and(|due| due <= now);
        if sync {
            self.unsynced_since = None;
        } else if !self.ops.is_empty() {
            self.unsynced_since.get_or_insert(now);
        }
        (self.urgent, self.must_sync, self.gathering_since) = (false, false, None);
        let (id, message_bytes, bytes) =
            (self.open, mem::take(&mut self.gathered_bytes), mem::take(&mut self.unwritten.gathered));
        self.open.0 += 1;
        self.in_flight.push_back(InFlight { id, sync, message_bytes, bytes });
        self.in_flight_message_bytes += message_bytes;
        self.unwritten.with_store += bytes;
        let capacity = self.ops.len();
        Some(WriteBatch {
            id,
            ops: mem::replace(&mut self.ops, Vec::with_capacity(capacity)),
            bytes: message_bytes,
            sync,
        })
    }

    /// The store has committed this batch and all earlier ones.
    pub(crate) fn committed(&mut self, id: BatchId) {
        assert!(self.done < id && id < self.open, "only a batch in flight can be committed");
        self.done = id;
        while let Some(batch) = self.in_flight.pop_front_if(|batch| batch.id <= id) {
            self.in_flight_message_bytes -= batch.message_bytes;
            self.unwritten.with_store -= batch.bytes;
            if batch.sync {
                self.synced = batch.id;
            }
        }
    }

    pub(crate) fn read_done(&mut self) {
        assert!(mem::take(&mut self.is_reading), "only a read in flight can be done");
    }
}

/// Reads back what [`WriteBatcher::put`] left in one table.
pub(crate) fn recover<K: DeserializeOwned, V: DeserializeOwned>(
    records: &BTreeMap<Bytes, Bytes>,
    table: Table,
) -> Result<Vec<(K, V)>, StoreError> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        StoreError::Fatal(format!("the store holds a {table:?} record that this version cannot read: {cause}"))
    };
    let rows = records.iter().filter(|(key, _)| key.first() == Some(&(table as u8)));
    rows.map(|(key, value)| match value.split_first() {
        Some((&RECORD_VERSION, value)) => Ok((
            postcard::from_bytes(&key[1..]).map_err(|error| unreadable(&error))?,
            postcard::from_bytes(value).map_err(|error| unreadable(&error))?,
        )),
        _ => Err(unreadable(&"it is of a newer version")),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(writes: &mut WriteBatcher) {
        writes.put(Table::Identity, &(), &1u8);
    }

    #[test]
    fn several_batches_are_in_flight_and_later_writes_wait_together() {
        let mut writes = WriteBatcher::new(SyncPolicy::Always);
        let turn = |writes: &mut WriteBatcher| {
            write(writes);
            (writes.flush_soon(writes.latest()), writes.take_batch(Monotonic(0)).map(|batch| batch.ops.len()))
        };
        let ids = [(); MAX_BATCHES_IN_FLIGHT].map(|()| turn(&mut writes)).map(|(id, taken)| taken.map(|_| id).unwrap());
        assert_eq!([(); 2].map(|()| turn(&mut writes).1), [None, None]);
        writes.committed(ids[1]);
        assert_eq!([0, 1, 2].map(|index| writes.is_done(ids[index])), [true, true, false]);
        assert_eq!(turn(&mut writes).1, Some(3));
    }

    #[test]
    fn a_read_follows_the_writes_before_it() {
        let mut writes = WriteBatcher::new(SyncPolicy::Always);
        write(&mut writes);
        writes.read(Read { queue: crate::store::SubqueueId(1), positions: 0..1, budget: 1 });
        let requests = Vec::from_iter(writes.take_requests(Monotonic(0)));
        assert!(matches!(requests[..], [StoreRequest::Write(_), StoreRequest::Read(_)]) && !writes.can_read());
    }

    #[test]
    fn a_write_that_nobody_waits_for_goes_a_little_later() {
        let mut writes = WriteBatcher::new(SyncPolicy::Always);
        write(&mut writes);
        assert!(writes.take_batch(Monotonic(5)).is_none());
        assert_eq!(writes.deadline(), Some(Monotonic(5) + LAZY_WRITE));
        assert!(writes.take_batch(Monotonic(5) + LAZY_WRITE).is_some());
    }

    #[test]
    fn producers_wait_while_a_batch_of_the_set_size_is_gathered() {
        let mut writes = WriteBatcher { max_gathered_bytes: 4096, ..WriteBatcher::new(SyncPolicy::Always) };
        let message = std::sync::Arc::new(crate::message::Message::sample("queue://q", 1, &[0; 2000]));
        let congested = [(); 2].map(|()| {
            writes.push(Op::Add { message: message.clone(), counts: Default::default(), places: Default::default() });
            writes.is_full()
        });
        assert_eq!(congested, [false, true]);
        assert!(writes.take_batch(Monotonic(0)).is_some() && !writes.is_full());
    }

    #[test]
    fn a_barrier_syncs_what_a_relaxed_policy_only_wrote() {
        let mut writes = WriteBatcher::new(SyncPolicy::Never);
        write(&mut writes);
        writes.flush_soon(writes.latest());
        assert!(!writes.take_batch(Monotonic(0)).unwrap().sync);
        writes.committed(BatchId(1));
        let batch_id = writes.sync_barrier();
        assert!(!writes.is_done(batch_id));
        assert!(writes.take_batch(Monotonic(0)).unwrap().sync);
    }

    #[test]
    fn an_interval_policy_syncs_when_the_interval_is_over() {
        let mut writes = WriteBatcher::new(SyncPolicy::Every(Duration::from_millis(100)));
        write(&mut writes);
        writes.flush_soon(writes.latest());
        assert!(!writes.take_batch(Monotonic(0)).unwrap().sync);
        writes.committed(BatchId(1));
        assert!(writes.take_batch(Monotonic(99)).is_none());
        assert!(writes.take_batch(Monotonic(100)).unwrap().sync);
    }
}
