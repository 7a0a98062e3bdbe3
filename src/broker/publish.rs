//! Takes messages in, from producers and from other nodes, and makes producers wait at the limits.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Broker;
use super::api::{AckMode, SessionId, Token};
use super::demand::{Elsewhere, selects};
use super::dispatch::Scene;
use crate::message::{Kind, Message};
use crate::queues::{DestinationId, Target, Travel};
use crate::store::{History, QueueId};
use crate::time::Now;

/// The cost of waiting sends that are kept after their connections have ended. Beyond it they are dropped, unconfirmed.
const MAX_ORPHANED_BYTES: u64 = 16 << 20;

/// A send that has not been taken in yet.
pub(super) struct Parked {
    pub(super) session: SessionId,
    pub(super) message: Arc<Message>,
    pub(super) confirm: Option<Token>,
    /// What it still takes of its session's command window.
    pub(super) charge: u64,
}

/// A message, and where on this node it is to wait.
pub(crate) struct Arrival {
    pub(crate) destination: DestinationId,
    pub(crate) message: Arc<Message>,
    /// It is for this node's consumers.
    pub(crate) here: bool,
    /// The outboxes of the other nodes that it is for.
    pub(crate) onward: SmallVec<[QueueId; 2]>,
    pub(crate) history: History,
    pub(crate) travel: Travel,
}

impl Arrival {
    pub(crate) fn new(destination: DestinationId, message: Arc<Message>) -> Self {
        let (onward, history, travel) = Default::default();
        Self { destination, message, here: true, onward, history, travel }
    }
}

impl Broker {
    pub(super) fn send(
        &mut self,
        destination: DestinationId,
        mut send: Parked,
        elsewhere: &mut impl Elsewhere,
        now: Now,
    ) {
        if !self.parked.contains_key(&destination) && self.admits(destination, &send.message) {
            return self.accept(destination, send, elsewhere, now);
        }
        let session = self.session(send.session);
        session.parked += 1;
        // One send waits outside the window, or a large one would stop its connection's acknowledgements.
        if session.parked == 1 {
            session.owe(std::mem::take(&mut send.charge));
        }
        self.parked.entry(destination).or_default().push_back(send);
    }

    fn admits(&self, destination: DestinationId, message: &Message) -> bool {
        let in_memory = !message.head.persistent || message.head.destination.kind() == Kind::Topic;
        (!in_memory || self.queues.admits_to_memory(destination))
            && (!message.head.persistent || self.queues.admits_to_store(destination, message.cost()))
    }

    fn accept(&mut self, destination: DestinationId, send: Parked, elsewhere: &mut impl Elsewhere, now: Now) {
        let persistent = send.message.head.persistent;
        self.publish(destination, send.message, elsewhere, now);
        if let Some(session) = self.sessions.get_mut(&send.session) {
            if persistent {
                session.written = self.queues.ledger.latest();
            }
            session.confirm(send.confirm, None, &mut self.queues.ledger);
            session.owe(send.charge);
        }
    }

    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Takes in the waiting sends that there is room for now.
    pub(crate) fn admit_parked(&mut self, elsewhere: &mut impl Elsewhere, now: Now) {
        for (destination, mut sends) in std::mem::take(&mut self.parked) {
            while let Some(send) = sends.pop_front_if(|send| self.admits(destination, &send.message)) {
                let (session, cost) = (send.session, send.message.cost());
                self.accept(destination, send, elsewhere, now);
                match self.sessions.get_mut(&session) {
                    Some(state) => state.parked -= 1,
                    None => self.orphaned_bytes -= cost,
                }
                self.attend(session);
            }
            if !sends.is_empty() {
                self.parked.insert(destination, sends);
            }
        }
    }

    /// A client that sends and hangs up at once should not lose messages to a moment's congestion.
    pub(super) fn orphan_parked(&mut self, session: SessionId) {
        let mut full = false;
        let mut keep = |send: &Parked| {
            if send.session != session {
                return true;
            }
            full |= self.orphaned_bytes + send.message.cost() > MAX_ORPHANED_BYTES;
            if full {
                self.dropped += 1;
            } else {
                self.orphaned_bytes += send.message.cost();
            }
            !full
        };
        self.parked.retain(|_, sends: &mut VecDeque<Parked>| {
            sends.retain(&mut keep);
            !sends.is_empty()
        });
    }

    /// Takes in a message that starts its life on this node, whatever the limits.
    pub(super) fn publish(
        &mut self,
        destination: DestinationId,
        message: Arc<Message>,
        elsewhere: &mut impl Elsewhere,
        now: Now,
    ) {
        let mut arrival = Arrival::new(destination, message);
        let head = &arrival.message.head;
        if head.destination.kind() == Kind::Topic {
            let remote = elsewhere.demand(destination, &head.destination);
            for node in remote.chunk_by(|one, next| one.target.node == next.target.node) {
                if node.iter().any(|demand| selects(demand.target.selector.as_ref(), head)) {
                    let target = Target { node: node[0].target.node.clone(), selector: None };
                    arrival.onward.push(self.queues.outbox(destination, &target));
                }
            }
        }
        self.arrive(arrival, now);
    }

    pub(crate) fn arrive(&mut self, arrival: Arrival, now: Now) {
        let Arrival { destination, message, here, onward: mut queues, history, travel } = arrival;
        let mut ready = SmallVec::<[usize; 4]>::new();
        match self.queues[destination].name.kind() {
            _ if !here => {}
            Kind::Queue => queues.push(self.queues.main(destination)),
            Kind::Topic => self.fan_out(destination, &message, history, &mut queues, &mut ready),
        }
        self.queues.insert(&message, &queues, history, travel, now.moment);
        // Served at once, so that a subscriber to several topics gets them in the order of publication.
        for index in ready {
            self.serve(Scene { destination, remote: &[], exclusive: false, now }, index);
        }
        self.queues.touch(destination);
    }

    /// Delivers to the subscribers that need no copy kept, and names the queues and the idle ones of the rest.
    fn fan_out(
        &mut self,
        destination: DestinationId,
        message: &Arc<Message>,
        history: History,
        queues: &mut SmallVec<[QueueId; 2]>,
        ready: &mut SmallVec<[usize; 4]>,
    ) {
        let plain = message.head.expires.is_none() && history.deliveries == 0;
        for index in 0..self.audiences.get(&destination).map_or(0, |audience| audience.attachments.len()) {
            let attachment = &self.audiences[&destination].attachments[index];
            if !selects(attachment.selector.as_ref(), &message.head) {
                continue;
            }
            let (queue, session) = (attachment.queue, &self.sessions[&attachment.session]);
            let consumer = &session.consumers[&attachment.consumer];
            let idle = self.queues[queue].is_empty() && session.has_window() && consumer.has_room();
            if idle && plain && consumer.subscription.mode == AckMode::Auto {
                self.deliver(destination, index, Arc::clone(message), None);
            } else {
                queues.push(queue);
                ready.extend(idle.then_some(index));
            }
        }
    }
}
