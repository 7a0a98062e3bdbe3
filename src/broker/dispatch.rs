//! Hands waiting messages to local consumers, in turn.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Broker;
use super::api::{AckMode, Delivery, Hints, Output};
use super::audience::{GroupChange, Mode, Rivals};
use super::demand::{Appetite, RemoteDemand};
use super::ranges::Sight;
use super::resend::AuditKey;
use super::settlement::{Held, Lease};
use crate::ledger::Ticket;
use crate::message::{Message, Resend};
use crate::queues::{DestinationId, Next, Queues, Role, Taker, Verdict};
use crate::selector::Selector;
use crate::topology::SlowSubscribers;

/// The deliveries that one destination makes before the others get their turn.
pub(super) const QUANTUM: usize = 512;

/// A topic's subscribers take nothing from each other, so each is given this many in a row, for one write to carry.
const SUBSCRIBER_RUN: usize = 32;

/// What a look at one destination knows of the rest of the mesh.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) destination: DestinationId,
    pub(super) remote: &'a [RemoteDemand],
    pub(super) exclusive: bool,
}

impl Broker {
    /// Returns false if local consumers may want still more, in which case the destination is touched again.
    /// `invited` says that other nodes send to it, so that its [`Self::appetite`] will be asked for.
    pub(crate) fn dispatch(&mut self, destination: DestinationId, remote: &[RemoteDemand], invited: bool) -> bool {
        self.queues.reap(destination, self.now);
        self.trim_history(destination);
        let state = &self.queues[destination];
        let audience = self.audiences.entry(destination).or_default();
        audience.wanted_elsewhere = !remote.is_empty();
        let scene = Scene { destination, remote, exclusive: audience.has_exclusive(remote) };
        let (topic, count) = (state.name.kind().is_any_topic(), audience.attachments.len());
        // Once this is empty, the remaining consumers need not be asked.
        let source = state.main.filter(|_| !topic && !invited && audience.is_plain());
        let mut first_lap = (audience.turn.min(count)..count).chain(0..audience.turn.min(count));
        let mut turns = std::mem::take(&mut self.turns);
        turns.clear();
        let ranked = !audience.is_plain() && audience.attachments.iter().any(|attachment| attachment.priority != 0);
        if ranked {
            turns.extend(&mut first_lap);
            turns.make_contiguous().sort_by_key(|&index| Reverse(audience.attachments[index].priority));
        }
        let run = if topic { SUBSCRIBER_RUN } else { 1 };
        let (mut left, mut finished) = (QUANTUM + count * run, false);
        while left > 0 {
            let drained = source.is_some_and(|main| self.queues[main].is_empty());
            let Some(index) = first_lap.next().or_else(|| turns.pop_front()).filter(|_| !drained) else {
                finished = true;
                break;
            };
            let served = (0..run).take_while(|_| self.serve(scene, index)).count();
            left = left.saturating_sub(served.max(1));
            if served == run && ranked {
                let priority = |index: usize| self.audiences[&destination].attachments[index].priority;
                turns.insert(turns.partition_point(|&other| priority(other) >= priority(index)), index);
            } else if served == run {
                turns.push_back(index);
            }
        }
        self.turns = turns;
        if !finished {
            self.queues.touch(destination);
        } else if topic {
            self.release_delivered_copies(destination);
            self.deal_with_laggards(destination);
        }
        finished
    }

    /// Deals with one attachment's next message, if it has room and there is one.
    pub(super) fn serve(&mut self, scene: Scene<'_>, index: usize) -> bool {
        let Scene { destination, remote, exclusive } = scene;
        let room = self.has_room(destination, index);
        let audience = self.audiences.get_mut(&destination).expect("it has an attachment");
        let attachment = &audience.attachments[index];
        if !matches!(attachment.mode, Mode::Consuming) {
            return self.replay(destination, index, room);
        }
        let (queue, serial) = (attachment.queue, attachment.serial);
        let shared = self.queues[queue].role == Role::Main;
        let rivals = audience.rivals(&self.name, remote, exclusive);
        if !room || rivals.is_shut_out(attachment.exclusive, &self.name) {
            return false;
        }
        let next = self.queues.next(queue, &Taker::Consumer(serial), self.now, |queued| {
            if shared { rivals.judge_local(attachment, &queued.message.head) } else { Verdict::Take }
        });
        let Next::Ready(position) = next else {
            audience.attachments[index].hungry = next == Next::Nothing;
            return false;
        };
        let (claim, queued) = self.queues.take(queue, position, self.now.moment);
        let head = &queued.message.head;
        let audited = shared && head.resend != Resend::Unknown;
        let audit = if audited { AuditKey::of_message(&self.queues[destination].name, head) } else { None };
        if attachment.is_own(head) || audit.is_some_and(|key| !self.resends.begin_delivery(key)) {
            self.queues.remove(claim);
            return true;
        }
        audience.turn = index + 1;
        let group = if shared { audience.note_group(head, serial) } else { None };
        if group == Some(GroupChange::Closed) {
            self.queues[queue].reconsider();
            self.queues.touch(destination);
        }
        self.deliver(
            destination,
            index,
            queued.message,
            Some(Lease { claim, audit }),
            group == Some(GroupChange::Opened),
        );
        true
    }

    /// If the attachment has no room, arranges for the destination to be touched when it has.
    #[inline(always)]
    fn has_room(&mut self, destination: DestinationId, index: usize) -> bool {
        let attachment = &mut self.audiences.get_mut(&destination).expect("it has an attachment").attachments[index];
        let session = self.sessions.get_mut(&attachment.session).expect("an attachment's session is live");
        attachment.hungry = false;
        if self.succession.is_draining() && self.queues[attachment.queue].role == Role::Main {
            return false;
        }
        if !session.has_window(&self.crowd) {
            session.waiters.join(destination, &mut attachment.on_session_list);
            return false;
        }
        let consumer = session.consumers.get_mut(&attachment.consumer).expect("an attachment's consumer is live");
        if !consumer.has_room() {
            consumer.waiters.join(destination, &mut attachment.on_consumer_list);
        }
        consumer.has_room()
    }

    /// Without a lease, nothing is kept that could be delivered again.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        destination: DestinationId,
        index: usize,
        message: Arc<Message>,
        mut lease: Option<Lease>,
        opens_group: bool,
    ) {
        let reply_to = message.head.extras.as_ref().and_then(|extras| extras.reply_to.as_ref());
        let hints = Hints { opens_group, reply_to_deleted: reply_to.is_some_and(|name| self.is_deleted(name)) };
        let audience = self.audiences.get_mut(&destination).expect("it has an attachment");
        audience.delivered += 1;
        let attachment = &mut audience.attachments[index];
        let session = self.sessions.get_mut(&attachment.session).expect("an attachment's session is live");
        let cost = lease.as_ref().map_or_else(|| message.cost(), |lease| lease.claim.entry.cost);
        let redeliveries = lease.as_ref().map_or(0, |lease| lease.claim.entry.history.deliveries);
        attachment.drained += cost;
        lease.iter_mut().for_each(|lease| self.queues.count_deliveries(&mut lease.claim, 1));
        // Were it to leave before its count is safe, a crash would repeat it with no flag.
        let ledger = &mut self.queues.ledger;
        let after = if message.head.persistent { ledger.hurry(ledger.latest()) } else { Ticket::default() };

        let (id, tag) = (attachment.consumer, session.next_tag());
        let consumer = session.consumers.get_mut(&id).expect("an attachment's consumer is live");
        let auto = consumer.subscription.mode == AckMode::Auto;
        consumer.outstanding += 1;
        self.pulls.cancel(attachment.session, id, &mut consumer.pull);
        if !auto {
            let (id, lease) = (message.head.id.clone(), lease.take());
            consumer.held.push_back(Held { tag, id, lease, sight: Sight::Unknown });
        }
        session.say(Output::Deliver(Delivery { consumer: id, tag, message, redeliveries, hints }), after);
        // A subscriber's queue may be gone before the flush, and nobody else would want its copy back.
        if let Some(lease) = lease.take_if(|lease| self.queues[lease.claim.queue].role == Role::Subscriber) {
            self.queues.remove(lease.claim);
        }
        self.crowd.unflushed_cost += cost;
        session.await_flush(tag, cost, auto.then_some(id), lease);
        session.list(attachment.session, &mut self.speaking);
    }

    /// Of the consumers that a flow with this selector feeds. Up to date after a dispatch.
    pub(crate) fn appetite(&self, destination: DestinationId, selector: Option<&Selector>) -> Appetite {
        let state = &self.queues[destination];
        let Some(audience) = self.audiences.get(&destination) else { return Appetite::default() };
        let (kind, fans_out) = (state.name.kind(), self.fans_out(&state.name));
        let mut appetite = Appetite::default();
        let fed = |own: Option<&Selector>| fans_out || kind.is_temporary() || own == selector;
        for attachment in audience.consumers().filter(|attachment| fed(attachment.selector.as_ref())) {
            appetite.present = true;
            appetite.hungry |= attachment.hungry;
            appetite.drained =
                if fans_out { appetite.drained.max(attachment.drained) } else { appetite.drained + attachment.drained };
        }
        // What is only stored or dropped is taken as fast as it comes, within the limits.
        let stores = !audience.collectors.is_empty() || state.history.is_some();
        // These will have consumers. Flows that were recalled meanwhile would come again, each with a new loan.
        let awaited = (fans_out && stores) || self.temporaries.is_owned_here(&state.name);
        if fans_out && (stores || !appetite.present || state.policy.slow_subscribers != SlowSubscribers::Wait) {
            (appetite.hungry, appetite.drained) = (true, audience.arrived);
        }
        appetite.present |= awaited;
        appetite
    }

    /// What the destination could still take from other nodes.
    pub(crate) fn room(&self, destination: DestinationId) -> u64 {
        let collectors = self.audiences.get(&destination).map_or(&[][..], |audience| &audience.collectors);
        let own = self.queues.destination_room(destination);
        let room = |hidden| self.queues.subscription_room(hidden, collectors.len() as u64);
        collectors.iter().map(|collector| room(collector.hidden)).fold(own, u64::min)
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
