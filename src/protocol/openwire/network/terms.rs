//! What a bridge lets through. The side that dials sets the terms for both.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::super::codec::commands::BrokerInfo;
use super::super::names;
use crate::broker::api::BridgeSettings;
use crate::demand::BridgeName;
use crate::message::{Destination, Kind, Pattern, VirtualNaming};
use crate::protocol::node_info::MeshInfo;
use crate::security::properties;
use crate::topology::{BrokerLink, Filter};

/// Starts the topic of every consumer's advisory.
pub(super) const CONSUMER_ADVISORIES: &str = "ActiveMQ.Advisory.Consumer.";

/// ActiveMQ's default for a connector.
const PREFETCH: u32 = 1000;

/// Limits a broker's name and id, and a connector's name.
const MAX_NAME_BYTES: usize = 256;

/// How many brokers a message or a demand may pass. `None` is any number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ttl(pub(super) Option<usize>);

pub(super) struct Terms {
    pub(super) settings: Arc<BridgeSettings>,
    /// Whether both sides send on this one socket.
    pub(super) is_duplex: bool,
    /// The broker merges the subscriptions that it makes for the mesh.
    pub(super) is_conduit: bool,
    /// Whether consumers attract messages, or only `static_destinations` cross.
    pub(super) is_dynamic: bool,
    pub(super) static_destinations: Vec<Pattern>,
    pub(super) bridges_temporaries: bool,
    /// Whether the broker's list of its durable subscriptions has all that cross.
    pub(super) lists_durables: bool,
    pub(super) consumer_ttl: Ttl,
    pub(super) message_ttl: Ttl,
    pub(super) prefetch: u32,
    pub(super) mesh: Arc<MeshInfo>,
}

impl Ttl {
    pub(super) fn new(hops: i32) -> Self {
        Self(hops.try_into().ok())
    }

    /// Whether something that has passed this many brokers may cross once more.
    pub(super) fn allows(self, passed: usize) -> bool {
        self.0.is_none_or(|limit| passed < limit)
    }
}

fn name(text: Option<&str>, what: &str) -> Result<SmolStr, String> {
    let text = text.filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len()));
    text.map(Into::into).ok_or_else(|| format!("{what} must have 1 to {MAX_NAME_BYTES} bytes"))
}

fn identify(info: &BrokerInfo, connector: Option<&str>) -> Result<(BridgeName, SmolStr), String> {
    // A bridge's client id ends the broker's name with a slash.
    let broker = name(info.name.as_deref(), "a broker's name")?.replace('/', "_").into();
    let id = name(info.broker.as_ref().and_then(|id| id.value.as_deref()), "a broker's id")?;
    Ok((BridgeName { broker, connector: name(connector, "a connector's name")? }, id))
}

/// Parses a list such as `[queue://a, topic://b?forceDurable=true]`.
fn destinations(key: &str, list: &str) -> Result<Vec<Pattern>, String> {
    let mut kind = Kind::Queue;
    let parts = list.trim_matches(['[', ']']).split(',').map(str::trim).filter(|part| !part.is_empty());
    let parse = |part: &str| {
        let name;
        (kind, name) = names::split_scheme(part).unwrap_or((kind, part));
        let name = name.split_once('?').map_or(name, |(name, _)| name);
        Pattern::new(kind, name).map_err(|cause| format!("the connector's {key} has {part:?}: {cause}"))
    };
    parts.map(parse).collect()
}

/// The destinations whose consumers a `destinationFilter` watches. Empty means all.
fn watched(filter: &str) -> Result<Vec<Pattern>, String> {
    let parts = filter.split(',').filter_map(|part| part.trim().strip_prefix(CONSUMER_ADVISORIES));
    let list = parts.flat_map(|part| match part.split_once('.') {
        Some(("Queue", name)) => vec![format!("queue://{name}")],
        Some(("Topic", name)) => vec![format!("topic://{name}")],
        Some(("*", name)) => vec![format!("queue://{name}"), format!("topic://{name}")],
        _ => vec!["queue://>".to_owned(), "topic://>".to_owned()],
    });
    let patterns = destinations("destinationFilter", &Vec::from_iter(list).join(","))?;
    let is_all = patterns.iter().filter(|pattern| pattern.name() == ">").count() >= 2;
    Ok(if is_all { Vec::new() } else { patterns })
}

impl Terms {
    /// The terms of a broker's connector. No error quotes the properties, since they hold a password.
    pub(super) fn of_connector(info: &BrokerInfo, mesh: Arc<MeshInfo>) -> Result<Self, String> {
        let properties = properties::decode(info.network_properties.as_deref().unwrap_or_default().as_bytes())
            .map_err(|(line, cause)| format!("line {line} of the connector's properties: {cause}"))?;
        let properties = BTreeMap::from_iter(properties.iter().map(|it| (it.key.as_str(), it.value.as_str())));
        let text = |key: &str| properties.get(key).copied();
        let flag = |key: &str, default: bool| text(key).map_or(default, |value| value == "true");
        let list = |key: &str| destinations(key, text(key).unwrap_or_default());
        let number = |key: &str, default: i32| {
            text(key).map_or(Ok(default), str::parse).map_err(|_| format!("the connector's {key} is not a number"))
        };
        let (name, broker_id) = identify(info, text("name").or(Some("NC")))?;
        let (mut include, static_destinations) =
            (list("dynamicallyIncludedDestinations")?, list("staticallyIncludedDestinations")?);
        let lists_durables = !include.is_empty();
        if include.is_empty() {
            include = watched(text("destinationFilter").unwrap_or_default())?;
        }
        if !include.is_empty() {
            include.extend(static_destinations.iter().cloned());
        }
        let filter = Filter { include, exclude: list("excludedDestinations")? };
        let settings = BridgeSettings { name, broker_id, dialled: None, sends: info.duplex, receives: true, filter };
        Ok(Self {
            settings: Arc::new(settings),
            is_duplex: info.duplex,
            is_conduit: flag("conduitSubscriptions", true),
            is_dynamic: !flag("staticBridge", false),
            static_destinations,
            bridges_temporaries: flag("bridgeTempDestinations", true),
            lists_durables,
            consumer_ttl: Ttl::new(number("consumerTTL", 1)?),
            message_ttl: Ttl::new(number("messageTTL", 1)?),
            prefetch: number("prefetchSize", PREFETCH as i32)?.try_into().unwrap_or(PREFETCH).max(1),
            mesh,
        })
    }

    /// The terms of a link in the topology. `info` is the broker's greeting.
    pub(super) fn of_link(link: &BrokerLink, info: &BrokerInfo, mesh: Arc<MeshInfo>) -> Result<Self, String> {
        let (name, broker_id) = identify(info, Some(link.node.as_str()))?;
        let (dialled, filter) = (Some((link.broker.clone(), mesh.digest)), link.filter.clone());
        let settings = BridgeSettings { name, broker_id, dialled, sends: link.sends, receives: link.receives, filter };
        Ok(Self {
            settings: Arc::new(settings),
            is_duplex: true,
            is_conduit: false,
            is_dynamic: true,
            static_destinations: Vec::new(),
            bridges_temporaries: true,
            lists_durables: true,
            consumer_ttl: Ttl(None),
            message_ttl: Ttl(None),
            prefetch: PREFETCH,
            mesh,
        })
    }

    /// The connector's properties, for the broker's end of a bridge that the node dials. The node applies the link's
    /// filter itself. The broker lists its durable subscriptions only for destinations that are included by name.
    pub(super) fn properties(&self, login: Option<(&str, &str)>) -> String {
        let escaped = |text: &str| String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
        let login =
            login.map(|(user, password)| format!("userName={}\npassword={}\n", escaped(user), escaped(password)));
        format!(
            "name={}\nduplex=true\nconduitSubscriptions=false\nconsumerTTL=-1\nmessageTTL=-1\nsyncDurableSubs=true\n\
             suppressDuplicateTopicSubscriptions=false\ndynamicallyIncludedDestinations=[queue://>, topic://>]\n{}",
            escaped(&self.name().connector),
            login.unwrap_or_default()
        )
    }

    pub(super) fn name(&self) -> &BridgeName {
        &self.settings.name
    }

    /// The parts of a consumer's destinations that may cross.
    pub(super) fn narrow(&self, pattern: &Pattern) -> Vec<Pattern> {
        let filter = &self.settings.filter;
        let is_temporary = pattern.kind().is_temporary();
        if pattern.is_advisory() || pattern.kind() == Kind::Subscription || (is_temporary && !self.bridges_temporaries)
        {
            return Vec::new();
        }
        let mut parts = filter.narrow(pattern);
        parts.retain(|part| part.exact().is_none_or(|name| filter.allows(&name)));
        parts
    }

    /// The queues that the filter keeps from crossing, among them those of the virtual topics that it excludes.
    pub(super) fn excluded_queues(&self) -> impl Iterator<Item = Pattern> {
        let usual = VirtualNaming::usual();
        self.settings.filter.exclude.iter().filter_map(|pattern| match pattern.kind() {
            Kind::Topic => usual.queues_of(&pattern.intersection(&usual.topics)?),
            _ => Some(pattern.clone()),
        })
    }

    /// `None` unless the topic is virtual. Otherwise whether its queues cross, so that its messages must not be copied
    /// to them again on the other side.
    pub(super) fn queues_cross(&self, topic: &Destination) -> Option<bool> {
        let namings = self.mesh.virtual_namings.iter().chain([VirtualNaming::usual()]);
        let mut queues =
            namings.filter(|it| it.topics.draws(topic)).filter_map(|it| it.queues_of(&topic.into())).peekable();
        queues.peek()?;
        Some(queues.any(|queues| self.is_dynamic && !self.narrow(&queues).is_empty()))
    }
}
