//! Takes an operator's changes through the parts. What an operator can read is in `reports`.

use std::sync::Arc;

use smol_str::SmolStr;

use super::Broker;
use super::api::{BranchStep, ClientKey, Error};
use super::dead_letters::undo_dead_letter;
use super::fanout::{Copies, Publish, note_sources};
use super::needs::Room;
use super::scan::{FarSite, Progress, Relocated, Relocation, RunningScan};
use crate::base::identity::NodeName;
use crate::context::{Context, DestinationId};
use crate::demand::{Arrival, BridgeName, DurableKey, RemoteView};
use crate::message::{Destination, Kind, Message, MessageId, Resend};
use crate::operations::{Rejection, RejectionKind};
use crate::queues::Subqueues;

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::NoSuchDurable(_) | Error::NoSuchTransaction => RejectionKind::NotFound,
            Error::Schedule { .. } => RejectionKind::Invalid,
            _ => RejectionKind::Conflict,
        };
        kind.because(error)
    }
}

/// Fails unless a message can be moved to these destinations. The node's own limits do not apply, since the message
/// only changes places. The disk does, since it gets the old copy's space back only later.
fn require_room(
    cx: &Context,
    queues: &Subqueues,
    message: &Message,
    mut destinations: impl ExactSizeIterator<Item = DestinationId>,
) -> Result<(), String> {
    let capacity = queues.capacity(cx);
    let (size, room) = (message.cost() * destinations.len() as u64, capacity.room_for_copies());
    match destinations.find_map(|destination| capacity.own_limit_reached(destination)) {
        Some(limit) => Err(limit),
        None if message.head.persistent && size > room => Err(Error::DiskFull { size, room }.to_string()),
        None => Ok(()),
    }
}

impl Broker {
    /// Sends a message, or fails at once if there is no room.
    pub(crate) fn send_for_operator(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        mut message: Message,
        remote: &mut impl RemoteView,
    ) -> Result<MessageId, Rejection> {
        let limit = cx.limits().message_size;
        if message.body.len() as u64 > limit {
            return Err(
                RejectionKind::Invalid.because(format_args!("the body exceeds the message_size of {limit} bytes"))
            );
        } else if self.is_draining() {
            return Err(RejectionKind::Conflict.because("the node is being drained"));
        }
        let id = self.advisories.next_message_id(cx);
        (message.head.id, message.head.timestamp) = (id.clone(), cx.now.wall);
        let mut copies = Copies::new();
        self.route(cx, queues, &Publish::of(message), &mut copies)?;
        let room = Room::new(cx, queues, &self.destinations);
        if let Some(full) = copies.iter().find_map(|copy| room.lacking_for(copy.destination, &copy.message)) {
            return Err(RejectionKind::Conflict.because(format_args!("{} has no room", queues[full].name)));
        }
        for copy in copies {
            self.post(cx, queues, copy, remote);
        }
        Ok(id)
    }

    /// Deletes a durable subscription, even if its subscriber is connected.
    pub(crate) fn drop_subscription(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client_id: SmolStr,
        name: SmolStr,
    ) -> Result<(), Rejection> {
        let key = DurableKey { client_id, name };
        if self.destinations.delete_durable(cx, queues, &key) {
            self.review_durable(cx, queues, &key);
            return Ok(());
        }
        Err(match self.destinations.durables().home(cx, &key) {
            Some(home) => RejectionKind::Forbidden.because(format_args!(
                "no link lets the subscription's messages go from {home} to {}; ask {home} itself",
                cx.name()
            )),
            None => Error::NoSuchDurable(key.name).into(),
        })
    }

    /// Commits or rolls back a prepared branch, in its transaction manager's place.
    pub(crate) fn settle_branch(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        xid: &str,
        commit: bool,
        remote: &mut impl RemoteView,
    ) -> Result<(), Rejection> {
        let Some(xid) = self.transactions.prepared().keys().find(|known| known.to_string() == xid).cloned() else {
            return Err(RejectionKind::NotFound.because(format_args!("no branch {xid} is prepared here")));
        };
        let step = if commit { BranchStep::Commit } else { BranchStep::Rollback };
        Ok(self.decide_prepared(cx, queues, ClientKey::NONE, &xid, step, remote)?)
    }

    /// Fails with the present heir if the node already drains to another.
    pub(crate) fn start_drain(&mut self, cx: &mut Context, heir: NodeName) -> Result<(), NodeName> {
        self.destinations.start_drain(cx, heir)
    }

    pub(crate) fn cancel_drain(&mut self, cx: &mut Context) {
        self.destinations.cancel_drain(cx);
    }

    /// Becomes the home of the durable subscriptions that only `node` had, which is gone for good. Returns their number.
    pub(crate) fn inherit(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        node: &NodeName,
    ) -> Result<u64, Rejection> {
        if self.is_draining() && self.destinations.depend_on(cx, node) {
            return Err(RejectionKind::Conflict.because(format_args!(
                "{} is draining, and cannot take over the durable subscriptions of {node}; name another node with --to",
                cx.name()
            )));
        }
        let (count, opened) = self.destinations.inherit(cx, queues, node);
        self.attach_opened(cx, queues, opened);
        Ok(count as u64)
    }

    /// Deletes what this node keeps for the absent bridges to an ActiveMQ broker. Returns the number of their durable
    /// subscriptions.
    pub(crate) fn forget_broker(&mut self, cx: &mut Context, queues: &mut Subqueues, broker: &str) -> u64 {
        let is_absent = |name: BridgeName| self.bridges.is_absent(cx, &name, broker);
        let keys = self.destinations.durables().at_home().map(|(key, ..)| key.clone());
        let keys = Vec::from_iter(keys.filter(|key| BridgeName::from_client_id(&key.client_id).is_some_and(is_absent)));
        self.bridges.forget(cx, self.destinations.adverts_mut(), broker);
        for key in &keys {
            self.destinations.delete_durable(cx, queues, key);
            self.review_durable(cx, queues, key);
        }
        keys.len() as u64
    }

    /// Takes up the durable subscriptions of this node's earlier stores. Returns how many it knows of now.
    pub(crate) fn accept_store(&mut self, cx: &mut Context, queues: &mut Subqueues) -> usize {
        self.destinations.accept_store(cx, queues)
    }

    /// Takes one step of a scan. Returns whether it has ended. If not, another turn is on its way.
    pub(crate) fn run_scan(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        scan: &mut RunningScan,
        remote: &mut impl RemoteView,
    ) -> bool {
        let progress = scan.step(cx, queues, |cx, queues, relocation| match relocation {
            Relocation::Move { message, to } => self.move_message(cx, queues, message, to, remote),
            Relocation::Retry { letter, requester } => self.retry_dead_letter(cx, queues, letter, requester),
        });
        if let Progress::Emptied(destination) = progress {
            self.cleanup.mark_deleted(cx, destination);
        }
        matches!(progress, Progress::Ended)
    }

    fn move_message(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        message: &Message,
        to: &Destination,
        remote: &mut impl RemoteView,
    ) -> Relocated {
        let mut moved = message.redirected(to.clone());
        note_sources(cx, &mut moved.head, &message.head, [&message.head.destination]);
        // It may return to a queue that has seen it, and must not be taken for a resend there.
        moved.head.resend = Resend::Unknown;
        let mut copies = Copies::new();
        self.route(cx, queues, &Publish::of(moved), &mut copies).map_err(|error| error.to_string())?;
        require_room(cx, queues, message, copies.iter().map(|copy| copy.destination))?;
        for copy in copies {
            self.post(cx, queues, copy, remote);
        }
        Ok(true)
    }

    /// Skips a message that is not a dead letter, that the requester may not return, or whose subscriber has gone.
    fn retry_dead_letter(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        letter: &Message,
        requester: Option<&FarSite>,
    ) -> Relocated {
        let Some((queue, message)) = undo_dead_letter(letter) else { return Ok(false) };
        let exists = queue.kind() == Kind::Queue || self.destinations.durables().is_in_force(&queue);
        if !exists || requester.is_some_and(|requester| !requester.may_fill(&queue)) {
            return Ok(false);
        }
        let destination = self.open_for_client(cx, queues, &queue).map_err(|error| error.to_string())?;
        require_room(cx, queues, &message, [destination].into_iter())?;
        self.arrive(cx, queues, Arrival::new(destination, Arc::new(message)));
        Ok(true)
    }
}
