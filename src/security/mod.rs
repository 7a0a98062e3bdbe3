//! Who is who, and who may do what: certificates, logins, access rules and the audit log.

mod audit;
mod client_certificates;
mod files;
mod gate;
mod groups;
mod login;
mod mesh;
mod principal;
mod rotation;
#[cfg(test)]
pub(crate) mod tests;
mod tls;
mod trial;
mod x509;

pub(crate) use self::audit::Occasion;
pub(crate) use self::files::{SecurityError, read_secret};
pub(crate) use self::gate::Gate;
pub(crate) use self::groups::access_warnings;
pub(crate) use self::login::{Login, Peer, Realm, properties};
pub(crate) use self::mesh::{Credentials, certs, named_node, refusal_text};
pub(crate) use self::principal::{Denial, Principal, Right};
#[cfg(feature = "mysql")]
pub(crate) use self::tls::trusted_roots;
pub(crate) use self::tls::{client_config, handshake_fault};
pub(crate) use self::trial::unusable_files;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::x509::fuzz_jks;
