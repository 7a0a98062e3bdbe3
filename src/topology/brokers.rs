//! The ActiveMQ brokers that a topology names, and the links to them.

use std::fmt;

use smol_str::SmolStr;

use super::{ClientUrl, Filter, KeyFiles, SecretSource, TrustFiles};
use crate::base::identity::NodeName;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BrokerSettings {
    /// The ports of the broker and its standbys, to be tried in turn. Empty only if no link names it.
    pub(crate) urls: Vec<ClientUrl>,
    /// The name that the broker gives itself, if the file says.
    pub(crate) broker_name: Option<SmolStr>,
    pub(crate) login: Option<(String, SecretSource)>,
    pub(crate) trust: Option<TrustFiles>,
    pub(crate) keys: Option<KeyFiles>,
}

/// The node always dials, whichever way messages go.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BrokerLink {
    pub(crate) node: NodeName,
    /// Its name in the topology.
    pub(crate) broker: SmolStr,
    /// Whether messages go from the node to the broker.
    pub(crate) sends: bool,
    pub(crate) receives: bool,
    pub(crate) filter: Filter,
}

impl fmt::Display for BrokerLink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrow = match (self.sends, self.receives) {
            (true, true) => "<->",
            (true, false) => "->",
            (false, _) => "<-",
        };
        write!(formatter, "{} {arrow} {}", self.node, self.broker)
    }
}
