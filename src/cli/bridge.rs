//! `ferrymq bridge` and `ferrymq migrate`: take messages from one broker to another, and show the progress.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::Args;
use indicatif::ProgressBar;
use tokio::time::sleep;

use super::connect;
use super::failure::Failure;
use super::identity::Identity;
use super::output::{self, Report, counted};
use super::process::{self, Stop};
use super::progress::progress_counter;
use crate::base::password::Secret;
use crate::env::real::Real;
use crate::message::{Kind, Pattern};
use crate::protocol::{Bridge, ConnectionPair, Endpoint, Interruption, Mover, Outcome, Route, Side};
use crate::topology::ClientUrl;
use crate::yaml::Interval;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const STOP_TIME_LIMIT: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The bridge gives up after this many equal refusals in a row. A broker also refuses while it stops or starts.
const REFUSALS: u32 = 5;

#[derive(Args)]
#[command(after_help = "Passwords: $FERRYMQ_FROM_PASSWORD and $FERRYMQ_TO_PASSWORD. \
                        Those of stores: $FERRYMQ_FROM_STORE_PASSWORD and $FERRYMQ_TO_STORE_PASSWORD.")]
pub(super) struct BridgeArguments {
    /// queue://NAME; a name may hold the wildcards * and >
    #[arg(value_name = "QUEUE", required = true, value_parser = queue)]
    queues: Vec<Pattern>,
    /// The OpenWire port of the broker or node that has the messages
    #[arg(long, value_name = "URL")]
    from: ClientUrl,
    /// The OpenWire port of the broker or node that is to have them
    #[arg(long, value_name = "URL")]
    to: ClientUrl,
    /// Move only the messages that this JMS selector matches
    #[arg(long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Stop when no message has come for this long, such as 5s [default: go on until interrupted]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Interval>,
    #[command(flatten)]
    at_source: AtSource,
    #[command(flatten)]
    at_target: AtTarget,
}

#[derive(Args)]
#[command(after_help = "Passwords: $FERRYMQ_FROM_PASSWORD and $FERRYMQ_TO_PASSWORD. \
                        Those of stores: $FERRYMQ_FROM_STORE_PASSWORD and $FERRYMQ_TO_STORE_PASSWORD.")]
pub(super) struct MigrateArguments {
    /// The OpenWire port of the ActiveMQ broker
    #[arg(long, value_name = "URL")]
    from: ClientUrl,
    /// The OpenWire port of the node that replaces it
    #[arg(long, value_name = "URL")]
    to: ClientUrl,
    #[command(flatten)]
    at_source: AtSource,
    #[command(flatten)]
    at_target: AtTarget,
}

/// Declares [`Identity`]'s flags under a prefix, so that no secret goes to the wrong broker.
macro_rules! identity_flags {
    ($name:ident, $heading:literal, $variables:literal, $user:ident, $password:ident, $ca:ident, $cert:ident, $key:ident) => {
        #[derive(Args)]
        #[command(next_help_heading = $heading)]
        struct $name {
            /// Log in as this user
            #[arg(long, value_name = "NAME")]
            $user: Option<String>,
            /// Read the user's password from this file
            #[arg(long, value_name = "FILE")]
            $password: Option<PathBuf>,
            /// The CAs or certificates to trust [default: the system's]
            #[arg(long, value_name = "FILE")]
            $ca: Option<PathBuf>,
            /// The certificate to show, or a keystore
            #[arg(long, value_name = "FILE")]
            $cert: Option<PathBuf>,
            /// The certificate's key, if it is in a file of its own
            #[arg(long, value_name = "FILE", requires = stringify!($cert))]
            $key: Option<PathBuf>,
        }

        impl From<$name> for Identity {
            fn from($name { $user, $password, $ca, $cert, $key }: $name) -> Self {
                Self { user: $user, password_file: $password, ca: $ca, cert: $cert, key: $key, variables: $variables }
            }
        }
    };
}

identity_flags!(AtSource, "At the source", "FERRYMQ_FROM", from_user, from_password_file, from_ca, from_cert, from_key);
identity_flags!(AtTarget, "At the target", "FERRYMQ_TO", to_user, to_password_file, to_ca, to_cert, to_key);

fn queue(text: &str) -> Result<Pattern, String> {
    match text.parse::<Pattern>().map_err(|error| error.to_string())? {
        pattern if pattern.kind() == Kind::Queue => Ok(pattern),
        _ => Err("a bridge moves the messages of queues, not of topics".into()),
    }
}

struct End {
    side: Side,
    url: ClientUrl,
    identity: Identity,
    login: Option<(String, Secret)>,
}

impl End {
    fn new(side: Side, url: ClientUrl, identity: Identity) -> Result<Self, Failure> {
        connect::refuse_websocket(&url)?;
        identity.tls(url.tls.is_some())?;
        Ok(Self { side, login: identity.login()?, url, identity })
    }

    async fn contact(&self) -> Result<Endpoint<'_>, Interruption> {
        match connect::open(&self.url.address, self.url.tls.is_some(), &self.identity).await {
            Ok(stream) => Ok((stream, self.login.as_ref())),
            Err(Failure { cause, .. }) => Err(Interruption { side: self.side, cause, refused: false }),
        }
    }
}

struct Ends {
    source: End,
    target: End,
}

impl Ends {
    async fn connect(&self, bridge: &mut Bridge<'_>) -> Result<ConnectionPair, Interruption> {
        bridge.connect(self.source.contact().await?, self.target.contact().await?).await
    }

    fn describe(&self, Interruption { side, cause, .. }: &Interruption) -> String {
        match side {
            Side::Source => format!("the source, {}: {cause}", self.source.url),
            Side::Target => format!("the target, {}: {cause}", self.target.url),
        }
    }
}

pub(super) fn bridge(arguments: BridgeArguments) -> Result<(), Failure> {
    let BridgeArguments { queues, from, to, selector, timeout, at_source, at_target } = arguments;
    let (source, target) =
        (End::new(Side::Source, from, at_source.into())?, End::new(Side::Target, to, at_target.into())?);
    let route = Route { queues, selector, idle_limit: timeout.map_or(Duration::MAX, |timeout| timeout.0) };
    let (ends, moved) = (Ends { source, target }, AtomicU64::new(0));
    let outcome = process::block_on(process::single_threaded()?, async {
        let (stop, progress) = (Stop::on_signal(STOP_TIME_LIMIT)?, progress_counter("Moving"));
        let bridge = Bridge::new(route, u64::from_be_bytes(Real::new().random()), &moved);
        tokio::select! {
            biased;
            outcome = run_and_reconnect(bridge, &ends, &stop, &progress) => outcome,
            never = show_count(&progress, &moved) => never,
        }
    });
    outcome.and(output::print_line(format_args!("Moved {}.", counted(moved.into_inner() as usize, "message"))))
}

pub(super) fn migrate(MigrateArguments { from, to, at_source, at_target }: MigrateArguments) -> Result<(), Failure> {
    let (source, target) =
        (End::new(Side::Source, from, at_source.into())?, End::new(Side::Target, to, at_target.into())?);
    let (ends, moved, mut outcomes) = (Ends { source, target }, AtomicU64::new(0), Vec::new());
    let result = process::block_on(process::single_threaded()?, async {
        let contact = async |side| if side == Side::Source { &ends.source } else { &ends.target }.contact().await;
        let mut mover = Mover::new(contact, u64::from_be_bytes(Real::new().random()), &moved);
        let progress = progress_counter("Moving");
        tokio::select! {
            biased;
            result = mover.run(|outcome| outcomes.push(outcome)) => result.map_err(|failure| {
                Failure::failed(format_args!("{}; it is safe to run this again", ends.describe(&failure)))
            }),
            never = show_count(&progress, &moved) => never,
        }
    });
    let mut report = Report::default();
    let row =
        |it: &Outcome| [it.what.clone(), it.moved.to_string(), it.left.clone().unwrap_or_else(|| "nothing".into())];
    report.table("Messages", ["OF", "MOVED", "LEFT ON THE BROKER"], outcomes.iter().map(row));
    result.and(output::print(&report))?;
    match outcomes.iter().any(|outcome| outcome.left.is_some()) {
        true => Err(Failure::failed("not everything has been moved; run this again when the causes above are gone")),
        false => Ok(()),
    }
}

async fn show_count<T>(progress: &ProgressBar, moved: &AtomicU64) -> T {
    loop {
        sleep(PROGRESS_INTERVAL).await;
        progress.set_position(moved.load(Ordering::Relaxed));
    }
}

/// Only the first attempt to connect must succeed: a wrong address or password should not look like an outage.
async fn run_and_reconnect(
    mut bridge: Bridge<'_>,
    ends: &Ends,
    stop: &Stop,
    progress: &ProgressBar,
) -> Result<(), Failure> {
    let mut span = Ok(ends.connect(&mut bridge).await.map_err(|failure| Failure::failed(ends.describe(&failure)))?);
    let (mut pause, mut refusals, mut last_cause) = (FIRST_PAUSE, 0, String::new());
    loop {
        let moved_before = bridge.moved();
        let outcome = match span {
            Ok(span) => bridge.run(span, stop.requested()).await,
            Err(failure) => Err(failure),
        };
        let Err(failure) = outcome else { return Ok(()) };
        if bridge.moved() > moved_before && !failure.refused {
            (pause, last_cause) = (FIRST_PAUSE, String::new());
        }
        let cause = ends.describe(&failure);
        refusals = if failure.refused { refusals * u32::from(cause == last_cause) + 1 } else { 0 };
        if refusals == REFUSALS {
            return Err(Failure::failed(cause));
        } else if cause != last_cause && !failure.refused {
            progress.suspend(|| output::print_error(format_args!("{cause}; trying again")));
        }
        last_cause = cause;
        span = tokio::select! {
            biased;
            () = stop.requested() => return Err(Failure::failed(format_args!("stopped while cut off from {last_cause}"))),
            span = async { sleep(pause).await; ends.connect(&mut bridge).await } => span,
        };
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
