//! The first steps on a connection that the node has dialled.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::super::client::{Client, Failover, SESSION};
use super::super::codec::commands::{ConsumerId, ConsumerInfo};
use super::super::shared::SharedState;
use super::adapter::Network;
use super::peer;
use super::terms::{CONSUMER_ADVISORIES, Terms};
use crate::base::password::Secret;
use crate::env::Stream;
use crate::protocol::node_info::MeshInfo;
use crate::protocol::read_buffer::ReadBuffer;
use crate::topology::{BrokerLink, BrokerSettings};

/// Logs in as a plain client, and closes. A broker tells a client why it refuses a login, but just hangs up on a bridge.
pub(in crate::protocol) async fn check_login(
    stream: Box<dyn Stream>,
    login: Option<&(String, Secret)>,
    nonce: u64,
) -> Result<(), String> {
    let id: SmolStr = format_smolstr!("ID:ferrymq-check-{nonce:016x}");
    let connected = Client::connect(stream, id.clone(), id.clone(), login, Failover::No).await;
    let mut client = connected.map_err(|error| error.to_string())?;
    if client.is_node {
        return Err("this is a FerryMQ node, which belongs under `nodes`".into());
    }
    let info = ConsumerInfo {
        base: client.request(),
        consumer: Some(Arc::new(ConsumerId { connection: Some(id), session: SESSION, value: 1 })),
        destination: peer::topic(&format!("{CONSUMER_ADVISORIES}Queue.mesh")),
        ..ConsumerInfo::default()
    };
    client.queue(&info);
    client
        .answer(info.base.id)
        .await
        .map_err(|error| format!("the user cannot read the broker's advisories: {error}"))?;
    client.close().await.map_err(|error| error.to_string())
}

/// Makes the handshake, and learns the broker's name. Returns the adapter for the rest of the connection.
pub(in crate::protocol) async fn greet(
    stream: Box<dyn Stream>,
    (shared, mesh): (Arc<SharedState>, Arc<MeshInfo>),
    (link, broker): &(BrokerLink, BrokerSettings),
    login: Option<(String, Secret)>,
    nonce: u64,
) -> Result<(Box<dyn Stream>, ReadBuffer, Network), String> {
    let (stream, input, framing, info) = Client::greet(stream).await.map_err(|error| error.to_string())?;
    let terms = Terms::of_link(link, &info, mesh)?;
    if let Some(expected) = broker.broker_name.as_ref().filter(|name| Some(*name) != info.name.as_ref()) {
        return Err(format!("it calls itself {:?}, but its `broker_name` is {expected:?}", terms.name().broker));
    }
    Ok((stream, input, Network::dialled(shared, terms, framing, login, nonce)))
}
