//! One running node, or one of its replicas: its engine, wired to its store, its links and its ports.

mod admin_channel;
mod client_table;
mod config;
mod driver;
mod engine_store;
mod error;
mod following;
mod host;
mod ports;
mod reload;
mod role;
mod serving;
mod standby;

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::sync::mpsc;

pub(crate) use self::config::{NodeConfig, Source};
use self::engine_store::EngineStore;
pub(crate) use self::error::NodeError;
use self::host::Host;
use self::serving::Serving;
use self::standby::Standby;
use crate::admin::AdminHandle;
use crate::env::Env;
use crate::protocol::ClientEvent;
use crate::store::transfer::REPLICA_KEY;
use crate::store::{OpenMode, StoreError, StoreWorker};

/// A started node. Dropping it stops the node as a crash would.
pub(crate) struct Node {
    host: Host,
    /// `None` for a replica, which gets an engine whenever it leads.
    serving: Option<Serving>,
}

impl Node {
    /// Opens the store, binds every port, and spawns the node's tasks. Clients are not served until [`Self::run`].
    /// While another process holds the store, this waits as its standby. A replica waits for nothing here.
    pub(crate) async fn start(env: Env, config: NodeConfig) -> Result<Self, NodeError> {
        Self::start_as(OpenMode::First, env, config).await
    }

    /// Like [`Self::start`], for a former master that a standby has replaced.
    pub(crate) async fn stand_by(env: Env, config: NodeConfig) -> Result<Self, NodeError> {
        Self::start_as(OpenMode::AfterMaster, env, config).await
    }

    async fn start_as(mode: OpenMode, env: Env, config: NodeConfig) -> Result<Self, NodeError> {
        // Load the security files before waiting for the store, so that a standby reports a bad keystore at once.
        let mut host = Host::new(env, config)?;
        if let Some(replica) = host.config.replica.clone() {
            host.start_replica(replica).await?;
            return Ok(Self { host, serving: None });
        }
        let mut standby = Standby::new(host.env.clone(), &host.config, mode);
        loop {
            let (store, recovered) = standby.open_store().await?;
            if recovered.records.contains_key(&REPLICA_KEY) {
                return Err(NodeError::StoreOfReplica);
            }
            let store = EngineStore::local(StoreWorker::new(host.env.clone(), store, &host.settings().store));
            match Serving::start(&mut host, store, recovered).await {
                Ok(serving) => return Ok(Self { host, serving: Some(serving) }),
                Err(error) => standby.retry_after(error).await?,
            }
        }
    }

    /// The channel for embedded clients. A replica has none.
    pub(crate) fn clients(&self) -> Option<mpsc::Sender<ClientEvent>> {
        self.serving.as_ref().map(|serving| serving.clients.clone())
    }

    /// The handle for an operator's requests.
    pub(crate) fn admin_handle(&self) -> AdminHandle {
        self.host.admin_handle.clone()
    }

    /// Runs until the store fails, or until `stop` completes, which shuts the node down cleanly.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) -> Result<(), NodeError> {
        let (Self { mut host, mut serving }, mut stop) = (self, pin!(stop.fuse()));
        let mut ended = loop {
            let ended = match serving.take() {
                Some(serving) => serving.run(&mut host, stop.as_mut()).await,
                None => tokio::select! {
                    biased;
                    () = stop.as_mut() => Ok(()),
                    started = lead(&mut host) => started.map(|started| serving = Some(started)),
                },
            };
            match ended {
                Err(NodeError::Store(StoreError::Replaced(cause))) if host.replica.is_some() => {
                    tracing::warn!("{cause}")
                }
                Err(NodeError::Store(StoreError::Replaced(cause))) => {
                    break Err(NodeError::Replaced { cause, config: Box::new(host.config.clone()) });
                }
                Err(error) => break Err(error),
                Ok(()) => {}
            }
            if stop.is_terminated() {
                break Ok(());
            }
        };
        if let Some(replica) = host.replica.take() {
            ended = ended.and(replica.stop().await.map_err(NodeError::from));
        }
        host.security.close();
        ended
    }
}

/// Waits until the replica leads, and starts an engine.
async fn lead(host: &mut Host) -> Result<Serving, NodeError> {
    let (store, recovered) = following::follow(host).await?;
    let serving = Serving::start(host, EngineStore::replicated(store), recovered).await?;
    tracing::info!("this replica leads, and is serving");
    Ok(serving)
}
