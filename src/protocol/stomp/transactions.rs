//! One connection's open transactions, by the names that its client gave them.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::error::{StompError, required};
use super::frame::{Excerpt, Frame};
use crate::broker::api::{MAX_OPEN_TRANSACTIONS, TransactionId};

const MAX_NAME_BYTES: usize = 2048;

#[derive(Default)]
pub(super) struct Transactions {
    open: BTreeMap<SmolStr, TransactionId>,
    begun: u64,
}

impl Transactions {
    pub(super) fn begin(&mut self, frame: &Frame<'_>) -> Result<TransactionId, StompError> {
        let name = required(frame, "transaction")?;
        if name.len() > MAX_NAME_BYTES {
            return Err(StompError::Limit { what: "bytes in a transaction's name", limit: MAX_NAME_BYTES });
        }
        if self.open.len() >= MAX_OPEN_TRANSACTIONS {
            return Err(StompError::Limit { what: "open transactions on a connection", limit: MAX_OPEN_TRANSACTIONS });
        }
        if self.open.contains_key(name) {
            return Err(StompError::TransactionInUse(Excerpt::of(name)));
        }
        self.begun += 1;
        self.open.insert(name.into(), TransactionId(self.begun));
        Ok(TransactionId(self.begun))
    }

    pub(super) fn end(&mut self, frame: &Frame<'_>) -> Result<TransactionId, StompError> {
        let name = required(frame, "transaction")?;
        self.open.remove(name).ok_or_else(|| StompError::NoSuchTransaction(Excerpt::of(name)))
    }

    /// The transaction that a SEND, ACK or NACK is part of, if any.
    pub(super) fn of(&self, frame: &Frame<'_>) -> Result<Option<TransactionId>, StompError> {
        let find = |name| self.open.get(name).copied().ok_or_else(|| StompError::NoSuchTransaction(Excerpt::of(name)));
        frame.header("transaction").filter(|name| !name.is_empty()).map(find).transpose()
    }
}
