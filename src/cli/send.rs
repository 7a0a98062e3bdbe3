//! `ferrymq send`.

use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::arguments::SendArguments;
use super::{Failure, connect, output, process};
use crate::protocol::stomp::client::{Client, ClientError, Verb};
use crate::yaml::Size;

/// The most that is sent and not yet confirmed: enough for one sync to cover many messages.
const WINDOW_MESSAGES: usize = 1024;
const WINDOW_BYTES: usize = 8 << 20;
/// No node's `message_size` is larger.
const MAX_BODY_BYTES: u64 = 2 << 30;
/// After this long without a confirmation, the user is told why it may be.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn send(mut arguments: SendArguments) -> Result<(), Failure> {
    let body = Bytes::from(arguments.body.take().map_or_else(read_standard_input, |body| Ok(body.into_vec()))?);
    let address = &arguments.url.address;
    process::block_on(process::single_threaded()?, async {
        let mut client = connect::stomp(&arguments.url, &arguments.identity).await?;
        let mut confirmed = 0;
        if let Err(error) = send_all(&mut client, &arguments, &body, &mut confirmed).await {
            let count = arguments.count;
            return Err(Failure::failed(format_args!("{address}: {error} ({confirmed} of {count} confirmed)")));
        }
        // Everything is confirmed, so a failure to say goodbye must not make the user send it again.
        let _ = timeout(PATIENCE, connect::disconnect(&mut client)).await;
        Ok(())
    })
}

fn read_standard_input() -> Result<Vec<u8>, Failure> {
    if io::stdin().is_terminal() {
        output::complain("reading the body from standard input; end it with Ctrl-D");
    }
    let mut body = Vec::new();
    match io::stdin().take(MAX_BODY_BYTES + 1).read_to_end(&mut body) {
        Ok(length) if length as u64 <= MAX_BODY_BYTES => Ok(body),
        Ok(_) => Err(Failure::failed(format_args!("a body is at most {}", Size(MAX_BODY_BYTES)))),
        Err(error) => Err(Failure::failed(format_args!("cannot read standard input: {error}"))),
    }
}

async fn send_all(
    client: &mut Client,
    arguments: &SendArguments,
    body: &Bytes,
    confirmed: &mut u64,
) -> Result<(), ClientError> {
    let window = (WINDOW_BYTES / body.len().max(1)).clamp(1, WINDOW_MESSAGES) as u64;
    let persistent = ("persistent", if arguments.non_persistent { "false" } else { "true" });
    let kind = ("amq-msg-type", if str::from_utf8(body).is_ok() { "text" } else { "bytes" });
    let (mut sent, mut explained) = (0, false);
    while *confirmed < arguments.count {
        while sent < arguments.count.min(*confirmed + window) {
            sent += 1;
            client.send(&arguments.destination, &[persistent, kind, ("receipt", &sent.to_string())], body);
        }
        let Ok(frame) = timeout(PATIENCE, client.next_frame()).await else {
            if !std::mem::replace(&mut explained, true) {
                output::complain("still waiting for the node to confirm; the destination or its store may be full");
            }
            continue;
        };
        let mut next = Some(frame?);
        while let Some(frame) = next {
            *confirmed += u64::from(frame.verb == Verb::Receipt);
            next = client.buffered_frame()?;
        }
    }
    Ok(())
}
