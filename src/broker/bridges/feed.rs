//! Gathers a turn's changes to the mesh's adverts, for the bridges.

use std::mem;

use crate::base::identity::NodeName;
use crate::broker::api::AdvertUpdate;
use crate::context::Context;
use crate::demand::{Advert, RemoteView};
use crate::message::Kind;

#[derive(Default)]
pub(super) struct Feed {
    changes: Vec<(NodeName, Advert, bool)>,
    /// A bridge has connected, and has yet to be told all adverts.
    is_restarting: bool,
}

/// Whether another node's advert should make a broker send messages here. A queue's would be stranded without a route.
fn is_in_force(node: &NodeName, advert: &Advert, remote: &mut impl RemoteView) -> bool {
    match advert {
        Advert::Demand(demand) => demand.pattern.kind() == Kind::Topic || remote.can_send(&demand.pattern, node),
        _ => advert.is_lasting() || remote.can_reach(node),
    }
}

impl Feed {
    pub(super) fn restart(&mut self) {
        self.is_restarting = true;
    }

    pub(super) fn is_restarting(&self) -> bool {
        self.is_restarting
    }

    pub(super) fn note(&mut self, node: &NodeName, advert: &Advert, holds: bool) {
        self.changes.push((node.clone(), advert.clone(), holds));
    }

    /// `None` if there is nothing to tell.
    pub(super) fn take(
        &mut self,
        cx: &Context,
        all: Option<impl Iterator<Item = (NodeName, Advert)>>,
        remote: &mut impl RemoteView,
    ) -> Option<AdvertUpdate> {
        let (is_complete, mut changes) = (all.is_some(), mem::take(&mut self.changes));
        if let Some(all) = all {
            (changes, self.is_restarting) = (all.map(|(node, advert)| (node, advert, true)).collect(), false);
        }
        changes.retain(|(node, advert, holds)| !holds || node == cx.name() || is_in_force(node, advert, remote));
        (is_complete || !changes.is_empty()).then_some(AdvertUpdate { is_complete, changes })
    }
}
