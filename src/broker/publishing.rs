//! Takes a message through the parts: it is routed, admitted, queued and dispatched, and may end as a dead letter.

use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::advisories::{Advisory, Reach};
use super::api::{ClientKey, Error, Xid};
use super::dedup::DedupKey;
use super::destinations::{Opened, trim_history};
use super::dispatcher::Trimmed;
use super::fanout::{Copies, Fanout, Publish, RoutedCopy, cost_of};
use super::ingress::{Decided, IngressWork, RoutedWork, RoutingResult, Submission, Woken};
use super::jobs::Firing;
use super::needs::{Needs, Room};
use super::quotas::QUANTUM;
use super::{dead_letters, schedule};
use crate::base::printable::Printable;
use crate::base::time::{Timestamp, millis};
use crate::context::{Context, DestinationId};
use crate::demand::{Arrival, LocalView, Plan, RemoteView};
use crate::message::{CopyMarks, Destination, Kind, Message};
use crate::queues::{
    DestinationState, DiscardCause, Discarded, Resource, Role, Subqueues, TransitState, scheduled_time,
};
use crate::store::{DeliveryCounts, SubqueueId};

/// How often dead letters that wait for room are tried anyway. A dead-letter queue stops making them wait once no
/// consumer can empty it, and nothing signals that.
const DEAD_LETTER_CHECK: Duration = Duration::from_secs(1);

fn count_drop(cx: &mut Context, queues: &mut Subqueues, destination: DestinationId) {
    queues[destination].dropped += 1;
    cx.counters.dropped += 1;
}

/// Applies the destination's `time_to_live` and `max_time_to_live`.
fn limit_lifetime(cx: &Context, destination: &DestinationState, message: &mut Arc<Message>) {
    let own = message.head.expires;
    let limit = destination.policy.time_to_live.limit(own.is_some());
    let latest = limit.map(|limit| Timestamp(cx.now.wall.0.saturating_add(millis(limit))));
    if latest.is_some_and(|latest| own.is_none_or(|own| own > latest)) {
        Arc::make_mut(message).head.expires = latest;
    }
}

/// Routing and queueing.
impl Broker {
    pub(super) fn attach_opened(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        opened: impl IntoIterator<Item = Opened>,
    ) {
        for Opened(destination) in opened {
            self.dispatcher.add_destination(cx, queues, &self.clients, destination);
            let name = &queues[destination].name;
            // A temporary destination is reported when its owner creates it.
            if !name.kind().is_temporary() {
                self.advisories.report(|| Advisory::destination(name, true));
            }
        }
    }

    /// Finds a destination, or opens it if the quotas allow one more.
    pub(super) fn open_for_client(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        name: &Destination,
    ) -> Result<DestinationId, Error> {
        if let Some(destination) = queues.find(name) {
            return Ok(destination);
        }
        self.quotas(cx).allow_destination(queues.destination_count())?;
        Ok(self.open(cx, queues, name))
    }

    /// Opens the destinations that a send reaches, and appends their copies to `copies`.
    pub(super) fn route(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        publish: &Publish,
        copies: &mut Copies,
    ) -> Result<(), Error> {
        let hidden = publish.subscription.as_deref().map(|hidden| self.open(cx, queues, hidden));
        if let Some(destination) = hidden.or_else(|| publish.sole_destination(queues)) {
            let (message, redelivered) = (Arc::clone(&publish.message), publish.is_redelivered());
            copies.push(RoutedCopy { destination, message, due: None, redelivered, selective: false });
            return Ok(());
        }
        let fanout = Fanout::new(cx, queues, self.destinations.virtual_queues(), publish)?;
        for (index, name) in fanout.names().enumerate() {
            let destination = self.open_for_client(cx, queues, name)?;
            copies.extend(fanout.copy(cx, index, destination));
        }
        Ok(())
    }

    /// Has all that waits for room routed again, since it may no longer go to the destination that is full.
    pub(super) fn reroute(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        self.destinations.take_route_change();
        self.ingress.reroute();
        self.jobs.reroute(cx, queues, self.destinations.drains().is_draining());
    }

    /// Schedules or publishes a copy, whatever the limits.
    pub(super) fn post(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        copy: RoutedCopy,
        remote: &mut impl RemoteView,
    ) {
        let RoutedCopy { destination, message, due, redelivered, selective } = copy;
        if selective && !self.dispatcher.local_consumers(destination).any_selects(&message.head) {
            let plan = remote.plan(destination, &message.head.destination);
            if !plan.nodes().iter().any(|node| node.selects(&message.head)) {
                return;
            }
        }
        let counts = DeliveryCounts { deliveries: redelivered.into(), ..DeliveryCounts::default() };
        match due {
            Some(due) => self.jobs.schedule(cx, queues, destination, message, due, counts),
            None => self.publish(cx, queues, Arrival { counts, ..Arrival::new(destination, message) }, remote),
        }
    }

    /// Queues a message that enters the mesh at this node.
    fn publish(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        mut arrival: Arrival,
        remote: &mut impl RemoteView,
    ) {
        limit_lifetime(cx, &queues[arrival.destination], &mut arrival.message);
        self.destinations.address(cx, queues, &mut arrival, remote);
        self.arrive(cx, queues, arrival);
    }

    /// Queues a message whose targets have been chosen, by this node or by another.
    pub(crate) fn arrive(&mut self, cx: &mut Context, queues: &mut Subqueues, arrival: Arrival) {
        let state = &mut queues[arrival.destination];
        state.last_active = cx.now.monotonic;
        state.arrived += 1;
        state.sent += u64::from(!arrival.by_link);
        if arrival.by_link && arrival.here && schedule::is_handed_over(&arrival.message.head) {
            self.jobs.inherit(cx, queues, arrival.destination, arrival.message, arrival.counts);
        } else {
            self.dispatcher.enqueue(cx, queues, &mut self.clients, &self.destinations, arrival);
        }
    }

    pub(super) fn publish_advisories(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        remote: &mut impl RemoteView,
    ) {
        for (advisory, reach) in self.advisories.take_pending() {
            let Some(message) = self.advisories.message_for(cx, advisory) else { continue };
            let name = &message.head.destination;
            if !self.dispatcher.has_subscriber(name) && (reach == Reach::Node || !remote.is_wanted(name)) {
                continue;
            }
            let topic = self.open(cx, queues, name);
            if !queues.capacity(cx).admits_to_memory(topic) {
                tracing::debug!("dropped an advisory, because {} is full", Printable(name));
                count_drop(cx, queues, topic);
            } else if reach == Reach::Mesh {
                self.publish(cx, queues, Arrival::new(topic, Arc::new(message)), remote);
            } else {
                self.arrive(cx, queues, Arrival::new(topic, Arc::new(message)));
            }
        }
    }
}

/// Admission of clients' sends and commits.
impl Broker {
    /// The fast path. Returns the send if it must go through [`Self::submit`] instead.
    pub(super) fn publish_at_once(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        publish: Publish,
        remote: &mut impl RemoteView,
    ) -> Option<Publish> {
        let room = Room::new(cx, queues, &self.destinations);
        let Some(destination) = self.ingress.admits_at_once(room, client, &publish) else { return Some(publish) };
        let persistent = publish.message.head.persistent;
        if self.ingress.is_new(cx, &publish) {
            self.publish(cx, queues, Arrival::new(destination, publish.message), remote);
        }
        // Also for a resend, which is confirmed only once the first copy is safe.
        if persistent {
            self.clients.note_write(cx, client);
        }
        None
    }

    pub(super) fn submit(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        submission: Submission,
        remote: &mut impl RemoteView,
    ) {
        let routing = self.route_work(cx, queues, &submission.work);
        let room = Room::new(cx, queues, &self.destinations);
        if let Some(decided) = self.ingress.submit(room, &mut self.clients, &mut self.advisories, submission, routing) {
            self.conclude(cx, queues, decided, remote);
        }
    }

    fn route_work(&mut self, cx: &mut Context, queues: &mut Subqueues, work: &IngressWork) -> RoutingResult {
        match work {
            IngressWork::Send(publish) => {
                let routed = self.route_sends(cx, queues, work.sends(), None)?;
                let needs = Needs::new(&routed.copies, queues.find(&publish.message.head.destination));
                Ok((routed, needs))
            }
            IngressWork::Commit(transaction) => {
                let routed = self.route_sends(cx, queues, work.sends(), Some(transaction.cost()))?;
                let needs = Needs::of_commit(queues, transaction, &routed.copies, &routed.counts);
                Ok((routed, needs))
            }
        }
    }

    /// For a transaction, `staged` is the memory that it has been granted. Its copies may need more by now, since a
    /// virtual topic may have gained queues.
    fn route_sends(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        sends: &[Publish],
        staged: Option<u64>,
    ) -> Result<RoutedWork, Error> {
        let (mut routed, mut cost) = (RoutedWork::default(), 0);
        for publish in sends {
            let start = routed.copies.len();
            self.route(cx, queues, publish, &mut routed.copies)?;
            routed.counts.push(routed.copies.len() - start);
            cost += cost_of(&routed.copies[start..]);
            if let Some(staged) = staged.filter(|&staged| cost > staged) {
                self.transactions.allow_staging(cx, cost - staged)?;
            }
        }
        Ok(routed)
    }

    /// Carries out or refuses work that waits no longer, and answers its client.
    pub(super) fn conclude(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        decided: Decided,
        remote: &mut impl RemoteView,
    ) {
        let Decided { submission: Submission { work, answer, .. }, result } = decided;
        let (client, outcome) = (answer.client, result.as_ref().map(drop).map_err(Error::clone));
        match (work, result) {
            (IngressWork::Send(_), Err(_)) => {}
            (IngressWork::Send(publish), Ok(routed)) => self.post_sends(cx, queues, client, &[publish], routed, remote),
            (IngressWork::Commit(transaction), Err(_)) => self.roll_back(cx, queues, transaction),
            (IngressWork::Commit(transaction), Ok(_)) if transaction.preparing().is_some() => {
                self.transactions.prepare(cx, &mut self.clients, client, transaction);
            }
            (IngressWork::Commit(transaction), Ok(routed)) => {
                self.post_sends(cx, queues, client, transaction.sends(), routed, remote);
                self.transactions.commit(cx, queues, &mut self.clients, &mut self.dispatcher, client, transaction);
            }
        }
        self.clients.answer(cx, answer, outcome);
    }

    fn post_sends(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        sends: &[Publish],
        routed: RoutedWork,
        remote: &mut impl RemoteView,
    ) {
        let mut copies = routed.copies.into_iter();
        cx.writes.set_posting_together(true);
        for (publish, count) in sends.iter().zip(routed.counts) {
            let is_new = self.ingress.is_new(cx, publish);
            for copy in copies.by_ref().take(count).filter(|_| is_new) {
                self.post(cx, queues, copy, remote);
            }
            if publish.message.head.persistent {
                self.clients.note_write(cx, client);
            }
        }
        cx.writes.set_posting_together(false);
    }

    /// Only a full disk, or sends that can no longer be routed, make this fail. The branch then stays prepared.
    pub(super) fn commit_prepared(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        xid: &Xid,
        remote: &mut impl RemoteView,
    ) -> Result<(), Error> {
        let sends = self.transactions.prepared()[xid].sends().to_vec();
        let routed = self.route_sends(cx, queues, &sends, None)?;
        let stored = routed.copies.iter().filter(|copy| copy.message.head.persistent);
        let (size, room) = (stored.map(|copy| copy.message.cost()).sum(), queues.capacity(cx).room_for_copies());
        if size > room {
            return Err(Error::DiskFull { size, room });
        }
        // A failover client that missed the answer to its commit replays the whole branch.
        let key = sends.first().map(|first| DedupKey::of_branch(xid, &first.message.head));
        if key.is_none_or(|key| self.dispatcher.consume_once(cx, key)) {
            self.post_sends(cx, queues, client, &sends, routed, remote);
        }
        let branch = self.transactions.take_prepared(cx, xid);
        self.transactions.commit(cx, queues, &mut self.clients, &mut self.dispatcher, client, branch);
        Ok(())
    }

    /// Gives the room in the node's resources, and in those of the destination `at`, to whatever waits for it. Messages
    /// that the node has already confirmed come first.
    pub(super) fn use_freed_room(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        at: Option<DestinationId>,
        remote: &mut impl RemoteView,
    ) {
        while let Some(holder) = self.ingress.next_holder(Room::new(cx, queues, &self.destinations), at) {
            if queues.is_open(holder) {
                self.release_held(cx, queues, holder, remote);
            }
        }
        if !self.ingress.has_blocked() {
            return;
        }
        planted!(CutLinkParksSends if !remote.is_whole() => return);
        while let Some(woken) = self.ingress.next_woken(Room::new(cx, queues, &self.destinations), at) {
            let decided = match woken {
                Woken::Refused(decided) => Some(decided),
                Woken::Unrouted(retry) => {
                    let routing = self.route_work(cx, queues, retry.work());
                    self.ingress.retry(Room::new(cx, queues, &self.destinations), retry, routing)
                }
            };
            if let Some(decided) = decided {
                let client = decided.submission.answer.client;
                self.conclude(cx, queues, decided, remote);
                self.after_command(cx, client);
            }
        }
    }
}

/// A destination's service.
impl Broker {
    /// Queues what a destination now has room or time for. Whatever frees room in a destination also wakes it.
    pub(crate) fn release_due(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        remote: &mut impl RemoteView,
    ) {
        self.release_held(cx, queues, destination, remote);
        self.destinations.serve_from_copies(cx, queues, destination, remote);
        self.use_freed_room(cx, queues, Some(destination), remote);
    }

    fn release_held(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        remote: &mut impl RemoteView,
    ) {
        let DestinationState { scheduled, dead_letters, handover, .. } = queues[destination];
        if let Some(queue) = dead_letters {
            self.release_dead_letters(cx, queues, queue);
        }
        if let Some(queue) = handover.filter(|_| queues[destination].name.kind() == Kind::Subscription) {
            self.destinations.drains().release_deferred(cx, queues, queue);
        }
        if let Some(queue) = scheduled {
            self.fire_jobs(cx, queues, queue, remote);
        }
    }

    fn fire_jobs(&mut self, cx: &mut Context, queues: &mut Subqueues, queue: SubqueueId, remote: &mut impl RemoteView) {
        let destination = queues[queue].destination;
        let Some(mut run) = self.jobs.begin_run(Room::new(cx, queues, &self.destinations), queue) else { return };
        while let Some(position) = self.jobs.next_due(cx, queues, &mut run) {
            let fired = schedule::fire(&queues[queue].at(position).message, scheduled_time(position), cx.now.wall);
            let routed = fired.and_then(|(message, again)| {
                let mut copies = Copies::new();
                self.route(cx, queues, &Publish::of(message), &mut copies).map(|()| Firing { copies, again })
            });
            let Some(firing) = self.jobs.fire(cx, queues, &self.destinations, &mut run, position, routed) else {
                continue;
            };
            for copy in firing.copies {
                self.post(cx, queues, copy, remote);
            }
            if let Some((job, due)) = firing.again {
                self.jobs.schedule(cx, queues, destination, Arc::new(job), due, DeliveryCounts::default());
            }
        }
        for resource in self.jobs.end_run(cx, queues, &self.destinations, run) {
            self.ingress.hold_until_room(resource, destination);
        }
    }

    /// Delivers a destination's messages to local consumers. Returns false if they may want more, in which case the
    /// destination is woken again. `has_inflows` says that other nodes send to it.
    pub(crate) fn dispatch(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        destination: DestinationId,
        remote: &Plan,
        has_inflows: bool,
    ) -> bool {
        queues.sweep(cx, destination);
        trim_history(cx, queues, destination);
        self.dispatcher.prepare(cx, queues, destination, remote, has_inflows);
        let finished = self.dispatcher.dispatch(cx, queues, &mut self.clients, &self.destinations, destination, remote);
        if finished && queues[destination].name.kind().is_any_topic() {
            self.dispatcher.drop_delivered_copies(cx, queues, destination);
            self.limit_slow_subscribers(cx, queues, destination);
        }
        finished
    }

    fn limit_slow_subscribers(&mut self, cx: &mut Context, queues: &mut Subqueues, topic: DestinationId) {
        let Some(mut slow) = self.dispatcher.slow_subscribers(cx, queues, topic) else { return };
        while let Some(trimmed) = slow.trim_next(cx, queues) {
            self.dead_letter_discarded(cx, queues);
            if let Trimmed::Evicted(consumer) = trimmed {
                self.end_consumer(cx, queues, consumer, Error::TooSlow(queues[topic].name.clone()));
            }
        }
    }
}

/// Dead letters.
impl Broker {
    /// Dead-letters or drops the messages that have been discarded from their subqueues.
    pub(crate) fn dead_letter_discarded(&mut self, cx: &mut Context, queues: &mut Subqueues) {
        while let Some(Discarded { claim, mut queued, cause }) = queues.pop_discarded(cx) {
            let (origin, is_history) = (queues[claim.queue].destination, queues[claim.queue].role == Role::History);
            let reject_cause = self.dispatcher.take_reject_cause(&claim);
            queues.remove(cx, claim);
            if is_history {
                continue;
            }
            CopyMarks::take(&mut queued.message);
            let head = &queued.message.head;
            let (id, from) = (Printable(&head.id), Printable(&queues[origin].name));
            if let Some(letter) = dead_letters::letter_for(cx, &queues[origin], &queued.message, cause, reject_cause) {
                tracing::debug!("dead-lettered {id} from {from}: {cause}");
                planted!(DeadLetterTwice if head.destination.kind() == Kind::Topic =>
                    self.post_dead_letter(cx, queues, origin, Arc::new(letter.clone())));
                self.post_dead_letter(cx, queues, origin, Arc::new(letter));
                self.advisories.report(|| Advisory::message("MessageDLQd", head));
            } else {
                tracing::debug!("dropped {id} from {from}: {cause}");
                count_drop(cx, queues, origin);
            }
            match cause {
                DiscardCause::Expired => {
                    queues[origin].expired += 1;
                    self.advisories.report(|| Advisory::message("Expired", head));
                }
                DiscardCause::Overrun => self.advisories.report(|| Advisory::message("MessageDiscarded", head)),
                _ => {}
            }
        }
    }

    /// A letter that its queue has no room for stays in `origin`, and counts against that destination's limit. So the
    /// producers that wait are the ones whose messages fail.
    fn post_dead_letter(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        origin: DestinationId,
        letter: Arc<Message>,
    ) {
        let destination = self.open(cx, queues, &letter.head.destination);
        let is_first = queues[origin].dead_letters.is_none_or(|queue| queues[queue].is_empty());
        if is_first && dead_letters::accepts_letter(cx, queues, destination, origin) {
            self.arrive(cx, queues, Arrival::new(destination, letter));
        } else {
            let queue = queues.queue(origin, Role::DeadLetters);
            queues.insert(cx, letter, &[queue], DeliveryCounts::default(), TransitState::default());
        }
    }

    /// Moves the letters that wait in `queue` to their dead-letter queue, as far as that has room.
    fn release_dead_letters(&mut self, cx: &mut Context, queues: &mut Subqueues, queue: SubqueueId) {
        if queues[queue].is_empty() {
            return;
        }
        let origin = queues[queue].destination;
        let name = queues[origin].policy.dead_letter.clone();
        let destination = self.open(cx, queues, &name);
        for _ in 0..QUANTUM {
            if !dead_letters::accepts_letter(cx, queues, destination, origin) {
                cx.wake_at(origin, cx.now.monotonic + DEAD_LETTER_CHECK);
                return self.ingress.hold_until_room(Resource::DestinationStore(destination), origin);
            }
            let Some((claim, mut queued)) = queues.take_first(cx, queue) else { return };
            queues.remove(cx, claim);
            // A reload may have named another dead-letter queue since the letter was made.
            if queued.message.head.destination != name {
                Arc::make_mut(&mut queued.message).head.destination = name.clone();
            }
            self.arrive(cx, queues, Arrival::new(destination, queued.message));
        }
    }
}
