//! Sends and settlements that take effect together or not at all.
//!
//! They are staged in memory, and nothing is written until the commit. A commit happens within one turn, so it is one
//! atomic batch, and a crash rolls back whatever was open.

mod branch_record;
mod branches;
mod broken;
mod transaction;

use std::collections::BTreeMap;

pub(crate) use self::branches::prepared_branches;
use self::broken::BrokenBranches;
pub(super) use self::transaction::Transaction;
use super::api::{ClientKey, Error, MAX_OPEN_TRANSACTIONS, TransactionId, Xid};
use super::clients::Clients;
use super::dispatcher::{Dispatcher, Settled};
use super::fanout::Publish;
use crate::context::Context;
use crate::queues::Subqueues;

/// What a transaction itself, and each settlement in it, counts against the node's memory.
const STAGING_COST: u64 = 160;

/// An XA branch that is not prepared yet.
#[derive(Default)]
struct OpenBranch {
    parts: Vec<(ClientKey, TransactionId)>,
    /// A part has failed, or has ended with its connection.
    rollback_only: bool,
}

/// What is left to do after a step of an XA branch.
#[must_use]
pub(super) enum BranchProgress {
    Done,
    /// The branch did no work, and has ended.
    Empty,
    /// This must wait for room, and is then committed or prepared.
    Admit(Transaction),
    /// The branch was prepared earlier, and is now to be decided.
    AlreadyPrepared,
}

#[derive(Default)]
pub(super) struct Transactions {
    /// A client without open transactions has no entry.
    open: BTreeMap<ClientKey, BTreeMap<TransactionId, Transaction>>,
    open_branches: BTreeMap<Xid, OpenBranch>,
    prepared: BTreeMap<Xid, Transaction>,
    broken: BrokenBranches,
    /// The cost of all transactions that have not ended, including those whose commits are blocked.
    staged_bytes: u64,
}

impl Transactions {
    pub(super) fn staged_bytes(&self) -> u64 {
        self.staged_bytes
    }

    pub(super) fn open_count(&self, client: ClientKey) -> usize {
        self.open.get(&client).map_or(0, BTreeMap::len)
    }

    pub(super) fn open_of(&mut self, client: ClientKey) -> impl Iterator<Item = &mut Transaction> {
        self.open.get_mut(&client).into_iter().flat_map(BTreeMap::values_mut)
    }

    fn get_mut(&mut self, client: ClientKey, id: TransactionId) -> Result<&mut Transaction, Error> {
        self.open.get_mut(&client).and_then(|open| open.get_mut(&id)).ok_or(Error::NoSuchTransaction)
    }

    /// Fails if a command names a transaction that is not open.
    pub(super) fn require_open(&self, client: ClientKey, id: Option<TransactionId>) -> Result<(), Error> {
        let is_open = |id| self.open.get(&client).is_some_and(|open| open.contains_key(&id));
        if id.is_none_or(is_open) { Ok(()) } else { Err(Error::NoSuchTransaction) }
    }

    /// Open transactions may take half the node's memory, counting every copy that their sends will make.
    pub(super) fn allow_staging(&self, cx: &Context, cost: u64) -> Result<(), Error> {
        let limit = cx.limits().memory / 2;
        if self.staged_bytes + cost > limit {
            return Err(Error::Limit { what: "bytes in open transactions", limit: limit as usize });
        }
        Ok(())
    }

    fn count_staged(&mut self, queues: &mut Subqueues, cost: i64) {
        self.staged_bytes = self.staged_bytes.checked_add_signed(cost).expect("no more is released than was staged");
        queues.pin(cost);
    }

    pub(super) fn begin(
        &mut self,
        cx: &Context,
        queues: &mut Subqueues,
        client: ClientKey,
        id: TransactionId,
        unordered: bool,
    ) -> Result<(), Error> {
        if self.open_count(client) >= MAX_OPEN_TRANSACTIONS {
            return Err(Error::Limit { what: "open transactions on one connection", limit: MAX_OPEN_TRANSACTIONS });
        }
        self.allow_staging(cx, STAGING_COST)?;
        self.count_staged(queues, STAGING_COST as i64);
        let transaction = self.open.entry(client).or_default().entry(id).or_default();
        transaction.cost += STAGING_COST;
        transaction.unordered = unordered;
        Ok(())
    }

    pub(super) fn mark_rollback_only(&mut self, client: ClientKey, id: TransactionId) {
        if let Ok(transaction) = self.get_mut(client, id) {
            tracing::debug!(client = %client.0, transaction = id.0, "a transaction can now only be rolled back");
            transaction.rollback_only = true;
        }
    }

    /// `cost` covers all the copies that the send will make.
    pub(super) fn stage_send(
        &mut self,
        cx: &Context,
        queues: &mut Subqueues,
        client: ClientKey,
        id: TransactionId,
        publish: Publish,
        cost: u64,
    ) -> Result<(), Error> {
        self.allow_staging(cx, cost)?;
        let transaction = self.get_mut(client, id)?;
        transaction.cost += cost;
        transaction.sends.push(publish);
        self.count_staged(queues, cost as i64);
        Ok(())
    }

    /// The transaction must be open. This never fails for lack of memory, since only a commit would free any.
    pub(super) fn stage_settlements(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        (clients, dispatcher): (&mut Clients, &mut Dispatcher),
        client: ClientKey,
        id: TransactionId,
        settled: Settled,
    ) {
        if settled.is_incomplete {
            self.mark_rollback_only(client, id);
        }
        let count = settled.deliveries.len();
        let transaction = self.get_mut(client, id).expect("the caller has checked that it is open");
        transaction.cost += STAGING_COST * count as u64;
        transaction.settlements.extend(settled.deliveries);
        // The answer to the branch's `end` waits for this write.
        if (count > 0 || settled.is_incomplete) && broken::write_note(cx, transaction) {
            clients.note_write(cx, client);
        }
        self.count_staged(queues, STAGING_COST as i64 * count as i64);
        dispatcher.count_staged(client, count as isize);
    }

    /// Closes a transaction. The caller must pass it to [`Self::commit`] or [`Self::roll_back`] in the end.
    pub(super) fn take(
        &mut self,
        dispatcher: &mut Dispatcher,
        client: ClientKey,
        id: TransactionId,
    ) -> Result<Transaction, Error> {
        let open = self.open.get_mut(&client).ok_or(Error::NoSuchTransaction)?;
        let transaction = open.remove(&id).ok_or(Error::NoSuchTransaction)?;
        if open.is_empty() {
            self.open.remove(&client);
        }
        dispatcher.count_staged(client, -(transaction.settlements.len() as isize));
        Ok(transaction)
    }

    /// Returns the transaction if it may commit. Otherwise rolls it back, and fails.
    pub(super) fn require_committable(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        dispatcher: &mut Dispatcher,
        transaction: Transaction,
    ) -> Result<Transaction, Error> {
        if !transaction.rollback_only {
            return Ok(transaction);
        }
        self.roll_back(cx, queues, dispatcher, transaction);
        Err(Error::RolledBack)
    }

    /// Finishes a commit, once the caller has published its sends.
    pub(super) fn commit(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        clients: &mut Clients,
        dispatcher: &mut Dispatcher,
        client: ClientKey,
        mut transaction: Transaction,
    ) {
        broken::delete_note(cx, &mut transaction);
        self.count_staged(queues, -(transaction.cost as i64));
        dispatcher.end_deliveries(cx, queues, clients, client, transaction.settlements);
    }

    pub(super) fn roll_back(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        dispatcher: &mut Dispatcher,
        mut transaction: Transaction,
    ) {
        self.broken.adopt(cx, &mut transaction);
        let Transaction { sends, settlements, cost, .. } = transaction;
        tracing::debug!(sends = sends.len(), settlements = settlements.len(), "rolled a transaction back");
        self.count_staged(queues, -(cost as i64));
        for settled in settlements.into_iter().rev() {
            dispatcher.roll_back(cx, queues, settled);
        }
    }

    /// Rolls back all of a client's open transactions.
    pub(super) fn remove_client(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        dispatcher: &mut Dispatcher,
        client: ClientKey,
    ) {
        let Some(open) = self.open.remove(&client) else { return };
        self.leave_branches(client);
        for transaction in open.into_values() {
            dispatcher.count_staged(client, -(transaction.settlements.len() as isize));
            self.roll_back(cx, queues, dispatcher, transaction);
        }
    }

    /// The open transactions and the prepared branches.
    pub(super) fn all(&self) -> impl Iterator<Item = &Transaction> {
        self.open.values().flat_map(BTreeMap::values).chain(self.prepared.values())
    }

    /// `blocked` are the transactions whose commits wait for room.
    pub(super) fn check<'a>(
        &'a self,
        clients: &Clients,
        dispatcher: &Dispatcher,
        blocked: impl Iterator<Item = &'a Transaction>,
    ) {
        assert_eq!(
            self.staged_bytes,
            self.all().chain(blocked).map(Transaction::cost).sum::<u64>(),
            "the staged bytes"
        );
        assert!(self.open.keys().all(|&client| clients.get(client).is_some()), "a transaction outlived its client");
        for (client, _) in clients.iter() {
            let open = self.open.get(&client).into_iter().flat_map(BTreeMap::values);
            let staged: usize = open.map(|transaction| transaction.settlements.len()).sum();
            assert_eq!(dispatcher.staged_count(client), staged, "the staged settlements of {client:?}");
        }
        for &(client, id) in self.open_branches.values().flat_map(|branch| &branch.parts) {
            assert!(self.require_open(client, Some(id)).is_ok(), "a branch names a part that has ended");
        }
    }
}
