//! Takes a client's connection, and each of its commands, through the parts.

use std::net::SocketAddr;
use std::sync::Arc;

use smol_str::SmolStr;

use super::advisories::{Advisory, covers};
use super::api::{
    Action, BranchStep, ClientKey, Command, Credit, Error, Management, Output, Reply, SendOptions, Settlement,
    Subscription, TransactionId, TransactionOp, XaOp, Xid,
};
use super::clients::{ConsumerKey, LoginReview, PendingAnswer};
use super::destinations::Creation;
use super::dispatcher::{AbandonedQueue, Consumer};
use super::fanout::{Copies, Publish, cost_of};
use super::ingress::{Decided, IngressWork, RoutedWork, Submission};
use super::transactions::{BranchProgress, Transaction};
use super::{Broker, access, quotas};
use crate::context::Context;
use crate::demand::{BridgeName, LocalView, RemoteView};
use crate::message::{Destination, Kind, Message, Pattern, TEMPORARY_ADVISORIES, VISITED_BROKERS};
use crate::queues::{DiscardCause, Subqueues};
use crate::security::{Denial, Principal, Realm};

/// When, and how, a command that has been accepted is answered.
enum Answered {
    Now,
    With(Reply),
    /// Once the other nodes know this node's adverts.
    WhenAnnounced,
    /// The same, and before any further delivery. A monitor expects its receipt before the first advisory.
    WhenAnnouncedFirst,
    /// Once there is room for this work.
    WhenAdmitted(IngressWork),
    /// Once this destination is empty.
    WhenPurged(Destination),
    /// Once the client's sends and deliveries are finished.
    WhenClosed,
}

/// Whether a subscriber would miss the messages that are sent before other nodes know of it.
fn must_be_announced(cx: &Context, subscription: &Subscription) -> bool {
    // Every Java connection starts by subscribing to these, and must not wait for the mesh. Most of their events reach
    // this node as adverts anyway.
    let mut patterns = subscription.patterns.iter().filter(|pattern| !TEMPORARY_ADVISORIES.contains(&pattern.name()));
    patterns.any(|pattern| pattern.kind() == Kind::Topic || cx.policies().virtual_queue(pattern).is_some())
}

/// Connections.
impl Broker {
    pub(crate) fn add_client(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        self.clients.add(client);
        self.dispatcher.add_client(client);
        if self.is_draining() {
            self.disconnect(cx, queues, client);
        }
    }

    /// The client's connection has ended, in whatever way.
    pub(crate) fn remove_client(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        let Some(state) = self.clients.get(client) else { return };
        if state.is_open() {
            self.log_out(cx, queues, client);
        }
        self.clients.remove(client);
        self.dispatcher.remove_client(cx, queues, client);
        for work in self.ingress.remove_client(client) {
            match work {
                IngressWork::Commit(transaction) => self.roll_back(cx, queues, transaction),
                IngressWork::Send(_) => {
                    tracing::debug!(client = %client.0, "dropped a blocked send whose connection has ended");
                    cx.counters.dropped += 1;
                }
            }
        }
    }

    /// Comes before the client's [`Action::Connect`].
    pub(crate) fn log_in(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        principal: Arc<Principal>,
        address: SocketAddr,
    ) {
        if self.clients.get(client).is_some() {
            self.clients.log_in(client, principal, address);
            self.review_rights(cx, queues, client);
        }
    }

    /// Applies new users and access rules to the connected clients.
    pub(crate) fn enforce(&mut self, cx: &mut Context, queues: &mut Subqueues, realm: Arc<Realm>) {
        self.clients.set_realm(realm);
        let mut clients: Vec<_> = self.clients.iter().map(|(client, _)| client).collect();
        clients.sort();
        for client in clients {
            self.review_rights(cx, queues, client);
        }
    }

    /// Ends whatever the client may no longer do.
    fn review_rights(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        match self.clients.review_login(client) {
            None => {}
            Some(LoginReview::Revoked) => {
                self.clients.push_output(client, Output::Refused(None, Box::new(Denial::Revoked.into())));
                self.close_at_once(cx, queues, client);
            }
            Some(LoginReview::Renewed(principal)) => {
                let consumers = self.dispatcher.consumers_of(client);
                let denied =
                    consumers.filter_map(|(key, it)| Some((key, access::may_read(&principal, it.patterns()).err()?)));
                let mut denied: Vec<_> = denied.collect();
                denied.sort_by_key(|(key, _)| *key);
                for (key, denial) in denied {
                    self.end_consumer(cx, queues, key, Error::Withdrawn(denial));
                }
            }
        }
    }

    fn connect(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        connection: SmolStr,
        client_id: Option<SmolStr>,
        takes_over: bool,
    ) -> Result<(), Error> {
        self.clients.verify_connection_id(client, &connection)?;
        if let Some(reserved) = client_id.as_ref().filter(|client_id| BridgeName::is_client_id(client_id)) {
            return Err(Error::ReservedClientId(reserved.clone()));
        } else if let Some(client_id) = &client_id
            && let Some(earlier) = self.clients.replaced_by(client, &connection, client_id, takes_over)?
        {
            self.close_at_once(cx, queues, earlier);
        }
        self.clients.connect(&mut self.advisories, client, connection, client_id);
        Ok(())
    }

    /// Gives up all that the client has, except for its blocked sends and its deliveries on their way to the socket.
    fn log_out(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        for key in self.dispatcher.consumers_of(client).map(|(key, _)| key).collect::<Vec<_>>() {
            self.unsubscribe(cx, queues, key);
        }
        self.clients.producers_mut().remove_all(&mut self.advisories, client);
        self.transactions.remove_client(cx, queues, &mut self.dispatcher, client);
        self.destinations.remove_temporaries_of(cx, queues, &mut self.advisories, self.clients[client].connection());
        self.bridges.disconnect(cx, queues, (&mut self.clients, &mut self.destinations, &mut self.advisories), client);
        self.clients.release_ids(&mut self.advisories, client);
    }

    /// Closes a client as if it had disconnected, so that all that it has sent is still confirmed.
    pub(super) fn disconnect(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        tracing::debug!(client = %client.0, "disconnected a client, because the node is draining");
        self.log_out(cx, queues, client);
        self.clients.begin_closing(client, None);
        self.clients.push_output(client, Output::Closing);
        self.after_command(cx, client);
    }

    /// Closes a client whose socket may still look alive: it has reconnected on another, or may no longer log in.
    pub(super) fn close_at_once(&mut self, cx: &mut Context, queues: &mut Subqueues, client: ClientKey) {
        tracing::debug!(client = %client.0, "closed a client that was replaced, or whose login was revoked");
        self.log_out(cx, queues, client);
        self.clients.close(client);
        self.after_command(cx, client);
    }

    /// Call after anything has been done for a client.
    pub(super) fn after_command(&mut self, cx: &mut Context, client: ClientKey) {
        self.clients.after_command(cx, client, self.ingress.is_blocked(client), self.dispatcher.is_flushed(client));
    }
}

/// Commands.
impl Broker {
    pub(crate) fn execute(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        commands: Vec<Command>,
        remote: &mut impl RemoteView,
    ) {
        for command in commands {
            let Some(state) = self.clients.get(client) else { return };
            if !state.is_open() && !matches!(command.action, Action::Flushed(_) | Action::Withheld(_)) {
                continue;
            }
            let answer = PendingAnswer { client, charge: command.cost(), request: command.request };
            match self.perform(cx, queues, client, command.action, remote) {
                Ok(Answered::With(reply)) => self.clients.answer_with(cx, answer, reply),
                Ok(when @ (Answered::WhenAnnounced | Answered::WhenAnnouncedFirst)) if answer.request.is_some() => {
                    let epoch = self.destinations.adverts_mut().await_epoch();
                    self.clients.confirm_when_announced(cx, answer, epoch);
                    if matches!(when, Answered::WhenAnnouncedFirst) {
                        self.clients.answer_before_delivering(client);
                    }
                }
                Ok(Answered::Now | Answered::WhenAnnounced | Answered::WhenAnnouncedFirst) => {
                    self.clients.answer(cx, answer, Ok(()));
                }
                Ok(Answered::WhenAdmitted(work)) => {
                    self.submit(cx, queues, Submission { work, answer, since: cx.now.monotonic }, remote);
                }
                Ok(Answered::WhenPurged(name)) => self.cleanup.answer_after_purge(name, answer),
                Ok(Answered::WhenClosed) => self.clients.begin_closing(client, answer.request),
                Err(error) => self.clients.answer(cx, answer, Err(error)),
            }
        }
        self.after_command(cx, client);
    }

    fn perform(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        action: Action,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        let (durables, key) = (self.destinations.durables(), |id| ConsumerKey { client, id });
        access::authorize(cx, queues, durables, &self.transactions, client, &self.clients[client], &action)?;
        match action {
            Action::Connect { connection, client_id, takes_over } => {
                self.connect(cx, queues, client, connection, client_id, takes_over)?;
            }
            Action::LogOut => self.log_out(cx, queues, client),
            Action::Disconnect => {
                self.log_out(cx, queues, client);
                return Ok(Answered::WhenClosed);
            }
            Action::Barrier => {}

            Action::Send(message, options) => return self.send(cx, queues, client, message, options, remote),
            Action::Subscribe(id, subscription) => return self.subscribe(cx, queues, key(id), *subscription, remote),
            Action::Unsubscribe { consumer, last_seen } => {
                if let Some(last_seen) = last_seen {
                    self.dispatcher.uncount_unseen(cx, queues, key(consumer), last_seen);
                }
                self.unsubscribe(cx, queues, key(consumer));
            }
            Action::Credit(id, Credit::Window(prefetch)) => self.dispatcher.set_prefetch(key(id), prefetch),
            Action::Credit(id, Credit::One { timeout }) => self.dispatcher.pull(cx, key(id), timeout),
            Action::Settle(settlement) => self.settle(cx, queues, client, &settlement)?,
            Action::Transaction(id, op) => return self.transact(cx, queues, client, id, op),
            Action::Xa(op) => return self.transact_xa(cx, queues, client, op, remote),
            Action::Manage(management) => return self.manage(cx, queues, client, management, remote),

            Action::Flushed(through) => self.dispatcher.flushed(cx, queues, &mut self.clients, client, through),
            Action::Withheld(tag) => self.dispatcher.withhold(cx, queues, client, tag),
        }
        Ok(Answered::Now)
    }
}

/// Producers and destinations.
impl Broker {
    fn send(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        mut message: Arc<Message>,
        options: SendOptions,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        let SendOptions { also, transaction, declared_temporaries, unattended, bridged, subscription } = options;
        if message.head.property(VISITED_BROKERS).is_some() {
            match self.clients[client].bridge() {
                Some(_) => self.bridges.count_received(client),
                None => Arc::make_mut(&mut message).head.properties.retain(|(name, _)| name != VISITED_BROKERS),
            }
        }
        let (head, fails_too) = (&message.head, transaction.filter(|_| unattended));
        if let Err(denial) = self.clients.authorize_send(client, &head.destination, &also) {
            return Err(self.fail_send(client, fails_too, denial.into()));
        }
        if !declared_temporaries {
            let named = head.extras.iter().flat_map(|extras| &extras.reply_to).chain([&head.destination]);
            for name in named.filter(|name| name.kind().is_temporary()) {
                self.own_temporary(cx, queues, client, name, Creation::Implicit)?;
            }
        } else if self.destinations.temporaries().is_deleted(cx, &head.destination) {
            cx.counters.dropped += 1;
            return Err(Error::Deleted(head.destination.clone()));
        }

        let publish = match subscription {
            None => Publish { message, also, bridged, subscription: None },
            Some(key) => Publish::for_subscription(cx, self.destinations.durables(), &key, message, bridged)?,
        };
        let Some(transaction) = transaction else {
            let left = self.publish_at_once(cx, queues, client, publish, remote);
            return Ok(left.map_or(Answered::Now, |publish| Answered::WhenAdmitted(IngressWork::Send(publish))));
        };
        let staged = self.stage_send(cx, queues, client, transaction, publish);
        staged.map(|()| Answered::Now).map_err(|error| self.fail_send(client, fails_too, error))
    }

    /// A client that waits for no answer would not notice the error, so its transaction must fail too.
    fn fail_send(&mut self, client: ClientKey, transaction: Option<TransactionId>, error: Error) -> Error {
        if let Some(transaction) = transaction {
            self.transactions.mark_rollback_only(client, transaction);
        }
        error
    }

    fn manage(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        management: Management,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        match management {
            Management::AddProducer(id, names) => self.add_producer(cx, queues, client, id, names)?,
            Management::RemoveProducer(id) => self.clients.producers_mut().remove(&mut self.advisories, client, &id),
            Management::CreateTemporary(name) => {
                self.require_temporary(cx, queues, client, &name, Creation::Declared)?
            }
            Management::DeleteDestination(name) => return self.delete(cx, queues, client, name),
            Management::DeleteDurable(name) => {
                let durable = self.destinations.durables().unused_key(self.clients[client].client_id(), &name)?;
                self.destinations.unsubscribe_durable(cx, queues, durable, remote)?;
                self.clients.note_write(cx, client);
                return Ok(Answered::WhenAnnounced);
            }
            Management::BecomeBridge(settings) => {
                if let Some(earlier) = self.bridges.admit(cx, &self.clients, client, &settings, remote)? {
                    self.close_at_once(cx, queues, earlier);
                }
                self.clients.become_bridge(client, Arc::clone(&settings));
                self.bridges.connect(cx, &mut self.destinations, client, settings);
            }
            Management::Advertise(fact, holds) => {
                self.bridges.advertise(cx, self.destinations.adverts_mut(), client, *fact, holds)?;
            }
        }
        Ok(Answered::Now)
    }

    fn add_producer(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        id: SmolStr,
        names: Vec<Destination>,
    ) -> Result<(), Error> {
        self.clients.producers_mut().remove(&mut self.advisories, client, &id);
        self.quotas(cx).allow_weight(names.len())?;
        for name in names.iter().filter(|name| !name.kind().is_temporary()) {
            let destination = self.open_for_client(cx, queues, name)?;
            if name.kind() == Kind::Queue && queues[destination].policy.forwarding.is_none() {
                queues.main(destination);
            }
        }
        self.clients.producers_mut().add(&mut self.advisories, client, id, names);
        Ok(())
    }

    /// Returns whether a temporary destination is named after the client's connection, and if so makes sure it exists.
    fn own_temporary(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        name: &Destination,
        creation: Creation,
    ) -> Result<bool, Error> {
        let connection = self.clients[client].connection();
        let is_own = name.owner() == Some(connection);
        if is_own && !self.destinations.temporaries().is_owned_here(name) {
            self.clients.verify_connection_id(client, connection)?;
            self.open_for_client(cx, queues, name)?;
            self.destinations.add_temporary(cx, &mut self.advisories, name, self.clients[client].user(), creation);
            self.clients.remember_owner(client);
        }
        Ok(is_own)
    }

    /// Like [`Self::own_temporary`], but fails if the destination is another connection's. A bridge owns those of its
    /// broker's connections.
    fn require_temporary(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        name: &Destination,
        creation: Creation,
    ) -> Result<(), Error> {
        if self.clients[client].bridge().is_some() {
            self.open_for_client(cx, queues, name)?;
            let parts = (&mut self.clients, &mut self.destinations, &mut self.advisories);
            self.bridges.hold_temporary(cx, parts, client, name)
        } else if self.own_temporary(cx, queues, client, name, creation)? {
            Ok(())
        } else {
            Err(Error::NotOwner(name.clone()))
        }
    }

    fn delete(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        name: Destination,
    ) -> Result<Answered, Error> {
        if name.kind().is_temporary() && self.clients[client].bridge().is_some() {
            let parts = (&mut self.clients, &mut self.destinations, &mut self.advisories);
            self.bridges.release_temporary(cx, queues, parts, client, &name);
            return Ok(Answered::Now);
        } else if name.kind().is_temporary() {
            if name.owner() != Some(self.clients[client].connection()) {
                return Err(Error::NotOwner(name));
            }
            self.destinations.remove_temporary(cx, queues, &mut self.advisories, &name);
            return Ok(Answered::Now);
        }
        let Some(destination) = queues.find(&name) else { return Ok(Answered::Now) };
        if self.dispatcher.is_named(destination) {
            return Err(Error::InUse(name));
        }
        self.cleanup.mark_deleted(cx, destination);
        queues.purge_destination(cx, destination, DiscardCause::Unwanted);
        Ok(Answered::WhenPurged(name))
    }
}

/// Consumers.
impl Broker {
    fn subscribe(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: ConsumerKey,
        mut subscription: Subscription,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        let completion = match must_be_announced(cx, &subscription) {
            true if subscription.patterns.iter().any(Pattern::is_advisory) => Answered::WhenAnnouncedFirst,
            true => Answered::WhenAnnounced,
            false => Answered::Now,
        };
        let (client, weight) = (key.client, quotas::weight_of(&subscription));
        self.allow_subscription(cx, client, &subscription, weight)?;
        let mut durable = None;
        if let Some(name) = &subscription.durable {
            let durable =
                durable.insert(self.destinations.durables().unused_key(self.clients[client].client_id(), name)?);
            self.destinations.resume_durable(cx, queues, durable, key, &mut subscription)?;
            self.clients.note_write(cx, client);
        }
        for name in subscription.patterns.iter().filter_map(Pattern::exact) {
            if name.kind().is_temporary() {
                self.require_temporary(cx, queues, client, &name, Creation::Implicit)?;
            }
            self.open_for_client(cx, queues, &name)?;
        }

        let (patterns, is_browser) = (subscription.patterns.clone(), subscription.browse);
        let exclusive = (subscription.exclusive && !is_browser).then(|| remote.next_rank());
        let consumer = Consumer::new(subscription, weight, exclusive, durable);
        self.destinations.adverts_mut().extend(consumer.adverts());
        self.dispatcher.add_consumer(cx, key, consumer);
        for pattern in &patterns {
            if let Some(queue) = cx.policies().virtual_queue(pattern).filter(|_| !is_browser) {
                let opened = self.destinations.keep_virtual_queue(cx, queues, queue);
                self.attach_opened(cx, queues, opened);
                self.clients.note_write(cx, client);
            }
            self.dispatcher.attach_pattern(cx, queues, &self.clients, key, pattern);
        }

        if !is_browser {
            for pattern in &patterns {
                self.advisories.count_listener(pattern, true);
            }
            for pattern in patterns.iter().filter(|pattern| pattern.is_advisory()) {
                self.send_current_advisories(cx, queues, key, pattern);
            }
            self.advisories
                .report(|| self.dispatcher.advisories(&self.clients, key, self.dispatcher.consumer(key), true));
        } else if !self.dispatcher.has_queues_to_browse(key) {
            self.clients.push_output(client, Output::NothingLeft(key.id));
        }
        Ok(completion)
    }

    fn allow_subscription(
        &self,
        cx: &Context,
        client: ClientKey,
        subscription: &Subscription,
        weight: usize,
    ) -> Result<(), Error> {
        self.dispatcher.allow_consumer(client)?;
        if subscription.browse && subscription.patterns.iter().any(|pattern| pattern.kind().is_any_topic()) {
            return Err(Error::NotBrowsable);
        }
        let (quotas, virtual_queues) = (self.quotas(cx), self.destinations.virtual_queues());
        quotas.allow_weight(weight)?;
        // A virtual topic's queue outlives its consumer, and one with a wildcard opens no destination. So these queues
        // are counted separately, against the limit on destinations.
        if virtual_queues.is_any_new(cx.policies(), &subscription.patterns) {
            quotas.allow_destination(virtual_queues.local_count())?;
        }
        Ok(())
    }

    /// Tells a new subscriber to advisories, and no other, of the clients and destinations that this node has now.
    fn send_current_advisories(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        key: ConsumerKey,
        pattern: &Pattern,
    ) {
        let mut current = Vec::new();
        if covers(pattern, "Connection") {
            current.extend(self.clients.iter().filter(|(_, it)| it.is_connected()).map(|(_, it)| it.advisory(true)));
        }
        if covers(pattern, "Consumer.>") {
            current.extend(self.dispatcher.all_advisories(&self.clients));
        }
        if covers(pattern, "Producer.>") {
            current.extend(self.clients.producers().advisories());
        }
        if covers(pattern, "Queue") || covers(pattern, "Topic") {
            let names = queues.destinations().map(|(_, state)| &state.name).filter(|name| !name.kind().is_temporary());
            current.extend(names.filter_map(|name| Advisory::destination(name, true)));
        }
        if covers(pattern, "TempQueue") || covers(pattern, "TempTopic") {
            current.extend(self.destinations.temporaries().advisories());
        }
        for advisory in current {
            let message = self.advisories.message_for(cx, advisory);
            if let Some(message) = message.filter(|message| pattern.matches(&message.head.destination)) {
                let topic = self.open(cx, queues, &message.head.destination);
                self.dispatcher.enqueue_for(cx, queues, key, topic, message);
            }
        }
    }

    fn unsubscribe(&mut self, cx: &mut Context, queues: &mut Subqueues, key: ConsumerKey) {
        let Some((consumer, abandoned)) = self.dispatcher.remove_consumer(cx, queues, key) else { return };
        self.delete_abandoned(cx, queues, abandoned);
        for advert in consumer.adverts() {
            self.destinations.adverts_mut().remove(advert);
        }
        if let Some(durable) = consumer.durable() {
            self.destinations.leave_durable(cx, durable);
        }
        if !consumer.is_browser() {
            for pattern in consumer.patterns() {
                self.advisories.count_listener(pattern, false);
            }
            self.advisories.report(|| self.dispatcher.advisories(&self.clients, key, &consumer, false));
        }
    }

    /// Ends a consumer against its client's will, and tells the client why.
    pub(super) fn end_consumer(&mut self, cx: &mut Context, queues: &mut Subqueues, key: ConsumerKey, cause: Error) {
        tracing::debug!(client = %key.client.0, id = key.id.0, ?cause, "ended a consumer");
        self.unsubscribe(cx, queues, key);
        self.clients.push_output(key.client, Output::ConsumerEnded(key.id, Box::new(cause)));
        self.after_command(cx, key.client);
    }

    /// Deletes former subscribers' subqueues. Their copies go too, whatever becomes of the transactions that settled them.
    pub(super) fn delete_abandoned(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        abandoned: Vec<AbandonedQueue>,
    ) {
        for AbandonedQueue { client, queue } in abandoned {
            let mut drop_copies =
                |it: &mut Transaction| it.drop_messages(cx, queues, |_, lease| lease.claim.queue == queue);
            for transaction in self.transactions.open_of(client) {
                drop_copies(transaction);
            }
            self.ingress.edit_commits(client, drop_copies);
            queues.delete(cx, queue);
        }
    }
}

/// Transactions.
impl Broker {
    fn stage_send(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        transaction: TransactionId,
        publish: Publish,
    ) -> Result<(), Error> {
        self.transactions.require_open(client, Some(transaction))?;
        // Routing it now makes a send that cannot work fail by itself, and not with the whole commit.
        let mut copies = Copies::new();
        self.route(cx, queues, &publish, &mut copies)?;
        let cost = cost_of(&copies).max(publish.cost());
        self.transactions.stage_send(cx, queues, client, transaction, publish, cost)
    }

    fn settle(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        settlement: &Settlement,
    ) -> Result<(), Error> {
        self.transactions.require_open(client, settlement.transaction)?;
        let settled = self.dispatcher.settle(cx, client, settlement);
        let Some(id) = settlement.transaction else {
            if let Some(cause) = &settlement.cause {
                self.dispatcher.note_reject_cause(&settled, cause);
            }
            self.dispatcher.end_deliveries(cx, queues, &mut self.clients, client, settled.deliveries);
            return Ok(());
        };
        self.transactions.stage_settlements(cx, queues, (&mut self.clients, &mut self.dispatcher), client, id, settled);
        Ok(())
    }

    fn transact(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        id: TransactionId,
        op: TransactionOp,
    ) -> Result<Answered, Error> {
        match op {
            TransactionOp::Begin => self.transactions.begin(cx, queues, client, id, false)?,
            TransactionOp::BeginUnordered => self.transactions.begin(cx, queues, client, id, true)?,
            TransactionOp::MarkRollbackOnly => self.transactions.mark_rollback_only(client, id),
            TransactionOp::Commit => {
                let transaction = self.transactions.take(&mut self.dispatcher, client, id)?;
                let transaction =
                    self.transactions.require_committable(cx, queues, &mut self.dispatcher, transaction)?;
                return Ok(Answered::WhenAdmitted(IngressWork::Commit(transaction)));
            }
            TransactionOp::Rollback => {
                let transaction = self.transactions.take(&mut self.dispatcher, client, id)?;
                self.roll_back(cx, queues, transaction);
            }
        }
        Ok(Answered::Now)
    }

    fn transact_xa(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        op: XaOp,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        match op {
            XaOp::Branch(xid, BranchStep::Join(id)) => {
                self.transactions.join_branch(cx, queues, client, *xid, id).map(|()| Answered::Now)
            }
            XaOp::Branch(xid, step) => self.finish_branch(cx, queues, client, &xid, step, remote),
            XaOp::ListPrepared => {
                let visible = access::visible_branches(queues, &self.transactions, &self.clients[client]);
                Ok(Answered::With(Reply::Prepared(visible)))
            }
        }
    }

    pub(super) fn roll_back(&mut self, cx: &mut Context, queues: &mut Subqueues, transaction: Transaction) {
        self.transactions.roll_back(cx, queues, &mut self.dispatcher, transaction);
    }

    fn finish_branch(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        xid: &Xid,
        step: BranchStep,
        remote: &mut impl RemoteView,
    ) -> Result<Answered, Error> {
        // A step may come while the branch's prepare waits for room: after a timeout, or in a failover client's replay.
        if let Some(submission) = self.ingress.withdraw_prepare(xid) {
            let preparer = submission.answer.client;
            self.conclude(cx, queues, Decided { submission, result: Ok(RoutedWork::default()) }, remote);
            self.after_command(cx, preparer);
        }
        Ok(match self.transactions.finish_branch(cx, queues, &mut self.dispatcher, xid, step)? {
            BranchProgress::Done => Answered::Now,
            BranchProgress::Empty => Answered::With(Reply::NothingToCommit),
            BranchProgress::Admit(transaction) => Answered::WhenAdmitted(IngressWork::Commit(transaction)),
            BranchProgress::AlreadyPrepared => {
                self.decide_prepared(cx, queues, client, xid, step, remote)?;
                Answered::Now
            }
        })
    }

    pub(super) fn decide_prepared(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        client: ClientKey,
        xid: &Xid,
        step: BranchStep,
        remote: &mut impl RemoteView,
    ) -> Result<(), Error> {
        tracing::debug!(%xid, ?step, "deciding a prepared branch");
        self.transactions.drop_replay(cx, queues, &mut self.dispatcher, xid);
        match step {
            BranchStep::Commit | BranchStep::CommitAtOnce => self.commit_prepared(cx, queues, client, xid, remote)?,
            BranchStep::Rollback => {
                let branch = self.transactions.take_prepared(cx, xid);
                self.roll_back(cx, queues, branch);
            }
            BranchStep::Prepare | BranchStep::Join(_) => {}
        }
        self.clients.note_write(cx, client);
        Ok(())
    }
}
