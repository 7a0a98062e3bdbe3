//! Whom to believe: CAs, single certificates, and what has been revoked.

use std::collections::BTreeSet;
use std::path::Path;

use rustls::DistinguishedName;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::bundle::{Bundle, Passwords};
use super::{check_dates, common_name, date, parse, status, subject};
use crate::env::ring_provider;
use crate::password::Secret;
use crate::security::files::{SecurityError, read_secret, unusable};
use crate::status::CertificateStatus;
use crate::topology::TrustFiles;

/// Of a large truststore, the status shows only the certificates that expire first.
const MAX_STATUSES: usize = 32;

/// Some clients refuse a longer list of issuers, and all can do without.
const MAX_HINT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(in crate::security) enum Role {
    Client,
    Server,
}

/// What a peer shows in a handshake.
#[derive(Clone, Copy)]
pub(in crate::security) struct Presented<'a> {
    pub(in crate::security) own: &'a CertificateDer<'a>,
    pub(in crate::security) issuers: &'a [CertificateDer<'a>],
    pub(in crate::security) role: Role,
    pub(in crate::security) now: UnixTime,
}

pub(in crate::security) struct Anchors {
    /// Each is believed as it is, whoever issued it.
    listed: Vec<CertificateDer<'static>>,
    /// Those that may vouch for others. A client's own certificate may not, or the client could name itself anyone.
    authorities: Vec<TrustAnchor<'static>>,
    revoked: Revoked,
    algorithms: &'static [&'static dyn SignatureVerificationAlgorithm],
}

#[derive(Default)]
struct Revoked {
    /// Each with its issuer.
    serials: BTreeSet<(Vec<u8>, Vec<u8>)>,
    keys: BTreeSet<Vec<u8>>,
}

impl Anchors {
    pub(in crate::security) fn load(files: &TrustFiles) -> Result<Self, SecurityError> {
        let password = files.password.as_ref().map(read_secret).transpose()?;
        let passwords = Passwords { store: password.as_ref().map(Secret::expose), key: "" };
        let certificates = Bundle::open(&files.trusted, passwords)?.certificates;
        if certificates.is_empty() {
            return Err(unusable(&files.trusted, "holds no certificate"));
        }
        let revoked = files.revoked.as_deref().map(Revoked::load).transpose()?;
        Ok(Self::without(certificates, revoked.unwrap_or_default()))
    }

    pub(in crate::security) fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        Self::without(certificates, Revoked::default())
    }

    fn without(listed: Vec<CertificateDer<'static>>, revoked: Revoked) -> Self {
        let authorities = listed.iter().filter(|der| parse(der).is_ok_and(|ca| is_authority(&ca) && !revoked.has(&ca)));
        let authorities = authorities.filter_map(|der| Some(webpki::anchor_from_trusted_cert(der).ok()?.to_owned()));
        let algorithms = ring_provider().signature_verification_algorithms.all;
        Self { authorities: authorities.collect(), listed, revoked, algorithms }
    }

    fn parsed(&self) -> impl Iterator<Item = X509Certificate<'_>> {
        self.listed.iter().filter_map(|der| parse(der).ok())
    }

    pub(in crate::security) fn statuses(&self, file: &Path) -> Vec<CertificateStatus> {
        let mut statuses: Vec<_> = self.parsed().map(|certificate| status(file, &certificate)).collect();
        statuses.sort_by_key(|status| status.expires);
        statuses.truncate(MAX_STATUSES);
        statuses
    }

    /// The issuers by which a client with several keys chooses one.
    pub(in crate::security) fn hints(&self) -> Vec<DistinguishedName> {
        let issuer = |listed: X509Certificate<'_>| {
            if is_authority(&listed) { listed.subject() } else { listed.issuer() }.as_raw().to_vec()
        };
        let names: BTreeSet<_> = self.parsed().map(issuer).collect();
        let fits = names.iter().map(Vec::len).sum::<usize>() <= MAX_HINT_BYTES;
        names.into_iter().filter(|_| fits).map(Into::into).collect()
    }

    /// The error completes a sentence about the certificate.
    pub(in crate::security) fn check(&self, presented: Presented<'_>) -> Result<(), String> {
        let own = parse(presented.own)?;
        if self.revoked.has(&own) {
            return Err("is revoked".into());
        }
        if presented.issuers.iter().any(|issuer| parse(issuer).map_or(true, |issuer| self.revoked.has(&issuer))) {
            return Err("has an issuer that is revoked or malformed".into());
        }
        check_dates(&own, presented.now)?;
        if self.listed.contains(presented.own) {
            return Ok(());
        }
        let unknown = || match own.issuer().as_raw() == own.subject().as_raw() {
            true => "is self-signed, and not among the trusted certificates".to_owned(),
            false => format!("was issued by another CA: `{}` is not trusted", subject(own.issuer())),
        };
        if own.version() == X509Version::V1 {
            return if self.vouches_directly(&own) { Ok(()) } else { Err(unknown()) };
        }
        let (usage, end) = match presented.role {
            Role::Client => (KeyUsage::client_auth(), "clientAuth"),
            Role::Server => (KeyUsage::server_auth(), "serverAuth"),
        };
        let path = EndEntityCert::try_from(presented.own).and_then(|own| {
            own.verify_for_usage(
                self.algorithms,
                &self.authorities,
                presented.issuers,
                presented.now,
                usage,
                None,
                None,
            )
            .map(drop)
        });
        path.map_err(|error| match error {
            webpki::Error::UnknownIssuer | webpki::Error::InvalidSignatureForPublicKey => unknown(),
            _ if own.issuer().as_raw() == own.subject().as_raw() => unknown(),
            webpki::Error::CertExpired { not_after, .. } => {
                format!("has an issuer that expired on {}", date(not_after.as_secs() as i64))
            }
            webpki::Error::RequiredEkuNotFoundContext(_) => format!("lacks the extended key usage {end}"),
            other => format!("is not valid ({other})"),
        })
    }

    /// `openssl x509 -req` makes certificates of version 1, which webpki does not read. They have no extension to check.
    fn vouches_directly(&self, own: &X509Certificate<'_>) -> bool {
        let mut issuers = self.parsed().filter(|issuer| issuer.subject().as_raw() == own.issuer().as_raw());
        issuers.any(|issuer| {
            let unrestricted = matches!(issuer.name_constraints(), Ok(None));
            let (signed, signature) = (own.tbs_certificate.as_ref(), &own.signature_value.data);
            let is_signed = has_signed(&issuer, self.algorithms, signed, signature);
            is_authority(&issuer) && unrestricted && !self.revoked.has(&issuer) && is_signed
        })
    }

    /// A certificate that is trusted by itself is its server's, whatever it is called.
    pub(in crate::security) fn check_host(
        &self,
        own: &CertificateDer<'_>,
        host: &ServerName<'_>,
    ) -> Result<(), String> {
        let parsed = parse(own)?;
        let named = match parsed.subject_alternative_name() {
            Ok(None) => common_name(parsed.subject()).is_some_and(|name| name.eq_ignore_ascii_case(&host.to_str())),
            _ => EndEntityCert::try_from(own).is_ok_and(|own| own.verify_is_valid_for_subject_name(host).is_ok()),
        };
        if named || self.listed.contains(own) { Ok(()) } else { Err(format!("is not for the host {}", host.to_str())) }
    }
}

/// A root of version 1 has no way to say that it is one.
fn is_authority(certificate: &X509Certificate<'_>) -> bool {
    let is_root = certificate.issuer().as_raw() == certificate.subject().as_raw();
    certificate.is_ca() || (certificate.version() == X509Version::V1 && is_root)
}

pub(super) fn has_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.public_key().raw.into();
    RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}

impl Revoked {
    /// The file is the operator's, as the truststore is, so a list counts whoever signed it and however old it is.
    fn load(path: &Path) -> Result<Self, SecurityError> {
        let bundle = Bundle::read(path)?;
        if bundle.certificates.is_empty() && bundle.revocation_lists.is_empty() {
            return Err(unusable(path, "holds no revocation list and no certificate"));
        }
        let certificates = bundle.certificates.iter().filter_map(|der| parse(der).ok());
        let mut revoked = Self { keys: certificates.map(|parsed| public_key(&parsed)).collect(), ..Self::default() };
        for list in &bundle.revocation_lists {
            let (_, list) = x509_parser::parse_x509_crl(list).map_err(|_| unusable(path, "holds a malformed list"))?;
            let entries = list.iter_revoked_certificates();
            revoked
                .serials
                .extend(entries.map(|entry| (list.issuer().as_raw().to_vec(), entry.serial().to_bytes_be())));
        }
        Ok(revoked)
    }

    fn has(&self, certificate: &X509Certificate<'_>) -> bool {
        self.keys.contains(&public_key(certificate))
            || self.serials.contains(&(certificate.issuer().as_raw().to_vec(), certificate.serial.to_bytes_be()))
    }
}

fn public_key(certificate: &X509Certificate<'_>) -> Vec<u8> {
    certificate.public_key().subject_public_key.data.to_vec()
}
