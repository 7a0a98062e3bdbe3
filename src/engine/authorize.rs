//! Checks an operator's request from another node against the links' directions and filters.
//!
//! Any node may ask another for figures. It may read or destroy messages only if the links would let
//! it consume them, and it may add messages only if the links would let it send them.

use std::fmt::Display;
use std::sync::Arc;

use super::admin::Requester;
use crate::base::identity::NodeName;
use crate::broker::FarSite;
use crate::context::Context;
use crate::mesh::Mesh;
use crate::message::Destination;
use crate::operations::{Rejection, RejectionKind, Request, Scan, ScanAction};

/// Which of a node's messages a request reads, destroys or moves.
enum Scope<'a> {
    Nothing,
    One(&'a Destination),
    Everything,
}

/// The request's scope, and the destination that it adds messages to.
fn scope_of(request: &Request) -> (Scope<'_>, Option<&Destination>) {
    match request {
        Request::Status | Request::Summary | Request::List(..) | Request::Explain(_) => (Scope::Nothing, None),
        Request::Probe { .. } | Request::DrainBlockers(_) => (Scope::Nothing, None),
        // The node reads its own file, so the requester has no say in what changes.
        Request::Reload => (Scope::Nothing, None),
        Request::Scan(Scan { destination, action, .. }) => {
            // A temporary destination passes every filter, but only its owner can consume it.
            let scope = if destination.kind().is_temporary() { Scope::Everything } else { Scope::One(destination) };
            (scope, if let ScanAction::Move(to) = action { Some(to) } else { None })
        }
        Request::Send(head, _) => (Scope::Nothing, Some(&head.destination)),
        Request::DropSubscription { .. } | Request::SettleBranch { .. } | Request::SettleDoubt { .. } => {
            (Scope::Everything, None)
        }
        Request::Drain(_)
        | Request::CancelDrain
        | Request::Forget(_)
        | Request::ForgetBroker(_)
        | Request::AcceptStore => (Scope::Everything, None),
    }
}

fn barred(what: impl Display, from: &NodeName, to: &NodeName, holder: &NodeName) -> Rejection {
    RejectionKind::Forbidden.because(format_args!("no link lets {what} go from {from} to {to}; ask {holder} itself"))
}

/// Checks a request that this node is to carry out.
pub(super) fn authorize(
    cx: &Context,
    mesh: &mut Mesh,
    requester: &Requester,
    request: &Request,
) -> Result<(), Rejection> {
    let (own, topology) = (cx.name(), cx.topology());
    let site = match requester {
        Requester::Admin(_) => own,
        Requester::Node(node, _) => node,
    };
    // Forgetting a node moves its durable subscriptions here. So the requester and this node must each be one that
    // could take all of that node's messages, unless the topology file no longer lists the node.
    if let Request::Forget(node) = request
        && topology.nodes.contains_key(node)
        && let Some(site) = [site, own].into_iter().find(|site| !topology.carries_everything(node, site))
    {
        return Err(RejectionKind::Forbidden.because(format_args!(
            "no link lets every destination go from {node} to {site}; take {node} out of the file and reload first"
        )));
    }
    if site == own {
        return Ok(());
    }
    let (scope, filled) = scope_of(request);
    if let Some(name) = filled.filter(|name| !mesh.admits(site, name)) {
        return Err(barred(name, site, own, own));
    }
    match scope {
        Scope::One(name) if mesh.next_hop(name, site).is_err() => Err(barred(name, own, site, own)),
        Scope::Everything if !topology.carries_everything(own, site) => {
            Err(barred("every destination", own, site, own))
        }
        _ => Ok(()),
    }
}

/// Checks a request that this node is to pass on to `holder`. If that runs an earlier version, it checks a request
/// that concerns all its messages against the links' directions only.
pub(super) fn authorize_forwarding(cx: &Context, holder: &NodeName, request: &Request) -> Result<(), Rejection> {
    match scope_of(request).0 {
        Scope::Everything if !cx.topology().carries_everything(holder, cx.name()) => {
            Err(barred("every destination", holder, cx.name(), holder))
        }
        _ => Ok(()),
    }
}

/// The requester of a scan, if the links restrict it. The scan must then check each message, because only the message
/// shows which destinations it has been in, and where a dead letter goes back to.
pub(super) fn restricted_site(cx: &Context, requester: &Requester) -> Option<FarSite> {
    let (topology, holder) = (cx.topology(), cx.name());
    let Requester::Node(site, _) = requester else { return None };
    let is_open = topology.carries_everything(site, holder) && topology.carries_everything(holder, site);
    (!is_open).then(|| FarSite { topology: Arc::clone(topology), site: site.clone(), holder: holder.clone() })
}
