//! Carries a container's stdout and stderr, in whole lines, to its logs or to the agent's caller.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use serde::{Deserialize, Serialize};

use crate::exit::STDERR_TAIL_BYTES;
use crate::logs::{self, Source, Writer};

const FAILURE_FILE: &str = "output.failure";
/// What a pipe holds, unless its writer has enlarged it.
const READ_BYTES: usize = 64 << 10;
/// The most that an unprivileged writer can enlarge a pipe to.
const MAX_PIPE_BYTES: usize = 1 << 20;
const MAX_CALLER_LINE_BYTES: usize = 128 << 20;
/// The shim's CPU is not charged to the container. Resting after each read bounds what a flood
/// costs the node, and makes the flooder wait.
const REST: Timespec = Timespec { tv_sec: 0, tv_nsec: 4_000_000 };

#[derive(Debug, Serialize, Deserialize)]
pub enum Destination {
    Logs(Source),
    /// The shim's own stdout and stderr. Shims take turns, by locking this file.
    Caller {
        lock: PathBuf,
    },
}

#[derive(Default)]
pub struct Summary {
    pub stderr_tail: Vec<u8>,
    /// Why the caller is missing some output.
    pub failure: Option<io::Error>,
}

/// Has a thread of its own, so that a stalled reader never keeps the shim from killing.
pub struct Pump {
    thread: JoinHandle<Summary>,
    running: PipeWriter,
}

impl Pump {
    pub fn start(stdout: PipeReader, stderr: PipeReader, to: &Destination) -> io::Result<Self> {
        let (sink, max_line_bytes) = match to {
            Destination::Logs(source) => {
                (Sink::Logs(Writer::new(source.clone())), logs::MAX_LINE_BYTES)
            }
            Destination::Caller { lock } => (
                Sink::Caller(File::create(lock)?, lock.with_file_name(FAILURE_FILE)),
                MAX_CALLER_LINE_BYTES,
            ),
        };
        let streams = [(stdout, false), (stderr, true)].map(|(pipe, stderr)| Stream {
            pipe,
            stderr,
            lines: Lines::new(max_line_bytes),
        });
        let (ended, running) = io::pipe()?;
        let thread =
            std::thread::Builder::new().spawn(move || pump(streams.into(), sink, ended))?;
        Ok(Self { thread, running })
    }

    /// Call when the container's processes are gone. Returns once all they wrote has been passed on.
    pub fn finish(self) -> Summary {
        drop(self.running);
        self.thread.join().expect("the pump does not panic")
    }
}

struct Stream {
    pipe: PipeReader,
    stderr: bool,
    lines: Lines,
}

fn pump(mut streams: Vec<Stream>, mut sink: Sink, ended: PipeReader) -> Summary {
    let mut summary = Summary::default();
    let mut buffer = vec![0; READ_BYTES];
    // A pipe may have been handed to an outsider, so its end cannot be waited for.
    let mut reads_after_end = 0;
    while !streams.is_empty() && reads_after_end <= MAX_PIPE_BYTES / READ_BYTES {
        let pipes = streams.iter().map(|stream| &stream.pipe).chain([&ended]);
        let mut sources: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut sources, None)).expect("pipes can be polled");
        let ready: Vec<_> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        reads_after_end += usize::from(ready[streams.len()]);

        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| {
            if ready.next() != Some(true) {
                return true;
            }
            let count = stream.pipe.read(&mut buffer).unwrap_or(0);
            let lines = match count {
                0 => stream.lines.finish(),
                _ => stream.lines.push(&buffer[..count]),
            };
            sink.write(stream.stderr, &lines, &mut summary);
            count > 0
        });
        if matches!(sink, Sink::Logs(_)) && !streams.is_empty() {
            let _ = poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&REST));
        }
    }
    for mut stream in streams {
        sink.write(stream.stderr, &stream.lines.finish(), &mut summary);
    }
    summary
}

/// Why the containers of a foreground agent could not write to its stdout, if they could not.
pub fn output_failure(data: &std::path::Path) -> Option<io::Error> {
    let code = std::fs::read_to_string(data.join(FAILURE_FILE)).ok()?.parse().ok()?;
    Some(io::Error::from_raw_os_error(code))
}

enum Sink {
    Logs(Writer),
    /// The lock, and where a failure is noted.
    Caller(File, PathBuf),
}

impl Sink {
    fn write(&mut self, stderr: bool, lines: &[u8], summary: &mut Summary) {
        if lines.is_empty() {
            return;
        }
        if stderr {
            let tail = &mut summary.stderr_tail;
            tail.extend(&lines[lines.len().saturating_sub(STDERR_TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        match self {
            // A full disk costs a job its logs, and not its work.
            Self::Logs(writer) => drop(writer.write(stderr, lines)),
            Self::Caller(turn, note) => {
                let written = turn.lock().and_then(|()| match stderr {
                    true => write_fully(io::stderr().as_fd(), lines),
                    false => write_fully(io::stdout().as_fd(), lines),
                });
                let failure = written.and(turn.unlock()).err();
                if let Some(code) =
                    failure.as_ref().filter(|_| !stderr).and_then(io::Error::raw_os_error)
                {
                    // A worker's exit comes too late to say it, since by then its job has succeeded.
                    std::fs::write(note, code.to_string()).ok();
                }
                if let Some(error) = failure.filter(|it| it.kind() != ErrorKind::BrokenPipe) {
                    summary.failure = Some(error);
                }
            }
        }
    }
}

/// The caller's descriptors are shared with other programs, which may have made them non-blocking.
fn write_fully(output: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(output, bytes)) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&output, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Holds back the line that has yet to end.
struct Lines {
    partial: Vec<u8>,
    max_bytes: usize,
}

impl Lines {
    fn new(max_bytes: usize) -> Self {
        Self { partial: Vec::new(), max_bytes }
    }

    /// The lines that `bytes` completes. One that outgrows the limit is broken there.
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if whole == 0 {
            let broken = (self.partial.len() + bytes.len() > self.max_bytes).then(|| self.finish());
            self.partial.extend_from_slice(bytes);
            return broken.unwrap_or_default();
        }
        self.partial.extend_from_slice(&bytes[..whole]);
        std::mem::replace(&mut self.partial, bytes[whole..].to_vec())
    }

    fn finish(&mut self) -> Vec<u8> {
        if !self.partial.is_empty() {
            self.partial.push(b'\n');
        }
        std::mem::take(&mut self.partial)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn text_comes_out_whole_however_it_was_cut(text in "[ab\n]{0,200}", cut in 1..20_usize) {
            let mut lines = Lines::new(200);
            let mut pieces: Vec<_> = text.as_bytes().chunks(cut).map(|it| lines.push(it)).collect();
            pieces.push(lines.finish());
            prop_assert!(pieces.iter().all(|piece| piece.is_empty() || piece.ends_with(b"\n")));
            let expected: String = text.lines().map(|line| format!("{line}\n")).collect();
            prop_assert_eq!(pieces.concat(), expected.into_bytes());
        }
    }

    #[test]
    fn an_endless_line_is_broken_at_the_limit_and_loses_nothing() {
        let mut lines = Lines::new(4);
        let pieces = [b"ab", b"cd", b"ef", b"g\n"].map(|bytes| lines.push(bytes));
        assert_eq!(pieces.concat(), b"abcd\nefg\n");
    }
}
