//! `ferrymq receive`. A message is acknowledged only after its line has left this process.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use super::arguments::ReceiveArguments;
use super::process::{self, Stop};
use super::{Failure, connect};
use crate::broker::api::AckMode;
use crate::message::Kind;
use crate::printable::Printable;
use crate::protocol::stomp::client::{Client, ClientError, Frame, Verb};

const MAX_PREFETCH: u64 = 256;
const STOP_TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum ReceiveError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
}

pub(super) fn receive(arguments: ReceiveArguments) -> Result<(), Failure> {
    let address = &arguments.url.address;
    // The worker takes signals while this thread is blocked on a full pipe.
    process::block_on(process::multi_threaded(1)?, async {
        let client = connect::stomp(&arguments.url, &arguments.identity).await?;
        let stop = Stop::on_signal(STOP_TIME_LIMIT)?;
        let mut receiver = Receiver { client, printed: 0, unacknowledged: None };
        let outcome = match receiver.print_messages(&arguments, &stop).await {
            Err(ReceiveError::Client(error)) => Err(error.into()),
            outcome => receiver.finish().await.map_err(ReceiveError::from).and(outcome),
        };
        match (outcome, arguments.count) {
            (Err(ReceiveError::Client(error)), _) => Err(Failure::failed(format_args!("{address}: {error}"))),
            (Err(error), _) => Err(Failure::failed(error)),
            (Ok(()), Some(count)) if receiver.printed < count => {
                Err(Failure::failed(format_args!("received {} of {count}", receiver.printed)))
            }
            (Ok(()), _) => Ok(()),
        }
    })
}

struct Receiver {
    client: Client,
    printed: u64,
    /// The last message that was printed, if it is yet to be acknowledged. That covers the earlier ones too.
    unacknowledged: Option<Frame>,
}

impl Receiver {
    async fn print_messages(&mut self, arguments: &ReceiveArguments, stop: &Stop) -> Result<(), ReceiveError> {
        let count = arguments.count.unwrap_or(u64::MAX);
        // A node sends up to `prefetch` beyond what is acknowledged, and flags what it gets back as redelivered. So
        // a queue's last `prefetch` messages are acknowledged only on leaving, and a small count has a small one.
        let (prefetch, acknowledge_up_to) = match arguments.pattern.kind() {
            Kind::Topic => (MAX_PREFETCH, count),
            _ => {
                let prefetch = (count / 100).clamp(1, MAX_PREFETCH);
                (prefetch, count - prefetch)
            }
        };
        let headers = [("activemq.prefetchSize", &*prefetch.to_string())];
        self.client.subscribe("0", &arguments.pattern, AckMode::Cumulative, &headers);

        let idle_limit = arguments.timeout.map_or(Duration::MAX, |timeout| timeout.0);
        let escape = io::stdout().is_terminal();
        let mut stdout = BufWriter::new(io::stdout().lock());
        while self.printed < count {
            let mut next = tokio::select! {
                biased;
                () = stop.requested() => break,
                frame = self.client.next_frame() => Some(frame?),
                () = tokio::time::sleep(idle_limit) => break,
            };
            let batch_end = if self.printed < acknowledge_up_to { acknowledge_up_to } else { count };
            let mut last = None;
            while let Some(message) = next.filter(|frame| frame.verb == Verb::Message) {
                write_line(&mut stdout, &message.body, escape)?;
                self.printed += 1;
                last = Some(message);
                next = if self.printed < batch_end { self.client.buffered_frame()? } else { None };
            }
            stdout.flush()?;
            self.unacknowledged = last.or(self.unacknowledged.take());
            if self.printed <= acknowledge_up_to {
                self.acknowledge();
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self) {
        if let Some(message) = self.unacknowledged.take() {
            self.client.ack(&message, &[]);
        }
    }

    /// The acknowledgement and the goodbye go in one write, which leaves the node no time to fill the freed room.
    async fn finish(&mut self) -> Result<(), ClientError> {
        self.acknowledge();
        connect::disconnect(&mut self.client).await
    }
}

/// A pipe or a file gets the exact bytes. A terminal gets nothing that could steer it.
fn write_line(output: &mut impl Write, body: &[u8], escape: bool) -> io::Result<()> {
    if escape {
        for chunk in body.utf8_chunks() {
            write!(output, "{}{}", Printable(chunk.valid()), chunk.invalid().escape_ascii())?;
        }
    } else {
        output.write_all(body)?;
    }
    output.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_terminal_gets_escapes() {
        let body = b"gr\xc3\xbc\n\x1b[2J\xff";
        let (mut terminal, mut pipe) = (Vec::new(), Vec::new());
        write_line(&mut terminal, body, true).unwrap();
        write_line(&mut pipe, body, false).unwrap();
        assert_eq!(String::from_utf8(terminal).unwrap(), "grü\\n\\u{1b}[2J\\xff\n");
        assert_eq!(pipe, [&body[..], b"\n"].concat());
    }
}
