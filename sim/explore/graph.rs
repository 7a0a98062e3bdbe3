//! Random topologies: connected, with cycles, costs, one-way links, filters and limits.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::dice::Dice;

const FILTERS: [&str; 4] = [
    r#"exclude: ["queue://sim.a"]"#,
    r#"exclude: ["topic://>"]"#,
    r#"include: ["queue://sim.>"]"#,
    r#"include: ["queue://sim.a", "topic://sim.*"]"#,
];

/// The text of a topology file.
pub(super) fn draw(dice: &mut Dice, nodes: RangeInclusive<u64>) -> String {
    // Small graphs run faster, and their failures are easier to read.
    let count = dice.number(nodes.clone()).min(dice.number(*nodes.start()..=2 * nodes.end()));
    let mut lines = vec!["nodes:".to_owned()];
    for node in 1..=count {
        let store = match dice.chance(6) {
            true => "kind: memory".to_owned(),
            false => format!("segment_size: {}MiB", dice.pick(&[1, 1, 4])),
        };
        let limits = if dice.chance(10) { ", limits: {memory: 16MiB}" } else { "" };
        lines.push(format!("  n{node}: {{address: \"n{node}:7400\", store: {{{store}}}{limits}}}"));
    }
    let mut pairs: BTreeSet<_> = (2..=count).map(|node| (dice.number(1..=node - 1), node)).collect();
    for _ in 0..dice.number(0..=count) {
        let (one, other) = (dice.number(1..=count), dice.number(1..=count));
        pairs.extend((one != other).then_some((one.min(other), one.max(other))));
    }
    lines.extend((!pairs.is_empty()).then(|| "links:".to_owned()));
    for (one, other) in pairs {
        let (from, to) = if dice.chance(50) { (one, other) } else { (other, one) };
        let ends =
            if dice.chance(15) { format!("from: n{from}, to: n{to}") } else { format!("between: [n{from}, n{to}]") };
        let filter = if dice.chance(15) { format!(", {}", dice.pick(&FILTERS)) } else { String::new() };
        lines.push(format!("  - {{{ends}, cost: {}{filter}}}", dice.pick(&[1, 1, 1, 2, 5, 10])));
    }
    if dice.chance(35) {
        let (memory, store) = (*dice.pick(&[64, 1024]), *dice.pick(&[256, 8192]));
        lines.push("destinations:".to_owned());
        lines.push(format!("  - {{match: \"queue://sim.b\", memory_limit: {memory}KiB, store_limit: {store}KiB}}"));
        lines.push(format!("  - {{match: \"topic://sim.b\", memory_limit: {memory}KiB}}"));
    }
    lines.join("\n") + "\n"
}
