//! Turns network connectors into the topology's `links`, and learns from them which host each node is on.

use std::collections::BTreeMap;

use super::broker::Broker;
use super::connectors::multicast_group;
use super::draft::{Entry, Map};
use super::filters;
use super::notes::{Origin, Severity};
use super::outside::OutsideBrokers;
use super::xml::Element;
use crate::topology::{Address, Filter};

const ONE_FILTER: &str = "two nodes have one link, with one filter for both ways";

/// One direction in which a connector lets messages go. `from` and `to` are indexes of brokers. The
/// outside brokers follow the imported ones.
struct Flow {
    from: usize,
    to: usize,
    filter: Filter,
    origin: Origin,
}

#[derive(Default)]
pub(super) struct Network {
    /// Keyed by the pair of brokers, the lower index first. The `from` of a pair's first flow dials.
    flows: BTreeMap<(usize, usize), Vec<Flow>>,
    /// The hosts of brokers, as others name them.
    pub(super) hosts: BTreeMap<usize, String>,
    pub(super) outside: OutsideBrokers,
    imported: usize,
}

impl Network {
    pub(super) fn read(brokers: &[Broker]) -> Self {
        let mut network = Self { imported: brokers.len(), ..Self::default() };
        for (from, broker) in brokers.iter().enumerate() {
            let connectors = broker.element.find("networkConnectors").into_iter();
            for connector in connectors.flat_map(|all| all.all("networkConnector")) {
                network.add(connector, from, brokers);
            }
        }
        network
    }

    fn add(&mut self, connector: &Element, from: usize, brokers: &[Broker]) {
        let (name, Some(uri)) = (connector.text("name"), connector.get("uri")) else {
            return connector.leave_out("no link is made of it");
        };
        let others = || brokers.iter().enumerate().filter(|(index, _)| *index != from);
        let (mut peers, mut unknown) = (Vec::new(), Vec::new());
        let has_standbys = ["masterslave:", "failover:"].iter().any(|word| uri.text.contains(word));
        if let Some(group) = multicast_group(&uri.text) {
            let is_member = |broker: &Broker| broker.connectors.iter().any(|it| it.group.as_ref() == Some(&group));
            peers.extend(others().filter(|(_, broker)| is_member(broker)).map(|(index, _)| index));
            uri.origin.check("there is no discovery, so it is linked to those brokers of its group that were imported");
        } else {
            let addresses = addresses(&uri.text);
            for address in &addresses {
                let Some(peer) = find_peer(address, name.filter(|_| addresses.len() == 1), others(), &uri.origin)
                else {
                    unknown.push(address.clone());
                    continue;
                };
                self.hosts.entry(peer).or_insert_with(|| address.host.clone());
                if address.is_loopback() {
                    self.hosts.entry(from).or_insert_with(|| address.host.clone());
                }
                peers.push(peer);
            }
            if peers.len() > 1 && has_standbys {
                uri.origin.check("each of these gets a link; standbys are one node, with a list as its `address`");
            }
            if uri.text.contains('?') {
                uri.origin.note(Severity::Needless, "the options in `uri`: a link reconnects by itself, for ever");
            }
        }
        let Some(filter) = filters::read(connector).filter(|_| !peers.is_empty() || !unknown.is_empty()) else {
            return connector.leave_out("no link is made of it");
        };
        let has_rights =
            |&peer: &usize| brokers[peer].element.within("plugins").iter().any(|it| it.name == "authorizationPlugin");
        if peers.iter().any(has_rights) {
            connector.origin.check("its user's rights limited what crossed; now only `include` and `exclude` do");
        }
        for addresses in unknown.chunks(if has_standbys { usize::MAX } else { 1 }) {
            peers.push(brokers.len() + self.outside.add(connector, &uri.text, addresses, brokers));
        }
        connector.accept("bridgeTempDestinations", "true");
        for name in ["networkTTL", "messageTTL", "consumerTTL"] {
            let hops = connector.peek(name).and_then(|hops| hops.text.trim().parse::<i64>().ok());
            // A hop limit that is too high to matter in a mesh of this size needs no note, so mark it as read.
            hops.filter(|&hops| hops < 0 || hops as usize + 1 >= brokers.len()).and_then(|_| connector.get(name));
        }
        if brokers.len() > 2 && ["networkTTL", "consumerTTL"].iter().all(|name| connector.peek(name).is_none()) {
            connector
                .origin
                .check("ActiveMQ let a message make one hop; here it goes wherever links and filters let it");
        }
        let duplex = connector.flag("duplex") == Some(true);
        for to in peers {
            let flow = |from, to| Flow { from, to, filter: filter.clone(), origin: connector.origin.clone() };
            let flows = self.flows.entry((from.min(to), from.max(to))).or_default();
            flows.extend([flow(from, to)].into_iter().chain(duplex.then(|| flow(to, from))));
        }
    }

    /// Whether it has a link to another node.
    pub(super) fn is_linked(&self, broker: usize) -> bool {
        self.flows.keys().any(|&(one, other)| (one == broker || other == broker) && other < self.imported)
    }

    pub(super) fn links(&self, brokers: &[Broker]) -> Option<Entry> {
        Entry::some(self.flows.values().map(|flows| {
            let first = &flows[0];
            let name = |index: usize| {
                Entry::text(brokers.get(index).map_or_else(|| self.outside.name(index - brokers.len()), |it| &it.name))
            };
            let (out, back): (Vec<_>, Vec<_>) = flows.iter().partition(|flow| flow.from == first.from);
            let union =
                |flows: &[&Flow]| filters::union(&Vec::from_iter(flows.iter().map(|it| &it.filter)), &flows[0].origin);
            let outward = union(&out);
            let both_ways = back.first().and_then(|other| {
                let (inward, origin) = (union(&back), &first.origin);
                let both = filters::intersection(&outward, &inward);
                if both.is_none() {
                    other.origin.left_out(format_args!("{ONE_FILTER}, and this has nothing in common with {origin}"));
                } else if inward != outward {
                    other
                        .origin
                        .left_out(format_args!("{ONE_FILTER}: it lets through only what this and {origin} did"));
                }
                both
            });
            let ends = match both_ways {
                Some(_) => Map::default().with("between", Entry::list([name(first.from), name(first.to)])),
                None => Map::default().with("from", name(first.from)).with("to", name(first.to)),
            };
            let Filter { include, exclude } = filters::for_copies(both_ways.unwrap_or(outward), &first.origin);
            ends.with("include", Entry::texts(include)).with("exclude", Entry::texts(exclude)).entry().at(&first.origin)
        }))
    }
}

/// The addresses in a URI such as `static:(tcp://a:1,failover:(ssl://b:2?x=y))`.
fn addresses(uri: &str) -> Vec<Address> {
    let places = uri.split("://").skip(1).filter_map(|rest| rest.split(['?', ',', ')', '/']).next());
    places.filter_map(|place| place.trim().parse().ok()).collect()
}

/// The broker that is at `address`: by its host if that is known, else by the connector's name, else by its port.
fn find_peer<'a>(
    address: &Address,
    connector: Option<&str>,
    others: impl Iterator<Item = (usize, &'a Broker)> + Clone,
    origin: &Origin,
) -> Option<usize> {
    let only = |fits: &dyn Fn(&Broker) -> bool| {
        let mut fitting = others.clone().filter(|(_, broker)| fits(broker));
        fitting.next().filter(|_| fitting.next().is_none())
    };
    let listens = |broker: &Broker, fits: &dyn Fn(&Address) -> bool| {
        broker.connectors.iter().any(|it| it.address.port == address.port && fits(&it.address))
    };
    let is_host = |host: &str| host.eq_ignore_ascii_case(&address.host);
    let is_there = |broker: &Broker| {
        let label = address.host.split('.').next().unwrap_or_default();
        match &broker.host {
            Some(host) => is_host(host),
            None => !address.is_loopback() && (is_host(&broker.name) || broker.name.eq_ignore_ascii_case(label)),
        }
    };
    let is_open = |at: &Address| at.is_unspecified() || (at.is_loopback() && address.is_loopback());
    let sure = only(&|broker| listens(broker, &|at| is_there(broker) || is_host(&at.host)))
        .or_else(|| only(&|broker| address.is_loopback() && listens(broker, &is_open)))
        .or_else(|| only(&is_there));
    let is_named = |broker: &Broker| {
        let before = connector.and_then(|name| name.strip_suffix(broker.name.as_str()));
        before.is_some_and(|before| !before.ends_with(char::is_alphanumeric))
    };
    let likely = || only(&is_named).or_else(|| only(&|broker| broker.host.is_none() && listens(broker, &is_open)));
    let found = sure.or_else(|| {
        likely()
            .inspect(|(_, broker)| origin.check(format_args!("{address} is taken to be the broker {}", broker.name)))
    });
    found.map(|(index, _)| index)
}
