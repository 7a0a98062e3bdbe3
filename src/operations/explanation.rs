//! Where a destination's messages are, and why they do not move. Nodes report facts, and this module draws the reasons.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::status::BrokerStatus;

/// One node's messages of one destination: the one that was asked about, or a durable subscription to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Holding {
    pub(crate) node: String,
    pub(crate) destination: String,
    /// Whether each subscriber gets a copy.
    pub(crate) topic: bool,
    pub(crate) depth: u64,
    /// The part of `depth` that is due, and that no consumer or link has taken.
    pub(crate) waiting: u64,
    pub(crate) scheduled: u64,
    /// Dead letters that wait here, because their dead-letter queue has no room.
    #[serde(default)]
    pub(crate) dead: u64,
    /// The age of the first waiting message, by its producer's clock.
    #[schema(required)]
    pub(crate) oldest_seconds: Option<u64>,
    pub(crate) in_doubt: Vec<Doubt>,
    /// Sends that wait for room.
    pub(crate) blocked: u64,
    /// The limit that those sends wait at.
    #[schema(required)]
    pub(crate) limit: Option<String>,
    /// The destination's consumers, as this node sees them.
    pub(crate) prospects: Vec<Prospect>,
    /// The consumers on this node that hold messages up, the longest silent first.
    #[serde(default)]
    pub(crate) stalled: Vec<StalledConsumer>,
    /// Messages that a consumer has refused, and that wait for their redelivery delay.
    #[serde(default)]
    pub(crate) delayed: u64,
    /// Messages that were acknowledged in a transaction that has not ended.
    #[serde(default)]
    pub(crate) uncommitted: u64,
    /// The node's bridges to ActiveMQ brokers that are down, and would take messages.
    #[serde(default)]
    pub(crate) brokers_down: Vec<BrokerStatus>,
}

/// A consumer that waiting messages cannot go to, or that has held its messages for a while without acknowledging any.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct StalledConsumer {
    pub(crate) connection: String,
    /// The destination's messages that it has not acknowledged.
    pub(crate) held: u64,
    /// For how long it has acknowledged nothing.
    pub(crate) silent_seconds: u64,
    /// Why it gets no more messages. Absent if it has room.
    #[schema(required)]
    pub(crate) limit: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Doubt {
    pub(crate) peer: String,
    pub(crate) count: u64,
}

/// The consumers on one node or ActiveMQ broker that share a selector, as the holder sees them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub(crate) struct Prospect {
    pub(crate) node: String,
    #[schema(required)]
    pub(crate) selector: Option<String>,
    /// Whether the first waiting message could go to these consumers.
    pub(crate) owed: bool,
    /// The holder's neighbour on the way to them.
    #[schema(required)]
    pub(crate) via: Option<String>,
    #[schema(required)]
    pub(crate) obstacle: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    NoConsumer,
    Selector,
    ConsumersBusy,
    Filter,
    LinkDown,
    NoCredit,
    InDoubt,
    LimitReached,
    Scheduled,
    WrongStore,
    Uncommitted,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub(crate) struct Reason {
    pub(crate) node: String,
    pub(crate) destination: String,
    pub(crate) cause: Cause,
    pub(crate) text: String,
}

/// A node with consumers.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub(crate) struct Interest {
    pub(crate) node: String,
    #[schema(required)]
    pub(crate) selector: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Explanation {
    /// The nodes that hold messages, or have sends that wait.
    pub(crate) holdings: Vec<Holding>,
    pub(crate) consumers: BTreeSet<Interest>,
    /// The routes to the consumers, from the nodes that hold messages and from the node that was asked.
    pub(crate) routes: BTreeSet<Vec<String>>,
    pub(crate) reasons: BTreeSet<Reason>,
}

impl Explanation {
    /// `holdings` has an entry for each node that has answered, whether or not it holds anything.
    pub(crate) fn new(asked: &str, mut holdings: Vec<Holding>) -> Self {
        let prospects = holdings.iter().flat_map(|holding| &holding.prospects);
        let consumers = prospects.map(|it| Interest { node: it.node.clone(), selector: it.selector.clone() }).collect();
        let starts = holdings.iter().filter(|holding| holding.depth > 0 || holding.node == asked);
        let routes = starts
            .flat_map(|start| start.prospects.iter().filter_map(|prospect| route(&holdings, start, &prospect.node)))
            .collect();
        let mut reasons = BTreeSet::from_iter(holdings.iter().flat_map(Holding::reasons));
        let unwanted = Vec::from_iter(holdings.iter().filter(|it| it.waiting > 0 && it.prospects.is_empty()));
        for holding in holdings.iter().filter(|it| unwanted.iter().any(|other| other.destination == it.destination)) {
            reasons.extend(holding.brokers_down.iter().map(|BrokerStatus { name, error, .. }| {
                let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                holding.reason(
                    Cause::LinkDown,
                    format!("the broker {name} may have consumers, but its link is down{error}"),
                )
            }));
        }
        holdings.retain(|holding| holding.depth > 0 || holding.blocked > 0);
        Self { holdings, consumers, routes, reasons }
    }
}

/// Follows each node's next hop toward `target`. The route ends early at a node that has not answered.
fn route(holdings: &[Holding], start: &Holding, target: &str) -> Option<Vec<String>> {
    let next = |node: &String| {
        let holding = holdings.iter().find(|other| other.node == *node && other.destination == start.destination)?;
        holding.prospects.iter().find(|prospect| prospect.node == target)?.via.clone()
    };
    let nodes: Vec<_> = std::iter::successors(Some(start.node.clone()), next).take(holdings.len() + 1).collect();
    (nodes.len() > 1).then_some(nodes)
}

impl Holding {
    fn reasons(&self) -> Vec<Reason> {
        let mut reasons = Vec::new();
        if self.waiting > 0 && self.prospects.is_empty() {
            reasons.push((Cause::NoConsumer, "no consumer is connected to any node".to_owned()));
        } else if self.waiting > 0 && !self.topic && self.prospects.iter().all(|prospect| !prospect.owed) {
            let selectors: BTreeSet<_> = self.prospects.iter().filter_map(|it| it.selector.as_deref()).collect();
            let selectors = Vec::from_iter(selectors).join("; ");
            reasons.push((Cause::Selector, format!("the first message matches no consumer's selector: {selectors}")));
        }
        for prospect in &self.prospects {
            // A filter stops a subscriber's copies from being made at all, so report it even if nothing waits.
            let concerned =
                (prospect.owed && self.waiting > 0) || (self.topic && prospect.obstacle == Some(Cause::Filter));
            // `stalled` says more of a node's own consumers, unless the node runs an older release.
            let concerned = concerned && (prospect.node != self.node || self.stalled.is_empty());
            reasons.extend(prospect.obstacle.filter(|_| concerned).map(|cause| (cause, prospect.describe(cause))));
        }
        for StalledConsumer { connection, held, silent_seconds, limit } in &self.stalled {
            let limit = limit.as_ref().map(|limit| format!("; it gets no more because {limit}")).unwrap_or_default();
            let silence = format!("has acknowledged nothing for {silent_seconds} s");
            reasons
                .push((Cause::ConsumersBusy, format!("a consumer of {connection} holds {held}, and {silence}{limit}")));
        }
        if self.uncommitted > 0 {
            let text =
                format!("{} are acknowledged in transactions or XA branches that have not ended", self.uncommitted);
            reasons.push((Cause::Uncommitted, text));
        }
        if self.delayed > 0 {
            reasons.push((Cause::Scheduled, format!("{} were refused, and wait for their redelivery", self.delayed)));
        }
        for Doubt { peer, count } in &self.in_doubt {
            let text = format!("{count} may have reached {peer} as the link broke, and wait until {peer} can say");
            reasons.push((Cause::InDoubt, text));
        }
        if let Some(limit) = &self.limit {
            reasons.push((Cause::LimitReached, format!("{limit}, so producers wait")));
        }
        if self.dead > 0 {
            let text = format!(
                "{} are dead letters, and wait because their dead-letter queue is at its store_limit",
                self.dead
            );
            reasons.push((Cause::LimitReached, text));
        }
        if self.scheduled > 0 {
            reasons.push((Cause::Scheduled, format!("{} scheduled for later", self.scheduled)));
        }
        reasons.into_iter().map(|(cause, text)| self.reason(cause, text)).collect()
    }

    fn reason(&self, cause: Cause, text: String) -> Reason {
        Reason { node: self.node.clone(), destination: self.destination.clone(), cause, text }
    }
}

impl Prospect {
    fn describe(&self, obstacle: Cause) -> String {
        let node = &self.node;
        match (obstacle, &self.via) {
            (Cause::Filter, _) => format!("a link's filter or direction bars every way to the consumers on {node}"),
            (Cause::LinkDown, _) => format!("a link is down on every way to the consumers on {node}"),
            (Cause::WrongStore, _) => format!(
                "the store of {node} lacks a durable subscription that it had: put its right store back, or run \
                 `ferrymq accept-store {node}`"
            ),
            (Cause::NoCredit, Some(via)) => {
                format!("{via} grants no credit: the consumers on {node} are busy, or a node on the way is full")
            }
            _ => format!(
                "the consumers on {node} are busy: they have yet to acknowledge, or to read, what they were sent"
            ),
        }
    }
}
