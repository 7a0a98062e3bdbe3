//! Bounds what all of a node's clients take together, where each has a bound of its own that only a few may reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Broker;
use super::admission::{Parked, Work};
use super::api::{Output, Refusal, Subscription};
use crate::topology::ClientLimits;

/// The cost of the deliveries that may be on their way to one socket. One message may overshoot it.
const DELIVERY_WINDOW: u64 = 1 << 20;
/// The same, while those to all sockets exceed half of `limits.buffers`.
const CROWDED_WINDOW: u64 = 16 << 10;

/// A wildcard subscription is attached to each destination that it matches. This many for each that is allowed.
const ATTACHMENTS_EACH: usize = 5;

/// A subscription counts once more for each so many bytes of its names and selector.
const WEIGHT_BYTES: usize = 512;

pub(super) struct Crowd {
    limits: ClientLimits,
    pub(super) unflushed_cost: u64,
    /// Subscriptions and declared producers, by weight.
    pub(super) interests: usize,
    pub(super) attachments: usize,
    waiting_cost: Arc<AtomicU64>,
}

/// A waiting send's part of the total, for as long as the send exists.
pub(super) struct Share(Arc<AtomicU64>, u64);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Subscription {
    pub(super) fn weight(&self) -> usize {
        let selector = self.selector.as_ref().map_or(0, |selector| selector.to_string().len());
        self.patterns.iter().map(|pattern| 1 + (pattern.name().len() + selector) / WEIGHT_BYTES).sum()
    }
}

impl Crowd {
    pub(super) fn new(limits: ClientLimits) -> Self {
        Self { limits, unflushed_cost: 0, interests: 0, attachments: 0, waiting_cost: Arc::default() }
    }

    pub(super) fn delivery_window(&self) -> u64 {
        if self.unflushed_cost > self.limits.buffers / 2 { CROWDED_WINDOW } else { DELIVERY_WINDOW }
    }

    pub(super) fn check_interest(&self, weight: usize) -> Result<(), Refusal> {
        let limit = self.limits.subscriptions;
        if self.interests + weight > limit {
            return Err(Refusal::Limit { what: "subscriptions and producers on one node", limit });
        }
        self.check_attachments()
    }

    /// `open` is how many there are.
    pub(super) fn check_destination(&self, open: usize) -> Result<(), Refusal> {
        let limit = self.limits.destinations;
        if open >= limit {
            Err(Refusal::Limit { what: "destinations on one node", limit })
        } else {
            self.check_attachments()
        }
    }

    fn check_attachments(&self) -> Result<(), Refusal> {
        let limit = ATTACHMENTS_EACH * self.limits.subscriptions;
        let what = "pairs of a subscription and a destination that it matches";
        if self.attachments < limit { Ok(()) } else { Err(Refusal::Limit { what, limit }) }
    }
}

impl Broker {
    /// Counts a send that is about to wait. While many wait, its connection is held; while too many do, it is refused.
    pub(super) fn let_wait(&mut self, mut parked: Parked) -> Option<Parked> {
        let (Work::Send(send), None) = (&parked.work, &parked.share) else { return Some(parked) };
        let (total, buffers) = (&self.crowd.waiting_cost, self.crowd.limits.buffers);
        let before = total.fetch_add(send.message.cost(), Ordering::Relaxed);
        parked.share = Some(Share(total.clone(), send.message.cost()));
        if before >= 2 * buffers {
            let refusal = Refusal::Limit { what: "bytes in sends that wait for room", limit: 2 * buffers as usize };
            self.answer(parked.session, Err(refusal), parked.confirm, None, parked.charge);
            return None;
        }
        let session = self.session(parked.session);
        if before >= buffers / 2 && !std::mem::replace(&mut session.held, true) {
            session.notify(Output::Hold(true));
        }
        Some(parked)
    }
}
