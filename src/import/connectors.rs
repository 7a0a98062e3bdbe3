//! A broker's transport connectors and `sslContext`: a node's `listen` and `tls`.

use super::draft::{Entry, Map};
use super::notes::{Origin, Weight};
use super::spring::Properties;
use super::xml::{Attribute, Element};
use crate::topology::{Address, ClientUrl};
use crate::yaml::Size;

pub(super) struct Connector {
    pub(super) address: Address,
    /// The multicast group in which it announces itself.
    pub(super) group: Option<String>,
    pub(super) origin: Origin,
    url: String,
    max_connections: Option<u64>,
    max_frame_bytes: Option<u64>,
}

pub(super) fn read(broker: &Element) -> Vec<Connector> {
    broker
        .find("transportConnectors")
        .into_iter()
        .flat_map(|all| all.all("transportConnector"))
        .filter_map(one)
        .collect()
}

fn one(element: &Element) -> Option<Connector> {
    element.pass_over("name");
    let uri = element.get("uri")?;
    let (plain, options) = uri.text.trim().split_once('?').unwrap_or((uri.text.trim(), ""));
    let url = plain.parse::<ClientUrl>().inspect_err(|cause| element.leave_out(cause)).ok()?;
    if plain.starts_with("auto") || url.websocket.is_some() {
        let speaks = if url.websocket.is_some() { "STOMP" } else { "OpenWire and STOMP" };
        uri.origin.check(format_args!("{url} speaks {speaks}, and neither AMQP nor MQTT"));
    }
    let mut connector = Connector {
        group: element.peek("discoveryUri").and_then(|group| multicast_group(&group.text)),
        origin: uri.origin.clone(),
        url: url.to_string(),
        max_connections: None,
        max_frame_bytes: None,
        address: url.address,
    };
    for (name, value) in options.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")))
    {
        match name.trim_start_matches("transport.") {
            "needClientAuth" | "wantClientAuth" if url.tls.is_some() => {
                connector.url += &format!("{}{name}={value}", if connector.url.contains('?') { '&' } else { '?' });
            }
            "maximumConnections" if let Ok(count) = value.parse() => connector.max_connections = Some(count),
            "wireFormat.maxFrameSize" if let Ok(Size(bytes)) = value.parse() => connector.max_frame_bytes = Some(bytes),
            "closeAsync"
            | "daemon"
            | "soLinger"
            | "tcpNoDelay"
            | "socketBufferSize"
            | "ioBufferSize"
            | "trace"
            | "wireFormat.tightEncodingEnabled"
            | "wireFormat.cacheEnabled"
            | "wireFormat.tcpNoDelayEnabled" => {
                uri.origin.note(Weight::Needless, format_args!("the option `{name}`: a node tunes its sockets itself"));
            }
            _ => uri.origin.left_out(format_args!("the option `{name}`: a listener has no such option")),
        }
    }
    Some(connector)
}

/// What brokers that find each other have in common.
pub(super) fn multicast_group(uri: &str) -> Option<String> {
    let place = uri.trim().strip_prefix("multicast://")?;
    let (address, options) = place.split_once('?').unwrap_or((place, ""));
    let group = options.split('&').find_map(|option| option.strip_prefix("group="));
    Some(format!("{address} {}", group.unwrap_or("default")))
}

pub(super) fn listen(connectors: &[Connector]) -> Option<Entry> {
    Entry::some(connectors.iter().map(|connector| Entry::text(&connector.url).at(&connector.origin)))
}

/// ActiveMQ limits each connector, and a node all of its ports together, so the node gets the sum or the largest.
pub(super) fn add_limits(connectors: &[Connector], limits: &mut Map) {
    let mut add = |key: &str, of: fn(&Connector) -> Option<u64>, join: fn(u64, u64) -> u64, make: fn(u64) -> Entry| {
        let Some(first) = connectors.iter().find(|connector| of(connector).is_some()) else { return };
        if connectors.iter().any(|connector| of(connector).is_none()) {
            first.origin.check(format_args!("this limit becomes `limits.{key}`, which holds for the other ports too"));
        }
        limits.set(key, connectors.iter().filter_map(of).reduce(join).map(|limit| make(limit).at(&first.origin)));
    };
    add("connections", |connector| connector.max_connections, u64::saturating_add, Entry::plain);
    add("message_size", |connector| connector.max_frame_bytes, u64::max, Entry::size);
}

pub(super) fn tls(broker: &Element, node: &str, properties: &Properties) -> Option<Entry> {
    let context = broker.find("sslContext/sslContext")?;
    let file = |name| {
        let Attribute { text, origin, guessed, .. } = context.get(name)?;
        let path = properties.path(text);
        if *guessed && !path.exists() {
            origin.check(format_args!("`{name}` is taken to be {}, which does not exist here", path.display()));
        }
        Some(Entry::text(path.display()))
    };
    let secret = |name, role| context.secret(name, &format!("{node}-{role}"));
    let tls = Map::default()
        .with("keystore", file("keyStore"))
        .with("password", secret("keyStorePassword", "keystore"))
        .with("key_password", secret("keyStoreKeyPassword", "key"))
        .with("truststore", file("trustStore"))
        .with("truststore_password", secret("trustStorePassword", "truststore"))
        .with("revoked", file("crlPath"));
    Some(tls.entry().at(&context.origin))
}
