//! Demand, routes, credit and custody. No I/O happens here.

pub(crate) mod wire;
