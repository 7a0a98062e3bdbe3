//! The commands and their flags. The comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::bridge::{BridgeArguments, MigrateArguments};
use super::flags::ServeFlags;
use super::init::InitArguments;
use super::operate::Operation;
use super::receive::ReceiveArguments;
use super::secrets::CertsArguments;
use super::send::SendArguments;
use super::setup::ImportArguments;
use super::store::StoreCommand;

/// A federation mesh of message brokers
#[derive(Parser)]
#[command(name = "ferrymq", version, after_help = "Exit codes: 0 done, 1 failed, 2 wrong usage or an invalid file.")]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a commented topology to start from
    Init(InitArguments),
    /// Run one node, or one of its replicas
    Run {
        /// The topology file. Without one: a journal in ./data, and loopback ports 61616, 61613 and 8161
        file: Option<PathBuf>,
        /// Which node to run, if the file has several
        #[arg(long, value_name = "NAME", requires = "file")]
        node: Option<String>,
        /// Which of the node's replicas to run [default: $FERRYMQ_REPLICA, or the one whose address is this machine's]
        #[arg(long, value_name = "NAME", requires = "file")]
        replica: Option<String>,
        #[command(flatten)]
        serving: ServeFlags,
    },
    /// Run every node and replica of a topology on this machine, making missing certificates
    Up {
        /// The topology file
        file: PathBuf,
        #[command(flatten)]
        serving: ServeFlags,
    },
    /// Validate a topology, and print its nodes, links, routes and weak points
    Check {
        /// The topology file
        file: PathBuf,
        /// Show the routes from this node only, and all of them
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
    /// Make the mesh's CA and a certificate for each node, keeping those that exist
    Certs(CertsArguments),
    /// Print a hash for a user's `password`, of a password that is asked for or read from standard input
    Passwd,
    /// Send messages, and wait until the node has confirmed them
    Send(SendArguments),
    /// Print messages, a body a line, and consume those that were printed
    Receive(ReceiveArguments),
    /// Inspect, verify, repair, export or import the store of a node that is stopped
    Store {
        #[command(subcommand)]
        command: StoreCommand,
    },
    #[command(flatten)]
    Operate(Operation),
    /// Turn ActiveMQ brokers' XML files into one topology, and list what cannot be carried over
    Import(ImportArguments),
    /// Move queued messages from or to a running ActiveMQ, losing none
    Bridge(Box<BridgeArguments>),
    /// Move an ActiveMQ broker's queues, durable subscriptions and scheduled messages to a node
    Migrate(Box<MigrateArguments>),
    /// Print the JSON Schema of a topology, for editors
    Schema,
    /// Print a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}
