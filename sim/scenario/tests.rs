use std::path::Path;

use super::{Bandwidth, Offset, Share, Span, parse};

const MESH: &str = "mesh: |
  nodes: {fra: {address: 'a:1'}, nyc: {address: 'b:1'}, lab: {store: {kind: memory}}}
  links: [{between: [fra, nyc]}]
";

fn error(text: &str) -> String {
    parse(text, Path::new("s.yaml")).unwrap_err().to_string()
}

#[test]
fn an_invalid_scenario_gets_its_place_and_cause() {
    for (line, place, cause) in [
        ("fautls: []", 1, "did you mean `faults`?"),
        ("faults: [{at: 1s, crash: frq}]", 26, "no node `frq`; did you mean `fra`?"),
        ("faults: [{at: 1s, crsh: fra}]", 10, "did you mean `crash`?"),
        ("faults: [{at: 10, crash: fra}]", 15, "not a duration with a unit"),
        ("faults: [{at: 99d, crash: fra}]", 15, "longer than 30d"),
        ("faults: [{at: 1s}]", 10, "exactly one of cut,"),
        ("faults: [{at: 1s, crash: fra, kill: nyc}]", 10, "exactly one of cut,"),
        ("faults: [{at: 1s, cut: [fra, lab]}]", 25, "no link between `fra` and `lab`"),
        ("faults: [{at: 1s, partition: [fra, nyc]}]", 10, "cuts no link"),
        ("faults: [{at: 1s, full_disk: lab}]", 30, "uses no disk"),
        ("faults: [{at: 1s, kill: fra, after_disk_calls: 1}]", 10, "only with `crash`"),
        ("faults: [{at: 1s, flap: {between: [fra, nyc], up: 0, down: 0}}]", 10, "longer than 0"),
        ("faults: [{at: 1s, twin: lab}]", 10, "this node has none"),
        ("faults: [{at: 1s, missing_store: fra}, {at: 2s, wipe: fra}]", 10, "store is missing"),
        ("faults: [{at: 1s, namesake: {of: c, node: lab, by: subscribe}}]", 34, "no durable consumer is named `c`"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', prefetch: 0}]", 13, "STOMP has no"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', transaction: {size: 1, xa: true}}]", 13, "`xa` needs"),
        ("network: [{loss: 5}]", 18, "not a share"),
        ("network: [{bandwidth: 2MB}]", 23, "not a bandwidth"),
        ("network: [{between: [fra, nyc]}]", 11, "set at least one of"),
        ("producers: [{name: p, node: fra, to: 'queue://a.*', count: 1}]", 38, "not sent to"),
        ("producers: [{name: p, node: fra, to: 'queue://a', count: 1, size: 1GiB}]", 29, "`message_size`"),
        ("producers: [{name: p, node: fra, to: 'queue://a', count: 4000000000}]", 13, "at most 1000000"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', start: 2s, stop: 1s}]", 13, "later than `start`"),
        ("producers: [{name: p, node: fra, to: 'queue://a', count: 1, priorities: [10]}]", 13, "from 0 to 9"),
        ("producers: [{name: p, node: fra, to: 'queue://a', count: 1, properties: {ack: [x]}}]", 13, "no header"),
        ("producers: [{name: p, node: fra, to: 'queue://a', count: 1, transaction: {size: 0}}]", 13, "`size` from 1"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', selector: 'a ='}]", 63, "selector"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', durable: true}]", 13, "are for topics"),
        ("consumers: [{name: c, node: fra, from: 'topic://a', no_local: true}]", 13, "needs a `result_to`"),
        ("consumers: [{name: c, node: fra, from: 'queue://a', refuse: {every: 0}}]", 13, "at least 1"),
        ("expect: [{consumed: {by: c, at_least: 1}}]", 26, "no consumer is named `c`"),
        ("expect: [{dead_lettered: {}}]", 10, "`at_least`, `at_most` or both"),
        ("limit: 0", 8, "later than the scenario's last event"),
    ] {
        let error = error(&format!("{MESH}{line}"));
        assert!(error.starts_with("s.yaml:4:") && error.contains(cause), "{line}: {error}");
        assert!(error.starts_with(&format!("s.yaml:4:{place}:")) || cause.contains("did you mean"), "{line}: {error}");
    }
}

#[test]
fn an_error_in_an_inline_topology_points_into_the_scenario() {
    let error = error("seed: 1\nmesh: |\n    nodes:\n      fra: {adress: 'a:1'}\n");
    assert!(error.starts_with("s.yaml:4:13: unknown key `adress`"), "{error}");
}

#[test]
fn a_missing_topology_and_a_topology_in_place_of_a_scenario_are_explained() {
    assert!(error("seed: 1").contains("needs `topology: FILE`"));
    assert!(error("topology: absent.yaml").starts_with("s.yaml:1:11: cannot read the topology absent.yaml"));
    assert!(error("mesh: acme\nnodes: {a: {}}").contains("this is a topology"));
}

#[test]
fn values_are_read_in_their_units() {
    assert_eq!("1.5 Mbit/s".parse(), Ok(Bandwidth(1_500_000)));
    assert_eq!("-10m".parse(), Ok(Offset(-600_000)));
    assert_eq!("0.5%".parse::<Share>().map(Share::fraction), Ok(0.005));
    assert_eq!("1m30s".parse::<Span>().unwrap().to_string(), "90s");
    assert!("NaN%".parse::<Share>().is_err() && "101%".parse::<Share>().is_err());
}
