//! Accepts connections, and detects each one's protocol from its first bytes.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, debug, debug_span, warn};

use super::client_identity::ClientIdentity;
use super::connection::LOGIN_TIMEOUT;
use super::dialler::dial_brokers;
use super::driver::{self, Accepted, Ending};
use super::event::ClientEvent;
use super::node_info::NodeInfo;
use super::openwire::OpenWire;
use super::port_state::PortState;
use super::read_buffer::ReadBuffer;
use super::slots::Slots;
use super::stomp;
use super::websocket::{self, Rejection};
use crate::admin::AdminHandle;
use crate::base::panics::contain_future;
use crate::env::{Env, Listener, Stream};
use crate::security::{AuditEvent, Peer, SecurityState};
use crate::topology::{ClientUrl, Limits, Origins};

/// An error such as "too many open files" lasts a while, and trying again at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A failure that goes on is logged this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// OpenWire starts with a four-byte length, whose first byte is 0, and then this.
const OPENWIRE_MAGIC: &[u8] = b"\x01ActiveMQ";
const OPENWIRE_MAGIC_OFFSET: usize = 4;

pub(crate) struct Port {
    pub(crate) listener: Box<dyn Listener>,
    pub(crate) url: ClientUrl,
}

struct Server {
    state: Arc<PortState>,
    limits: Limits,
    slots: Slots,
}

/// Serves clients and dials ActiveMQ brokers until it is dropped, which ends their connections.
pub(crate) async fn serve(
    env: Env,
    ports: Vec<Port>,
    security: Arc<SecurityState>,
    limits: Limits,
    node_info: NodeInfo,
    events: mpsc::Sender<ClientEvent>,
    admin: AdminHandle,
) {
    let mut realms = security.realms();
    let state = Arc::new(PortState::new(env, security, &limits, node_info, events, admin));
    let server = Arc::new(Server { state: state.clone(), limits, slots: Slots::default() });
    let mut tasks = JoinSet::from_iter(ports.into_iter().map(|port| server.clone().accept(port).in_current_span()));
    tasks.spawn(dial_brokers(state.clone()).in_current_span());
    while realms.changed().await.is_ok() {
        let realm = realms.borrow_and_update().clone();
        // If this fails, the node is stopping.
        let _ = state.events.send(ClientEvent::Realm(realm)).await;
    }
}

impl Server {
    async fn accept(self: Arc<Self>, Port { mut listener, url }: Port) {
        let url = Arc::new(url);
        let mut connections = JoinSet::new();
        let mut last_warning: Option<Instant> = None;
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, peer)) => match self.slots.take(peer.ip(), &self.limits.clients) {
                    Ok(slot) => {
                        let (server, url) = (self.clone(), url.clone());
                        let connection = async move {
                            contain_future(pin!(server.connect(stream, peer, &url))).await;
                            drop(slot);
                        };
                        connections.spawn(connection.instrument(debug_span!("client", %peer)).in_current_span());
                    }
                    Err(cause) => self.state.security.record(AuditEvent::Refusal, None, &Peer::from(peer), cause),
                },
                Err(error) => {
                    if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                        warn!("cannot take new clients: {error}");
                        last_warning = Some(Instant::now());
                    }
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn connect(&self, stream: Box<dyn Stream>, peer: SocketAddr, url: &ClientUrl) {
        let (tls, websocket) = (url.tls, url.websocket.as_ref());
        let login_deadline = Instant::now() + LOGIN_TIMEOUT;
        let Ok(Some((mut stream, origin))) =
            timeout_at(login_deadline, self.state.security.receive(stream, peer, tls)).await
        else {
            return debug!("closed before the end of its TLS handshake");
        };
        if let Some(origins) = websocket {
            let Ok(Some(opened)) = timeout_at(login_deadline, Box::pin(self.upgrade(stream, origins, &origin))).await
            else {
                return;
            };
            stream = opened;
        }
        let (mut read_buffer, is_websocket) = (ReadBuffer::default(), websocket.is_some());
        match timeout_at(login_deadline, detect(&mut stream, &mut read_buffer)).await {
            Ok(Some(protocol)) => {
                let PortState { env, events, security, openwire, .. } = &*self.state;
                let (identity, nonce) =
                    (ClientIdentity::new(security.clone(), origin, url.steals_links), self.state.nonce());
                let accepted =
                    Accepted { is_websocket, ..self.state.accepted(stream, read_buffer, identity, login_deadline) };
                // Boxed, so that a connection takes the memory of its own protocol only.
                match protocol {
                    Protocol::Stomp => {
                        let adapter = stomp::Stomp::new(nonce, self.limits.message_size);
                        Box::pin(driver::run(accepted, adapter, env, events)).await;
                    }
                    Protocol::OpenWire if is_websocket => debug!("a WebSocket carries STOMP, not OpenWire"),
                    Protocol::OpenWire => {
                        let adapter = OpenWire::new(openwire.clone(), peer, tls.is_some(), nonce);
                        if let Ending::HandedOver(rest) = Box::pin(driver::run(accepted, adapter, env, events)).await {
                            let (stream, read_buffer, identity, adapter) = *rest;
                            let accepted = self.state.accepted(stream, read_buffer, identity, login_deadline);
                            Box::pin(driver::run(accepted, adapter.into_bridge(), env, events)).await;
                        }
                    }
                }
            }
            Ok(None) | Err(_) => debug!("closed before it showed a protocol"),
        }
    }

    async fn upgrade(&self, stream: Box<dyn Stream>, origins: &Origins, peer: &Peer) -> Option<Box<dyn Stream>> {
        // A certificate does not protect against a foreign page, because a browser presents it for any page.
        let realm = self.state.security.realm();
        let password_required = realm.asks_for_logins() && !realm.is_public() && peer.subject.is_none();
        let opened = websocket::accept(stream, origins, password_required).await;
        match &opened {
            Err(cause @ Rejection::Origin(_)) => self.state.security.record(AuditEvent::Refusal, None, peer, cause),
            Err(cause) => debug!("no WebSocket was opened: {cause}"),
            Ok(_) => {}
        }
        opened.ok()
    }
}

enum Protocol {
    Stomp,
    OpenWire,
}

/// Detects the protocol. Anything unrecognized is treated as STOMP, whose ERROR frame is readable by a person.
async fn detect(stream: &mut Box<dyn Stream>, read_buffer: &mut ReadBuffer) -> Option<Protocol> {
    loop {
        read_buffer.read_from(stream).await.ok().filter(|&count| count > 0)?;
        let magic = read_buffer.bytes.get(OPENWIRE_MAGIC_OFFSET..).unwrap_or_default();
        if read_buffer.bytes[0] != 0 || magic.iter().zip(OPENWIRE_MAGIC).any(|(got, wanted)| got != wanted) {
            return Some(Protocol::Stomp);
        }
        if magic.len() >= OPENWIRE_MAGIC.len() {
            return Some(Protocol::OpenWire);
        }
    }
}
