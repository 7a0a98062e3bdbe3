//! Reads a production file for the simulator.

use std::path::Path;

use super::File;
use super::store::StoreEntry;
use crate::topology::{StoreSettings, Topology};
use crate::yaml::{self, FileError, Variables};

/// The keys of logins, access rules and TLS that accept any word as a placeholder.
const SECURITY_KEYS: &str = "name user broker_name groups read write file users_file subjects_file groups_file audit keystore cert key \
    alias truststore ca revoked password key_password truststore_password bind_password group_attribute";

impl Topology {
    /// Loads a production file with none of its secrets at hand. An address, a path or a part of a login that needs
    /// an unset variable becomes a placeholder. A journal, which makes the same promises, stands in for a database.
    pub(crate) fn load_for_simulation(path: &Path) -> Result<Self, FileError> {
        let text = yaml::read_text(path)?;
        let file = yaml::parse_with::<File>(&text, &mut Placeholders::default());
        let mut topology = file.and_then(|file| file.resolve(&text, path)).map_err(|error| error.in_file(path))?;
        if !std::mem::take(&mut topology.broker_links).is_empty() {
            tracing::warn!("the simulator has no ActiveMQ, so it leaves out the links to `brokers`");
        }
        for (name, node) in &mut topology.nodes {
            if matches!(node.store, StoreSettings::Sql(_)) {
                node.store = default_journal(name.as_str(), node.limits.memory);
            }
        }
        Ok(topology)
    }
}

fn default_journal(node: &str, memory: u64) -> StoreSettings {
    let entry = StoreEntry::default();
    entry.resolve(&entry, node, Path::new(""), memory).expect("the defaults are valid")
}

#[derive(Default)]
struct Placeholders {
    made: u16,
}

impl Variables for Placeholders {
    /// Each is different, so that none clashes with another.
    fn placeholder(&mut self, key: &str) -> Option<String> {
        self.made = self.made.checked_add(1)?;
        let number = self.made;
        match key {
            "address" | "bind" | "dial" => Some(format!("unset-{number}.invalid:7400")),
            "listen" | "admin" => Some(format!("127.0.0.1:{number}")),
            "mesh" | "certs" | "path" | "archive" => Some(format!("unset-{number}")),
            "url" => Some(format!("postgres://unset@unset-{number}.invalid/unset")),
            "table_prefix" => Some(format!("unset_{number}")),
            _ if SECURITY_KEYS.split(' ').any(|known| known == key) => Some(format!("unset-{number}")),
            "subject" | "bind_dn" | "user_base" | "group_base" => Some(format!("CN=unset-{number}")),
            "servers" => Some("ldaps://unset.invalid".to_owned()),
            "user_filter" | "group_filter" => Some("(uid={user})".to_owned()),
            "anonymous" | "start_tls" => Some("true".to_owned()),
            _ => None,
        }
    }
}
