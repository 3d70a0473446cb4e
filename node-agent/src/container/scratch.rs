//! The directory that holds all that one launch writes.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::data::DataDir;
use crate::files;

pub struct Scratch {
    name: String,
    root: PathBuf,
}

impl Scratch {
    pub fn new(data: &DataDir, name: &str) -> Self {
        Self { name: name.to_owned(), root: data.scratch().join(name) }
    }

    pub fn create(&self, owner: Option<u32>) -> io::Result<()> {
        fs::create_dir(&self.root)?;
        [self.work(), self.tmp()].iter().try_for_each(|directory| {
            fs::create_dir(directory)?;
            chown(directory, owner, owner)
        })
    }

    pub fn remove(&self) -> io::Result<()> {
        files::remove(&self.root)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn overlay(&self) -> PathBuf {
        self.root.join("overlay")
    }

    pub fn context(&self) -> PathBuf {
        self.root.join("context")
    }
}
