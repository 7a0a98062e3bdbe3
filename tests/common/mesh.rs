//! A topology in a temporary folder, and a process for each of its nodes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::relay::Relay;
use super::{Client, Process, ferrymq, free_port, run, wait_until};

#[derive(Clone, Copy)]
pub struct Ports {
    pub link: u16,
    pub clients: u16,
    pub admin: u16,
}

pub struct Mesh {
    // First, so that they end before their folder goes.
    processes: BTreeMap<String, Process>,
    ports: BTreeMap<String, Ports>,
    relays: BTreeMap<String, Relay>,
    folder: TempDir,
}

impl Mesh {
    /// Writes `mesh.yaml`, and starts nothing. `Mesh::new("a b c", "a-b b-c")` is a chain.
    pub fn new(nodes: &str, links: &str) -> Self {
        let fresh =
            |name: &str| (name.to_owned(), Ports { link: free_port(), clients: free_port(), admin: free_port() });
        let ports: BTreeMap<_, _> = nodes.split_whitespace().map(fresh).collect();
        let at = |port| format!("127.0.0.1:{port}");
        let mut file = json!({"defaults": {"store": {"segment_size": "1MiB"}}, "links": []});
        for (name, ports) in &ports {
            let listen = format!("tcp://{}", at(ports.clients));
            file["nodes"][name] = json!({"address": at(ports.link), "listen": listen, "admin": at(ports.admin)});
        }
        let mut relays = BTreeMap::new();
        for link in links.split_whitespace() {
            let (from, to) = link.split_once('-').unwrap();
            let relay = Relay::to(ports[to].link);
            file["links"].as_array_mut().unwrap().push(json!({"between": [from, to], "dial": at(relay.port)}));
            relays.insert(link.to_owned(), relay);
        }
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("mesh.yaml"), format!("{file:#}")).unwrap();
        Self { processes: BTreeMap::new(), ports, relays, folder }
    }

    /// With certificates, every node serving and every link up.
    pub fn running(nodes: &str, links: &str) -> Self {
        let mut mesh = Self::new(nodes, links);
        run(&mut mesh.command(&["certs", "mesh.yaml"])).succeeded();
        nodes.split_whitespace().for_each(|name| mesh.start(name));
        links.split_whitespace().for_each(|link| mesh.await_link(link, "up"));
        mesh
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Changes `mesh.yaml`.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let path = self.folder().join("mesh.yaml");
        let mut file = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        change(&mut file);
        fs::write(path, format!("{file:#}")).unwrap();
    }

    pub fn ports(&self, node: &str) -> Ports {
        self.ports[node]
    }

    pub fn url(&self, node: &str) -> String {
        format!("tcp://127.0.0.1:{}", self.ports[node].clients)
    }

    pub fn admin(&self, node: &str) -> String {
        format!("127.0.0.1:{}", self.ports[node].admin)
    }

    /// Such as `a-b`.
    pub fn relay(&self, link: &str) -> &Relay {
        &self.relays[link]
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        ferrymq(self.folder(), arguments)
    }

    pub fn node_command(&self, node: &str) -> Command {
        self.command(&["run", "mesh.yaml", "--node", node])
    }

    /// Returns once the node serves clients.
    pub fn start(&mut self, node: &str) {
        let log = File::options().create(true).append(true).open(self.folder().join(format!("{node}.log"))).unwrap();
        let mut process = Process::spawn(self.node_command(node).stderr(log));
        wait_until("the node serves", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "node {node} ended");
            Client::connect(self.ports[node].clients).is_ok()
        });
        self.processes.insert(node.to_owned(), process);
    }

    /// The node's process. Dropping it is `kill -9`.
    pub fn take(&mut self, node: &str) -> Process {
        self.processes.remove(node).expect("the node is running")
    }

    pub fn log(&self, node: &str) -> String {
        fs::read_to_string(self.folder().join(format!("{node}.log"))).unwrap_or_default()
    }

    pub fn client(&self, node: &str) -> Client {
        Client::connect(self.ports[node].clients).unwrap()
    }

    pub fn status(&self, node: &str) -> Value {
        serde_json::from_str(&run(&mut self.command(&["status", "--json", "--admin", &self.admin(node)])).succeeded())
            .unwrap()
    }

    /// The link `a-b` as `a` reports it.
    pub fn link_status(&self, link: &str) -> Value {
        let (node, peer) = link.split_once('-').unwrap();
        self.status(node)["links"].as_array().unwrap().iter().find(|link| link["peer"] == peer).unwrap().clone()
    }

    pub fn await_link(&self, link: &str, state: &str) {
        wait_until(&format!("{link} is {state}"), || self.link_status(link)["state"] == state);
    }

    /// Waits until no node holds a message, queued or in doubt.
    pub fn await_empty(&self) {
        wait_until("every node is empty", || {
            self.ports.keys().map(|node| self.status(node)).all(|status| {
                let all_zero =
                    |list: &str, field: &str| status[list].as_array().unwrap().iter().all(|entry| entry[field] == 0);
                all_zero("destinations", "depth") && all_zero("links", "in_doubt")
            })
        });
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.ports.keys().for_each(|node| eprintln!("--- log of {node}\n{}", self.log(node)));
        }
    }
}
