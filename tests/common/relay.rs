//! A UDP relay that stands for the network between two nodes.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

pub struct Relay {
    pub port: u16,
    cut: Arc<AtomicBool>,
}

impl Relay {
    /// Passes datagrams between the loopback port `target` and whoever else last sent one.
    pub fn to(target: u16) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let relay = Self { port: socket.local_addr().unwrap().port(), cut: Arc::default() };
        let (target, cut) = (SocketAddr::from(([127, 0, 0, 1], target)), Arc::downgrade(&relay.cut));
        thread::spawn(move || {
            let (mut datagram, mut dialler) = (vec![0; 1 << 16], None);
            while let Some(cut) = cut.upgrade() {
                let Ok((length, source)) = socket.recv_from(&mut datagram) else { continue };
                let onward = if source == target {
                    dialler
                } else {
                    dialler = Some(source);
                    Some(target)
                };
                if let Some(onward) = onward.filter(|_| !cut.load(Ordering::Relaxed)) {
                    // A network may lose a datagram.
                    let _ = socket.send_to(&datagram[..length], onward);
                }
            }
        });
        relay
    }

    /// Drops every datagram from now on.
    pub fn cut(&self) {
        self.cut.store(true, Ordering::Relaxed);
    }

    pub fn heal(&self) {
        self.cut.store(false, Ordering::Relaxed);
    }
}
