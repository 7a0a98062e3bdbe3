//! Finds the changes to a topology that need a restart of the node.

use super::{ClientLimits, JournalOptions, Limits, NodeSettings, StoreSettings, Topology};
use crate::base::identity::NodeName;

impl Topology {
    /// The keys that differ in `next`, and that a running node cannot change. `node` must be in both topologies. A node
    /// that has never had a link has not bound its address yet, so that may still change.
    ///
    /// The patterns name every field, so a new field fails to compile until it is compared here or listed as
    /// reloadable.
    pub(crate) fn fixed_keys_changed(&self, next: &Self, node: &NodeName, has_links: bool) -> Vec<&'static str> {
        let Self {
            mesh,
            nodes,
            // The engine and the links apply these.
            digest: _,
            links: _,
            brokers: _,
            broker_links: _,
            policies: _,
            // `security` reloads these.
            certs: _,
            security: _,
        } = self;
        let (old, new) = (&nodes[node], &next.nodes[node]);
        let NodeSettings {
            address,
            bind,
            listen,
            admin,
            admin_tls,
            store,
            limits,
            // Clients are told the new value.
            advertise: _,
            // `security` reloads these.
            tls: _,
            anonymous: _,
            audit: _,
            // The leader changes the members.
            replicas: _,
        } = old;
        let Limits {
            message_size,
            clients,
            // The broker applies these.
            memory: _,
            store: _,
            send_timeout: _,
            resend_window: _,
        } = *limits;
        let ClientLimits {
            connections,
            connections_per_address,
            buffers,
            // The broker applies these.
            subscriptions: _,
            destinations: _,
            // `security` reloads this.
            failed_logins: _,
        } = clients;
        let changes = [
            ("mesh", *mesh != next.mesh),
            ("address", has_links && *address != new.address),
            ("bind", has_links && *bind != new.bind),
            ("listen", *listen != new.listen),
            ("admin", (admin, admin_tls) != (&new.admin, &new.admin_tls)),
            ("store", *store != store_while_running(old, new)),
            ("limits.message_size", message_size != new.limits.message_size),
            ("limits.connections", connections != new.limits.clients.connections),
            ("limits.connections_per_address", connections_per_address != new.limits.clients.connections_per_address),
            ("limits.buffers", buffers != new.limits.clients.buffers),
        ];
        changes.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key).collect()
    }
}

/// The store settings of `new`, for comparison. The default of `index_cache` follows the memory limit, but only at the
/// next start, so a change of that default is ignored.
fn store_while_running(old: &NodeSettings, new: &NodeSettings) -> StoreSettings {
    let mut store = new.store.clone();
    if let (StoreSettings::Journal { options, .. }, StoreSettings::Journal { options: running, .. }) =
        (&mut store, &old.store)
        && options.index_cache == JournalOptions::default_index_cache(new.limits.memory)
        && running.index_cache == JournalOptions::default_index_cache(old.limits.memory)
    {
        options.index_cache = running.index_cache;
    }
    store
}
