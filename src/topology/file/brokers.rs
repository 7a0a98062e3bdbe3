//! The `brokers` of a file.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::nodes::Nodes;
use super::tls::TlsEntry;
use super::values::{SecretEntry, check_name, resolve_secret};
use crate::base::identity::NodeName;
use crate::topology::{BrokerSettings, ClientAuth, ClientUrl};
use crate::yaml::{Error, OneOrMany, Parsed, Place, Spanned};

pub(super) type Brokers = BTreeMap<SmolStr, Spanned<BrokerSettings>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BrokerEntry {
    /// The broker's OpenWire port, as tcp:// or ssl://HOST:PORT. A list is tried in turn.
    url: Option<Spanned<OneOrMany<Parsed<ClientUrl>>>>,
    /// Its `brokerName`. A broker that has the name of a node may connect only if an entry gives that name here.
    broker_name: Option<Spanned<String>>,
    /// The user as whom nodes log in at the broker.
    user: Option<Spanned<String>>,
    /// That user's password.
    password: Option<SecretEntry>,
    /// For ssl://: the CAs to trust, if not the system's, and a certificate to show.
    tls: Option<Spanned<TlsEntry>>,
}

pub(super) fn resolve(
    entries: BTreeMap<Spanned<String>, BrokerEntry>,
    nodes: &Nodes,
    folder: &Path,
) -> Result<Brokers, Error> {
    let mut brokers = Brokers::new();
    for (name, entry) in entries {
        check_name("broker", &name)?;
        if nodes.contains_key(&NodeName::new(&name.value)) {
            return Err(name.error(format_args!(
                "the name `{0}` is taken by a node; call the broker `old-{0}`, with `broker_name: {0}`",
                name.value
            )));
        }
        if let Some(own) = &entry.broker_name
            && let Some((other, _)) = brokers.iter().find(|(_, it)| it.value.broker_name.as_deref() == Some(&own.value))
        {
            return Err(own.error(format_args!("the `broker_name` `{}` is taken by `{other}`", own.value)));
        }
        brokers.insert(name.value.into(), Spanned { place: name.place, value: entry.resolve(name.place, folder)? });
    }
    Ok(brokers)
}

impl BrokerEntry {
    fn resolve(self, place: Place, folder: &Path) -> Result<BrokerSettings, Error> {
        let url_place = self.url.as_ref().map_or(place, |url| url.place);
        let urls = Vec::from_iter(self.url.into_iter().flat_map(|urls| urls.value.0).map(|url| url.0));
        for url in &urls {
            if url.websocket.is_some() || url.steals_links || url.tls.is_some_and(|auth| auth != ClientAuth::No) {
                return Err(url_place.error("a broker's `url` is tcp://HOST:PORT or ssl://HOST:PORT, with no options"));
            } else if url.address.is_unspecified() {
                return Err(url_place.error(format_args!("no node can connect to {url}; name a host")));
            }
        }
        if urls.is_empty() && (self.broker_name.is_none() || self.user.is_some()) {
            return Err(place.error("a broker needs a `url`, unless it has only a `broker_name`"));
        }
        let login = match (self.user, resolve_secret(self.password.as_ref(), folder)?) {
            (Some(user), Some(password)) => Some((user.value, password)),
            (None, None) => None,
            _ => return Err(place.error("a broker needs both `user` and `password`, or neither")),
        };
        if let Some(tls) = self.tls.as_ref().filter(|_| urls.iter().all(|url| url.tls.is_none())) {
            return Err(tls.error("`tls` needs an ssl:// `url`"));
        }
        let (keys, trust) = match &self.tls {
            Some(tls) => tls.value.resolve_for_client(tls.place, folder)?,
            None => (None, None),
        };
        Ok(BrokerSettings { urls, broker_name: self.broker_name.map(|name| name.value.into()), login, trust, keys })
    }
}
