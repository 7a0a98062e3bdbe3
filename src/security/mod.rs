//! Certificates and the identities that they prove.

mod authority;
pub(crate) mod certs;
mod credentials;
mod files;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use self::credentials::Credentials;
pub(crate) use self::files::CertificateError;
pub(crate) use self::trust::{named_node, refusal_text};
