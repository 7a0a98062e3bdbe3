//! OpenWire 9 to 12, the protocol of ActiveMQ Classic's Java client.

mod adapter;
pub(super) mod advisories;
mod body;
pub(super) mod bridge;
mod client;
mod codec;
mod consumers;
mod exception;
mod handshake;
#[cfg(feature = "sim")]
pub(crate) mod jms;
pub(super) mod maps;
mod moved;
mod names;
pub(super) mod network;
mod outbound;
mod producers;
mod purpose;
mod requests;
mod shared;
#[cfg(test)]
mod tests;
mod transactions;

pub(super) use self::adapter::OpenWire;
pub(super) use self::shared::SharedState;
