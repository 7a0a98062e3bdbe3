//! Picks one bridge for each broker that a topic's message must reach.
//!
//! Several bridges may lead to one broker, directly or through others. Every bridge ranks the ways to it alike, from the
//! same adverts, so that only the first carries the message. A durable way ranks by its age, because an older one holds
//! every message that a newer one holds.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::adverts::{Adverts, Scope};
use super::broker_demand::BrokerDemand;
use super::stamp::{self, Stamp};
use super::terms::{Terms, Ttl};
use crate::base::time::Timestamp;
use crate::demand::{BridgeName, BrokerConsumer, selects};
use crate::message::{Head, PatternMap};

/// A consumer on a broker, and the bridge that has reported it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Way {
    bridge: BridgeName,
    /// The brokers on the way, starting with the bridge's own. Each has its name if that is known, or else its id.
    brokers: Vec<SmolStr>,
    /// The ids of all but the first.
    ids: Vec<SmolStr>,
    consumer: BrokerConsumer,
}

/// What a bridge does with a topic's message.
#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    /// None of its consumers wants it, or other bridges reach them all.
    Skip,
    /// The broker does not pass a message on to the ids in its path. These are to be added.
    Send { avoid: Vec<SmolStr> },
    /// Some broker may get it in another way too.
    SendFlagged,
}

#[derive(Default)]
pub(super) struct Ways(PatternMap<BTreeSet<Way>>);

/// The lowest is the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    /// A broker does not report the TTL of a durable subscription for another broker, so that may get nothing.
    is_doubtful: bool,
    is_transient: bool,
    since: Option<Timestamp>,
    distance: usize,
    bridge: &'a BridgeName,
}

impl Way {
    fn rank(&self, distance: usize) -> Rank<'_> {
        let since = self.consumer.durable.as_ref().map(|(_, since)| *since);
        let is_doubtful = since.is_some() && distance > 0;
        Rank { is_doubtful, is_transient: since.is_none(), since, distance, bridge: &self.bridge }
    }
}

impl Ways {
    pub(super) fn new(terms: &Terms, adverts: &Adverts, demand: &BrokerDemand) -> Self {
        let others = adverts.facts(&Scope::Topics).filter(|(name, _)| name != terms.name());
        let others = others.filter_map(|(name, fact)| Some((name, fact.consumer()?)));
        let mut ways = Self::default();
        for (bridge, consumer) in demand.consumers(&Scope::Topics).map(|it| (terms.name(), it)).chain(others) {
            let ids = Vec::from_iter(consumer.path.iter().rev().cloned());
            let names = ids.iter().enumerate().map(|(index, id)| {
                consumer.next_broker.as_ref().filter(|_| index == 0).or(adverts.name_of(id)).unwrap_or(id)
            });
            let brokers = [&bridge.broker].into_iter().chain(names).cloned().collect();
            let way = Way { bridge: bridge.clone(), brokers, ids, consumer: consumer.clone() };
            ways.0.edit(&consumer.pattern, |ways| ways.insert(way));
        }
        ways
    }

    fn wanting<'a>(&'a self, head: &'a Head) -> impl Iterator<Item = &'a Way> {
        self.0.matching(&head.destination).flatten().filter(|way| selects(way.consumer.selector.as_ref(), head))
    }

    /// Stamps a message that enters the mesh. `path` ends with the id of the bridge's broker.
    pub(super) fn stamp(&self, adverts: &Adverts, head: &Head, path: Vec<SmolStr>) -> Stamp {
        let visited = Vec::from_iter(path.iter().map(|id| adverts.name_of(id).unwrap_or(id)));
        let (mut brokers, mut served) = (BTreeSet::from_iter(visited.iter().copied()), BTreeSet::new());
        // The first broker serves every consumer that it knows of. A later one needs a TTL that lets it.
        let is_taken = |way: &&Way| match visited.iter().position(|name| **name == way.bridge.broker) {
            Some(hops) => hops == 0 || way.consumer.is_served,
            None => false,
        };
        for way in self.wanting(head).filter(is_taken) {
            brokers.extend(&way.brokers);
            served.extend(way.ids.iter().cloned());
        }
        let marks = brokers.into_iter().map(|name| stamp::mark(name)).collect();
        Stamp { marks, entries: 0, served: served.into_iter().collect(), path }
    }

    pub(super) fn choose(&self, own: &BridgeName, head: &Head, stamp: &Stamp) -> Choice {
        let (mut first_ways, mut reached, mut kept_for) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        let carries = |BrokerConsumer { is_served, filter, message_ttl, .. }: &BrokerConsumer| {
            *is_served && filter.allows_message(head) && Ttl(*message_ttl).allows(stamp.path.len())
        };
        for way in self.wanting(head).filter(|way| carries(&way.consumer)) {
            // A bridge does not get a message that its own broker has had.
            if !stamp.marks.is_empty() && stamp.marks.contains(&stamp::mark(&way.bridge.broker)) {
                continue;
            }
            for (distance, broker) in way.brokers.iter().enumerate() {
                let first = first_ways.entry(broker).or_insert(way.rank(distance));
                *first = way.rank(distance).min(*first);
                if way.bridge == *own {
                    reached.insert(broker, distance.checked_sub(1).map(|index| &way.ids[index]));
                    kept_for.extend(way.consumer.durable.is_some().then_some(broker));
                }
            }
        }
        // The broker itself leaves out those in the path.
        reached.retain(|_, id| id.is_none_or(|id| !stamp.path.contains(id)));
        let is_own = |(broker, id): &(&SmolStr, Option<&SmolStr>)| {
            first_ways[broker].bridge == own && id.is_none_or(|id| !stamp.served.contains(id))
        };
        let (owned, others): (Vec<_>, Vec<_>) = reached.into_iter().partition(is_own);
        // A way that is not durable may lack a message that this bridge has kept.
        let may_be_missed = |(broker, id): &(&SmolStr, Option<&SmolStr>)| {
            kept_for.contains(broker)
                && first_ways[broker].is_transient
                && id.is_some_and(|id| !stamp.served.contains(id))
        };
        match &owned[..] {
            _ if others.iter().any(may_be_missed) => Choice::SendFlagged,
            [] => Choice::Skip,
            _ if others.is_empty() => Choice::Send { avoid: Vec::new() },
            [(_, None)] => Choice::Send { avoid: others.into_iter().filter_map(|(_, id)| id.cloned()).collect() },
            // A longer path counts against the TTL, and could keep the message from the brokers that need it.
            _ => Choice::SendFlagged,
        }
    }
}
