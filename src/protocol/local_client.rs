//! A client within the node's process: an embedded producer or consumer, or an HTTP request. It has no task of its own:
//! its outputs are read by the call that waits on it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smol_str::{SmolStr, format_smolstr};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::event::{ClientEvent, ClientNumber};
use crate::broker::api::{self, Action, Command, Delivery, Output, RequestId, Tag};
use crate::env::Env;
use crate::security::Principal;

/// Where each connector's keys start, so that they cannot collide. Those of sockets start at 1.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Keys {
    Http = 1 << 62,
    Embedded = 1 << 63,
}

#[derive(Clone, Debug)]
pub(crate) enum Error {
    /// The broker has refused a request, or ended the consumer.
    Refused(api::Error),
    Stopped,
    Draining,
}

pub(crate) struct Connector {
    pub(crate) env: Env,
    pub(crate) message_size: u64,
    events: mpsc::Sender<ClientEvent>,
    next: AtomicU64,
}

pub(crate) struct LocalClient {
    id: ClientNumber,
    /// Unique in the mesh.
    pub(crate) connection: SmolStr,
    events: mpsc::Sender<ClientEvent>,
    outputs: mpsc::UnboundedReceiver<Vec<Output>>,
    runtime: Handle,
    unanswered: usize,
    /// The first refusal of the current request.
    refusal: Option<Error>,
    /// Why the node has ended the client's consumer.
    pub(crate) end_cause: Option<Error>,
    /// The prefetch and the broker's delivery window bound these.
    pub(crate) deliveries: VecDeque<Delivery>,
    /// A request for one delivery has timed out.
    pub(crate) found_nothing: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// The node is disconnecting this client, and waits for its deliveries to be reported as flushed.
    Closing,
    /// The answers to earlier requests are still to come.
    Leaving,
    /// The node answers nothing more.
    Closed,
}

impl Connector {
    pub(crate) fn new(env: Env, events: mpsc::Sender<ClientEvent>, message_size: u64, keys: Keys) -> Self {
        Self { env, message_size, events, next: AtomicU64::new(keys as u64) }
    }

    /// A client without a `login` may do everything.
    pub(crate) async fn open(
        &self,
        client_id: Option<SmolStr>,
        login: Option<(Arc<Principal>, SocketAddr)>,
    ) -> Result<LocalClient, Error> {
        let id = ClientNumber(self.next.fetch_add(1, Ordering::Relaxed));
        let connection = format_smolstr!("ID:{:016x}", u64::from_be_bytes(self.env.random()));
        let (sender, outputs) = mpsc::unbounded_channel();
        self.events.send(ClientEvent::Opened { client: id, outputs: sender }).await.map_err(|_| Error::Stopped)?;
        let mut client = LocalClient {
            id,
            connection: connection.clone(),
            events: self.events.clone(),
            outputs,
            runtime: Handle::current(),
            unanswered: 0,
            refusal: None,
            end_cause: None,
            deliveries: VecDeque::new(),
            found_nothing: false,
            phase: Phase::Open,
        };
        if let Some((principal, address)) = login {
            let event = ClientEvent::LoggedIn { client: id, principal, address };
            self.events.send(event).await.map_err(|_| Error::Stopped)?;
        }
        client.request([Action::connect(connection, client_id)]).await?;
        Ok(client)
    }
}

impl LocalClient {
    /// Sends the actions, and waits until each is durable or was refused. If this is cancelled, the next request first
    /// waits for those answers, which limits the work in flight.
    pub(crate) async fn request(&mut self, actions: impl IntoIterator<Item = Action>) -> Result<(), Error> {
        self.await_answers().await?;
        self.require_open()?;
        self.refusal = None;
        // The answers are only counted, so one number serves for all.
        let commands = actions.into_iter().map(|action| Command { action, request: Some(RequestId(0)) });
        let commands = Vec::from_iter(commands);
        let count = commands.len();
        self.send_commands(commands).await?;
        self.unanswered = count;
        self.await_answers().await?;
        self.refusal.take().map_or(Ok(()), Err)
    }

    pub(crate) async fn notify(&mut self, action: Action) -> Result<(), Error> {
        self.send_commands(vec![action.into()]).await
    }

    async fn send_commands(&self, commands: Vec<Command>) -> Result<(), Error> {
        self.events.send(ClientEvent::Commands { client: self.id, commands }).await.map_err(|_| Error::Stopped)
    }

    async fn await_answers(&mut self) -> Result<(), Error> {
        while self.unanswered > 0 {
            self.receive_outputs().await?;
        }
        Ok(())
    }

    /// Takes in the broker's next outputs. Safe to cancel.
    pub(crate) async fn receive_outputs(&mut self) -> Result<(), Error> {
        self.require_open()?;
        if self.phase == Phase::Closing {
            self.notify(Action::Flushed(Tag(u64::MAX))).await?;
            self.phase = Phase::Leaving;
        }
        let outputs = tokio::select! {
            biased;
            outputs = self.outputs.recv() => outputs,
            // If the node stops just as this client opens, it never takes the sender of `outputs`, so watch for that
            // too.
            () = self.events.closed() => None,
        };
        for output in outputs.ok_or(Error::Stopped)? {
            match output {
                Output::Deliver(delivery) => self.deliveries.push_back(delivery),
                Output::Confirmed(..) => self.unanswered -= 1,
                Output::Refused(Some(_), refusal) => {
                    self.unanswered -= 1;
                    self.refusal.get_or_insert(Error::Refused(*refusal));
                }
                Output::ConsumerEnded(_, cause) | Output::Refused(None, cause) => {
                    self.end_cause = Some(Error::Refused(*cause));
                }
                Output::Closing => {
                    // The broker has requeued these deliveries, so they can no longer be acknowledged.
                    self.deliveries.clear();
                    self.phase = Phase::Closing;
                }
                Output::Closed => self.close(),
                Output::NothingLeft(_) => self.found_nothing = true,
                // Only socket clients heed these outputs.
                Output::Credit(_) | Output::Pause(_) | Output::Adverts(_) => {}
            }
        }
        Ok(())
    }

    fn require_open(&self) -> Result<(), Error> {
        if self.phase == Phase::Closed { Err(Error::Draining) } else { Ok(()) }
    }

    /// Ends this client on the node at once, even if the program keeps its handle.
    fn close(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Closed) == Phase::Closed {
            return;
        }
        self.deliveries.clear();
        if let Err(mpsc::error::TrySendError::Full(ended)) =
            self.events.try_send(ClientEvent::Ended { client: self.id })
        {
            let events = self.events.clone();
            self.runtime.spawn(async move { drop(events.send(ended).await) });
        }
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        self.close();
    }
}
