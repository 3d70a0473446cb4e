//! `drpc`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use squall_client::Client;
use squall_protocol::drpc::{self, LONGEST_DEADLINE};
use squall_protocol::units::parse_duration;

use crate::flags::Tenant;
use crate::output;

#[derive(Args)]
pub struct Drpc {
    function: String,
    /// The request's text
    #[arg(default_value = "", hide_default_value = true, allow_negative_numbers = true)]
    args: String,
    #[command(flatten)]
    owner: Tenant,
    /// How long to wait for the answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = deadline)]
    timeout: Duration,
}

impl Drpc {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let Self { function, args, owner: Tenant { tenant }, timeout: within } = self;
        let answer = client.drpc(drpc::Drpc { tenant, function, args, within }).await??;
        if json { output::line(json!({"answer": answer})) } else { output::line(answer) }
    }
}

fn deadline(text: &str) -> Result<Duration> {
    let within = parse_duration(text)?;
    ensure!(within <= LONGEST_DEADLINE, "a request may take {LONGEST_DEADLINE:?} at most");
    Ok(within)
}
