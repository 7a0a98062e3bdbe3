//! Decides whether a send or a commit is admitted, must wait for room, or is refused.
//!
//! Acknowledgements never come here, so no limit can block them.

mod held_messages;
mod waiters;
mod work;

use std::mem;
use std::time::Duration;

use self::held_messages::HeldMessages;
use self::waiters::{State, Waiter, WaiterId, Waiters};
pub(super) use self::work::{Decided, IngressWork, RoutedWork, RoutingResult, Submission};
use super::advisories::{Advisories, Advisory};
use super::api::{ClientKey, Error, Xid};
use super::clients::Clients;
use super::dedup::SendDeduplicator;
use super::fanout::Publish;
use super::needs::{Medium, Needs, Room, Shortage};
use super::transactions::Transaction;
use crate::base::printable::Printable;
use crate::base::time::Monotonic;
use crate::context::{Context, DestinationId};
use crate::queues::Resource;
use crate::store::{Recovered, StoreError};

/// How often a blocked commit that would free room is checked again, in case only it can still make any.
const EXEMPTION_CHECK: Duration = Duration::from_millis(500);

/// Blocked work whose resource has room, or whose time is up.
#[must_use]
pub(super) enum Woken {
    Refused(Decided),
    /// The broker routes this again, since its destinations may have changed, and passes it to [`Ingress::retry`].
    Unrouted(Retry),
}

pub(super) struct Retry {
    waiter: Box<Waiter>,
    /// The resource whose room woke it.
    woken_by: Option<Resource>,
}

pub(super) struct Ingress {
    waiters: Waiters,
    held_messages: HeldMessages,
    deduplicator: SendDeduplicator,
}

impl Retry {
    pub(super) fn work(&self) -> &IngressWork {
        &self.waiter.submission.work
    }
}

/// When work that has waited `since` then for this shortage is refused.
fn send_deadline(room: Room<'_>, shortage: Shortage, since: Monotonic) -> Option<Monotonic> {
    let timeout = room.queues[shortage.destination].policy.send_timeout.or(room.cx.limits().send_timeout);
    timeout.map(|timeout| since + timeout)
}

fn is_overdue(room: Room<'_>, shortage: Shortage, since: Monotonic) -> bool {
    send_deadline(room, shortage, since).is_some_and(|deadline| deadline <= room.cx.now.monotonic)
}

/// The state in which work waits for a shortage to end. Fails if the work must be refused instead.
fn wait_for(room: Room<'_>, shortage: Shortage, submission: &Submission, needs: &Needs) -> Result<State, Error> {
    let (name, resource) = (&room.queues[shortage.destination].name, shortage.resource);
    if let Some((size, room)) = room.queues.capacity(room.cx).exceeds_disk(resource) {
        return Err(Error::DiskFull { size, room });
    } else if is_overdue(room, shortage, submission.since) {
        return Err(Error::Full(name.clone()));
    }
    tracing::debug!(client = %submission.answer.client.0, ?resource, "blocked a send to {}", Printable(name));
    let recheck = needs.may_become_exempt().then(|| room.cx.now.monotonic + EXEMPTION_CHECK);
    Ok(State::InLine(resource, send_deadline(room, shortage, submission.since).into_iter().chain(recheck).min()))
}

/// Admission.
impl Ingress {
    pub(super) fn recover(cx: &Context, recovered: &Recovered) -> Result<Self, StoreError> {
        let deduplicator = SendDeduplicator::recover(cx.limits().resend_window, recovered)?;
        Ok(Self { waiters: Waiters::default(), held_messages: HeldMessages::default(), deduplicator })
    }

    pub(super) fn reconfigure(&mut self, cx: &Context) {
        self.deduplicator.resize(cx.limits().resend_window);
    }

    /// Records a send that has been admitted. Returns false if it is a resend, which the broker must drop.
    pub(super) fn is_new(&mut self, cx: &mut Context, publish: &Publish) -> bool {
        self.deduplicator.accept(publish, &mut cx.writes)
    }

    /// The fast path. Returns the destination of a send that has just one, if nothing on its connection is blocked, and
    /// there is room that nobody else is in line for. Any other send goes to [`Self::submit`].
    pub(super) fn admits_at_once(&self, room: Room<'_>, client: ClientKey, publish: &Publish) -> Option<DestinationId> {
        let destination = publish.sole_destination(room.queues)?;
        let (medium, has_waiters) = (Medium::of(&publish.message.head), !self.waiters.is_empty());
        let stored = if medium == Medium::Store { publish.message.cost() } else { 0 };
        let blocks = |Shortage { resource, .. }| {
            !room.has(resource, stored) || (has_waiters && self.waiters.first_in_line(resource).is_some())
        };
        let is_blocked = self.is_blocked(client) || room.find_shortage((destination, medium), stored, blocks).is_some();
        (!is_blocked).then_some(destination)
    }

    /// Decides on new work. Returns `None` if it must wait.
    pub(super) fn submit(
        &mut self,
        room: Room<'_>,
        clients: &mut Clients,
        advisories: &mut Advisories,
        mut submission: Submission,
        routing: RoutingResult,
    ) -> Option<Decided> {
        let (routed, mut needs) = match routing {
            Ok(routing) => routing,
            Err(error) => return Some(Decided { submission, result: Err(error) }),
        };
        let (ahead, stored) = (self.waiters.ahead_of(&submission, &needs), needs.stored());
        let state = if !ahead.is_empty() {
            tracing::debug!(client = %submission.answer.client.0, "blocked a send behind the client's earlier work");
            Ok(State::Behind(ahead.len()))
        } else {
            let blocks = |shortage| self.blocks(room, shortage, stored, WaiterId::LAST, submission.since);
            let Some(shortage) = needs.first_shortage(room, blocks) else {
                return Some(Decided { submission, result: Ok(routed) });
            };
            wait_for(room, shortage, &submission, &needs).inspect(|_| {
                if shortage.resource != Resource::WriteBatch && self.waiters.first_in_line(shortage.resource).is_none()
                {
                    advisories.report(|| Advisory::full(&room.queues[shortage.destination].name));
                }
            })
        };
        match state.and_then(|state| self.throttle(room.cx, clients, &mut submission).map(|()| state)) {
            Ok(state) => self.waiters.add(submission, needs, &ahead, state),
            Err(error) => return Some(Decided { submission, result: Err(error) }),
        }
        None
    }

    /// Bounds the memory of blocked sends. While they take much, a further one pauses its connection. While they take
    /// too much, it is refused.
    fn throttle(&self, cx: &Context, clients: &mut Clients, submission: &mut Submission) -> Result<(), Error> {
        let IngressWork::Send(_) = submission.work else { return Ok(()) };
        let (client, blocked, buffers) = (submission.answer.client, self.waiters.cost(), cx.limits().clients.buffers);
        if blocked >= 2 * buffers {
            return Err(Error::Limit { what: "bytes in sends that wait for room", limit: 2 * buffers as usize });
        } else if blocked >= buffers / 2 {
            clients.pause(client);
        }
        // One send waits outside the command window. Otherwise a large one would stop its connection's acknowledgements.
        if !self.waiters.has_send_of(client) {
            clients.return_credit(client, mem::take(&mut submission.answer.charge));
        }
        Ok(())
    }

    /// Whether the resource has no room, or an older waiter is in line for it. The line alone never gets work refused,
    /// so work that is overdue passes it.
    fn blocks(&self, room: Room<'_>, shortage: Shortage, stored: u64, id: WaiterId, since: Monotonic) -> bool {
        let has_older = || self.waiters.first_in_line(shortage.resource).is_some_and(|first| first < id);
        !room.has(shortage.resource, stored) || (has_older() && !is_overdue(room, shortage, since))
    }

    fn shortage_of(&self, room: Room<'_>, waiter: &mut Waiter) -> Option<Shortage> {
        let Waiter { id, submission, needs, reserved, .. } = waiter;
        let stored = needs.stored();
        needs.first_shortage(room, |it| {
            !reserved.contains(&it.resource) && self.blocks(room, it, stored, *id, submission.since)
        })
    }

    /// The next blocked work that can be decided, given the room in the node's resources and in those of `at`.
    pub(super) fn next_woken(&mut self, room: Room<'_>, at: Option<DestinationId>) -> Option<Woken> {
        while let Some((id, woken_by)) = self.waiters.next(room, at) {
            let mut retry = Retry { waiter: self.waiters.take(id), woken_by };
            // Routing a large commit is slow, so that is put off until the needs that are known have been met.
            let shortage = if retry.waiter.stale { None } else { self.shortage_of(room, &mut retry.waiter) };
            let Some(shortage) = shortage else { return Some(Woken::Unrouted(retry)) };
            if let Some(refused) = self.wait_again(room, retry, shortage) {
                return Some(Woken::Refused(refused));
            }
        }
        None
    }

    /// Decides on work that was woken. Returns `None` if it must wait again.
    pub(super) fn retry(&mut self, room: Room<'_>, mut retry: Retry, routing: RoutingResult) -> Option<Decided> {
        let (routed, needs) = match routing {
            Ok(routing) => routing,
            Err(error) => return Some(self.decide(retry, Err(error))),
        };
        self.waiters.renew(&mut retry.waiter, needs);
        match self.shortage_of(room, &mut retry.waiter) {
            Some(shortage) => self.wait_again(room, retry, shortage),
            None => Some(self.decide(retry, Ok(routed))),
        }
    }

    fn wait_again(&mut self, room: Room<'_>, mut retry: Retry, shortage: Shortage) -> Option<Decided> {
        let state = match wait_for(room, shortage, &retry.waiter.submission, &retry.waiter.needs) {
            Ok(state) => state,
            Err(error) => return Some(self.decide(retry, Err(error))),
        };
        if let Some(resource) = retry.woken_by.filter(|&resource| resource != shortage.resource) {
            self.waiters.reserve(&mut retry.waiter, resource);
        }
        self.waiters.put(retry.waiter, state);
        None
    }

    fn decide(&mut self, Retry { waiter, woken_by }: Retry, result: Result<RoutedWork, Error>) -> Decided {
        let submission = self.waiters.finish(*waiter);
        tracing::debug!(client = %submission.answer.client.0, ?woken_by, admitted = result.is_ok(), "woke a send");
        Decided { submission, result }
    }

    /// Asks for `holder` to be returned by [`Self::next_holder`] once `resource` has room.
    pub(super) fn hold_until_room(&mut self, resource: Resource, holder: DestinationId) {
        self.held_messages.add(resource, holder);
    }

    /// A destination that can now release messages that it held back. It may have been closed in the meantime.
    pub(super) fn next_holder(&mut self, room: Room<'_>, at: Option<DestinationId>) -> Option<DestinationId> {
        self.held_messages.pop(room, at)
    }
}

/// The blocked work.
impl Ingress {
    /// Whether one of the node's own resources has room for a waiter, as when a batch has just gone to the store.
    pub(super) fn has_work(&self, room: Room<'_>) -> bool {
        self.waiters.next(room, None).is_some() || self.held_messages.freed_resource(room, None).is_some()
    }

    pub(super) fn deadline(&self) -> Option<Monotonic> {
        self.waiters.deadline()
    }

    pub(super) fn fire_timers(&mut self, now: Monotonic) {
        self.waiters.wake_overdue(now);
    }

    /// Has all blocked work routed and tried again, because its destinations may have changed.
    pub(super) fn reroute(&mut self) {
        self.waiters.wake_all();
    }

    /// Stops a branch's prepare from waiting, and returns it.
    pub(super) fn withdraw_prepare(&mut self, xid: &Xid) -> Option<Submission> {
        self.waiters.withdraw(xid)
    }

    /// Returns the blocked work that is given up, now that the client has gone.
    pub(super) fn remove_client(&mut self, client: ClientKey) -> Vec<IngressWork> {
        self.waiters.remove_client(client)
    }

    pub(super) fn edit_commits(&mut self, client: ClientKey, edit: impl FnMut(&mut Transaction)) {
        self.waiters.edit_commits(client, edit);
    }

    /// The transactions whose commits are blocked.
    pub(super) fn commits(&self) -> impl Iterator<Item = &Transaction> {
        self.waiters.commits()
    }

    pub(super) fn has_blocked(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub(super) fn is_blocked(&self, client: ClientKey) -> bool {
        self.waiters.count_of(client) > 0
    }

    pub(super) fn blocked_count(&self) -> u64 {
        self.waiters.count()
    }

    pub(super) fn blocked_of(&self, client: ClientKey) -> u64 {
        self.waiters.count_of(client)
    }

    pub(super) fn blocked_for(&self, destination: DestinationId) -> u64 {
        self.waiters.count_for(destination)
    }

    /// The resource that work for the destination is in line for.
    pub(super) fn blocking_resource(&self, destination: DestinationId) -> Option<Resource> {
        self.waiters.resource_for(destination)
    }

    /// Whether anything waits for the destination, which must then stay open.
    pub(super) fn waits_for(&self, destination: DestinationId) -> bool {
        self.waiters.waits_for(destination) || self.held_messages.waits_for(destination)
    }

    pub(super) fn resends_dropped(&self) -> u64 {
        self.deduplicator.dropped()
    }

    /// Frees the capacity that a burst left behind.
    pub(super) fn shrink(&mut self) {
        self.waiters.shrink();
    }

    pub(super) fn check(&self) {
        self.waiters.check();
    }
}
