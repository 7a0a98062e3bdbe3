//! The state of a node, with one owner: it takes events and the time, and gives back effects. No I/O happens here.
//!
//! Work goes in turns. Any number of events are applied, and then [`Engine::end_turn`] moves messages and
//! collects what that calls for. The writes of one turn go to the store in one atomic batch.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use crate::broker::Broker;
use crate::broker::api::{Command, Output, SessionId};
use crate::identity::{Identity, NodeName, StoreId};
use crate::ledger::{self, Batch, Ledger, Table};
use crate::mesh::wire::{ConnectionId, Frame};
use crate::mesh::{LinkEffect, Mesh};
use crate::queues::Queues;
use crate::security::{Principal, Realm};
use crate::status::{Status, UsageStatus};
use crate::store::{Health, Loaded, QueueId, Recovered, StoreError, transfer};
use crate::time::{Moment, Now};
use crate::topology::{StoreSettings, SyncPolicy, Topology};

/// How often timeouts that need no precision are checked.
const TICK: Duration = Duration::from_millis(500);
/// How often destinations that nothing uses are forgotten.
const CLEANUP: Duration = Duration::from_secs(1);
/// The destinations that one turn looks at, before new events are heard.
const LOOKS_PER_TURN: usize = 1024;

pub(crate) enum Event {
    SessionBegan(SessionId),
    LoggedIn(SessionId, Arc<Principal>),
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
}

pub(crate) enum Effect {
    Client(SessionId, Vec<Output>),
    Link(LinkEffect),
    /// At most one is outstanding: answer it with [`Event::Stored`].
    Store(Batch),
}

/// The random numbers that a start needs.
pub(crate) struct Entropy {
    pub(crate) store: [u8; 16],
    pub(crate) run: u64,
}

pub(crate) struct Engine {
    name: NodeName,
    broker: Broker,
    mesh: Mesh,
    next_tick: Moment,
    next_cleanup: Moment,
}

impl Engine {
    /// The first batch holds the node's identity. It must be stored before the node meets anyone.
    pub(crate) fn recover(
        topology: &Topology,
        name: &NodeName,
        recovered: &Recovered,
        entropy: &Entropy,
    ) -> Result<Self, StoreError> {
        let settings = &topology.nodes[name];
        let mut limits = settings.limits;
        let mut ledger = Ledger::new(match settings.store {
            StoreSettings::Journal { sync, .. } => sync,
            StoreSettings::Sql(_) => SyncPolicy::Always,
            StoreSettings::Memory => {
                limits.store = limits.store.min(limits.memory);
                SyncPolicy::Always
            }
        });
        if let StoreSettings::Journal { options, .. } = &settings.store {
            ledger.max_gathered_bytes = options.write_batch;
        }
        transfer::check_whole(recovered)?;
        let known = ledger::recover::<(), (StoreId, u64)>(&recovered.records, Table::Identity)?.pop();
        let (store, boots) = known.map_or((StoreId::from_random(entropy.store), 0), |((), known)| known);
        let identity = Identity { name: name.clone(), store, boot: boots + 1, run: entropy.run };
        ledger.put(Table::Identity, &(), &(store, identity.boot));
        ledger.for_custody();

        let mut queues = Queues::new(ledger, limits, topology.is_linked(name), topology.policies.clone());
        queues.recover(recovered)?;
        let mut broker = Broker::recover(&identity, queues, &topology.policies, recovered)?;
        let mesh = Mesh::new(identity, topology, recovered, &mut broker)?;
        Ok(Self {
            name: name.clone(),
            broker,
            mesh,
            next_tick: Moment::default(),
            next_cleanup: Moment::default() + CLEANUP,
        })
    }

    pub(crate) fn apply(&mut self, event: Event, now: Now) {
        let Self { broker, mesh, .. } = self;
        broker.now = now;
        match event {
            Event::SessionBegan(session) => broker.begin_session(session),
            Event::LoggedIn(session, principal) => broker.admit(session, principal),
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
        }
    }

    /// Returns when the next turn is due if no event comes, which may be now.
    pub(crate) fn end_turn(&mut self, now: Now, mut effect: impl FnMut(Effect)) -> Moment {
        self.keep_time(now);
        let Self { broker, mesh, .. } = self;
        mesh.catch_up(broker, now.moment);
        broker.prepare(mesh.elsewhere());
        for _ in 0..broker.queues.touched_count().min(LOOKS_PER_TURN) {
            let Some(destination) = broker.queues.pop_touched() else { break };
            mesh.look_at(destination, broker, now);
        }
        broker.bury_dead();

        mesh.release_effects(&mut broker.queues, |link| effect(Effect::Link(link)));
        broker.release_outputs(|session, outputs| effect(Effect::Client(session, outputs)));
        let batch = broker.queues.ledger.take_batch(now.moment);
        let cut = batch.is_some();
        batch.into_iter().for_each(|batch| effect(Effect::Store(batch)));

        // Cutting a batch ends the congestion that producers may be waiting out.
        if broker.has_work() || (cut && broker.has_parked()) {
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

    /// Asks for all that has been written to be synced. Returns whether it is.
    pub(crate) fn flush(&mut self) -> bool {
        let ledger = &mut self.broker.queues.ledger;
        let ticket = ledger.for_custody();
        ledger.is_done(ticket)
    }

    pub(crate) fn status(&self) -> Status {
        let usage = self.broker.queues.usage();
        Status {
            node: self.name.to_string(),
            nodes: self.mesh.node_status(),
            links: self.mesh.link_status(),
            destinations: self.broker.destination_status(),
            usage: UsageStatus { memory: usage.memory(), store: usage.stored },
            ignored_acks: self.broker.ignored_acks,
            dropped: self.broker.dropped,
            certificates: Vec::new(),
            resends: self.broker.resends_dropped(),
        }
    }
}
