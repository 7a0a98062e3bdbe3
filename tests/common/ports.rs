//! Ports that stay free while a node is down.

use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

/// Below the ports that the system gives to outgoing connections, which could otherwise take a stopped node's.
const PORTS: Range<u16> = 10_000..30_000;
const BLOCK: u16 = 100;

/// Free for both TCP and UDP on loopback, and given out once.
pub fn free_port() -> u16 {
    // Holding the first port of a block keeps other test processes out of the rest.
    static CLAIMS: Mutex<Vec<(TcpListener, Range<u16>)>> = Mutex::new(Vec::new());
    let is_free =
        |&port: &u16| TcpListener::bind(("127.0.0.1", port)).and(UdpSocket::bind(("127.0.0.1", port))).is_ok();
    let claim = |first| Some((TcpListener::bind(("127.0.0.1", first)).ok()?, first + 1..first + BLOCK));
    let mut claims = CLAIMS.lock().unwrap();
    loop {
        if let Some(port) = claims.last_mut().and_then(|(_, spare)| spare.find(is_free)) {
            return port;
        }
        claims.push(PORTS.step_by(BLOCK.into()).find_map(claim).expect("a block of ports is free"));
    }
}
