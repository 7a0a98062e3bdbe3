//! What all of a node's connections share, whether it has accepted them or dialled them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::client_identity::ClientIdentity;
use super::driver::Accepted;
use super::event::{ClientEvent, ClientNumber};
use super::frame_memory::{Grant, Pool};
use super::inflation::Inflation;
use super::node_info::NodeInfo;
use super::openwire;
use super::read_buffer::ReadBuffer;
use super::services::Services;
use crate::admin::AdminHandle;
use crate::env::{Env, Stream};
use crate::security::SecurityState;
use crate::topology::Limits;

pub(super) struct PortState {
    pub(super) env: Env,
    pub(super) security: Arc<SecurityState>,
    pub(super) events: mpsc::Sender<ClientEvent>,
    pub(super) openwire: Arc<openwire::SharedState>,
    admin: AdminHandle,
    frame_memory: Pool,
    inflated_bodies: Pool,
    next_client: AtomicU64,
}

impl PortState {
    pub(super) fn new(
        env: Env,
        security: Arc<SecurityState>,
        limits: &Limits,
        node_info: NodeInfo,
        events: mpsc::Sender<ClientEvent>,
        admin: AdminHandle,
    ) -> Self {
        Self {
            env,
            security,
            events,
            openwire: Arc::new(openwire::SharedState::new(node_info, limits.message_size)),
            admin,
            frame_memory: Pool::new(limits.clients.buffers),
            inflated_bodies: Pool::new(limits.clients.buffers / 2),
            next_client: AtomicU64::new(1),
        }
    }

    pub(super) fn nonce(&self) -> u64 {
        u64::from_be_bytes(self.env.random())
    }

    pub(super) fn accepted(
        &self,
        stream: Box<dyn Stream>,
        read_buffer: ReadBuffer,
        identity: ClientIdentity,
        login_deadline: Instant,
    ) -> Accepted {
        Accepted {
            stream,
            read_buffer,
            identity,
            grant: Grant::new(self.frame_memory.clone()),
            inflation: Inflation::new(self.inflated_bodies.clone()),
            services: Services::new(self.admin.clone()),
            client: ClientNumber(self.next_client.fetch_add(1, Ordering::Relaxed)),
            login_deadline,
            is_websocket: false,
        }
    }
}
