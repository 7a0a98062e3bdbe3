//! Dials the ActiveMQ brokers that the topology links this node to, and dials again when a connection ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use smol_str::SmolStr;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tracing::Instrument;

use super::client_identity::ClientIdentity;
use super::driver::{self, Ending};
use super::event::ClientEvent;
use super::node_info::MeshInfo;
use super::openwire::network;
use super::port_state::PortState;
use crate::base::panics::contain_future;
use crate::base::printable::Printable;
use crate::env::Stream;
use crate::security::{Peer, client_config, handshake_fault, read_secret};
use crate::topology::{BrokerLink, BrokerSettings, ClientUrl};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// For all that comes before the bridge starts.
const DIAL_TIME_LIMIT: Duration = Duration::from_secs(20);

type Dial = (BrokerLink, BrokerSettings);

/// Runs until it is dropped. When a reload changes a link, the engine ends its connection.
pub(super) async fn dial_brokers(state: Arc<PortState>) {
    let (mut meshes, mut tasks, mut running) = (state.openwire.node_info().meshes(), JoinSet::new(), BTreeMap::new());
    loop {
        let mesh = meshes.borrow_and_update().clone();
        running.retain(|_, task: &mut tokio::task::AbortHandle| !task.is_finished());
        for (link, _) in &mesh.broker_links {
            let task = || tasks.spawn(keep_linked(state.clone(), link.broker.clone()).in_current_span());
            running.entry(link.broker.clone()).or_insert_with(task);
        }
        tokio::select! {
            biased;
            Ok(()) = meshes.changed() => {}
            Some(_) = tasks.join_next() => {}
            else => return,
        }
    }
}

/// Returns when the topology no longer has the link.
async fn keep_linked(state: Arc<PortState>, broker: SmolStr) {
    let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
    loop {
        let mesh = state.openwire.node_info().mesh();
        let Some(dial) = mesh.broker_links.iter().find(|(link, _)| link.broker == broker) else { return };
        let (started, mut causes) = (Instant::now(), Vec::new());
        for url in &dial.1.urls {
            let cause = contain_future(pin!(Box::pin(connect(&state, &mesh, dial, url)))).await;
            causes.push(format!("{url}: {}", cause.unwrap_or_else(|| "an internal error has ended the link".into())));
        }
        let cause = causes.join("; ");
        if started.elapsed() > DIAL_TIME_LIMIT {
            (pause, last_cause) = (FIRST_PAUSE, String::new());
        }
        if cause != last_cause {
            tracing::warn!("no link to the ActiveMQ broker {broker}: {}", Printable(&cause));
        }
        last_cause.clone_from(&cause);
        // If this fails, the node is stopping.
        let _ = state.events.send(ClientEvent::BridgeFailed(broker.clone(), cause)).await;
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Runs one connection to its end, and returns the cause of that.
async fn connect(state: &PortState, mesh: &Arc<MeshInfo>, dial: &Dial, url: &ClientUrl) -> String {
    let start = async {
        let login = dial.1.login.as_ref().map(|(user, password)| read_secret(password).map(|it| (user.clone(), it)));
        let (login, nonce) = (login.transpose().map_err(|error| error.to_string())?, state.nonce());
        network::check_login(open(state, &dial.1, url).await?.0, login.as_ref(), nonce).await?;
        let (stream, address) = open(state, &dial.1, url).await?;
        let greeted = network::greet(stream, (state.openwire.clone(), mesh.clone()), dial, login, nonce).await?;
        Ok::<_, String>((greeted, address))
    };
    let ((stream, read_buffer, adapter), address) = match timeout(DIAL_TIME_LIMIT, start).await {
        Ok(Ok(started)) => started,
        Ok(Err(cause)) => return cause,
        Err(_) => return format!("no answer within {DIAL_TIME_LIMIT:?}"),
    };
    let identity = ClientIdentity::of_node(state.security.clone(), Peer::from(address));
    let accepted = state.accepted(stream, read_buffer, identity, Instant::now() + DIAL_TIME_LIMIT);
    match driver::run(accepted, adapter, &state.env, &state.events).await {
        Ending::Closed(Some(fault)) => fault.cause,
        _ => "the connection has ended; the broker's log may say why".into(),
    }
}

async fn open(
    state: &PortState,
    broker: &BrokerSettings,
    url: &ClientUrl,
) -> Result<(Box<dyn Stream>, SocketAddr), String> {
    let addresses = state.env.resolve(&url.address.host, url.address.port).await;
    let mut cause = "the host has no address".to_owned();
    for address in addresses.map_err(|error| format!("cannot resolve the host: {error}"))? {
        match state.env.connect(address).await {
            Ok(stream) if url.tls.is_none() => return Ok((stream, address)),
            Ok(stream) => return Ok((encrypt(stream, broker, &url.address.host).await?, address)),
            Err(error) => cause = format!("cannot connect: {error}"),
        }
    }
    Err(cause)
}

async fn encrypt(stream: Box<dyn Stream>, broker: &BrokerSettings, host: &str) -> Result<Box<dyn Stream>, String> {
    let config = client_config(broker.trust.as_ref(), broker.keys.as_ref()).map_err(|error| error.to_string())?;
    let host = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
    match TlsConnector::from(Arc::new(config)).connect(host, stream).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(format!("TLS failed: {}", handshake_fault(&error).unwrap_or_else(|| error.to_string()))),
    }
}
