//! The operators' commands and their flags. The comments here are the text of `--help`.

use std::io::{self, Write};

use clap::{Args, Subcommand, ValueEnum};
use serde::Serialize;

use super::api::AdminArguments;
use crate::base::printable::Printable;
use crate::cli::failure::Failure;
use crate::cli::flags::count;
use crate::message::{Destination, Pattern};
use crate::yaml::Interval;

#[derive(Subcommand)]
pub(in crate::cli) enum Operation {
    /// Show a running node's view of nodes, links and destinations
    Status {
        /// Show this node's view instead
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Print the admin API's object instead of tables
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Say where a destination's messages lie, who wants them, and why they do not move
    Explain {
        /// queue://NAME or topic://NAME
        #[arg(value_name = "DEST", value_parser = Destination::parse_any)]
        destination: Destination,
        /// Print the admin API's object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Send a probe along a destination's routes, and print each hop with its time
    Trace {
        /// queue://NAME or topic://NAME
        #[arg(value_name = "DEST", value_parser = Destination::parse_any)]
        destination: Destination,
        /// Trace the way to this node [default: to each node that has a consumer]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
        /// Print the admin API's object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// List what the whole mesh has
    List {
        /// What to list
        what: ListKind,
        /// Only for these destinations, such as 'queue://orders.>'
        pattern: Option<Pattern>,
        /// Only on this node
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// The most rows in all, up to 1000 [default: 1000 from each node]
        #[arg(long, value_name = "N", value_parser = count)]
        limit: Option<u64>,
        /// Print the admin API's object instead of a table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Show the messages that wait, on every node, and leave them there
    Browse {
        /// queue://NAME, topic://NAME, or a name from `list`
        #[arg(value_name = "DEST", value_parser = Destination::parse_any)]
        destination: Destination,
        #[command(flatten)]
        selection: SelectionFlags,
        /// Print an object a line, with every header and more of the body
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Remove messages that wait
    Purge {
        /// queue://NAME, topic://NAME, or a name from `list`
        #[arg(value_name = "DEST", value_parser = Destination::parse_any)]
        destination: Destination,
        #[command(flatten)]
        selection: SelectionFlags,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Move messages that wait to another destination
    Move {
        /// queue://NAME, or a name from `list`
        #[arg(value_name = "DEST", value_parser = Destination::parse_any)]
        destination: Destination,
        /// queue://NAME or topic://NAME
        to: Destination,
        #[command(flatten)]
        selection: SelectionFlags,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Return dead letters to the queues that they died in
    Retry {
        /// The dead-letter queue
        #[arg(value_name = "DEST", default_value = "queue://ActiveMQ.DLQ")]
        destination: Destination,
        #[command(flatten)]
        selection: SelectionFlags,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Delete a destination with its messages, on every node
    Delete {
        /// queue://NAME or topic://NAME
        #[arg(value_name = "DEST")]
        destination: Destination,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Drop a durable subscription with its messages
    Unsubscribe {
        /// As `list subscriptions` shows it
        client_id: String,
        /// The subscription's name
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Decide a prepared XA branch whose transaction manager is gone
    SettleBranch {
        /// As `list branches` shows it
        #[arg(allow_hyphen_values = true)]
        xid: String,
        /// What the other branches of its transaction did
        decision: BranchDecision,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Decide the transfers that are in doubt toward a node that is out of reach
    SettleLink {
        /// The node that holds them
        node: String,
        /// The node that they may have reached
        peer: String,
        /// Resending may double them, and discarding may lose them
        decision: DoubtDecision,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Send a node's clients away and move all that it holds to a neighbour, so that it can be retired
    Drain {
        /// The node to drain
        node: String,
        /// The neighbour that takes over [default: the nearest]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
        /// Stop waiting after this long, such as 10m. The drain goes on
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Interval>,
        /// Put the node back in service
        #[arg(long, conflicts_with_all = ["to", "timeout"])]
        cancel: bool,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Make the mesh stop waiting for a node or an ActiveMQ broker that is gone for good
    Forget {
        /// The node or broker that is gone
        node: String,
        /// The node that takes over its durable subscriptions [default: the node that you ask]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Say that a node's new or restored store is its right one, so that it gets its durable subscriptions back
    AcceptStore {
        /// The node whose store was replaced
        node: String,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        admin: AdminArguments,
    },
    /// Have every node read its topology file again, as SIGHUP does
    Reload {
        /// Only this node
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        #[command(flatten)]
        admin: AdminArguments,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(in crate::cli) enum ListKind {
    Nodes,
    Links,
    Replicas,
    Destinations,
    Consumers,
    Connections,
    Subscriptions,
    Branches,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(in crate::cli) enum BranchDecision {
    Commit,
    Rollback,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(in crate::cli) enum DoubtDecision {
    Resend,
    Discard,
}

#[derive(Args, Default)]
pub(in crate::cli) struct SelectionFlags {
    /// Only messages that match this JMS selector
    #[arg(long)]
    pub(super) selector: Option<String>,
    /// Only the message with this id
    #[arg(long)]
    pub(super) id: Option<String>,
    /// Only on this node
    #[arg(long, value_name = "NAME")]
    pub(super) node: Option<String>,
    /// At most this many messages [default: all, but 100 for `browse`]
    #[arg(long, value_name = "N", value_parser = count)]
    pub(super) limit: Option<u64>,
}

#[derive(Args, Clone, Copy)]
pub(in crate::cli) struct Confirmation {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Says what is about to happen, and fails unless the user agrees.
    pub(super) fn ask(self, what: impl std::fmt::Display) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "{}\nGo ahead? [y/N] ", Printable(what));
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).is_err() || !answer.ends_with('\n') {
            let _ = writeln!(io::stderr());
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::failed("nothing was changed; --yes goes ahead without asking")),
        }
    }
}
