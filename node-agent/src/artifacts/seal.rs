//! Tells whether a cached artifact is still what was fetched.
//!
//! A program is named by its hash. A tree has the hash of all that is in it in a file beside it.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blake3::{Hash, Hasher};

use super::Artifact;

pub const EXTENSION: &str = "seal";

pub fn path_of(tree: &Path) -> PathBuf {
    tree.with_added_extension(EXTENSION)
}

/// Seals the tree that is about to be moved to `destination`.
pub fn write(tree: &Path, destination: &Path) -> io::Result<()> {
    fs::write(path_of(destination), contents(tree)?.as_bytes())
}

pub fn is_intact(artifact: Artifact, path: &Path) -> bool {
    let check = || match artifact {
        Artifact::Program(hash) => {
            let is_runnable = fs::metadata(path)?.mode() & 0o111 == 0o111;
            Ok(is_runnable && Hasher::new().update_reader(File::open(path)?)?.finalize() == hash.0)
        }
        Artifact::Files(_) => io::Result::Ok(contents(path)? == fs::read(path_of(path))?[..]),
    };
    check().unwrap_or(false)
}

/// Changes whenever anything in the artifact is written to, and costs no reading.
pub fn stamp(path: &Path) -> io::Result<Hash> {
    digest(path, |_, metadata, hasher| {
        for number in [metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()] {
            hasher.update(&number.to_le_bytes());
        }
        Ok(())
    })
}

fn contents(tree: &Path) -> io::Result<Hash> {
    digest(tree, |path, metadata, hasher| {
        if metadata.is_file() {
            hasher.update_reader(File::open(path)?)?;
        } else if metadata.is_symlink() {
            hasher.update(fs::read_link(path)?.as_os_str().as_bytes());
        }
        Ok(())
    })
}

fn digest(
    root: &Path,
    add: impl Fn(&Path, &fs::Metadata, &mut Hasher) -> io::Result<()>,
) -> io::Result<Hash> {
    let (mut hasher, mut pending) = (Hasher::new(), vec![PathBuf::new()]);
    while let Some(name) = pending.pop() {
        let path: PathBuf = root.iter().chain(&name).collect();
        let metadata = fs::symlink_metadata(&path)?;
        let length = if metadata.is_dir() { 0 } else { metadata.len() };
        hasher.update(name.as_os_str().as_bytes()).update(&[0]);
        hasher.update(&metadata.mode().to_le_bytes()).update(&length.to_le_bytes());
        add(&path, &metadata, &mut hasher)?;
        if metadata.is_dir() {
            let first = pending.len();
            for entry in fs::read_dir(&path)? {
                pending.push(name.join(entry?.file_name()));
            }
            pending[first..].sort();
        }
    }
    Ok(hasher.finalize())
}
