//! Drives one client connection, in any protocol: waits for the socket, the broker and the timer.

use std::pin::pin;
use std::{io, mem};

use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::adapter::{Fault, ProtocolAdapter};
use super::client_identity::ClientIdentity;
use super::connection::{CLOSE_TIMEOUT, Connection, LOGIN_TIMEOUT};
use super::event::{ClientEvent, ClientNumber};
use super::frame_memory::Grant;
use super::inflation::Inflation;
use super::read_buffer::ReadBuffer;
use super::services::{Next, Services};
use crate::base::panics::contain_future;
use crate::broker::api::{Command, Output};
use crate::env::{Env, Stream};

pub(super) struct Accepted {
    pub(super) stream: Box<dyn Stream>,
    /// Already holds the bytes from which the protocol was detected.
    pub(super) read_buffer: ReadBuffer,
    pub(super) identity: ClientIdentity,
    pub(super) grant: Grant,
    pub(super) inflation: Inflation,
    pub(super) services: Services,
    pub(super) client: ClientNumber,
    pub(super) login_deadline: Instant,
    pub(super) is_websocket: bool,
}

pub(super) enum Ending<D> {
    /// With the cause, if it was the node that closed.
    Closed(Option<Fault>),
    /// The adapter has reached `Phase::HandedOver`, and the connection is still open.
    HandedOver(Box<(Box<dyn Stream>, ReadBuffer, ClientIdentity, D)>),
}

/// Serves one connection for as long as it has this adapter.
pub(super) async fn run<D: ProtocolAdapter>(
    accepted: Accepted,
    adapter: D,
    env: &Env,
    events: &mpsc::Sender<ClientEvent>,
) -> Ending<D> {
    let Accepted { stream, read_buffer, identity, grant, inflation, services, client, login_deadline, is_websocket } =
        accepted;
    let (sender, outputs) = mpsc::unbounded_channel();
    if events.send(ClientEvent::Opened { client, outputs: sender }).await.is_err() {
        return Ending::Closed(None);
    }
    let (reader, writer) = tokio::io::split(stream);
    let mut socket = Socket { reader, writer };
    let mut connection = Connection::new(adapter, identity, read_buffer, grant, inflation, services, login_deadline);
    connection.write_buffer.is_websocket = is_websocket;
    // A panic while serving one client must not stop the node, nor leave that client's messages held.
    if contain_future(pin!(serve(&mut connection, &mut socket, client, outputs, env, events))).await.is_none() {
        connection.recover_from_panic();
    }
    // These sends fail only if the node has stopped. The client must still get its last frames.
    connection.inflation.finish();
    forward(&mut connection, client, events).await;
    let _ = events.send(ClientEvent::Ended { client }).await;
    if connection.is_handed_over()
        && let Ok(Ok(())) = timeout(CLOSE_TIMEOUT, connection.write_buffer.flush_to(&mut socket.writer)).await
    {
        let (read_buffer, identity, adapter) = connection.into_parts();
        return Ending::HandedOver(Box::new((socket.reader.unsplit(socket.writer), read_buffer, identity, adapter)));
    }
    // An error means that the client has gone, which is all that we are waiting for.
    let _ = timeout(CLOSE_TIMEOUT, linger(&mut connection, &mut socket)).await;
    Ending::Closed(connection.into_fault())
}

struct Socket {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
}

async fn serve(
    connection: &mut Connection<impl ProtocolAdapter>,
    socket: &mut Socket,
    client: ClientNumber,
    mut outputs: mpsc::UnboundedReceiver<Vec<Output>>,
    env: &Env,
    events: &mpsc::Sender<ClientEvent>,
) {
    let mut now = Instant::now();
    let mut timer = pin!(sleep_until(now + LOGIN_TIMEOUT));
    while connection.advance(env, now) {
        if let Some(connect) = connection.pending_connect.take() {
            // Boxed, so that this one-time future does not enlarge the long-lived task.
            if Box::pin(log_in(connection, connect, client, events)).await.is_none() {
                return;
            }
            now = Instant::now();
            continue;
        }
        // An early timer is harmless, so it is only moved earlier. A busy connection then rarely resets it.
        let deadline = connection.next_deadline();
        if let Some(deadline) = deadline.filter(|&deadline| deadline < timer.deadline() || timer.is_elapsed()) {
            timer.as_mut().reset(deadline);
        }
        connection.write_buffer.seal();
        let (writing, reading) = (!connection.write_buffer.is_flushed(), connection.wants_input());
        let (listening, awaits_memory) = (connection.is_listening(), connection.grant.is_waiting());
        let (has_commands, inflating) = (!connection.commands.is_empty(), connection.inflation.is_waiting());
        let awaits_service = connection.wants_service();
        let step = tokio::select! {
            biased;
            permit = events.reserve(), if has_commands || connection.inflation.has_used() => {
                let Ok(permit) = permit else { return };
                permit.send(match has_commands {
                    true => ClientEvent::Commands { client, commands: connection.take_commands() },
                    false => ClientEvent::Inflated(connection.inflation.take_used()),
                });
                Step::Passed
            }
            result = connection.write_buffer.write_to(&mut socket.writer), if writing => Step::Wrote(result),
            batch = outputs.recv() => Step::Outputs(batch),
            next = connection.services.next(), if awaits_service => Step::Served(next),
            result = connection.read_buffer.read_from(&mut socket.reader), if reading => Step::Read(result),
            () = connection.grant.wait(), if awaits_memory => Step::Passed,
            () = connection.inflation.wait(), if inflating => Step::Passed,
            () = &mut timer, if deadline.is_some() => Step::Timer,
        };
        let before = mem::replace(&mut now, Instant::now());
        if !listening {
            connection.extend_silence_deadline(now - before);
        }
        match step {
            Step::Passed => {}
            Step::Wrote(result) => connection.wrote(result, now),
            Step::Outputs(Some(batch)) => {
                let waiting = outputs.len();
                for batch in [batch].into_iter().chain(std::iter::from_fn(|| outputs.try_recv().ok()).take(waiting)) {
                    for output in batch {
                        connection.handle(output, now);
                    }
                }
            }
            Step::Outputs(None) => return connection.ended_by_node(),
            Step::Served(next) => connection.served(next, now),
            Step::Read(result) => connection.read(result, now),
            Step::Timer => connection.check_silence(now),
        }
    }
}

/// Sends the node all waiting commands. Returns `None` if the node has stopped.
async fn forward(
    connection: &mut Connection<impl ProtocolAdapter>,
    client: ClientNumber,
    events: &mpsc::Sender<ClientEvent>,
) -> Option<()> {
    if !connection.commands.is_empty() {
        events.send(ClientEvent::Commands { client, commands: mem::take(&mut connection.commands) }).await.ok()?;
    }
    if connection.inflation.has_used() {
        events.send(ClientEvent::Inflated(connection.inflation.take_used())).await.ok()?;
    }
    Some(())
}

/// Checks a login, and reports it to the node. Returns `None` if the node has stopped.
async fn log_in(
    connection: &mut Connection<impl ProtocolAdapter>,
    connect: Command,
    client: ClientNumber,
    events: &mpsc::Sender<ClientEvent>,
) -> Option<()> {
    // Forward earlier commands first, so that the broker authorizes them under the previous login.
    forward(connection, client, events).await?;
    if let Some(principal) = connection.log_in(connect).await {
        events.send(ClientEvent::LoggedIn { client, principal, address: connection.identity.address() }).await.ok()?;
    }
    Some(())
}

/// Writes the last frames, and reads until the client closes too. Closing a socket with unread input would reset it,
/// and the client might never see those frames.
async fn linger(connection: &mut Connection<impl ProtocolAdapter>, socket: &mut Socket) -> io::Result<()> {
    connection.report_fault();
    let Connection { read_buffer, grant, write_buffer, .. } = connection;
    *read_buffer = ReadBuffer::default();
    grant.release();
    let write = async {
        write_buffer.flush_to(&mut socket.writer).await?;
        socket.writer.shutdown().await
    };
    let discard = async {
        while read_buffer.read_from(&mut socket.reader).await? > 0 {
            read_buffer.bytes.clear();
        }
        Ok(())
    };
    tokio::try_join!(biased; write, discard).map(drop)
}

enum Step {
    Passed,
    Wrote(io::Result<()>),
    Outputs(Option<Vec<Output>>),
    Served(Next),
    Read(io::Result<usize>),
    Timer,
}
