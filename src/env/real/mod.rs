//! The operating system's sockets, disk, clock and randomness.

mod descriptors;
mod disk;
mod file;
mod lock;
mod mount;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use quinn::Runtime;
use rustls::crypto::CryptoProvider;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use self::descriptors::Holder;
pub(crate) use self::disk::RealDisk;
use crate::base::time::{Timestamp, millis};
use crate::env::{BoxFuture, Disk, Env, Environment, Listener, Stream, ring_provider};

/// Room for every client to reconnect at once after a restart. The kernel may allow less.
const ACCEPT_BACKLOG: u32 = 16_384;

/// The default buffers lose datagrams in bursts even on loopback. The kernel may allow less.
const UDP_BUFFER_BYTES: usize = 4 << 20;

/// Detects within minutes that a client without heart-beats has vanished, so that its messages are redelivered.
const KEEP_ALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// How often to warn that connections are being refused.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) struct Real {
    crypto: Arc<CryptoProvider>,
    disk: Arc<dyn Disk>,
}

impl Real {
    #[expect(clippy::new_ret_no_self, reason = "it is only ever used through the seam")]
    pub(crate) fn new() -> Env {
        Arc::new(Self { crypto: Arc::new(ring_provider()), disk: Arc::new(RealDisk) })
    }
}

impl Environment for Real {
    fn wall_clock(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.crypto.secure_random.fill(bytes).expect("the operating system has random numbers");
    }

    fn crypto(&self) -> Arc<CryptoProvider> {
        self.crypto.clone()
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(tokio::net::lookup_host((host, port)).await?.collect()) })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { RealListener::bind(address, Holder::Client) })
    }

    fn listen_for_admin(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { RealListener::bind(address, Holder::Admin) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as _)
        })
    }

    fn bind_udp(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn quinn::AsyncUdpSocket>>> {
        Box::pin(async move {
            let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
            // Linux caps an oversized buffer, but other systems return an error. We ignore it: small buffers only cost
            // speed.
            let _ = socket.set_recv_buffer_size(UDP_BUFFER_BYTES);
            let _ = socket.set_send_buffer_size(UDP_BUFFER_BYTES);
            socket.bind(&address.into())?;
            quinn::TokioRuntime.wrap_udp_socket(socket.into())
        })
    }

    fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(()) => {}
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down and never ran the work, so the caller must not go on.
                Err(Err(_)) => std::future::pending().await,
            }
        })
    }
}

struct RealListener {
    listener: TcpListener,
    holder: Holder,
    last_warning: Option<Instant>,
}

impl RealListener {
    fn bind(address: SocketAddr, holder: Holder) -> io::Result<Box<dyn Listener>> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Box::new(Self { listener: socket.listen(ACCEPT_BACKLOG)?, holder, last_warning: None }))
    }

    /// Accepts a connection. Any that would exceed this listener's share of descriptors is closed at once.
    async fn accept_within_limit(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            let (stream, address) = self.listener.accept().await?;
            if self.holder.may_keep(&stream) {
                return Ok((stream, address));
            }
            if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                self.last_warning = Some(Instant::now());
                let (port, limit) = (self.listener.local_addr()?, descriptors::limit());
                tracing::warn!("turning new connections to {port} away: the limit of {limit} open files is near");
            }
        }
    }
}

impl Listener for RealListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, address) = self.accept_within_limit().await?;
            // These calls fail only if the client has already gone, and the first read will report that.
            let _ = stream.set_nodelay(true);
            let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEP_ALIVE);
            Ok((Box::new(stream) as _, address))
        })
    }
}
