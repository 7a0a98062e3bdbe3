//! The `tls` of a node, or of a broker that nodes connect to.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{SecretEntry, optional_path, resolve_path, resolve_secret};
use crate::topology::{KeyFiles, TlsSettings, TrustFiles};
use crate::yaml::{Error, Place, Spanned};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TlsEntry {
    /// A JKS or PKCS#12 file with the certificate and its key.
    keystore: Option<Spanned<String>>,
    /// A PEM file with the certificate and its chain.
    cert: Option<Spanned<String>>,
    /// A PEM file with the certificate's key.
    key: Option<Spanned<String>>,
    /// Which entry of the keystore to use.
    alias: Option<String>,
    /// The password of the keystore, or of an encrypted key.
    password: Option<SecretEntry>,
    /// The key's password, if it differs from the keystore's.
    key_password: Option<SecretEntry>,
    /// A file with the CAs or the certificates to trust.
    truststore: Option<Spanned<String>>,
    /// Another name for `truststore`.
    ca: Option<Spanned<String>>,
    /// The truststore's password, if it differs from the keystore's.
    truststore_password: Option<SecretEntry>,
    /// A certificate revocation list.
    revoked: Option<Spanned<String>>,
}

pub(super) fn resolve(
    own: Option<&Spanned<TlsEntry>>,
    defaults: Option<&Spanned<TlsEntry>>,
    folder: &Path,
) -> Result<Option<TlsSettings>, Error> {
    merged(own, defaults).map(|Spanned { place, value }| value.resolve(place, folder)).transpose()
}

/// Keys merge one by one, except that the own files replace those of the defaults, under either name.
pub(super) fn merged(
    own: Option<&Spanned<TlsEntry>>,
    defaults: Option<&Spanned<TlsEntry>>,
) -> Option<Spanned<TlsEntry>> {
    let (Some(Spanned { place, value: own }), Some(Spanned { value: defaults, .. })) = (own, defaults) else {
        return own.or(defaults).cloned();
    };
    let keyed = if own.keystore.is_some() || own.cert.is_some() || own.key.is_some() { own } else { defaults };
    let trusting = if own.truststore.is_some() || own.ca.is_some() { own } else { defaults };
    let secret = |pick: fn(&TlsEntry) -> &Option<SecretEntry>| pick(own).as_ref().or(pick(defaults).as_ref()).cloned();
    let value = TlsEntry {
        keystore: keyed.keystore.clone(),
        cert: keyed.cert.clone(),
        key: keyed.key.clone(),
        alias: own.alias.as_ref().or(keyed.alias.as_ref()).cloned(),
        password: secret(|tls| &tls.password),
        key_password: secret(|tls| &tls.key_password),
        truststore: trusting.truststore.clone(),
        ca: trusting.ca.clone(),
        truststore_password: secret(|tls| &tls.truststore_password),
        revoked: own.revoked.as_ref().or(defaults.revoked.as_ref()).cloned(),
    };
    Some(Spanned { place: *place, value })
}

impl TlsEntry {
    fn resolve(&self, place: Place, folder: &Path) -> Result<TlsSettings, Error> {
        Ok(TlsSettings { keys: self.keys(place, folder)?, trust: self.trust(place, folder)? })
    }

    /// A client needs no certificate of its own.
    pub(super) fn resolve_for_client(
        &self,
        place: Place,
        folder: &Path,
    ) -> Result<(Option<KeyFiles>, Option<TrustFiles>), Error> {
        let has_keys = self.keystore.is_some() || self.cert.is_some() || self.key.is_some();
        let has_keys = has_keys || self.alias.is_some() || self.key_password.is_some();
        Ok((has_keys.then(|| self.keys(place, folder)).transpose()?, self.trust(place, folder)?))
    }

    fn keys(&self, place: Place, folder: &Path) -> Result<KeyFiles, Error> {
        let (certificate, key) = match (&self.keystore, &self.cert, &self.key) {
            (Some(both), None, None) | (None, Some(both), None) => (both, both),
            (None, Some(certificate), Some(key)) => (certificate, key),
            _ => return Err(place.error("`tls` needs either a `keystore`, or a `cert` and its `key`")),
        };
        Ok(KeyFiles {
            certificate: resolve_path(certificate, folder)?,
            key: resolve_path(key, folder)?,
            password: resolve_secret(self.password.as_ref(), folder)?,
            key_password: resolve_secret(self.key_password.as_ref(), folder)?,
            alias: self.alias.clone(),
        })
    }

    fn trust(&self, place: Place, folder: &Path) -> Result<Option<TrustFiles>, Error> {
        let revoked = optional_path(&self.revoked, folder)?;
        match (&self.truststore, &self.ca) {
            (Some(_), Some(ca)) => Err(ca.error("`ca` and `truststore` are two names for one file; give one")),
            (Some(trusted), None) | (None, Some(trusted)) => {
                let password = resolve_secret(self.truststore_password.as_ref().or(self.password.as_ref()), folder)?;
                Ok(Some(TrustFiles { trusted: resolve_path(trusted, folder)?, password, revoked }))
            }
            (None, None) if revoked.is_some() || self.truststore_password.is_some() => {
                Err(place.error("`revoked` and `truststore_password` need a `truststore` or a `ca`"))
            }
            (None, None) => Ok(None),
        }
    }
}
