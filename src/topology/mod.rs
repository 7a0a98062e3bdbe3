//! The YAML file that describes a mesh.

mod address;
pub(crate) mod analysis;
mod forwarding;
mod journal;
mod links;
mod load;
mod model;
mod nodes;
mod policy;
mod rules;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use self::address::ClientUrl;
#[cfg(test)]
pub(crate) use self::journal::JournalRule;
pub(crate) use self::journal::{Compression, JournalChoice, JournalOptions};
pub(crate) use self::model::*;
pub(crate) use self::policy::*;
pub(crate) use self::store::{StoreSettings, SyncPolicy};
