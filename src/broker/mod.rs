//! Queues, topics and their consumers on one node. No I/O happens here.

pub(crate) mod api;
