//! What an operator can ask of a node, and what it answers.
//!
//! Any node can pass a request on to any other. Requests and answers travel as JSON, so that later versions can add
//! fields. For the same reason, a name that is changed here needs `#[serde(rename)]`.

pub(crate) mod backup;
mod explanation;
pub(crate) mod replicas;
mod reports;
pub(crate) mod status;

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::sync::oneshot;

pub(crate) use self::explanation::*;
pub(crate) use self::reports::*;
use crate::base::identity::NodeName;
use crate::base::time::Timestamp;
use crate::message::{Destination, Head, Pattern};
use crate::selector::Selector;

/// The most rows that one node lists in one answer.
pub(crate) const MAX_ROWS: usize = 1000;

/// One of the reports, as JSON.
pub(crate) type Answer = Result<serde_json::Value, Rejection>;

/// The node that a request is for (None is this one), the request, and the channel for its answer.
pub(crate) type Call = (Option<NodeName>, Request, oneshot::Sender<Answer>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    /// The status without its destinations.
    Summary,
    List(Subject, Listing),
    Explain(Destination),
    /// Follows a destination's route toward `target` over this many links, and is answered there.
    Probe {
        destination: Destination,
        target: NodeName,
        links: u16,
    },
    #[serde(rename = "Errand")]
    Scan(Scan),
    /// The node gives the message its id and its time.
    Send(Box<Head>, Bytes),
    DropSubscription {
        client_id: SmolStr,
        name: SmolStr,
    },
    SettleBranch {
        xid: String,
        commit: bool,
    },
    /// Resends or discards the transfers in doubt toward a neighbour, without asking it.
    SettleDoubt {
        peer: NodeName,
        resend: bool,
    },
    /// Disconnects the node's clients, and hands all that it holds to a neighbour: the given one, or the nearest.
    Drain(Option<NodeName>),
    #[serde(rename = "Resume")]
    CancelDrain,
    /// What this node still has to do before the given node can be retired.
    #[serde(rename = "Ties")]
    DrainBlockers(NodeName),
    Forget(NodeName),
    Reload,
    /// Accepts the node's present store, although it lacks durable subscriptions that an earlier store had.
    AcceptStore,
    /// Deletes what the node keeps for the bridges to this ActiveMQ broker that are not connected.
    ForgetBroker(SmolStr),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Subject {
    Destinations,
    Consumers,
    Connections,
    Subscriptions,
    Branches,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) pattern: Option<Pattern>,
    pub(crate) limit: usize,
    /// How many rows to leave out at the start. A node of the first release leaves out none.
    #[serde(default)]
    pub(crate) skip: usize,
}

/// A pass over the messages that wait on one node. It skips those that a consumer or a link holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub(crate) destination: Destination,
    #[serde(rename = "deed")]
    pub(crate) action: ScanAction,
    pub(crate) selector: Option<Selector>,
    /// Only the message with this id.
    pub(crate) id: Option<String>,
    pub(crate) limit: u64,
    pub(crate) after: ScanCursor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ScanAction {
    Count,
    Show,
    Purge,
    /// Purges, and then removes the destination.
    Delete,
    Move(Destination),
    /// Returns dead letters to the destinations that they came from.
    Retry,
    /// Puts the scheduled jobs that are due within these times into the report, whole.
    ShowJobs(RangeInclusive<Timestamp>),
    CancelJobs(RangeInclusive<Timestamp>),
}

/// Where a scan continues: the number of a stored subqueue, and a position in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScanCursor {
    pub(crate) queue: u64,
    pub(crate) position: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Rejection {
    pub(crate) kind: RejectionKind,
    pub(crate) cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RejectionKind {
    Invalid,
    Forbidden,
    NotFound,
    /// The request is valid, but not possible in the node's present state.
    Conflict,
    /// No answer came. The request may or may not have been carried out.
    Unavailable,
}

impl RejectionKind {
    pub(crate) fn because(self, cause: impl fmt::Display) -> Rejection {
        Rejection { kind: self, cause: cause.to_string() }
    }
}

pub(crate) fn report(report: impl Serialize) -> Answer {
    Ok(serde_json::to_value(report).expect("a report's keys are strings"))
}

impl Listing {
    pub(crate) fn new(pattern: Option<Pattern>, limit: usize) -> Self {
        Self { pattern, limit, skip: 0 }
    }

    pub(crate) fn covers(&self, names: &Pattern) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.overlaps(&names.visible()))
    }

    /// Turns the first items into rows, up to the limit.
    pub(crate) fn page<T, R>(&self, items: Vec<T>, row: impl FnMut(T) -> R) -> Page<R> {
        let total = items.len() as u64;
        Page { total, rows: items.into_iter().skip(self.skip).take(self.limit.min(MAX_ROWS)).map(row).collect() }
    }
}

impl Scan {
    pub(crate) fn new(destination: Destination, action: ScanAction) -> Self {
        Self { destination, action, selector: None, id: None, limit: u64::MAX, after: ScanCursor::default() }
    }
}

impl fmt::Display for ScanCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:x}-{:x}", self.queue, self.position)
    }
}

impl FromStr for ScanCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text| u64::from_str_radix(text, 16).ok();
        let parse = |(queue, position)| Some(Self { queue: number(queue)?, position: number(position)? });
        text.split_once('-').and_then(parse).ok_or("expected the `next` of an earlier answer")
    }
}
