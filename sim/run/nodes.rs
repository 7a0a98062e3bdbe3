//! Starts and stops the shipped node on the world's machines.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use super::recorder::Recorder;
use crate::admin::Switchboard;
use crate::env::Disk;
use crate::identity::NodeName;
use crate::lock::locked;
use crate::node::{Node, NodeConfig};
use crate::operations::{Answer, Request};
use crate::security::Credentials;
use crate::sim::history::{Event, StoreFate};
use crate::sim::world::World;
use crate::topology::{Address, JournalChoice, SecuritySettings, StoreSettings, Topology};

pub(super) const CLIENT_PORT: u16 = 61_616;
const LINK_PORT: u16 = 7400;
const STORE_FOLDER: &str = "/data";

/// How long a node that exited by itself stays down, as under a service manager.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// A clean stop that takes longer than this hangs.
const STOP_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Nodes {
    topology: Arc<Topology>,
    /// What the nodes' topology file holds now: that, less the nodes that are `absent`.
    file: Arc<Mutex<Arc<Topology>>>,
    absent: BTreeSet<NodeName>,
    recorder: Recorder,
    hosts: BTreeMap<NodeName, Host>,
}

struct Host {
    credentials: Credentials,
    state: State,
    /// Set once the process has started.
    switchboard: Arc<OnceLock<Switchboard>>,
    /// The file has changed since it was read.
    stale: bool,
}

enum State {
    Down {
        until: Duration,
    },
    /// `failure` brings the error with which the node ends, if it does.
    Up {
        stop: oneshot::Sender<()>,
        failure: oneshot::Receiver<String>,
    },
    Stopping {
        since: Duration,
        failure: oneshot::Receiver<String>,
    },
}

/// What the faults of the moment ask of a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Orders {
    pub(super) down: bool,
    /// It may refuse to start.
    pub(super) disk_full: bool,
}

/// The files of a store, by name.
pub(super) type Backup = Vec<(PathBuf, Vec<u8>)>;

/// Keeps what decides how the mesh behaves, replaces addresses, listeners and paths, and leaves out logins and TLS.
fn relocate(topology: &Topology) -> Topology {
    let address = |name: &NodeName| vec![Address { host: format!("{name}.invalid"), port: LINK_PORT }];
    let mut topology = Topology { security: SecuritySettings::default(), ..topology.clone() };
    for (name, node) in &mut topology.nodes {
        node.address = if node.address.is_empty() { Vec::new() } else { address(name) };
        node.listen = vec![Address { host: "127.0.0.1".to_owned(), port: CLIENT_PORT }.into()];
        (node.bind, node.admin, node.tls, node.audit) = (None, None, None, None);
        if let StoreSettings::Journal { path, options, .. } = &mut node.store {
            *path = STORE_FOLDER.into();
            options.topology_file = None;
            options.archive.iter_mut().for_each(|archive| *archive = "/archive".into());
            for rule in &mut options.journals {
                if let JournalChoice::Named { name, path: Some(own) } = &mut rule.choice {
                    *own = path.join("elsewhere").join(name);
                }
            }
        }
    }
    topology.links.iter_mut().for_each(|link| link.dial = address(&link.to));
    topology
}

fn read(file: &Mutex<Arc<Topology>>) -> Arc<Topology> {
    locked(file).clone()
}

impl Host {
    fn ask(&self, request: Request) -> Option<oneshot::Receiver<Answer>> {
        let (reply, answer) = oneshot::channel();
        self.switchboard.get()?.0.try_send((None, request, reply)).ok().map(|()| answer)
    }
}

impl Nodes {
    pub(super) fn new(topology: &Topology, seed: u64, recorder: &Recorder) -> Self {
        let host = |name: &NodeName| {
            let credentials = Credentials::from_seed(seed, name);
            (
                name.clone(),
                Host {
                    credentials,
                    state: State::Down { until: Duration::ZERO },
                    switchboard: Arc::default(),
                    stale: false,
                },
            )
        };
        let hosts = topology.nodes.keys().map(host).collect();
        let topology = Arc::new(relocate(topology));
        let file = Arc::new(Mutex::new(topology.clone()));
        Self { topology, file, absent: BTreeSet::new(), recorder: recorder.clone(), hosts }
    }

    /// The nodes that the file has.
    pub(super) fn members(&self) -> Vec<NodeName> {
        read(&self.file).nodes.keys().cloned().collect()
    }

    /// Rewrites the file, if that changes it. Nodes that are running reload it.
    pub(super) fn leave_out(&mut self, absent: BTreeSet<NodeName>) {
        if absent != self.absent {
            let mut topology = Topology::clone(&self.topology);
            topology.nodes.retain(|name, _| !absent.contains(name));
            topology.links.retain(|link| !absent.contains(&link.from) && !absent.contains(&link.to));
            *locked(&self.file) = Arc::new(topology);
            self.hosts.values_mut().for_each(|host| host.stale = true);
            self.absent = absent;
        }
    }

    /// None if the node is not running.
    pub(super) fn ask(&self, node: &NodeName, request: Request) -> Option<oneshot::Receiver<Answer>> {
        self.hosts[node].ask(request)
    }

    pub(super) fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Notices the nodes that have exited, and starts those that may run.
    pub(super) fn supervise(&mut self, world: &mut World, orders: impl Fn(&NodeName) -> Orders) {
        let now = world.now();
        for (name, host) in &mut self.hosts {
            host.stale = host.stale && host.ask(Request::Reload).is_none();
            match &mut host.state {
                State::Up { failure, .. } | State::Stopping { failure, .. } if !world.is_running(name) => {
                    let failure = failure.try_recv().ok();
                    if let Some(error) = failure.as_ref().filter(|_| !orders(name).disk_full) {
                        self.recorder.record(Event::Broke { cause: format!("{name} failed: {error}") });
                    }
                    self.recorder.record(Event::NodeDown { node: name.clone(), store: StoreFate::Kept });
                    host.state = State::Down { until: if failure.is_some() { now + RESTART_DELAY } else { now } };
                }
                State::Stopping { since, .. } if now > *since + STOP_LIMIT => {
                    let cause = format!("{name} has not stopped {} s after it was told to", STOP_LIMIT.as_secs());
                    self.recorder.record(Event::Broke { cause });
                }
                State::Down { until } if now >= *until && !orders(name).down && !self.absent.contains(name) => {
                    let (topology, file, tap) = (read(&self.file), self.file.clone(), Some(self.recorder.tap()));
                    let config = NodeConfig {
                        topology,
                        name: name.clone(),
                        credentials: Some(host.credentials.clone()),
                        tap,
                        source: Some(Arc::new(move || Ok(Topology::clone(&read(&file))))),
                    };
                    (host.switchboard, host.stale) = Default::default();
                    host.state = boot(world, config, host.switchboard.clone());
                    self.recorder.record(Event::NodeUp { node: name.clone() });
                }
                _ => {}
            }
        }
    }

    pub(super) fn stop(&mut self, world: &World, name: &NodeName) {
        let state = &mut self.hosts.get_mut(name).expect("a node of the topology").state;
        *state = match std::mem::replace(state, State::Down { until: Duration::ZERO }) {
            State::Up { stop, failure } => {
                drop(stop);
                self.recorder.record(Event::NodeDown { node: name.clone(), store: StoreFate::Kept });
                State::Stopping { since: world.now(), failure }
            }
            other => other,
        };
    }

    pub(super) fn kill(&mut self, world: &mut World, name: &NodeName, store: StoreFate) {
        world.kill(name);
        self.hosts.get_mut(name).expect("a node of the topology").state = State::Down { until: Duration::ZERO };
        self.recorder.record(Event::NodeDown { node: name.clone(), store });
    }
}

fn boot(world: &mut World, config: NodeConfig, switchboard: Arc<OnceLock<Switchboard>>) -> State {
    let (stop, stopped) = oneshot::channel();
    let (fail, failure) = oneshot::channel();
    let name = config.name.clone();
    world.boot(&name, |env| {
        let life = async move {
            let node = Node::start(env, config).await?;
            switchboard.get_or_init(|| node.switchboard());
            node.run(async { drop(stopped.await) }).await
        };
        async {
            if let Err(error) = life.await {
                drop(fail.send(error.to_string()));
            }
        }
    });
    State::Up { stop, failure }
}

/// Copies a store in one instant, as a snapshot of its volume would.
pub(super) fn back_up(disk: &dyn Disk) -> io::Result<Backup> {
    let (mut backup, mut folders) = (Backup::new(), vec![PathBuf::from(STORE_FOLDER)]);
    while let Some(folder) = folders.pop() {
        folders.extend(disk.list_folders(&folder)?.into_iter().map(|name| folder.join(name)));
        for path in disk.list(&folder)?.into_iter().map(|name| folder.join(name)) {
            let file = disk.open(&path)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_exact_at(&mut bytes, 0)?;
            backup.push((path, bytes));
        }
    }
    Ok(backup)
}

pub(super) fn restore(disk: &dyn Disk, backup: &Backup) -> io::Result<()> {
    for (path, bytes) in backup {
        let folder = path.parent().unwrap_or(Path::new(STORE_FOLDER));
        disk.create_folder(folder)?;
        let file = disk.create(path)?;
        file.write_all_at(bytes, 0)?;
        file.sync()?;
        disk.sync_folder(folder)?;
    }
    Ok(())
}
