//! Walking trees that tenants have written, however deep or wide they are.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

/// The least that a file or directory counts for, so that a cap on bytes also caps inodes.
pub const MIN_ENTRY_BYTES: u64 = 16 << 10;

/// The disk that a tree takes. Counting stops once it has passed `limit`, and a tree too deep to
/// measure counts as past it.
pub fn measure(root: &Path, limit: u64) -> u64 {
    let (mut bytes, mut pending) = (0, vec![root.to_owned()]);
    while let Some(directory) = pending.pop() {
        let entries = match fs::read_dir(directory) {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::InvalidFilename => return u64::MAX,
            Err(_) => continue,
        };
        for entry in entries.flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            bytes += (metadata.blocks() * 512).max(MIN_ENTRY_BYTES);
            if bytes > limit {
                return bytes;
            }
            if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    bytes
}

/// Removes a file or a tree that nobody is writing to, if it exists.
///
/// `fs::remove_dir_all` recurses, so a deep enough tree would overflow the agent's stack, and it
/// stops at read-only directories. This moves deep directories up to the root instead.
pub fn remove(root: &Path) -> io::Result<()> {
    match fs::symlink_metadata(root) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if !metadata.is_dir() => return fs::remove_file(root),
        other => other?,
    };
    let open_up = |directory: &Path| fs::set_permissions(directory, Permissions::from_mode(0o700));
    open_up(root)?;
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if fs::remove_dir(&path).is_err() {
                open_up(&path)?;
                if directory != root {
                    path = root.join(unique_name());
                    fs::rename(entry.path(), &path)?;
                }
                pending.push(path);
            }
        }
        if directory != root {
            fs::remove_dir(directory)?;
        }
    }
    fs::remove_dir(root)
}

/// Copies what is in `from` into the directory `to`.
pub fn copy_into(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
            if kind.is_dir() {
                fs::create_dir(&copy)?;
                pending.push((entry.path(), copy));
            } else if kind.is_symlink() {
                symlink(fs::read_link(entry.path())?, copy)?;
            } else {
                fs::copy(entry.path(), copy)?;
            }
        }
    }
    Ok(())
}

pub fn unique_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_is_over_every_limit_and_can_be_removed() {
        let parent = tempfile::tempdir().unwrap();
        let (root, outer) = (parent.path().join("root"), parent.path().join("outer"));
        fs::create_dir(&root).unwrap();
        for _ in 0..500 {
            fs::create_dir(&outer).unwrap();
            fs::rename(&root, outer.join("0123456789")).unwrap();
            fs::rename(&outer, &root).unwrap();
        }
        assert_eq!(measure(&root, 1 << 40), u64::MAX);
        remove(&root).unwrap();
        assert!(!root.exists());
    }

    #[test]
    fn removal_passes_read_only_directories_and_follows_no_link() {
        let parent = tempfile::tempdir().unwrap();
        let (root, kept) = (parent.path().join("root"), parent.path().join("kept"));
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::create_dir(&kept).unwrap();
        fs::write(kept.join("file"), "x").unwrap();
        symlink(&kept, root.join("a/b/link")).unwrap();
        assert_eq!(measure(&root, u64::MAX), 3 * MIN_ENTRY_BYTES);
        fs::set_permissions(root.join("a/b"), Permissions::from_mode(0o500)).unwrap();
        remove(&root).unwrap();
        assert!(!root.exists() && kept.join("file").exists());
    }
}
