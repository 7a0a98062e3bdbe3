//! `serve` between a client on an in-memory stream and a broker that the test plays, on a paused clock.

mod client;
mod connections;
mod errors;
mod flow;
mod logins;
mod messages;
mod subscriptions;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{ClientEvent, NodeInfo, Port, serve};
use crate::base::time::Timestamp;
use crate::broker::api::{self, *};
use crate::env::{BoxFuture, Disk, Env, Environment, Listener, Stream};
use crate::message::Message;
use crate::topology::{ClientLimits, Limits};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const MESSAGE_SIZE: usize = 16 << 20;

/// What the stream holds in each direction, as a socket's buffers would.
const STREAM_BYTES: usize = 64 << 10;

/// On a paused clock, this passes only once every task has done all that it can.
const INSTANT: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(100);

/// A clock that stands still, and "random" bytes that count the draws.
struct Fixed(AtomicU8);

thread_local! {
    /// Makes the next frame that is translated panic.
    static CLOCK_PANICS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Environment for Fixed {
    fn wall_clock(&self) -> Timestamp {
        assert!(!CLOCK_PANICS.take(), "a planted bug");
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(self.0.fetch_add(1, Ordering::Relaxed));
    }

    fn crypto(&self) -> Arc<rustls::crypto::CryptoProvider> {
        unreachable!()
    }

    fn resolve<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        unreachable!()
    }

    fn listen(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        unreachable!()
    }

    fn bind_udp(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn quinn::AsyncUdpSocket>>> {
        unreachable!()
    }

    fn disk(&self) -> Arc<dyn Disk> {
        unreachable!()
    }

    fn run_blocking(&self, _: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        unreachable!()
    }
}

struct MockListener(mpsc::UnboundedReceiver<io::Result<DuplexStream>>);

impl Listener for MockListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            let stream = self.0.recv().await.unwrap_or_else(|| Err(io::ErrorKind::NotConnected.into()))?;
            Ok((Box::new(stream) as Box<dyn Stream>, ([127, 0, 0, 1], 1).into()))
        })
    }
}

struct Node {
    dialler: mpsc::UnboundedSender<io::Result<DuplexStream>>,
    events: mpsc::Receiver<ClientEvent>,
    server: JoinHandle<()>,
}

impl Node {
    fn start() -> Self {
        Self::with("", ClientLimits::default())
    }

    fn with(security: &str, clients: ClientLimits) -> Self {
        let ((dialler, incoming), (sender, events)) = (mpsc::unbounded_channel(), mpsc::channel(4));
        let limits = Limits { message_size: MESSAGE_SIZE as u64, clients, ..Limits::default() };
        let env: Env = Arc::new(Fixed(AtomicU8::new(1)));
        let (port, security) = (
            Port { listener: Box::new(MockListener(incoming)), url: "tcp://node:1".parse().unwrap() },
            crate::security::tests::security_state(&env, security),
        );
        let admin = crate::admin::AdminHandle {
            calls: mpsc::channel(1).0,
            backups: mpsc::channel(1).0,
            group: Default::default(),
        };
        Self {
            dialler,
            events,
            server: tokio::spawn(serve(env, vec![port], security, limits, NodeInfo::default(), sender, admin)),
        }
    }

    fn dial(&self) -> Wire {
        let (near, far) = tokio::io::duplex(STREAM_BYTES);
        self.dialler.send(Ok(far)).unwrap();
        Wire(BufReader::new(near))
    }

    /// Takes the node's part for its next session.
    async fn session(mut self) -> Broker {
        let Some(ClientEvent::Opened { client, outputs }) = self.events.recv().await else { panic!("not opened") };
        Broker { node: self, client, outputs, commands: VecDeque::new(), ended: false, tags: 0 }
    }

    async fn greet(self, bytes: impl AsRef<[u8]>) -> (Wire, Broker) {
        let mut wire = self.dial();
        wire.write(bytes).await;
        (wire, self.session().await)
    }

    async fn connect(self, headers: &str) -> (Wire, Broker) {
        let (mut wire, mut broker) = self.greet(format!("CONNECT\n{headers}\n\0")).await;
        broker.confirm_next().await;
        wire.expect("CONNECTED").await;
        (wire, broker)
    }
}

async fn connect(version: &str) -> (Wire, Broker) {
    Node::start().connect(&format!("accept-version:{version}\n")).await
}

/// A connection whose first consumer has the id `s`.
async fn subscribed(headers: &str) -> (Wire, Broker) {
    let (mut wire, mut broker) = Node::start().connect(headers).await;
    wire.write("SUBSCRIBE\ndestination:/queue/a\nid:s\nack:client-individual\n\n\0").await;
    assert!(matches!(broker.next().await.action, Action::Subscribe(FIRST, _)));
    (wire, broker)
}

const FIRST: ConsumerId = ConsumerId(1);

struct Broker {
    node: Node,
    client: super::ClientNumber,
    outputs: mpsc::UnboundedSender<Vec<Output>>,
    commands: VecDeque<Command>,
    ended: bool,
    tags: u64,
}

impl Broker {
    /// Takes one event, if one comes in that time.
    async fn listen(&mut self, time: Duration) -> bool {
        match timeout(time, self.node.events.recv()).await {
            Ok(Some(ClientEvent::Commands { client, commands })) if client == self.client && !self.ended => {
                self.commands.extend(commands);
            }
            Ok(Some(ClientEvent::Ended { client })) if client == self.client && !self.ended => self.ended = true,
            Ok(Some(ClientEvent::LoggedIn { client, .. })) if client == self.client && !self.ended => {}
            Ok(other) => panic!("unexpected: {other:?}"),
            Err(_) => return false,
        }
        true
    }

    /// Every command that comes without waiting.
    async fn drain(&mut self) -> Vec<Command> {
        while self.listen(INSTANT).await {}
        self.commands.drain(..).collect()
    }

    /// The next command, other than `Flushed`.
    async fn next(&mut self) -> Command {
        loop {
            match self.commands.pop_front() {
                Some(Command { action: Action::Flushed(_), .. }) => {}
                Some(command) => return command,
                None => assert!(self.listen(PATIENCE).await, "no command came"),
            }
        }
    }

    async fn confirm_next(&mut self) -> Action {
        let Command { action, request } = self.next().await;
        self.say(Output::Confirmed(request.unwrap(), Reply::Done));
        action
    }

    /// The delivery is given back, and its room in the window is freed.
    async fn expect_withheld(&mut self, late: Tag) {
        let actions: Vec<_> = self.drain().await.into_iter().map(|command| command.action).collect();
        assert!(matches!(actions[..], [Action::Withheld(one), Action::Flushed(other)] if [one, other] == [late; 2]));
    }

    async fn sent(&mut self) -> Arc<Message> {
        match self.next().await.action {
            Action::Send(message, _) => message,
            other => panic!("not a send: {other:?}"),
        }
    }

    /// How long it takes the session to end.
    async fn end(&mut self) -> Duration {
        let start = Instant::now();
        while !self.ended {
            assert!(self.listen(PATIENCE).await, "the session goes on");
        }
        start.elapsed()
    }

    fn say(&self, output: Output) {
        self.outputs.send(vec![output]).unwrap();
    }

    fn deliver(&mut self, consumer: ConsumerId, message: impl Into<Arc<Message>>) -> Tag {
        self.tags += 1;
        let tag = Tag(self.tags);
        self.say(Output::Deliver(Delivery {
            consumer,
            tag,
            message: message.into(),
            redeliveries: 0,
            hints: Hints::default(),
        }));
        tag
    }
}

/// The client's end, which shares no code with the codec under test.
struct Wire(BufReader<DuplexStream>);

#[derive(Debug)]
struct RawFrame {
    /// As on the wire, escapes included.
    lines: Vec<String>,
    body: Vec<u8>,
}

impl RawFrame {
    fn get(&self, name: &str) -> Option<&str> {
        self.lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

impl Wire {
    async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        timeout(PATIENCE, self.0.write_all(bytes.as_ref())).await.expect("the node reads").unwrap();
    }

    async fn until(&mut self, end: u8) -> Vec<u8> {
        let mut bytes = Vec::new();
        timeout(PATIENCE, self.0.read_until(end, &mut bytes)).await.expect("the node writes").unwrap();
        assert_eq!(bytes.pop(), Some(end), "the node hung up");
        bytes
    }

    async fn expect(&mut self, command: &str) -> RawFrame {
        let mut heard = RawFrame { lines: Vec::new(), body: Vec::new() };
        loop {
            match String::from_utf8(self.until(b'\n').await).unwrap() {
                line if !line.is_empty() => heard.lines.push(line),
                _ if heard.lines.is_empty() => {}
                _ => break,
            }
        }
        assert_eq!(heard.lines[0], command, "{heard:?}");
        heard.body.resize(heard.get("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        self.0.read_exact(&mut heard.body).await.unwrap();
        heard.body.extend(self.until(0).await);
        assert_eq!(self.0.read_u8().await.unwrap(), b'\n');
        heard
    }

    async fn expect_receipt(&mut self, id: &str) {
        assert_eq!(self.expect("RECEIPT").await.get("receipt-id"), Some(id));
    }

    async fn expect_error(&mut self, cause: &str) -> RawFrame {
        let error = self.expect("ERROR").await;
        assert!(error.get("message").is_some() && String::from_utf8_lossy(&error.body).contains(cause), "{error:?}");
        self.expect_end().await;
        error
    }

    async fn expect_end(&mut self) {
        assert_eq!(timeout(PATIENCE, self.0.fill_buf()).await.expect("the node hangs up").unwrap(), b"");
    }

    async fn is_quiet(&mut self) -> bool {
        timeout(INSTANT, self.0.fill_buf()).await.is_err()
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn sample(body: &[u8]) -> Message {
    Message::sample("queue://a", 7, body)
}

fn send_frame(headers: &str, length: usize) -> String {
    format!("SEND\ndestination:/queue/a\n{headers}\n{}\0", "x".repeat(length))
}

/// Sends one message that fills the command window, and returns its cost.
async fn fill_window(wire: &mut Wire, broker: &mut Broker) -> u64 {
    wire.write(send_frame("", COMMAND_WINDOW as usize)).await;
    broker.next().await.cost()
}
