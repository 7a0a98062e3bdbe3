//! The everyday tools, as a user meets them.

pub mod common;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use common::{Mesh, Process, ferrymq, free_port, run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

fn client(mesh: &Mesh, arguments: &[&str]) -> Command {
    mesh.command(&[arguments, &["--url", &mesh.url("a")]].concat())
}

fn input(text: &[u8]) -> File {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("input"), text).unwrap();
    File::open(folder.path().join("input")).unwrap()
}

fn records(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn headers_and_selectors_pick_messages_and_json_shows_them() {
    let mesh = Mesh::running("a", "");
    let lines = ["send", "queue://q", "--lines", "-H", "region:us", "--json"];
    let sent = run(client(&mesh, &lines).stdin(input(b"one\r\n\ntwo"))).succeeded();
    assert_eq!(records(&sent), [json!({ "destination": "queue://q", "sent": 3, "confirmed": 3 })]);
    let flags = ["send", "queue://q", "grüße", "-H", "region=eu", "-H", "note: a:b", "--priority", "7", "--ttl", "1h"];
    run(&mut client(&mesh, &flags)).succeeded();

    let picked = ["receive", "queue://q", "--count", "1", "--selector", "region = 'eu'", "--json"];
    let [Value::Object(record)] = &records(&run(&mut client(&mesh, &picked)).succeeded())[..] else { panic!() };
    assert_eq!((&record["body"], &record["destination"]), (&json!("grüße"), &json!("queue://q")));
    let header = |name| record["headers"][name].as_str().unwrap();
    assert_eq!(["note", "priority", "persistent"].map(header), ["a:b", "7", "true"]);
    let [expires, sent] = ["expires", "timestamp"].map(|name| header(name).parse::<u64>().unwrap());
    assert!((3_500_000..=3_600_000).contains(&(expires - sent)));
    assert_eq!(run(&mut client(&mesh, &["receive", "queue://q", "--count", "3"])).succeeded(), "one\n\ntwo\n");
}

#[test]
fn files_and_records_go_through_a_queue_unchanged() {
    let (mesh, folder) = (Mesh::running("a", ""), TempDir::new().unwrap());
    let path = |name: &str| folder.path().join(name).display().to_string();
    fs::write(path("bytes"), b"\0\xFF\n").unwrap();
    fs::write(path("text"), "a\nb").unwrap();
    let send =
        |files: &[&str]| run(&mut client(&mesh, &[&["send", "queue://in", "-H", "k:v", "--file"], files].concat()));
    send(&[&path("text"), &path("absent")]).failed(2, &["absent"]);
    send(&[&path("bytes"), &path("text")]).succeeded();

    let saved = run(&mut client(&mesh, &["receive", "queue://in", "--count", "2", "--json"])).succeeded();
    assert_eq!(
        (&records(&saved)[0]["body_base64"], &records(&saved)[1]["headers"]["k"]),
        (&json!("AP8K"), &json!("v"))
    );
    let damaged = input(format!("{saved}\n{{\"headers\": {{}}}}\n").as_bytes());
    run(client(&mesh, &["send", "queue://out", "--records"]).stdin(damaged))
        .failed(1, &["standard input:4: a record needs", "2 of 2 confirmed"]);

    let receive = ["receive", "queue://out", "--count", "1", "--selector", "k = 'v'", "--out", &path("got")];
    let names = [(); 2].map(|()| run(&mut client(&mesh, &receive)).succeeded());
    assert_eq!(names, ["got/00000001\n", "got/00000002\n"].map(path));
    assert_eq!(names.map(|name| fs::read(name.trim()).unwrap()), [&b"\0\xFF\n"[..], b"a\nb"]);
}

#[test]
fn flags_that_cannot_work_are_refused_before_anything_connects() {
    let (folder, url) = (TempDir::new().unwrap(), format!("tcp://127.0.0.1:{}", free_port()));
    let websocket = url.replace("tcp", "ws");
    let nowhere = format!("tcp://127.0.0.1:{}", free_port());
    for (arguments, cause) in [
        (&["send", "queue://q", "x", "--url", &url, "-H", "receipt:1"][..], "this command's own"),
        (&["send", "queue://q", "x", "--url", &url, "-H", "bare"], "NAME:VALUE"),
        (&["send", "queue://q", "x", "--url", &websocket], "is for browsers"),
        (&["receive", "queue://q", "--url", &url, "--selector", "a = "], "--selector"),
        (&["bridge", "topic://t", "--from", &url, "--to", &url], "not of topics"),
        (&["bridge", "queue://q", "--from", &nowhere, "--to", &nowhere, "--to-ca", "x"], "--to-ca needs an ssl://"),
        (&["import", "absent.xml"], "absent.xml"),
    ] {
        let outcome = run(&mut ferrymq(folder.path(), arguments));
        assert!(outcome.code == Some(2) && outcome.stderr.contains(cause), "{outcome:?}");
    }
}

#[test]
fn files_from_init_in_one_folder_get_folders_of_their_own() {
    let folder = TempDir::new().unwrap();
    let mesh_of = |arguments: &[&str]| {
        run(&mut ferrymq(folder.path(), &[&["init"], arguments].concat())).succeeded();
        let text = fs::read_to_string(folder.path().join(arguments[0])).unwrap();
        let mesh = text.lines().find_map(|line| line.strip_prefix("mesh: ")).unwrap().to_owned();
        let has_own =
            [format!("certs: {mesh}/certs "), format!("path: {mesh}/data/fra}}")].map(|it| text.contains(&it));
        assert_eq!(has_own, [mesh != "ferrymq"; 2]);
        mesh
    };
    assert_eq!([["trial.yaml"], ["live.yaml"], ["live.yml"]].map(|file| mesh_of(&file)), ["ferrymq", "live", "live-2"]);
    // What a file has stored outlasts it, and is its successor's only with --force.
    fs::create_dir_all(folder.path().join("data/fra")).unwrap();
    assert_eq!([mesh_of(&["trial.yaml", "--force"]), mesh_of(&["live.yml", "--force"])], ["ferrymq", "live-2"]);
    fs::remove_file(folder.path().join("trial.yaml")).unwrap();
    assert_eq!(mesh_of(&["mesh.yaml"]), "mesh");
}

#[test]
fn init_writes_a_file_once_and_the_schema_and_completions_are_printed() {
    let folder = TempDir::new().unwrap();
    let ask = |arguments: &[&str]| run(&mut ferrymq(folder.path(), arguments));
    assert!(ask(&["init"]).succeeded().contains("ferrymq up mesh.yaml"));
    ask(&["init", "--nodes", "solo"]).failed(1, &["mesh.yaml exists", "--force"]);
    assert!(ask(&["check", "mesh.yaml"]).succeeded().contains("3 nodes, 2 links"));
    ask(&["init", "--nodes", "solo", "--force"]).succeeded();
    assert!(ask(&["check", "mesh.yaml"]).succeeded().contains("1 node, 0 links"));
    assert!(ask(&["init", "-", "--first-port", "31000"]).succeeded().contains(":31000"));

    assert_eq!(serde_json::from_str::<Value>(&ask(&["schema"]).succeeded()).unwrap()["required"], json!(["nodes"]));
    for shell in ["bash", "zsh", "fish"] {
        assert!(ask(&["completions", shell]).succeeded().contains("from-user"));
    }
}

#[test]
fn an_imported_file_is_its_owners_alone_even_if_it_replaces_another() {
    let folder = TempDir::new().unwrap();
    let (file, import) = (folder.path().join("mesh.yaml"), ["import", "a.xml", "--out", "mesh.yaml", "--force"]);
    fs::write(folder.path().join("a.xml"), "<beans><broker brokerName='a'/></beans>").unwrap();
    for _ in ["made", "replaced"] {
        run(&mut ferrymq(folder.path(), &import)).succeeded();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    }
}

#[test]
fn a_bridge_moves_what_it_is_told_to_in_order() {
    let (source, target) = (Mesh::running("a", ""), Mesh::running("a", ""));
    let bridge = |to: &Mesh, more: &[&str]| {
        source.command(
            &[&["bridge", "queue://orders.>", "--from", &source.url("a"), "--to", &to.url("a")], more].concat(),
        )
    };
    run(&mut bridge(&source, &[])).failed(1, &["same broker"]);
    let numbers: String = (0..1200).map(|number| format!("{number}\n")).collect();
    run(client(&source, &["send", "queue://orders.eu", "--lines"]).stdin(input(numbers.as_bytes()))).succeeded();
    run(&mut client(&source, &["send", "queue://orders.eu", "stays", "-H", "local:yes"])).succeeded();

    let moving = Process::spawn(&mut bridge(&target, &["--selector", "local IS NULL"]));
    assert_eq!(run(&mut client(&target, &["receive", "queue://orders.eu", "--count", "1200"])).succeeded(), numbers);
    wait_until("the source has let go", || source.status("a")["destinations"][0]["depth"] == 1);
    moving.signal("TERM");
    assert_eq!(moving.finish().succeeded(), "Moved 1200 messages.\n");
}

#[test]
fn a_store_serves_another_mesh_only_once_it_is_adopted() {
    let mut mesh = Mesh::running("a", "");
    run(&mut client(&mesh, &["send", "queue://q", "kept"])).succeeded();
    drop(mesh.take("a"));
    mesh.edit(|file| file["mesh"] = json!("live"));
    let refused = run(&mut mesh.node_command("a"));
    assert!(refused.code == Some(1) && refused.stderr.contains(r#"mesh "ferrymq", not to "live""#), "{refused:?}");
    run(&mut mesh.command(&["store", "adopt", "mesh.yaml"])).succeeded();
    mesh.start("a");
    assert_eq!(run(&mut client(&mesh, &["receive", "queue://q", "--count", "1"])).succeeded(), "kept\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_drain_ends_the_producers_and_consumers_of_an_embedded_node() {
    use ferrymq::embedded::{Config, Error, Message, Node};

    let mut mesh = Mesh::new("a b", "a-b");
    run(&mut mesh.command(&["certs", "mesh.yaml"])).succeeded();
    mesh.start("b");
    let node = Node::start(Config::load(mesh.folder().join("mesh.yaml"), "a").unwrap()).await.unwrap();
    mesh.await_link("a-b", "up");
    let (mut producer, mut idle) = (node.producer().await.unwrap(), node.consumer("queue://other").await.unwrap());
    producer.send_all("queue://q", ["held", "fetched"].map(Message::text)).await.unwrap();
    let mut busy = node.consumer("queue://q").await.unwrap();
    let held = busy.receive().await.unwrap();

    let drain = Process::spawn(&mut mesh.command(&["drain", "a", "--yes", "--admin", &mesh.admin("b")]));
    let ended = async {
        assert_eq!(idle.receive().await.unwrap_err(), Error::Draining);
        assert_eq!(producer.send("queue://q", Message::text("late")).await, Err(Error::Draining));
        assert_eq!(node.producer().await.err(), Some(Error::Draining));
        // The node says that it is leaving when it has sent its last client away.
        wait_until("a is draining", || mesh.status("b")["nodes"][0]["draining"] == true);
        assert_eq!(busy.acknowledge(held).await, Err(Error::Draining));
        busy.close().await.unwrap();
    };
    tokio::time::timeout(common::PATIENCE, ended).await.unwrap();
    drain.finish().succeeded();
    let receive = ["receive", "queue://q", "--count", "2", "--url", &mesh.url("b")];
    assert_eq!(run(&mut mesh.command(&receive)).succeeded(), "held\nfetched\n");
}
