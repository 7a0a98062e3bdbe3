//! Deliveries that a client has settled, on their way to being ended, either at once or by a transaction.

use smallvec::SmallVec;

use super::leases::Lease;
use super::unacked::{ReceiveState, Unacked};
use crate::broker::api::{ClientKey, ConsumerId, Outcome, Tag};
use crate::broker::clients::ConsumerKey;
use crate::message::MessageId;

pub(crate) struct SettledDelivery {
    /// The consumer that gets it back if its transaction is rolled back.
    pub(super) consumer: ConsumerKey,
    pub(super) delivery: Unacked,
    pub(super) outcome: Outcome,
}

/// What one command has settled.
#[derive(Default)]
#[must_use]
pub(crate) struct Settled {
    pub(crate) deliveries: SmallVec<[SettledDelivery; 1]>,
    /// The command also named deliveries from an earlier connection, which the node will deliver again. A transaction
    /// that has done work for them must not commit.
    pub(crate) is_incomplete: bool,
}

impl SettledDelivery {
    /// One that a prepared branch held before a restart. No consumer has this key, since ids start at 1.
    pub(super) fn recovered(lease: Lease, outcome: Outcome) -> Self {
        let id = MessageId { producer: "".into(), sequence: 0 };
        let delivery = Unacked { tag: Tag(0), id, lease: Some(lease), state: ReceiveState::Seen };
        Self { consumer: ConsumerKey { client: ClientKey::NONE, id: ConsumerId::UNKNOWN }, delivery, outcome }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.delivery.lease.as_ref()
    }

    pub(crate) fn take_lease_if(&mut self, condition: impl FnOnce(&Lease) -> bool) -> Option<Lease> {
        self.delivery.lease.take_if(|lease| condition(lease))
    }
}
