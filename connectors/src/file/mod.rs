mod lines;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use squall_topology::{
    Error, Failure, Next, Result, Spout, SpoutOutput, Streams, TaskContext, fatal,
};

use self::lines::{Line, Lines};
use crate::{OnFailure, Retries};

/// What a tuple needs beside its line: its framing, and a dead letter's cause.
const TUPLE_MARGIN_BYTES: usize = 64 << 10;

/// Emits each `line` of a UTF-8 file, without its ending, and ends with the file.
///
/// Its tasks share the file, and each must find the same one at that path. A failed line is read
/// again, so the file must not change meanwhile. A line that is not UTF-8, or too long for a tuple,
/// fails the job or becomes a dead letter.
#[derive(Debug)]
pub struct FileSpout {
    path: PathBuf,
    /// How messages name the file.
    label: String,
    retries: Retries,
    component: Arc<str>,
    max_line_bytes: usize,
    lines: Option<Lines>,
}

impl FileSpout {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let (label, retries) = (format!("{path:?}"), Retries::default());
        Self { path, label, retries, component: "".into(), max_line_bytes: 0, lines: None }
    }

    pub fn on_failure(self, policy: OnFailure) -> Self {
        Self { retries: Retries::new(policy), ..self }
    }

    /// Names the file so in errors, in place of a path that must not be shown.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    fn open_part(&self, context: &TaskContext) -> io::Result<Lines> {
        // Looked at first, since opening a pipe would block.
        if !self.path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (part, parts) = (context.index() as u64, context.parallelism() as u64);
        Lines::open(File::open(&self.path)?, part, parts, self.max_line_bytes)
    }
}

/// A copy starts at the beginning.
impl Clone for FileSpout {
    fn clone(&self) -> Self {
        Self { label: self.label.clone(), retries: self.retries.clone(), ..Self::new(&self.path) }
    }
}

#[cold]
fn unreadable(label: &str, error: io::Error) -> Error {
    fatal(format_args!("cannot read {label}: {error}"))
}

impl Spout for FileSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.retries.declare(streams, &["line"]);
        Ok(())
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        let max_tuple_bytes = context.plan().settings.max_tuple_bytes;
        self.max_line_bytes = max_tuple_bytes - TUPLE_MARGIN_BYTES.min(max_tuple_bytes / 2);
        self.component = context.component().name.as_str().into();
        self.lines = Some(self.open_part(context).map_err(|error| unreadable(&self.label, error))?);
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let lines = self.lines.as_mut().expect("`open` comes first");
        let unreadable = |error| unreadable(&self.label, error);
        if let Some(retry) = self.retries.due(out.now())? {
            match String::from_utf8(lines.at(retry.id).map_err(unreadable)?) {
                Ok(text) => retry.emit(out, (text,)),
                Err(not_text) => retry.emit(out, (not_text.as_bytes(),)),
            }
            return Ok(Next::More);
        }
        let line = if self.retries.is_full() { None } else { lines.next().map_err(unreadable)? };
        let (offset, problem) = match line {
            Some((offset, Line::Text(text))) => {
                out.emit(offset, (text,));
                return Ok(Next::More);
            }
            None => return Ok(self.retries.pause(Next::Done, out.now())),
            Some((offset, Line::NotUtf8)) => {
                (offset, "is not UTF-8: save the file as UTF-8".into())
            }
            Some((offset, Line::TooLong)) => {
                (offset, format!("is longer than the limit of {} bytes", self.max_line_bytes))
            }
        };
        let number = lines.number(offset).map_err(unreadable)?;
        let cause = format!("line {number} of {} {problem}", self.label).into();
        self.retries.give_up(offset, Failure { component: self.component.clone(), cause })?;
        Ok(Next::More)
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        self.retries.ack(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.retries.fail(id, failure);
    }
}
