//! What a bridge to an ActiveMQ broker needs beyond what any client may do.
//!
//! A bridge is a client that sends and consumes for the broker at its other end. The node gives it each topic message
//! once, however many of its subscriptions match, and lets it own that broker's temporary destinations.

use smol_str::SmolStr;

use crate::base::identity::NodeName;
use crate::demand::{Advert, BridgeName};
use crate::message::Head;
use crate::topology::Filter;

#[derive(Debug)]
pub(crate) struct BridgeSettings {
    pub(crate) name: BridgeName,
    /// It is new at each start of the broker.
    pub(crate) broker_id: SmolStr,
    /// If the node has dialled: the broker's name in the topology, and the digest of that topology.
    pub(crate) dialled: Option<(SmolStr, u64)>,
    /// Whether messages may go to the broker.
    pub(crate) sends: bool,
    pub(crate) receives: bool,
    pub(crate) filter: Filter,
}

/// How the adverts of all nodes have changed, this one included. Those of consumers that are out of reach are left out.
#[derive(Clone, Debug)]
pub(crate) struct AdvertUpdate {
    /// It lists all adverts that hold.
    pub(crate) is_complete: bool,
    pub(crate) changes: Vec<(NodeName, Advert, bool)>,
}

impl BridgeSettings {
    pub(crate) fn bars(&self, head: &Head) -> bool {
        !self.filter.allows_message(head)
    }
}
