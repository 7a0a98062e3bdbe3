//! `ferrymq receive`. A message is acknowledged only after its line has left this process.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::flags::{DEFAULT_URL, count};
use super::identity::Identity;
use super::printer::{Form, Printer};
use super::process::{self, Stop};
use super::record::{Header, parse_header};
use super::{Failure, connect};
use crate::broker::api::AckMode;
use crate::message::{Kind, Pattern};
use crate::protocol::stomp::client::{Client, ClientError, Frame, Verb};
use crate::selector::{Selector, Typing};
use crate::topology::ClientUrl;
use crate::yaml::Interval;

const MAX_PREFETCH: u64 = 256;
const STOP_TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(super) struct ReceiveArguments {
    /// queue://NAME or topic://NAME; the name may hold the wildcards * and >
    #[arg(value_name = "DEST")]
    pattern: Pattern,
    /// Where a node listens for clients
    #[arg(long, default_value = DEFAULT_URL)]
    url: ClientUrl,
    /// Stop after this many messages [default: go on until interrupted]
    #[arg(long, value_name = "N", value_parser = count)]
    count: Option<u64>,
    /// Stop when no message has come for this long, such as 5s
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Interval>,
    /// Take only the messages that this JMS selector matches, such as "region = 'eu'"
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    selector: Option<String>,
    /// A header of the subscription, such as activemq.retroactive:true. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = parse_header)]
    headers: Vec<Header>,
    /// Print a message's headers, and an empty line, before its body
    #[arg(long)]
    show_headers: bool,
    /// Print each message as one line of JSON, with its headers
    #[arg(long, conflicts_with = "show_headers")]
    json: bool,
    /// Write each message to a numbered file in this folder, and print the file's name
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    #[command(flatten)]
    identity: Identity,
}

fn selector(text: &str) -> Result<String, String> {
    Selector::parse(text, Typing::Lenient).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

#[derive(Debug, thiserror::Error)]
enum ReceiveError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("cannot write a message: {0}")]
    Output(#[from] io::Error),
}

pub(super) fn receive(arguments: ReceiveArguments) -> Result<(), Failure> {
    let address = &arguments.url.address;
    let form = match (arguments.json, arguments.show_headers) {
        (true, _) => Form::Json,
        (_, true) => Form::HeadersAndBody,
        _ => Form::Body,
    };
    let printer =
        Printer::new(form, arguments.out.clone()).map_err(|error| Failure::failed(ReceiveError::Output(error)))?;
    // The worker takes signals while this thread is blocked on a full pipe.
    process::block_on(process::multi_threaded(1)?, async {
        let client = connect::stomp(&arguments.url, &arguments.identity).await?;
        let stop = Stop::on_signal(STOP_TIME_LIMIT)?;
        let mut receiver = Receiver { client, printer, printed: 0, unacknowledged: None };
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
    printer: Printer,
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
        let prefetch = prefetch.to_string();
        let mut headers = vec![("activemq.prefetchSize", prefetch.as_str())];
        headers.extend(arguments.selector.as_deref().map(|selector| ("selector", selector)));
        headers.extend(arguments.headers.iter().rev().map(|(name, value)| (name.as_str(), value.as_str())));
        self.client.subscribe("0", &arguments.pattern, AckMode::Cumulative, &headers);

        let idle_limit = arguments.timeout.map_or(Duration::MAX, |timeout| timeout.0);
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
                self.printer.print(&message)?;
                self.printed += 1;
                last = Some(message);
                next = if self.printed < batch_end { self.client.buffered_frame()? } else { None };
            }
            self.printer.flush()?;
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
