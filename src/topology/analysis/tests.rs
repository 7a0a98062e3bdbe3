use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::message::Destination;

/// Each node is one letter.
fn mesh(nodes: &str, links: &[impl AsRef<str>]) -> Topology {
    let nodes: String = nodes.chars().map(|name| format!("  {name}: {{address: '{name}:1'}}\n")).collect();
    let links: String = links.iter().map(|link| format!("- {{{}}}\n", link.as_ref())).collect();
    Topology::parse(&format!("nodes:\n{nodes}links:\n{links}"), Path::new("f")).unwrap()
}

fn letters(names: &[&NodeName]) -> String {
    names.iter().map(|name| name.as_str()).collect()
}

/// The pairs with a route over the links that are kept, by brute force.
fn connected(topology: &Topology, keep: impl Fn(&Link) -> bool) -> Vec<(&NodeName, &NodeName)> {
    let mut pairs: Vec<_> = topology.nodes.keys().map(|name| (name, name)).collect();
    let mut next = 0;
    while let Some(&(source, end)) = pairs.get(next) {
        for link in topology.links.iter().filter(|link| keep(link)) {
            let onward = [(&link.from, &link.to, true), (&link.to, &link.from, link.duplex)];
            for (from, to, open) in onward {
                if open && from == end && !pairs.contains(&(source, to)) {
                    pairs.push((source, to));
                }
            }
        }
        next += 1;
    }
    pairs
}

#[test]
fn a_route_has_the_least_cost_and_then_the_lowest_first_hop() {
    let links =
        ["between: [a, c]", "between: [c, d]", "between: [a, b]", "between: [b, d]", "between: [a, d], cost: 3"];
    let topology = mesh("abcd", &links);
    let routes = Analysis::of(&topology).routes_from(&NodeName::new("a"));
    let routes: Vec<_> = routes.iter().map(|route| (letters(&route.path), route.cost)).collect();
    assert_eq!(routes, [("ab".into(), 1), ("ac".into(), 1), ("abd".into(), 2)]);
}

#[test]
fn gaps_follow_one_way_links() {
    let topology = mesh("abcd", &["between: [a, b]", "from: c, to: a"]);
    let gaps = Analysis::of(&topology).gaps();
    let gaps: Vec<_> = gaps.iter().map(|gap| format!("{}/{}", letters(&gap.sources), letters(&gap.targets))).collect();
    assert_eq!(gaps, ["abc/d", "abd/c", "d/ab"]);
}

#[test]
fn a_detour_is_found_where_only_the_overlap_of_three_filters_allows_it() {
    let topology = mesh(
        "abc",
        &[
            "between: [a, b], exclude: 'queue://p.>'",
            "from: a, to: c, include: 'queue://*.q.>'",
            "from: c, to: b, include: 'queue://*.*.r'",
        ],
    );
    let detours = Analysis::of(&topology).detours();
    let detour = detours.found.iter().find(|detour| detour.link.duplex).unwrap();
    assert_eq!((detour.example.to_string(), letters(&detour.route.path)), ("queue://p.q.r".into(), "acb".into()));
    assert!(detours.exhaustive);
}

fn any_mesh() -> impl Strategy<Value = Topology> {
    let filter = r"(, include: 'queue://([pq*]\.)?[pq*>]')?(, exclude: 'queue://([pq*]\.)?[pq*>]')?";
    prop::collection::vec((0..6, filter), 10).prop_map(|choices| {
        let pairs = ["ab", "ac", "ad", "ae", "bc", "bd", "be", "cd", "ce", "de"].map(|pair| pair.split_at(1));
        let links = pairs.iter().zip(choices).filter_map(|((a, b), (kind, filter))| match kind {
            0 => Some(format!("between: [{a}, {b}]{filter}")),
            1 => Some(format!("from: {a}, to: {b}{filter}")),
            2 => Some(format!("from: {b}, to: {a}{filter}")),
            _ => None,
        });
        mesh("abcde", &links.collect::<Vec<_>>())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn critical_nodes_and_links_are_those_whose_removal_loses_a_route(topology in any_mesh()) {
        let analysis = Analysis::of(&topology);
        let whole = connected(&topology, |_| true);
        let nodes: Vec<_> = topology.nodes.keys().filter(|&node| {
            let left = connected(&topology, |link| link.from != *node && link.to != *node);
            whole.iter().any(|pair| pair.0 != node && pair.1 != node && !left.contains(pair))
        }).collect();
        prop_assert_eq!(analysis.critical_nodes().iter().map(|found| found.0).collect::<Vec<_>>(), nodes);
        let links: Vec<_> = topology.links.iter()
            .filter(|&failed| connected(&topology, |link| !std::ptr::eq(link, failed)).len() < whole.len())
            .map(Link::to_string).collect();
        prop_assert_eq!(analysis.critical_links().iter().map(|found| found.0.to_string()).collect::<Vec<_>>(), links);
    }

    #[test]
    fn detours_are_those_that_trying_every_short_name_finds(topology in any_mesh()) {
        let mut names = vec!["topic://z".to_owned()];
        for first in ["p", "q", "z"] {
            names.extend(["", ".p", ".q", ".z", ".p.z", ".q.z", ".z.z"].map(|rest| format!("queue://{first}{rest}")));
        }
        let reach: Vec<_> = names.iter().map(|name| {
            let name: Destination = name.parse().unwrap();
            (connected(&topology, |link| link.filter.allows(&name)), name)
        }).collect();
        let expected: Vec<_> = topology.links.iter().filter(|Link { from, to, duplex, filter, .. }| {
            reach.iter().any(|(pairs, name)| {
                !filter.allows(name) && (pairs.contains(&(from, to)) || *duplex && pairs.contains(&(to, from)))
            })
        }).map(Link::to_string).collect();
        let found = Analysis::of(&topology).detours().found;
        prop_assert_eq!(found.iter().map(|detour| detour.link.to_string()).collect::<Vec<_>>(), expected);
    }
}
