//! `ferrymq drain`, `forget`, `accept-store` and `reload`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::api::Api;
use super::arguments::Confirmation;
use crate::admin::responses::{DrainProgress, Missing, Reloaded, Rows};
use crate::cli::failure::Failure;
use crate::cli::output::{self, Report, counted, joined, shell_word};
use crate::cli::progress::progress_bar;
use crate::operations::status::Status;
use crate::operations::{DrainStarted, Forgotten, StoreAccepted};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A drain is done after this many polls in a row find nothing left. Nodes answer at different moments, so one poll
/// could miss a message that moves between two of them.
const CLEAN_POLLS: u32 = 3;
/// After this long without progress, the user is told what remains.
const HINT_DELAY: Duration = Duration::from_secs(15);

pub(super) fn drain(
    api: &Api,
    node: &str,
    heir: Option<String>,
    timeout: Option<Duration>,
    confirmation: Confirmation,
) -> Result<(), Failure> {
    let status: Status = api.get("status", &json!({ "node": node }))?;
    if !status.draining {
        let (clients, held) =
            (counted(status.connections as usize, "connection"), counted(status.messages as usize, "message"));
        confirmation.ask(format_args!("This will close {clients} on {node}, and move {held} to a neighbour."))?;
    }
    let DrainStarted { heir } = api.post("nodes/drain", &json!({ "node": node, "heir": heir }))?;
    await_drained(api, node, status.messages, timeout)?;

    let mut report = Report::default();
    report.line(format_args!("{node} is drained: {heir} has taken over."));
    let steps = [
        format!("stop {node}"),
        "take it out of the topology file, and run `ferrymq reload`".to_owned(),
        format!("run `ferrymq forget {}`", shell_word(node)),
    ];
    report.list("To retire it:", steps);
    output::print(&report)
}

fn await_drained(api: &Api, node: &str, total: u64, timeout: Option<Duration>) -> Result<(), Failure> {
    let (bar, began) = (progress_bar("Draining"), Instant::now());
    let (mut clean, mut last, mut stuck_since) = (0, Vec::new(), Some(began));
    bar.set_length(total);
    while clean < CLEAN_POLLS {
        std::thread::sleep(POLL_INTERVAL);
        let DrainProgress { messages, remaining, .. } = api.get("nodes/drain", &json!({ "node": node }))?;
        bar.set_position(total.saturating_sub(messages));
        clean = if remaining.is_empty() { clean + 1 } else { 0 };
        if !remaining.is_empty() && timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            return Err(Failure::failed(format_args!("{node} is still draining; {}", joined(remaining, "; "))));
        }
        if remaining != last {
            (last, stuck_since) = (remaining, Some(Instant::now()));
        } else if stuck_since.take_if(|since| since.elapsed() >= HINT_DELAY).is_some() {
            bar.suspend(|| output::print_error(format_args!("still waiting; {}", joined(&last, "; "))));
        }
    }
    bar.finish_and_clear();
    Ok(())
}

pub(super) fn resume(api: &Api, node: &str) -> Result<(), Failure> {
    api.post::<Value>("nodes/resume", &json!({ "node": node }))?;
    output::print_line(format_args!("{node} takes clients again."))
}

fn forget_broker(api: &Api, broker: &str, confirmation: Confirmation) -> Result<(), Failure> {
    confirmation
        .ask(format_args!("This will delete the messages that wait for the durable subscribers of {broker}."))?;
    let Forgotten { subscriptions } = api.post("brokers/forget", &json!({ "broker": broker }))?;
    let deleted = counted(subscriptions as usize, "durable subscription");
    output::print_line(format_args!("The mesh has forgotten the broker {broker}, and deleted {deleted}."))
}

pub(super) fn forget(api: &Api, node: &str, heir: Option<String>, confirmation: Confirmation) -> Result<(), Failure> {
    let nodes: Rows<Value> = api.get("nodes", &json!({}))?;
    if nodes.rows.iter().any(|row| row["node"] == node && row["reachable"] == true) {
        return Err(Failure::failed(format_args!("{node} is still running; stop it first")));
    }
    let brokers = nodes.rows.iter().filter_map(|row| row["brokers"].as_array()).flatten();
    let states = Vec::from_iter(brokers.filter(|row| row["name"] == node).map(|row| &row["state"]));
    if states.iter().any(|state| *state == "up") {
        return Err(Failure::failed(format_args!("the broker {node} is still linked; stop it first")));
    } else if !states.is_empty() && heir.is_none() {
        return forget_broker(api, node, confirmation);
    }
    let DrainProgress { messages, .. } = api.get("nodes/drain", &json!({ "node": node }))?;
    let home = heir.as_deref().unwrap_or("the node that you asked");
    confirmation.ask(format_args!(
        "This will give up whatever lies on the disk of {node}, and move its durable subscriptions to {home}. Other \
         nodes hold {} for it: a topic's go to those subscriptions, and a queue's to other consumers, perhaps a \
         second time.",
        counted(messages as usize, "message")
    ))?;
    let body = heir.as_ref().map_or_else(|| json!({ "node": node }), |heir| json!({ "node": node, "heir": heir }));
    let Forgotten { subscriptions } = api.post("nodes/forget", &body)?;
    output::print_line(format_args!("The mesh has forgotten {node}."))?;
    if subscriptions > 0 {
        output::print_line(format_args!(
            "Moved {} to {home}.",
            counted(subscriptions as usize, "durable subscription")
        ))?;
    }
    Ok(())
}

pub(super) fn accept_store(api: &Api, node: &str, confirmation: Confirmation) -> Result<(), Failure> {
    let status: Status = api.get("status", &json!({ "node": node }))?;
    confirmation.ask(format_args!(
        "This will move {} of {node}, with what other nodes hold for them, to the store that it runs on now. \
         If its earlier store still exists, put that back instead.",
        counted(status.missing_subscriptions as usize, "durable subscription")
    ))?;
    let StoreAccepted { subscriptions } = api.post("nodes/accept-store", &json!({ "node": node }))?;
    output::print_line(format_args!("{node} has taken up {}.", counted(subscriptions as usize, "durable subscription")))
}

pub(super) fn reload(api: &Api, node: Option<String>) -> Result<(), Failure> {
    let Reloaded { nodes, missing } = api.post("nodes/reload", &json!({ "node": node }))?;
    let mut report = Report::default();
    report.lines(nodes.iter().map(|node| format!("{node} has reloaded its topology.")));
    output::print(&report)?;
    for Missing { node, error } in &missing {
        output::print_error(format_args!("{node}: {error}"));
    }
    if missing.is_empty() { Ok(()) } else { Err(Failure::failed("not every node has reloaded")) }
}
