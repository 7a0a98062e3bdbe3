//! A consumer's binding to one destination. A consumer with a wildcard has one for each destination that it matches.

use std::sync::Arc;

use smol_str::SmolStr;

use super::wait_list::Membership;
use crate::broker::api::{BridgeSettings, Subscription};
use crate::broker::clients::ConsumerKey;
use crate::context::DestinationId;
use crate::demand::ExclusiveRank;
use crate::message::Head;
use crate::queues::{Counter, Subqueues};
use crate::selector::Selector;
use crate::store::{Position, SubqueueId};

pub(super) struct ConsumerBinding {
    pub(super) consumer: ConsumerKey,
    /// The consumer's number on this node, from 1 up.
    pub(super) serial: u64,
    /// What it reads: a queue's main subqueue, or its own copies of a topic's messages.
    pub(super) queue: SubqueueId,
    pub(super) selector: Option<Selector>,
    pub(super) exclusive: Option<ExclusiveRank>,
    pub(super) priority: i8,
    pub(super) pending_limit: u64,
    /// Only a wildcard matches the destination, so this binding does not keep it open.
    pub(super) by_wildcard: bool,
    /// The connection whose own messages it does not want.
    pub(super) no_local: Option<SmolStr>,
    /// Set if the consumer is a bridge's.
    pub(super) bridge: Option<Arc<BridgeSettings>>,
    pub(super) mode: Mode,
    pub(super) wait_lists: Membership,
    /// Only the consumer set changes the following three, since it keeps indexes and sums of them.
    pub(super) state: State,
    /// The next dispatch will try it.
    pub(super) is_ready: bool,
    /// The cost of all that it has been delivered.
    pub(super) delivered_cost: u64,
}

/// What the last dispatch found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It had room, and there was nothing for it.
    Idle,
    /// It is on a wait list, or ready. Either way, a dispatch will try it when it can go on.
    Busy,
    /// An exclusive consumer takes everything.
    Standby,
    /// It is a browser that has reached the end.
    Done,
}

pub(super) enum Mode {
    Consuming,
    /// It is being shown the topic's history, while new messages wait in its subqueue.
    CatchingUp(Box<Replay>),
    Browsing(Box<Replay>),
    Browsed,
}

/// A pass over messages that stay where they are: a queue's for a browser, or a history for a retroactive subscriber.
#[derive(Clone, Copy)]
pub(super) struct Replay {
    pub(super) queue: SubqueueId,
    /// The pass only moves forward, so a message that a consumer returns in the meantime is not shown twice.
    pub(super) from: Position,
    pub(super) end: Position,
    /// The most that is left to show. Messages that consumers hold count too, since they may be returned.
    pub(super) left: u64,
    /// Tells old messages from new ones. A new one of high priority lies before `end`, and must not use up `left`.
    pub(super) at_start: Counter,
}

impl Mode {
    /// `queue` is what the binding reads.
    pub(super) fn initial(
        queues: &Subqueues,
        subscription: &Subscription,
        destination: DestinationId,
        queue: SubqueueId,
    ) -> Self {
        let replay = |queue: SubqueueId, end| {
            let left = queues[queue].waiting_count() + queues[queue].claimed_count();
            Box::new(Replay { queue, from: 0, end, left, at_start: queues.counter(destination) })
        };
        match queues[destination].history {
            _ if subscription.browse => Self::Browsing(replay(queue, Position::MAX)),
            Some(history) if subscription.retroactive => {
                Self::CatchingUp(replay(history, queues.end_of_history(destination)))
            }
            _ => Self::Consuming,
        }
    }
}

impl ConsumerBinding {
    /// The lowest rank is served first.
    pub(super) fn rank(&self) -> u64 {
        i8::MAX.abs_diff(self.priority).into()
    }

    /// Whether the last dispatch found nothing for it, and none is due to try it again.
    pub(super) fn is_starved(&self) -> bool {
        self.state == State::Idle && !self.is_ready
    }

    pub(super) fn is_browser(&self) -> bool {
        matches!(self.mode, Mode::Browsing(_) | Mode::Browsed)
    }

    pub(super) fn is_replaying(&self) -> bool {
        matches!(self.mode, Mode::Browsing(_) | Mode::CatchingUp(_))
    }

    /// Whether its bridge's filter excludes the message.
    pub(super) fn is_barred(&self, head: &Head) -> bool {
        self.bridge.as_ref().is_some_and(|bridge| bridge.bars(head))
    }

    /// Whether `no_local` excludes the message. A producer's id starts with its connection's id.
    pub(super) fn is_own(&self, head: &Head) -> bool {
        let rest = self.no_local.as_ref().and_then(|connection| head.id.producer.strip_prefix(connection.as_str()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }
}
