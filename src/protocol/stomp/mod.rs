//! STOMP 1.0 to 1.2, as ActiveMQ Classic speaks it.

pub(crate) mod client;
mod decode;
mod encode;
mod frame;
mod names;
