//! The `links` of a file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Deserialize;

use super::brokers::Brokers;
use super::nodes::Nodes;
use crate::base::identity::NodeName;
use crate::message::Pattern;
use crate::topology::{Address, BrokerLink, Filter, Link};
use crate::yaml::{Error, OneOrMany, Parsed, Place, Spanned, did_you_mean};

/// With a cost of 0, a least-cost route could go round in circles. The upper end keeps a route's sum within 32 bits.
const COSTS: RangeInclusive<i64> = 1..=1_000_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkEntry {
    /// Two nodes, or a node and a broker. Messages go both ways, and the first node dials.
    between: Option<[Spanned<String>; 2]>,
    /// Messages go one way, from this node or broker. A node dials.
    from: Option<Spanned<String>>,
    /// Messages go one way, to this node or broker.
    to: Option<Spanned<String>>,
    /// Messages take the route with the least total cost. The default is 1.
    #[schemars(range(min = *COSTS.start(), max = *COSTS.end()))]
    cost: Option<Spanned<i64>>,
    /// Where the node that dials reaches its peer, if not at the peer's `address`.
    dial: Option<Spanned<OneOrMany<Parsed<Address>>>>,
    /// Only these destinations cross the link.
    include: Option<Spanned<OneOrMany<Parsed<Pattern>>>>,
    /// These destinations never cross the link.
    exclude: Option<OneOrMany<Parsed<Pattern>>>,
}

pub(super) fn resolve(
    entries: Vec<Spanned<LinkEntry>>,
    nodes: &Nodes,
    brokers: &Brokers,
) -> Result<(Vec<Link>, Vec<BrokerLink>), Error> {
    let (mut links, mut broker_links, mut pairs) = (Vec::new(), Vec::new(), BTreeMap::new());
    for Spanned { place, value: mut entry } in entries {
        let ends = entry.take_ends(place)?;
        let [from, to] = [&ends.from, &ends.to].map(|name| name.value.trim().to_owned());
        let pair = (from.clone().min(to.clone()), from.clone().max(to.clone()));
        if let Some((one_way_from, line)) = pairs.insert(pair, ((!ends.duplex).then(|| from.clone()), place.line)) {
            let hint = if !ends.duplex && one_way_from.as_ref() == Some(&to) {
                format!("; for both ways, write one link with `between: [{to}, {from}]`")
            } else {
                String::new()
            };
            return Err(place.error(format_args!("`{from}` and `{to}` are already linked on line {line}{hint}")));
        }
        match [&from, &to].into_iter().any(|name| brokers.contains_key(name.as_str())) {
            true => broker_links.push(entry.resolve_to_broker(&ends, nodes, brokers)?),
            false => links.push(entry.resolve(place, &ends, nodes, brokers)?),
        }
    }
    Ok((links, broker_links))
}

struct Ends {
    from: Spanned<String>,
    to: Spanned<String>,
    duplex: bool,
}

impl LinkEntry {
    fn take_ends(&mut self, place: Place) -> Result<Ends, Error> {
        match (self.between.take(), self.from.take(), self.to.take()) {
            (Some([from, to]), None, None) => Ok(Ends { from, to, duplex: true }),
            (None, Some(from), Some(to)) => Ok(Ends { from, to, duplex: false }),
            _ => Err(place.error("a link needs either `between: [A, B]`, or both `from` and `to`")),
        }
    }

    fn take_filter(&mut self) -> Result<Filter, Error> {
        if let Some(include) = self.include.as_ref().filter(|include| include.value.0.is_empty()) {
            return Err(include.error("an empty `include` would let nothing cross; leave it out to let everything"));
        }
        Ok(Filter {
            include: self.include.take().map(|include| unwrap_list(include.value)).unwrap_or_default(),
            exclude: self.exclude.take().map(unwrap_list).unwrap_or_default(),
        })
    }

    fn resolve_to_broker(mut self, ends: &Ends, nodes: &Nodes, brokers: &Brokers) -> Result<BrokerLink, Error> {
        let is_to_broker = brokers.contains_key(ends.to.value.trim());
        let (node, broker) = if is_to_broker { (&ends.from, &ends.to) } else { (&ends.to, &ends.from) };
        if brokers.contains_key(node.value.trim()) {
            return Err(node.error("a link between two brokers belongs in their own files"));
        } else if brokers[broker.value.trim()].value.urls.is_empty() {
            return Err(broker.error(format_args!("the broker `{}` needs a `url` for this link", broker.value)));
        } else if let Some(dial) = &self.dial {
            return Err(dial.error("a node reaches a broker at its `url`, so `dial` is only for two nodes"));
        } else if let Some(cost) = &self.cost {
            return Err(cost.error("no route between nodes leads through a broker, so `cost` is only for two nodes"));
        }
        Ok(BrokerLink {
            node: known_node(node, nodes, brokers)?,
            broker: broker.value.trim().into(),
            sends: ends.duplex || is_to_broker,
            receives: ends.duplex || !is_to_broker,
            filter: self.take_filter()?,
        })
    }

    fn resolve(mut self, place: Place, ends: &Ends, nodes: &Nodes, brokers: &Brokers) -> Result<Link, Error> {
        let (from, to) = (known_node(&ends.from, nodes, brokers)?, known_node(&ends.to, nodes, brokers)?);
        let filter = self.take_filter()?;
        if from == to {
            return Err(ends.to.error(format_args!("`{from}` cannot be linked to itself")));
        }
        if let Some(name) = [&from, &to].into_iter().find(|name| nodes[name].value.address.is_empty()) {
            let line = place.line;
            return Err(
                nodes[name].error(format_args!("node `{name}` needs an `address`, for the link on line {line}"))
            );
        }
        let cost = match self.cost {
            None => 1,
            Some(cost) if COSTS.contains(&cost.value) => cost.value as u32,
            Some(cost) => {
                return Err(cost.error(format_args!("`cost` must be from {} to {}", COSTS.start(), COSTS.end())));
            }
        };
        let dial = match self.dial {
            Some(dial) if dial.value.0.is_empty() => return Err(dial.error("`dial` needs an address")),
            Some(dial) => Spanned { place: dial.place, value: unwrap_list(dial.value) },
            None => own_address(&to, nodes)?,
        };
        if let Some(address) = dial.value.iter().find(|address| address.is_unspecified()) {
            return Err(dial.error(format_args!(
                "`{from}` cannot dial `{to}` at {address}; name a host, and use `bind` to listen on every interface"
            )));
        }
        Ok(Link { from, to, duplex: ends.duplex, cost, dial: dial.value, filter })
    }
}

fn known_node(name: &Spanned<String>, nodes: &Nodes, brokers: &Brokers) -> Result<NodeName, Error> {
    let node = NodeName::new(name.value.trim());
    if nodes.contains_key(&node) {
        return Ok(node);
    }
    let hint =
        did_you_mean(&name.value, nodes.keys().map(NodeName::as_str).chain(brokers.keys().map(|it| it.as_str())));
    Err(name.error(format_args!("there is no node `{node}` in `nodes`{hint}")))
}

/// The address of a node that a link dials. It is an error if another node has the same one.
fn own_address(name: &NodeName, nodes: &Nodes) -> Result<Spanned<Vec<Address>>, Error> {
    let node = &nodes[name];
    for (other_name, other) in nodes.iter().filter(|(other, _)| *other != name) {
        let mut shared = node.value.address.iter().filter(|address| other.value.address.contains(address));
        if let Some(address) = shared.find(|address| !address.is_unspecified()) {
            return Err(node.error(format_args!("`{name}` and `{other_name}` have the same address, {address}")));
        }
    }
    Ok(Spanned { place: node.place, value: node.value.address.clone() })
}

fn unwrap_list<T>(list: OneOrMany<Parsed<T>>) -> Vec<T> {
    list.0.into_iter().map(|item| item.0).collect()
}
