//! Takes other nodes' adverts, and the passing of time, through the parts: durable subscriptions, drains and clean-up.

use super::advisories::Advisory;
use super::api::Error;
use super::{Broker, fanout, jobs};
use crate::base::identity::NodeName;
use crate::context::{Context, DestinationId};
use crate::demand::{Advert, DurableKey, RemoteView};
use crate::message::{Destination, Pattern};
use crate::queues::{Subqueues, Target};
use crate::store::SubqueueId;

/// Other nodes' adverts.
impl Broker {
    /// Notes that `node` has begun or ceased to make an advert. [`Self::prepare`] acts on it.
    pub(crate) fn learn(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        node: &NodeName,
        advert: &Advert,
        holds: bool,
    ) {
        self.clients.learn(advert, holds);
        self.bridges.learn(cx, self.destinations.adverts_mut(), node, advert, holds);
        self.destinations.learn(cx, &mut self.advisories, node, advert, holds);
        self.reroute_if_changed(cx, queues);
    }

    /// [`Self::learn`] for an advert that has vanished because `home` runs on another store.
    pub(crate) fn learn_of_loss(&mut self, cx: &mut Context, queues: &mut Subqueues, home: &NodeName, advert: &Advert) {
        if !self.destinations.hold_missing(cx, home, advert) {
            return self.learn(cx, queues, home, advert, false);
        }
        // This node now advertises it as missing, so the bridges go on asking for its messages.
        self.bridges.note_change(home, advert, false);
    }

    /// Call when an operator has said that `home` is gone for good.
    pub(crate) fn forget_node(&mut self, cx: &mut Context, queues: &mut Subqueues, home: &NodeName) {
        self.destinations.inherit_adopted(cx, home);
        self.destinations.forget_missing(cx, home);
        self.reroute_if_changed(cx, queues);
    }

    /// How many durable subscriptions `node`, which may be this one, has lost with its store and not yet taken up again.
    pub(crate) fn missing_subscriptions(&self, cx: &Context, node: &NodeName) -> u64 {
        self.destinations.missing_subscriptions(cx, node) as u64
    }

    /// Call when this node's store turns out to be an older copy.
    pub(crate) fn doubt_store(&mut self, cx: &mut Context) {
        self.destinations.doubt_store(cx);
    }

    fn reroute_if_changed(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        if self.destinations.take_route_change() {
            self.reroute(cx, queues);
        }
    }

    /// Acts on what other nodes have said of durable subscriptions since the last call.
    pub(super) fn review_durables(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        let opened = self.destinations.recreate_missing(cx, queues);
        self.attach_opened(cx, queues, opened);
        for key in self.destinations.take_changed_durables() {
            self.review_durable(cx, queues, &key);
        }
        self.destinations.flag_contested_copies(cx, queues);
    }

    pub(super) fn review_durable(&mut self, cx: &mut Context, queues: &mut Subqueues, key: &DurableKey) {
        let Some(ended) = self.destinations.review_durable(cx, queues, key) else { return };
        if let Some(subscriber) = ended.subscriber {
            self.end_consumer(cx, queues, subscriber, Error::DurableGone(key.name.clone()));
        }
        self.destinations.remove_ended(cx, queues, ended);
    }
}

/// Drains.
impl Broker {
    pub(crate) fn is_draining(&self) -> bool {
        self.destinations.drains().is_draining()
    }

    /// This node's heir, once it has been advertised.
    pub(crate) fn heir(&self) -> Option<&NodeName> {
        self.destinations.drains().heir()
    }

    /// This node's heir, once that has said that it takes over.
    pub(crate) fn confirmed_heir(&self, cx: &Context) -> Option<&NodeName> {
        self.heir().filter(|_| self.destinations.drains().is_adopted(cx.name()))
    }

    /// The topic pattern of a durable subscription on this node whose backlog the links would not carry to `heir`.
    pub(crate) fn barred_subscription<'a>(&'a self, cx: &'a Context, heir: &NodeName) -> Option<&'a Pattern> {
        self.destinations.durables().barred(cx, cx.name(), heir)
    }

    /// Takes the next steps of this node's drain, and of the drains that it is the heir of.
    pub(super) fn review_drains(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        if let Some(deadline) = self.destinations.drains().closing_deadline() {
            let is_settled = |client| self.transactions.open_count(client) == 0 && !self.dispatcher.has_unacked(client);
            let open = self.clients.iter().filter(|(_, state)| state.is_open()).map(|(client, _)| client);
            let (ready, busy): (Vec<_>, Vec<_>) = open.partition(|&it| cx.now.monotonic >= deadline || is_settled(it));
            for client in ready {
                self.disconnect(cx, queues, client);
            }
            if busy.is_empty() {
                self.destinations.advertise_heir(cx);
            }
        }
        let opened = self.destinations.review_adoptions(cx, queues);
        self.attach_opened(cx, queues, opened);
    }

    /// Returns the subqueue of the jobs that are ready to go to `heir`. A job stays if its body exceeds `message_size`, or
    /// if it would reach a destination that the link does not allow.
    pub(crate) fn stage_jobs(
        &self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        heir: &Target,
        message_size: u64,
        allows: impl Fn(&Destination) -> bool,
    ) -> SubqueueId {
        jobs::stage_jobs(cx, queues, destination, heir, |cx, queues, job| {
            job.body.len() as u64 <= message_size
                && fanout::stays_within(cx, queues, self.destinations.virtual_queues(), job, &allows)
        })
    }

    /// Schedules the staged jobs here again, because they cannot go to the heir now.
    pub(crate) fn recall_jobs(&mut self, cx: &mut Context, queues: &mut Subqueues, destination: DestinationId) {
        self.jobs.recall(cx, queues, destination);
    }
}

/// Clean-up.
impl Broker {
    /// Answers the clients whose deletions have finished.
    pub(super) fn confirm_deletions(&mut self, cx: &mut Context, queues: &Subqueues) {
        for answer in self.cleanup.take_purged(queues) {
            let client = answer.client;
            self.clients.note_write(cx, client);
            self.clients.answer(cx, answer, Ok(()));
            self.after_command(cx, client);
        }
    }

    /// Forgets what is no longer needed. Returns the destinations that it has closed, none of which the mesh `uses`.
    pub(crate) fn clean_up(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        remote: &impl RemoteView,
        uses: impl Fn(DestinationId) -> bool,
    ) -> Vec<DestinationId> {
        self.clients.shrink();
        self.dispatcher.shrink();
        self.ingress.shrink();
        // After a slow start this runs before the turn's own review, and must not take hidden queues for orphans.
        self.review_durables(cx, queues);
        let mesh_is_whole = remote.is_whole();
        for key in self.destinations.durables().local_keys() {
            let has_consumer = |hidden| self.dispatcher.has_consumer_anywhere(hidden);
            if self.destinations.expire_durable(cx, queues, &key, mesh_is_whole, has_consumer) {
                self.review_durable(cx, queues, &key);
            }
        }
        self.destinations.expire_requests(cx);
        self.destinations.review_absent_homes(cx, queues, remote);

        let mut unused = self.cleanup.find_unused(cx, queues, &self.clients, &self.destinations, &self.dispatcher);
        unused.retain(|&id| !self.ingress.waits_for(id) && !self.dispatcher.is_replaying(id) && !uses(id));
        for &destination in &unused {
            self.close(cx, queues, destination);
        }
        unused
    }

    fn close(&mut self, cx: &mut Context, queues: &mut Subqueues, destination: DestinationId) {
        let abandoned = self.dispatcher.remove_destination(cx, queues, destination);
        self.delete_abandoned(cx, queues, abandoned);
        self.jobs.forget(destination);
        self.cleanup.forget(destination);
        let name = self.destinations.close(cx, queues, destination);
        self.reroute_if_changed(cx, queues);
        if !name.kind().is_temporary() {
            self.advisories.report(|| Advisory::destination(&name, false));
        }
    }
}
