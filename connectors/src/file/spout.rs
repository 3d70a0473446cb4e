use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use squall_topology::{Failure, Next, Positions, Result, Spout, SpoutOutput, Streams};
use squall_topology::{TaskContext, fatal};

use super::copies::Copies;
use super::follow::{self, Follower};
use super::id_of;
use super::listing::Listing;
use super::pattern::Pattern;
use crate::records::{Document, Encoding, Format, Reading, Scratch};
use crate::{OnFailure, Retries, Retry};

/// Emits the records of a file, or of all that match a glob: by default each `line`. Gzip is
/// recognised by its content.
///
/// Its tasks share the files, and each must find the same ones at that path. A record that cannot
/// be decoded fails the job or becomes a dead letter. Unless it [follows](Self::follow) them, the
/// files must not change while they are read, and it ends with them.
///
/// ```
/// use squall_connectors::file::{Csv, FileSpout, Format};
///
/// let orders = Csv::new(["id", "price"]).numbers(["price"]).separator(b';');
/// let spout = FileSpout::new("orders/*.csv.gz").format(Format::Csv(orders));
/// ```
pub struct FileSpout {
    settings: Settings,
    retries: Retries,
    copies: Copies,
    scratch: Scratch,
    component: Arc<str>,
    /// `None` until it opens.
    files: Option<Box<Files>>,
    current: Option<Opened>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub pattern: Pattern,
    pub reading: Reading,
    follow: bool,
    on_failure: OnFailure,
}

/// What decides which part of which file comes next.
enum Files {
    Listed(Listing),
    Followed(Follower),
}

/// A file that is being read.
pub(super) struct Opened {
    pub document: Document,
    first_id: u64,
    path: PathBuf,
    /// Whether its records need copies, to be retried.
    copied: bool,
}

impl Opened {
    pub fn new(document: Document, number: u64, path: PathBuf, copied: bool) -> Self {
        Self { document, first_id: id_of(number, 0), path, copied }
    }

    pub fn next_id(&self) -> u64 {
        self.first_id + self.document.reader.offset()
    }
}

impl FileSpout {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let pattern = Pattern { path: path.into(), label: None };
        let (reading, follow, on_failure) = Default::default();
        Self::with(Settings { pattern, reading, follow, on_failure })
    }

    fn with(settings: Settings) -> Self {
        let (retries, copies, scratch, component, files, current) = Default::default();
        Self { settings, retries, copies, scratch, component, files, current }
    }

    pub fn format(mut self, format: Format) -> Self {
        self.settings.reading.format = format;
        self
    }

    /// Of the files that have no byte order mark. Default: UTF-8.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.settings.reading.encoding = Some(encoding);
        self
    }

    /// Never ends, but reads what is appended, and new files, through any rotation.
    pub fn follow(mut self) -> Self {
        self.settings.follow = true;
        self
    }

    pub fn on_failure(mut self, policy: OnFailure) -> Self {
        self.settings.on_failure = policy;
        self
    }

    /// Names the files so in errors, in place of paths that must not be shown.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.pattern.label = Some(label.into());
        self
    }

    /// Finds what would stop it from starting in that folder: a missing file, or a first one whose
    /// header or encoding does not fit the settings.
    pub fn check_in(&self, folder: &Path) -> Result<()> {
        let Settings { pattern, reading, follow, .. } = &self.settings;
        match pattern.find(folder)?.first() {
            Some((path, _)) => {
                Document::open(Arc::new(File::open(path)?), reading, *follow).map(drop)
            }
            None if *follow => Ok(()),
            None => bail!(pattern.absence(folder)),
        }
    }

    #[cold]
    fn replay(&mut self, retry: Retry, out: &mut SpoutOutput) -> Result<Next> {
        match (self.copies.get(retry.id), self.files.as_deref_mut()) {
            (Some((decoder, record)), _) => {
                decoder.emit_again(retry, record, &mut self.scratch, out)?;
            }
            (None, Some(Files::Listed(listing))) => {
                let (document, record) = listing.revisit(retry.id, &self.settings)?;
                document.decoder.emit_again(retry, &record, &mut self.scratch, out)?;
            }
            (None, _) => unreachable!("a followed file's records have copies"),
        }
        Ok(Next::More)
    }

    #[cold]
    fn advance(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Self { settings, current, copies, .. } = self;
        let pause = match self.files.as_deref_mut() {
            Some(Files::Listed(listing)) => {
                (!listing.advance(current, settings)?).then_some(Next::Done)
            }
            Some(Files::Followed(follower)) => {
                follower.advance(current, settings, copies, out)?.map(Next::After)
            }
            None => Some(Next::Done),
        };
        Ok(pause.map_or(Next::More, |pause| self.retries.pause(pause, out.now())))
    }

    /// For a record that cannot be decoded.
    #[cold]
    fn give_up(&mut self, offset: u64, record: &[u8], problem: &str) -> Result<()> {
        let (pattern, Some(opened)) = (&self.settings.pattern, &mut self.current) else {
            unreachable!("a record comes from the current file")
        };
        let line = opened.document.line_number(offset);
        let line = line.map_err(|error| pattern.unreadable(&opened.path, error))?;
        let cause = format!("line {line} of {} {problem}", pattern.name(&opened.path)).into();
        let id = opened.first_id + offset;
        self.copies.keep(id, &opened.document.decoder, record);
        self.retries.give_up(id, Failure { component: self.component.clone(), cause })
    }

    /// At once, so that no checkpoint falls between reading a record and emitting it.
    #[cold]
    fn emit_diverted(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        while let Some(retry) = self.retries.due(out.now())? {
            self.replay(retry, out)?;
        }
        Ok(Next::More)
    }
}

/// A copy starts at the beginning.
impl Clone for FileSpout {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl fmt::Debug for FileSpout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSpout").field(&self.settings).finish()
    }
}

impl Spout for FileSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.settings.reading.format.declare(streams, self.settings.on_failure)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        let Settings { pattern, reading, follow, on_failure } = &mut self.settings;
        let is_alien = |key: &String| key.starts_with(follow::KEY_PREFIX) != *follow;
        if context.plan().is_checkpointed() && context.position_keys().iter().any(is_alien) {
            return Err(fatal(
                "`follow` is not as it was when the job's state was made: submit it with --fresh",
            ));
        }
        reading.fit(context);
        self.retries = Retries::new(*on_failure);
        self.component = context.component().name.as_str().into();
        self.files = Some(Box::new(match follow {
            true => Files::Followed(Follower::open(context)?),
            false => Files::Listed(Listing::open(pattern, context)?),
        }));
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if let Some(retry) = self.retries.due(out.now())? {
            return self.replay(retry, out);
        }
        if self.retries.is_full() || self.copies.is_full() {
            return Ok(Next::Idle);
        }
        let Some(Opened { document, first_id, path, copied }) = &mut self.current else {
            return self.advance(out);
        };
        let Document { reader, decoder, .. } = document;
        let record =
            reader.next().map_err(|error| self.settings.pattern.unreadable(path, error))?;
        let (offset, text) = match record {
            Some((offset, Ok(text))) => (offset, text),
            Some((offset, Err(flaw))) => {
                self.give_up(offset, &flaw.bytes, &flaw.problem)?;
                return self.emit_diverted(out);
            }
            None => return self.advance(out),
        };
        let id = *first_id + offset;
        let undecodable = match decoder.decode(text, &mut self.scratch) {
            Ok(Some(tuple)) => {
                if *copied {
                    self.copies.keep(id, decoder, text.as_bytes());
                }
                if !self.retries.diverts(id) {
                    tuple.emit(id, out);
                    return Ok(Next::More);
                }
                None
            }
            Ok(None) => return Ok(Next::More),
            Err(problem) => Some((text.to_owned(), problem)),
        };
        if let Some((text, problem)) = undecodable {
            self.give_up(offset, text.as_bytes(), &problem)?;
        }
        self.emit_diverted(out)
    }

    fn save(&mut self, positions: &mut Positions) {
        let current = self.current.as_ref();
        match self.files.as_deref_mut() {
            Some(Files::Listed(listing)) => listing.save(positions, &self.retries, current),
            Some(Files::Followed(follower)) => follower.save(positions, &self.retries, current),
            None => {}
        }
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
        self.copies.release(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.retries.fail(id, failure);
    }
}
