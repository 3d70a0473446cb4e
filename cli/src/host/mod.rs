//! `squall __host`: the program in the containers of a manifest's job.

pub(crate) mod python;
pub(crate) mod task;

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::manifest::{Definition, Work};

pub const COMMAND: &str = "__host";

/// A task has its launcher as one more argument. A master or a worker has the manifest in its
/// container's context.
pub fn main() -> ExitCode {
    let ended = match std::env::args().nth(2) {
        Some(launcher) => task::exec(&launcher).map(|never| match never {}),
        None => run_manifest(),
    };
    ended.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run_manifest() -> Result<ExitCode> {
    let context = squall_client::container::context()?.context("this runs only in a container")?;
    let definition: Definition = serde_json::from_slice(&context.launch.process.definition)?;
    match definition.read("the manifest", None)?.work {
        Work::Commands(job) => {
            squall_app_master::run_commands(context, job).map(|()| ExitCode::SUCCESS)
        }
        Work::Topology(topology, _) => Ok(squall::run(*topology)),
    }
}
