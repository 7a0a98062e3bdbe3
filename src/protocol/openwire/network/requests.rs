//! A bridge's commands to its own node.

use std::collections::VecDeque;

use crate::broker::api::{Action, Command, ConsumerId, Management, RequestId};
use crate::demand::BridgeFact;
use crate::protocol::pending::PendingRequests;

/// Why the bridge awaits the node's answer.
pub(super) enum Awaited {
    Connect,
    Admission,
    /// A message from the broker, with its command id if the broker awaits a response.
    Send(Option<i32>),
    Subscribe(ConsumerId),
}

#[derive(Default)]
pub(super) struct Requests {
    unsent: VecDeque<Command>,
    pending: PendingRequests<Awaited>,
}

impl Requests {
    pub(super) fn tell(&mut self, action: Action) {
        self.unsent.push_back(action.into());
    }

    pub(super) fn ask(&mut self, action: Action, awaited: Awaited) {
        self.unsent.push_back(Command { action, request: Some(self.pending.add(awaited)) });
    }

    pub(super) fn advertise(&mut self, fact: BridgeFact, holds: bool) {
        self.tell(Action::Manage(Management::Advertise(Box::new(fact), holds)));
    }

    pub(super) fn next_command(&mut self) -> Option<Command> {
        self.unsent.pop_front()
    }

    pub(super) fn answered(&mut self, request: RequestId) -> Awaited {
        self.pending.take(request)
    }

    pub(super) fn shrink(&mut self) {
        self.unsent.shrink_to_fit();
        self.pending.shrink();
    }
}
