//! Turns the brokers that connectors dial, but whose files were not given, into the topology's `brokers`.

use super::broker::Broker;
use super::draft::{Entry, Map};
use super::xml::Element;
use crate::topology::Address;

struct Outside {
    name: String,
    /// Those of the broker and its standbys.
    addresses: Vec<Address>,
    entry: Entry,
}

#[derive(Default)]
pub(super) struct OutsideBrokers(Vec<Outside>);

impl OutsideBrokers {
    /// Returns the index of the broker at these addresses, which `connector` dials.
    pub(super) fn add(&mut self, connector: &Element, uri: &str, addresses: &[Address], nodes: &[Broker]) -> usize {
        let is_same = |known: &Outside| known.addresses.iter().any(|address| addresses.contains(address));
        let index = self.0.iter().position(is_same).unwrap_or(self.0.len());
        let name = self.0.get(index).map_or_else(|| self.free_name(&addresses[0], nodes), |it| it.name.clone());
        let url = |address: &Address| {
            let scheme = if uri.contains(&format!("ssl://{address}")) { "ssl" } else { "tcp" };
            format!("{scheme}://{address}")
        };
        let urls = match addresses {
            [only] => Some(Entry::text(url(only))),
            _ => Entry::texts(addresses.iter().map(url)),
        };
        let entry = Map::default()
            .with("url", urls)
            .with("user", connector.text("userName").map(Entry::text))
            .with("password", connector.secret("password", &format!("secrets/{name}")));
        if index == self.0.len() {
            connector.origin.check(format_args!(
                "{} stays an ActiveMQ broker, named `{name}`; to make it a node, import its file too, and say which \
                 it is with --host BROKER={}",
                addresses[0], addresses[0].host
            ));
            self.0.push(Outside { name, addresses: addresses.to_vec(), entry: entry.entry().at(&connector.origin) });
        }
        index
    }

    fn free_name(&self, address: &Address, nodes: &[Broker]) -> String {
        let label = address.host.split('.').next().filter(|label| label.starts_with(char::is_alphabetic));
        let label = label.unwrap_or(&address.host).to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let names = [format!("old-{label}")].into_iter().chain((2..).map(|number| format!("old-{label}-{number}")));
        let is_taken = |name: &str| self.0.iter().any(|it| it.name == name) || nodes.iter().any(|it| it.name == name);
        names.into_iter().find(|name| !is_taken(name)).expect("there are more numbers than brokers")
    }

    pub(super) fn name(&self, index: usize) -> &str {
        &self.0[index].name
    }

    pub(super) fn entry(&self) -> Option<Entry> {
        self.0.iter().fold(Map::default(), |map, broker| map.with(&broker.name, broker.entry.clone())).some()
    }
}
