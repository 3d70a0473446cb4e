//! Where a sink's files are staged, and then published by a rename.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use xxhash_rust::xxh3::xxh3_64;

const MARK_PREFIX: &str = "mark-";

pub struct Folder {
    public: PathBuf,
    staging: PathBuf,
    /// The name of an empty file in staging. A staged file that is missing has been published if
    /// its mark is there, and is on some other disk if not.
    pub mark: String,
}

impl Folder {
    /// Each `owner` has a staging folder of its own.
    pub fn open(public: &Path, owner: &str) -> io::Result<Self> {
        let staging = public.join(format!(".squall-{:016x}", xxh3_64(owner.as_bytes())));
        fs::create_dir_all(&staging)?;
        let mut folder = Self { public: public.to_owned(), staging, mark: String::new() };
        folder.mark = match folder.names()?.into_iter().find(|it| it.starts_with(MARK_PREFIX)) {
            Some(mark) => mark,
            None => {
                let mark = format!("{MARK_PREFIX}{:016x}", rand::random::<u64>());
                folder.create(&mark)?;
                sync(public)?;
                mark
            }
        };
        Ok(folder)
    }

    /// `TIME-TASK-RANDOM.EXTENSION`, so that names sort by age and never come again.
    pub fn new_name(task: usize, extension: &str) -> String {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        format!("{time}-{task}-{:08x}.{extension}", rand::random::<u32>())
    }

    /// The staged files, each with the task that made it.
    pub fn staged(&self) -> io::Result<Vec<(String, usize)>> {
        let names = self.names()?.into_iter().filter(|name| !name.starts_with(MARK_PREFIX));
        Ok(names
            .filter_map(|name| Some((name.clone(), name.split('-').nth(1)?.parse().ok()?)))
            .collect())
    }

    pub fn has(&self, name: &str) -> io::Result<bool> {
        self.staging.join(name).try_exists()
    }

    pub fn create(&self, name: &str) -> io::Result<File> {
        let file = File::create_new(self.staging.join(name))?;
        sync(&self.staging).map(|()| file)
    }

    pub fn sync(&self, name: &str) -> io::Result<()> {
        sync(&self.staging.join(name))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.staging.join(name))).map(drop)
    }

    /// Publishes that much of a staged file, unless that has been done. If it is not known to be
    /// `whole`, it is copied, since a process that is thought dead may still be appending to it.
    /// Returns whether there was anything to do.
    pub fn publish(&self, name: &str, length: u64, whole: bool) -> io::Result<bool> {
        let (staged, gzip) = (self.staging.join(name), name.ends_with(".gz"));
        let mut ready = staged.clone();
        if gzip || !whole {
            ready = self.staging.join(format!("{name}.ready"));
            if let Some(file) = unless_missing(File::open(&staged))? {
                let copy = format!("{name}.{:08x}", rand::random::<u32>());
                if let Err(error) = self.copy(file, length, &copy, gzip) {
                    return self.remove(&copy).and(Err(error));
                }
                fs::rename(self.staging.join(copy), &ready)?;
                sync(&self.staging)?;
                self.remove(name)?;
            }
        }
        let moved = unless_missing(fs::rename(ready, self.public.join(name)))?;
        sync(&self.public).and(sync(&self.staging)).map(|()| moved.is_some())
    }

    fn copy(&self, from: File, length: u64, name: &str, gzip: bool) -> io::Result<()> {
        let (mut from, mut to) = (from.take(length), self.create(name)?);
        if gzip {
            let mut encoder = GzEncoder::new(&to, Compression::default());
            io::copy(&mut from, &mut encoder).and(encoder.finish())?;
        } else {
            io::copy(&mut from, &mut to)?;
        }
        if from.limit() > 0 {
            return Err(io::Error::other("a staged file is shorter than what was committed"));
        }
        to.sync_data()
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.staging)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
