//! Limits a bridge to what its source held at one moment, so that it ends although messages keep coming.

use std::time::Duration;

use tokio::time::Instant;

use super::super::codec::commands::{ConsumerInfo, MessageFields};
use super::super::codec::{Malformed, values};
use super::super::moved;
use crate::demand::DurableKey;

pub(super) struct Backlog {
    /// The moment, by the source's clock.
    until: i64,
    /// The durable subscription that holds it, as the source has listed that. `None` for queues.
    durable: Option<ConsumerInfo>,
    last_old: Instant,
}

pub(super) fn key_of(durable: &ConsumerInfo) -> DurableKey {
    DurableKey {
        client_id: durable.client_id.clone().unwrap_or_default(),
        name: durable.subscription.clone().unwrap_or_default(),
    }
}

/// Makes a consumer that of a durable subscription. Any difference would make the broker delete the backlog.
pub(super) fn resuming(durable: &ConsumerInfo, consumer: ConsumerInfo) -> ConsumerInfo {
    let ConsumerInfo { destination, selector, client_id, subscription, no_local, .. } = durable.clone();
    ConsumerInfo { destination, selector, client_id, subscription, no_local, ..consumer }
}

impl Backlog {
    pub(super) fn new(until: i64, durable: Option<ConsumerInfo>) -> Self {
        Self { until, durable, last_old: Instant::now() }
    }

    pub(super) fn consumer(&self, plain: ConsumerInfo) -> ConsumerInfo {
        let unannounced = ConsumerInfo { broker_path: moved::consumer_path(), ..plain };
        self.durable.iter().fold(unannounced, |consumer, durable| resuming(durable, consumer))
    }

    /// Notes a message, and returns whether only newer ones have come for `quiet`. Priorities may mix the two.
    pub(super) fn has_ended(&mut self, fields: &MessageFields, quiet: Duration) -> bool {
        if fields.broker_in_time <= self.until {
            self.last_old = Instant::now();
        }
        self.last_old.elapsed() > quiet
    }

    /// Addresses a durable subscription's message to that alone. It is flagged, because the subscriber may already
    /// have had it on the node.
    pub(super) fn address(&self, fields: &mut MessageFields) -> Result<(), Malformed> {
        let Some(durable) = &self.durable else { return Ok(()) };
        let mut properties = fields.properties.as_deref().map(values::read_map).transpose()?.unwrap_or_default();
        properties.splice(..0, moved::address_to(&key_of(durable)));
        (fields.properties, fields.redeliveries) = (Some(values::write_map(&properties)), 1);
        Ok(())
    }
}
