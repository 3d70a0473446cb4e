//! The file that `SQUALL_CONFIG` names: logins to one or more clusters.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_protocol::Address;
use squall_protocol::access::{Credentials, Hidden};

use crate::{Client, Error, Result};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    version: u32,
    /// The context of commands that name none.
    pub current: Option<String>,
    pub contexts: BTreeMap<String, Login>,
}

/// Where one cluster is, and who we are to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub managers: Vec<Address>,
    #[serde(with = "as_text")]
    pub credentials: Credentials,
}

impl Login {
    pub fn client(&self) -> Result<Client> {
        Client::with_credentials(&self.credentials, self.managers.clone())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self { version: FORMAT, current: None, contexts: BTreeMap::new() }
    }
}

impl Config {
    /// A missing or empty file holds no logins.
    pub fn load(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(Error::file("read", path))?,
        };
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        if parse::<Versioned>(&text, path)?.version > FORMAT {
            return Err(Error::Local(format!(
                "{} was written by a newer release of Squall: upgrade to use it",
                path.display()
            )));
        }
        parse(&text, path)
    }

    /// Changes the file, or creates it, atomically and readable by its owner alone. Processes
    /// that do so at the same time take turns.
    pub fn update<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        // A link, as into a folder of dotfiles, stays a link.
        let path = &(fs::canonicalize(path).or_else(|_| std::path::absolute(path)))
            .map_err(Error::file("find", path))?;
        let folder = path.parent().unwrap_or(path);
        let _turn = lock(folder).map_err(Error::file("write to", folder))?;
        let old = Self::load(path)?;
        let mut new = old.clone();
        let outcome = change(&mut new);
        if new != old {
            new.write(folder, path).map_err(Error::file("write", path))?;
        }
        Ok(outcome)
    }

    /// Adds or replaces a context, and makes it the current one.
    pub fn log_in(&mut self, context: &str, login: Login) {
        self.contexts.insert(context.to_owned(), login);
        self.current = Some(context.to_owned());
    }

    fn write(&self, folder: &Path, path: &Path) -> io::Result<()> {
        // Created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(serde_saphyr::to_string(self).map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

/// The error gives a line and no snippet, which could show a key.
fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    serde_saphyr::from_str(text).map_err(|error| {
        let line = error.location().map(|at| format!(" (line {})", at.line())).unwrap_or_default();
        Error::Local(format!(
            "{} is not a Squall credentials file, or is damaged{line}: \
             point SQUALL_CONFIG elsewhere, or move it away and log in again",
            path.display()
        ))
    })
}

/// Credentials as three base64 strings.
mod as_text {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::{Credentials, Deserialize, Hidden, Serialize};

    #[derive(Serialize, Deserialize)]
    struct Text {
        authority: String,
        certificate: String,
        key: String,
    }

    pub fn serialize<S: Serializer>(ours: &Credentials, serializer: S) -> Result<S::Ok, S::Error> {
        let text = Text {
            authority: STANDARD.encode(&ours.authority),
            certificate: STANDARD.encode(&ours.certificate),
            key: STANDARD.encode(&ours.key.0),
        };
        text.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Credentials, D::Error> {
        let text = Text::deserialize(from)?;
        let decode = |text: &str| STANDARD.decode(text.trim()).map_err(D::Error::custom);
        Ok(Credentials {
            authority: decode(&text.authority)?,
            certificate: decode(&text.certificate)?,
            key: Hidden(decode(&text.key)?),
        })
    }
}
