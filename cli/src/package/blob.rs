//! Files to upload, and their hashes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use squall_protocol::BlobHash;
use tempfile::{NamedTempFile, TempPath};

#[derive(Debug)]
pub struct Blob {
    pub hash: BlobHash,
    /// Readable for as long as this value lives.
    pub file: PathBuf,
    _temporary: Option<TempPath>,
}

impl Blob {
    pub(super) fn of_file(file: PathBuf) -> Result<Self> {
        let hash = File::open(&file)
            .and_then(|opened| Ok(blake3::Hasher::new().update_reader(opened)?.finalize()))
            .with_context(|| format!("cannot read {file:?}"))?;
        Ok(Self { hash: BlobHash(hash.into()), file, _temporary: None })
    }

    pub(super) fn of_temporary(file: TempPath) -> Result<Self> {
        let blob = Self::of_file(file.to_path_buf())?;
        Ok(Self { _temporary: Some(file), ..blob })
    }

    /// Hashing the `squall` binary would be much of a submit's time, so the hash is kept in the
    /// user's cache directory if `remember` is set.
    pub(super) fn of_this_program(remember: bool) -> Result<Self> {
        let file = std::env::current_exe().context("cannot find the squall executable")?;
        match dirs::cache_dir() {
            Some(cache) if remember => Self::remembered(file, &cache.join("squall")),
            _ => Self::of_file(file),
        }
    }

    fn remembered(file: PathBuf, cache: &Path) -> Result<Self> {
        let about = file.metadata().with_context(|| format!("cannot read {file:?}"))?;
        // The change time moves with every write, and cannot be set back.
        let stamp = format!(
            "v1 {} {} {} {}.{} ",
            about.dev(),
            about.ino(),
            about.len(),
            about.ctime(),
            about.ctime_nsec()
        );
        let note = cache.join("program-hash");
        let known = fs::read_to_string(&note)
            .ok()
            .and_then(|text| blake3::Hash::from_hex(text.strip_prefix(&stamp)?).ok());
        if let Some(hash) = known {
            return Ok(Self { hash: BlobHash(hash.into()), file, _temporary: None });
        }
        let blob = Self::of_file(file)?;
        let store = || -> io::Result<()> {
            fs::create_dir_all(cache)?;
            let mut draft = NamedTempFile::new_in(cache)?;
            write!(draft, "{stamp}{}", blob.hash)?;
            draft.persist(&note)?;
            Ok(())
        };
        // With a read-only home, the next submit only takes a little longer.
        store().ok();
        Ok(blob)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_hash_follows_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("program");
        for contents in ["one", "another"] {
            fs::write(&file, contents).unwrap();
            for _ in 0..2 {
                let blob = Blob::remembered(file.clone(), &folder.path().join("cache")).unwrap();
                assert_eq!(blob.hash.0, *blake3::hash(contents.as_bytes()).as_bytes());
            }
        }
    }
}
