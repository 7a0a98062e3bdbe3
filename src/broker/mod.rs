//! Producers and consumers on one node, with JMS's semantics and in no protocol's terms. No I/O happens here.
//!
//! The broker's state lies in parts, each with private fields. A part may use those listed before it. It never calls a
//! later one: it returns a value, which [`Broker`] passes on.
//!
//! | part | owns |
//! |---|---|
//! | `advisories` | the advisories that wait for the end of the turn |
//! | `clients` | logins, ids, declared producers, and each client's output |
//! | `destinations` | temporary destinations, durable subscriptions, virtual topics' queues, drains, and the node's adverts |
//! | `bridges` | the bridges to ActiveMQ brokers, and their adverts |
//! | `dispatcher` | consumers, their bindings to destinations, and unacknowledged deliveries |
//! | `transactions` | open transactions and XA branches |
//! | `ingress` | the sends and commits that wait for room |
//! | `jobs` | the scheduled jobs that are due but blocked |
//! | `cleanup` | deletions, and the timeouts of unused destinations |
//!
//! [`Broker`] has no state of its own. Its methods take an event through the parts: `commands` for a client's command,
//! `publishing` for a message, `review` for other nodes' adverts and the passing of time, and `admin` for an operator's
//! request.

mod access;
mod admin;
mod advisories;
pub(crate) mod api;
mod bridges;
mod cleanup;
mod clients;
mod commands;
mod counts;
mod dead_letters;
mod dedup;
mod destinations;
mod dispatcher;
mod fanout;
mod ingress;
mod jobs;
mod needs;
mod publishing;
mod quotas;
mod reports;
mod review;
mod scan;
mod schedule;
mod transactions;

use std::collections::BTreeSet;

use smol_str::SmolStr;

use self::advisories::Advisories;
use self::api::{ClientKey, Output};
use self::bridges::Bridges;
use self::cleanup::Cleanup;
use self::clients::Clients;
use self::destinations::Destinations;
use self::dispatcher::Dispatcher;
use self::ingress::Ingress;
use self::jobs::Jobs;
use self::needs::Room;
use self::quotas::ClientQuotas;
pub(crate) use self::reports::First;
use self::reports::Reports;
pub(crate) use self::scan::{FarSite, RunningScan};
pub(crate) use self::transactions::prepared_branches;
use self::transactions::{Transaction, Transactions};
use crate::base::identity::NodeName;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, AdvertChanges, AdvertEpoch, LocalConsumers, LocalDemand, LocalView, RemoteView};
use crate::message::{Destination, Kind, Pattern};
use crate::queues::{Claim, Subqueues};
use crate::selector::Selector;
use crate::store::{Recovered, StoreError};
use crate::topology::Topology;

pub(crate) struct Broker {
    advisories: Advisories,
    clients: Clients,
    destinations: Destinations,
    bridges: Bridges,
    dispatcher: Dispatcher,
    transactions: Transactions,
    ingress: Ingress,
    jobs: Jobs,
    cleanup: Cleanup,
}

impl Broker {
    pub(crate) fn recover(cx: &mut Context, queues: &mut Subqueues, recovered: &Recovered) -> Result<Self, StoreError> {
        let mut dispatcher = Dispatcher::recover(cx, recovered)?;
        let mut destinations = Destinations::recover(cx, queues, recovered)?;
        let mut broker = Self {
            advisories: Advisories::default(),
            clients: Clients::default(),
            bridges: Bridges::recover(destinations.adverts_mut(), recovered)?,
            destinations,
            transactions: Transactions::recover(queues, &mut dispatcher, recovered)?,
            dispatcher,
            ingress: Ingress::recover(cx, recovered)?,
            jobs: Jobs::default(),
            cleanup: Cleanup::default(),
        };
        broker.apply_topology(cx, queues);
        Ok(broker)
    }

    /// Call once the context and the subqueues have the new topology.
    pub(crate) fn reconfigure(&mut self, cx: &mut Context, queues: &mut Subqueues, old: &Topology) {
        for bridge in self.bridges.outdated(cx, old) {
            self.close_at_once(cx, queues, bridge);
        }
        self.destinations.review_all_durables_later();
        self.apply_topology(cx, queues);
        self.dispatcher.reconfigure(cx);
        self.ingress.reconfigure(cx);
        self.reroute(cx, queues);
    }

    /// Opens the destinations that the topology declares.
    fn apply_topology(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        for name in cx.policies().declared().filter_map(Pattern::exact).collect::<Vec<_>>() {
            let destination = self.open(cx, queues, &name);
            if name.kind() == Kind::Queue {
                queues.main(destination);
            }
        }
        self.destinations.apply_topology(cx);
    }

    fn quotas(&self, cx: &Context) -> ClientQuotas {
        let weight = self.dispatcher.weight() + self.clients.producers().weight();
        ClientQuotas { limits: cx.limits().clients, weight, bindings: self.dispatcher.binding_count() }
    }

    pub(crate) fn reports(&self) -> Reports<'_> {
        let Self { clients, destinations, bridges, dispatcher, transactions, ingress, .. } = self;
        Reports { clients, destinations, bridges, dispatcher, transactions, ingress }
    }

    pub(crate) fn fire_timers(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        self.dispatcher.fire_timers(cx, queues, &mut self.clients);
        self.ingress.fire_timers(cx.now.monotonic);
    }

    /// Acts on what the turn's events have left to do. Call before the turn's destinations are serviced.
    pub(crate) fn prepare(&mut self, cx: &mut Context, queues: &mut Subqueues, remote: &mut impl RemoteView) {
        self.clients.finish_learning();
        self.review_drains(cx, queues);
        self.review_durables(cx, queues);
        self.confirm_deletions(cx, queues);
        self.use_freed_room(cx, queues, None, remote);
        self.publish_advisories(cx, queues, remote);
        self.dispatcher.wake_bindings(cx, queues);
    }

    /// Hands over the outputs that no longer wait for anything.
    pub(crate) fn release_outputs(&mut self, cx: &Context, send: impl FnMut(ClientKey, Vec<Output>)) {
        self.clients.release_outputs(cx, send);
    }

    /// Whether the broker needs another turn at once.
    pub(crate) fn has_work(&self, cx: &Context, queues: &Subqueues) -> bool {
        self.destinations.adverts().has_changes()
            || self.advisories.has_pending()
            || self.dispatcher.has_work()
            || self.cleanup.has_work(queues)
            || self.ingress.has_work(Room::new(cx, queues, &self.destinations))
    }

    pub(crate) fn deadline(&self) -> Option<Monotonic> {
        self.dispatcher.deadline().into_iter().chain(self.ingress.deadline()).min()
    }

    pub(crate) fn take_advert_changes(&mut self, cx: &Context) -> AdvertChanges {
        let changes = self.destinations.adverts_mut().take_changes();
        for (advert, holds) in &changes.changes {
            self.bridges.note_change(cx.name(), advert, *holds);
        }
        changes
    }

    pub(crate) fn bridges_need_all_adverts(&self, rerouted: bool) -> bool {
        self.bridges.needs_all_adverts(rerouted)
    }

    /// Call once the routes are up to date, with all `remote_adverts` if the bridges need them.
    pub(crate) fn inform_bridges(
        &mut self,
        cx: &Context,
        remote_adverts: Option<Vec<(NodeName, Advert)>>,
        remote: &mut impl RemoteView,
    ) {
        let own = self.destinations.adverts().iter().map(|advert| (cx.name().clone(), advert.clone()));
        self.bridges.inform(cx, &mut self.clients, remote_adverts.map(|others| own.chain(others)), remote);
    }

    pub(crate) fn note_bridge_failure(&mut self, name: SmolStr, cause: String) {
        self.bridges.note_failure(name, cause);
    }

    /// The other nodes know this node's adverts up to `epoch`, or have had time enough to learn them.
    pub(crate) fn announced(&mut self, epoch: AdvertEpoch) {
        self.clients.set_announced(epoch);
    }

    pub(crate) fn consumers(&mut self, destination: DestinationId) -> &dyn LocalConsumers {
        self.dispatcher.local_consumers(destination)
    }

    /// Every claim that the broker holds, for the engine's recount.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim> {
        let transactions = self.transactions.all().chain(self.ingress.commits());
        self.dispatcher.claims().chain(transactions.flat_map(Transaction::claims))
    }

    /// The memory that the broker has charged to the node for transactions.
    pub(crate) fn staged_bytes(&self) -> u64 {
        self.transactions.staged_bytes()
    }

    /// Recounts what the parts keep totals of, and panics on a difference.
    pub(crate) fn check(&self, queues: &Subqueues) {
        self.clients.check();
        self.destinations.check(self.dispatcher.adverts().chain(self.bridges.adverts()));
        self.bridges.check(&self.clients);
        self.dispatcher.check(queues, &self.clients);
        self.transactions.check(&self.clients, &self.dispatcher, self.ingress.commits());
        self.ingress.check();
        self.jobs.check(queues);
        self.cleanup.check(queues);
    }
}

impl LocalView for Broker {
    /// Finds a destination, or opens it and attaches the consumers that match it.
    fn open(&mut self, cx: &mut Context, queues: &mut Subqueues, name: &Destination) -> DestinationId {
        let (destination, opened) = destinations::open(cx, queues, name);
        self.attach_opened(cx, queues, opened);
        destination
    }

    fn is_draining(&self) -> bool {
        self.destinations.drains().is_draining()
    }

    fn is_heir_of(&self, node: &NodeName) -> bool {
        self.destinations.drains().is_heir_of(node)
    }

    fn demand(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        selector: Option<&Selector>,
    ) -> LocalDemand {
        self.dispatcher.demand(cx, queues, &self.destinations, destination, selector)
    }

    fn take_changed_selectors(&mut self, destination: DestinationId) -> BTreeSet<Selector> {
        self.dispatcher.take_changed_selectors(destination)
    }

    fn room(&self, cx: &Context, queues: &Subqueues, destination: DestinationId) -> u64 {
        self.destinations.room(cx, queues, destination)
    }
}
