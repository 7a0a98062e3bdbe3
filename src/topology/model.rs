//! A topology once it has been read and checked: defaults applied, paths resolved, every name known.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::identity::NodeName;
use crate::message::{Destination, Pattern};

#[derive(Clone, Debug)]
pub(crate) struct Topology {
    pub(crate) mesh: String,
    /// The folder of the mesh's certificates.
    pub(crate) certs: PathBuf,
    pub(crate) nodes: BTreeMap<NodeName, NodeSettings>,
    /// At most one between any two nodes.
    pub(crate) links: Vec<Link>,
    pub(crate) policies: Policies,
}

impl Topology {
    pub(crate) fn is_linked(&self, node: &NodeName) -> bool {
        self.links.iter().any(|link| link.from == *node || link.to == *node)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct NodeSettings {
    /// Where other nodes reach this one, to be tried in turn. Empty only if it has no link.
    pub(crate) address: Vec<Address>,
    /// Where it listens for them, if not at `address`.
    pub(crate) bind: Option<Address>,
    pub(crate) listen: Vec<Address>,
    pub(crate) admin: Option<Address>,
    pub(crate) store: StoreSettings,
    pub(crate) limits: Limits,
}

/// A host name or IP address, without brackets, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreSettings {
    Journal { path: PathBuf, sync: SyncPolicy, segment_size: u64 },
    Memory,
}

/// What a client waits for. Custody between nodes always waits for a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncPolicy {
    Always,
    Every(Duration),
    Never,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) memory: u64,
    pub(crate) store: u64,
    /// Of a body.
    pub(crate) message_size: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 512 << 20, store: 100 << 30, message_size: 100 << 20 }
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

/// Which destinations may cross a link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Empty means all.
    pub(crate) include: Vec<Pattern>,
    pub(crate) exclude: Vec<Pattern>,
}

impl Filter {
    pub(crate) fn allows(&self, destination: &Destination) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(destination));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

/// The `destinations` rules.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policies {
    /// The most specific first.
    pub(crate) rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) pattern: Pattern,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) store_limit: Option<u64>,
    pub(crate) prioritized: Option<bool>,
    pub(crate) redelivery: Option<RedeliveryRule>,
    /// A queue.
    pub(crate) dead_letter: Option<Destination>,
}

/// The parts of a [`Redelivery`] that one rule sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedeliveryRule {
    pub(crate) max: Option<u16>,
    pub(crate) delay: Option<Duration>,
    pub(crate) backoff: Option<f64>,
}

/// The settings of one destination.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) memory_limit: Option<u64>,
    pub(crate) store_limit: Option<u64>,
    pub(crate) prioritized: bool,
    pub(crate) redelivery: Redelivery,
    pub(crate) dead_letter: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Redelivery {
    pub(crate) max: u16,
    pub(crate) delay: Duration,
    /// At least 1.
    pub(crate) backoff: f64,
}

impl Default for Redelivery {
    fn default() -> Self {
        Self { max: 6, delay: Duration::from_secs(1), backoff: 1.0 }
    }
}

impl Policies {
    pub(crate) fn of(&self, destination: &Destination) -> Policy {
        let rules = || self.rules.iter().filter(|rule| rule.pattern.matches(destination));
        let default = Redelivery::default();
        Policy {
            memory_limit: rules().find_map(|rule| rule.memory_limit),
            store_limit: rules().find_map(|rule| rule.store_limit),
            prioritized: rules().find_map(|rule| rule.prioritized).unwrap_or(false),
            redelivery: Redelivery {
                max: rules().find_map(|rule| rule.redelivery?.max).unwrap_or(default.max),
                delay: rules().find_map(|rule| rule.redelivery?.delay).unwrap_or(default.delay),
                backoff: rules().find_map(|rule| rule.redelivery?.backoff).unwrap_or(default.backoff),
            },
            dead_letter: rules()
                .find_map(|rule| rule.dead_letter.clone())
                .unwrap_or_else(|| "queue://ActiveMQ.DLQ".parse().expect("a valid name")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// `a <-> b`, or `a -> b` if messages go one way.
impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.from, if self.duplex { "<->" } else { "->" }, self.to)
    }
}
