//! Answers an operator's questions about links and routes, and carries out an operator's orders to the mesh.

use std::collections::BTreeMap;

use super::credit::CreditState;
use super::peers::LinkEntry;
use super::wire::{AdminMessage, Routed};
use super::{Mesh, Received};
use crate::base::identity::NodeName;
use crate::context::Context;
use crate::demand::{selects, shown_selector};
use crate::message::{Destination, Head, Pattern};
use crate::operations::status::{LinkStatus, NodeStatus};
use crate::operations::{Cause, Doubt, DrainBlockers, Holding, Prospect, Rejection, RejectionKind};
use crate::queues::{Subqueues, Target};

impl Mesh {
    pub(crate) fn node_status(&self) -> Vec<NodeStatus> {
        self.routing.table().node_status()
    }

    pub(crate) fn link_status(&self) -> Vec<LinkStatus> {
        self.peers.status(|peer| self.custody.in_doubt_toward(peer))
    }

    /// Whether control traffic can reach `node`.
    pub(crate) fn can_reach(&self, node: &NodeName) -> bool {
        self.routing.connection_toward(&self.peers, node).is_some()
    }

    /// Sends a request or an answer to another node: by the routes, or with `direct` over the link to it if that is
    /// up. Returns false if the node is out of reach.
    pub(crate) fn send_admin(&mut self, cx: &Context, to: &NodeName, direct: bool, message: AdminMessage) -> bool {
        let message = Routed::AdminMessage(message);
        if direct {
            self.routing.send_direct(cx, &mut self.peers, to.clone(), &message);
        } else {
            self.routing.send(cx, &mut self.peers, to.clone(), &message);
        }
        self.can_reach(to)
    }

    /// The neighbour to which the destination's messages for `target` go, or why they cannot.
    pub(crate) fn next_hop(&mut self, name: &Destination, target: &NodeName) -> Result<NodeName, Cause> {
        self.routing.table_mut().next_hop(name, target)
    }

    /// Whether the destination's messages can come from `node` to this one.
    pub(crate) fn admits(&self, node: &NodeName, name: &Destination) -> bool {
        self.routing.table().admits(node, name)
    }

    /// Adds the consumers on other nodes, and the transfers in doubt, to the explanation of a destination whose
    /// `first` waiting message is given.
    pub(crate) fn explain(
        &mut self,
        queues: &Subqueues,
        name: &Destination,
        first: Option<&Head>,
        holding: &mut Holding,
    ) {
        let (table, id) = (self.routing.table_mut(), queues.find(name));
        let withheld = table.withheld(name);
        for target in table.interested(name) {
            let flow = Target { selector: target.selector.clone().filter(|_| !holding.topic), ..target.clone() };
            let owed = if holding.topic {
                let copies = id.and_then(|id| queues[id].transit_queues.get(&flow));
                copies.is_some_and(|&queue| !queues[queue].is_empty())
            } else {
                first.is_none_or(|head| selects(target.selector.as_ref(), head))
            };
            let is_barred = table.route_to(name, &target.node).zip(first).is_some_and(|(route, head)| route.bars(head));
            let hop = if is_barred { Err(Cause::Filter) } else { table.next_hop(name, &target.node) };
            let connection = hop.as_ref().ok().and_then(|hop| self.custody.usable(&self.peers, hop));
            let credit = connection.zip(id).map(|(connection, id)| self.credit.state(connection, id, &flow));
            holding.prospects.push(Prospect {
                node: target.node.to_string(),
                selector: shown_selector(target.selector.as_ref()),
                owed,
                via: hop.as_ref().ok().map(ToString::to_string),
                obstacle: hop
                    .err()
                    .or(withheld.contains(&target.node).then_some(Cause::WrongStore))
                    .or((credit == Some(CreditState::Waiting)).then_some(Cause::NoCredit)),
            });
        }
        let mut in_doubt = BTreeMap::new();
        for (peer, _) in self.custody.transfers_in_doubt().filter(|&(_, queue)| Some(queues[queue].destination) == id) {
            *in_doubt.entry(peer).or_default() += 1;
        }
        holding.in_doubt = in_doubt.into_iter().map(|(peer, count)| Doubt { peer: peer.to_string(), count }).collect();
    }

    /// The neighbour that is to take over from this node: `wanted`, or else the nearest that can. `barred` gives the
    /// topics of a durable subscription whose backlog the links keep from a neighbour.
    pub(crate) fn choose_heir<'a>(
        &self,
        cx: &Context,
        wanted: Option<NodeName>,
        barred: impl Fn(&NodeName) -> Option<&'a Pattern>,
    ) -> Result<NodeName, Rejection> {
        let is_candidate = |link: &&LinkEntry| {
            link.sends
                && self.peers.connection_to(&link.peer).is_some()
                && !self.routing.table().is_draining(&link.peer)
                && wanted.as_ref().is_none_or(|wanted| link.peer == *wanted)
        };
        // What goes over a one-way link cannot come back to the consumers on this side of it.
        let drawbacks = |link: &&LinkEntry| {
            (barred(&link.peer).is_some(), !link.receives, link.filter != Default::default(), link.cost)
        };
        let Some(LinkEntry { peer: heir, .. }) = self.peers.links().filter(is_candidate).min_by_key(drawbacks) else {
            let (own, who) = (cx.name(), wanted.map_or("no node is".to_owned(), |it| format!("{it} is not")));
            return Err(RejectionKind::Conflict.because(format_args!(
                "{who} fit to take over: that needs a link from {own} that is up, and not to be draining itself"
            )));
        };
        match barred(heir) {
            None => Ok(heir.clone()),
            Some(topics) => Err(RejectionKind::Conflict.because(format_args!(
                "{heir} cannot take over the durable subscription to {topics}, which no link lets go there; \
                 open a link to it, or remove it with `ferrymq unsubscribe`"
            ))),
        }
    }

    /// Adds what the mesh has to do before `draining_node`, which may be this node, can go.
    pub(crate) fn add_drain_blockers(
        &self,
        cx: &Context,
        queues: &Subqueues,
        draining_node: &NodeName,
        blockers: &mut DrainBlockers,
    ) {
        if draining_node == cx.name() {
            let cut_off = Vec::from_iter(self.routing.table().dependent_neighbours().into_iter().map(NodeName::as_str));
            if !cut_off.is_empty() {
                blockers.remaining.push(format!("the mesh has no way round it to {}: add a link", cut_off.join(", ")));
            }
            return;
        }
        let transit = queues.destinations().flat_map(|(_, state)| &state.transit_queues);
        let toward = transit.filter(|(target, _)| target.node == *draining_node);
        let waiting: u64 = toward.map(|(_, &queue)| queues[queue].waiting_count()).sum();
        let count = waiting + self.custody.bound_toward(draining_node) + self.custody.in_doubt_toward(draining_node);
        blockers.messages = count;
        if count > 0 {
            blockers.remaining.push(format!("{count} messages are still on their way to {draining_node}"));
        }
    }

    /// Resolves the transfers in doubt toward `peer` without its marks. Returns their number.
    pub(crate) fn settle_doubts(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        peer: &NodeName,
        resend: bool,
    ) -> u64 {
        self.resume = true;
        self.custody.force_resolve(cx, queues, &mut self.fencing, peer, resend)
    }

    /// Fails unless the mesh knows the node, and cannot reach it.
    pub(crate) fn require_gone(&self, cx: &Context, node: &NodeName) -> Result<(), Rejection> {
        if node == cx.name() || self.can_reach(node) {
            return Err(RejectionKind::Conflict.because(format_args!("{node} is still running; stop it first")));
        }
        if !self.routing.table().knows(node) && self.custody.in_doubt_toward(node) == 0 {
            return Err(RejectionKind::NotFound.because(format_args!("the mesh knows no node {node}")));
        }
        Ok(())
    }

    /// Empties the record of a node that is gone for good, on every node. The result is as if a neighbour had sent that.
    pub(crate) fn forget_node(
        &mut self,
        cx: &mut Context,
        queues: &mut Subqueues,
        node: &NodeName,
    ) -> Option<Received> {
        self.handle_update(cx, queues, None, &self.routing.tombstone(node))
    }

    /// Gives up what the mesh holds for a node that has been forgotten. Returns false, and does nothing, if the node
    /// is connected: it has come back, and its next record will say so.
    pub(crate) fn release_node(&mut self, cx: &mut Context, queues: &mut Subqueues, node: &NodeName) -> bool {
        if self.peers.connection_to(node).is_some() {
            return false;
        }
        let resent = self.settle_doubts(cx, queues, node, true);
        if resent > 0 {
            tracing::warn!("node {node} is forgotten: {resent} transfers in doubt are sent again, flagged redelivered");
        }
        self.custody.forget_node(cx, &mut self.fencing, node);
        self.routing.forget_node(node);
        true
    }
}
