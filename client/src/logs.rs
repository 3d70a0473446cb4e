//! Reading a job's logs, across changes of leader.

use std::collections::BTreeMap;
use std::time::Duration;

use squall_protocol::container::ContainerRole;
use squall_protocol::job::{JobRef, LogChunk, LogQuery};
use squall_protocol::manager::{Logs, Status};
use squall_protocol::{Refusal, UnixMillis};

use crate::{Client, Error, Result, Session};

const REOPEN_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct LogFilter {
    /// Only the lines that this spout or bolt logged.
    pub component: Option<String>,
    /// Only stderr, or only stdout.
    pub stderr: Option<bool>,
}

pub struct LogReader {
    client: Client,
    call: Logs,
    filter: LogFilter,
    session: Session<Vec<LogChunk>>,
    progress: Progress,
}

impl Client {
    pub async fn logs(&self, job: JobRef, query: LogQuery, filter: LogFilter) -> Result<LogReader> {
        if let Some(name) = &filter.component {
            let status = self.call(Status { job: job.clone(), watch: false }).await?;
            let known = Vec::from_iter(status.report.components.into_keys());
            if !known.is_empty() && !known.contains(name) {
                let text =
                    format!("the job has no component {name:?}; it has {}", known.join(", "));
                return Err(Refusal::NotFound(text).into());
            }
        }
        let call = Logs { job, query };
        let session = self.open(call.clone()).await?;
        Ok(LogReader { client: self.clone(), call, filter, session, progress: Progress::default() })
    }
}

impl LogReader {
    /// An empty list marks the end of what was already written. A chunk may have no lines left.
    pub async fn next(&mut self) -> Result<Option<Vec<LogChunk>>> {
        loop {
            match self.session.replies.next().await.map_err(Error::from) {
                Err(error) if self.call.query.follow && error.is_transient() => {}
                Ok(Some(mut chunks)) => {
                    for chunk in &mut chunks {
                        self.progress.trim(chunk);
                        self.filter.apply(chunk);
                    }
                    return Ok(Some(chunks));
                }
                ended => return ended,
            }
            self.progress.start_over();
            tokio::time::sleep(REOPEN_PAUSE).await;
            self.session = self.client.open(self.call.clone()).await?;
        }
    }
}

impl LogFilter {
    fn apply(&self, chunk: &mut LogChunk) {
        if chunk.is_gap() {
            return;
        }
        if self.stderr.is_some_and(|stderr| stderr != chunk.stderr) {
            chunk.bytes.clear();
        } else if let Some(name) = &self.component {
            let prefix = format!("[{name}:");
            let lines = chunk.bytes.split_inclusive(|&byte| byte == b'\n');
            chunk.bytes =
                Vec::from_iter(lines.filter(|it| it.starts_with(prefix.as_bytes()))).concat();
        }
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
