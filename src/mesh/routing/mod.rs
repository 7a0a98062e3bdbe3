//! Link-state routing. Floods each node's record through the mesh, keeps the routing table in step with the records,
//! relays messages for other nodes, and learns when a new subscription is known everywhere.

mod graph;
mod link_state;
mod table;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::Bytes;

pub(super) use self::link_state::LinkStateEntry;
use self::link_state::{Change, LinkStateDb, Merge};
pub(super) use self::table::{LAPSE, RoutingTable};
use super::peers::{LinkEntry, Peers};
use super::wire::{ConnectionId, Control, RecordVersion, Routed, Update};
use crate::base::encoding;
use crate::base::identity::{Epoch, NodeName, StoreId};
use crate::base::printable::Printable;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, AdvertChanges, AdvertEpoch};
use crate::queues::Subqueues;
use crate::store::{BatchId, Recovered, StoreError};
use crate::topology::Topology;

/// The longest that a subscriber waits for other nodes to learn of it.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Topology files differ for a while whenever nodes are reloaded one by one, so the warning waits this long.
const MISMATCH_GRACE: Duration = Duration::from_secs(5);

/// The first byte of a [`Routed`] message. One with another, or of an unknown kind, is ignored.
const ROUTED_FORMAT: u8 = 1;

/// How another node's adverts have changed. The engine passes it on to the broker.
pub(crate) struct RemoteAdverts {
    pub(crate) node: NodeName,
    /// Each advert with whether it holds now. Those that have ended come first.
    pub(crate) changes: Vec<(Advert, bool)>,
    /// The node runs on another store than before, so the adverts that have ended are lost, and were not deleted.
    pub(crate) store_replaced: bool,
    /// An operator has said that the node is gone for good.
    pub(crate) forgotten: bool,
}

/// What an update turned out to be.
pub(super) enum Merged {
    /// A new version of another node's record. The caller acts on the `author`, if the update names one, and then
    /// calls [`Routing::flood`].
    New {
        adverts: RemoteAdverts,
        author: Option<Epoch>,
    },
    /// A record in this node's name that another process wrote. With `supersedes_ours`, it answers one of this run.
    OwnName {
        author: Epoch,
        supersedes_ours: bool,
    },
    Nothing,
}

/// A version of this node's record that a subscriber waits on.
struct Announcement {
    version: u64,
    deadline: Monotonic,
    epoch: AdvertEpoch,
}

pub(super) struct Routing {
    records: LinkStateDb,
    table: RoutingTable,
    announcements: VecDeque<Announcement>,
    /// The latest version of this node's record that each other node has confirmed.
    confirmed: BTreeMap<NodeName, u64>,
    /// The versions of other nodes' records that this node has yet to confirm.
    to_confirm: BTreeMap<NodeName, RecordVersion>,
    /// The batch that stores the latest lasting adverts of other nodes.
    adverts_stored: BatchId,
    /// The nodes whose topology files differ from this node's, and when to warn of that.
    topology_mismatch: Vec<NodeName>,
    mismatch_warning: Option<Monotonic>,
}

impl Routing {
    /// Also returns the lasting adverts of other nodes that the store holds.
    pub(super) fn recover(cx: &Context, recovered: &Recovered) -> Result<(Self, Vec<RemoteAdverts>), StoreError> {
        let topology = cx.topology();
        let mut records = LinkStateDb::new(cx.identity.clone(), cx.limits().message_size);
        records.set(&LinkStateEntry::Topology(topology.digest), true);
        records.set(&LinkStateEntry::ReportsRequests, true);
        records.set(&LinkStateEntry::TakesJobs, true);
        let stored = records.recover(recovered)?;
        let mut routing = Self {
            records,
            table: RoutingTable::new(cx.name(), topology),
            announcements: VecDeque::new(),
            confirmed: BTreeMap::new(),
            to_confirm: BTreeMap::new(),
            adverts_stored: BatchId::default(),
            topology_mismatch: Vec::new(),
            mismatch_warning: None,
        };
        let adverts = stored.into_iter().map(|(node, change)| routing.learn(node, change)).collect();
        Ok((routing, adverts))
    }

    pub(super) fn table(&self) -> &RoutingTable {
        &self.table
    }

    /// Queries that cache their results need this.
    pub(super) fn table_mut(&mut self) -> &mut RoutingTable {
        &mut self.table
    }

    pub(super) fn reconfigure(&mut self, old: &Topology, new: &Topology) {
        if old.digest != new.digest {
            self.records.set(&LinkStateEntry::Topology(old.digest), false);
            self.records.set(&LinkStateEntry::Topology(new.digest), true);
        }
        self.table.declare(new);
    }

    /// Adds a link to this node's record, or takes it out.
    pub(super) fn set_link(&mut self, link: LinkEntry, is_up: bool) {
        self.records.set(&LinkStateEntry::Link(link), is_up);
    }

    pub(super) fn replace_store(&mut self, store: StoreId) {
        self.records.replace_store(store);
    }

    /// The process that wrote a node's record.
    pub(super) fn author_of(&self, node: &NodeName) -> Option<Epoch> {
        self.records.epoch_of(node)
    }

    pub(super) fn remote_adverts(&self) -> impl Iterator<Item = (NodeName, Advert)> {
        self.records.remote_adverts()
    }

    /// The version of each record that this node has.
    pub(super) fn known_versions(&self) -> Vec<(NodeName, RecordVersion)> {
        self.records.known()
    }

    /// Answers a neighbour's `Open`, which lists the versions that it has, with the records that it lacks.
    pub(super) fn reconcile(
        &self,
        cx: &Context,
        peers: &mut Peers,
        id: ConnectionId,
        known: Vec<(NodeName, RecordVersion)>,
    ) {
        // What an earlier run left in this node's name shows whether its store has been rolled back.
        if known.iter().any(|(node, version)| node == cx.name() && version.run != cx.identity.run) {
            peers.send_control(id, Control::Fetch(cx.name().clone()));
        }
        for update in self.records.updates_for(known) {
            peers.send_control(id, Control::Update(update));
        }
    }

    pub(super) fn handle_fetch(&self, peers: &mut Peers, id: ConnectionId, node: &NodeName) {
        if let Some(record) = self.records.whole(node) {
            peers.send_control(id, Control::Update(record));
        }
    }

    /// An update that empties the record of a node that is gone for good. Should the node return, it supersedes that.
    pub(super) fn tombstone(&self, node: &NodeName) -> Update {
        self.records.tombstone(node)
    }

    /// Takes in an update, from a neighbour or from an operator of this node.
    pub(super) fn merge(
        &mut self,
        cx: &mut Context,
        peers: &mut Peers,
        from: Option<ConnectionId>,
        update: &Update,
    ) -> Merged {
        match self.records.merge(update) {
            Merge::Applied(change) => {
                let (added, removed) = (change.added.len(), change.removed.len());
                tracing::debug!(
                    "the record of {} has gained {added} entries and lost {removed}",
                    Printable(&update.node)
                );
                if change.store(&update.node, &mut cx.writes) {
                    self.adverts_stored = cx.writes.sync_barrier();
                }
                if update.confirm {
                    self.to_confirm.insert(update.node.clone(), update.version);
                }
                let author = change.added.iter().find_map(|entry| entry.epoch(update.version));
                Merged::New { adverts: self.learn(update.node.clone(), change), author }
            }
            Merge::OtherProcess => {
                let entries = || LinkStateEntry::all_in(update);
                let supersedes_ours = entries().any(|entry| entry == LinkStateEntry::Supersedes(cx.identity.run));
                let author = entries().find_map(|entry| entry.epoch(update.version));
                author.map_or(Merged::Nothing, |author| Merged::OwnName { author, supersedes_ours })
            }
            Merge::Gap => {
                if let Some(from) = from {
                    peers.send_control(from, Control::Fetch(update.node.clone()));
                }
                Merged::Nothing
            }
            Merge::Known => Merged::Nothing,
        }
    }

    fn learn(&mut self, node: NodeName, change: Change) -> RemoteAdverts {
        let changes = change.adverts().map(|(advert, holds)| (advert.clone(), holds)).collect();
        let forgotten = change.added.contains(&LinkStateEntry::Forgotten);
        self.table.learn(&node, change);
        RemoteAdverts { node, changes, store_replaced: false, forgotten }
    }

    /// Passes an update on to every neighbour but the one that it came `from`.
    pub(super) fn flood(peers: &mut Peers, from: Option<ConnectionId>, update: &Update) {
        peers.broadcast(from, || Control::Update(update.clone()));
    }

    /// Floods a new version of this node's record, if anything in it has changed.
    pub(super) fn publish(&mut self, cx: &Context, peers: &mut Peers, adverts: AdvertChanges) {
        for (advert, holds) in adverts.changes {
            self.records.set(&LinkStateEntry::Advert(advert), holds);
        }
        let now = cx.now.monotonic;
        let Some((update, change)) = self.records.publish(adverts.epoch.is_some(), now) else { return };
        if let Some(epoch) = adverts.epoch {
            let (version, deadline) = (update.version.number, now + ANNOUNCEMENT_TIMEOUT);
            self.announcements.push_back(Announcement { version, deadline, epoch });
        }
        self.table.learn(&update.node, change);
        Self::flood(peers, None, &update);
    }

    /// Brings the table up to date with the records. Returns whether the routes have been computed anew.
    pub(super) fn refresh(&mut self, cx: &mut Context, queues: &mut Subqueues) -> bool {
        self.table.refresh(cx, queues)
    }

    /// Tells other nodes that their demand is in force here, and stored. So call it only after [`Self::refresh`].
    pub(super) fn send_confirmations(&mut self, cx: &Context, peers: &mut Peers) {
        if cx.writes.is_done(self.adverts_stored) {
            for (node, version) in mem::take(&mut self.to_confirm) {
                self.send(cx, peers, node, &Routed::Seen(version));
            }
        }
    }

    pub(super) fn handle_confirmation(&mut self, cx: &Context, from: NodeName, version: RecordVersion) {
        if version.run == cx.identity.run {
            let confirmed = self.confirmed.entry(from).or_default();
            *confirmed = version.number.max(*confirmed);
        }
    }

    /// The latest announcement that every node within reach has confirmed, or that has timed out, since the last call.
    pub(super) fn take_announced(&mut self, now: Monotonic) -> Option<AdvertEpoch> {
        let is_over = |announcement: &mut Announcement| {
            let has_confirmed = |node| self.confirmed.get(node).is_some_and(|it| *it >= announcement.version);
            now >= announcement.deadline || self.table.reachable().keys().all(has_confirmed)
        };
        std::iter::from_fn(|| self.announcements.pop_front_if(is_over)).last().map(|announcement| announcement.epoch)
    }

    pub(super) fn deadline(&self) -> Option<Monotonic> {
        self.announcements.front().map(|announcement| announcement.deadline)
    }

    pub(super) fn tick(&mut self, now: Monotonic) {
        self.table.tick(now);
        if !self.table.mismatched_nodes().eq(&self.topology_mismatch) {
            self.topology_mismatch = self.table.mismatched_nodes().cloned().collect();
            self.mismatch_warning = Some(now + MISMATCH_GRACE);
        }
        if self.mismatch_warning.take_if(|due| *due <= now).is_some() && !self.topology_mismatch.is_empty() {
            let nodes: Vec<_> = self.topology_mismatch.iter().map(NodeName::as_str).collect();
            tracing::warn!("this node's topology file differs from that of {}", nodes.join(", "));
        }
    }

    pub(super) fn forget_node(&mut self, node: &NodeName) {
        self.confirmed.remove(node);
    }

    pub(super) fn forget_destination(&mut self, destination: DestinationId) {
        self.table.forget(destination);
    }

    /// The connection over which control traffic for `node` leaves.
    pub(super) fn connection_toward(&self, peers: &Peers, node: &NodeName) -> Option<ConnectionId> {
        // The route comes first: if it avoids the direct link, the other end of that may be down already.
        let routed = self.table.reachable().get(node).and_then(|route| peers.connection_to(&route.hop));
        routed.or_else(|| peers.connection_to(node))
    }

    /// Sends a message to any node. It is dropped if that is out of reach.
    pub(super) fn send(&self, cx: &Context, peers: &mut Peers, to: NodeName, message: &Routed) {
        let hops_left = u16::try_from(self.table.node_count()).unwrap_or(u16::MAX);
        self.relay(peers, cx.name().clone(), to, hops_left, encoding::tagged(ROUTED_FORMAT, message));
    }

    /// Like [`Self::send`], but uses the link to `to` if that is up, whatever the route.
    pub(super) fn send_direct(&self, cx: &Context, peers: &mut Peers, to: NodeName, message: &Routed) {
        let Some(id) = peers.connection_to(&to) else { return self.send(cx, peers, to, message) };
        let payload = encoding::tagged(ROUTED_FORMAT, message);
        peers.send_control(id, Control::Relay { from: cx.name().clone(), to, hops_left: 0, payload });
    }

    pub(super) fn relay(&self, peers: &mut Peers, from: NodeName, to: NodeName, hops_left: u16, payload: Bytes) {
        if let Some((id, hops_left)) = self.connection_toward(peers, &to).zip(hops_left.checked_sub(1)) {
            peers.send_control(id, Control::Relay { from, to, hops_left, payload });
        }
    }

    /// `None` if the message is of a later version.
    pub(super) fn decode(payload: &[u8]) -> Option<Routed> {
        postcard::from_bytes(payload.strip_prefix(&[ROUTED_FORMAT])?).ok()
    }
}
