//! Files that are read once, to their end. They are dealt to the tasks in stripes.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use squall_topology::{Positions, Result, TaskContext, fatal};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::fingerprint::{self, Fingerprint};
use super::pattern::Pattern;
use super::spout::{Opened, Settings};
use super::{MAX_FILES, file_and_offset, id_of};
use crate::Retries;
use crate::lanes::Lanes;
use crate::records::Document;

const STRIPE_BYTES: u64 = 1 << 20;

/// Ids rise through the files, in the order of their paths, so one position holds for them all.
pub struct Listing {
    files: Vec<Listed>,
    lanes: Lanes,
    /// Of all the files, one after the other.
    fingerprint: Fingerprint,
    /// The file at hand or next, and its next stripe.
    file: usize,
    stripe: u64,
    /// The id at which the last file was left.
    reached: u64,
    /// The file from which the last retry was read.
    revisited: Option<(u64, Document)>,
}

struct Listed {
    path: PathBuf,
    length: u64,
    /// That of its first stripe. It goes by the name, so that no other file can change it.
    lane: u64,
    /// A hash of the files before it and of its own name, in a glob.
    prelude: Option<u64>,
}

impl Listed {
    /// A hash of the listing, up to that length of this file.
    fn hash(&self, length: u64) -> io::Result<u64> {
        let (_, hash) = fingerprint::take(&File::open(&self.path)?, length)?;
        let both = [length.to_le_bytes(), hash.to_le_bytes()];
        Ok(self.prelude.map_or(hash, |prelude| xxh3_64_with_seed(both.as_flattened(), prelude)))
    }
}

impl Listing {
    pub fn open(pattern: &Pattern, context: &TaskContext) -> Result<Self> {
        let (files, fingerprint) = list(pattern)?;
        let mut verdicts = HashMap::from_iter([(fingerprint, true)]);
        let lanes = Lanes::open(context, |saved: Fingerprint| {
            let same = *verdicts.entry(saved).or_insert_with(|| {
                let (file, length) = file_and_offset(saved.0);
                files.get(file as usize).is_some_and(|it| it.hash(length).ok() == Some(saved.1))
            });
            if !same && context.plan().is_checkpointed() {
                return Err(fatal(format_args!(
                    "{} is not the input from which the job's state was made: submit the job with \
                     --fresh, or under another name",
                    pattern.name(&pattern.path)
                )));
            }
            Ok(same)
        })?;
        let file = lanes.start().map_or(files.len(), |start| file_and_offset(start).0 as usize);
        Ok(Self { files, lanes, fingerprint, file, stripe: 0, reached: 0, revisited: None })
    }

    /// Puts the task's next part in `current`. Returns false once there is none.
    pub fn advance(&mut self, current: &mut Option<Opened>, settings: &Settings) -> Result<bool> {
        while self.file < self.files.len() {
            let turned = self.turn(current, settings);
            let path = &self.files[self.file].path;
            if turned.map_err(|error| settings.pattern.unreadable(path, error))? {
                return Ok(true);
            }
            if let Some(left) = current.take() {
                self.reached = left.next_id();
            }
            (self.file, self.stripe) = (self.file + 1, 0);
        }
        Ok(false)
    }

    /// Returns whether the file at hand has another part for this task.
    fn turn(&mut self, current: &mut Option<Opened>, settings: &Settings) -> Result<bool> {
        let (listed, number) = (&self.files[self.file], self.file as u64);
        // Where a lane resumes in this file, unless it is past it or another task's.
        let offset_in_file = |id| match file_and_offset(id) {
            (file, offset) if file == number => Some(offset),
            (file, _) => (file < number).then_some(0),
        };
        while self.stripe * STRIPE_BYTES < listed.length {
            let (stripe, end) = (self.stripe, (self.stripe + 1) * STRIPE_BYTES);
            self.stripe += 1;
            let Some(resume) = self.lanes.resume_at(listed.lane + stripe).and_then(offset_in_file)
            else {
                continue;
            };
            if current.is_none() {
                let Some(mut document) = open(listed, settings)? else { break };
                if document.reader.can_seek() {
                    let earliest = self.lanes.start().and_then(offset_in_file);
                    document.reader.resume_at(earliest.unwrap_or(0))?;
                } else if stripe > 0 {
                    break;
                }
                let copied = !document.reader.can_seek();
                *current = Some(Opened::new(document, number, listed.path.clone(), copied));
            }
            let Some(Opened { document: Document { reader, .. }, .. }) = current else { break };
            if !reader.can_seek() {
                // What has to be decoded from its start goes whole to its first lane.
                self.stripe = listed.length.div_ceil(STRIPE_BYTES);
                reader.turn_to(resume..u64::MAX)?;
                return Ok(true);
            }
            if resume < end {
                reader.turn_to(resume.max(stripe * STRIPE_BYTES)..end)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The document of a message that has no copy, and its record.
    pub fn revisit(&mut self, id: u64, settings: &Settings) -> Result<(&Document, Vec<u8>)> {
        let (number, offset) = file_and_offset(id);
        let listed = &self.files[number as usize];
        let unreadable =
            |cause: &dyn std::fmt::Display| settings.pattern.unreadable(&listed.path, cause);
        let changed = || unreadable(&"it changed while it was being read");
        let (_, document) = match self.revisited.take().filter(|(file, _)| *file == number) {
            Some(same) => self.revisited.insert(same),
            None => {
                let document = open(listed, settings).map_err(|error| unreadable(&error))?;
                self.revisited.insert((number, document.ok_or_else(changed)?))
            }
        };
        document.reader.seek(offset);
        let record = match document.reader.next().map_err(|error| unreadable(&error))? {
            Some((_, Ok(text))) => text.as_bytes().to_vec(),
            _ => return Err(changed()),
        };
        Ok((document, record))
    }

    pub fn save(&self, positions: &mut Positions, retries: &Retries, current: Option<&Opened>) {
        let next = current.map_or(self.reached, Opened::next_id);
        self.lanes.save(positions, retries, next, self.fingerprint);
    }
}

fn open(listed: &Listed, settings: &Settings) -> Result<Option<Document>> {
    Document::open(Arc::new(File::open(&listed.path)?), &settings.reading, false)
}

fn list(pattern: &Pattern) -> Result<(Vec<Listed>, Fingerprint)> {
    let here = Path::new("");
    let unreadable = |cause: &dyn std::fmt::Display| match std::env::current_dir() {
        Ok(folder) if pattern.path.is_relative() => {
            pattern.unreadable(&pattern.path, format_args!("{cause:#}, from {folder:?}"))
        }
        _ => pattern.unreadable(&pattern.path, cause),
    };
    let found = pattern.find(here).map_err(|error| unreadable(&error))?;
    if found.is_empty() {
        return Err(unreadable(&pattern.absence(here)));
    }
    if found.len() as u64 > MAX_FILES {
        return Err(unreadable(&format_args!("it matches more than {MAX_FILES} files")));
    }
    let (is_glob, mut files, mut whole) = (pattern.glob(here).is_some(), Vec::new(), (0, 0));
    for (number, (path, metadata)) in (0..).zip(found) {
        let name = path.as_os_str().as_bytes();
        let lane = if is_glob { xxh3_64(name) >> 32 } else { 0 };
        let prelude = is_glob.then(|| xxh3_64_with_seed(name, whole.1));
        let listed = Listed { path, length: metadata.len(), lane, prelude };
        let hash =
            listed.hash(listed.length).map_err(|why| pattern.unreadable(&listed.path, why))?;
        whole = (id_of(number, listed.length), hash);
        files.push(listed);
    }
    Ok((files, whole))
}
