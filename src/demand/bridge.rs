//! What a node tells the other nodes of its bridges to ActiveMQ brokers.
//!
//! A bridge consumes for the broker at its other end, so routing needs only its ordinary demand. These adverts are for
//! the other bridges, which pass that demand on, and must not send one message along two ways.

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

use super::DurableKey;
use crate::base::time::Timestamp;
use crate::message::{Destination, Pattern, VISITED_BROKERS};
use crate::selector::Selector;
use crate::topology::Filter;

/// Starts the client id under which a bridge keeps its durable subscriptions. No client may use it.
const CLIENT_ID_PREFIX: &str = "ferrymq-bridge/";

/// Stands for the user of an ActiveMQ client whose temporary destinations a bridge owns. Such an id is not remembered,
/// because its client may move to a node.
pub(crate) const BEHIND_BRIDGE: SmolStr = SmolStr::new_static("\nbridge");

/// Names a bridge across its connections.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BridgeName {
    /// The name that the broker gives itself.
    pub(crate) broker: SmolStr,
    /// The name of the broker's network connector, or that of the node if the node dials.
    pub(crate) connector: SmolStr,
}

/// It crosses links, and is stored: add new kinds at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum BridgeFact {
    /// The bridge is connected to the broker with this id.
    Connected(SmolStr),
    /// The broker's id at the latest connection.
    Known(SmolStr),
    Consumer(BrokerConsumer),
    /// The broker has this temporary destination, and not from the mesh. `path` is as for a consumer.
    Temporary {
        name: Destination,
        path: Vec<SmolStr>,
    },
    /// The bridge has asked the broker to keep messages while it is away.
    Announced(KeptTopics),
    /// The bridge has sent a request that names this temporary destination. The reply may come by another bridge.
    ReplyTo(Destination),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct KeptTopics {
    pub(crate) topics: Pattern,
    /// The other broker that they are kept for. `None` if they are for the mesh.
    pub(crate) relayed: Option<SmolStr>,
}

/// A consumer on the broker. It may stand for one on another broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BrokerConsumer {
    pub(crate) pattern: Pattern,
    pub(crate) selector: Option<Selector>,
    /// With the time at which the bridge first learned of it.
    pub(crate) durable: Option<(DurableKey, Timestamp)>,
    /// The ids of the other brokers that the consumer lies behind, the farthest first.
    pub(crate) path: Vec<SmolStr>,
    /// The name of the nearest of those, if known. Unlike its id, that outlasts a restart.
    pub(crate) next_broker: Option<SmolStr>,
    /// The mesh sends it messages. If not, it only shows where the broker passes them on to.
    pub(crate) is_served: bool,
    /// What its bridge lets through of a topic, so that no other bridge counts on it for more.
    pub(crate) filter: Filter,
    /// How many brokers such a message may have passed, if that is limited.
    pub(crate) message_ttl: Option<usize>,
}

impl BridgeName {
    pub(crate) fn client_id(&self) -> SmolStr {
        format_smolstr!("{CLIENT_ID_PREFIX}{}/{}", self.broker, self.connector)
    }

    pub(crate) fn from_client_id(client_id: &str) -> Option<Self> {
        let (broker, connector) = client_id.strip_prefix(CLIENT_ID_PREFIX)?.split_once('/')?;
        Some(Self { broker: broker.into(), connector: connector.into() })
    }

    pub(crate) fn is_client_id(client_id: &str) -> bool {
        client_id.starts_with(CLIENT_ID_PREFIX)
    }
}

impl BridgeFact {
    pub(crate) fn consumer(&self) -> Option<&BrokerConsumer> {
        if let Self::Consumer(consumer) = self { Some(consumer) } else { None }
    }

    /// Whether it outlasts the bridge's connection.
    pub(crate) fn is_lasting(&self) -> bool {
        matches!(self, Self::Known(_) | Self::Announced(_) | Self::Consumer(BrokerConsumer { durable: Some(_), .. }))
    }
}

/// Whether a subscription is a bridge's. Each of those selects messages by where they have been.
pub(crate) fn is_bridge_selector(selector: Option<&Selector>) -> bool {
    selector.is_some_and(|selector| selector.without(VISITED_BROKERS).is_some())
}

/// A selector as the application wrote it.
pub(crate) fn shown_selector(selector: Option<&Selector>) -> Option<String> {
    let selector = selector?;
    selector
        .without(VISITED_BROKERS)
        .map_or(Some(selector.to_string()), |own| (!own.is_empty()).then(|| own.to_owned()))
}
