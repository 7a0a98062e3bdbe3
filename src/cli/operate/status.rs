//! `ferrymq status`.

use serde_json::{Value, json};

use super::api::Api;
use crate::cli::failure::Failure;
use crate::cli::output::{self, Report};
use crate::operations::status::{LinkState, Status};
use crate::yaml::Size;

pub(super) fn status(api: &Api, node: Option<String>, json: bool) -> Result<(), Failure> {
    let answer: Value = api.get("status", &json!({ "node": node }))?;
    let mut report = Report::default();
    describe(&mut report, &api.read(answer.clone())?);
    // The node's own object, so that a newer node's fields are kept.
    if json { output::print_json(&answer) } else { output::print(&report) }
}

fn describe(report: &mut Report, status: &Status) {
    let (memory, store) = (Size(status.usage.memory), Size(status.usage.store));
    report.line(format_args!("Node {} uses {memory} of memory and {store} of store.", status.node));
    if status.draining {
        report.line("It is being drained, and takes no clients.");
    }
    if status.missing_subscriptions > 0 {
        report.line(format_args!(
            "Its store lacks {} that it had: put the right store back, or run `ferrymq accept-store {}`.",
            output::counted(status.missing_subscriptions as usize, "durable subscription"),
            output::shell_word(&status.node)
        ));
    }
    let counts = [
        ("Messages and topic copies dropped", status.dropped),
        ("Damaged messages and index pages found", status.store_damaged),
        ("Resends dropped", status.resends),
        ("Stale acknowledgements ignored", status.ignored_acks),
    ];
    for (what, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        report.line(format_args!("{what}: {count}."));
    }
    let replicas = status.replicas.iter().map(|row| {
        let state = format!("{}{}", row.state.name(), if row.witness { ", a witness" } else { "" });
        [row.replica.clone(), state, output::joined(row.behind, ""), row.reason.clone().unwrap_or_default()]
    });
    report.table("Replicas", ["REPLICA", "STATE", "BEHIND", "NOTE"], replicas);
    let nodes = status.nodes.iter().filter(|node| node.name != status.node).map(|node| {
        let state = if node.reachable { "reachable" } else { "unreachable" };
        let notes = [(node.draining, "draining"), (node.topology_differs, "has another topology file")];
        let notes = output::joined(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note), ", ");
        [node.name.clone(), state.to_owned(), node.via.clone().unwrap_or_default(), notes]
    });
    report.table("Other nodes", ["NODE", "STATE", "VIA", "NOTE"], nodes);
    let links = status.links.iter().map(|link| {
        let state = if link.state == LinkState::Up { "up" } else { "down" };
        let [sent, received, duplicates, in_doubt] =
            [link.sent, link.received, link.duplicates, link.in_doubt].map(|count| count.to_string());
        [link.peer.clone(), state.to_owned(), sent, received, duplicates, in_doubt]
    });
    report.table("Links", ["PEER", "STATE", "SENT", "RECEIVED", "DUPLICATES", "IN DOUBT"], links);
    let brokers = status.brokers.iter().map(|broker| {
        let state = if broker.state == LinkState::Up { "up" } else { "down" };
        let connector = broker.connector.as_ref().map(|name| format!("through its connector {name}"));
        let note = output::joined(connector.iter().chain(&broker.error), "; ");
        [broker.name.clone(), state.to_owned(), broker.sent.to_string(), broker.received.to_string(), note]
    });
    report.table("ActiveMQ brokers", ["BROKER", "STATE", "SENT", "RECEIVED", "NOTE"], brokers);
    let destinations = status.destinations.iter().map(|destination| {
        let [depth, consumers, dropped] =
            [destination.depth, destination.consumers, destination.dropped].map(|count| count.to_string());
        [destination.name.clone(), depth, consumers, dropped]
    });
    report.table("Destinations", ["NAME", "DEPTH", "CONSUMERS", "DROPPED"], destinations);
}
