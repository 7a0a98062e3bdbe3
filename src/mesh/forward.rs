//! Sends a queue's own messages toward the consumers on other nodes: the nearest first, and farther as those fill up.

use std::collections::VecDeque;

use smallvec::smallvec;

use super::Mesh;
use super::credit::{Purchase, Standing};
use crate::broker::{RemoteDemand, Rivals};
use crate::message::{DEAD_LETTER_CAUSE, Message};
use crate::queues::{Cause, DestinationId, Next, Queues, Taker, Verdict};
use crate::store::QueueId;
use crate::time::Now;

/// The transfers that one destination makes before the others get their turn.
pub(super) const QUANTUM: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub(super) destination: DestinationId,
    pub(super) remote: &'a [RemoteDemand],
    pub(super) rivals: &'a Rivals<'a>,
    pub(super) now: Now,
}

fn fits(demand: &RemoteDemand, message: &Message) -> bool {
    demand.route.as_ref().is_some_and(|route| message.body.len() as u64 <= route.message_size)
}

impl Offer<'_> {
    fn judge(&self, demand: &RemoteDemand, message: &Message) -> Verdict {
        let wants = |demand| self.rivals.judge_remote(demand, &message.head);
        let verdict = wants(demand);
        // Dead-lettering a dead letter would only bring it back here.
        let may_wait = || {
            message.head.property(DEAD_LETTER_CAUSE).is_some()
                || self.rivals.is_wanted_here(&message.head)
                || self.remote.iter().any(|other| fits(other, message) && wants(other) == Verdict::Take)
        };
        if verdict == Verdict::Take && !fits(demand, message) && may_wait() { Verdict::NotNow } else { verdict }
    }
}

impl Mesh {
    /// Returns whether anything was sent.
    pub(super) fn forward_main(&mut self, offer: Offer<'_>, queues: &mut Queues) -> bool {
        let Some(main) = queues[offer.destination].main.filter(|&main| !queues[main].is_empty()) else { return false };
        let cost = |demand: &RemoteDemand| demand.route.as_ref().map(|route| route.cost);
        let mut sent = 0;
        for equals in offer.remote.chunk_by(|one, next| cost(one) == cost(next)) {
            let first = self.traffic.entry(offer.destination).or_default().turn;
            let turns = (0..equals.len()).map(|offset| (first + offset) % equals.len());
            let mut turns: VecDeque<_> =
                turns.map(|index| (index, Taker::Remote(equals[index].target.clone()))).collect();
            while let Some((index, taker)) = turns.pop_front() {
                if sent == QUANTUM {
                    queues.touch(offer.destination);
                    return true;
                }
                if self.forward_one(offer, main, &equals[index], &taker, queues).is_some() {
                    sent += 1;
                    self.traffic.entry(offer.destination).or_default().turn = index + 1;
                    turns.push_back((index, taker));
                }
            }
        }
        sent > 0
    }

    /// `None` if this target can take nothing now. Whatever changes that touches the destination.
    fn forward_one(
        &mut self,
        offer: Offer<'_>,
        main: QueueId,
        demand: &RemoteDemand,
        taker: &Taker,
        queues: &mut Queues,
    ) -> Option<()> {
        let Offer { destination: id, rivals, now, .. } = offer;
        let (route, target) = (demand.route.as_ref()?, &demand.target);
        let link = self.usable(&route.hop)?;
        if link.accounts.standing(id, target) == Standing::Waiting || rivals.is_shut_out(demand.exclusive, &target.node)
        {
            return None;
        }
        let Next::Ready(position) = queues.next(main, taker, now, |queued| offer.judge(demand, &queued.message)) else {
            return None;
        };
        let queued = queues[main].at(position);
        if !fits(demand, &queued.message) {
            queues.bury(main, position, Cause::TooLarge { limit: route.message_size }, now.moment);
            return Some(());
        }
        let stay_until = queued.travel.stay_until;
        if stay_until > now.moment && rivals.is_wanted_here(&queued.message.head) {
            queues.touch_at(id, stay_until);
            self.traffic.get_mut(&id)?.intake(target)?.detained = true;
            return None;
        }
        let (cost, may_borrow) = (queued.entry.cost, queued.entry.history.moves == 0);
        let purchase =
            Purchase { id, destination: &queues[id].name, target, cost, spill: rivals.has_local(), may_borrow };
        if !link.accounts.afford(purchase, &mut link.output) {
            return None;
        }
        link.transfer(id, cost, position, smallvec![(target, main)], queues, now.moment)?;
        self.note_departure(id, target, cost);
        Some(())
    }
}
