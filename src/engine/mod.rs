//! The state of a node, with one owner: it takes events and the time, and gives back effects. No I/O happens here.
//!
//! Work goes in turns. Any number of events are applied, and then [`Engine::end_turn`] moves messages and
//! collects what that calls for. The writes of one turn go to the store in one atomic batch.

mod claim;
mod desk;
mod requests;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::claim::claim_for;
pub(crate) use self::desk::Asker;
use self::desk::Desk;
use crate::broker::Broker;
use crate::broker::api::{Command, Output, SessionId};
use crate::identity::{Epoch, Identity, NodeName, StoreId};
use crate::ledger::{self, Batch, Ledger, Table};
use crate::mesh::wire::{ConnectionId, Frame};
use crate::mesh::{LinkEffect, Mesh};
use crate::operations::{Answer, Request};
use crate::queues::Queues;
use crate::security::{Principal, Realm};
use crate::status::CertificateStatus;
use crate::store::{Health, Loaded, QueueId, Recovered, StoreError, transfer};
use crate::time::{Moment, Now};
use crate::topology::{Limits, NodeSettings, StoreSettings, SyncPolicy, Topology};

/// How often timeouts that need no precision are checked.
const TICK: Duration = Duration::from_millis(500);
/// How often destinations that nothing uses are forgotten.
const CLEANUP: Duration = Duration::from_secs(1);
/// The destinations that one turn looks at, before new events are heard.
const LOOKS_PER_TURN: usize = 1024;

pub(crate) enum Event {
    SessionBegan(SessionId),
    LoggedIn(SessionId, Arc<Principal>, SocketAddr),
    Commands(SessionId, Vec<Command>),
    SessionEnded(SessionId),
    /// The users or the access rules have changed.
    Realm(Arc<Realm>),
    LinkUp(ConnectionId, NodeName),
    Frames(ConnectionId, Vec<Frame>, Duration),
    LinkDown(ConnectionId),
    /// The last batch is done, and these are the pages that it asked for.
    Stored(Vec<(QueueId, Vec<Loaded>)>),
    StoreHealth(Health),
    /// An operator's, under a number of the caller's choice, for this node or the one that is named.
    Request(u64, Option<NodeName>, Request),
    /// The node is in this topology too.
    Reconfigure(Arc<Topology>),
    Reloaded(Asker, Answer),
    /// For the status.
    Certificates(Vec<CertificateStatus>),
}

pub(crate) enum Effect {
    Client(SessionId, Vec<Output>),
    Link(LinkEffect),
    /// At most one is outstanding: answer it with [`Event::Stored`].
    Store(Batch),
    /// Each request gets one.
    Answer(u64, Answer),
    /// An operator wants the topology read again: answer with [`Event::Reloaded`].
    Reload(Asker),
}

/// The random numbers that a start needs.
pub(crate) struct Entropy {
    pub(crate) store: [u8; 16],
    pub(crate) run: u64,
}

pub(crate) struct Engine {
    name: NodeName,
    topology: Arc<Topology>,
    broker: Broker,
    mesh: Mesh,
    desk: Desk,
    certificates: Vec<CertificateStatus>,
    next_tick: Moment,
    next_cleanup: Moment,
}

fn limits_of(node: &NodeSettings) -> Limits {
    let in_memory = node.store == StoreSettings::Memory;
    Limits {
        store: if in_memory { node.limits.store.min(node.limits.memory) } else { node.limits.store },
        ..node.limits
    }
}

impl Engine {
    /// The first batch holds the node's identity. It must be stored before the node meets anyone.
    pub(crate) fn recover(
        topology: &Arc<Topology>,
        name: &NodeName,
        recovered: &Recovered,
        entropy: &Entropy,
    ) -> Result<Self, StoreError> {
        let mut ledger = Ledger::new(match topology.nodes[name].store {
            StoreSettings::Journal { sync, .. } => sync,
            StoreSettings::Sql(_) | StoreSettings::Memory => SyncPolicy::Always,
        });
        if let StoreSettings::Journal { options, .. } = &topology.nodes[name].store {
            ledger.max_gathered_bytes = options.write_batch;
        }
        transfer::check_whole(recovered)?;
        if let Some(claim) = claim::check(&topology.mesh, recovered)? {
            ledger.push(claim);
        }
        let known = ledger::recover::<(), (StoreId, u64)>(&recovered.records, Table::Identity)?.pop();
        let (store, boots) = known.map_or((StoreId::from_random(entropy.store), 0), |((), known)| known);
        let identity = Identity { name: name.clone(), store, boot: boots + 1, run: entropy.run };
        ledger.put(Table::Identity, &(), &(store, identity.boot));
        ledger.for_custody();

        let mut queues =
            Queues::new(ledger, limits_of(&topology.nodes[name]), topology.is_linked(name), topology.policies.clone());
        queues.recover(recovered)?;
        let mut broker = Broker::recover(&identity, topology, queues, recovered)?;
        let mesh = Mesh::new(identity, StoreId::from_random(entropy.store), topology, recovered, &mut broker)?;
        Ok(Self {
            name: name.clone(),
            topology: Arc::clone(topology),
            broker,
            mesh,
            desk: Desk::new(entropy.run),
            certificates: Vec::new(),
            next_tick: Moment::default(),
            next_cleanup: Moment::default() + CLEANUP,
        })
    }

    pub(crate) fn apply(&mut self, event: Event, now: Now) {
        let Self { broker, mesh, .. } = self;
        broker.now = now;
        match event {
            Event::SessionBegan(session) => broker.begin_session(session),
            Event::LoggedIn(session, principal, address) => broker.admit(session, principal, address),
            Event::Certificates(certificates) => self.certificates = certificates,
            Event::Realm(realm) => broker.enforce(realm),
            Event::Commands(session, commands) => broker.execute(session, commands, mesh.elsewhere()),
            Event::SessionEnded(session) => broker.end_session(session),
            Event::LinkUp(connection, peer) => mesh.connect(connection, peer, &mut broker.queues, now.moment),
            Event::Frames(connection, frames, round_trip) => mesh.hear(connection, frames, round_trip, broker, now),
            Event::LinkDown(connection) => mesh.close(connection, &mut broker.queues),
            Event::Stored(pages) => {
                broker.queues.ledger.batch_done();
                pages.into_iter().for_each(|(queue, page)| broker.queues.page_loaded(queue, page, now.moment));
            }
            Event::StoreHealth(health) => broker.queues.health = health,
            Event::Request(number, node, request) => self.desk.take(Asker::Admin(number), node, request),
            Event::Reconfigure(topology) => {
                broker.reconfigure(limits_of(&topology.nodes[&self.name]), &topology);
                mesh.reconfigure(&self.topology, &topology, &mut broker.queues);
                self.topology = topology;
            }
            Event::Reloaded(asker, answer) => self.desk.answer(asker, answer),
        }
    }

    /// Returns when the next turn is due if no event comes, which may be now.
    pub(crate) fn end_turn(&mut self, now: Now, mut effect: impl FnMut(Effect)) -> Moment {
        self.keep_time(now);
        self.mesh.catch_up(&mut self.broker, now.moment);
        let attended = self.attend_desk(&mut effect);
        let Self { broker, mesh, .. } = self;
        broker.prepare(mesh.elsewhere());
        for _ in 0..broker.queues.touched_count().min(LOOKS_PER_TURN) {
            let Some(destination) = broker.queues.pop_touched() else { break };
            mesh.look_at(destination, broker, now);
        }
        broker.bury_dead();

        mesh.release_effects(&mut broker.queues, now.moment, |link| effect(Effect::Link(link)));
        broker.release_outputs(|session, outputs| effect(Effect::Client(session, outputs)));
        broker.queues.read_pages();
        let batch = broker.queues.ledger.take_batch(now.moment);
        batch.into_iter().for_each(|batch| effect(Effect::Store(batch)));

        // After the batch is cut, since that ends the congestion that producers may be waiting out.
        if attended || broker.has_work() {
            return now.moment;
        }
        [broker.deadline(), mesh.deadline()].into_iter().flatten().fold(self.next_tick, Moment::min)
    }

    fn keep_time(&mut self, now: Now) {
        let Self { broker, mesh, .. } = self;
        broker.now = now;
        broker.ring_alarms();
        if now.moment >= self.next_tick {
            self.next_tick = now.moment + TICK;
            broker.queues.tick(now);
            mesh.tick(&mut broker.queues, now.moment);
        }
        if now.moment >= self.next_cleanup {
            self.next_cleanup = now.moment + CLEANUP;
            mesh.clean_up(broker);
        }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.mesh.epoch()
    }

    /// Whether the node must stop, because the mesh is linked to another process of its name.
    pub(crate) fn is_duplicate(&self) -> bool {
        self.mesh.is_duplicate()
    }

    /// Asks for all that has been written to be synced. Returns whether it is.
    pub(crate) fn flush(&mut self) -> bool {
        let ledger = &mut self.broker.queues.ledger;
        let ticket = ledger.for_custody();
        ledger.is_done(ticket)
    }
}
