//! What the declared links let go from one node to another, whether or not they are up.

use std::collections::BTreeSet;

use super::{Filter, Topology};
use crate::identity::NodeName;
use crate::message::{Destination, Pattern};

impl Topology {
    pub(crate) fn carries(&self, name: &Destination, from: &NodeName, to: &NodeName) -> bool {
        self.has_route(from, to, |filter| filter.allows(name))
    }

    /// Every queue and every topic.
    pub(crate) fn carries_everything(&self, from: &NodeName, to: &NodeName) -> bool {
        ["queue://>", "topic://>"].into_iter().all(|names| {
            let names: Pattern = names.parse().expect("a valid pattern");
            self.has_route(from, to, |Filter { include, exclude }| {
                (include.is_empty() || include.iter().any(|pattern| pattern.covers(&names)))
                    && exclude.iter().all(|pattern| pattern.kind() != names.kind())
            })
        })
    }

    fn has_route(&self, from: &NodeName, to: &NodeName, passes: impl Fn(&Filter) -> bool) -> bool {
        let open = self.links.iter().filter(|link| passes(&link.filter));
        let ways = open.flat_map(|link| [Some((&link.from, &link.to)), link.duplex.then_some((&link.to, &link.from))]);
        let ways: Vec<_> = ways.flatten().collect();
        let (mut reached, mut frontier) = (BTreeSet::from([from]), vec![from]);
        while let Some(node) = frontier.pop() {
            frontier.extend(ways.iter().filter(|(near, far)| *near == node && reached.insert(far)).map(|(_, far)| far));
        }
        reached.contains(to)
    }
}
