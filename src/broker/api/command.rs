//! What a connection asks of the broker.

use std::num::NonZeroU64;
use std::sync::Arc;

use smol_str::SmolStr;

use super::bridge::BridgeSettings;
use super::settlement::Settlement;
use super::subscription::{Credit, Subscription};
use super::transaction::{TransactionId, TransactionOp, XaOp};
use super::{ConsumerId, RequestId, Tag};
use crate::demand::{BridgeFact, DurableKey};
use crate::message::{Destination, Message};

/// The [`Command::cost`] that a connection may have sent without getting it back as `Output::Credit`. Once that is used
/// up, the connection stops reading, which makes its producers wait.
pub(crate) const COMMAND_WINDOW: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Command {
    pub(crate) action: Action,
    /// Asks for `Output::Confirmed` once the action has taken effect, durably.
    pub(crate) request: Option<RequestId>,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// A client's first action. A client id serves one connection at a time. If the holder has the same connection id,
    /// the client has reconnected, and this one replaces it.
    Connect {
        /// Unique in the mesh. It owns the connection's temporary destinations, and is the prefix of its producers' ids.
        connection: SmolStr,
        client_id: Option<SmolStr>,
        /// It replaces any holder of the client id that is logged in as the same user.
        takes_over: bool,
    },
    /// Gives up all that the client has. It may then connect again on the same socket.
    LogOut,
    /// Logs out, and is confirmed once everything before it has taken effect. `Output::Closed` follows.
    Disconnect,
    /// Does nothing, and is confirmed once the client's earlier writes are durable.
    Barrier,

    Send(Arc<Message>, SendOptions),
    Subscribe(ConsumerId, Box<Subscription>),
    /// What the consumer has not settled goes back to its queue.
    Unsubscribe {
        consumer: ConsumerId,
        /// The last delivery that the application saw, if the client says. Later ones do not count as delivered.
        last_seen: Option<Tag>,
    },
    Credit(ConsumerId, Credit),
    Settle(Settlement),
    Transaction(TransactionId, TransactionOp),
    Xa(XaOp),
    Manage(Management),

    /// From the connection loop, whatever the protocol: every delivery up to this one has been written to the socket.
    /// Until then each takes part of the client's delivery window.
    Flushed(Tag),
    /// From the connection loop too: it will not write this delivery, so the flush does not consume the message.
    Withheld(Tag),
}

/// Creates and deletes things that most clients only use.
#[derive(Debug)]
pub(crate) enum Management {
    /// Declares a producer by its id, with the destinations that it is bound to. A client may also send without one.
    AddProducer(SmolStr, Vec<Destination>),
    RemoveProducer(SmolStr),
    CreateTemporary(Destination),
    /// Deletes one of the connection's temporary destinations, or all that this node holds of a queue or topic.
    DeleteDestination(Destination),
    /// Deletes the client's durable subscription of this name, wherever it lives, unless it has a consumer.
    DeleteDurable(SmolStr),
    /// Makes the client a bridge, and gives it the bridge's client id. It gets `Output::Adverts` from then on.
    BecomeBridge(Arc<BridgeSettings>),
    /// Begins or ends one of the bridge's adverts.
    Advertise(Box<BridgeFact>, bool),
}

#[derive(Debug, Default)]
pub(crate) struct SendOptions {
    /// The other parts of a composite destination.
    pub(crate) also: Vec<Destination>,
    pub(crate) transaction: Option<TransactionId>,
    /// The client creates its temporary destinations itself, so naming one does not create it.
    pub(crate) declared_temporaries: bool,
    /// The client waits for no answer, so if this send fails, its transaction must fail too.
    pub(crate) unattended: bool,
    pub(crate) bridged: Option<Bridged>,
    /// The message is for this durable subscription alone, whose backlog is being moved here.
    pub(crate) subscription: Option<Box<DurableKey>>,
}

/// What a bridge says of a message that it has taken from another broker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bridged {
    /// Identifies the message's arrival at that broker. Together with the message's id, it reveals a resend.
    pub(crate) arrival: NonZeroU64,
    /// That broker may have delivered it before.
    pub(crate) redelivered: bool,
    /// If it is a virtual topic's, that broker has made the copies for the queues, and they come separately.
    pub(crate) is_copied: bool,
}

impl Action {
    pub(crate) fn connect(connection: SmolStr, client_id: Option<SmolStr>) -> Self {
        Self::Connect { connection, client_id, takes_over: false }
    }
}

impl From<Action> for Command {
    /// A command that awaits no answer.
    fn from(action: Action) -> Self {
        Self { action, request: None }
    }
}

impl Command {
    /// Merges the `next` command into this one, if they settle adjacent deliveries alike. Returns whether it did.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        match (&mut self.action, self.request, &next.action, next.request) {
            (Action::Settle(settlement), None, Action::Settle(next), None) => settlement.absorb(next),
            _ => false,
        }
    }

    /// What the command takes of the [`COMMAND_WINDOW`].
    pub(crate) fn cost(&self) -> u64 {
        let answer = self.request.map_or(0, |_| size_of::<Self>()) as u64;
        match &self.action {
            Action::Send(message, options) => {
                let also = options.also.iter().map(|to| size_of::<Destination>() + to.name().len());
                message.cost() + also.sum::<usize>() as u64 + answer
            }
            _ => answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::api::{Deliveries, Outcome};

    fn settling(consumer: u64, tag: u64, outcome: Outcome) -> Command {
        Action::Settle(Settlement::new(ConsumerId(consumer), Deliveries::one(Tag(tag)), outcome)).into()
    }

    #[test]
    fn only_like_settlements_of_one_consumer_without_a_gap_become_one_command() {
        let accept = |consumer, tag| settling(consumer, tag, Outcome::Accepted);
        let mut run = accept(1, 5);
        let (awaited, failed) =
            (Command { request: Some(RequestId(1)), ..accept(1, 7) }, settling(1, 7, Outcome::Failed));
        let next = [accept(1, 6), accept(1, 6), accept(1, 8), accept(2, 7), awaited, failed, accept(1, 7)];
        assert_eq!(next.map(|next| run.absorb(&next)), [true, false, false, false, false, false, true]);
        assert!(matches!(run.action, Action::Settle(it) if it.deliveries == Deliveries::Each(Tag(5)..=Tag(7))));
    }
}
