use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::UnixTime;
use tempfile::TempDir;

use super::Credentials;
use super::certs::ensure;
use crate::identity::NodeName;
use crate::topology::{Limits, NodeSettings, Policies, StoreSettings, Topology};

struct Folder {
    topology: Topology,
    _root: TempDir,
}

impl Folder {
    fn with(names: &[&str]) -> Self {
        let root = TempDir::new().unwrap();
        let certs = root.path().join("certs");
        let topology = Topology {
            mesh: "test".into(),
            certs,
            nodes: BTreeMap::new(),
            links: vec![],
            policies: Policies::default(),
        };
        let mut folder = Self { topology, _root: root };
        names.iter().for_each(|name| folder.add(name));
        ensure(&folder.topology).unwrap();
        folder
    }

    fn add(&mut self, name: &str) {
        let (store, limits) = (StoreSettings::Memory, Limits::default());
        let settings =
            NodeSettings { address: vec![], bind: None, listen: vec![], advertise: None, admin: None, store, limits };
        self.topology.nodes.insert(NodeName::new(name), settings);
    }

    fn path(&self, file: &str) -> PathBuf {
        self.topology.certs.join(file)
    }

    fn load(&self, name: &str) -> Result<Credentials, String> {
        Credentials::load(&self.topology, &NodeName::new(name)).map_err(|error| error.to_string())
    }

    fn ensure_error(&self) -> Option<String> {
        ensure(&self.topology).err().map(|error| error.to_string())
    }
}

#[track_caller]
fn assert_says(error: Option<String>, parts: &[&str]) {
    let error = error.expect("an error");
    assert!(parts.iter().all(|part| error.contains(part)) && !error.contains('\n'), "{error}");
}

#[test]
fn any_node_name_gets_a_certificate_and_a_private_key() {
    let names = ["ca", "Fra", "-x_.y", "..", "1"];
    let folder = Folder::with(&names);
    for name in names {
        folder.load(name).unwrap();
    }
    for key in ["ca.key", "nodes/ca.key", "nodes/Fra.key"] {
        assert_eq!(fs::metadata(folder.path(key)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn only_what_is_lacking_is_made() {
    let mut folder = Folder::with(&["a"]);
    assert!(ensure(&folder.topology).unwrap().is_empty());
    folder.add("b");
    assert_eq!(ensure(&folder.topology).unwrap(), [folder.path("nodes/b.pem"), folder.path("nodes/b.key")]);
    folder.load("a").unwrap();
    folder.load("b").unwrap();
}

#[test]
fn the_key_of_the_ca_is_needed_only_to_issue() {
    let mut folder = Folder::with(&["a"]);
    fs::remove_file(folder.path("ca.key")).unwrap();
    assert_eq!(folder.ensure_error(), None);
    folder.load("a").unwrap();
    folder.add("b");
    assert_says(folder.ensure_error(), &["node b", "ca.key is missing"]);
    fs::copy(folder.path("nodes/a.key"), folder.path("ca.key")).unwrap();
    assert_says(folder.ensure_error(), &["ca.key is not the key of"]);
}

#[test]
fn what_is_half_present_is_never_overwritten() {
    for (lost, kept) in [("nodes/a.key", "nodes/a.pem"), ("nodes/a.pem", "nodes/a.key"), ("ca.pem", "ca.key")] {
        let folder = Folder::with(&["a"]);
        fs::remove_file(folder.path(lost)).unwrap();
        assert_says(folder.ensure_error(), &[&format!("{kept} exists"), lost]);
        assert_says(folder.load("a").err(), &[&format!("{lost} is missing"), "ferrymq certs"]);
    }
}

#[test]
fn no_new_ca_is_made_beside_old_certificates() {
    let folder = Folder::with(&["a"]);
    fs::remove_file(folder.path("ca.pem")).unwrap();
    fs::remove_file(folder.path("ca.key")).unwrap();
    assert_says(folder.ensure_error(), &["ca.pem is missing", "nodes/a.pem"]);
}

#[test]
fn a_wrong_file_is_named_with_its_fault() {
    let stranger = Folder::with(&["a"]);
    let folder = Folder::with(&["a", "b"]);
    let text = |folder: &Folder, file| fs::read_to_string(folder.path(file)).unwrap();
    let not_der = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (file, content, fault) in [
        ("nodes/a.pem", text(&stranger, "nodes/a.pem"), "issued by another CA"),
        ("nodes/a.pem", text(&folder, "nodes/b.pem"), "is for node b, not a"),
        ("nodes/a.key", text(&folder, "nodes/b.key"), "is not the key of"),
        ("nodes/a.key", text(&folder, "nodes/a.key")[..60].to_owned(), "damaged"),
        ("nodes/a.pem", String::new(), "holds none"),
        ("nodes/a.pem", not_der.to_owned(), "malformed"),
        ("ca.pem", not_der.to_owned(), "malformed"),
    ] {
        let good = text(&folder, file);
        fs::write(folder.path(file), content).unwrap();
        assert_says(folder.load("a").err(), &[file, fault]);
        fs::write(folder.path(file), good).unwrap();
    }
}

#[test]
fn a_certificate_is_refused_outside_its_dates() {
    let folder = Folder::with(&["a"]);
    for (seconds, fault) in [(1 << 33, "expired on 2"), (0, "not valid before 2")] {
        let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let error = Credentials::load_at(&folder.topology, &NodeName::new("a"), now).err();
        assert_says(error.map(|error| error.to_string()), &["nodes/a.pem", fault]);
    }
}

#[test]
fn a_derived_secret_depends_on_the_key_and_the_purpose_alone() {
    let secret = |seed, name, purpose| {
        Credentials::from_seed(seed, &NodeName::new(name)).derive_secret(purpose).as_ref().to_vec()
    };
    assert_eq!(secret(1, "a", "reset"), secret(1, "a", "reset"));
    for other in [secret(2, "a", "reset"), secret(1, "b", "reset"), secret(1, "a", "token")] {
        assert_ne!(secret(1, "a", "reset"), other);
    }
}
