//! `secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;
use squall_client::Client;
use squall_console::views;
use squall_protocol::Name;
use squall_protocol::access::Hidden;
use squall_protocol::limits::MAX_SECRET_BYTES;
use squall_protocol::manager::{ListSecrets, RemoveSecret, SetSecret};
use squall_protocol::units::format_size;

use crate::flags::Tenant;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Store a secret, whose value comes from stdin
    Set {
        name: Name,
        #[command(flatten)]
        owner: Tenant,
    },
    /// List the names of the secrets
    List(Tenant),
    /// Remove a secret
    Remove {
        name: Name,
        #[command(flatten)]
        owner: Tenant,
    },
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::Set { name, owner: Tenant { tenant } } => {
                let value = tokio::task::spawn_blocking(read_value).await??;
                Ok(client.call(SetSecret { tenant, name, value }).await?)
            }
            Self::List(Tenant { tenant }) => output::list(
                json,
                &client.call(ListSecrets { tenant }).await?,
                |name| json!(views::Secret::from(name)),
                ["NAME"],
                |name| [name.to_string()],
            ),
            Self::Remove { name, owner: Tenant { tenant } } => {
                Ok(client.call(RemoveSecret { tenant, name }).await?)
            }
        }
    }
}

/// A single line loses its line ending, which `echo` and editors add. Several stay as they are.
fn read_value() -> Result<Hidden> {
    if io::stdin().is_terminal() {
        output::note("Type the value, then Enter and Ctrl-D.");
    }
    let mut value = Vec::new();
    let limit = MAX_SECRET_BYTES as u64;
    io::stdin().take(limit + 1).read_to_end(&mut value).context("cannot read the value")?;
    ensure!(value.len() <= MAX_SECRET_BYTES, "a secret may be at most {}", format_size(limit));
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
    let line = value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n"));
    let value = line.filter(|line| !line.contains(&b'\n')).unwrap_or(value);
    ensure!(
        !value.is_empty(),
        "the value is empty: pipe it in, as in `squall secret set N < FILE`"
    );
    Ok(Hidden(value.to_vec()))
}
