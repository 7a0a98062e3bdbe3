//! A client's identity, in any protocol: its login, the user name on its messages, and its entries in the audit log.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::broker::api;
use crate::message::{Message, USER_ID, Value};
use crate::security::{AuditEvent, Denial, Login, Peer, Principal, SecurityState};

pub(super) struct ClientIdentity {
    security: Arc<SecurityState>,
    peer: Peer,
    principal: Option<Arc<Principal>>,
    /// Its listener lets it take its client id from the user's earlier connection.
    pub(super) steals_links: bool,
    is_node: bool,
}

impl ClientIdentity {
    pub(super) fn new(security: Arc<SecurityState>, peer: Peer, steals_links: bool) -> Self {
        Self { security, peer, principal: None, steals_links, is_node: false }
    }

    /// For a connection that the node has dialled. It needs no login, and may do everything.
    pub(super) fn of_node(security: Arc<SecurityState>, peer: Peer) -> Self {
        Self { is_node: true, ..Self::new(security, peer, false) }
    }

    pub(super) fn is_node(&self) -> bool {
        self.is_node
    }

    /// Its rights under the present rules, unless it is not logged in or may no longer be.
    pub(super) fn principal(&self) -> Option<Principal> {
        self.security.realm().review(self.principal.as_ref()?)
    }

    pub(super) fn address(&self) -> std::net::SocketAddr {
        self.peer.address
    }

    pub(super) fn is_logged_in(&self) -> bool {
        self.principal.is_some() || self.is_node
    }

    /// Whether the node requires a login that this client has not yet made.
    pub(super) fn needs_login(&self) -> bool {
        !self.is_logged_in() && self.security.realm().asks_for_logins()
    }

    fn user(&self) -> Option<&SmolStr> {
        self.principal.as_ref()?.name()
    }

    pub(super) async fn log_in(&mut self, login: &Login) -> Result<Arc<Principal>, Denial> {
        self.principal = None;
        let principal = self.security.log_in(&self.peer, login).await?;
        self.security.record_login(&principal, &self.peer, "the broker");
        Ok(self.principal.insert(principal).clone())
    }

    /// Sets `JMSXUserID` to the logged-in user, replacing any value that the client gave.
    pub(super) fn stamp_user(&self, message: &mut Arc<Message>) {
        if self.user().is_some() || message.head.property(USER_ID).is_some() {
            let properties = &mut Arc::make_mut(message).head.properties;
            properties.retain(|(name, _)| name != USER_ID);
            if let Some(user) = self.user() {
                properties.reserve_exact(1);
                properties.push((SmolStr::new_static(USER_ID), Value::String(user.clone())));
            }
        }
    }

    pub(super) fn audit_refusal(&self, refusal: &api::Error) {
        if matches!(
            refusal,
            api::Error::Denied(_) | api::Error::Withdrawn(_) | api::Error::NotOwner(_) | api::Error::Limit { .. }
        ) {
            self.record(AuditEvent::Refusal, refusal);
        }
    }

    pub(super) fn record(&self, event: AuditEvent, detail: impl std::fmt::Display) {
        self.security.record(event, self.user().map(SmolStr::as_str), &self.peer, detail);
    }
}
