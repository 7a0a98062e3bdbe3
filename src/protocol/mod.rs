//! Client connections: accepts them, detects their protocol, and translates it to the broker's commands.

mod adapter;
mod client_identity;
mod connection;
mod dialler;
mod driver;
mod event;
mod frame_memory;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod http;
mod inflation;
pub(crate) mod local_client;
mod node_info;
mod openwire;
mod pending;
mod port_state;
mod read_buffer;
mod server;
mod services;
mod slots;
pub(crate) mod stomp;
#[cfg(test)]
mod tests;
mod websocket;
mod write_buffer;

pub(crate) use self::event::{ClientEvent, ClientNumber};
pub(crate) use self::http::HttpClients;
pub(crate) use self::node_info::NodeInfo;
pub(crate) use self::openwire::bridge::{Bridge, ConnectionPair, Endpoint, Interruption, Mover, Outcome, Route, Side};
#[cfg(feature = "sim")]
pub(crate) use self::openwire::jms;
pub(crate) use self::server::{Port, serve};
