//! Certificates and the identities that they prove.
