//! Whether the declared links and their filters let messages go from one node to another, whether or not they are up.

use std::collections::BTreeSet;

use super::{Filter, Topology};
use crate::base::identity::NodeName;
use crate::message::{Destination, Head, Pattern};

impl Topology {
    pub(crate) fn carries(&self, name: &Destination, from: &NodeName, to: &NodeName) -> bool {
        self.has_route(from, to, |filter| filter.allows(name))
    }

    /// [`Self::carries`] for one message of that destination.
    pub(crate) fn carries_message(&self, name: &Destination, head: &Head, from: &NodeName, to: &NodeName) -> bool {
        self.has_route(from, to, |filter| filter.allows(name) && filter.allows_past(head))
    }

    pub(crate) fn filters(&self) -> impl Iterator<Item = &Filter> {
        let to_brokers = self.broker_links.iter().map(|link| &link.filter);
        self.links.iter().map(|link| &link.filter).chain(to_brokers).filter(|filter| !filter.is_open())
    }

    /// Whether one route carries all of `names`. `None` if the file lacks one of the nodes.
    pub(crate) fn carries_all(&self, names: &Pattern, from: &NodeName, to: &NodeName) -> Option<bool> {
        let is_known = self.nodes.contains_key(from) && self.nodes.contains_key(to);
        is_known.then(|| from == to || self.has_route(from, to, |filter| filter.allows_all(names)))
    }

    /// Every queue and every topic.
    pub(crate) fn carries_everything(&self, from: &NodeName, to: &NodeName) -> bool {
        ["queue://>", "topic://>"].into_iter().all(|names| {
            let names: Pattern = names.parse().expect("a valid pattern");
            self.has_route(from, to, |filter| filter.allows_all(&names))
        })
    }

    fn has_route(&self, from: &NodeName, to: &NodeName, passes: impl Fn(&Filter) -> bool) -> bool {
        let open = self.links.iter().filter(|link| passes(&link.filter));
        let ways = open.flat_map(|link| [Some((&link.from, &link.to)), link.duplex.then_some((&link.to, &link.from))]);
        let ways: Vec<_> = ways.flatten().collect();
        let (mut reached, mut frontier) = (BTreeSet::from([from]), vec![from]);
        while let Some(node) = frontier.pop().filter(|_| !reached.contains(to)) {
            frontier.extend(ways.iter().filter(|(near, far)| *near == node && reached.insert(far)).map(|(_, far)| far));
        }
        reached.contains(to)
    }
}
