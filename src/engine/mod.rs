//! The state of a node, with one owner: it takes events and the time, and gives back effects. No I/O happens here.
//!
//! Work goes in turns. The node applies any number of events, and then [`Engine::end_turn`] moves messages and
//! collects the effects. The writes of one turn go to the store in one atomic batch.
//!
//! The engine owns the broker and the mesh, lends both the [`Context`] and the [`Subqueues`], and carries what one of
//! them returns to the other.

mod admin;
mod authorize;
mod identity;
mod requests;
#[cfg(test)]
mod tests;
mod turn;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use self::admin::AdminRequests;
pub(crate) use self::admin::Requester;
pub(crate) use self::identity::{Entropy, claim_for, survives_restore};
use crate::base::identity::{Epoch, NodeName, StoreId};
use crate::base::time::{Monotonic, Now};
use crate::broker::Broker;
use crate::broker::api::{ClientKey, Command, Output};
use crate::context::Context;
use crate::context::writes::WriteBatcher;
use crate::mesh::wire::{ConnectionId, Frame};
use crate::mesh::{LinkEffect, Mesh, Received, RemoteAdverts};
use crate::operations::replicas::ReplicaRow;
use crate::operations::status::CertificateStatus;
use crate::operations::{Answer, Request};
use crate::queues::Subqueues;
use crate::security::{Principal, Realm};
use crate::store::{Completion, Recovered, StoreError, StoreRequest, transfer};
use crate::topology::Topology;

/// How often timeouts that need no precision are checked.
const TICK: Duration = Duration::from_millis(500);
/// How often destinations that nothing uses are closed.
const CLEANUP: Duration = Duration::from_secs(1);

pub(crate) enum Event {
    ClientOpened(ClientKey),
    LoggedIn(ClientKey, Arc<Principal>, SocketAddr),
    Commands(ClientKey, Vec<Command>),
    ClientEnded(ClientKey),
    /// The users or the access rules have changed.
    Realm(Arc<Realm>),
    /// Why the node has no bridge to the broker of this name in the topology.
    BridgeFailed(SmolStr, String),
    LinkUp(ConnectionId, NodeName),
    /// A neighbour's frames, and the connection's current round trip.
    Frames(ConnectionId, Vec<Frame>, Duration),
    LinkDown(ConnectionId),
    Store(Completion),
    /// An operator's request, under a number of the caller's choice. It is for this node, unless it names another.
    Request(u64, Option<NodeName>, Request),
    /// A reloaded topology, which must list this node.
    Reconfigure(Arc<Topology>),
    /// The outcome of an [`Effect::Reload`].
    Reloaded(Requester, Answer),
    /// What the node's status lists, and only other tasks know.
    Listed(Vec<CertificateStatus>, Vec<ReplicaRow>),
}

pub(crate) enum Effect {
    Client(ClientKey, Vec<Output>),
    Link(LinkEffect),
    /// Answer it with [`Event::Store`]. Several may be in flight.
    Store(StoreRequest),
    /// Each [`Event::Request`] gets one, under its number.
    Answer(u64, Answer),
    /// An operator wants the topology read again: answer with [`Event::Reloaded`].
    Reload(Requester),
}

pub(crate) struct Engine {
    cx: Context,
    queues: Subqueues,
    broker: Broker,
    mesh: Mesh,
    admin: AdminRequests,
    certificates: Vec<CertificateStatus>,
    replicas: Vec<ReplicaRow>,
    next_tick: Monotonic,
    next_cleanup: Monotonic,
}

impl Engine {
    /// The first batch holds the node's identity. It must be stored before the node accepts any connection.
    pub(crate) fn recover(
        topology: &Arc<Topology>,
        name: &NodeName,
        recovered: &Recovered,
        entropy: &Entropy,
    ) -> Result<Self, StoreError> {
        transfer::check_whole(recovered)?;
        let mut writes = WriteBatcher::for_store(&topology.nodes[name].store);
        let identity = identity::recover(&mut writes, &topology.mesh, name, recovered, entropy)?;
        let mut cx = Context::new(identity, Arc::clone(topology), writes);
        let mut queues = Subqueues::recover(&mut cx, recovered)?;
        let broker = Broker::recover(&mut cx, &mut queues, recovered)?;
        let (mesh, stored_adverts) =
            Mesh::recover(&mut cx, &mut queues, StoreId::from_random(entropy.store), recovered)?;
        let mut engine = Self {
            cx,
            queues,
            broker,
            mesh,
            admin: AdminRequests::new(entropy.run),
            certificates: Vec::new(),
            replicas: Vec::new(),
            next_tick: Monotonic::default(),
            next_cleanup: Monotonic::default() + CLEANUP,
        };
        for adverts in stored_adverts {
            engine.learn(adverts);
        }
        Ok(engine)
    }

    pub(crate) fn apply(&mut self, event: Event, now: Now) {
        let Self { cx, queues, broker, mesh, .. } = self;
        cx.now = now;
        match event {
            Event::ClientOpened(client) => broker.add_client(cx, queues, client),
            Event::LoggedIn(client, principal, address) => broker.log_in(cx, queues, client, principal, address),
            Event::Commands(client, commands) => broker.execute(cx, queues, client, commands, mesh.remote_view_mut()),
            Event::ClientEnded(client) => broker.remove_client(cx, queues, client),
            Event::Realm(realm) => broker.enforce(cx, queues, realm),
            Event::BridgeFailed(name, cause) => broker.note_bridge_failure(name, cause),
            Event::LinkUp(connection, peer) => mesh.connect(cx, queues, connection, peer),
            Event::Frames(connection, frames, round_trip) => self.handle_frames(connection, frames, round_trip),
            Event::LinkDown(connection) => mesh.close(cx, queues, connection),
            Event::Store(Completion::Committed(batch)) => cx.writes.committed(batch),
            Event::Store(Completion::Loaded(pages)) => {
                cx.writes.read_done();
                for (queue, page) in pages {
                    queues.page_loaded(cx, queue, page);
                }
            }
            Event::Store(Completion::Health(health)) => cx.health = health,
            Event::Request(number, node, request) => self.admin.submit(Requester::Admin(number), node, request),
            Event::Reconfigure(topology) => {
                let old = cx.reconfigure(topology);
                queues.reconfigure(cx);
                broker.reconfigure(cx, queues, &old);
                mesh.reconfigure(cx, queues, &old);
            }
            Event::Reloaded(requester, answer) => self.admin.answer(requester, answer),
            Event::Listed(certificates, replicas) => (self.certificates, self.replicas) = (certificates, replicas),
        }
    }

    fn handle_frames(&mut self, connection: ConnectionId, frames: Vec<Frame>, round_trip: Duration) {
        self.mesh.set_round_trip(connection, round_trip);
        for frame in frames {
            let Self { cx, queues, broker, mesh, .. } = self;
            if let Some(received) = mesh.handle_frame(cx, queues, broker, connection, frame) {
                self.handle_received(received);
            }
        }
    }

    fn handle_received(&mut self, received: Received) {
        let Self { cx, queues, broker, .. } = self;
        match received {
            Received::Message(arrival) => broker.arrive(cx, queues, arrival),
            Received::Adverts(adverts) => self.learn(adverts),
            Received::Admin(from, message) => self.admin.receive(from, message),
            Received::StoreRenewed => broker.doubt_store(cx),
        }
    }

    /// Tells the broker how another node's adverts have changed.
    fn learn(&mut self, RemoteAdverts { node, changes, store_replaced, forgotten }: RemoteAdverts) {
        let Self { cx, queues, broker, mesh, .. } = self;
        for (advert, holds) in &changes {
            if store_replaced && !holds {
                broker.learn_of_loss(cx, queues, &node, advert);
            } else {
                broker.learn(cx, queues, &node, advert, *holds);
            }
        }
        let missing = if store_replaced { broker.missing_subscriptions(cx, &node) } else { 0 };
        if missing > 0 {
            tracing::warn!(
                "node {node} runs on another store, which lacks {missing} of its durable subscriptions: their topics' \
                 messages wait here until its store is back, or `ferrymq accept-store {node}` is run"
            );
        }
        if forgotten && mesh.release_node(cx, queues, &node) {
            broker.forget_node(cx, queues, &node);
        }
    }

    pub(crate) fn name(&self) -> &NodeName {
        self.cx.name()
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.cx.identity.epoch()
    }

    /// Whether the node must stop, because the mesh is linked to another process of its name.
    pub(crate) fn is_duplicate(&self) -> bool {
        self.mesh.is_duplicate()
    }

    /// Asks for all that has been written to be synced. Returns whether it is.
    pub(crate) fn flush(&mut self) -> bool {
        let batch = self.cx.writes.sync_barrier();
        self.cx.writes.is_done(batch)
    }

    /// Recounts what the parts keep counters of, and panics if any is wrong. It changes nothing.
    ///
    /// The tests, the fuzzers and the simulator call it after every turn. It is too slow for a real node.
    pub(crate) fn check(&self) {
        let Self { cx, queues, broker, mesh, .. } = self;
        cx.scheduler.check();
        mesh.check(queues);
        broker.check(queues);
        queues.check(broker.claims().chain(mesh.claims()), broker.staged_bytes());
    }
}
