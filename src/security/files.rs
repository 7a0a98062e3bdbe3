//! Where certificates and keys lie, how they are read, and what can be wrong with them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::identity::NodeName;

/// Far more than a chain of certificates needs.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A certificate's file, and its key's.
pub(super) struct Pair {
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
}

impl Pair {
    pub(super) fn authority(folder: &Path) -> Self {
        Self { certificate: folder.join("ca.pem"), key: folder.join("ca.key") }
    }

    /// In a folder of their own, since a node may be named `ca`.
    pub(super) fn node(folder: &Path, name: &NodeName) -> Self {
        let folder = folder.join("nodes");
        Self { certificate: folder.join(format!("{name}.pem")), key: folder.join(format!("{name}.key")) }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CertificateError {
    #[error("{0} is missing: make the mesh's certificates with `ferrymq certs`, or copy it from where they were made")]
    Missing(PathBuf),
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("{path} is not a usable {what}: {cause}")]
    Malformed { path: PathBuf, what: &'static str, cause: String },
    #[error("{key} is not the key of {certificate}: restore the pair, or remove both and run `ferrymq certs`")]
    WrongKey { certificate: PathBuf, key: PathBuf },
    #[error("{path} {flaw}: remove it and its key, and run `ferrymq certs`")]
    Invalid { path: PathBuf, flaw: String },
    #[error("{present} exists but {missing} does not: restore that, or remove both and run `ferrymq certs`")]
    HalfPresent { present: PathBuf, missing: PathBuf },
    #[error("node {node} has no certificate, and the CA's key {key} is missing: run `ferrymq certs` where it is kept")]
    NoAuthorityKey { node: NodeName, key: PathBuf },
    #[error("{authority} is missing, and a new CA would not match {issued}: restore it, or empty the folder")]
    NoAuthority { authority: PathBuf, issued: PathBuf },
}

impl CertificateError {
    pub(super) fn malformed(path: &Path, what: &'static str, cause: impl ToString) -> Self {
        Self::Malformed { path: path.to_owned(), what, cause: cause.to_string() }
    }
}

/// At least one.
pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    CertificateDer::pem_slice_iter(&read(path)?)
        .collect::<Result<Vec<_>, _>>()
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| CertificateError::malformed(path, "certificate", pem_fault(&error)))
}

pub(super) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, CertificateError> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|error| CertificateError::malformed(path, "private key", pem_fault(&error)))
}

/// The library's own text would quote the file, which may be a key.
fn pem_fault(error: &pem::Error) -> &'static str {
    match error {
        pem::Error::NoItemsFound => "it holds none in PEM form",
        _ => "its PEM text is damaged",
    }
}

fn read(path: &Path) -> Result<Vec<u8>, CertificateError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(CertificateError::Missing(path.to_owned())),
        Err(cause) => Err(CertificateError::Unreadable { path: path.to_owned(), cause }),
    }
}
