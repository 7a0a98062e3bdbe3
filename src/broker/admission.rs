//! Takes in sends and commits, and makes them wait at the limits.
//!
//! What waits holds up only what must stay behind it: later sends to the same destination, and whatever its own
//! connection commits, or sends after a commit. Acknowledgements always pass, and so do commits that are apart.

use std::collections::VecDeque;
use std::mem;

use super::Broker;
use super::api::{Refusal, SessionId, Token};
use super::crowd::Share;
use super::demand::Elsewhere;
use super::routing::{Outgoing, Posting, Postings};
use super::transaction::Transaction;
use crate::message::{Kind, Message};
use crate::queues::DestinationId;
use crate::time::Moment;

/// The cost of waiting sends that are kept after their connections have ended. Beyond it they are dropped, unconfirmed.
const MAX_ORPHANED_BYTES: u64 = 16 << 20;

pub(super) enum Work {
    Send(Outgoing),
    Commit(Transaction),
}

/// Work that has not been taken in yet.
pub(super) struct Parked {
    pub(super) session: SessionId,
    pub(super) work: Work,
    pub(super) confirm: Option<Token>,
    /// What it still takes of its session's command window.
    pub(super) charge: u64,
    pub(super) since: Moment,
    /// Set once a send waits.
    pub(super) share: Option<Share>,
}

impl Work {
    fn sends(&self) -> &[Outgoing] {
        match self {
            Self::Send(send) => std::slice::from_ref(send),
            Self::Commit(transaction) => &transaction.sends,
        }
    }

    fn is_apart(&self) -> bool {
        matches!(self, Self::Commit(transaction) if transaction.apart)
    }

    fn cost(&self) -> u64 {
        self.sends().iter().map(|send| send.message.cost()).sum()
    }
}

impl Broker {
    /// Takes a send in if it is of the usual kind, and otherwise hands it back for [`Self::submit`]: nothing waits
    /// on this node, and the send is for one destination, which is open and has room.
    #[inline]
    pub(super) fn admit_at_once(
        &mut self,
        session: SessionId,
        send: Outgoing,
        elsewhere: &mut impl Elsewhere,
    ) -> Option<Outgoing> {
        let destination = self.sole_destination(&send).filter(|_| !self.has_parked());
        let Some(destination) = destination.filter(|&id| self.lacks_room(id, &send.message).is_none()) else {
            return Some(send);
        };
        let persistent = send.message.head.persistent;
        if self.is_fresh(&send) {
            self.publish(destination, send.message, elsewhere);
        }
        if persistent {
            self.note_write(session);
        }
        None
    }

    /// False for a resend, which is confirmed like the first, once that is safe.
    #[inline]
    fn is_fresh(&mut self, send: &Outgoing) -> bool {
        match send.bridged {
            Some(arrival) => self.resends.accept_bridged(&send.message.head, arrival, &mut self.queues.ledger),
            None => self.resends.accept(&send.message.head, &mut self.queues.ledger),
        }
    }

    pub(super) fn submit(&mut self, parked: Parked, elsewhere: &mut impl Elsewhere) {
        let session = parked.session;
        let state = self.session(session);
        let behind_commit = state.stalled.iter().any(|earlier| !earlier.work.is_apart());
        let behind_send = state.parked > 0 && matches!(parked.work, Work::Commit(_));
        if (behind_commit || behind_send) && !parked.work.is_apart() {
            let Some(parked) = self.let_wait(parked) else { return };
            self.session(session).stalled.push_back(parked);
            self.stalled.insert(session);
        } else if let Some(commit) = self.offer(parked, elsewhere) {
            self.session(session).stalled.push_back(commit);
            self.stalled.insert(session);
        }
    }

    /// Takes the work in, refuses it, or parks it. A commit that must wait is handed back.
    fn offer(&mut self, parked: Parked, elsewhere: &mut impl Elsewhere) -> Option<Parked> {
        let Work::Send(send) = &parked.work else { return self.attempt(parked, elsewhere).map(|(commit, _)| commit) };
        let ahead = if self.parked.is_empty() { None } else { self.queues.find(&send.message.head.destination) };
        let (parked, destination) = match ahead.filter(|destination| self.parked.contains_key(destination)) {
            Some(destination) => (parked, destination),
            None => {
                let (parked, full) = self.attempt(parked, elsewhere)?;
                self.advise_full(full);
                let addressed = self.open(&parked.work.sends()[0].message.head.destination);
                (parked, addressed)
            }
        };
        let mut parked = self.let_wait(parked)?;
        let session = self.session(parked.session);
        session.parked += 1;
        // One send waits outside the window, or a large one would stop its connection's acknowledgements.
        if session.parked == 1 {
            session.owe(mem::take(&mut parked.charge));
        }
        self.parked.entry(destination).or_default().push_back(parked);
        None
    }

    /// Takes the work in or refuses it. Otherwise returns it, with the destination that is full.
    fn attempt(&mut self, parked: Parked, elsewhere: &mut impl Elsewhere) -> Option<(Parked, DestinationId)> {
        let mut postings = Postings::new();
        let mut ends = smallvec::SmallVec::<[usize; 1]>::new();
        let mut result = parked.work.sends().iter().try_for_each(|send| {
            self.route(send, &mut postings)?;
            ends.push(postings.len());
            Ok(())
        });
        if let Some(full) = self.find_full(&parked.work, &postings).filter(|_| result.is_ok()) {
            let timeout = self.queues[full].policy.send_timeout.or(self.queues.limits().send_timeout);
            match timeout.map(|timeout| parked.since + timeout) {
                Some(deadline) if deadline <= self.now.moment => {
                    result = Err(Refusal::Full(self.queues[full].name.clone()))
                }
                deadline => {
                    deadline.into_iter().for_each(|deadline| self.queues.touch_at(full, deadline));
                    return Some((parked, full));
                }
            }
        }

        let Parked { session, mut work, confirm, charge, .. } = parked;
        let preparing = if let Work::Commit(transaction) = &mut work { transaction.preparing.take() } else { None };
        if result.is_ok() && preparing.is_none() {
            let (mut postings, mut start) = (postings.into_iter(), 0);
            for (send, end) in work.sends().iter().zip(ends) {
                let copies = postings.by_ref().take(end - mem::replace(&mut start, end));
                let fresh = self.is_fresh(send);
                copies.filter(|_| fresh).for_each(|posting| self.post(posting, elsewhere));
                if send.message.head.persistent {
                    self.note_write(session);
                }
            }
        }
        match work {
            Work::Commit(transaction) if result.is_ok() => match preparing {
                Some(xid) => self.hold_prepared(session, *xid, transaction),
                None => self.commit_settlements(session, transaction),
            },
            Work::Commit(transaction) => self.roll_back(transaction),
            Work::Send(_) => {}
        }
        self.answer(session, result, confirm, None, charge);
        None
    }

    fn find_full(&self, work: &Work, postings: &[Posting]) -> Option<DestinationId> {
        let mut full = postings.iter().filter_map(|posting| self.lacks_room(posting.destination, &posting.message));
        match work {
            Work::Send(_) => full.next(),
            // Its own settlements may be what would make the room.
            Work::Commit(transaction) => {
                let own = |full: &DestinationId| transaction.settles_from(*full, &self.queues);
                full.find(|full| !own(full))
                    .filter(|&full| self.queues.own_limit_reached(full).is_some() || !transaction.pays_its_way())
            }
        }
    }

    /// The destination, or a durable subscription to it, that has no room for the message.
    #[inline]
    pub(super) fn lacks_room(&self, destination: DestinationId, message: &Message) -> Option<DestinationId> {
        let kind = message.head.destination.kind();
        let stored = message.head.persistent && !kind.is_temporary();
        let lacks = |&id: &DestinationId| {
            ((!stored || kind == Kind::Topic) && !self.queues.admits_to_memory(id))
                || (stored && !self.queues.admits_to_store(id, message.cost()))
        };
        let audience = if kind == Kind::Topic { self.audiences.get(&destination) } else { None };
        let hidden = audience.and_then(|audience| audience.collectors.iter().map(|it| it.hidden).find(lacks));
        hidden.or(Some(destination).filter(lacks))
    }

    pub(super) fn post(&mut self, Posting { destination, message, due }: Posting, elsewhere: &mut impl Elsewhere) {
        match due {
            Some(due) => self.schedule(destination, message, due),
            None => self.publish(destination, message, elsewhere),
        }
    }

    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty() || !self.stalled.is_empty()
    }

    /// Takes in the waiting work that there is room for now.
    pub(super) fn admit_parked(&mut self, elsewhere: &mut impl Elsewhere) {
        for (destination, mut sends) in mem::take(&mut self.parked) {
            while let Some(send) = sends.pop_front() {
                let (session, cost) = (send.session, send.work.cost());
                if let Some((send, _)) = self.attempt(send, elsewhere) {
                    sends.push_front(send);
                    self.parked.insert(destination, sends);
                    break;
                }
                match self.sessions.get_mut(&session) {
                    Some(state) => state.parked -= 1,
                    None => self.orphaned_bytes -= cost,
                }
                self.attend(session);
            }
        }
        for session in mem::take(&mut self.stalled) {
            self.resume_stalled(session, elsewhere);
        }
    }

    fn resume_stalled(&mut self, session: SessionId, elsewhere: &mut impl Elsewhere) {
        let mut passed = 0;
        while let Some(state) = self.sessions.get_mut(&session)
            && let Some(next) = state.stalled.get(passed)
        {
            let apart = next.work.is_apart();
            if state.parked > 0 && matches!(next.work, Work::Commit(_)) && !apart {
                break;
            }
            let next = state.stalled.remove(passed).expect("it was just found");
            if let Some(commit) = self.offer(next, elsewhere) {
                self.session(session).stalled.insert(passed, commit);
                passed += 1;
                if !apart {
                    break;
                }
            }
        }
        if self.sessions.get(&session).is_some_and(|state| !state.stalled.is_empty()) {
            self.stalled.insert(session);
        }
        self.attend(session);
    }

    /// A client that sends and hangs up at once should not lose messages to a moment's congestion.
    pub(super) fn orphan_parked(&mut self, session: SessionId) {
        let mut full = false;
        let mut keep = |send: &Parked| {
            if send.session != session {
                return true;
            }
            full |= self.orphaned_bytes + send.work.cost() > MAX_ORPHANED_BYTES;
            if full {
                self.dropped += 1;
            } else {
                self.orphaned_bytes += send.work.cost();
            }
            !full
        };
        self.parked.retain(|_, sends: &mut VecDeque<Parked>| {
            sends.retain(&mut keep);
            !sends.is_empty()
        });
    }
}
