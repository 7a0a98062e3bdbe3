//! What the store holds of a prepared XA branch.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::transaction::Transaction;
use crate::broker::api::Outcome;
use crate::broker::dedup::DedupKey;
use crate::broker::dispatcher::{Dispatcher, Lease};
use crate::broker::fanout::Publish;
use crate::message::{Destination, Head, Message};
use crate::queues::{Entry, Subqueues};
use crate::store::SubqueueId;

/// The branch's persistent sends, and its settlements of stored messages.
#[derive(Serialize, Deserialize)]
pub(super) struct BranchRecord {
    sends: Vec<(Head, Bytes, Vec<Destination>)>,
    claims: Vec<(SubqueueId, Entry, Option<DedupKey>, Outcome)>,
}

impl BranchRecord {
    pub(super) fn of(transaction: &Transaction) -> Self {
        let sends = transaction.sends.iter().filter_map(|Publish { message, also, .. }| {
            let is_stored = message.head.persistent && !message.head.destination.kind().is_temporary();
            is_stored.then(|| (message.head.clone(), message.body.clone(), also.clone()))
        });
        let claims = transaction.settlements.iter().filter_map(|settled| {
            let Lease { claim, dedup_key } = settled.lease()?;
            claim.entry.stored.then_some((claim.queue, claim.entry, *dedup_key, settled.outcome()))
        });
        Self { sends: sends.collect(), claims: claims.collect() }
    }

    /// Rebuilds the branch after a restart, and claims its messages again.
    pub(super) fn into_transaction(self, queues: &mut Subqueues, dispatcher: &mut Dispatcher) -> Transaction {
        let mut transaction = Transaction::default();
        for (head, body, also) in self.sends {
            let message = Arc::new(Message { head, body });
            transaction.cost += message.cost();
            transaction.sends.push(Publish { message, also, bridged: None, subscription: None });
        }
        for (queue, entry, dedup_key, outcome) in self.claims {
            if let Some(claim) = queues.reclaim(queue, entry) {
                transaction.settlements.push(dispatcher.recover_settlement(Lease { claim, dedup_key }, outcome));
            }
        }
        transaction
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::api::Xid;
    use crate::context::writes::Table;
    use crate::store::DeliveryCounts;

    const SAMPLE: &str = "0a0201020103010749443a7465737407000171020104010000000004626f647901010174\
                          010405c50201000001db46c806131f92f2a98ab276ada2245300";

    #[test]
    fn a_stored_branch_keeps_its_format() {
        let Message { head, body } = Message::sample("queue://q", 7, b"body");
        let entry = Entry { position: 5, cost: 325, stored: true, counts: DeliveryCounts::default() };
        let xid = Xid { format: 1, global: [2].into(), branch: [3].into() };
        let record = BranchRecord {
            claims: vec![(SubqueueId(4), entry, Some(DedupKey::of_branch(&xid, &head)), Outcome::Accepted)],
            sends: vec![(head, body, vec!["topic://t".parse().unwrap()])],
        };
        let bytes = crate::base::encoding::tagged(Table::Branch as u8, &(xid, record));
        assert_eq!(data_encoding::HEXLOWER.encode(&bytes), SAMPLE);
    }
}
