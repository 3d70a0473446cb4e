//! Unpacks a tenant's archive, which may have been made to do harm.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use squall_protocol::units::format_size;
use tar::{Archive, Entry, EntryType};

use crate::files::MIN_ENTRY_BYTES;

/// What may come between two files' contents. `tar` reads long names into memory whole.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// Unpacks a zstd-compressed tar into a new directory.
///
/// Nothing is written through a link: every parent is a directory made here, and every file is new.
pub fn unpack(archive: impl Read, root: &Path, owner: Option<u32>, max_bytes: u64) -> Result<()> {
    let mut tree = Tree { root, owner, max_bytes, bytes: 0, directories: BTreeSet::new() };
    tree.add_directory(Path::new(""))?;
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let inner = zstd::Decoder::new(archive)?;
    for entry in Archive::new(Metered { inner, allowance: &allowance }).entries()? {
        let mut entry = entry.context("the archive is damaged")?;
        let name = entry.path()?.into_owned();
        allowance.set(entry.size());
        tree.add(&name, &mut entry).with_context(|| format!("cannot unpack {name:?}"))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

struct Tree<'a> {
    root: &'a Path,
    owner: Option<u32>,
    max_bytes: u64,
    bytes: u64,
    directories: BTreeSet<PathBuf>,
}

impl Tree<'_> {
    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let name = confine(name)?;
        let path = self.root.join(&name);
        match entry.header().entry_type() {
            EntryType::Directory => return self.add_directory(&name),
            EntryType::Regular => {
                self.make_way(&name, entry.size())?;
                let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
                ensure!(io::copy(entry, &mut file)? == entry.size(), "the archive is cut short");
                let executable = entry.header().mode()? & 0o100 != 0;
                let mode = if executable { 0o755 } else { 0o644 };
                file.set_permissions(Permissions::from_mode(mode))?;
            }
            // Only the container follows it, and only to what it could reach anyway.
            EntryType::Symlink => {
                self.make_way(&name, 0)?;
                symlink(entry.link_name()?.context("the link has no target")?, &path)?;
            }
            EntryType::Link => {
                let target = confine(&entry.link_name()?.context("the link has no target")?)?;
                let is_ours = target.parent().is_some_and(|it| self.directories.contains(it));
                let target = self.root.join(target);
                let original = is_ours.then(|| fs::symlink_metadata(&target).ok()).flatten();
                let original = original.filter(|original| original.is_file());
                let original = original.context("a hard link must name a file of the archive")?;
                // In full, since a container without isolation gets copies.
                self.make_way(&name, original.len())?;
                fs::hard_link(target, &path)?;
            }
            other => bail!("it is of type {other:?}: use only files, directories and links"),
        }
        Ok(lchown(path, self.owner, self.owner)?)
    }

    fn make_way(&mut self, name: &Path, bytes: u64) -> Result<()> {
        self.add_directory(name.parent().context("it has no name")?)?;
        self.charge(bytes)
    }

    fn add_directory(&mut self, name: &Path) -> Result<()> {
        let missing = name.ancestors().take_while(|it| !self.directories.contains(*it));
        for directory in missing.collect::<Vec<_>>().into_iter().rev() {
            self.charge(0)?;
            let path = self.root.join(directory);
            fs::create_dir(&path).with_context(|| format!("cannot make {directory:?}"))?;
            lchown(&path, self.owner, self.owner)?;
            self.directories.insert(directory.to_owned());
        }
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes.max(MIN_ENTRY_BYTES));
        ensure!(
            self.bytes <= self.max_bytes,
            "the job's files take more than this node's limit of {} (each counts as at least {})",
            format_size(self.max_bytes),
            format_size(MIN_ENTRY_BYTES)
        );
        Ok(())
    }
}

fn confine(name: &Path) -> Result<PathBuf> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| match part {
            Component::Normal(part) => Ok(part),
            _ => bail!("{name:?} leads outside the job's directory"),
        })
        .collect()
}

/// Fails when asked for more than its allowance.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}
