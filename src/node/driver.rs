//! The engine's event loop: feeds it events from the other tasks, and hands its effects back to them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};

use super::admin_channel::AdminChannel;
use super::client_table::ClientTable;
use super::engine_store::EngineStore;
use super::host::Host;
use super::role::{RolePublisher, RoleWatch};
use crate::base::identity::Epoch;
use crate::base::time::{Monotonic, Now, millis};
use crate::engine::{Effect, Engine, Event, Requester};
use crate::env::Env;
use crate::link::LinkEvent;
use crate::mesh::LinkEffect;
use crate::mesh::wire::{ConnectionId, Frame};
use crate::protocol::ClientEvent;
use crate::store::{NodeRole, StoreError, StoreWorker};

/// The capacity of each event queue, and the most that one turn takes from it. An event holds up to one socket read.
const EVENTS: usize = 64;

/// The channels through which other tasks reach the engine.
pub(super) struct Senders {
    pub(super) clients: mpsc::Sender<ClientEvent>,
    pub(super) links: mpsc::Sender<LinkEvent>,
    /// Reload requests from the engine, and the channel for their outcomes.
    pub(super) reloads: (mpsc::Receiver<Requester>, mpsc::Sender<Event>),
    pub(super) role_watch: RoleWatch,
}

pub(super) struct Driver {
    env: Env,
    engine: Engine,
    store: EngineStore,
    started: Instant,
    timer: Pin<Box<Sleep>>,
    client_events: mpsc::Receiver<ClientEvent>,
    link_events: mpsc::Receiver<LinkEvent>,
    admin: AdminChannel,
    role_publisher: RolePublisher,
    clients: ClientTable,
    connections: BTreeMap<ConnectionId, mpsc::UnboundedSender<Vec<Frame>>>,
    /// The engine has work left from its last turn.
    unfinished: bool,
}

fn drain<T>(receiver: &mut mpsc::Receiver<T>, context: &mut Context<'_>) -> Vec<T> {
    let mut events = Vec::new();
    let _ = receiver.poll_recv_many(context, &mut events, EVENTS);
    events
}

impl Driver {
    pub(super) fn new(host: &Host, engine: Engine, store: EngineStore) -> (Self, Senders) {
        let (clients, client_events) = mpsc::channel(EVENTS);
        let (links, link_events) = mpsc::channel(EVENTS);
        let (admin, reloads) =
            AdminChannel::new(host.security.clone(), host.admin_handle.group.clone(), host.inbox.clone());
        let (role_publisher, role_watch) = RolePublisher::new();
        let driver = Self {
            env: host.env.clone(),
            engine,
            store,
            started: Instant::now(),
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            client_events,
            link_events,
            admin,
            role_publisher,
            clients: ClientTable::default(),
            connections: BTreeMap::new(),
            unfinished: true,
        };
        (driver, Senders { clients, links, reloads, role_watch })
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.engine.epoch()
    }

    /// Whether the node must stop, because the mesh is linked to another process of its name.
    pub(super) fn is_duplicate(&self) -> bool {
        self.engine.is_duplicate()
    }

    fn now(&self) -> Now {
        Now { monotonic: Monotonic(millis(self.started.elapsed())), wall: self.env.wall_clock() }
    }

    /// Waits for an event or a timer, and runs one turn. Safe to cancel.
    pub(super) async fn turn(&mut self) -> Result<(), StoreError> {
        if self.unfinished {
            tokio::task::yield_now().await;
        }
        poll_fn(|context| self.poll_turn(context)).await
    }

    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StoreError>> {
        while let Poll::Ready(pulls) = self.admin.inbox.poll_backup(context) {
            self.store.back_up(self.engine.name(), pulls);
        }
        let completions = self.store.poll(context)?;
        let role = self
            .store
            .worker()
            .and_then(StoreWorker::role)
            .map_or(NodeRole::Master, |by_lease| self.follow_lease(by_lease));
        let (links, clients) = match role {
            NodeRole::Master if self.store.worker().is_some_and(StoreWorker::is_lock_unverified) => Default::default(),
            NodeRole::Master => (drain(&mut self.link_events, context), drain(&mut self.client_events, context)),
            NodeRole::Suspended | NodeRole::SteppedDown => {
                // Discard link events. Dropping an `Up` closes its connection.
                self.unfinished |= !drain(&mut self.link_events, context).is_empty();
                if role == NodeRole::SteppedDown {
                    let mut clients = drain(&mut self.client_events, context);
                    self.unfinished |= !clients.is_empty();
                    clients.retain(|event| matches!(event, ClientEvent::Realm(_)));
                    (Vec::new(), clients)
                } else {
                    Default::default()
                }
            }
        };
        let requests = self.admin.poll(context);
        let idle = !self.unfinished
            && completions.is_pending()
            && links.is_empty()
            && clients.is_empty()
            && requests.is_empty();
        if idle && self.timer.as_mut().poll(context).is_pending() {
            return Poll::Pending;
        }

        let now = self.now();
        if let Poll::Ready(completions) = completions {
            for completion in completions {
                self.engine.apply(Event::Store(completion), now);
            }
        }
        for event in links {
            self.apply_link_event(event, now);
        }
        for event in clients {
            self.apply_client_event(event, now);
        }
        let lists = self.admin.lists(now.monotonic, !requests.is_empty());
        for event in lists.into_iter().chain(requests) {
            self.engine.apply(event, now);
        }
        self.end_turn(now);
        Poll::Ready(Ok(()))
    }

    /// Updates the node's role from its lease, and closes the links and clients that the new role does not allow.
    fn follow_lease(&mut self, by_lease: NodeRole) -> NodeRole {
        if let Some(role) = self.role_publisher.follow(by_lease, !self.link_events.is_empty()) {
            let now = self.now();
            for connection in std::mem::take(&mut self.connections).into_keys() {
                self.engine.apply(Event::LinkDown(connection), now);
            }
            if role == NodeRole::SteppedDown {
                for client in self.clients.remove_all() {
                    self.engine.apply(Event::ClientEnded(client), now);
                }
            }
            self.unfinished = true;
        }
        self.role_publisher.role()
    }

    fn apply_link_event(&mut self, event: LinkEvent, now: Now) {
        let event = match event {
            LinkEvent::Up { connection, peer, frames } => {
                self.connections.insert(connection, frames);
                Event::LinkUp(connection, peer)
            }
            LinkEvent::Frames { connection, frames, round_trip } => Event::Frames(connection, frames, round_trip),
            LinkEvent::Down { connection } => Event::LinkDown(connection),
        };
        self.engine.apply(event, now);
    }

    fn apply_client_event(&mut self, event: ClientEvent, now: Now) {
        let event = match event {
            ClientEvent::Opened { client, outputs } => Some(Event::ClientOpened(self.clients.add(client, outputs))),
            ClientEvent::LoggedIn { client, principal, address } => {
                self.clients.key(client).map(|key| Event::LoggedIn(key, principal, address))
            }
            ClientEvent::Commands { client, commands } => {
                self.clients.key(client).map(|key| Event::Commands(key, commands))
            }
            ClientEvent::Ended { client } => self.clients.remove(client).map(Event::ClientEnded),
            ClientEvent::Realm(realm) => Some(Event::Realm(realm)),
            ClientEvent::BridgeFailed(broker, cause) => Some(Event::BridgeFailed(broker, cause)),
            ClientEvent::Inflated(reservation) => return drop(reservation),
        };
        if let Some(event) = event {
            self.engine.apply(event, now);
        }
    }

    fn end_turn(&mut self, now: Now) {
        // A send fails only if the receiving task has ended, and then its closing event is already queued.
        let due = self.engine.end_turn(now, |effect| match effect {
            Effect::Client(client, outputs) => self.clients.send(client, outputs),
            Effect::Link(LinkEffect::Send(id, frames)) => drop(self.connections.get(&id).map(|link| link.send(frames))),
            Effect::Link(LinkEffect::Close(id)) => drop(self.connections.remove(&id)),
            Effect::Store(request) => self.store.submit(request),
            Effect::Answer(number, answer) => self.admin.answer(number, answer),
            Effect::Reload(requester) => self.admin.request_reload(requester),
        });
        if self.env.checks_invariants() {
            self.engine.check();
        }
        self.unfinished = due <= now.monotonic;
        let due = self.store.advance(now.monotonic, self.started).map_or(due, |upkeep| upkeep.min(due));
        let deadline = self.started + Duration::from_millis(due.0);
        // The timer is only moved earlier. Firing too soon costs one empty turn, which is cheaper than a reset every
        // turn.
        if !self.unfinished && (deadline < self.timer.deadline() || self.timer.is_elapsed()) {
            self.timer.as_mut().reset(deadline);
        }
    }

    /// Runs turns until every write so far is durable. Returns false if the store refuses a batch.
    pub(super) async fn flush(&mut self) -> Result<bool, StoreError> {
        loop {
            self.unfinished = true;
            self.turn().await?;
            let is_refusing = self.store.worker().is_some_and(StoreWorker::is_refusing);
            if self.engine.flush() || is_refusing {
                return Ok(!is_refusing);
            }
            self.end_turn(self.now());
            self.turn().await?;
        }
    }

    pub(super) async fn close(self) {
        self.store.close().await;
    }
}
