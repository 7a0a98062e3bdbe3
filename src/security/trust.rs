//! Judges a node's certificate: the mesh's CA must have issued it, and its common name is the node's.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::time_provider::TimeProvider;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::time::ASN1Time;

use crate::env::Env;
use crate::identity::NodeName;

#[derive(Debug)]
pub(super) struct Trust {
    roots: Arc<RootCertStore>,
    diallers: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
    /// Any node will do if there is none.
    expected: Option<NodeName>,
}

impl Trust {
    pub(super) fn new(roots: Arc<RootCertStore>, provider: &CryptoProvider, expected: Option<NodeName>) -> Self {
        let diallers = WebPkiClientVerifier::builder_with_provider(roots.clone(), Arc::new(provider.clone()))
            .build()
            .expect("credentials have a CA");
        Self { roots, diallers, algorithms: provider.signature_verification_algorithms, expected }
    }

    /// The error completes a sentence about the certificate.
    pub(super) fn check_for_both_ends(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), String> {
        self.check_acceptor(own, rest, now)?;
        self.check_dialler(own, rest, now)
    }

    fn check_acceptor(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), String> {
        ParsedCertificate::try_from(own)
            .and_then(|own| {
                verify_server_cert_signed_by_trust_anchor(&own, &self.roots, rest, now, self.algorithms.all)
            })
            .map_err(|error| flaw(&error))?;
        self.check_name(own)
    }

    fn check_dialler(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), String> {
        self.diallers.verify_client_cert(own, rest, now).map_err(|error| flaw(&error))?;
        self.check_name(own)
    }

    fn check_name(&self, certificate: &CertificateDer<'_>) -> Result<(), String> {
        match (named_node(certificate), &self.expected) {
            (None, _) => Err("does not name one node as its common name".to_owned()),
            (Some(name), Some(expected)) if name != *expected => {
                Err(format!("is for node {}, not {expected}", name.as_str().escape_debug()))
            }
            _ => Ok(()),
        }
    }
}

/// The node that a certificate claims to be.
pub(crate) fn named_node(certificate: &CertificateDer<'_>) -> Option<NodeName> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let mut names = parsed.subject().iter_common_name();
    let name = names.next()?.as_str().ok()?;
    names.next().is_none().then(|| NodeName::new(name))
}

/// Completes a sentence about a certificate. It leaves out the time now, so that a repeat reads the same.
pub(super) fn flaw(error: &Error) -> String {
    let date = |time: &UnixTime| {
        let date = i64::try_from(time.as_secs()).ok().and_then(|seconds| ASN1Time::from_timestamp(seconds).ok());
        date.map_or_else(|| "an unknown date".to_owned(), |date| date.to_datetime().date().to_string())
    };
    let Error::InvalidCertificate(error) = error else { return format!("cannot be checked ({error})") };
    match error {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => "was issued by another CA".to_owned(),
        CertificateError::ExpiredContext { not_after, .. } => format!("expired on {}", date(not_after)),
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {} (is the clock right?)", date(not_before))
        }
        CertificateError::BadEncoding => "is malformed".to_owned(),
        other => format!("is not valid ({other})"),
    }
}

/// rustls sends this text to the peer, so that both ends can log the cause.
fn refusal(certificate: &CertificateDer<'_>, flaw: &str) -> Error {
    let name = named_node(certificate).map_or_else(String::new, |name| name.as_str().escape_debug().to_string());
    Error::General(format!("the certificate of `{name}` {flaw}"))
}

/// The cause of a failed handshake, without the words that rustls puts before ours.
pub(crate) fn refusal_text(reason: &str) -> &str {
    reason.strip_prefix(&Error::General(String::new()).to_string()).unwrap_or(reason)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_acceptor(own, rest, now).map_err(|flaw| refusal(own, &flaw))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Trust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_dialler(own, rest, now).map_err(|flaw| refusal(own, &flaw))?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The node's wall clock, by which certificates expire.
pub(super) struct Clock(pub(super) Env);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_millis(self.0.wall_clock().0)))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Clock")
    }
}
