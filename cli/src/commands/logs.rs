//! `logs`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use squall_client::{Client, LogFilter};
use squall_console::views::{self, Containers, LogLine};
use squall_protocol::job::{LogChunk, LogQuery};
use squall_protocol::units::parse_duration;

use crate::flags::Job;
use crate::output;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stream {
    Stdout,
    Stderr,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    job: Job,
    /// Keep printing until the job ends
    #[arg(long, short)]
    follow: bool,
    /// Only lines newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only what this spout or bolt logged. What `print` writes is under `--only stdout`
    #[arg(long, value_name = "C")]
    component: Option<String>,
    /// Only one container, such as worker-1 or task-0, or all of a role, such as master
    #[arg(long, value_name = "ROLE[-SLOT]")]
    container: Option<Containers>,
    /// Begin each line with the container that wrote it
    #[arg(long)]
    prefix: bool,
    /// Only one of the containers' two streams
    #[arg(long, value_enum, value_name = "STREAM")]
    only: Option<Stream>,
}

impl Logs {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let query = LogQuery { follow: self.follow, since: self.since.map(views::ago) };
        let stderr = self.only.map(|only| only == Stream::Stderr);
        let filter = LogFilter { component: self.component, stderr };
        let mut reader = client.logs(self.job.into(), query, filter).await?;
        let mut is_silent = true;
        while let Some(chunks) = reader.next().await? {
            for chunk in
                chunks.iter().filter(|chunk| self.container.is_none_or(|it| it.wrote(chunk)))
            {
                is_silent = false;
                print(chunk, json, self.prefix)?;
            }
        }
        if is_silent && self.container.is_some() {
            output::note("No such container has written anything. `squall status` lists them.");
        }
        Ok(())
    }
}

fn print(chunk: &LogChunk, json: bool, prefix: bool) -> Result<()> {
    if json {
        LogLine::all_in(chunk).try_for_each(|line| output::line(json!(line)))
    } else if chunk.is_gap() {
        output::note(String::from_utf8_lossy(&chunk.bytes).trim_end());
        Ok(())
    } else if prefix {
        LogLine::all_in(chunk).try_for_each(|LogLine { role, slot, line, .. }| {
            output::line(format_args!("{role}-{slot} | {line}"))
        })
    } else if io::stdout().is_terminal() {
        output::raw(output::harmless(&String::from_utf8_lossy(&chunk.bytes)).as_bytes())
    } else {
        output::raw(&chunk.bytes)
    }
}
