//! Meshes of real processes, through crashes and cut links.

pub mod common;

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use common::{Client, Mesh, Process, run, wait_until};

const QUEUE: &str = "/queue/orders";
const LAST: &str = "last";

/// A producer of numbers and a consumer, which both reconnect when their node goes.
struct Traffic {
    producer: JoinHandle<BTreeSet<u64>>,
    consumer: JoinHandle<BTreeSet<u64>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    consumed: AtomicUsize,
    stop_sending: AtomicBool,
}

fn reconnect(port: u16) -> Client {
    let mut client = None;
    wait_until("the node is back", || {
        client = Client::connect(port).ok();
        client.is_some()
    });
    client.unwrap()
}

/// Returns the numbers that were confirmed. One that was not may or may not arrive, and is not sent again.
fn produce(port: u16, progress: &Progress) -> BTreeSet<u64> {
    let (mut client, mut confirmed) = (reconnect(port), BTreeSet::new());
    for number in (0..).take_while(|_| !progress.stop_sending.load(Ordering::Relaxed)) {
        match client.send(QUEUE, &number.to_string()) {
            Ok(()) => drop(confirmed.insert(number)),
            Err(_) => client = reconnect(port),
        }
    }
    confirmed
}

/// Returns the numbers that came before [`LAST`]. A repeat is allowed only where its acknowledgement was cut short.
fn consume(port: u16, progress: &Progress) -> BTreeSet<u64> {
    let (mut seen, mut unconfirmed) = (BTreeSet::new(), BTreeSet::new());
    let mut session = |mut client: Client| -> io::Result<()> {
        client.subscribe(QUEUE)?;
        loop {
            let message = client.receive()?;
            if message.body == LAST {
                return Ok(());
            }
            let number: u64 = message.body.parse().unwrap();
            assert!(
                seen.insert(number) || unconfirmed.contains(&number) && message.is_redelivered(),
                "{number} doubled"
            );
            unconfirmed.insert(number);
            client.acknowledge(&message)?;
            unconfirmed.remove(&number);
            progress.consumed.fetch_add(1, Ordering::Relaxed);
        }
    };
    while session(reconnect(port)).is_err() {}
    seen
}

impl Traffic {
    fn start(mesh: &Mesh, from: &str, to: &str) -> Self {
        let progress = Arc::<Progress>::default();
        let spawn = |node, work: fn(u16, &Progress) -> BTreeSet<u64>| {
            let (port, progress) = (mesh.ports(node).clients, progress.clone());
            thread::spawn(move || work(port, &progress))
        };
        Self { producer: spawn(from, produce), consumer: spawn(to, consume), progress }
    }

    fn await_more(&self) {
        let goal = self.progress.consumed.load(Ordering::Relaxed) + 100;
        wait_until("more messages arrive", || {
            assert!(!self.consumer.is_finished(), "the consumer failed");
            self.progress.consumed.load(Ordering::Relaxed) >= goal
        });
    }

    /// Drains the mesh, and asserts that every confirmed message came.
    fn finish(self, mesh: &Mesh, from: &str) {
        self.progress.stop_sending.store(true, Ordering::Relaxed);
        let confirmed = self.producer.join().unwrap();
        mesh.await_empty();
        mesh.client(from).send(QUEUE, LAST).unwrap();
        wait_until("the last message arrives", || self.consumer.is_finished());
        let seen = self.consumer.join().unwrap();
        assert_eq!(confirmed.difference(&seen).collect::<Vec<_>>(), [&0; 0], "lost");
    }
}

#[test]
fn the_commands_that_up_prints_carry_a_message_over_two_hops() {
    let mesh = Mesh::new("a b c", "a-b b-c");
    let mut up = Process::spawn(&mut mesh.command(&["up", "mesh.yaml"]));
    let printed = BufReader::new(up.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let commands: Vec<_> = printed.filter(|line| line.contains(env!("CARGO_BIN_EXE_ferrymq"))).take(4).collect();
    let [send, receive, status, run_alone] = &commands[..] else { panic!("{:?}", up.finish()) };
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(mesh.folder()).stdout(Stdio::piped());
        command
    };
    assert!(send.ends_with(&mesh.url("a")) && receive.ends_with(&mesh.url("c")), "{commands:?}");
    run(&mut shell(send)).succeeded();
    assert_eq!(run(&mut shell(receive)).succeeded(), "Hello, mesh\n");
    assert!(run(&mut shell(status)).succeeded().starts_with("Node a"));
    assert_eq!(mesh.link_status("b-c")["sent"], 1);
    up.signal("INT");
    up.finish().succeeded();

    let _alone = Process::spawn(&mut shell(run_alone));
    reconnect(mesh.ports("b").clients);
}

#[test]
fn a_reload_misses_a_stopped_node_only_while_the_file_has_it() {
    let mut mesh = Mesh::running("a b", "a-b");
    wait_until("a has heard of b", || mesh.status("a")["nodes"][1]["reachable"] == true);
    let retired = mesh.take("b");
    retired.signal("TERM");
    retired.finish().succeeded();
    wait_until("b is missed", || mesh.status("a")["nodes"][1]["reachable"] == false);
    let reload = || run(&mut mesh.command(&["reload", "--admin", &mesh.admin("a")]));
    let outcome = reload();
    assert!(outcome.code == Some(1) && outcome.stderr.contains("b is out of reach"), "{outcome:?}");

    mesh.edit(|file| {
        file["nodes"].as_object_mut().unwrap().remove("b");
        file["links"].as_array_mut().unwrap().clear();
    });
    assert_eq!(reload().succeeded(), "a has reloaded its topology.\n");
}

#[test]
fn killing_each_node_of_a_chain_under_traffic_loses_and_doubles_nothing() {
    let mut mesh = Mesh::running("a b c", "a-b b-c");
    let traffic = Traffic::start(&mesh, "a", "c");
    for node in ["a", "b", "c"] {
        traffic.await_more();
        drop(mesh.take(node));
        mesh.start(node);
    }
    traffic.await_more();
    traffic.finish(&mesh, "a");
}

#[test]
fn traffic_goes_round_a_cut_link_and_returns_when_it_heals() {
    let mesh = Mesh::running("a b c", "a-b b-c a-c");
    let traffic = Traffic::start(&mesh, "a", "c");
    let sent = |link| mesh.link_status(link)["sent"].as_u64().unwrap();
    traffic.await_more();

    mesh.relay("a-c").cut();
    mesh.await_link("a-c", "down");
    let before = sent("b-c");
    wait_until("messages go round", || sent("b-c") >= before + 100);

    let before = sent("a-c");
    mesh.relay("a-c").heal();
    wait_until("messages take the direct link again", || sent("a-c") >= before + 100);
    traffic.finish(&mesh, "a");
}
