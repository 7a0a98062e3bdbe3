//! `ferrymq store`, as an operator meets it.

pub mod common;

use std::fs::{self, File};

use common::{Mesh, Outcome, run};
use serde_json::{Value, json};

const FIRST_SEGMENT: &str = "data/a/0000000001.segment";

fn store(mesh: &Mesh, verb: &str, flags: &[&str]) -> Outcome {
    run(&mut mesh.command(&[&["store", verb, "mesh.yaml", "--node", "a"], flags].concat()))
}

fn configure(mesh: &Mesh, store: Value) {
    mesh.edit(|file| file["nodes"]["a"]["store"] = store);
}

fn stop(mesh: &mut Mesh) {
    let node = mesh.take("a");
    node.signal("TERM");
    node.finish().succeeded();
}

/// Leaves three messages in `orders` at node a, and stops it.
fn fill(mesh: &mut Mesh) {
    let mut client = mesh.client("a");
    ["first", "second", "third"].into_iter().for_each(|body| client.send("/queue/orders", body).unwrap());
    stop(mesh);
}

fn damage(mesh: &Mesh, file: &str, text: &str) {
    let path = mesh.folder().join(file);
    let mut bytes = fs::read(&path).unwrap();
    let offset = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn receive(mesh: &Mesh, node: &str, count: &str) -> String {
    run(&mut mesh.command(&["receive", "queue://orders", "--count", count, "--url", &mesh.url(node)])).succeeded()
}

#[test]
fn a_damaged_message_is_named_and_then_repaired_away() {
    let mut mesh = Mesh::running("a", "");
    store(&mesh, "repair", &[]).failed(1, &["another process"]);
    fill(&mut mesh);
    let report = store(&mesh, "inspect", &[]).succeeded();
    assert!(report.lines().any(|line| line.split_whitespace().take(2).eq(["queue://orders", "3"])), "{report}");
    assert!(store(&mesh, "repair", &[]).succeeded().contains("is sound: 3 messages"));

    damage(&mesh, FIRST_SEGMENT, "second");
    let damaged = fs::read(mesh.folder().join(FIRST_SEGMENT)).unwrap();
    store(&mesh, "verify", &[]).failed(1, &[FIRST_SEGMENT, "at offset", "`ferrymq store repair mesh.yaml --node a`"]);
    store(&mesh, "export", &["--to", "export"]).failed(1, &[FIRST_SEGMENT]);
    assert!(!mesh.folder().join("export").exists());
    let report = store(&mesh, "repair", &[]).succeeded();
    assert!(report.contains("1 message of queue://orders") && report.contains(FIRST_SEGMENT), "{report}");
    assert_eq!(fs::read(mesh.folder().join("data/a/before-repair-1/0000000001.segment")).unwrap(), damaged);

    assert!(store(&mesh, "verify", &[]).succeeded().contains("is sound: 2 messages"));
    mesh.start("a");
    assert_eq!(receive(&mesh, "a", "2"), "first\nthird\n");
}

#[test]
fn a_damaged_checkpoint_fails_verification_although_nothing_is_lost() {
    let mut mesh = Mesh::running("a", "");
    fill(&mut mesh);
    damage(&mesh, "data/a/checkpoint", "orders");
    let outcome = store(&mesh, "verify", &[]);
    let verdict = outcome.stderr.lines().last().unwrap_or_default();
    assert!(outcome.code == Some(1) && verdict.contains("the checkpoint is damaged at offset"), "{outcome:?}");
    assert!(verdict.ends_with("run `ferrymq store repair mesh.yaml --node a`"), "{outcome:?}");

    let report = store(&mesh, "repair", &[]).succeeded();
    assert!(report.contains("holds 3 messages") && report.contains("no message"), "{report}");
    assert!(store(&mesh, "verify", &[]).succeeded().contains("is sound: 3 messages"));
}

#[test]
fn a_queue_whose_record_is_lost_gets_its_name_back() {
    let mut mesh = Mesh::running("a", "");
    fill(&mut mesh);
    damage(&mesh, "data/a/checkpoint", "orders");
    damage(&mesh, FIRST_SEGMENT, "orders");
    let report = store(&mesh, "repair", &[]).succeeded();
    assert!(report.contains("3 messages now in queue://orders"), "{report}");
    mesh.start("a");
    assert_eq!(receive(&mesh, "a", "3"), "first\nsecond\nthird\n");
}

#[test]
fn an_export_moves_a_node_to_another_store() {
    let mut mesh = Mesh::running("a b", "a-b");
    fill(&mut mesh);
    assert!(store(&mesh, "export", &["--to", "export"]).succeeded().contains("3 messages"));
    store(&mesh, "export", &["--to", "export"]).failed(1, &["exists"]);
    store(&mesh, "import", &["--from", "export"]).failed(1, &["not empty"]);
    run(&mut mesh.command(&["store", "import", "mesh.yaml", "--node", "b", "--from", "export"]))
        .failed(1, &["of node"]);

    configure(&mesh, json!({"path": "new", "journals": [{"match": "queue://>", "per_destination": true}]}));
    store(&mesh, "inspect", &[]).failed(1, &["holds no journal"]);
    let whole = fs::read(mesh.folder().join("export")).unwrap();
    fs::write(mesh.folder().join("cut"), &whole[..whole.len() - 1]).unwrap();
    store(&mesh, "import", &["--from", "cut"]).failed(1, &["\"cut\" is damaged at offset"]);
    run(&mut mesh.node_command("a")).failed(1, &["did not finish"]);

    let mut import = mesh.command(&["store", "import", "mesh.yaml", "--node", "a", "--from", "-"]);
    run(import.stdin(File::open(mesh.folder().join("export")).unwrap())).succeeded();
    store(&mesh, "export", &["--to", "again"]).succeeded();
    assert_eq!(fs::read(mesh.folder().join("again")).unwrap(), whole, "its identity and records came along");
    assert!(store(&mesh, "inspect", &[]).succeeded().contains("new/journals/queue.orders@1"));
    mesh.start("a");
    assert_eq!(receive(&mesh, "b", "3"), "first\nsecond\nthird\n");

    configure(&mesh, json!({"kind": "memory"}));
    store(&mesh, "verify", &[]).failed(2, &["`memory` store"]);
}
