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
