//! A topology once it has been read and checked: defaults applied, paths resolved, every name known.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use smol_str::SmolStr;

use super::filter::Filter;
use super::{Address, BrokerLink, BrokerSettings, ClientUrl, Policies, SecuritySettings, StoreSettings, TlsSettings};
use crate::base::identity::NodeName;

#[derive(Clone, Debug)]
pub(crate) struct Topology {
    pub(crate) mesh: String,
    /// A hash of the file's text, so that nodes can tell whether they were given the same one.
    pub(crate) digest: u64,
    /// The folder of the mesh's certificates.
    pub(crate) certs: PathBuf,
    pub(crate) nodes: BTreeMap<NodeName, NodeSettings>,
    /// At most one between any two nodes.
    pub(crate) links: Vec<Link>,
    /// The ActiveMQ brokers, by their names in the file.
    pub(crate) brokers: BTreeMap<SmolStr, BrokerSettings>,
    /// At most one between a node and a broker.
    pub(crate) broker_links: Vec<BrokerLink>,
    pub(crate) policies: Policies,
    pub(crate) security: SecuritySettings,
}

impl Topology {
    pub(crate) fn link_between(&self, one: &NodeName, other: &NodeName) -> Option<&Link> {
        self.links.iter().find(|link| [(one, other), (other, one)].contains(&(&link.from, &link.to)))
    }

    pub(crate) fn is_linked(&self, node: &NodeName) -> bool {
        self.links.iter().any(|link| link.from == *node || link.to == *node)
    }

    pub(crate) fn broker_links_of<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = &'a BrokerLink> {
        self.broker_links.iter().filter(move |link| link.node == *node)
    }

    /// The file's name for the broker that calls itself `broker_name`.
    pub(crate) fn broker_called(&self, broker_name: &str) -> Option<&SmolStr> {
        self.brokers.iter().find(|(_, it)| it.broker_name.as_deref() == Some(broker_name)).map(|(name, _)| name)
    }

    /// Whether the node has links, or replicas that must reach each other.
    pub(crate) fn needs_certificate(&self, node: &NodeName) -> bool {
        self.is_linked(node) || !self.nodes[node].replicas.is_empty()
    }

    /// Every process of the mesh: each node without replicas, and each replica.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (&NodeName, Option<&ReplicaName>, &NodeSettings)> {
        self.nodes.iter().flat_map(|(name, node)| {
            let replicas = node.replicas.iter().map(move |(replica, it)| (name, Some(replica), &it.settings));
            node.replicas.is_empty().then_some((name, None, node)).into_iter().chain(replicas)
        })
    }

    /// The topology as a replica runs it: its node has the replica's own address, ports and store.
    pub(crate) fn for_replica(&self, name: &NodeName, own: &NodeSettings) -> Self {
        let mut topology = self.clone();
        let node = topology.nodes.get_mut(name).expect("a node of the topology");
        let (replicas, anonymous, limits) = (std::mem::take(&mut node.replicas), node.anonymous, node.limits);
        *node = NodeSettings { replicas, anonymous, limits, ..own.clone() };
        topology
    }
}

/// A replica's name in the topology. It is unique within its node.
pub(crate) type ReplicaName = SmolStr;

#[derive(Clone, Debug)]
pub(crate) struct ReplicaSettings {
    /// It keeps a copy and votes, but never serves.
    pub(crate) witness: bool,
    /// With exactly one address, and no replicas.
    pub(crate) settings: NodeSettings,
}

#[derive(Clone, Debug)]
pub(crate) struct NodeSettings {
    /// Where other nodes reach this one, to be tried in turn. Empty only if it has no link.
    pub(crate) address: Vec<Address>,
    /// Where it listens for them, if not at `address`.
    pub(crate) bind: Option<Address>,
    pub(crate) listen: Vec<ClientUrl>,
    /// The URL at which `failover:` clients reach it. Nodes that have this tell their clients of each other.
    pub(crate) advertise: Option<String>,
    pub(crate) admin: Option<Address>,
    pub(crate) admin_tls: bool,
    /// Present if a port uses TLS.
    pub(crate) tls: Option<TlsSettings>,
    /// Clients may come in without a login.
    pub(crate) anonymous: bool,
    /// The file that the audit log is appended to.
    pub(crate) audit: Option<PathBuf>,
    pub(crate) store: StoreSettings,
    pub(crate) limits: Limits,
    /// If there are any, each has its own ports and store, and `address` lists those that may lead.
    pub(crate) replicas: BTreeMap<ReplicaName, ReplicaSettings>,
}

impl NodeSettings {
    /// Where it listens for other nodes: at the first of these that belongs to its machine and is free.
    pub(crate) fn bound_addresses(&self) -> &[Address] {
        self.bind.as_ref().map_or(&self.address[..], std::slice::from_ref)
    }

    /// The node's `advertise`, and then those of its replicas.
    pub(crate) fn advertised(&self) -> impl Iterator<Item = &String> {
        self.advertise.iter().chain(self.replicas.values().filter_map(|it| it.settings.advertise.as_ref()))
    }

    /// For a browser on the node's own machine.
    pub(crate) fn console_url(&self) -> Option<String> {
        let scheme = if self.admin_tls { "https" } else { "http" };
        self.admin.as_ref().map(|admin| format!("{scheme}://{}/", admin.for_local_client()))
    }
}

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) memory: u64,
    pub(crate) store: u64,
    /// The size of the largest message body.
    pub(crate) message_size: u64,
    /// How long a producer waits for room before it is refused, unless a rule says. None is for ever.
    pub(crate) send_timeout: Option<Duration>,
    /// How many recent messages the node remembers, to recognise one that is sent again.
    pub(crate) resend_window: u32,
    pub(crate) clients: ClientLimits,
}

/// What all of a node's clients may take together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClientLimits {
    pub(crate) connections: usize,
    pub(crate) connections_per_address: usize,
    pub(crate) subscriptions: usize,
    pub(crate) destinations: usize,
    /// How many logins may fail in a burst, for one name from one address.
    pub(crate) failed_logins: u32,
    /// In bytes, for what is on its way between sockets and queues.
    pub(crate) buffers: u64,
}

impl Default for ClientLimits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            connections_per_address: 15_000,
            subscriptions: 200_000,
            destinations: 200_000,
            failed_logins: 20,
            buffers: 128 << 20,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 512 << 20,
            store: 100 << 30,
            message_size: 100 << 20,
            send_timeout: None,
            resend_window: 65_536,
            clients: ClientLimits::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Link {
    /// The node that dials.
    pub(crate) from: NodeName,
    pub(crate) to: NodeName,
    /// Whether messages also go from `to` to `from`.
    pub(crate) duplex: bool,
    /// At least 1.
    pub(crate) cost: u32,
    /// Where `from` reaches `to`, to be tried in turn: `dial`, or else the node's `address`.
    pub(crate) dial: Vec<Address>,
    pub(crate) filter: Filter,
}

impl Link {
    /// Whether a connection that was made for `other` serves this link too.
    pub(crate) fn is_dialled_like(&self, other: &Self) -> bool {
        (&self.from, &self.to, &self.dial) == (&other.from, &other.to, &other.dial)
    }
}

/// `a <-> b`, or `a -> b` if messages go one way.
impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.from, if self.duplex { "<->" } else { "->" }, self.to)
    }
}
