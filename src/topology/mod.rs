//! The YAML file that describes a mesh.

mod address;
pub(crate) mod analysis;
mod forwarding;
mod journal;
mod ldap;
mod links;
mod load;
mod model;
mod nodes;
mod origins;
mod policy;
mod rules;
mod schema;
mod security;
pub(crate) mod sql;
mod starter;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod tls;
mod users;

pub(crate) use self::address::{AdminUrl, ClientUrl};
#[cfg(test)]
pub(crate) use self::journal::JournalRule;
pub(crate) use self::journal::{Compression, JournalChoice, JournalOptions};
pub(crate) use self::model::*;
pub(crate) use self::origins::Origins;
pub(crate) use self::policy::*;
pub(crate) use self::schema::schema;
pub(crate) use self::security::*;
pub(crate) use self::starter::starter;
pub(crate) use self::store::{StoreSettings, SyncPolicy};
pub(crate) use self::subject::Subject;
