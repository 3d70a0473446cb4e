//! The files that a path names.

use std::fmt::Display;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail};
use squall_topology::{Error, Result, fatal};

/// A file's path, or a glob.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub path: PathBuf,
    /// How messages name the files, if their paths must not be shown.
    pub label: Option<String>,
}

impl Pattern {
    /// `None` if it names one file. A file of that very name goes before a glob.
    pub fn glob(&self, folder: &Path) -> Option<&str> {
        let text = self.path.to_str()?;
        (text.contains(['*', '?', '[']) && !folder.join(text).exists()).then_some(text)
    }

    /// The regular files that it names from `folder`, in the order of their paths. None is no error.
    pub fn find(&self, folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
        let Some(glob) = self.glob(folder) else {
            let path = folder.join(&self.path);
            // Looked at first, since opening a pipe would block.
            return match path.metadata() {
                Ok(metadata) if metadata.is_file() => Ok(vec![(path, metadata)]),
                Ok(metadata) if metadata.is_dir() => bail!("it is a folder: add /* for its files"),
                Ok(_) => bail!("it is not a regular file"),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                Err(error) => Err(error.into()),
            };
        };
        let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(glob);
        let matches = glob::glob(&whole.to_string_lossy());
        let mut found = Vec::new();
        for path in matches.map_err(|error| error.msg).map_err(Error::msg).context("not a glob")? {
            let path = path.map_err(std::io::Error::from)?;
            match path.metadata() {
                Ok(metadata) if metadata.is_file() && !is_hidden(&path, &whole) => {
                    found.push((path, metadata));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        found.sort_by(|one, other| one.0.cmp(&other.0));
        found.dedup_by(|one, other| one.0 == other.0);
        Ok(found)
    }

    /// Why [`Self::find`] found nothing.
    pub fn absence(&self, folder: &Path) -> String {
        let is_glob = self.glob(folder).is_some();
        let why = if is_glob { "no file matches it" } else { "No such file or directory" };
        match self.path.starts_with("/tmp") {
            true => format!("{why} (an isolated container has a /tmp of its own)"),
            false => why.to_owned(),
        }
    }

    pub fn name(&self, file: &Path) -> String {
        self.label.clone().unwrap_or_else(|| format!("{file:?}"))
    }

    #[cold]
    pub fn unreadable(&self, file: &Path, cause: impl Display) -> Error {
        fatal(format_args!("cannot read {}: {cause:#}", self.name(file)))
    }
}

/// As in a shell, only a dot in the glob matches one that starts a name.
fn is_hidden(path: &Path, glob: &Path) -> bool {
    fn dotted(path: &Path) -> impl Iterator<Item = &str> {
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        names.filter_map(|name| name.as_os_str().to_str()).filter(|name| name.starts_with('.'))
    }
    let is_asked_for =
        |name| dotted(glob).any(|part| glob::Pattern::new(part).is_ok_and(|it| it.matches(name)));
    !dotted(path).all(is_asked_for)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_missing_under_tmp_may_be_hidden_by_isolation() {
        let absence = |path: &str| Pattern { path: path.into(), label: None }.absence("".as_ref());
        assert!(absence("/tmp/words.txt").contains("a /tmp of its own"));
        assert_eq!(absence("/data/words.txt"), "No such file or directory");
    }
}
