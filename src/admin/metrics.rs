//! One node's metrics, for Prometheus. Each scrape takes a snapshot of the node's status and encodes it.

use std::fmt;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::handle::AdminHandle;
use crate::operations::replicas::{GroupStatus, ReplicaState};
use crate::operations::status::{DestinationStatus, LinkState, Status};
use crate::operations::{Listing, Page, Rejection, Request, Subject};

/// Clients choose the names of destinations, so only this many, the deepest, get series of their own.
const MAX_DESTINATIONS: usize = 500;

pub(super) async fn scrape(State(handle): State<AdminHandle>) -> Result<impl IntoResponse, Rejection> {
    let (group, mut engine) = (handle.group.status(), None);
    // A replica that does not lead has no engine, and must not repeat the leader's series.
    if group.as_ref().is_none_or(|group| group.own.state == ReplicaState::Leader) {
        let listing = Listing::new(None, MAX_DESTINATIONS);
        engine = Some(Snapshot {
            status: handle.ask(Request::Summary).await?,
            destinations: handle.ask(Request::List(Subject::Destinations, listing)).await?,
        });
    }
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], into_text(engine, group)))
}

/// Either may be missing, but not both.
fn into_text(engine: Option<Snapshot>, group: Option<GroupStatus>) -> String {
    let node = engine.as_ref().map(|it| &it.status.node).or(group.as_ref().map(|it| &it.node)).cloned();
    let mut registry =
        Registry::with_prefix_and_labels("ferrymq", node.map(|it| ("node".into(), it.into())).into_iter());
    if let Some(engine) = engine {
        registry.register_collector(Box::new(engine));
    }
    if let Some(group) = group {
        registry.register_collector(Box::new(ReplicaSnapshot(group)));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}

const DAMAGED_HELP: &str = "Stored messages and index pages that were found damaged.";

#[derive(Debug)]
struct ReplicaSnapshot(GroupStatus);

impl Collector for ReplicaSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        Group::new(&mut encoder, [&self.0], |it| vec![("replica", &it.own.replica)])
            .gauge("replica_leader", "1 while this replica leads.", |it| {
                u64::from(it.own.state == ReplicaState::Leader)
            })?
            .gauge("replica_behind", "Batches that this replica lacks.", |it| it.own.behind.unwrap_or(0))?
            .gauge("replicas", "Replicas in the topology.", |it| it.rows.len() as u64)?
            .counter("store_damaged", DAMAGED_HELP, |it| it.damaged)?
            .counter("store_mended", "Damaged messages that were replaced from another replica.", |it| it.mended)?;
        let leading = Some(&self.0).filter(|it| it.copies.is_some());
        let leading = Group::new(&mut encoder, leading, |it| vec![("replica", &it.own.replica)]);
        leading.gauge("replica_copies", "Voters that keep up, the leader included.", |it| it.copies.unwrap_or(0))?;
        Ok(())
    }
}

#[derive(Debug)]
struct Snapshot {
    status: Status,
    destinations: Page<DestinationStatus>,
}

impl Snapshot {
    fn encode_node(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let build = Group::new(encoder, [&self.status], |it| vec![("version", &it.version)]);
        build.gauge("build_info", "The version, as a label.", |_| 1)?;
        let differing =
            |it: &Status| it.nodes.iter().filter(|node| node.name != it.node && node.topology_differs).count();
        Group::new(encoder, [&self.status], |_| Vec::new())
            .gauge("draining", "1 while the node is being drained.", |it| u64::from(it.draining))?
            .gauge("connections", "Client connections.", |it| it.connections)?
            .gauge("messages", "Messages that the node holds.", |it| it.messages)?
            .gauge("memory_bytes", "Memory that messages take.", |it| it.usage.memory)?
            .gauge("memory_limit_bytes", "The node's limits.memory.", |it| it.limits.memory)?
            .gauge("store_bytes", "Space that messages take in the store.", |it| it.usage.store)?
            .gauge("store_limit_bytes", "The node's limits.store.", |it| it.limits.store)?
            .gauge("blocked_sends", "Sends and commits that wait for room.", |it| it.blocked)?
            .counter("dropped", "Messages and topic copies that were discarded.", |it| it.dropped)?
            .counter("resends", "Second copies from producers that were dropped.", |it| it.resends)?
            .gauge("missing_subscriptions", "Durable subscriptions of an earlier store.", |it| {
                it.missing_subscriptions
            })?
            .gauge("topology_differs", "Nodes that run on another topology file.", differing)?
            .gauge("destinations", "Destinations, with or without series of their own.", |_| self.destinations.total)?;
        if self.status.replicas.is_empty() {
            Group::new(encoder, [&self.status], |_| Vec::new())
                .counter("store_damaged", DAMAGED_HELP, |it| it.store_damaged)?;
        }
        let certificates =
            Group::new(encoder, &self.status.certificates, |it| vec![("file", &it.file), ("subject", &it.subject)]);
        certificates.gauge("certificate_expiry_timestamp_seconds", "When the certificate expires.", |it| it.expires)?;
        Ok(())
    }

    fn encode_peers(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        Group::new(encoder, &self.status.links, |it| vec![("peer", &it.peer)])
            .gauge("link_up", "1 while the link is up.", |it| u64::from(it.state == LinkState::Up))?
            .gauge("link_round_trip_seconds", "The round-trip time, or NaN while the link is down.", |it| {
                it.round_trip_ms.unwrap_or(f64::NAN) / 1000.0
            })?
            .gauge("link_in_doubt", "Transfers that the peer may or may not have stored.", |it| it.in_doubt)?
            .counter("link_sent", "Messages sent to the peer.", |it| it.sent)?
            .counter("link_received", "Messages received from the peer.", |it| it.received)?
            .counter("link_duplicates", "Transfers in doubt that the peer turned out to have.", |it| it.duplicates)?;
        Group::new(encoder, &self.status.brokers, |it| {
            vec![("broker", &it.name), ("connector", it.connector.as_deref().unwrap_or_default())]
        })
        .gauge("broker_link_up", "1 while the link to the ActiveMQ broker is up.", |it| {
            u64::from(it.state == LinkState::Up)
        })?
        .counter("broker_link_sent", "Messages given to the bridge since it connected.", |it| it.sent)?
        .counter("broker_link_received", "Messages received since the bridge connected.", |it| it.received)?;
        let others = self.status.nodes.iter().filter(|other| other.name != self.status.node);
        let others = Group::new(encoder, others, |it| vec![("peer", &it.name)]);
        others.gauge("node_reachable", "1 if any route leads to the other node.", |it| u64::from(it.reachable))?;
        Ok(())
    }

    fn encode_destinations(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        // A temporary destination's name is used only once, so each would leave a dead series in Prometheus.
        let lasting = self.destinations.rows.iter().filter(|row| !row.name.starts_with("temp-"));
        Group::new(encoder, lasting, |it| vec![("destination", &it.name)])
            .gauge("destination_depth", "Messages that the node holds.", |it| it.depth)?
            .gauge("destination_bytes", "What these messages count for against the limits.", |it| it.bytes)?
            .gauge("destination_consumers", "Consumers on the node.", |it| it.consumers)?
            .counter("destination_arrived", "Messages from producers and other nodes.", |it| it.arrived)?
            .counter("destination_delivered", "Deliveries to consumers on the node.", |it| it.delivered)?
            .counter("destination_dropped", "Messages and topic copies that were discarded.", |it| it.dropped)?;
        Ok(())
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_node(&mut encoder)?;
        self.encode_peers(&mut encoder)?;
        self.encode_destinations(&mut encoder)
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Encodes metrics that have one series for each of the same items, such as a node's links.
struct Group<'a, 'e, T> {
    encoder: &'a mut DescriptorEncoder<'e>,
    items: Vec<(Labels<'a>, &'a T)>,
}

impl<'a, 'e, T> Group<'a, 'e, T> {
    fn new(
        encoder: &'a mut DescriptorEncoder<'e>,
        items: impl IntoIterator<Item = &'a T>,
        labels: impl Fn(&'a T) -> Labels<'a>,
    ) -> Self {
        Self { encoder, items: items.into_iter().map(|item| (labels(item), item)).collect() }
    }

    fn gauge<V: EncodeGaugeValue>(self, name: &str, help: &str, value: impl Fn(&T) -> V) -> Result<Self, fmt::Error> {
        self.metric(name, help, |item| ConstGauge::new(value(item)))
    }

    /// The encoder appends `_total` to the name.
    fn counter(self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> Result<Self, fmt::Error> {
        self.metric(name, help, |item| ConstCounter::new(value(item)))
    }

    fn metric<M: EncodeMetric + TypedMetric>(
        self,
        name: &str,
        help: &str,
        read: impl Fn(&T) -> M,
    ) -> Result<Self, fmt::Error> {
        let mut family = self.encoder.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, item) in &self.items {
            read(item).encode(family.encode_family(labels)?)?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_end_in_total_and_labels_are_escaped() {
        let destination =
            |name: &str| DestinationStatus { name: name.into(), depth: 2, arrived: 3, ..DestinationStatus::default() };
        let rows = vec![destination("queue://a\"b\\c\n"), destination("temp-queue://x")];
        let status = Status { node: "fra".into(), ..Status::default() };
        let text = into_text(Some(Snapshot { status, destinations: Page { total: 2, rows } }), None);
        for expected in [
            "# TYPE ferrymq_dropped_total counter",
            r#"ferrymq_destinations{node="fra"} 2"#,
            r#"ferrymq_destination_arrived_total{node="fra",destination="queue://a\"b\\c\n"} 3"#,
        ] {
            assert!(text.lines().any(|line| line == expected), "{expected} is not in {text}");
        }
        assert!(!text.contains("temp-queue"));
    }
}
