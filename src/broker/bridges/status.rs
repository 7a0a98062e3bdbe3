//! What an operator is told of the bridges.

use std::collections::BTreeSet;

use super::Bridges;
use crate::broker::api::ClientKey;
use crate::context::Context;
use crate::demand::{BridgeFact, BridgeName};
use crate::operations::status::{BrokerStatus, LinkState};

fn down(name: String, connector: Option<String>, sends: bool, receives: bool) -> BrokerStatus {
    BrokerStatus { name, connector, state: LinkState::Down, sends, receives, sent: 0, received: 0, error: None }
}

impl Bridges {
    /// The broker's name in the topology, or else its own.
    pub(crate) fn shown_name(&self, cx: &Context, name: &BridgeName) -> String {
        let dialled = || self.own_names.iter().find(|(_, own)| **own == name.broker).map(|(name, _)| name);
        cx.topology().broker_called(&name.broker).or_else(dialled).unwrap_or(&name.broker).to_string()
    }

    pub(crate) fn status(&self, cx: &Context, sent: impl Fn(ClientKey) -> u64) -> Vec<BrokerStatus> {
        let mut rows = Vec::from_iter(self.connected.iter().map(|(&client, bridge)| {
            let (settings, received) = (&bridge.settings, bridge.received);
            let (name, connector) = match &settings.dialled {
                Some((name, _)) => (name.to_string(), None),
                None => (self.shown_name(cx, &settings.name), Some(settings.name.connector.to_string())),
            };
            let row = down(name, connector, settings.sends, settings.receives);
            BrokerStatus { state: LinkState::Up, sent: sent(client), received, ..row }
        }));
        let declared = cx.topology().broker_links_of(cx.name()).map(|link| BrokerStatus {
            error: self.failures.get(&link.broker).cloned(),
            ..down(link.broker.to_string(), None, link.sends, link.receives)
        });
        let is_awaited = |fact: &BridgeFact| matches!(fact, BridgeFact::Consumer(consumer) if consumer.is_served);
        let awaited =
            BTreeSet::from_iter(self.lasting.iter().filter(|(_, fact)| is_awaited(fact)).map(|(name, _)| name));
        let awaited = awaited.into_iter().filter(|name| !self.is_connected_here(name)).map(|name| {
            let connector = (name.connector != cx.name().as_str()).then(|| name.connector.to_string());
            down(self.shown_name(cx, name), connector, true, false)
        });
        for row in declared.chain(awaited) {
            if !rows.iter().any(|it| (&it.name, &it.connector) == (&row.name, &row.connector)) {
                rows.push(row);
            }
        }
        rows.sort_by(|one, other| (&one.name, &one.connector).cmp(&(&other.name, &other.connector)));
        rows
    }
}
