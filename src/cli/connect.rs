//! How the client commands reach a node.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Failure;
use crate::protocol::stomp::client::{Client, ClientError, Verb};
use crate::topology::Address;

/// For what a healthy node does at once: to accept a connection, to answer a login, to report its status.
pub(super) const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn tcp(address: &Address) -> Result<TcpStream, Failure> {
    let connect = async {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        Ok::<_, std::io::Error>(stream)
    };
    let cause = match timeout(ANSWER_TIME_LIMIT, connect).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {ANSWER_TIME_LIMIT:?}"),
    };
    Err(Failure::failed(format_args!("cannot connect to {address}: {cause}; is a node running there?")))
}

pub(super) async fn stomp(address: &Address) -> Result<Client, Failure> {
    let stream = Box::new(tcp(address).await?);
    let cause = match timeout(ANSWER_TIME_LIMIT, Client::connect(stream, &[])).await {
        Ok(Ok(client)) => return Ok(client),
        Ok(Err(error @ ClientError::Refused(_))) => error.to_string(),
        Ok(Err(error)) => format!("{error}; is this a node's `listen` port?"),
        Err(_) => format!("no answer within {ANSWER_TIME_LIMIT:?}"),
    };
    Err(Failure::failed(format_args!("cannot log in at {address}: {cause}")))
}

/// Returns once everything that was sent before has taken effect.
pub(super) async fn disconnect(client: &mut Client) -> Result<(), ClientError> {
    const RECEIPT: &str = "disconnect";
    client.queue(Verb::Disconnect, &[("receipt", RECEIPT)]);
    loop {
        let frame = client.next_frame().await?;
        if frame.verb == Verb::Receipt && frame.header("receipt-id") == Some(RECEIPT) {
            return Ok(());
        }
    }
}
