//! The `ferrymq` command line.

mod arguments;
mod bodies;
mod bridge;
mod check;
mod connect;
mod failure;
mod flags;
mod identity;
mod init;
mod logging;
mod operate;
mod output;
mod printer;
mod process;
mod progress;
mod receive;
mod record;
mod run;
mod secrets;
mod send;
mod setup;
mod sink;
mod store;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command};
use self::failure::Failure;

/// Runs the command line on this process's arguments.
pub fn main() -> ExitCode {
    crate::base::panics::exit_on_panic();
    let outcome = match Arguments::parse().command {
        Command::Run { file, node, replica, serving } => {
            run::run(file.as_deref(), node.as_deref(), replica.as_deref(), &serving)
        }
        Command::Up { file, serving } => up::up(&file, &serving),
        Command::Check { file, node } => check::check(&file, node.as_deref()),
        Command::Certs(arguments) => secrets::certs(&arguments),
        Command::Passwd => secrets::passwd(),
        Command::Send(arguments) => send::send(arguments),
        Command::Receive(arguments) => receive::receive(arguments),
        Command::Store { command } => store::store(command),
        Command::Operate(operation) => operate::run(operation),
        Command::Init(arguments) => init::init(arguments),
        Command::Import(arguments) => setup::import(arguments),
        Command::Bridge(arguments) => bridge::bridge(*arguments),
        Command::Migrate(arguments) => bridge::migrate(*arguments),
        Command::Schema => setup::print_schema(),
        Command::Completions { shell } => setup::completions(shell, Arguments::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, cause }) => {
            output::print_error(cause);
            ExitCode::from(code)
        }
    }
}
