//! Consumers coming and going, and settling what they were given.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::Broker;
use super::api::{AckMode, ConsumerId, DeliveryRef, Outcome, Refusal, SessionId, Settlement, Subscription, Tag};
use super::audience::Attachment;
use super::demand::{Demand, Elsewhere, Seniority};
use super::session::{Session, WaitList};
use crate::message::{Kind, MessageId, Pattern};
use crate::queues::{Claim, DestinationId, Role, Taker};
use crate::time::Moment;

const MAX_CONSUMERS_PER_SESSION: usize = 100_000;

pub(super) struct Consumer {
    pub(super) serial: u64,
    pub(super) subscription: Subscription,
    pub(super) exclusive: Option<Seniority>,
    /// Deliveries that count against the prefetch.
    pub(super) outstanding: u32,
    /// In the order of their tags.
    pub(super) held: VecDeque<Held>,
    pub(super) destinations: FxHashSet<DestinationId>,
    /// Destinations that found the prefetch used up.
    pub(super) waiters: WaitList,
}

/// A delivery that awaits its acknowledgement.
pub(super) struct Held {
    pub(super) tag: Tag,
    pub(super) id: MessageId,
    pub(super) claim: Claim,
}

impl Consumer {
    pub(super) fn has_room(&self) -> bool {
        self.outstanding < self.subscription.prefetch
    }

    fn demand(&self, pattern: &Pattern) -> Demand {
        let exclusive = self.exclusive.filter(|_| pattern.kind() == Kind::Queue);
        Demand { pattern: pattern.clone(), selector: self.subscription.selector.clone(), exclusive, durable: false }
    }

    fn index_of(&self, id: &MessageId) -> Option<usize> {
        self.held.iter().position(|held| held.id == *id)
    }
}

impl Session {
    fn find_delivery(&self, delivery: &DeliveryRef) -> Option<(ConsumerId, usize)> {
        match delivery {
            DeliveryRef::Tag(consumer, tag) => {
                let held = &self.consumers.get(consumer)?.held;
                let in_order = held.front().is_some_and(|first| first.tag == *tag).then_some(0);
                Some((*consumer, in_order.or_else(|| held.binary_search_by_key(tag, |held| held.tag).ok())?))
            }
            DeliveryRef::Message(Some(consumer), id) => Some((*consumer, self.consumers.get(consumer)?.index_of(id)?)),
            DeliveryRef::Message(None, id) => {
                let mut holders = self.consumers.iter().filter_map(|(key, holder)| Some((*key, holder.index_of(id)?)));
                holders.next().filter(|_| holders.next().is_none())
            }
            DeliveryRef::Stale => None,
        }
    }
}

impl Broker {
    pub(super) fn subscribe(
        &mut self,
        session: SessionId,
        id: ConsumerId,
        subscription: Subscription,
        elsewhere: &mut impl Elsewhere,
    ) -> Result<(), Refusal> {
        if self.sessions[&session].consumers.len() >= MAX_CONSUMERS_PER_SESSION {
            return Err(Refusal::Limit { what: "subscriptions on one connection", limit: MAX_CONSUMERS_PER_SESSION });
        }
        for name in subscription.patterns.iter().filter_map(Pattern::exact) {
            self.open_for_client(&name)?;
        }
        self.last_serial += 1;
        let patterns = subscription.patterns.clone();
        let consumer = Consumer {
            serial: self.last_serial,
            exclusive: subscription.exclusive.then(|| elsewhere.next_seniority()),
            subscription,
            outstanding: 0,
            held: VecDeque::new(),
            destinations: FxHashSet::default(),
            waiters: WaitList::default(),
        };
        patterns.iter().for_each(|pattern| self.demand.add(consumer.demand(pattern)));
        self.session(session).consumers.insert(id, consumer);
        for pattern in &patterns {
            self.subscribers.edit(pattern, |subscribers| subscribers.insert((session, id)));
            for destination in self.queues.matching(pattern) {
                self.attach(destination, session, id);
            }
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, destination: DestinationId, session: SessionId, id: ConsumerId) {
        let consumer = self.sessions.get_mut(&session).and_then(|session| session.consumers.get_mut(&id));
        let consumer = consumer.expect("only a live consumer is attached");
        if !consumer.destinations.insert(destination) {
            return;
        }
        let name = Pattern::from(&self.queues[destination].name);
        let queue = match name.kind() {
            Kind::Queue => self.queues.main(destination),
            Kind::Topic => self.queues.create(destination, Role::Subscriber),
        };
        self.audiences.entry(destination).or_default().attachments.push(Attachment {
            session,
            consumer: id,
            serial: consumer.serial,
            queue,
            selector: consumer.subscription.selector.clone(),
            exclusive: consumer.demand(&name).exclusive,
            incidental: !consumer.subscription.patterns.contains(&name),
            hungry: false,
            drained: 0,
            on_session_list: None,
            on_consumer_list: None,
        });
        self.queues[queue].reconsider();
        self.queues.touch(destination);
    }

    pub(super) fn unsubscribe(&mut self, session: SessionId, id: ConsumerId) {
        let Some(mut consumer) = self.session(session).consumers.remove(&id) else { return };
        for pattern in &consumer.subscription.patterns {
            self.demand.remove(consumer.demand(pattern));
            self.subscribers.edit(pattern, |subscribers| subscribers.remove(&(session, id)));
        }
        consumer.held.drain(..).for_each(|held| self.queues.put_back(held.claim));
        for &destination in &consumer.destinations {
            self.detach(destination, consumer.serial);
        }
    }

    pub(super) fn detach(&mut self, destination: DestinationId, serial: u64) {
        let audience = self.audiences.get_mut(&destination).expect("an attached destination has an audience");
        let index = audience.attachments.iter().position(|attachment| attachment.serial == serial);
        let queue = audience.attachments.remove(index.expect("the consumer is attached")).queue;
        audience.groups.retain(|_, owner| *owner != serial);
        if self.queues[destination].main == Some(queue) {
            self.queues[queue].forget_takers(|taker| *taker == Taker::Consumer(serial));
            self.queues[queue].reconsider();
        } else {
            self.cancel_redeliveries(queue);
            self.queues.delete(queue);
        }
        self.queues.touch(destination);
    }

    pub(super) fn settle(&mut self, session: SessionId, settlement: &Settlement, now: Moment) {
        let state = self.session(session);
        let Some((id, index)) = state.find_delivery(&settlement.delivery) else {
            self.ignored_acks += 1;
            return;
        };
        let first = if state.consumers[&id].subscription.mode == AckMode::Cumulative { 0 } else { index };
        for _ in first..=index {
            let state = self.sessions.get_mut(&session).expect("a command comes from a live session");
            let consumer = state.consumers.get_mut(&id).expect("it was just found");
            let claim = consumer.held.remove(first).expect("it was just found").claim;
            consumer.outstanding -= 1;
            consumer.waiters.wake(&mut self.queues);
            let stored = claim.entry.stored;
            match settlement.outcome {
                Outcome::Consumed => self.queues.remove(claim),
                Outcome::Refused => self.refuse(claim, now),
            }
            if stored {
                self.note_write(session);
            }
        }
    }

    pub(super) fn take_back(&mut self, session: SessionId, tag: Tag) {
        if let Some(mut claim) = self.session(session).withdraw(tag) {
            self.queues.count_deliveries(&mut claim, -1);
            self.queues.put_back(claim);
        }
    }

    pub(super) fn flushed(&mut self, session: SessionId, through: Tag) {
        let session = self.sessions.get_mut(&session).expect("a command comes from a live session");
        while let Some(flushed) = session.pop_flushed(through) {
            if let Some(consumer) = flushed.auto.and_then(|id| session.consumers.get_mut(&id)) {
                consumer.outstanding -= 1;
                consumer.waiters.wake(&mut self.queues);
            }
            if let Some(claim) = flushed.claim {
                let stored = claim.entry.stored;
                self.queues.remove(claim);
                if stored {
                    session.written = self.queues.ledger.latest();
                }
            }
        }
        session.waiters.wake(&mut self.queues);
    }
}
