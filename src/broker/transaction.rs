//! Sends and settlements that stand or fall together.
//!
//! They are staged in memory, and the store hears nothing until the commit. That happens within one turn, so it is
//! one atomic batch, and a crash rolls back whatever was open.

use super::Broker;
use super::admission::Work;
use super::api::{ConsumerId, MAX_OPEN_TRANSACTIONS, Outcome, Refusal, SessionId, TransactionId, Xid};
use super::ranges::Sight;
use super::routing::Outgoing;
use super::session::Session;
use super::settlement::Held;
use crate::queues::{DestinationId, Queues};
use crate::store::QueueId;

/// What a transaction, and each settlement in it, counts for against the node's memory.
const STAGING_COST: u64 = 160;

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) sends: Vec<Outgoing>,
    pub(super) settlements: Vec<((SessionId, ConsumerId), Held, Outcome)>,
    pub(super) cost: u64,
    /// Its commit keeps no order with anything else on its connection.
    pub(super) apart: bool,
    /// It can only be rolled back.
    pub(super) spoiled: bool,
    /// Once there is room for it, it is not committed but kept as this prepared branch.
    pub(super) preparing: Option<Box<Xid>>,
}

impl Session {
    pub(super) fn spoil(&mut self, id: TransactionId) {
        self.transactions.entry(id).and_modify(|transaction| transaction.spoiled = true);
    }
}

impl Transaction {
    /// Whether the commit frees as much as it takes. Making such a one wait for room could wait for ever.
    pub(super) fn pays_its_way(&self) -> bool {
        let leases = self.settlements.iter().filter_map(|(_, held, _)| held.lease.as_ref());
        leases.map(|lease| lease.claim.entry.cost).sum::<u64>()
            >= self.sends.iter().map(|send| send.message.cost()).sum()
    }

    pub(super) fn settles_from(&self, destination: DestinationId, queues: &Queues) -> bool {
        let mut leases = self.settlements.iter().filter_map(|(_, held, _)| held.lease.as_ref());
        leases.any(|lease| queues[lease.claim.queue].destination == destination)
    }
}

impl Broker {
    /// Open transactions may take half the node's memory.
    fn reserve(&mut self, cost: u64) -> Result<(), Refusal> {
        let limit = self.queues.limits().memory / 2;
        if self.staged_bytes + cost > limit {
            return Err(Refusal::Limit { what: "bytes in open transactions", limit: limit as usize });
        }
        self.count_staged(cost as i64);
        Ok(())
    }

    pub(super) fn count_staged(&mut self, cost: i64) {
        self.staged_bytes = self.staged_bytes.saturating_add_signed(cost);
        self.queues.pin(cost);
    }

    pub(super) fn begin(&mut self, session: SessionId, id: TransactionId, apart: bool) -> Result<(), Refusal> {
        if self.sessions[&session].transactions.len() >= MAX_OPEN_TRANSACTIONS {
            return Err(Refusal::Limit { what: "open transactions on one connection", limit: MAX_OPEN_TRANSACTIONS });
        }
        self.reserve(STAGING_COST)?;
        let transaction = self.session(session).transactions.entry(id).or_default();
        (transaction.cost, transaction.apart) = (transaction.cost + STAGING_COST, apart);
        Ok(())
    }

    pub(super) fn stage_send(&mut self, session: SessionId, id: TransactionId, send: Outgoing) -> Result<(), Refusal> {
        if !self.sessions[&session].transactions.contains_key(&id) {
            return Err(Refusal::NoSuchTransaction);
        }
        let cost = send.message.cost();
        // Now, so that a send that cannot work fails by itself and not the whole commit.
        self.route(&send, &mut Default::default())?;
        self.reserve(cost)?;
        let transaction = self.session(session).transactions.entry(id).or_default();
        transaction.cost += cost;
        transaction.sends.push(send);
        Ok(())
    }

    pub(super) fn stage_settlement(
        &mut self,
        session: SessionId,
        id: TransactionId,
        consumer: ConsumerId,
        held: Held,
        outcome: Outcome,
    ) {
        self.count_staged(STAGING_COST as i64);
        let transaction = self.session(session).transactions.entry(id).or_default();
        transaction.cost += STAGING_COST;
        transaction.settlements.push(((session, consumer), held, outcome));
    }

    pub(super) fn take_transaction(&mut self, session: SessionId, id: TransactionId) -> Result<Transaction, Refusal> {
        self.session(session).transactions.remove(&id).ok_or(Refusal::NoSuchTransaction)
    }

    pub(super) fn unless_spoiled(&mut self, transaction: Transaction) -> Result<Transaction, Refusal> {
        if !transaction.spoiled {
            return Ok(transaction);
        }
        self.roll_back(transaction);
        Err(Refusal::RolledBack)
    }

    /// The part of a commit that is left once its sends are in.
    pub(super) fn commit_settlements(&mut self, session: SessionId, transaction: Transaction) {
        self.count_staged(-(transaction.cost as i64));
        for (_, held, outcome) in transaction.settlements {
            held.lease.into_iter().for_each(|lease| self.end_lease(session, lease, outcome));
        }
    }

    /// As in ActiveMQ, a consumer that is still there keeps its messages, and may settle them again.
    pub(super) fn roll_back(&mut self, transaction: Transaction) {
        self.count_staged(-(transaction.cost as i64));
        for ((session, id), mut held, _) in transaction.settlements.into_iter().rev() {
            match self.sessions.get_mut(&session).and_then(|session| session.consumers.get_mut(&id)) {
                Some(consumer) => {
                    if held.sight != Sight::Seen {
                        held.lease.iter_mut().for_each(|lease| self.queues.count_deliveries(&mut lease.claim, 1));
                    }
                    match held.sight {
                        Sight::Unknown => consumer.outstanding += 1,
                        Sight::Seen | Sight::RolledBack => held.sight = Sight::RolledBack,
                    }
                    consumer.held.insert(consumer.held.partition_point(|earlier| earlier.tag < held.tag), held);
                }
                None => held.lease.into_iter().for_each(|lease| self.give_back(lease)),
            }
        }
    }

    /// A subscriber's queue is going, and its copies with it, whatever becomes of the transactions that settled them.
    pub(super) fn drop_from_transactions(&mut self, session: SessionId, queue: QueueId) {
        let state = self.sessions.get_mut(&session).expect("an attachment's session is live");
        let waiting = state.stalled.iter_mut().filter_map(|parked| match &mut parked.work {
            Work::Commit(transaction) => Some(transaction),
            Work::Send(_) => None,
        });
        let settlements = state.transactions.values_mut().chain(waiting).flat_map(|open| &mut open.settlements);
        for lease in settlements.filter_map(|(_, held, _)| held.lease.take_if(|lease| lease.claim.queue == queue)) {
            self.queues.remove(lease.claim);
        }
    }
}
