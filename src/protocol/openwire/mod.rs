//! OpenWire 9 to 12, the protocol of ActiveMQ Classic's Java client.

mod advisories;
mod body;
pub(super) mod bridge;
mod client;
mod codec;
mod consumers;
mod exception;
mod handshake;
mod host;
#[cfg(feature = "sim")]
pub(crate) mod jms;
mod names;
mod outbound;
mod producers;
mod purpose;
mod requests;
mod session;
#[cfg(test)]
mod tests;
mod transactions;

pub(super) use self::host::Host;
pub(super) use self::session::Session;
