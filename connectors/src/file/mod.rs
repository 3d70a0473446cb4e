mod fingerprint;
mod lines;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use squall_topology::{
    Error, Failure, Next, Positions, Result, Spout, SpoutOutput, Streams, TaskContext, fatal,
};

use self::fingerprint::Fingerprint;
use self::lines::{Line, Lines};
use crate::lanes::Lanes;
use crate::{OnFailure, Retries};

/// What a tuple needs beside its line: its framing, and a dead letter's cause.
const TUPLE_MARGIN_BYTES: usize = 64 << 10;
/// The file is dealt to the lanes in stripes of this size.
const STRIPE_BYTES: u64 = 1 << 20;

/// Emits each `line` of a UTF-8 file, without its ending, and ends with the file.
///
/// Its tasks share the file, and each must find the same one at that path. A failed line is read
/// again, so the file must not change meanwhile. A line that is not UTF-8, or too long for a tuple,
/// fails the job or becomes a dead letter. It resumes where it was, if the file has at most grown.
#[derive(Debug)]
pub struct FileSpout {
    path: PathBuf,
    /// How messages name the file.
    label: String,
    retries: Retries,
    component: Arc<str>,
    max_line_bytes: usize,
    /// `None` in a task that has no lane.
    lines: Option<Lines>,
    lanes: Lanes,
    next_stripe: u64,
    fingerprint: Fingerprint,
}

impl FileSpout {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let (label, retries) = (format!("{path:?}"), Retries::default());
        let (component, max_line_bytes, lines, lanes, next_stripe, fingerprint) =
            Default::default();
        Self {
            path,
            label,
            retries,
            component,
            max_line_bytes,
            lines,
            lanes,
            next_stripe,
            fingerprint,
        }
    }

    pub fn on_failure(self, policy: OnFailure) -> Self {
        Self { retries: Retries::new(policy), ..self }
    }

    /// Names the file so in errors, in place of a path that must not be shown.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    fn open_file(&mut self) -> io::Result<File> {
        // Looked at first, since opening a pipe would block.
        if !self.path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(&self.path)?;
        self.fingerprint = fingerprint::take(&file, file.metadata()?.len())?;
        Ok(file)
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
        let file = self.open_file().map_err(|error| match std::env::current_dir() {
            Ok(folder) if self.path.is_relative() => {
                unreadable(&format!("{} in {folder:?}", self.label), error)
            }
            _ => unreadable(&self.label, error),
        })?;
        self.lanes = Lanes::open(context, |saved: Fingerprint| {
            let same = saved == self.fingerprint || saved == fingerprint::take(&file, saved.0)?;
            if !same && context.plan().is_checkpointed() {
                return Err(fatal(format_args!(
                    "{} is not the file from which the job's state was made: submit the job with \
                     --fresh, or under another name",
                    self.label
                )));
            }
            Ok(same)
        })?;
        self.next_stripe = self.lanes.start().unwrap_or_default() / STRIPE_BYTES;
        self.lines = self.lanes.start().map(|_| Lines::new(file, self.max_line_bytes));
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some(lines) = &mut self.lines else { return Ok(Next::Done) };
        let unreadable = |error| unreadable(&self.label, error);
        if let Some(retry) = self.retries.due(out.now())? {
            match String::from_utf8(lines.at(retry.id).map_err(unreadable)?) {
                Ok(text) => retry.emit(out, (text,)),
                Err(not_text) => retry.emit(out, (not_text.as_bytes(),)),
            }
            return Ok(Next::More);
        }
        if self.retries.is_full() || lines.ran_out() {
            return Ok(self.retries.pause(Next::Done, out.now()));
        }
        let (offset, problem) = match lines.next().map_err(unreadable)? {
            Some((offset, Line::Text(_))) if self.retries.diverts(offset) => return self.next(out),
            Some((offset, Line::Text(text))) => {
                out.emit(offset, (text,));
                return Ok(Next::More);
            }
            None => {
                let stripe = self.next_stripe * STRIPE_BYTES..(self.next_stripe + 1) * STRIPE_BYTES;
                let resume_at = self.lanes.resume_at(self.next_stripe);
                if let Some(start) =
                    resume_at.filter(|&start| start < stripe.end && !lines.ran_out())
                {
                    lines.turn_to(start.max(stripe.start)..stripe.end).map_err(unreadable)?;
                }
                self.next_stripe += 1;
                return Ok(Next::More);
            }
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
        // At once, so that no checkpoint falls between reading the line and emitting it.
        self.next(out)
    }

    fn save(&mut self, positions: &mut Positions) {
        let next = self.lines.as_ref().map_or(0, Lines::offset);
        self.lanes.save(positions, &self.retries, next, self.fingerprint);
    }

    fn rewinds(&self) -> bool {
        true
    }

    fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {
        self.retries.failed_earlier(id, failure, times);
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        self.retries.ack(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.retries.fail(id, failure);
    }
}
