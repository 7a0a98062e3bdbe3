//! What a node reports about itself. The field names and the doc comments are the admin API's.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::replicas::ReplicaRow;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Status {
    pub(crate) node: String,
    pub(crate) version: String,
    /// The node takes no clients, and hands what it holds to a neighbour.
    pub(crate) draining: bool,
    /// Every node that this one has heard of, itself included.
    pub(crate) nodes: Vec<NodeStatus>,
    pub(crate) links: Vec<LinkStatus>,
    /// The bridges to ActiveMQ brokers: those in the topology, those connected, and those that the node keeps messages for.
    #[serde(default)]
    pub(crate) brokers: Vec<BrokerStatus>,
    pub(crate) destinations: Vec<DestinationStatus>,
    pub(crate) connections: u64,
    /// Sends and commits that wait for room.
    pub(crate) blocked: u64,
    /// False while the disk is full, the database is away, or the store is at its limit.
    pub(crate) store_open: bool,
    /// Why the store can write nothing, not even an acknowledgement. An outage of its database does not count.
    #[serde(default)]
    pub(crate) store_stuck: Option<String>,
    /// The sum of the depths of all destinations.
    pub(crate) messages: u64,
    pub(crate) usage: UsageStatus,
    pub(crate) limits: UsageStatus,
    /// Acknowledgements that named no delivery held by their connection.
    pub(crate) ignored_acks: u64,
    /// Messages and topic copies that this node has discarded since it started.
    pub(crate) dropped: u64,
    /// Messages that their producers sent twice, and whose second copy this node dropped.
    pub(crate) resends: u64,
    /// Durable subscriptions that the node had on an earlier store. Other nodes hold their topics back meanwhile.
    #[serde(default)]
    pub(crate) missing_subscriptions: u64,
    /// The certificates that the node presents or trusts, sorted by their expiry.
    #[serde(default)]
    pub(crate) certificates: Vec<CertificateStatus>,
    /// The messages and index pages that the store has found damaged since it was opened.
    #[serde(default)]
    pub(crate) store_damaged: u64,
    /// Empty if the node has none.
    #[serde(default)]
    pub(crate) replicas: Vec<ReplicaRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct CertificateStatus {
    pub(crate) file: String,
    pub(crate) subject: String,
    /// In seconds since 1970.
    pub(crate) expires: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct NodeStatus {
    pub(crate) name: String,
    pub(crate) reachable: bool,
    /// The neighbour through which it is reached.
    #[schema(required)]
    pub(crate) via: Option<String>,
    pub(crate) draining: bool,
    /// It runs on another topology file than this node does.
    pub(crate) topology_differs: bool,
    /// This node's topology file does not have it.
    #[serde(default)]
    pub(crate) unlisted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct LinkStatus {
    pub(crate) peer: String,
    pub(crate) state: LinkState,
    pub(crate) sent: u64,
    pub(crate) received: u64,
    /// Transfers in doubt that the peer turned out to have, and that were therefore not sent again.
    pub(crate) duplicates: u64,
    pub(crate) in_doubt: u64,
    /// Null while the link is down.
    #[schema(required)]
    pub(crate) round_trip_ms: Option<f64>,
    pub(crate) cost: u32,
    /// Whether messages may go to the peer.
    pub(crate) sends: bool,
    /// Whether messages may come from the peer.
    pub(crate) receives: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct BrokerStatus {
    /// Its name in the topology, or else its own.
    pub(crate) name: String,
    /// The broker's network connector. Null if the node dials.
    #[schema(required)]
    pub(crate) connector: Option<String>,
    pub(crate) state: LinkState,
    /// Whether messages may go to the broker.
    pub(crate) sends: bool,
    /// Whether messages may come from the broker.
    pub(crate) receives: bool,
    /// Messages since the bridge connected.
    pub(crate) sent: u64,
    pub(crate) received: u64,
    /// Why it is down, if the node knows.
    #[schema(required)]
    pub(crate) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LinkState {
    Up,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct DestinationStatus {
    pub(crate) name: String,
    /// The messages that this node holds: waiting, unacknowledged or on their way to another node.
    pub(crate) depth: u64,
    /// Consumers on this node.
    pub(crate) consumers: u64,
    /// Messages or topic copies that this node has discarded, since it opened the destination.
    pub(crate) dropped: u64,
    /// Messages from producers and from other nodes, since the node opened the destination.
    pub(crate) arrived: u64,
    /// Deliveries to consumers on this node, since it opened the destination.
    pub(crate) delivered: u64,
    /// What its messages count for against the limits.
    pub(crate) bytes: u64,
    /// The part of `arrived` that did not come from another node.
    #[serde(default)]
    pub(crate) sent: u64,
    /// Messages that consumers on this node have acknowledged, since it opened the destination.
    #[serde(default)]
    pub(crate) consumed: u64,
    /// Messages that have expired on this node, since it opened the destination.
    #[serde(default)]
    pub(crate) expired: u64,
    /// The part of a queue's `depth` that consumers, transactions and links hold.
    #[serde(default)]
    pub(crate) in_flight: u64,
    /// The part of `depth` that is not due yet. A node of the first release does not say.
    pub(crate) scheduled: Option<u64>,
    /// The part of `depth` that is a topic's history.
    #[serde(default)]
    pub(crate) history: u64,
    /// Java producers on this node that are bound to the destination.
    #[serde(default)]
    pub(crate) producers: u64,
    /// What its messages take of `memory_limit`, without those that can be paged out.
    #[serde(default)]
    pub(crate) memory: u64,
    #[serde(default)]
    pub(crate) memory_limit: u64,
}

/// In bytes, as counted against the node's limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct UsageStatus {
    pub(crate) memory: u64,
    pub(crate) store: u64,
}
