//! Loads the keys and users of every node, so that `ferrymq check` can report what would stop a node from starting.

use super::login::RealmSettings;
use super::rotation::Source;
use super::{client_config, read_secret};
use crate::env::Env;
use crate::topology::Topology;

pub(crate) fn unusable_files(topology: &Topology, env: &Env) -> Vec<String> {
    let mut faults = Vec::new();
    for (name, replica, node) in topology.processes() {
        let replica = replica.map(|replica| format!("/{replica}")).unwrap_or_default();
        let logins = RealmSettings::new(&topology.security, name, node).load(env).err();
        let keys = node.tls.as_ref().and_then(|tls| tls.load(env).err());
        faults.extend(logins.into_iter().chain(keys).map(|error| format!("node {name}{replica}: {error}")));
    }
    for (name, broker) in &topology.brokers {
        let password = broker.login.as_ref().and_then(|(_, password)| read_secret(password).err());
        let has_files = broker.trust.is_some() || broker.keys.is_some();
        let tls = has_files.then(|| client_config(broker.trust.as_ref(), broker.keys.as_ref()).err()).flatten();
        faults.extend(password.into_iter().chain(tls).map(|error| format!("broker {name}: {error}")));
    }
    faults
}
