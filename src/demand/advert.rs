//! What a node tells the other nodes of its consumers, subscriptions and temporary destinations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{BridgeFact, BridgeName};
use crate::base::identity::NodeName;
use crate::message::{Destination, Head, Pattern, SubscriptionDigest, VirtualQueue};
use crate::selector::Selector;

/// It crosses links, and is stored: add new kinds at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Advert {
    Demand(Demand),
    /// A connection that has temporary destinations.
    Owner(SmolStr),
    Durable(Durable),
    VirtualQueue(VirtualQueue),
    /// A durable subscription that has moved to another home. This node still takes the copies that were made for it.
    Resigned(Demand),
    /// A temporary destination that its client has declared. Other clients send only to those that they are told of.
    Temporary(Destination),
    /// The user of a connection that has temporary destinations.
    Login {
        connection: SmolStr,
        user: SmolStr,
    },
    /// The node has no clients any more, and hands what it holds to this neighbour.
    Draining {
        heir: NodeName,
    },
    /// The node has taken over the durable subscriptions of the named node, which is draining.
    Adopted(NodeName),
    /// `home` had `interest` on an earlier store, and lacks it on its present one. The advertising node keeps the
    /// messages for it meanwhile.
    Missing {
        home: NodeName,
        interest: StoredInterest,
    },
    /// A client of the node has sent a request to `to` that names a temporary destination for its reply.
    Request {
        reply_to: Destination,
        to: Destination,
    },
    /// The node has durable subscriptions, and skips those that a copy marks as served. An older version would not.
    SkipsServed,
    /// The node has taken over the durable subscriptions of the named node, which is gone for good.
    Inherited(NodeName),
    Bridge(Box<(BridgeName, BridgeFact)>),
}

/// What a node's store asks other nodes to keep messages for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum StoredInterest {
    Durable(Durable),
    VirtualQueue(VirtualQueue),
}

/// What one or more consumers ask for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(crate) pattern: Pattern,
    pub(crate) selector: Option<Selector>,
    pub(crate) exclusive: Option<ExclusiveRank>,
}

/// A durable subscription that lives on this node, or without a demand, the notice that it has been deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Durable {
    pub(crate) key: DurableKey,
    /// Raised by each deletion or change, which ends all earlier generations everywhere.
    pub(crate) generation: u64,
    pub(crate) demand: Option<Demand>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DurableKey {
    pub(crate) client_id: SmolStr,
    pub(crate) name: SmolStr,
}

impl DurableKey {
    pub(crate) fn digest(&self) -> SubscriptionDigest {
        SubscriptionDigest::of(&self.client_id, &self.name)
    }
}

impl Advert {
    /// Whether it holds while its node is out of reach, so that other nodes must store it.
    pub(crate) fn is_lasting(&self) -> bool {
        if let Self::Bridge(bridge) = self {
            return bridge.1.is_lasting();
        }
        !matches!(
            self,
            Self::Demand(_)
                | Self::Owner(_)
                | Self::Temporary(_)
                | Self::Login { .. }
                | Self::Missing { .. }
                | Self::Request { .. }
        )
    }
}

/// Orders exclusive consumers across the mesh without a clock. A new one gets a rank above all that its node has
/// heard of, and the lowest rank wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ExclusiveRank(pub(crate) u64);

/// Numbers the changes to this node's adverts that a subscriber waits for the mesh to learn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AdvertEpoch(u64);

/// How this node's adverts have changed since the mesh last published them.
#[derive(Debug, Default)]
pub(crate) struct AdvertChanges {
    /// Each advert, with true if it has begun and false if it has ended.
    pub(crate) changes: Vec<(Advert, bool)>,
    /// Set if a subscriber waits until the other nodes know of these changes.
    pub(crate) epoch: Option<AdvertEpoch>,
}

/// This node's adverts. Many consumers may need the same one, so each is counted.
#[derive(Default)]
pub(crate) struct LocalAdverts {
    counts: BTreeMap<Advert, usize>,
    unpublished: AdvertChanges,
    last_epoch: u64,
}

impl LocalAdverts {
    pub(crate) fn add(&mut self, advert: Advert) {
        let count = self.counts.entry(advert.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.unpublished.changes.push((advert, true));
        }
    }

    pub(crate) fn remove(&mut self, advert: Advert) {
        let count = self.counts.get_mut(&advert).expect("an advert is removed as it was added");
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&advert);
            self.unpublished.changes.push((advert, false));
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Advert> {
        self.counts.keys()
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.unpublished.changes.is_empty()
    }

    /// Asks the mesh to report when the other nodes know the adverts as they are now.
    pub(crate) fn await_epoch(&mut self) -> AdvertEpoch {
        *self.unpublished.epoch.get_or_insert_with(|| {
            self.last_epoch += 1;
            AdvertEpoch(self.last_epoch)
        })
    }

    pub(crate) fn take_changes(&mut self) -> AdvertChanges {
        std::mem::take(&mut self.unpublished)
    }

    /// Panics unless the adverts that have been added and not removed are exactly the `expected` ones.
    pub(crate) fn check(&self, expected: impl Iterator<Item = Advert>) {
        let mut counts = BTreeMap::new();
        for advert in expected {
            *counts.entry(advert).or_default() += 1;
        }
        assert_eq!(self.counts, counts, "the node's adverts");
    }
}

impl Extend<Advert> for LocalAdverts {
    fn extend<I: IntoIterator<Item = Advert>>(&mut self, adverts: I) {
        for advert in adverts {
            self.add(advert);
        }
    }
}

/// Whether a consumer with this selector, or with none, wants the message.
pub(crate) fn selects(selector: Option<&Selector>, head: &Head) -> bool {
    selector.is_none_or(|selector| selector.matches(head))
}
