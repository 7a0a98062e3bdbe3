//! Translates what a client asks for into the broker's actions.

use std::collections::VecDeque;
use std::mem::take;
use std::num::NonZeroU64;
use std::sync::Arc;

use smol_str::SmolStr;

use super::codec::commands::{self as wire, ADD, ConnectionInfo, DestinationInfo, Id, REMOVE, RemoveInfo, Request};
use super::consumers::{Consumers, DELIVERED};
use super::exception::{Class, Failure, required};
use super::producers::{MAX_ID_BYTES, Producers};
use super::purpose::Purpose;
use super::transactions::Transactions;
use super::{moved, names};
use crate::broker::api::{Action, Bridged, Management, SendOptions, TransactionId, TransactionOp};
use crate::message::Resend;
use crate::security;

struct Login {
    connection: SmolStr,
    /// A `failover:` client resends the requests that it has no answer for.
    resends: bool,
}

/// Translates a client's requests, and tracks what the client has set up on its connection.
pub(super) struct Translator {
    login: Option<Login>,
    /// Held only until the connection checks them.
    pub(super) credentials: security::Login,
    pub(super) producers: Producers,
    pub(super) consumers: Consumers,
    transactions: Transactions,
    max_body_bytes: usize,
    /// Actions that need no answer, and that are sent before the main action of the current request.
    pub(super) leading_actions: VecDeque<Action>,
}

impl Translator {
    pub(super) fn new(nonce: u64, max_body_bytes: usize) -> Self {
        let (credentials, producers, transactions, leading_actions) = Default::default();
        Self {
            login: None,
            credentials,
            producers,
            consumers: Consumers::new(nonce),
            transactions,
            max_body_bytes,
            leading_actions,
        }
    }

    pub(super) fn is_logged_in(&self) -> bool {
        self.login.is_some()
    }

    pub(super) fn fails_over(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.resends)
    }

    pub(super) fn log_out(&mut self) {
        self.login = None;
        self.producers = Producers::default();
        self.transactions.clear();
    }

    /// Translates a request, and moves the fields that it needs out of it.
    pub(super) fn translate(&mut self, request: &mut Request) -> Result<(Action, Purpose), Failure> {
        let action = match request {
            Request::Connection(info) => return self.connect(take(info)),
            Request::Shutdown(_) => return Ok((Action::Disconnect, Purpose::Shutdown)),
            Request::Broker(_) => {
                return Err(Failure::Violation("a broker must introduce itself before its login".into()));
            }
            Request::Remove(_) if self.login.is_none() => Action::Barrier,
            Request::Remove(info) => self.remove(take(info))?,
            // A failover client's replay includes its own placeholders for the responses that it awaits.
            Request::Response(_) | Request::KeepAlive(_) | Request::Flush(_) | Request::ConnectionControl(_) => {
                Action::Barrier
            }
            _ if self.login.is_none() => return Err(Class::IllegalState.because("the connection has not logged in")),
            Request::Message(message) => {
                let transaction = self.transactions.of(message.fields.transaction.as_ref())?;
                let unattended = !message.fields.base.response_required;
                let fails_too = transaction.filter(|_| unattended);
                match self.send(message, transaction, unattended) {
                    Ok(action) => action,
                    Err(failure) => {
                        self.mark_rollback_only(fails_too);
                        return Err(failure);
                    }
                }
            }
            Request::Blob(message) => {
                self.mark_rollback_only(self.transactions.of(message.fields.transaction.as_ref())?);
                return Err(Class::Jms.because("blob messages are not supported"));
            }
            Request::Ack(ack) => {
                // A `DELIVERED` acknowledgement is not transactional, and may name a transaction that has ended.
                let transaction =
                    if ack.kind == DELIVERED { None } else { self.transactions.of(ack.transaction.as_ref())? };
                self.consumers.acknowledge(ack, transaction)?
            }
            Request::Transaction(info) => return self.transactions.translate(info),
            Request::Pull(pull) => self.consumers.pull(pull)?,
            Request::ConsumerControl(control) => self.consumers.control(control)?,
            Request::Consumer(info) => match self
                .consumers
                .add(take(info), &self.login.as_ref().expect("it was just checked").connection)?
            {
                Some((id, subscription)) => return Ok((Action::Subscribe(id, subscription), Purpose::Subscribe(id))),
                None => Action::Barrier,
            },
            Request::Producer(info) => self.producers.add(take(info))?,
            Request::Session(_) => Action::Barrier,
            Request::Destination(info) => destination(take(info))?,
            Request::Unsubscribe(info) => {
                Action::Manage(Management::DeleteDurable(required(info.subscription.take(), "subscription")?))
            }
        };
        Ok((action, Purpose::Plain))
    }

    fn connect(&mut self, info: ConnectionInfo) -> Result<(Action, Purpose), Failure> {
        let connection =
            required(info.connection.and_then(|id| id.value.clone()).filter(|id| !id.is_empty()), "connection id")?;
        match &self.login {
            Some(login) if login.connection == connection => return Ok((Action::Barrier, Purpose::Plain)),
            Some(_) => return Err(Class::IllegalState.because("a socket carries one connection at a time")),
            None if connection.len() > MAX_ID_BYTES => {
                return Err(Failure::limit("bytes in a connection's id", MAX_ID_BYTES));
            }
            // The node's own connection ids never fail over, so a client that claims one could only be trying to steal
            // its replies.
            None if is_given_by_node(&connection) => {
                return Err(Class::IllegalState.because("ids of this form belong to STOMP and embedded connections"));
            }
            None => {}
        }
        self.login = Some(Login { connection: connection.clone(), resends: info.fault_tolerant });
        self.credentials = security::Login::new(&info.user.unwrap_or_default(), &info.password.unwrap_or_default());
        let action = Action::connect(connection, info.client_id.filter(|id| !id.is_empty()));
        Ok((action, if info.failover_reconnect { Purpose::Reconnect } else { Purpose::Login }))
    }

    /// Whether a send can take the fast path: it needs no response, and is in no transaction or producer window.
    #[inline]
    pub(super) fn is_plain_async(&self, fields: &wire::MessageFields) -> bool {
        let is_plain = !fields.base.response_required && fields.transaction.is_none();
        is_plain && self.is_logged_in() && self.producers.windowed(fields).is_none()
    }

    pub(super) fn send(
        &mut self,
        message: &mut wire::Message,
        transaction: Option<TransactionId>,
        unattended: bool,
    ) -> Result<Action, Failure> {
        // Transacted sends are not deduplicated by id. A transaction is replayed as a whole, and XA branches may commit
        // out of order.
        let audited = transaction.is_none() && self.fails_over();
        let resend = if audited { Resend::ById } else { Resend::Unknown };
        let arrival = NonZeroU64::new(message.fields.broker_in_time as u64);
        let arrival = arrival.filter(|_| message.fields.received_by_bridge);
        let bridged =
            arrival.map(|arrival| Bridged { arrival, redelivered: message.fields.redeliveries > 0, is_copied: false });
        let (mut message, also) = self.producers.message(message, resend, self.max_body_bytes)?;
        let is_moved = bridged.is_some() && transaction.is_none();
        let subscription =
            is_moved.then(|| moved::take_address(&mut Arc::make_mut(&mut message).head)).flatten().map(Box::new);
        let options = SendOptions { also, transaction, declared_temporaries: true, unattended, bridged, subscription };
        Ok(Action::Send(message, options))
    }

    /// The client does not wait for a transacted send, so the commit must report its failure.
    fn mark_rollback_only(&mut self, transaction: Option<TransactionId>) {
        self.leading_actions.extend(transaction.map(|id| Action::Transaction(id, TransactionOp::MarkRollbackOnly)));
    }

    fn remove(&mut self, info: RemoveInfo) -> Result<Action, Failure> {
        let (consumers, action) = match required(info.object, "object id")? {
            Id::Producer(id) => {
                self.leading_actions.extend(self.producers.remove((id.session, id.value)..=(id.session, id.value)));
                return Ok(Action::Barrier);
            }
            Id::Consumer(id) => ((id.session, id.value)..=(id.session, id.value), Action::Barrier),
            Id::Session(id) => {
                let members = (id.value, i64::MIN)..=(id.value, i64::MAX);
                self.leading_actions.extend(self.producers.remove(members.clone()));
                (members, Action::Barrier)
            }
            Id::Connection(_) => {
                self.log_out();
                ((i64::MIN, i64::MIN)..=(i64::MAX, i64::MAX), Action::LogOut)
            }
            _ => return Err(Failure::Violation("an id of this type cannot be removed".into())),
        };
        self.leading_actions.extend(self.consumers.remove(consumers, info.last_delivered));
        Ok(action)
    }
}

fn destination(info: DestinationInfo) -> Result<Action, Failure> {
    let destination = names::single(required(info.destination.as_deref(), "destination")?)?;
    match info.operation {
        ADD if destination.kind().is_temporary() => Ok(Action::Manage(Management::CreateTemporary(destination))),
        // A queue or topic is created on first use.
        ADD => Ok(Action::Barrier),
        REMOVE => Ok(Action::Manage(Management::DeleteDestination(destination))),
        operation => Err(Failure::Violation(format!("destination operation {operation} is unknown"))),
    }
}

fn is_given_by_node(connection: &str) -> bool {
    connection
        .strip_prefix("ID:")
        .is_some_and(|nonce| nonce.len() == 16 && nonce.bytes().all(|it| it.is_ascii_hexdigit()))
}
