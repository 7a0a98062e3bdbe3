//! From a file to a checked [`Topology`]. Each module has the keys of one section, and resolves them to settings.
//!
//! The JSON Schema is derived from these structs, so an editor shows a field's doc comment to the user.

mod brokers;
mod database_url;
mod dead_letters;
mod forwarding;
mod journal;
mod ldap;
mod limits;
mod links;
mod nodes;
mod rules;
mod schema;
#[cfg(any(test, feature = "sim"))]
mod simulation;
mod sql;
mod store;
mod tls;
mod users;
mod values;
mod virtual_topics;

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use self::brokers::BrokerEntry;
use self::links::LinkEntry;
use self::nodes::NodeEntry;
use self::rules::RuleEntry;
pub(crate) use self::schema::schema;
use self::users::{AccessEntry, LoginsEntry, UserEntry};
pub(super) use self::values::check_name;
use self::values::resolve_path;
use super::Topology;
use crate::yaml::{self, Error, FileError, Spanned};

/// What `ferrymq run` runs when it is given no file.
const STANDALONE: &str = "
nodes:
  local:
    listen: [tcp://127.0.0.1:61616, tcp://127.0.0.1:61613]
    admin: 127.0.0.1:8161
    store: {path: data}
";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "FerryMQ topology")]
struct File {
    /// The nodes, by name.
    #[schemars(extend("minProperties" = 1))]
    nodes: Spanned<BTreeMap<Spanned<String>, NodeEntry>>,
    /// The mesh's name.
    mesh: Option<Spanned<String>>,
    /// The folder that holds the mesh's CA and the nodes' certificates.
    certs: Option<Spanned<String>>,
    /// Lets clients in without a login, on every node.
    anonymous: Option<bool>,
    /// Any key of a node, for all nodes. A node's own value wins.
    #[serde(default)]
    defaults: NodeEntry,
    /// The ActiveMQ brokers that `links` may name.
    #[serde(default)]
    brokers: BTreeMap<Spanned<String>, BrokerEntry>,
    /// Which nodes connect to each other, and to which brokers.
    #[serde(default)]
    links: Vec<Spanned<LinkEntry>>,
    /// Rules for queues and topics. For each setting, the most specific match wins.
    #[serde(default)]
    destinations: Vec<RuleEntry>,
    /// The users who may log in.
    #[serde(default, deserialize_with = "users::present")]
    users: Option<Vec<UserEntry>>,
    /// Further sources of users.
    #[serde(default, deserialize_with = "users::present")]
    logins: Option<LoginsEntry>,
    /// Who may do what. If this key is present, anything that no rule allows is refused.
    #[serde(default, deserialize_with = "users::present")]
    access: Option<Vec<AccessEntry>>,
}

impl Topology {
    pub(crate) fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&yaml::read_text(path)?, path)
    }

    /// `path` names the file in errors, and paths in `text` are relative to it.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        yaml::parse::<File>(text, path)?.resolve(text, path).map_err(|error| error.in_file(path))
    }

    /// One node on ActiveMQ's ports, on loopback, with its journal in `./data`.
    pub(crate) fn standalone() -> Self {
        Self::parse(STANDALONE, Path::new("")).expect("the built-in topology is valid")
    }
}

impl File {
    fn resolve(mut self, text: &str, path: &Path) -> Result<Topology, Error> {
        let folder = path.parent().unwrap_or(Path::new(""));
        if let Some(mesh) = &self.mesh {
            check_name("mesh", mesh)?;
        }
        if self.nodes.value.is_empty() {
            return Err(self.nodes.error("`nodes` needs at least one node"));
        }
        self.defaults.anonymous = self.defaults.anonymous.or(self.anonymous);
        let names = self.nodes.value.keys().map(|name| name.value.as_str()).collect();
        let mut security = users::resolve(self.users, self.logins, self.access, &names, folder)?;
        let mut nodes = nodes::resolve(self.nodes.value, &self.defaults, security.logins.is_some(), folder)?;
        for node in nodes.values_mut() {
            node.value.store.note_topology_file(path);
            for replica in node.value.replicas.values_mut() {
                replica.settings.store.note_topology_file(path);
            }
        }
        let brokers = brokers::resolve(self.brokers, &nodes, folder)?;
        let (links, broker_links) = links::resolve(self.links, &nodes, &brokers)?;
        let policies = rules::resolve(self.destinations, |name| nodes.contains_key(name))?;
        security.virtual_namings = policies.virtual_namings.clone();
        Ok(Topology {
            digest: digest(text),
            mesh: self.mesh.map_or_else(|| "ferrymq".to_owned(), |mesh| mesh.value),
            certs: self.certs.map_or_else(|| Ok(folder.join("certs")), |certs| resolve_path(&certs, folder))?,
            links,
            brokers: brokers.into_iter().map(|(name, broker)| (name, broker.value)).collect(),
            broker_links,
            policies,
            security,
            nodes: nodes.into_iter().map(|(name, node)| (name, node.value)).collect(),
        })
    }
}

/// Line ends, blank lines and lines of comment do not count. Every node, of every version, must get the same number.
fn digest(text: &str) -> u64 {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for line in text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.trim_start().starts_with('#')) {
        hash.update(line.as_bytes());
        hash.update(b"\n");
    }
    u64::from_be_bytes(*hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}
