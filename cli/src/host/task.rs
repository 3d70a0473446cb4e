//! Starts a task whose command needs something done in its container first.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use squall_protocol::Name;
use squall_protocol::container::{EnvValue, Executable, Process};

use super::python;
use crate::manifest::{Common, Text, secret_variable};

/// Travels as an argument, since a task gets no definition. It names secrets, and holds none.
#[derive(Serialize, Deserialize)]
struct Launcher {
    command: Vec<Text>,
    requirements: Option<String>,
}

impl Launcher {
    fn secrets(&self) -> BTreeSet<&Name> {
        let secrets = self.command.iter().filter_map(|word| match word {
            Text::Secret(name) => Some(name),
            Text::Plain(_) => None,
        });
        secrets.collect()
    }
}

/// The command itself, if nothing has to come before it.
pub fn process(common: &Common, command: Vec<Text>) -> Process {
    let launcher = Launcher { command, requirements: common.requirements.clone() };
    let mut env = common.env.clone();
    let (executable, args) = match launcher.command.split_first() {
        Some((program, args))
            if launcher.secrets().is_empty() && launcher.requirements.is_none() =>
        {
            (Executable::Command(program.reveal()), args.iter().map(Text::reveal).collect())
        }
        _ => {
            for name in launcher.secrets() {
                env.insert(secret_variable(name), EnvValue::Secret(name.clone()));
            }
            (Executable::Program, vec![super::COMMAND.to_owned(), json!(launcher).to_string()])
        }
    };
    Process { executable, args, env, definition: Vec::new() }
}

/// Replaces this process with the command.
pub fn exec(launcher: &str) -> Result<!> {
    let launcher: Launcher = serde_json::from_str(launcher)?;
    let mut words = launcher.command.iter().map(Text::reveal_os);
    let program = words.next().context("the command is empty")?;
    let mut command = Command::new(&program);
    command.args(words);
    for name in launcher.secrets() {
        command.env_remove(secret_variable(name));
    }
    if let Some(requirements) = &launcher.requirements {
        python::activate(Path::new(requirements), &mut command)?;
    }
    Err(command.exec()).with_context(|| squall_multilang::cannot_run(&program))
}
