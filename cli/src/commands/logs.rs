//! `logs`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use squall_client::{Client, Error};
use squall_protocol::container::ContainerRole;
use squall_protocol::job::{LogChunk, LogQuery};
use squall_protocol::units::parse_duration;
use squall_protocol::{UnixMillis, manager};

use super::status::role_name;
use crate::flags::Job;
use crate::output;

const REOPEN_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stream {
    Stdout,
    Stderr,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    filter: Filter,
    /// Keep printing until the job ends
    #[arg(long, short)]
    follow: bool,
    /// Only lines newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
}

#[derive(Args)]
struct Filter {
    /// Only what this spout or bolt logged. What `print` writes is under `--only stdout`
    #[arg(long, value_name = "C")]
    component: Option<String>,
    /// Only one of the containers' two streams
    #[arg(long, value_enum, value_name = "STREAM")]
    only: Option<Stream>,
}

impl Logs {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let since = self.since.map(|ago| output::now().saturating_sub(ago.as_millis() as u64));
        let query = LogQuery { follow: self.follow, since };
        let call = manager::Logs { job: self.job.into(), query };
        if let Some(name) = &self.filter.component {
            let status =
                client.call(manager::Status { job: call.job.clone(), watch: false }).await?;
            let known = Vec::from_iter(status.report.components.into_keys());
            let is_known = known.is_empty() || known.contains(name);
            anyhow::ensure!(
                is_known,
                "the job has no component {name:?}; it has {}",
                known.join(", ")
            );
        }
        let mut progress = Progress::default();
        loop {
            let mut session = client.open(call.clone()).await?;
            loop {
                match session.replies.next().await.map_err(Error::from) {
                    Ok(Some(chunks)) => {
                        for mut chunk in chunks {
                            progress.trim(&mut chunk);
                            self.filter.print(&chunk, json)?;
                        }
                    }
                    Ok(None) => return Ok(()),
                    Err(error) if self.follow && error.is_transient() => break,
                    Err(error) => return Err(error.into()),
                }
            }
            progress.start_over();
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }
}

impl Filter {
    fn print(&self, chunk: &LogChunk, json: bool) -> Result<()> {
        if self.only.is_some_and(|only| chunk.stderr != (only == Stream::Stderr)) {
            return Ok(());
        }
        let prefix = self.component.as_ref().map(|name| format!("[{name}:")).unwrap_or_default();
        let lines = chunk.bytes.split_inclusive(|&byte| byte == b'\n');
        let mut lines = lines.filter(|line| line.starts_with(prefix.as_bytes()));
        if json {
            return lines.try_for_each(|line| {
                output::line(json!({
                    "at": output::time(chunk.at), "role": role_name(chunk.role), "slot": chunk.slot,
                    "stream": if chunk.stderr { "stderr" } else { "stdout" },
                    "line": String::from_utf8_lossy(line).trim_end_matches('\n'),
                }))
            });
        }
        let bytes = lines.collect::<Vec<_>>().concat();
        if io::stdout().is_terminal() {
            return output::raw(output::harmless(&String::from_utf8_lossy(&bytes)).as_bytes());
        }
        output::raw(&bytes)
    }
}

/// A container's stream.
type Origin = (ContainerRole, u32, bool);
/// A time, and the bytes so far that bear it.
type Position = (UnixMillis, usize);

/// When the leader changes, the logs stream again from the start. This skips what was shown.
#[derive(Default)]
struct Progress {
    read: BTreeMap<Origin, Position>,
    shown: BTreeMap<Origin, Position>,
}

impl Progress {
    fn trim(&mut self, chunk: &mut LogChunk) {
        let origin = (chunk.role, chunk.slot, chunk.stderr);
        let read = self.read.entry(origin).or_default();
        let before = if read.0 == chunk.at { read.1 } else { 0 };
        *read = (chunk.at, before + chunk.bytes.len());
        match self.shown.get(&origin) {
            Some(shown) if *read <= *shown => chunk.bytes.clear(),
            Some(&(at, bytes)) if at == chunk.at => {
                chunk.bytes.drain(..bytes.saturating_sub(before));
            }
            _ => {}
        }
    }

    fn start_over(&mut self) {
        for (origin, read) in std::mem::take(&mut self.read) {
            let shown = self.shown.entry(origin).or_default();
            *shown = read.max(*shown);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_reading_shows_only_what_the_first_did_not_reach() {
        let mut progress = Progress::default();
        let mut read = |chunks: &[(UnixMillis, u32, &str)]| {
            let mut shown = Vec::new();
            for &(at, slot, text) in chunks {
                let role = ContainerRole::Task;
                let mut chunk = LogChunk { at, role, slot, stderr: false, bytes: text.into() };
                progress.trim(&mut chunk);
                shown.extend(chunk.bytes);
            }
            progress.start_over();
            String::from_utf8(shown).unwrap()
        };
        assert_eq!(read(&[(1, 0, "a\n"), (2, 0, "b\n")]), "a\nb\n");
        assert_eq!(read(&[(1, 0, "a\n")]), "");
        assert_eq!(
            read(&[(1, 0, "a\n"), (1, 1, "x\n"), (2, 0, "b\nc\n"), (3, 0, "d\n")]),
            "x\nc\nd\n"
        );
    }
}
