//! Makes a mesh's certificates, for `ferrymq certs` and `ferrymq up`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{KeyPair, PublicKeyData};
use ring::rand::SystemRandom;

use super::authority::{Authority, Validity, ed25519_key};
use super::files::{CertificateError, Pair, read_certificates, read_key};
use crate::identity::NodeName;
use crate::topology::Topology;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 20 * 365;
const NODE_DAYS: u32 = 10 * 365;

/// Makes the mesh's CA and a certificate for each node, keeping those that exist. Returns the files that it wrote.
pub(crate) fn ensure(topology: &Topology) -> Result<Vec<PathBuf>, CertificateError> {
    let folder = &topology.certs;
    // Two runs at once would otherwise each make a CA.
    let _lock = lock(folder).map_err(unwritable(folder))?;

    let mut lacking = Vec::new();
    let mut issued = None;
    for name in topology.nodes.keys() {
        let files = Pair::node(folder, name);
        if is_present(&files)? { issued = Some(files.certificate) } else { lacking.push((name, files)) }
    }

    let mut written = Vec::new();
    let files = Pair::authority(folder);
    let authority = match (exists(&files.certificate)?, lacking.first(), issued) {
        (true, None, _) => return Ok(written),
        (true, Some((node, _)), _) => read_authority(&files, node)?,
        (false, ..) if exists(&files.key)? => {
            return Err(CertificateError::HalfPresent { present: files.key, missing: files.certificate });
        }
        (false, _, Some(issued)) => return Err(CertificateError::NoAuthority { authority: files.certificate, issued }),
        (false, _, None) => {
            let key = random_key();
            let key_text = key.serialize_pem();
            let (authority, certificate) =
                Authority::new(key, validity(AUTHORITY_DAYS)).expect("an Ed25519 key signs its own certificate");
            write_pair(&files, &certificate.pem(), &key_text)?;
            written.extend([files.certificate, files.key.clone()]);
            authority
        }
    };
    for (name, node_files) in lacking {
        let key = random_key();
        let certificate = authority
            .issue(name, &key, validity(NODE_DAYS))
            .map_err(|cause| CertificateError::malformed(&files.key, "CA key", cause))?;
        write_pair(&node_files, &certificate.pem(), &key.serialize_pem())?;
        written.extend([node_files.certificate, node_files.key]);
    }
    Ok(written)
}

fn lock(folder: &Path) -> io::Result<File> {
    // The dot makes the empty path, which is the current folder, one that can be opened.
    let folder = Path::new(".").join(folder);
    fs::create_dir_all(&folder)?;
    let handle = File::open(folder)?;
    // Some network file systems cannot lock a folder, which is no reason to make nothing.
    let _ = handle.lock();
    Ok(handle)
}

fn exists(path: &Path) -> Result<bool, CertificateError> {
    path.try_exists().map_err(|cause| CertificateError::Unreadable { path: path.to_owned(), cause })
}

fn is_present(files: &Pair) -> Result<bool, CertificateError> {
    let (present, missing) = match (exists(&files.certificate)?, exists(&files.key)?) {
        (true, false) => (&files.certificate, &files.key),
        (false, true) => (&files.key, &files.certificate),
        (both, _) => return Ok(both),
    };
    Err(CertificateError::HalfPresent { present: present.clone(), missing: missing.clone() })
}

fn read_authority(files: &Pair, needed_for: &NodeName) -> Result<Authority, CertificateError> {
    if !exists(&files.key)? {
        return Err(CertificateError::NoAuthorityKey { node: needed_for.clone(), key: files.key.clone() });
    }
    let key = KeyPair::try_from(&read_key(&files.key)?)
        .map_err(|cause| CertificateError::malformed(&files.key, "private key", cause))?;
    let malformed = |cause: String| CertificateError::malformed(&files.certificate, "certificate", cause);
    for certificate in read_certificates(&files.certificate)? {
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).map_err(|e| malformed(e.to_string()))?;
        if parsed.public_key().raw == key.subject_public_key_info() {
            return Authority::existing(&certificate, key).map_err(|cause| malformed(cause.to_string()));
        }
    }
    Err(CertificateError::WrongKey { certificate: files.certificate.clone(), key: files.key.clone() })
}

fn random_key() -> KeyPair {
    ed25519_key(ring::rand::generate(&SystemRandom::new()).expect("the operating system has random numbers").expose())
}

/// From yesterday, for machines whose clocks are behind.
fn validity(days: u32) -> Validity {
    let now = Duration::from_secs(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    now.saturating_sub(DAY)..now + DAY * days
}

/// Both files are whole and on disk before either gets its name.
fn write_pair(files: &Pair, certificate: &str, key: &str) -> Result<(), CertificateError> {
    let folder = Path::new(".").join(files.key.parent().expect("a file lies in a folder"));
    fs::create_dir_all(&folder).map_err(unwritable(&folder))?;
    let key_draft = write_draft(&files.key, key, 0o600).map_err(unwritable(&files.key))?;
    let draft = write_draft(&files.certificate, certificate, 0o644).map_err(unwritable(&files.certificate))?;
    fs::rename(key_draft, &files.key).map_err(unwritable(&files.key))?;
    fs::rename(draft, &files.certificate).map_err(unwritable(&files.certificate))?;
    File::open(&folder).and_then(|folder| folder.sync_all()).map_err(unwritable(&folder))
}

fn write_draft(path: &Path, text: &str, mode: u32) -> io::Result<PathBuf> {
    let draft = path.with_added_extension("new");
    // One left by a crash might have another mode.
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    Ok(draft)
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> CertificateError {
    move |cause| CertificateError::Unwritable { path: path.to_owned(), cause }
}
