//! `ferrymq check`: describes a valid topology, and warns of what its shape implies.

use std::fmt::Display;
use std::path::Path;

use super::failure::Failure;
use super::flags::{find_node, process_name};
use super::output::{self, Report, counted, joined};
use crate::base::identity::NodeName;
use crate::env::real::Real;
use crate::security::access_warnings;
use crate::security::unusable_files;
use crate::topology::analysis::{Analysis, Detours, Gap, Route};
use crate::topology::{Filter, NodeSettings, Topology};
use crate::yaml::Size;

/// Routes grow with the square of the nodes. A larger mesh shows one for each node.
const MAX_NODES_FOR_ALL_ROUTES: usize = 6;
/// A longer list of names is cut short.
const MAX_NAMES: usize = 8;

pub(super) fn check(file: &Path, node: Option<&str>) -> Result<(), Failure> {
    let topology = Topology::load(file)?;
    let source = node.map(|name| find_node(&topology, Some(name))).transpose()?;
    let mut report = describe(&topology, source.as_ref());
    add_unusable_files(&mut report, &topology);
    output::print(&report)
}

/// Unusable files are only a warning, because each node needs only its own files, on its own machine.
pub(super) fn add_unusable_files(report: &mut Report, topology: &Topology) {
    report.list("Files that would stop a node on this machine", unusable_files(topology, &Real::new()));
}

fn describe(topology: &Topology, source: Option<&NodeName>) -> Report {
    let analysis = Analysis::of(topology);
    let (nodes, links) = (counted(topology.nodes.len(), "node"), counted(topology.links.len(), "link"));
    let mut report = Report::default();
    report.line(format_args!("Mesh {} is valid: {nodes}, {links}.", topology.mesh));

    let nodes = topology.processes().map(|(name, replica, node)| node_row(process_name(name, replica), node));
    report.table("Nodes", ["NODE", "ADDRESS", "CLIENTS", "ADMIN", "STORE", "LIMITS"], nodes);
    report.list("Replicas", topology.nodes.iter().filter_map(|(name, node)| describe_replicas(name, node)));
    let links = topology
        .links
        .iter()
        .map(|link| [link.to_string(), link.cost.to_string(), joined(&link.dial, " "), describe_filter(&link.filter)]);
    report.table("Links", ["LINK", "COST", "DIALS", "FILTER"], links);
    let links = topology.broker_links.iter().map(|link| {
        [link.to_string(), joined(&topology.brokers[&link.broker].urls, " "), describe_filter(&link.filter)]
    });
    report.table("Links to ActiveMQ brokers", ["LINK", "DIALS", "FILTER"], links);
    add_routes(&mut report, topology, &analysis, source);

    let gaps = analysis.gaps();
    let gaps = gaps.iter().map(|gap| format!("no route from {} to {}", few(&gap.sources), few(&gap.targets)));
    report.list("Unreachable nodes", gaps);
    let nodes = analysis.critical_nodes().into_iter().map(|(node, gap)| split(format_args!("node {node}"), &gap));
    let links = analysis.critical_links().into_iter().map(|(link, gap)| split(format_args!("link {link}"), &gap));
    report.list("Single failures that split the mesh", nodes.chain(links));
    report.list("Detours round a filter", describe_detours(&analysis.detours()));
    report.list("Warnings about access", access_warnings(topology));
    report
}

fn describe_replicas(name: &NodeName, node: &NodeSettings) -> Option<String> {
    let count = node.replicas.len();
    let losses = count.checked_sub(1)? / 2;
    let witnesses = Vec::from_iter(node.replicas.iter().filter(|(_, it)| it.witness).map(|(name, _)| name));
    let serving = count - witnesses.len();
    let mut text = format!("node {name} survives the loss of any {losses} of its {count} replicas");
    if !witnesses.is_empty() {
        text += &format!("; not serving, as a witness: {}", joined(witnesses, ", "));
    }
    if serving <= losses {
        text += &format!("; it stops serving if all {serving} of the others are lost");
    }
    Some(text)
}

fn node_row(name: String, node: &NodeSettings) -> [String; 6] {
    let bind = node.bind.as_ref().map(|bind| format!(" (binds {bind})")).unwrap_or_default();
    let [memory, disk, message] = [node.limits.memory, node.limits.store, node.limits.message_size].map(Size);
    let limits = match node.limits == Default::default() {
        true => String::new(),
        false => format!("memory {memory}, store {disk}, message {message}"),
    };
    let address = joined(&node.address, " ") + &bind;
    [name, address, joined(&node.listen, " "), joined(&node.admin, " "), node.store.to_string(), limits]
}

fn describe_filter(filter: &Filter) -> String {
    let lists = [("only", &filter.include), ("not", &filter.exclude)].into_iter().filter(|(_, list)| !list.is_empty());
    joined(lists.map(|(word, list)| format!("{word} {}", joined(list, ", "))), "; ")
}

fn add_routes(report: &mut Report, topology: &Topology, analysis: &Analysis, source: Option<&NodeName>) {
    let from_each = topology.nodes.keys().map(|name| analysis.routes_from(name));
    let (title, routes): (_, Vec<Route>) = match source {
        Some(source) => ("Routes", analysis.routes_from(source)),
        None if topology.nodes.len() <= MAX_NODES_FOR_ALL_ROUTES => ("Routes", from_each.flatten().collect()),
        None => (
            "Routes (each node's dearest; --node NAME shows all of one node's)",
            from_each.filter_map(|routes| routes.into_iter().max_by_key(|route| route.cost)).collect(),
        ),
    };
    let rows = routes.iter().map(|Route { path, cost, filtered }| {
        let shown = if source.is_some() { joined(path, " > ") } else { short_path(path) };
        let note = if *filtered { " (filtered)" } else { "" };
        [path[0].to_string(), path[path.len() - 1].to_string(), cost.to_string(), shown + note]
    });
    report.table(title, ["FROM", "TO", "COST", "PATH"], rows);
}

fn split(part: impl Display, gap: &Gap) -> String {
    format!("{part}: {} would lose {}", few(&gap.sources), few(&gap.targets))
}

fn describe_detours(detours: &Detours) -> Vec<String> {
    let found = detours.found.iter().map(|detour| {
        let (link, example, path) = (detour.link, &detour.example, short_path(&detour.route.path));
        match link.filter.exclude.iter().find(|pattern| pattern.matches(example)) {
            Some(pattern) => format!("{link} excludes {pattern}, but {example} can go {path}"),
            None => format!("{link} does not include {example}, but it can go {path}"),
        }
    });
    let caveat = "there may be more: the filters have too many combinations to try them all";
    found.chain((!detours.exhaustive).then(|| caveat.to_owned())).collect()
}

fn few(names: &[&NodeName]) -> String {
    match names.len() {
        ..=MAX_NAMES => joined(names, ", "),
        length => format!("{} and {} more", joined(&names[..3], ", "), length - 3),
    }
}

fn short_path(path: &[&NodeName]) -> String {
    match path.len() {
        ..=MAX_NAMES => joined(path, " > "),
        length => format!("{} > ({} more) > {}", joined(&path[..3], " > "), length - 4, path[length - 1]),
    }
}
