use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::connections::{KEEP_ALIVE, LAST_REQUEST_TIME_LIMIT, MAX_CONNECTIONS};
use super::*;
use crate::env::Stream;

impl Listener for mpsc::UnboundedReceiver<DuplexStream> {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            Ok((Box::new(self.recv().await.ok_or(io::ErrorKind::NotConnected)?) as _, ([127, 0, 0, 1], 1).into()))
        })
    }
}

struct Server(mpsc::UnboundedSender<DuplexStream>);

impl Server {
    fn start(status: Option<Status>, delay: Duration) -> Self {
        let (sender, listener) = mpsc::unbounded_channel();
        tokio::spawn(serve(Box::new(listener), move || {
            let status = status.clone();
            Box::pin(async move {
                tokio::time::sleep(delay).await;
                status
            })
        }));
        Self(sender)
    }

    async fn open(&self, request: &str) -> DuplexStream {
        let (mut near, far) = tokio::io::duplex(1 << 16);
        self.0.send(far).unwrap();
        near.write_all(request.as_bytes()).await.unwrap();
        near
    }

    async fn ask(&self, request: &str) -> (u16, String) {
        let mut answer = String::new();
        self.open(&format!("{request} HTTP/1.0\r\n\r\n")).await.read_to_string(&mut answer).await.unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }
}

#[tokio::test(start_paused = true)]
async fn routes_answer_and_mistakes_get_json() {
    let status = Status { node: "fra".into(), ..Status::default() };
    let server = Server::start(Some(status.clone()), Duration::ZERO);
    assert_eq!(server.ask("GET /healthz").await, (200, "ok\n".into()));
    assert_eq!(server.ask("GET /api/v1/status").await, (200, serde_json::to_string(&status).unwrap()));
    for (request, expected) in [("GET /nothing", 404), ("POST /healthz", 405)] {
        let (code, body) = server.ask(request).await;
        assert_eq!(code, expected);
        assert!(serde_json::from_str::<serde_json::Value>(&body).unwrap()["error"].is_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_or_hung_node_is_unhealthy() {
    assert_eq!(Server::start(None, Duration::ZERO).ask("GET /healthz").await.0, 503);
    assert_eq!(Server::start(Some(Status::default()), Duration::from_secs(60)).ask("GET /healthz").await.0, 503);
}

#[tokio::test(start_paused = true)]
async fn idle_and_slow_connections_are_closed_and_give_way_to_those_that_wait() {
    let server = Server::start(Some(Status::default()), Duration::ZERO);
    let start = Instant::now();
    let mut held = Vec::new();
    for request in ["", "GET /heal", "GET /healthz HTTP/1.1\r\n\r\n"].iter().cycle().take(MAX_CONNECTIONS) {
        held.push(server.open(request).await);
    }
    assert_eq!(server.ask("GET /healthz").await.0, 200);
    assert!(start.elapsed() >= KEEP_ALIVE);
    for mut connection in held {
        connection.read_to_end(&mut Vec::new()).await.unwrap();
    }
    assert!(start.elapsed() <= KEEP_ALIVE + LAST_REQUEST_TIME_LIMIT);
}
