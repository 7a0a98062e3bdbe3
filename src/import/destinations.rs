//! Builds the topology's `destinations` from every part of the brokers' files that concerns queues and topics.

use super::broker::Broker;
use super::draft::{Entry, Map};
use super::rules::Rules;
use super::xml::Element;
use super::{dead_letters, policies, redelivery, virtuals};
use crate::message::VirtualNaming;

pub(super) fn read(brokers: &[Broker]) -> Option<Entry> {
    Rules::merge(brokers.iter().map(|broker| rules_of(&broker.element)).collect())
}

fn rules_of(broker: &Element) -> Rules {
    let (mut rules, mut on_top) = (Rules::default(), Rules::default());
    policies::read(broker, &mut rules);
    redelivery::read(broker, &mut on_top);
    virtuals::read(broker, &mut on_top);
    dead_letters::read_plugin(broker, &mut on_top);
    policies::read_durable_timeout(broker, &mut on_top);
    policies::read_lifetimes(broker, &mut on_top);
    read_declared(broker, &mut on_top);
    rules.stop_inheritance(&on_top);
    rules.extend(on_top);
    rules
}

fn read_declared(broker: &Element, rules: &mut Rules) {
    for element in broker.within("destinations") {
        for pattern in element.destinations().into_iter().flatten() {
            if pattern.exact().is_some() || VirtualNaming::usual().queue_of(&pattern).is_some() {
                rules.add(pattern, Map::default().with("declare", Entry::plain(true)), &element.origin);
            } else {
                element.leave_out(format_args!("{pattern} is a wildcard, and no destination"));
            }
        }
    }
}
