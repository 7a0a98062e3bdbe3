//! The local consumers of one destination, and who in the mesh has the right to a message.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::api::{ConsumerId, SessionId};
use super::demand::{RemoteDemand, Seniority, selects};
use super::replay::Replay;
use crate::identity::NodeName;
use crate::message::Head;
use crate::queues::{DestinationId, Verdict};
use crate::selector::Selector;
use crate::store::QueueId;
use crate::time::Moment;

/// The message groups of one queue whose consumer is remembered. Further groups are spread by hash.
const MAX_GROUPS: usize = 16_384;

/// A consumer's hold on one destination.
pub(super) struct Attachment {
    pub(super) session: SessionId,
    pub(super) consumer: ConsumerId,
    /// The consumer's number on this node.
    pub(super) serial: u64,
    pub(super) queue: QueueId,
    pub(super) selector: Option<Selector>,
    pub(super) exclusive: Option<Seniority>,
    pub(super) priority: i8,
    pub(super) pending_limit: u64,
    /// It came by a wildcard alone, so it does not keep the destination open.
    pub(super) incidental: bool,
    /// The connection whose own messages it does not want.
    pub(super) no_local: Option<SmolStr>,
    pub(super) mode: Mode,
    pub(super) hungry: bool,
    pub(super) drained: u64,
    pub(super) on_session_list: Option<u64>,
    pub(super) on_consumer_list: Option<u64>,
}

pub(super) enum Mode {
    Consuming,
    /// It is shown the topic's history, while new messages wait in its queue.
    CatchingUp(Replay),
    Browsing(Replay),
    Browsed,
}

impl Attachment {
    fn is_special(&self) -> bool {
        self.exclusive.is_some() || self.priority != 0 || self.is_browser()
    }

    pub(super) fn is_browser(&self) -> bool {
        matches!(self.mode, Mode::Browsing(_) | Mode::Browsed)
    }

    pub(super) fn is_replaying(&self) -> bool {
        matches!(self.mode, Mode::Browsing(_) | Mode::CatchingUp(_))
    }

    #[inline]
    pub(super) fn is_own(&self, head: &Head) -> bool {
        let rest = self.no_local.as_ref().and_then(|connection| head.id.producer.strip_prefix(connection.as_str()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }
}

/// A durable subscription's hold on one topic.
#[derive(Clone, PartialEq)]
pub(super) struct Collector {
    pub(super) hidden: DestinationId,
    /// The draining node that is its home too.
    pub(super) inherited_from: Option<NodeName>,
    pub(super) selector: Option<Selector>,
    /// Another node is its home now, so it takes only what was already on its way here.
    pub(super) resigned: bool,
}

#[derive(Default)]
pub(super) struct Audience {
    pub(super) attachments: Vec<Attachment>,
    /// How many of them are exclusive, have a priority, or browse.
    special: usize,
    /// The index of the attachment that is served first.
    pub(super) turn: usize,
    pub(super) groups: BTreeMap<SmolStr, u64>,
    pub(super) collectors: Vec<Collector>,
    /// The cost of all that has come to a topic for this node.
    pub(super) arrived: u64,
    /// The number of deliveries.
    pub(super) delivered: u64,
    /// As of the last look, another node has demand for it.
    pub(super) wanted_elsewhere: bool,
    /// Since when it has had no owner, or has belonged to no durable subscription.
    pub(super) orphaned_since: Option<Moment>,
    /// When a client deleted it. It is closed unless it has been used since.
    pub(super) deleted: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GroupChange {
    Opened,
    Closed,
}

#[derive(Debug, PartialEq)]
enum Owner<'a> {
    Anyone,
    Consumer(u64),
    Node(&'a NodeName),
}

/// Everyone who competes for a queue's messages.
///
/// Each node decides from what it knows. Since it only ever yields to a rival that beats it, by a measure that is
/// the same everywhere, a message cannot go round in circles.
pub(crate) struct Rivals<'a> {
    name: &'a NodeName,
    local: &'a [Attachment],
    groups: &'a BTreeMap<SmolStr, u64>,
    remote: &'a [RemoteDemand],
    exclusive: bool,
}

impl Audience {
    pub(super) fn attach(&mut self, attachment: Attachment) {
        self.special += usize::from(attachment.is_special());
        // Most destinations have one.
        self.attachments.reserve_exact(usize::from(self.attachments.is_empty()));
        self.attachments.push(attachment);
    }

    pub(super) fn detach(&mut self, serial: u64) -> Attachment {
        let index = self.attachments.iter().position(|attachment| attachment.serial == serial);
        let attachment = self.attachments.remove(index.expect("the consumer is attached"));
        self.special -= usize::from(attachment.is_special());
        self.groups.retain(|_, owner| *owner != serial);
        attachment
    }

    /// Whether its consumers simply take turns.
    pub(super) fn is_plain(&self) -> bool {
        self.special == 0
    }

    pub(super) fn consumers(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments.iter().filter(|attachment| !attachment.is_browser())
    }

    pub(super) fn has_consumer_anywhere(&self) -> bool {
        self.wanted_elsewhere || self.consumers().next().is_some()
    }

    pub(super) fn has_exclusive(&self, remote: &[RemoteDemand]) -> bool {
        (!self.is_plain() && self.attachments.iter().any(|local| local.exclusive.is_some()))
            || remote.iter().any(|remote| remote.exclusive.is_some())
    }

    pub(super) fn rivals<'a>(&'a self, name: &'a NodeName, remote: &'a [RemoteDemand], exclusive: bool) -> Rivals<'a> {
        Rivals { name, local: &self.attachments, groups: &self.groups, remote, exclusive }
    }

    #[inline]
    pub(super) fn note_group(&mut self, head: &Head, serial: u64) -> Option<GroupChange> {
        let extras = head.extras.as_ref()?;
        let group = extras.group.as_ref()?;
        if extras.group_sequence < 0 {
            return self.groups.remove(group).map(|_| GroupChange::Closed);
        }
        (self.groups.len() < MAX_GROUPS && !self.groups.contains_key(group)).then(|| {
            self.groups.insert(group.clone(), serial);
            GroupChange::Opened
        })
    }
}

impl Rivals<'_> {
    fn local_matches(&self, head: &Head) -> impl Iterator<Item = &Attachment> {
        self.local.iter().filter(|local| !local.is_browser() && selects(local.selector.as_ref(), head))
    }

    fn remote_matches(&self, head: &Head) -> impl Iterator<Item = &RemoteDemand> {
        self.remote.iter().filter(|remote| selects(remote.target.selector.as_ref(), head))
    }

    #[inline]
    fn owner<'a>(&'a self, head: &'a Head) -> Owner<'a> {
        if !self.exclusive && head.extras.is_none() {
            return Owner::Anyone;
        }
        let exclusive = self.exclusive.then(|| self.eldest(self.local_matches(head), self.remote_matches(head)));
        exclusive.flatten().or_else(|| self.group_owner(head)).unwrap_or(Owner::Anyone)
    }

    fn eldest<'a>(
        &'a self,
        local: impl Iterator<Item = &'a Attachment>,
        remote: impl Iterator<Item = &'a RemoteDemand>,
    ) -> Option<Owner<'a>> {
        let local = local.filter_map(|local| Some(((local.exclusive?, self.name), Owner::Consumer(local.serial))));
        let remote = remote.filter_map(|remote| {
            let node = &remote.target.node;
            Some(((remote.exclusive?, node), Owner::Node(node)))
        });
        local.chain(remote).min_by_key(|(rank, _)| *rank).map(|(_, owner)| owner)
    }

    fn group_owner<'a>(&'a self, head: &'a Head) -> Option<Owner<'a>> {
        let group = head.extras.as_ref()?.group.as_ref()?;
        let here = self.local_matches(head).next().map(|_| self.name);
        let nodes = self.remote_matches(head).map(|remote| &remote.target.node).chain(here);
        let node = nodes.max_by_key(|node| (weight(group, node.as_str().as_bytes()), *node))?;
        if node != self.name {
            return Some(Owner::Node(node));
        }
        let serial = match self.groups.get(group) {
            Some(serial) => self.local_matches(head).find(|local| local.serial == *serial),
            None if self.groups.len() < MAX_GROUPS => None,
            None => self.local_matches(head).max_by_key(|local| weight(group, &local.serial.to_le_bytes())),
        };
        Some(serial.map_or(Owner::Node(self.name), |local| Owner::Consumer(local.serial)))
    }

    /// The exclusive consumer that takes everything, and its seniority. Later ones need not look at any message.
    fn monopoly(&self) -> Option<(Seniority, &NodeName)> {
        let local = self.local.iter().filter(|local| local.selector.is_none());
        let remote = self.remote.iter().filter(|remote| remote.target.selector.is_none());
        let local = local.filter_map(|local| Some((local.exclusive?, self.name)));
        local.chain(remote.filter_map(|remote| Some((remote.exclusive?, &remote.target.node)))).min()
    }

    pub(crate) fn is_shut_out(&self, exclusive: Option<Seniority>, node: &NodeName) -> bool {
        self.exclusive && self.monopoly().is_some_and(|first| exclusive.is_none_or(|own| (own, node) > first))
    }

    #[inline]
    pub(super) fn judge_local(&self, attachment: &Attachment, head: &Head) -> Verdict {
        if !selects(attachment.selector.as_ref(), head) {
            return Verdict::Never;
        }
        match self.owner(head) {
            Owner::Consumer(serial) if serial != attachment.serial => Verdict::NotNow,
            Owner::Node(node) if node != self.name => Verdict::NotNow,
            _ => Verdict::Take,
        }
    }

    pub(crate) fn judge_remote(&self, remote: &RemoteDemand, head: &Head) -> Verdict {
        if !selects(remote.target.selector.as_ref(), head) {
            return Verdict::Never;
        }
        match self.owner(head) {
            Owner::Anyone => Verdict::Take,
            Owner::Node(node) if *node == remote.target.node => Verdict::Take,
            _ => Verdict::NotNow,
        }
    }

    /// Whether a consumer on this node would take the message, if it had room.
    pub(crate) fn is_wanted_here(&self, head: &Head) -> bool {
        self.local.iter().any(|local| !local.is_browser() && self.judge_local(local, head) == Verdict::Take)
    }

    pub(crate) fn has_local(&self) -> bool {
        self.local.iter().any(|local| !local.is_browser())
    }
}

/// For rendezvous hashing. Every node, of every version, must get the same number: FNV-1a, then SplitMix64's mixer.
fn weight(group: &str, candidate: &[u8]) -> u64 {
    let bytes = group.bytes().chain([0xff]).chain(candidate.iter().copied());
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}
