//! The `squall` command.

mod commands;
mod flags;
pub mod host;
mod http;
mod local;
mod login;
pub mod manifest;
mod output;
pub mod package;
mod process;
mod progress;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    // These start once for each container or cluster, and want no parser, threads or logger.
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(squall_node_agent::SHIM_COMMAND) => return squall_node_agent::shim_main(),
        Some(host::COMMAND) => return host::main(),
        Some(local::sweeper::COMMAND) => local::sweeper::main().map(|()| ExitCode::SUCCESS),
        Some(package::recipe::COMMAND) => package::recipe::main().map(|()| ExitCode::SUCCESS),
        Some(commands::served::COMMAND) => commands::served::main().map(|()| ExitCode::SUCCESS),
        _ => commands::Cli::parse().execute(),
    };
    outcome.unwrap_or_else(|error| match error.downcast_ref() {
        Some(&package::Exited(code)) => code.into(),
        None => {
            output::error(&error);
            ExitCode::FAILURE
        }
    })
}
