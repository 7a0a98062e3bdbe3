//! The connected clients: who each one is, and what it has yet to be told.
//!
//! A client's consumers, transactions and blocked sends belong to the parts that handle them, under its [`ClientKey`].

mod connection_ids;
mod output;
mod producers;

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Arc;

use smol_str::SmolStr;

use self::connection_ids::ConnectionIds;
use self::output::OutputQueue;
use self::producers::Producers;
use super::advisories::{Advisories, Advisory};
use super::api::{BridgeSettings, ClientKey, ConsumerId, Error, Output, Reply, RequestId};
use crate::base::slab::Slab;
use crate::context::Context;
use crate::demand::{Advert, AdvertEpoch, BEHIND_BRIDGE};
use crate::message::Destination;
use crate::security::{Denial, Principal, Realm, Right};
use crate::store::BatchId;

/// Names a consumer on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ConsumerKey {
    pub(super) client: ClientKey,
    pub(super) id: ConsumerId,
}

/// What is needed to answer a command, now or once it has finished waiting.
pub(super) struct PendingAnswer {
    pub(super) client: ClientKey,
    /// Set if the client asked for a confirmation.
    pub(super) request: Option<RequestId>,
    /// How much of the client's command window the command still takes.
    pub(super) charge: u64,
}

/// What the current access rules mean for a client that logged in under earlier ones.
pub(super) enum LoginReview {
    /// The client may no longer log in.
    Revoked,
    /// The client now has these rights.
    Renewed(Arc<Principal>),
}

struct Authenticated {
    principal: Arc<Principal>,
    address: SocketAddr,
    /// The last destination that passed the check for a send. Most producers keep to one.
    last_written: Option<Destination>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Open,
    /// The client has disconnected. The node finishes its sends and deliveries, and then confirms this request.
    Closing(Option<RequestId>),
    Closed,
}

#[derive(Default)]
pub(super) struct ClientState {
    /// Empty until the client connects.
    connection: SmolStr,
    client_id: Option<SmolStr>,
    /// A client without a login may do everything.
    login: Option<Authenticated>,
    bridge: Option<Arc<BridgeSettings>>,
    phase: Phase,
    /// The batch with the client's latest write. Its confirmations wait for this.
    written: BatchId,
    /// The connection has been told to stop reading until its blocked sends are admitted.
    paused: bool,
    output: OutputQueue,
    /// It is in [`Clients::with_output`].
    marked: bool,
}

#[derive(Default)]
pub(super) struct Clients {
    states: Slab<ClientKey, ClientState>,
    by_client_id: BTreeMap<SmolStr, ClientKey>,
    connection_ids: ConnectionIds,
    producers: Producers,
    /// The clients whose output queues are not empty.
    with_output: Vec<ClientKey>,
    /// The other nodes know this node's adverts up to this epoch.
    announced: AdvertEpoch,
    /// The latest users and rules, if they have changed since the start. A login that was verified just before the
    /// change may arrive after it.
    realm: Option<Arc<Realm>>,
}

impl ClientState {
    pub(super) fn connection(&self) -> &SmolStr {
        &self.connection
    }

    pub(super) fn is_connected(&self) -> bool {
        !self.connection.is_empty()
    }

    pub(super) fn client_id(&self) -> Option<&SmolStr> {
        self.client_id.as_ref()
    }

    pub(super) fn bridge(&self) -> Option<&Arc<BridgeSettings>> {
        self.bridge.as_ref()
    }

    /// Whether the node still takes its commands.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(super) fn principal(&self) -> Option<&Principal> {
        self.login.as_ref().map(|login| &*login.principal)
    }

    pub(super) fn user(&self) -> Option<&SmolStr> {
        self.principal()?.name()
    }

    pub(super) fn address(&self) -> Option<SocketAddr> {
        self.login.as_ref().map(|login| login.address)
    }

    pub(super) fn advisory(&self, added: bool) -> Advisory {
        Advisory::connection(&self.connection, self.client_id(), added)
    }

    fn confirm(&mut self, cx: &mut Context, request: Option<RequestId>, epoch: Option<AdvertEpoch>) {
        if let Some(request) = request {
            self.output.push_answer(Output::Confirmed(request, Reply::Done), cx.writes.flush_soon(self.written), epoch);
        }
    }

    fn mark(&mut self, client: ClientKey, with_output: &mut Vec<ClientKey>) {
        if !self.marked && !self.output.is_empty() {
            self.marked = true;
            with_output.push(client);
        }
    }
}

impl Index<ClientKey> for Clients {
    type Output = ClientState;

    fn index(&self, client: ClientKey) -> &ClientState {
        &self.states[&client]
    }
}

/// Identity and rights.
impl Clients {
    pub(super) fn add(&mut self, client: ClientKey) {
        self.states.insert(client, ClientState::default());
    }

    pub(super) fn remove(&mut self, client: ClientKey) {
        self.states.remove(&client);
    }

    pub(super) fn get(&self, client: ClientKey) -> Option<&ClientState> {
        self.states.get(&client)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ClientKey, &ClientState)> {
        self.states.iter()
    }

    pub(super) fn count(&self) -> usize {
        self.states.len()
    }

    pub(super) fn producers(&self) -> &Producers {
        &self.producers
    }

    pub(super) fn producers_mut(&mut self) -> &mut Producers {
        &mut self.producers
    }

    fn state_mut(&mut self, client: ClientKey) -> &mut ClientState {
        self.states.get_mut(&client).expect("the client is connected")
    }

    pub(super) fn log_in(&mut self, client: ClientKey, principal: Arc<Principal>, address: SocketAddr) {
        self.state_mut(client).login = Some(Authenticated { principal, address, last_written: None });
    }

    pub(super) fn set_realm(&mut self, realm: Arc<Realm>) {
        self.realm = Some(realm);
    }

    /// Holds a client's login against the latest rules. Returns `None` if there is nothing to review.
    pub(super) fn review_login(&mut self, client: ClientKey) -> Option<LoginReview> {
        let state = self.states.get_mut(&client).filter(|state| state.is_open())?;
        let (realm, login) = (self.realm.as_ref()?, state.login.as_mut()?);
        let Some(principal) = realm.review(&login.principal) else { return Some(LoginReview::Revoked) };
        (login.principal, login.last_written) = (Arc::new(principal), None);
        Some(LoginReview::Renewed(Arc::clone(&login.principal)))
    }

    /// Fails unless the client may write to `to` and to each of `also`.
    pub(super) fn authorize_send(
        &mut self,
        client: ClientKey,
        to: &Destination,
        also: &[Destination],
    ) -> Result<(), Denial> {
        let login = self.state_mut(client).login.as_mut().filter(|login| login.principal.is_restricted());
        let Some(Authenticated { principal, last_written, .. }) = login else { return Ok(()) };
        for name in [to].into_iter().chain(also).filter(|&name| Some(name) != last_written.as_ref()) {
            principal.require(Right::Write, &name.into())?;
        }
        *last_written = Some(to.clone());
        Ok(())
    }

    /// Fails if the connection id belongs to another user, on this node or elsewhere.
    pub(super) fn verify_connection_id(&self, client: ClientKey, connection: &SmolStr) -> Result<(), Denial> {
        self.connection_ids.verify(connection, self[client].user())
    }

    /// The earlier client that a new one replaces: one with the same client id and connection id has reconnected. A
    /// client that `takes_over` needs only the same user.
    pub(super) fn replaced_by(
        &self,
        client: ClientKey,
        connection: &SmolStr,
        client_id: &SmolStr,
        takes_over: bool,
    ) -> Result<Option<ClientKey>, Error> {
        let gives_way = |holder: &ClientState| {
            holder.connection == *connection || (takes_over && holder.user() == self[client].user())
        };
        match self.by_client_id.get(client_id) {
            Some(&holder) if !gives_way(&self[holder]) => Err(Error::ClientIdInUse(client_id.clone())),
            holder => Ok(holder.copied()),
        }
    }

    /// Gives a client its ids, which the caller has verified.
    pub(super) fn connect(
        &mut self,
        advisories: &mut Advisories,
        client: ClientKey,
        connection: SmolStr,
        client_id: Option<SmolStr>,
    ) {
        let state = self.states.get_mut(&client).expect("the client is connected");
        self.by_client_id.extend(client_id.clone().map(|client_id| (client_id, client)));
        self.connection_ids.claim(&connection, state.user());
        (state.connection, state.client_id) = (connection, client_id);
        advisories.report(|| [state.advisory(true)]);
    }

    /// Gives a connected client a bridge's client id, which must be free.
    pub(super) fn become_bridge(&mut self, client: ClientKey, settings: Arc<BridgeSettings>) {
        let (state, client_id) = (self.state_mut(client), settings.name.client_id());
        assert!(state.client_id.replace(client_id.clone()).is_none(), "a bridge connects without a client id");
        state.bridge = Some(settings);
        assert!(self.by_client_id.insert(client_id, client).is_none(), "a bridge's earlier connection is closed first");
    }

    /// Reserves the connection id of an ActiveMQ client for a bridge. If a user of the mesh has had that id, replies
    /// for that user may still come, so the bridge must be the same user, or an administrator.
    pub(super) fn claim_for_bridge(&mut self, bridge: ClientKey, id: &SmolStr) -> Result<(), Denial> {
        let state = &self.states[&bridge];
        let is_trusted = state.principal().is_none_or(|principal| principal.require_administrator().is_ok());
        self.connection_ids.verify_for_bridge(id, |user| is_trusted || user.as_ref() == state.user())?;
        self.connection_ids.claim(id, Some(&BEHIND_BRIDGE));
        Ok(())
    }

    pub(super) fn release_for_bridge(&mut self, id: &SmolStr) {
        self.connection_ids.release(id);
    }

    /// Frees a client's ids for others to use.
    pub(super) fn release_ids(&mut self, advisories: &mut Advisories, client: ClientKey) {
        let state = self.states.get_mut(&client).expect("the client is connected");
        if state.is_connected() {
            advisories.report(|| [state.advisory(false)]);
            self.connection_ids.release(&mem::take(&mut state.connection));
        }
        if let Some(client_id) = state.client_id.take() {
            self.by_client_id.remove(&client_id);
        }
    }

    /// Reserves a client's connection id for its user, because it now owns a temporary destination.
    pub(super) fn remember_owner(&mut self, client: ClientKey) {
        let state = &self.states[&client];
        self.connection_ids.remember(&state.connection, state.user());
    }

    /// Notes which users have connection ids on other nodes.
    pub(super) fn learn(&mut self, advert: &Advert, holds: bool) {
        self.connection_ids.learn(advert, holds);
    }

    /// Call once all of a turn's adverts have been learned.
    pub(super) fn finish_learning(&mut self) {
        self.connection_ids.remember_anonymous();
    }
}

/// Output. Nothing that is queued leaves until the client is marked, which [`Self::after_command`] also does.
impl Clients {
    /// Makes the client's next confirmation wait for all that the node has written so far.
    pub(super) fn note_write(&mut self, cx: &Context, client: ClientKey) {
        if let Some(state) = self.states.get_mut(&client) {
            state.written = cx.writes.latest();
        }
    }

    /// Queues an output in order with the deliveries.
    pub(super) fn push_output(&mut self, client: ClientKey, output: Output) {
        self.state_mut(client).output.push(output, BatchId::default());
    }

    /// Queues an output that answers no command, and marks the client. It leaves once the batch `after` is done.
    pub(super) fn send(&mut self, client: ClientKey, output: Output, after: BatchId) {
        let state = self.states.get_mut(&client).expect("the client is connected");
        state.output.push(output, after);
        state.mark(client, &mut self.with_output);
    }

    pub(super) fn return_credit(&mut self, client: ClientKey, charge: u64) {
        self.state_mut(client).output.return_credit(charge);
    }

    /// Confirms or refuses a command, unless its client has gone.
    pub(super) fn answer(&mut self, cx: &mut Context, pending: PendingAnswer, result: Result<(), Error>) {
        let Some(state) = self.states.get_mut(&pending.client) else { return };
        match result {
            Ok(()) => state.confirm(cx, pending.request, None),
            Err(error) => {
                tracing::debug!(client = %pending.client.0, ?error, "refused a command");
                let after = cx.writes.flush_soon(state.written);
                state.output.push_answer(Output::Refused(pending.request, Box::new(error)), after, None);
            }
        }
        state.output.return_credit(pending.charge);
    }

    /// Confirms a command once the other nodes know this node's adverts up to `epoch`.
    pub(super) fn confirm_when_announced(&mut self, cx: &mut Context, pending: PendingAnswer, epoch: AdvertEpoch) {
        let state = self.state_mut(pending.client);
        state.confirm(cx, pending.request, Some(epoch));
        state.output.return_credit(pending.charge);
    }

    /// Makes the client's next deliveries wait for the answers that are queued.
    pub(super) fn answer_before_delivering(&mut self, client: ClientKey) {
        self.state_mut(client).output.keep_order();
    }

    /// Answers a query. The answer may reflect other clients' writes, so it waits for all writes so far.
    pub(super) fn answer_with(&mut self, cx: &mut Context, pending: PendingAnswer, reply: Reply) {
        let output = &mut self.state_mut(pending.client).output;
        if let Some(request) = pending.request {
            let after = cx.writes.flush_soon(cx.writes.latest());
            output.push_answer(Output::Confirmed(request, reply), after, None);
        }
        output.return_credit(pending.charge);
    }

    /// Tells a connection to stop reading until none of its work is blocked.
    pub(super) fn pause(&mut self, client: ClientKey) {
        if !mem::replace(&mut self.state_mut(client).paused, true) {
            tracing::debug!(client = %client.0, "paused a connection: too many sends are blocked");
            self.push_output(client, Output::Pause(true));
        }
    }

    /// Takes no more commands from the client. [`Self::after_command`] closes it once its work is finished.
    pub(super) fn begin_closing(&mut self, client: ClientKey, request: Option<RequestId>) {
        self.state_mut(client).phase = Phase::Closing(request);
    }

    /// Closes the client without waiting for its work.
    pub(super) fn close(&mut self, client: ClientKey) {
        self.state_mut(client).phase = Phase::Closed;
        self.push_output(client, Output::Closed);
    }

    /// Resumes or closes a client if it waits for nothing more, and marks it if it has output.
    pub(super) fn after_command(&mut self, cx: &mut Context, client: ClientKey, is_blocked: bool, is_flushed: bool) {
        let Some(state) = self.states.get_mut(&client) else { return };
        if !is_blocked && mem::take(&mut state.paused) {
            tracing::debug!(client = %client.0, "resumed a connection");
            state.output.push(Output::Pause(false), BatchId::default());
        }
        if !is_blocked
            && is_flushed
            && let Phase::Closing(request) = &mut state.phase
        {
            let request = request.take();
            state.confirm(cx, request, None);
            state.output.push_answer(Output::Closed, cx.writes.flush_soon(state.written), None);
            state.phase = Phase::Closed;
        }
        state.mark(client, &mut self.with_output);
    }

    pub(super) fn set_announced(&mut self, epoch: AdvertEpoch) {
        self.announced = epoch;
    }

    /// Hands over the outputs that no longer wait for anything.
    pub(super) fn release_outputs(&mut self, cx: &Context, mut send: impl FnMut(ClientKey, Vec<Output>)) {
        for client in mem::take(&mut self.with_output) {
            let Some(state) = self.states.get_mut(&client) else { continue };
            let outputs = state.output.release(self.announced, &cx.writes);
            state.marked = false;
            state.mark(client, &mut self.with_output);
            if !outputs.is_empty() {
                send(client, outputs);
            }
        }
    }

    /// Frees the capacity that a burst left behind.
    pub(super) fn shrink(&mut self) {
        for state in self.states.values_mut() {
            state.output.shrink();
        }
        self.states.shrink();
    }

    pub(super) fn check(&self) {
        for (client, state) in self.iter() {
            assert!(state.marked || state.output.is_empty(), "{client:?} has output that nothing will release");
            let listed = state.client_id().is_none_or(|id| self.by_client_id.get(id) == Some(&client));
            assert!(listed, "{client:?} is not listed under its client id");
        }
        let listed = self.with_output.iter().filter(|client| self.states.contains_key(*client)).count();
        assert_eq!(listed, self.states.values().filter(|state| state.marked).count(), "the clients with output");
        self.producers.check(|client| self.states.contains_key(&client));
    }
}
