//! `ferrymq status`.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::connect::{self, ANSWER_TIME_LIMIT};
use super::identity::Identity;
use super::output::{self, Report};
use super::{Failure, process};
use crate::admin::STATUS_ROUTE;
use crate::status::{LinkState, Status};
use crate::topology::{Address, AdminUrl};
use crate::yaml::Size;

/// Room for a million destinations.
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub(super) fn status(admin: &AdminUrl, identity: &Identity, json: bool) -> Result<(), Failure> {
    let body = process::block_on(process::single_threaded()?, fetch(admin, identity))?;
    let status = serde_json::from_str(&body).map_err(|_| not_admin(&admin.address))?;
    let mut report = Report::default();
    // The node's own text, so that a newer node's fields are kept.
    if json {
        report.line(&body)
    } else {
        describe(&mut report, &status)
    }
    output::print(&report)
}

/// An answer to HTTP/1.0 is never chunked, and ends with its connection.
async fn fetch(AdminUrl { address: admin, tls }: &AdminUrl, identity: &Identity) -> Result<String, Failure> {
    let request = format!("GET {STATUS_ROUTE} HTTP/1.0\r\nHost: {admin}\r\n{}\r\n", identity.authorization()?);
    let mut stream = connect::open(admin, *tls, identity).await?;
    let mut answer = Vec::new();
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await
    };
    timeout(ANSWER_TIME_LIMIT, exchange)
        .await
        .map_err(|_| Failure::failed(format_args!("{admin} gave no answer within {ANSWER_TIME_LIMIT:?}")))?
        .map_err(|error| Failure::failed(format_args!("{admin}: {error}")))?;

    let answer = String::from_utf8_lossy(&answer);
    let (head, body) = answer.split_once("\r\n\r\n").ok_or_else(|| not_admin(admin))?;
    match head.strip_prefix("HTTP/").and_then(|head| head.split(' ').nth(1)) {
        Some("200") => Ok(body.trim().to_owned()),
        Some(code @ ("401" | "403" | "429" | "503")) => {
            let answer = serde_json::from_str::<serde_json::Value>(body).unwrap_or_default();
            let cause = answer["error"].as_str().ok_or_else(|| not_admin(admin))?;
            let hint = if code == "401" { "; see --user" } else { "" };
            Err(Failure::failed(format_args!("the node at {admin} answers: {cause}{hint}")))
        }
        _ => Err(not_admin(admin)),
    }
}

fn not_admin(admin: &Address) -> Failure {
    Failure::failed(format_args!("{admin} did not answer with a status; is this a node's `admin` port?"))
}

fn describe(report: &mut Report, status: &Status) {
    let (memory, store) = (Size(status.usage.memory), Size(status.usage.store));
    report.line(format_args!("Node {} uses {memory} of memory and {store} of store.", status.node));
    let counts = [
        ("Messages and topic copies dropped", status.dropped),
        ("Resends dropped", status.resends),
        ("Stale acknowledgements ignored", status.ignored_acks),
    ];
    for (what, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        report.line(format_args!("{what}: {count}."));
    }
    let nodes = status.nodes.iter().filter(|node| node.name != status.node).map(|node| {
        let state = if node.reachable { "reachable" } else { "unreachable" };
        [node.name.clone(), state.to_owned(), node.via.clone().unwrap_or_default()]
    });
    report.table("Other nodes", ["NODE", "STATE", "VIA"], nodes);
    let links = status.links.iter().map(|link| {
        let state = if link.state == LinkState::Up { "up" } else { "down" };
        let [sent, received, duplicates, in_doubt] =
            [link.sent, link.received, link.duplicates, link.in_doubt].map(|count| count.to_string());
        [link.peer.clone(), state.to_owned(), sent, received, duplicates, in_doubt]
    });
    report.table("Links", ["PEER", "STATE", "SENT", "RECEIVED", "DUPLICATES", "IN DOUBT"], links);
    let destinations = status.destinations.iter().map(|destination| {
        let [depth, consumers, dropped] =
            [destination.depth, destination.consumers, destination.dropped].map(|count| count.to_string());
        [destination.name.clone(), depth, consumers, dropped]
    });
    report.table("Destinations", ["NAME", "DEPTH", "CONSUMERS", "DROPPED"], destinations);
}
