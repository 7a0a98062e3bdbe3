//! Names the parts of JMS's semantics that a scenario puts to work.

use std::collections::BTreeSet;

use super::{Protocol, Scenario, Transaction};
use crate::topology::{SlowSubscribers, Topology};

fn protocol_features(protocol: Protocol, transaction: Option<Transaction>) -> [(&'static str, bool); 3] {
    [
        ("failover", protocol == Protocol::Failover),
        ("openwire", protocol != Protocol::Stomp),
        ("xa", transaction.is_some_and(|transaction| transaction.xa)),
    ]
}

impl Scenario {
    pub(in crate::sim) fn features(&self, topology: &Topology) -> BTreeSet<&'static str> {
        let mut features = Vec::new();
        for producer in &self.producers {
            let policy = topology.policies.of(&producer.to);
            features.extend(protocol_features(producer.protocol, producer.transaction));
            features.extend([
                ("composite", !producer.also.is_empty()),
                ("expiry", producer.lifetime.is_some() || policy.time_to_live.default.is_some()),
                ("forward_to", policy.forwarding.is_some()),
                ("groups", !producer.groups.is_empty()),
                ("priority", policy.prioritized && !producer.priorities.is_empty()),
                ("replies", producer.reply_to.is_some()),
                ("resends", producer.resend.is_some()),
                ("schedule", producer.schedule.is_some()),
                ("send_timeout", policy.send_timeout.is_some()),
                ("slow_subscribers", policy.slow_subscribers != SlowSubscribers::Wait),
                ("transactions", producer.transaction.is_some()),
            ]);
        }
        for consumer in &self.consumers {
            features.extend(protocol_features(consumer.protocol, consumer.transaction));
            features.extend([
                ("browsing", consumer.browse),
                ("pulls", consumer.prefetch == 0),
                ("ranges", consumer.batch.is_some()),
                ("durable", consumer.durable),
                ("exclusive", consumer.exclusive),
                ("no_local", consumer.no_local),
                ("redelivery", consumer.refuse.is_some()),
                ("retroactive", consumer.retroactive),
                ("selectors", consumer.selector.is_some()),
                ("transactions", consumer.transaction.is_some()),
                ("virtual_topics", topology.policies.virtual_queue(&consumer.from).is_some()),
            ]);
        }
        features.into_iter().filter_map(|(name, used)| used.then_some(name)).collect()
    }
}
