//! The only interface to the outside world: sockets, disk, wall clock and randomness.
//!
//! `ferrymq` runs on the real environment, and `ferrymq-sim` on a simulated one. To keep simulations deterministic,
//! code that uses this interface takes monotonic time from `tokio::time`, writes `biased;` in every `select!`, and
//! never depends on the order of a randomly keyed map.

mod disk;

pub(crate) mod real;
#[cfg(any(test, feature = "fuzz", feature = "sim"))]
pub(crate) mod simulated_disk;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

pub(crate) use self::disk::{Disk, DiskFile, DiskLock};
pub(crate) use self::real::RealDisk;
#[cfg(test)]
pub(crate) use self::simulated_disk::SimulatedDisk;
use crate::base::time::Timestamp;

pub(crate) type Env = Arc<dyn Environment>;
pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) trait Environment: Send + Sync + 'static {
    fn wall_clock(&self) -> Timestamp;

    fn fill_random(&self, bytes: &mut [u8]);

    /// TLS's algorithms, and its source of randomness.
    fn crypto(&self) -> Arc<rustls::crypto::CryptoProvider>;

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>>;

    /// Like [`Self::listen`], but with its own share of file descriptors, so that operators can connect when clients
    /// have used up theirs.
    fn listen_for_admin(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        self.listen(address)
    }

    /// Connects over TCP to a program that is no node, which only the real world has.
    fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    fn bind_udp(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn quinn::AsyncUdpSocket>>>;

    fn disk(&self) -> Arc<dyn Disk>;

    /// Whether the node recounts its engine's invariants after every turn. That is too slow for a real node.
    fn checks_invariants(&self) -> bool {
        false
    }

    /// Runs `work`, which may block on the disk, without holding up other tasks. The future completes when it is done.
    fn run_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()>;
}

pub(crate) trait Listener: Send {
    /// Safe to cancel.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>>;
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl dyn Environment {
    pub(crate) fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_random(&mut bytes);
        bytes
    }

    /// Like [`Environment::run_blocking`], but returns the result of `work`.
    pub(crate) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = oneshot::channel();
        self.run_blocking(Box::new(move || drop(sender.send(work())))).await;
        result.await.expect("blocking work runs to its end")
    }
}

/// TLS's algorithms, with the operating system's randomness.
#[allow(deprecated, reason = "ring lacks a post-quantum key exchange, but builds with no other tool chain")]
pub(crate) fn ring_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
