//! Applies the access rules to commands, whatever their protocol. A client without a login may do everything.
//!
//! Sends are checked by `Clients::authorize_send`, which caches its last answer.

use smol_str::SmolStr;

use super::api::{Action, ClientKey, Management, XaOp, Xid};
use super::clients::ClientState;
use super::destinations::Durables;
use super::transactions::{Transaction, Transactions};
use crate::context::Context;
use crate::demand::DurableKey;
use crate::message::Pattern;
use crate::queues::Subqueues;
use crate::security::{Denial, Principal, Right};

pub(super) fn authorize(
    cx: &Context,
    queues: &Subqueues,
    durables: &Durables,
    transactions: &Transactions,
    client: ClientKey,
    state: &ClientState,
    action: &Action,
) -> Result<(), Denial> {
    let Some(principal) = state.principal() else { return Ok(()) };
    // Subscribing anew under a durable subscription's name deletes its messages, just as removing it does.
    let may_replace = |name: &SmolStr| {
        let Some(client_id) = state.client_id().cloned() else { return Ok(()) };
        may_read(principal, durables.patterns(cx, &DurableKey { client_id, name: name.clone() }))
    };
    match action {
        // Even where there are no rules, not every user may administer.
        Action::Manage(Management::DeleteDestination(name)) if !name.kind().is_temporary() => {
            principal.require(Right::Admin, &name.into())
        }
        _ if !principal.is_restricted() => Ok(()),
        Action::Manage(Management::AddProducer(_, names)) => {
            names.iter().try_for_each(|name| principal.require(Right::Write, &name.into()))
        }
        // A bridge learns of every consumer, as an ActiveMQ broker does from these.
        Action::Manage(Management::BecomeBridge(_)) => {
            principal.require(Right::Read, &"topic://ActiveMQ.Advisory.Consumer.>".parse().expect("a valid pattern"))
        }
        Action::Subscribe(_, subscription) => {
            may_read(principal, &subscription.patterns)?;
            subscription.durable.as_ref().map_or(Ok(()), may_replace)
        }
        Action::Manage(Management::DeleteDurable(name)) => may_replace(name),
        Action::Xa(XaOp::Branch(xid, _)) => {
            transactions.others_parts(client, xid).try_for_each(|part| may_finish(queues, principal, part))
        }
        // The other commands affect only what the client already has.
        _ => Ok(()),
    }
}

pub(super) fn may_read<'a>(
    principal: &Principal,
    patterns: impl IntoIterator<Item = &'a Pattern>,
) -> Result<(), Denial> {
    patterns.into_iter().try_for_each(|pattern| principal.require(Right::Read, pattern))
}

/// The prepared branches that a client may finish. It is told of no others.
pub(super) fn visible_branches(queues: &Subqueues, transactions: &Transactions, state: &ClientState) -> Vec<Xid> {
    let principal = state.principal().filter(|principal| principal.is_restricted());
    let is_visible = |branch| principal.is_none_or(|principal| may_finish(queues, principal, branch).is_ok());
    transactions.prepared().iter().filter(|(_, branch)| is_visible(branch)).map(|(xid, _)| xid.clone()).collect()
}

/// Any connection may finish a branch, if its user could have done the same work or administers what the work touches.
fn may_finish(queues: &Subqueues, principal: &Principal, branch: &Transaction) -> Result<(), Denial> {
    let sent = branch.sends().iter().flat_map(|send| [&send.message.head.destination].into_iter().chain(&send.also));
    let read = branch.claims().map(|claim| &queues[queues[claim.queue].destination].name);
    let mut needed = sent.map(|name| (Right::Write, name)).chain(read.map(|name| (Right::Read, name)));
    needed.try_for_each(|(right, name)| {
        principal.require(Right::Admin, &name.into()).or_else(|_| principal.require(right, &name.into()))
    })
}
