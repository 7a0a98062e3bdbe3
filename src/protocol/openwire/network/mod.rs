//! ActiveMQ's network protocol, by which a node and an ActiveMQ broker forward messages to each other.
//!
//! Each side tells the other of its consumers in advisories, and sends it what those ask for. The broker may dial a
//! client port, or the node may dial the broker. After the handshake, both cases are one [`Network`] adapter.
//!
//! | File | Job |
//! |---|---|
//! | `terms` | What the connector, or the topology's link, lets through |
//! | `adverts` | The mesh's adverts, as the engine reports them |
//! | `broker_demand` | The broker's consumers, as its advisories report them |
//! | `announcer` | Tells the broker of the mesh's consumers |
//! | `forwarder` | Subscribes on the node for the broker's consumers |
//! | `ways` | Picks one bridge for each broker that a topic's message must reach |
//! | `stamp`, `ids`, `inbound`, `outbound` | Convert messages, and record where they have been |

mod adapter;
mod adverts;
mod announcer;
mod broker_demand;
mod dialling;
mod forwarder;
mod ids;
mod inbound;
mod outbound;
mod peer;
mod requests;
mod rights;
mod stamp;
mod terms;
#[cfg(test)]
mod tests;
mod ways;

pub(in crate::protocol) use self::adapter::Network;
pub(super) use self::broker_demand::is_of_bridge;
pub(in crate::protocol) use self::dialling::{check_login, greet};
