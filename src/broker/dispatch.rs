//! Hands waiting messages to local consumers, in turn.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Broker;
use super::api::AckMode;
use super::audience::Rivals;
use super::consumer::Held;
use super::demand::{Appetite, RemoteDemand};
use crate::ledger::Ticket;
use crate::message::{Kind, Message};
use crate::queues::{Claim, DestinationId, Next, Queues, Taker, Verdict};
use crate::selector::Selector;
use crate::time::Now;

/// The deliveries that one destination makes before the others get their turn.
const QUANTUM: usize = 512;

/// What a look at one destination knows of the rest of the mesh.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) destination: DestinationId,
    pub(super) remote: &'a [RemoteDemand],
    pub(super) exclusive: bool,
    pub(super) now: Now,
}

impl Broker {
    /// Returns false if local consumers may want still more, in which case the destination is touched again.
    pub(crate) fn dispatch(&mut self, destination: DestinationId, remote: &[RemoteDemand], now: Now) -> bool {
        self.recent.insert(destination);
        self.queues.reap(destination, now);
        let Some(audience) = self.audiences.get(&destination) else { return true };
        let scene = Scene { destination, remote, exclusive: audience.has_exclusive(remote), now };
        let count = audience.attachments.len();
        let mut turns: VecDeque<usize> = (0..count).map(|offset| (audience.turn + offset) % count).collect();
        for _ in 0..QUANTUM + count {
            let Some(index) = turns.pop_front() else { return true };
            if self.serve(scene, index) {
                turns.push_back(index);
            }
        }
        self.queues.touch(destination);
        false
    }

    /// Gives one attachment its next message, if it has room and there is one.
    pub(super) fn serve(&mut self, scene: Scene<'_>, index: usize) -> bool {
        let Scene { destination, remote, exclusive, now } = scene;
        if !self.has_room(destination, index) {
            return false;
        }
        let audience = self.audiences.get_mut(&destination).expect("it has an attachment");
        let attachment = &audience.attachments[index];
        let (queue, serial) = (attachment.queue, attachment.serial);
        let shared = self.queues[destination].main == Some(queue);
        let rivals = audience.rivals(&self.name, remote, exclusive);
        if rivals.is_shut_out(attachment.exclusive, &self.name) {
            return false;
        }
        let next = self.queues.next(queue, &Taker::Consumer(serial), now, |queued| {
            if shared { rivals.judge_local(attachment, &queued.message.head) } else { Verdict::Take }
        });
        let Next::Ready(position) = next else {
            audience.attachments[index].hungry = next == Next::Nothing;
            return false;
        };
        let (claim, queued) = self.queues.take(queue, position, now.moment);
        audience.turn = index + 1;
        if shared && audience.note_group(&queued.message.head, serial) {
            self.queues[queue].reconsider();
            self.queues.touch(destination);
        }
        self.deliver(destination, index, queued.message, Some(claim));
        true
    }

    /// If the attachment has no room, arranges for the destination to be touched when it has.
    pub(super) fn has_room(&mut self, destination: DestinationId, index: usize) -> bool {
        let attachment = &mut self.audiences.get_mut(&destination).expect("it has an attachment").attachments[index];
        let session = self.sessions.get_mut(&attachment.session).expect("an attachment's session is live");
        attachment.hungry = false;
        if !session.has_window() {
            session.waiters.join(destination, &mut attachment.on_session_list);
            return false;
        }
        let consumer = session.consumers.get_mut(&attachment.consumer).expect("an attachment's consumer is live");
        if !consumer.has_room() {
            consumer.waiters.join(destination, &mut attachment.on_consumer_list);
        }
        consumer.has_room()
    }

    /// Without a claim, the message is a topic's copy for a consumer that does not acknowledge.
    pub(super) fn deliver(
        &mut self,
        destination: DestinationId,
        index: usize,
        message: Arc<Message>,
        mut claim: Option<Claim>,
    ) {
        let attachment = &mut self.audiences.get_mut(&destination).expect("it has an attachment").attachments[index];
        let session = self.sessions.get_mut(&attachment.session).expect("an attachment's session is live");
        let cost = claim.as_ref().map_or_else(|| message.cost(), |claim| claim.entry.cost);
        let redeliveries = claim.as_ref().map_or(0, |claim| claim.entry.history.deliveries);
        attachment.drained += cost;
        claim.iter_mut().for_each(|claim| self.queues.count_deliveries(claim, 1));
        // Were it to leave before its count is safe, a crash would repeat it with no flag.
        let ledger = &mut self.queues.ledger;
        let after = if message.head.persistent { ledger.hurry(ledger.latest()) } else { Ticket::default() };

        let id = attachment.consumer;
        let auto = session.consumers[&id].subscription.mode == AckMode::Auto;
        let message_id = (!auto).then(|| message.head.id.clone());
        let tag = session.deliver(id, message, redeliveries, after);
        let consumer = session.consumers.get_mut(&id).expect("an attachment's consumer is live");
        consumer.outstanding += 1;
        match (message_id, claim) {
            (Some(id), Some(claim)) => {
                consumer.held.push_back(Held { tag, id, claim });
                session.await_flush(tag, cost, None, None);
            }
            // A subscriber's queue may be gone before the flush, and nobody else would want its copy back.
            (_, Some(claim)) if self.queues[destination].main != Some(claim.queue) => {
                self.queues.remove(claim);
                session.await_flush(tag, cost, Some(id), None);
            }
            (_, claim) => session.await_flush(tag, cost, Some(id), claim),
        }
        session.list(attachment.session, &mut self.speaking);
    }

    /// Of the consumers that have this selector, or of all a topic's subscribers. Up to date after a dispatch.
    pub(crate) fn appetite(&self, destination: DestinationId, selector: Option<&Selector>) -> Appetite {
        let topic = self.queues[destination].name.kind() == Kind::Topic;
        let attachments = self.audiences.get(&destination).into_iter().flat_map(|audience| &audience.attachments);
        let mut appetite = Appetite::default();
        for attachment in attachments.filter(|attachment| topic || attachment.selector.as_ref() == selector) {
            appetite.present = true;
            appetite.hungry |= attachment.hungry;
            appetite.drained = match topic {
                true => appetite.drained.max(attachment.drained),
                false => appetite.drained + attachment.drained,
            };
        }
        // Copies that nobody wants any more must still be taken, or their sender would hold them for ever.
        appetite.hungry |= topic && !appetite.present;
        appetite
    }

    /// Lets the mesh take from the queues what local consumers leave to it.
    pub(crate) fn rivals<'a>(
        &'a mut self,
        destination: DestinationId,
        remote: &'a [RemoteDemand],
    ) -> (Rivals<'a>, &'a mut Queues) {
        let audience = &*self.audiences.entry(destination).or_default();
        (audience.rivals(&self.name, remote, audience.has_exclusive(remote)), &mut self.queues)
    }
}
