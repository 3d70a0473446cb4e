//! Unpacks a topology's JAR or zip file.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use squall_protocol::limits::MAX_FOLDER_FILES;
use squall_protocol::units::format_size;
use zip::ZipArchive;

/// Returns the job's folder: the archive's `resources`, or all of it if it has none.
pub fn unpack(archive: impl Read + Seek, into: &Path, max_bytes: u64) -> Result<PathBuf> {
    let mut archive = ZipArchive::new(archive).context("it is not a JAR or zip file")?;
    ensure!(archive.len() <= MAX_FOLDER_FILES, "it holds more than {MAX_FOLDER_FILES} files");
    let mut room = max_bytes;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let inside = entry.enclosed_name().with_context(|| format!("{name:?} leads out of it"))?;
        ensure!(!entry.is_symlink(), "{name:?} is a link: put the file itself in the archive");
        let path = into.join(inside);
        let is_program = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
        let mut write = || {
            if entry.is_dir() {
                return fs::create_dir_all(&path).map(|()| 0);
            }
            fs::create_dir_all(path.parent().unwrap_or(into))?;
            let mode = if is_program { 0o755 } else { 0o644 };
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(mode).open(&path)?;
            // The size that an entry claims may be false.
            io::copy(&mut entry.by_ref().take(room + 1), &mut file)
        };
        let bytes = write().with_context(|| format!("cannot extract {name:?}"))?;
        ensure!(bytes <= room, "it holds more than {}", format_size(max_bytes));
        room -= bytes;
    }
    let resources = into.join("resources");
    Ok(if resources.is_dir() { &resources } else { into }.canonicalize()?)
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};
    use std::os::unix::fs::PermissionsExt;

    use zip::write::SimpleFileOptions;
    use zip::{CompressionMethod, ZipWriter};

    use super::*;

    fn zip_of(names: &[&str]) -> Vec<u8> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for name in names {
            if *name == "link" {
                zip.add_symlink(name, "elsewhere", options).unwrap();
            } else {
                zip.start_file(name, options.unix_permissions(0o750)).unwrap();
                zip.write_all(b"contents").unwrap();
            }
        }
        zip.finish().unwrap().into_inner()
    }

    #[test]
    fn the_jobs_folder_is_resources_or_else_the_whole_archive() {
        for names in [["META-INF/MANIFEST.MF", "resources/lib/run"], ["other", "lib/run"]] {
            let into = tempfile::tempdir().unwrap();
            let folder = unpack(Cursor::new(zip_of(&names)), into.path(), 16).unwrap();
            let program = folder.join("lib/run");
            assert_eq!(fs::read(&program).unwrap(), b"contents");
            assert_ne!(program.metadata().unwrap().permissions().mode() & 0o100, 0);
        }
    }

    #[test]
    fn a_malformed_archive_is_refused_with_the_cause() {
        let mut damaged = zip_of(&["a"]);
        let contents = damaged.windows(8).position(|bytes| bytes == b"contents").unwrap();
        damaged[contents] ^= 1;
        let cases = [
            (b"plain text".to_vec(), "not a JAR or zip"),
            (zip_of(&["a"])[..60].to_vec(), "not a JAR or zip"),
            (damaged, "cannot extract \"a\""),
            (zip_of(&["../a"]), "leads out"),
            (zip_of(&["link"]), "is a link"),
            (zip_of(&["a", "b", "c"]), "holds more than 16B"),
        ];
        for (bytes, expected) in cases {
            let outer = tempfile::tempdir().unwrap();
            let error = unpack(Cursor::new(bytes), &outer.path().join("in"), 16).unwrap_err();
            assert!(error.to_string().contains(expected), "{error:#}");
            assert!(!outer.path().join("a").exists());
        }
    }
}
