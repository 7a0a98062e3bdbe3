//! A mesh's settings, and the YAML file that describes them.

mod address;
pub(crate) mod analysis;
mod brokers;
mod file;
mod filter;
mod model;
mod origins;
mod policy;
mod reachability;
mod restart;
mod security;
pub(crate) mod sql;
pub(crate) mod starter;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod url;

pub(crate) use self::address::Address;
pub(crate) use self::brokers::{BrokerLink, BrokerSettings};
pub(crate) use self::file::schema;
pub(crate) use self::filter::Filter;
pub(crate) use self::model::*;
pub(crate) use self::origins::Origins;
pub(crate) use self::policy::*;
pub(crate) use self::security::*;
pub(crate) use self::store::*;
pub(crate) use self::subject::Subject;
pub(crate) use self::url::{AdminUrl, ClientAuth, ClientUrl};
