//! STOMP 1.0 to 1.2, as ActiveMQ Classic speaks it.

pub(crate) mod client;
mod decode;
mod encode;
mod error;
mod frame;
mod handshake;
mod message;
mod names;
mod session;
mod subscriptions;
mod transactions;
mod unsupported;

pub(super) use self::session::Session;
