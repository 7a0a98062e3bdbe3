//! What a node proves its name with, and whom it believes.

use std::sync::Arc;

use ring::hmac;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::files::{CertificateError, Pair, read_certificates, read_key};
use super::trust::{Clock, Trust, flaw};
use crate::env::{Env, ring_provider};
use crate::identity::NodeName;
use crate::topology::Topology;

/// A node's certificate and key, and the mesh's CA.
#[derive(Clone)]
pub(crate) struct Credentials {
    chain: Vec<CertificateDer<'static>>,
    key: Arc<PrivateKeyDer<'static>>,
    roots: Arc<RootCertStore>,
}

impl Credentials {
    /// Reads a node's files, and checks them as its peers will.
    pub(crate) fn load(topology: &Topology, name: &NodeName) -> Result<Self, CertificateError> {
        Self::load_at(topology, name, UnixTime::now())
    }

    pub(super) fn load_at(topology: &Topology, name: &NodeName, now: UnixTime) -> Result<Self, CertificateError> {
        let files = Pair::node(&topology.certs, name);
        let chain = read_certificates(&files.certificate)?;
        let key = read_key(&files.key)?;
        let authority = Pair::authority(&topology.certs).certificate;
        let mut roots = RootCertStore::empty();
        for certificate in read_certificates(&authority)? {
            roots.add(certificate).map_err(|error| CertificateError::malformed(&authority, "CA", flaw(&error)))?;
        }

        let provider = ring_provider();
        let roots = Arc::new(roots);
        let trust = Trust::new(roots.clone(), &provider, Some(name.clone()));
        if let Err(flaw) = trust.check_for_both_ends(&chain[0], &chain[1..], now) {
            return Err(CertificateError::Invalid { path: files.certificate, flaw });
        }
        match CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider) {
            Ok(_) => Ok(Self { chain, key: Arc::new(key), roots }),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(CertificateError::WrongKey { certificate: files.certificate, key: files.key })
            }
            Err(cause) => Err(CertificateError::malformed(&files.key, "private key", cause)),
        }
    }

    /// Credentials that depend on nothing but the arguments, and are no secret. Those of one seed share a CA.
    #[cfg(any(test, feature = "sim"))]
    pub(crate) fn from_seed(seed: u64, name: &NodeName) -> Self {
        use std::time::Duration;

        use super::authority::{Authority, ed25519_key, sha256};

        let key = |owner: &str| ed25519_key(sha256(format!("{seed} {owner}").as_bytes()));
        let always = Duration::ZERO..Duration::from_secs(1 << 34);
        let (authority, root) = Authority::new(key("the CA"), always.clone()).expect("an Ed25519 key signs");
        let key = key(name.as_str());
        let certificate = authority.issue(name, &key, always).expect("an Ed25519 key signs");
        let mut roots = RootCertStore::empty();
        roots.add(root.into()).expect("the CA's certificate is well formed");
        Self { chain: vec![certificate.into()], key: Arc::new(key.into()), roots: Arc::new(roots) }
    }

    /// An impostor: one who believes the mesh's CA, with a certificate from elsewhere.
    #[cfg(test)]
    pub(crate) fn trusting(self, other: Self) -> Self {
        Self { roots: other.roots, ..self }
    }

    /// A secret that outlasts restarts, different for each purpose, and that gives nothing away of the node's key.
    pub(crate) fn derive_secret(&self, purpose: &str) -> impl AsRef<[u8]> + use<> {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.key.secret_der()), purpose.as_bytes())
    }

    /// TLS for dialling `peer`, which refuses any other node.
    pub(crate) fn dialling(&self, env: &Env, peer: &NodeName) -> Result<ClientConfig, rustls::Error> {
        let trust = Trust::new(self.roots.clone(), &env.crypto(), Some(peer.clone()));
        let mut config = ClientConfig::builder_with_details(env.crypto(), Arc::new(Clock(env.clone())))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust))
            .with_client_auth_cert(self.chain.clone(), self.key.clone_key())?;
        // A resumed session would skip the check of a certificate that has since expired.
        config.resumption = Resumption::disabled();
        config.enable_sni = false;
        Ok(config)
    }

    /// TLS for being dialled by any node of the mesh. [`named_node`](super::named_node) tells which it was.
    pub(crate) fn accepting(&self, env: &Env) -> Result<ServerConfig, rustls::Error> {
        let trust = Trust::new(self.roots.clone(), &env.crypto(), None);
        let mut config = ServerConfig::builder_with_details(env.crypto(), Arc::new(Clock(env.clone())))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Arc::new(trust))
            .with_single_cert(self.chain.clone(), self.key.clone_key())?;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}
