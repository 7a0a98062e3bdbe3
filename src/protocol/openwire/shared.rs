//! What all of a node's OpenWire connections share.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::warn;

use super::codec::commands::{BrokerId, BrokerInfo};
use crate::base::lock::locked;
use crate::base::printable::Printable;
use crate::message::MAX_HEAD_BYTES;
use crate::protocol::NodeInfo;

/// A client that reconnects and fails without end must not fill the log.
const WARNINGS_PER_PERIOD: u32 = 20;
const WARNING_PERIOD: Duration = Duration::from_secs(600);

const MAX_DENIED_BROKERS: usize = 10_000;

pub(in crate::protocol) struct SharedState {
    pub(super) node_info: NodeInfo,
    pub(super) max_body_bytes: usize,
    /// The broker id. A transaction manager treats all connections with the same id as one resource.
    id: OnceLock<SmolStr>,
    /// The start of the current period, and the number of warnings in it.
    warnings: Mutex<(Instant, u32)>,
    denied_brokers: Mutex<BTreeSet<SmolStr>>,
}

impl SharedState {
    pub(in crate::protocol) fn new(node_info: NodeInfo, max_body_bytes: u64) -> Self {
        Self {
            id: OnceLock::new(),
            node_info,
            max_body_bytes: max_body_bytes.try_into().unwrap_or(usize::MAX),
            warnings: Mutex::new((Instant::now(), 0)),
            denied_brokers: Mutex::default(),
        }
    }

    /// Room for the largest body, its properties and its headers.
    pub(super) fn max_frame_bytes(&self) -> usize {
        self.max_body_bytes.saturating_add(2 * MAX_HEAD_BYTES).min(i32::MAX as usize)
    }

    pub(in crate::protocol) fn node_info(&self) -> &NodeInfo {
        &self.node_info
    }

    /// The first connection's `nonce` becomes part of the id, which distinguishes this run of the node from others.
    pub(super) fn broker_id(&self, nonce: u64) -> SmolStr {
        self.id.get_or_init(|| self.node_info.mesh().broker_id(nonce)).clone()
    }

    /// Describes this node to a client.
    pub(super) fn broker_info(&self, nonce: u64) -> BrokerInfo {
        BrokerInfo {
            broker: Some(BrokerId { value: Some(self.broker_id(nonce)) }.into()),
            name: Some(self.node_info.name.clone()),
            ..BrokerInfo::default()
        }
    }

    /// Whether the broker with this id has yet to be told that its bridge lacks a right.
    pub(super) fn is_first_denial(&self, broker_id: &SmolStr) -> bool {
        let mut denied = locked(&self.denied_brokers);
        denied.len() < MAX_DENIED_BROKERS && denied.insert(broker_id.clone())
    }

    pub(super) fn warn_of(&self, peer: impl Display, cause: &str) {
        let (since, count) = &mut *locked(&self.warnings);
        if since.elapsed() >= WARNING_PERIOD {
            (*since, *count) = (Instant::now(), 0);
        }
        if *count < WARNINGS_PER_PERIOD {
            *count += 1;
            warn!("closed the OpenWire connection from {}: {}", Printable(&peer.to_string()), Printable(cause));
        }
    }
}
