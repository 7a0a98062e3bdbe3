//! How a node works with the other nodes. No I/O happens here.
//!
//! [`Mesh`] owns these parts. Each may use those above it in the table, and none calls one below it.
//!
//! | part | job |
//! |---|---|
//! | `wire` | The frames, and their encoding. |
//! | `peers` | The neighbours, the connections to them, and their output. |
//! | `worklist` | Which targets of a destination need attention. |
//! | `routing` | Every node's record, and the routes and plans that follow from them. |
//! | `fencing` | One process for each node, on the right store. |
//! | `custody` | Lanes, marks and transfers in doubt. |
//! | `credit` | Flow control. |
//! | `forward` | Which message goes to which neighbour next. |
//!
//! This file connects the parts to each other and to the engine's turn. `frames` handles what neighbours send, and
//! `operator` what an operator asks.

mod credit;
mod custody;
mod fencing;
mod forward;
mod frames;
mod operator;
mod peers;
#[cfg(feature = "planted")]
mod planted;
mod routing;
pub(crate) mod wire;
mod worklist;

use std::mem;
use std::sync::Arc;

use self::credit::{Credit, GrantScope};
use self::custody::Custody;
use self::fencing::Fencing;
use self::forward::{Forward, ForwardScope, Outbound};
pub(crate) use self::peers::LinkEffect;
use self::peers::{LinkEntry, Peers};
pub(crate) use self::routing::RemoteAdverts;
use self::routing::Routing;
use self::wire::{AdminMessage, ConnectionId, Control};
use self::worklist::Worklist;
use crate::base::identity::{NodeName, StoreId};
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::demand::{
    Advert, AdvertChanges, AdvertEpoch, Arrival, LocalConsumers, LocalView, Plan, RemoteNode, RemoteView, Route,
};
use crate::message::{Destination, Kind};
use crate::queues::{Claim, Subqueues, Target};
use crate::store::{Recovered, StoreError, SubqueueId};
use crate::topology::Topology;

/// What a neighbour's frame has brought for the rest of the node.
pub(crate) enum Received {
    /// The broker must queue it in this turn, so that it shares a batch with its lane's mark.
    Message(Arrival),
    Adverts(RemoteAdverts),
    /// An operator's request or its answer, and the node that it comes from.
    Admin(NodeName, AdminMessage),
    /// This node's store has turned out to be an older copy, and has been given a new id.
    StoreRenewed,
}

pub(crate) struct Refreshed {
    /// The routes have been computed anew.
    pub(crate) rerouted: bool,
    /// The latest epoch of adverts that the other nodes have now learned, or have had their time to learn.
    pub(crate) announced: Option<AdvertEpoch>,
}

pub(crate) struct Mesh {
    peers: Peers,
    worklist: Worklist,
    routing: Routing,
    fencing: Fencing,
    custody: Custody,
    credit: Credit,
    forward: Forward,
    /// A connection has become usable, so any destination may be able to send.
    resume: bool,
}

/// Connections and configuration.
impl Mesh {
    /// `spare_store` is random: the id that the node takes if its store turns out to be an older copy. Also returns
    /// the adverts of other nodes that the store holds.
    pub(crate) fn recover(
        cx: &mut Context,
        queues: &mut Subqueues,
        spare_store: StoreId,
        recovered: &Recovered,
    ) -> Result<(Self, Vec<RemoteAdverts>), StoreError> {
        let mut peers = Peers::default();
        for link in LinkEntry::declared(cx.topology(), cx.name()) {
            peers.set_link(link);
        }
        let (routing, adverts) = Routing::recover(cx, recovered)?;
        let mesh = Self {
            fencing: Fencing::recover(cx, queues, &peers, spare_store, recovered)?,
            custody: Custody::recover(queues, recovered)?,
            peers,
            worklist: Worklist::default(),
            routing,
            credit: Credit::default(),
            forward: Forward::default(),
            resume: false,
        };
        Ok((mesh, adverts))
    }

    /// Follows a reloaded topology. A link keeps its connection unless it has gone, or is dialled in another way.
    pub(crate) fn reconfigure(&mut self, cx: &mut Context, queues: &mut Subqueues, old: &Topology) {
        let (new, name) = (Arc::clone(cx.topology()), cx.name().clone());
        for peer in Vec::from_iter(self.peers.links().map(|link| link.peer.clone())) {
            let link = new.link_between(&name, &peer);
            let is_same = link.zip(old.link_between(&name, &peer)).is_some_and(|(new, old)| new.is_dialled_like(old));
            if !is_same && let Some(id) = self.peers.connection_to(&peer) {
                self.close(cx, queues, id);
            }
            if link.is_none() {
                self.peers.remove_neighbour(&peer);
            }
        }
        for link in LinkEntry::declared(&new, &name) {
            let is_up = self.peers.connection_to(&link.peer).is_some_and(|id| self.peers.is_open(id));
            if let Some(before) = self.peers.set_link(link.clone()).filter(|before| is_up && *before != link) {
                self.routing.set_link(before, false);
                self.routing.set_link(link, true);
            }
        }
        self.routing.reconfigure(old, &new);
    }

    /// Takes a new connection, which replaces any that the neighbour had.
    pub(crate) fn connect(&mut self, cx: &mut Context, queues: &mut Subqueues, id: ConnectionId, peer: NodeName) {
        let is_reused = self.peers.is_live(id) || self.custody.has_ended(id);
        if is_reused || self.peers.link_to(&peer).is_none() || !self.fencing.may_connect(cx) {
            tracing::debug!("rejected a connection with {peer}");
            return self.peers.reject(id);
        }
        if let Some(old) = self.peers.connection_to(&peer) {
            self.close(cx, queues, old);
        }
        let (seen, known) = (self.fencing.sightings_of(&self.routing, &peer), self.routing.known_versions());
        self.peers.connect(id, peer.clone(), cx.now.monotonic);
        self.custody.connect(id, peer);
        self.credit.connect(id);
        self.peers.send_control(id, Control::Epoch { own: cx.identity.epoch(), seen });
        self.peers.send_control(id, Control::Open { store: cx.identity.store, known, sent: cx.now.monotonic.0 });
    }

    /// Ends a connection for good, if it is live. Whatever still comes from it is ignored.
    pub(crate) fn close(&mut self, cx: &mut Context, queues: &mut Subqueues, id: ConnectionId) {
        if self.peers.is_live(id) {
            self.detach(cx, queues, id);
            self.peers.close(id);
        }
    }

    /// Like [`Self::close`] for a live connection, but its last frames are still sent, to tell the peer why.
    fn refuse(&mut self, cx: &mut Context, queues: &mut Subqueues, id: ConnectionId) {
        self.detach(cx, queues, id);
        self.peers.close_after_sending(id, cx.now.monotonic);
    }

    fn close_all(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        for id in Vec::from_iter(self.peers.connections()) {
            self.close(cx, queues, id);
        }
    }

    /// Takes a live connection out of every part but `peers`.
    fn detach(&mut self, cx: &mut Context, queues: &mut Subqueues, id: ConnectionId) {
        self.routing.set_link(self.peers.link(id).clone(), false);
        self.fencing.close(id);
        self.credit.close(&mut self.worklist, id);
        self.custody.close(cx, queues, id);
        planted!(CloseDropsTopicCopies => planted::drop_topic_copies(cx, queues));
        planted!(ClosePurgesNonPersistent => planted::purge_non_persistent(cx, queues));
        planted!(CloseReordersOutboxes => planted::reorder_transit_queues(cx, queues));
    }

    /// Whether this process must stop, because another one is this node.
    pub(crate) fn is_duplicate(&self) -> bool {
        self.fencing.is_duplicate()
    }
}

/// The steps of a turn.
impl Mesh {
    pub(crate) fn remote_view(&self) -> &impl RemoteView {
        self.routing.table()
    }

    pub(crate) fn remote_view_mut(&mut self) -> &mut impl RemoteView {
        self.routing.table_mut()
    }

    /// Decodes all other nodes' adverts.
    pub(crate) fn remote_adverts(&self) -> Vec<(NodeName, Advert)> {
        self.routing.remote_adverts().collect()
    }

    /// Publishes this node's changed adverts, and brings routes and plans up to date with the events so far.
    pub(crate) fn refresh_routes(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        adverts: AdvertChanges,
    ) -> Refreshed {
        self.routing.publish(cx, &mut self.peers, adverts);
        let rerouted = self.routing.refresh(cx, queues);
        if rerouted {
            self.worklist.invalidate();
            self.custody.retry(cx, &self.peers, &self.routing, &self.fencing);
        }
        self.fencing.poll_start_check(cx);
        if mem::take(&mut self.resume) {
            self.worklist.invalidate();
            cx.wake_all();
        }
        self.credit.wake_congested(cx);
        self.routing.send_confirmations(cx, &mut self.peers);
        Refreshed { rerouted, announced: self.routing.take_announced(cx.now.monotonic) }
    }

    /// Whether the destination's messages must not move yet, because they may turn out to need a flag.
    pub(crate) fn holds(&self, destination: DestinationId) -> bool {
        self.fencing.holds(destination)
    }

    /// Whether neighbours send to the destination.
    pub(crate) fn receives(&self, destination: DestinationId) -> bool {
        self.credit.receives(destination)
    }

    /// Call it before a destination's messages are forwarded, or its credit is granted.
    pub(crate) fn begin_service(&mut self, queues: &Subqueues, destination: DestinationId) {
        let targets = self.credit.receiving_targets(destination).chain(queues[destination].transit_queues.keys());
        self.worklist.begin_service(destination, targets);
    }

    /// Sends the destination's messages in transit toward their targets. With `include_main`, the nodes in `plan`
    /// also get what the `local` consumers have left in the main subqueue.
    pub(crate) fn forward(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        local: &dyn LocalConsumers,
        plan: &Plan,
        include_main: bool,
    ) {
        let scope = ForwardScope::new(cx, local, plan);
        let (forward, mut out) = self.outbound(cx, queues, destination);
        forward.forward(&mut out, &scope, include_main);
    }

    /// The way by which a draining node's `heir` takes over a destination's messages, if it does.
    pub(crate) fn heir_route(&self, heir: &NodeName, name: &Destination) -> Option<Route> {
        self.direct_route(heir, name).filter(|_| matches!(name.kind(), Kind::Queue | Kind::Subscription))
    }

    /// Sends the main subqueue over a [`Self::heir_route`], whatever consumers other nodes have.
    pub(crate) fn forward_to_heir(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        local: &dyn LocalConsumers,
        route: Route,
    ) {
        let heir = Target { node: route.hop.clone(), selector: None };
        let plan = Plan::new(vec![RemoteNode::unselective(heir.node.clone(), route)]);
        let scope = ForwardScope::new(cx, local, &plan);
        let (forward, mut out) = self.outbound(cx, queues, destination);
        forward.forward_to_heir(&mut out, &scope, heir);
    }

    /// The way by which `heir` can take a destination's scheduled jobs now, if it can.
    pub(crate) fn job_route(&self, heir: &NodeName, name: &Destination) -> Option<Route> {
        let is_able = self.routing.table().takes_jobs(heir) && self.custody.usable(&self.peers, heir).is_some();
        self.direct_route(heir, name).filter(|_| is_able)
    }

    /// Sends the jobs that the broker has `staged` for a [`Self::job_route`].
    pub(crate) fn forward_jobs(&mut self, cx: &mut Context, queues: &mut Subqueues, staged: SubqueueId, heir: &Target) {
        let destination = queues[staged].destination;
        let (_, mut out) = self.outbound(cx, queues, destination);
        Forward::forward_jobs(&mut out, staged, heir);
    }

    /// The route over the link to a neighbour, if that link lets the destination's messages go there.
    fn direct_route(&self, peer: &NodeName, name: &Destination) -> Option<Route> {
        let link = self.peers.link_to(peer).filter(|link| link.sends && link.filter.allows(name))?;
        let (message_size, filters) = (self.routing.table().message_size(peer)?, vec![Arc::new(link.filter.clone())]);
        Some(Route { hop: peer.clone(), cost: link.cost.into(), message_size, filters })
    }

    fn outbound<'a>(
        &'a mut self,
        cx: &'a mut Context,
        queues: &'a mut Subqueues,
        destination: DestinationId,
    ) -> (&'a mut Forward, Outbound<'a>) {
        let Self { peers, worklist, routing, custody, credit, forward, .. } = self;
        (forward, Outbound { destination, cx, queues, peers, table: routing.table_mut(), custody, credit, worklist })
    }

    /// Grants credit to the neighbours that send to the destination. Call it once its messages have moved.
    pub(crate) fn grant_credit(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        local: &mut dyn LocalView,
        plan: &Plan,
    ) {
        let Self { peers, worklist, custody, credit, .. } = self;
        credit.grant(cx, queues, GrantScope { destination, plan, local, custody, peers, worklist });
    }

    pub(crate) fn end_service(&mut self, destination: DestinationId) {
        self.worklist.end_service(destination);
    }

    /// Ends a turn: writes what custody needs, and hands over the frames that no longer wait for a batch.
    pub(crate) fn flush(&mut self, cx: &mut Context, queues: &Subqueues, effect: impl FnMut(LinkEffect)) {
        self.credit.flush(cx, queues, &mut self.peers);
        self.custody.flush(cx, &mut self.peers, &self.routing);
        self.fencing.report_progress(cx, &mut self.peers);
        self.peers.flush(cx.now.monotonic, effect);
    }

    pub(crate) fn deadline(&self) -> Option<Monotonic> {
        self.routing.deadline().into_iter().chain(self.fencing.deadline()).min()
    }

    /// Checks the timeouts that need no precision.
    pub(crate) fn tick(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        let now = cx.now.monotonic;
        self.worklist.invalidate();
        planted!(TickClosesLinks if now.0 % 20_000 >= 19_500 => self.close_all(cx, queues));
        self.routing.tick(now);
        self.fencing.tick();
        self.peers.ping(now, |id| self.credit.has_incoming(id));
        self.custody.retry(cx, &self.peers, &self.routing, &self.fencing);
        for (id, state) in queues.destinations() {
            if !state.transit_queues.is_empty() || self.credit.receives(id) {
                cx.wake(id);
            }
        }
    }

    /// Whether the mesh needs the destination to stay open.
    pub(crate) fn uses(&self, destination: DestinationId) -> bool {
        self.credit.uses(destination)
    }

    /// Drops what the parts keep for a destination that has been closed.
    pub(crate) fn forget_destination(&mut self, destination: DestinationId) {
        self.worklist.forget(destination);
        self.routing.forget_destination(destination);
        self.custody.forget_destination(destination);
        self.credit.forget_destination(destination);
        self.forward.forget_destination(destination);
    }
}

/// Invariants.
impl Mesh {
    /// The claims of all bound transfers, those in doubt included.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.custody.claims()
    }

    /// Panics unless the parts' counters match a recount.
    pub(crate) fn check(&self, queues: &Subqueues) {
        self.custody.check(&self.peers);
        self.credit.check(&self.peers, queues);
        assert!(self.worklist.destinations().all(|id| queues.is_open(id)), "a closed destination is on the worklist");
    }

    /// Whether nothing is left of any broken connection.
    #[cfg(test)]
    pub(crate) fn is_settled(&self) -> bool {
        self.custody.is_settled()
    }
}
