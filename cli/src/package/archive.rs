//! Packs a manifest's folder. Equal contents give equal bytes, so they are uploaded once.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use squall_protocol::limits::{MAX_FOLDER_BYTES, MAX_FOLDER_FILES};
use squall_protocol::units::format_size;
use tempfile::NamedTempFile;

use super::Blob;

const IGNORE_FILE: &str = ".squallignore";

pub(super) fn pack(folder: &Path) -> Result<Blob> {
    // Listed first, since the archive itself may be made beneath the folder.
    let paths = list(folder)?;
    let archive = NamedTempFile::new().context("cannot create a temporary file")?;
    let mut builder = tar::Builder::new(zstd::Encoder::new(archive.as_file(), 1)?);
    builder.mode(tar::HeaderMode::Deterministic);
    builder.follow_symlinks(false);
    builder.sparse(false);
    for path in &paths {
        builder
            .append_path_with_name(path, path.strip_prefix(folder)?)
            .with_context(|| format!("cannot pack {path:?}"))?;
    }
    builder.into_inner()?.finish()?;
    Blob::of_temporary(archive.into_temp_path())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkBuilder::new(folder)
        .standard_filters(false)
        .add_custom_ignore_filename(IGNORE_FILE)
        .filter_entry(|entry| entry.file_name() != ".git")
        .sort_by_file_name(Ord::cmp)
        .build();
    let (mut paths, mut bytes) = (Vec::new(), 0);
    for entry in walk {
        let entry = entry.with_context(|| format!("cannot pack the job's folder {folder:?}"))?;
        if let Some(error) = entry.error() {
            anyhow::bail!("cannot follow {IGNORE_FILE}: {error}");
        }
        let about = entry.metadata()?;
        // Sockets and pipes mean nothing on another host.
        if entry.depth() == 0 || !(about.is_file() || about.is_dir() || about.is_symlink()) {
            continue;
        }
        let path = entry.into_path();
        if about.is_symlink() && path.read_link()?.is_relative() {
            let target = path.parent().unwrap_or(folder).join(path.read_link()?);
            ensure!(
                target
                    .parent()
                    .and_then(|p| p.canonicalize().ok())
                    .is_none_or(|p| p.starts_with(folder)),
                "{path:?} links to a file outside the job's folder, which would not be uploaded: \
                 copy the file in, or list the link in {IGNORE_FILE}"
            );
        }
        bytes += about.len();
        paths.push(path);
        ensure!(
            paths.len() <= MAX_FOLDER_FILES && bytes <= MAX_FOLDER_BYTES,
            "the job's folder {folder:?} holds more than {MAX_FOLDER_FILES} files or {}: give the \
             manifest a folder of its own, or list what it does not need in {IGNORE_FILE}",
            format_size(MAX_FOLDER_BYTES)
        );
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::SystemTime;

    use super::*;

    fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    #[test]
    fn equal_contents_pack_alike_whenever_they_were_written() {
        let first = folder_with(&[("a", "1"), ("lib/b", "2")]);
        let second = folder_with(&[("lib/b", "2"), ("a", "1")]);
        File::open(second.path().join("a")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(pack(first.path()).unwrap().hash, pack(second.path()).unwrap().hash);
    }

    #[test]
    fn git_and_ignored_files_stay_behind() {
        let folder = folder_with(&[
            (".squallignore", "\u{feff}*.log\r\ndata/\r\n"),
            (".gitignore", "kept"),
            (".git/HEAD", ""),
            ("data/big", ""),
            ("kept", ""),
            ("old.log", ""),
        ]);
        let blob = pack(folder.path()).unwrap();
        let unpacked = zstd::Decoder::new(File::open(&blob.file).unwrap()).unwrap();
        let names: Vec<_> = (tar::Archive::new(unpacked).entries().unwrap())
            .map(|entry| entry.unwrap().path().unwrap().display().to_string())
            .collect();
        assert_eq!(names, [".gitignore", ".squallignore", "kept"]);
    }

    #[test]
    fn a_link_out_of_the_folder_is_refused() {
        let outer = folder_with(&[("data", ""), ("job/a", "")]);
        let folder = outer.path().canonicalize().unwrap().join("job");
        std::os::unix::fs::symlink("a", folder.join("inner")).unwrap();
        pack(&folder).unwrap();
        std::os::unix::fs::symlink("../data", folder.join("outer")).unwrap();
        assert!(pack(&folder).unwrap_err().to_string().contains("outside the job's folder"));
    }
}
