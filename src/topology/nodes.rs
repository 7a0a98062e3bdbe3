//! The `nodes` and `defaults` of a file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::Deserialize;

use super::address::AdvertisedUrl;
use super::load::resolve_path;
use super::store::StoreEntry;
use super::tls::{self, TlsEntry};
use super::{Address, AdminUrl, ClientAuth, ClientLimits, ClientUrl, Limits, NodeSettings};
use crate::identity::NodeName;
use crate::yaml::{Error, Interval, OneOrMany, Parsed, Size, Spanned};

/// A name goes into file names and certificates, where this is the longest label.
const MAX_NAME_BYTES: usize = 63;
/// Lengths in frames and records have 32 bits.
const MESSAGE_SIZES: RangeInclusive<u64> = 1..=2 << 30;
/// The lower end catches a forgotten unit. The upper end leaves room to add sizes up.
pub(super) const LIMIT_SIZES: RangeInclusive<u64> = 1 << 10..=1 << 60;

/// Each with the place of its name.
pub(super) type Nodes = BTreeMap<NodeName, Spanned<NodeSettings>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeEntry {
    address: Option<OneOrMany<Parsed<Address>>>,
    bind: Option<Parsed<Address>>,
    listen: Option<OneOrMany<Spanned<Parsed<ClientUrl>>>>,
    advertise: Option<Spanned<Parsed<AdvertisedUrl>>>,
    admin: Option<Spanned<Parsed<AdminUrl>>>,
    pub(super) anonymous: Option<bool>,
    store: StoreEntry,
    limits: LimitsEntry,
    tls: Option<Spanned<TlsEntry>>,
    audit: Option<Spanned<String>>,
}

/// The audits of resends are kept in memory, at about 200 bytes an entry.
const MAX_RESEND_WINDOW: u32 = 10_000_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsEntry {
    memory: Option<Spanned<Size>>,
    store: Option<Spanned<Size>>,
    message_size: Option<Spanned<Size>>,
    send_timeout: Option<Interval>,
    resend_window: Option<Spanned<u32>>,
    connections: Option<Spanned<u32>>,
    connections_per_address: Option<Spanned<u32>>,
    subscriptions: Option<Spanned<u32>>,
    destinations: Option<Spanned<u32>>,
    failed_logins: Option<Spanned<u32>>,
    buffers: Option<Spanned<Size>>,
}

pub(super) fn resolve(
    entries: BTreeMap<Spanned<String>, NodeEntry>,
    defaults: &NodeEntry,
    has_logins: bool,
    folder: &Path,
) -> Result<Nodes, Error> {
    // A bad default is an error even while every node overrides it.
    defaults.limits.resolve(&LimitsEntry::default())?;
    defaults.store.check_as_defaults(folder)?;

    if let Some(url) = &defaults.advertise {
        return Err(url.error("`advertise` is one node's address, so it cannot be a default"));
    }

    let mut nodes = Nodes::new();
    let mut folded_names = BTreeMap::new();
    for (name, entry) in &entries {
        check_name("node", name)?;
        // Certificates, and some file systems, cannot tell such names apart.
        if let Some(other) = folded_names.insert(name.value.to_ascii_lowercase(), &name.value) {
            return Err(name.error(format_args!("the nodes `{other}` and `{}` differ only in case", name.value)));
        }
        let value = entry.resolve(defaults, &name.value, has_logins, folder)?;
        nodes.insert(NodeName::new(&name.value), Spanned { place: name.place, value });
    }
    Ok(nodes)
}

pub(super) fn check_name(of: &str, name: &Spanned<String>) -> Result<(), Error> {
    let text = &name.value;
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    if text.is_empty() || text.len() > MAX_NAME_BYTES || text.starts_with(['-', '.']) || !text.bytes().all(allowed) {
        return Err(name.error(format_args!(
            "`{text}` cannot name a {of}: use up to {MAX_NAME_BYTES} ASCII letters, digits, `-`, `_` and `.`, \
             and do not start with `-` or `.`"
        )));
    }
    Ok(())
}

pub(super) fn size_within(
    key: &str,
    size: Option<&Spanned<Size>>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Error> {
    match size {
        Some(size) if size.value.0 < *range.start() => {
            Err(size.error(format_args!("`{key}` must be at least {}, but is {}", Size(*range.start()), size.value)))
        }
        Some(size) if size.value.0 > *range.end() => {
            Err(size.error(format_args!("`{key}` must be at most {}", Size(*range.end()))))
        }
        size => Ok(size.map(|size| size.value.0)),
    }
}

impl NodeEntry {
    fn resolve(&self, defaults: &Self, name: &str, has_logins: bool, folder: &Path) -> Result<NodeSettings, Error> {
        let address = self.address.as_ref().or(defaults.address.as_ref()).map_or(&[][..], |list| &list.0);
        let listeners = self.listen.as_ref().or(defaults.listen.as_ref()).map_or(&[][..], |list| &list.0);
        let admin = self.admin.as_ref().or(defaults.admin.as_ref());
        let anonymous = self.anonymous.or(defaults.anonymous).unwrap_or(false);

        let tls = tls::resolve(self.tls.as_ref(), defaults.tls.as_ref(), folder)?;
        let audit = self.audit.as_ref().or(defaults.audit.as_ref());

        let clients = listeners.iter().map(|url| (url.place, &url.value.0.address, url.value.0.tls));
        let operators = admin.map(|url| (url.place, &url.value.0.address, url.value.0.tls.then_some(ClientAuth::No)));
        let (mut taken, mut uses_tls) = (Vec::new(), false);
        for (place, address, auth) in clients.chain(operators) {
            let guarded = has_logins || auth == Some(ClientAuth::Need);
            let fault = match (auth, &tls) {
                _ if taken.contains(&address) => format!("already listens on {address}"),
                _ if !address.is_loopback() && !guarded && !anonymous => format!(
                    "would let anyone who reaches {address} in without a login; \
                     add `users`, listen on 127.0.0.1, or allow it with `anonymous: true`"
                ),
                (Some(_), None) => format!("needs `tls`, with a `keystore` or a `cert` and `key`, for {address}"),
                (Some(ClientAuth::Want | ClientAuth::Need), Some(tls)) if tls.trust.is_none() => {
                    format!("needs a `truststore` or a `ca` in its `tls`, to check the clients of {address}")
                }
                _ => {
                    taken.push(address);
                    uses_tls |= auth.is_some();
                    continue;
                }
            };
            return Err(place.error(format_args!("node `{name}` {fault}")));
        }
        if let Some(url) = self.advertise.as_ref().filter(|_| listeners.is_empty()) {
            return Err(url.error(format_args!("node `{name}` has no `listen`, so it has nothing to `advertise`")));
        }
        let limits = self.limits.resolve(&defaults.limits)?;
        Ok(NodeSettings {
            address: address.iter().map(|address| address.0.clone()).collect(),
            bind: self.bind.as_ref().or(defaults.bind.as_ref()).map(|bind| bind.0.clone()),
            advertise: self.advertise.as_ref().map(|url| url.value.0.0.clone()),
            listen: listeners.iter().map(|url| url.value.0.clone()).collect(),
            admin: admin.map(|admin| admin.value.0.address.clone()),
            admin_tls: admin.is_some_and(|admin| admin.value.0.tls),
            tls: tls.filter(|_| uses_tls),
            anonymous,
            audit: audit.map(|path| resolve_path(path, folder)).transpose()?,
            store: self.store.resolve(&defaults.store, name, folder, limits.memory)?,
            limits,
        })
    }
}

impl LimitsEntry {
    fn resolve(&self, defaults: &Self) -> Result<Limits, Error> {
        let built_in = Limits::default();
        let memory = self.memory.as_ref().or(defaults.memory.as_ref());
        let store = self.store.as_ref().or(defaults.store.as_ref());
        let message_size = self.message_size.as_ref().or(defaults.message_size.as_ref());
        let resend_window = self.resend_window.as_ref().or(defaults.resend_window.as_ref());
        if let Some(window) = resend_window.filter(|window| window.value > MAX_RESEND_WINDOW) {
            return Err(window.error(format_args!("`resend_window` is at most {MAX_RESEND_WINDOW}")));
        }
        Ok(Limits {
            send_timeout: self.send_timeout.or(defaults.send_timeout).map(|timeout| timeout.0),
            resend_window: resend_window.map_or(built_in.resend_window, |window| window.value),
            memory: size_within("memory", memory, LIMIT_SIZES)?.unwrap_or(built_in.memory),
            store: size_within("store", store, LIMIT_SIZES)?.unwrap_or(built_in.store),
            message_size: size_within("message_size", message_size, MESSAGE_SIZES)?.unwrap_or(built_in.message_size),
            clients: self.resolve_clients(defaults)?,
        })
    }

    fn resolve_clients(&self, defaults: &Self) -> Result<ClientLimits, Error> {
        let built_in = ClientLimits::default();
        let count =
            |pick: fn(&Self) -> &Option<Spanned<u32>>, default| match pick(self).as_ref().or(pick(defaults).as_ref()) {
                Some(count) if count.value == 0 => Err(count.error("this limit must be at least 1")),
                count => Ok(count.map_or(default, |count| count.value as usize)),
            };
        let connections = count(|limits| &limits.connections, built_in.connections)?;
        // No one address takes a large node's last quarter. Where the limit is low, it is meant to be reached.
        let per_address = (connections / 4 * 3).max(built_in.connections_per_address);
        let buffers = self.buffers.as_ref().or(defaults.buffers.as_ref());
        Ok(ClientLimits {
            connections,
            connections_per_address: count(|limits| &limits.connections_per_address, per_address)?,
            subscriptions: count(|limits| &limits.subscriptions, built_in.subscriptions)?,
            destinations: count(|limits| &limits.destinations, built_in.destinations)?,
            failed_logins: count(|limits| &limits.failed_logins, built_in.failed_logins as usize)? as u32,
            buffers: size_within("buffers", buffers, LIMIT_SIZES)?.unwrap_or(built_in.buffers),
        })
    }
}
