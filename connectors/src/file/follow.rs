//! Files that are read as they grow. Each is known by its inode, so a rename does not lose it.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use squall_topology::{Gauge, Positions, Result, SpoutOutput, TaskContext};
use xxhash_rust::xxh3::xxh3_64;

use super::copies::Copies;
use super::fingerprint::{self, Fingerprint, Pinned};
use super::spout::{Opened, Settings};
use super::{MAX_FILES, file_and_offset};
use crate::Retries;
use crate::records::Document;

pub const KEY_PREFIX: &str = "file ";
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a file that has been rotated away must stay as it is, for its writer to have let go.
const QUIET: Duration = Duration::from_secs(60);
const MAX_FOLLOWED: usize = 1_000;

/// A file's position.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Saved {
    offset: u64,
    fingerprint: Fingerprint,
    /// It had been rotated away and read to its end, so nothing is amiss if it is gone.
    spent: bool,
}

pub struct Follower {
    context: TaskContext,
    /// In the order in which they were written.
    files: Vec<Followed>,
    /// The positions that no file has claimed yet, by inode.
    saved: HashMap<u64, Saved>,
    /// Inodes whose positions are to be removed.
    retired: Vec<u64>,
    /// The files still to be read in this round, and the one at hand.
    round: VecDeque<usize>,
    at_hand: usize,
    next_look: Option<Instant>,
    lag: Gauge,
}

struct Followed {
    file: Arc<File>,
    path: PathBuf,
    inode: u64,
    number: u64,
    /// `None` before it has a record, and while it is at hand.
    opened: Option<Opened>,
    resume_at: u64,
    /// As of the last look.
    fingerprint: Fingerprint,
    modified: (i64, i64),
    /// Since when it has neither matched nor changed.
    quiet_since: Option<Instant>,
    /// It has had its last round.
    ended: bool,
}

impl Follower {
    pub fn open(context: &TaskContext) -> Result<Self> {
        let mut saved = HashMap::default();
        for key in context.position_keys() {
            let inode = key.strip_prefix(KEY_PREFIX).and_then(|inode| inode.parse().ok());
            if let Some(inode) = inode.filter(|&inode| is_own(context, inode)) {
                saved.extend(context.position(&key)?.map(|position: Saved| (inode, position)));
            }
        }
        let (files, retired, round, at_hand, next_look) = Default::default();
        let (context, lag) = (context.clone(), context.gauge("lag"));
        Ok(Self { context, files, saved, retired, round, at_hand, next_look, lag })
    }

    /// Puts a file that may have more in `current`, or says how long to wait.
    pub fn advance(
        &mut self,
        current: &mut Option<Opened>,
        settings: &Settings,
        copies: &Copies,
        out: &mut SpoutOutput,
    ) -> Result<Option<Duration>> {
        if let Some(opened) = current.take() {
            self.files[self.at_hand].opened = Some(opened);
        }
        let (pattern, now) = (&settings.pattern, out.now());
        loop {
            while let Some(index) = self.round.pop_front() {
                let file = &mut self.files[index];
                *current =
                    file.turn(settings).map_err(|why| pattern.unreadable(&file.path, why))?;
                if current.is_some() {
                    self.at_hand = index;
                    return Ok(None);
                }
            }
            if let Some(due) = self.next_look.filter(|&due| due > now) {
                return Ok(Some(due - now));
            }
            self.next_look = Some(now + LOOK_INTERVAL);
            self.look(settings, copies, out)
                .map_err(|why| pattern.unreadable(&pattern.path, why))?;
        }
    }

    /// Finds what has come, gone and changed, and begins a round.
    fn look(&mut self, settings: &Settings, copies: &Copies, out: &mut SpoutOutput) -> Result<()> {
        let (pattern, here) = (&settings.pattern, Path::new(""));
        let mut found = pattern.find(here)?;
        ensure!(found.len() <= MAX_FOLLOWED, "at most {MAX_FOLLOWED} files can be followed");
        let mut devices = HashMap::default();
        for (_, metadata) in &found {
            if devices.insert(metadata.ino(), metadata.dev()).is_some_and(|it| it != metadata.dev())
            {
                bail!("it matches files on several file systems: give each a spout");
            }
        }
        if found.is_empty() {
            let (name, why) = (pattern.name(&pattern.path), pattern.absence(here));
            self.context.set_trouble(format_args!("waiting for {name}: {why}"));
        } else {
            self.context.clear_trouble();
        }

        let is_over = |file: &mut Followed| file.ended && !copies.has_any_of(file.number);
        self.retired.extend(self.files.extract_if(.., is_over).map(|file| file.inode));
        found.extend(self.find_rotated(&pattern.path, &found));
        found.sort_by_key(|(_, metadata)| modified(metadata));
        let mut known: BTreeSet<_> = self.files.iter().map(|file| file.inode).collect();
        for (path, metadata) in found {
            let inode = metadata.ino();
            let is_new = is_own(&self.context, inode) && known.insert(inode);
            if is_new && !self.adopt(path, inode, devices.contains_key(&inode), copies)? {
                // A rotation is under way, and the next look sees its outcome.
                return Ok(());
            }
        }
        for (inode, Saved { offset, spent, .. }) in std::mem::take(&mut self.saved) {
            self.retired.push(inode);
            if spent {
                continue;
            }
            let name = pattern.name(&pattern.path);
            let cause = format!("a file of {name} was removed or emptied while the job was down");
            out.report(cause, Some(format!("whatever followed its byte {offset} was not read")));
        }

        for index in 0..self.files.len() {
            let matches = devices.contains_key(&self.files[index].inode);
            if !self.files[index].refresh(matches, out.now())? {
                // The old messages keep their ids.
                let number = self.free_number(self.files[index].number + 1, copies);
                let file = &mut self.files[index];
                (file.number, file.opened, file.resume_at) = (number, None, 0);
            }
        }
        self.lag.set(self.files.iter().map(Followed::unread_bytes).sum::<u64>() as f64);
        self.round = (0..self.files.len()).collect();
        Ok(())
    }

    /// Files that have a position but no longer match, among those beside the ones that do.
    fn find_rotated(&self, glob: &Path, found: &[(PathBuf, Metadata)]) -> Vec<(PathBuf, Metadata)> {
        if self.saved.is_empty() {
            return Vec::new();
        }
        let paths = found.iter().map(|(path, _)| path.as_path()).chain([glob]);
        let folders: BTreeSet<_> = paths.filter_map(Path::parent).collect();
        let entries = folders.into_iter().filter_map(|it| Path::new(".").join(it).read_dir().ok());
        let files =
            entries.flatten().flatten().filter_map(|it| Some((it.path(), it.metadata().ok()?)));
        files.filter(|(_, it)| it.is_file() && self.saved.contains_key(&it.ino())).collect()
    }

    /// Returns false if the file has been renamed since it was found.
    fn adopt(&mut self, path: PathBuf, inode: u64, matches: bool, copies: &Copies) -> Result<bool> {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened?,
        };
        if file.metadata()?.ino() != inode {
            return Ok(false);
        }
        let (resume_at, fingerprint) = match self.saved.get(&inode) {
            Some(&Saved { offset, fingerprint, .. })
                if fingerprint::take(&file, fingerprint.0)? == fingerprint =>
            {
                self.saved.remove(&inode);
                (offset, fingerprint)
            }
            // Another file has been given the inode.
            _ if !matches => return Ok(true),
            _ => (0, fingerprint::take(&file, 0)?),
        };
        self.files.push(Followed {
            file: Arc::new(file),
            path,
            inode,
            number: self.free_number(spread(inode), copies),
            opened: None,
            resume_at,
            fingerprint,
            modified: (0, 0),
            quiet_since: None,
            ended: false,
        });
        Ok(true)
    }

    fn free_number(&self, from: u64, copies: &Copies) -> u64 {
        let is_free = |&number: &u64| {
            self.files.iter().all(|file| file.number != number) && !copies.has_any_of(number)
        };
        (from..).map(|number| number % MAX_FILES).find(is_free).expect("far fewer are in use")
    }

    pub fn save(&mut self, positions: &mut Positions, retries: &Retries, current: Option<&Opened>) {
        let mut oldest = HashMap::default();
        for id in positions.unacked().iter().copied().chain(retries.waiting()) {
            let (number, offset) = file_and_offset(id);
            oldest.entry(number).and_modify(|it: &mut u64| *it = offset.min(*it)).or_insert(offset);
        }
        // A checkpoint saves twice, and may not commit, so each removal is repeated for a while.
        self.retired.drain(..self.retired.len().saturating_sub(MAX_FOLLOWED));
        self.retired.iter().for_each(|inode| positions.remove(format!("{KEY_PREFIX}{inode}")));
        for (index, file) in self.files.iter().enumerate() {
            let opened = current.filter(|_| index == self.at_hand).or(file.opened.as_ref());
            let next = opened.map_or(0, |it| it.document.reader.offset()).max(file.resume_at);
            let offset = oldest.get(&file.number).copied().unwrap_or(next);
            let spent = file.quiet_since.is_some() && offset >= file.fingerprint.0;
            let saved = Saved { offset, fingerprint: file.fingerprint, spent };
            positions.set(format!("{KEY_PREFIX}{}", file.inode), saved);
        }
    }
}

impl Followed {
    /// Returns whether it is still the same file, or one that has only grown.
    fn refresh(&mut self, matches: bool, now: Instant) -> io::Result<bool> {
        let metadata = self.file.metadata()?;
        let changed = (metadata.len(), modified(&metadata)) != (self.fingerprint.0, self.modified);
        self.quiet_since = (!matches && !changed).then(|| self.quiet_since.unwrap_or(now));
        self.ended |= self.quiet_since.is_some_and(|since| now - since >= QUIET);
        if !changed {
            return Ok(true);
        }
        // In this order, so that a change between the two is not missed.
        let latest = fingerprint::take(&self.file, metadata.len())?;
        let same = metadata.len() >= self.fingerprint.0
            && fingerprint::take(&self.file, self.fingerprint.0)? == self.fingerprint;
        (self.fingerprint, self.modified) = (latest, modified(&metadata));
        Ok(same)
    }

    /// Gives its reader, turned to what the last look found.
    fn turn(&mut self, settings: &Settings) -> Result<Option<Opened>> {
        if self.opened.is_none() {
            let content = Arc::new(Pinned::new(Arc::clone(&self.file), self.fingerprint.0)?);
            let document = Document::open(content, &settings.reading, !self.ended)?;
            self.opened = document.map(|it| Opened::new(it, self.number, self.path.clone(), true));
        }
        let Some(mut opened) = self.opened.take() else { return Ok(None) };
        let reader = &mut opened.document.reader;
        if self.ended {
            reader.stop_growing();
        }
        reader.resume_at(self.resume_at)?;
        reader.turn_to(0..if reader.can_seek() { self.fingerprint.0 } else { u64::MAX })?;
        Ok(Some(opened))
    }

    fn unread_bytes(&self) -> u64 {
        match self.opened.as_ref().map(|opened| &opened.document.reader) {
            Some(reader) if !reader.can_seek() => 0,
            reader => {
                self.fingerprint.0.saturating_sub(reader.map_or(self.resume_at, |it| it.offset()))
            }
        }
    }
}

fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

fn spread(inode: u64) -> u64 {
    xxh3_64(&inode.to_le_bytes()) >> 32
}

fn is_own(context: &TaskContext, inode: u64) -> bool {
    spread(inode) as usize % context.parallelism() == context.index()
}
