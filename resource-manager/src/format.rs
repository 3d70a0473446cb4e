//! Everything that a manager stores starts with the version of its format.
//!
//! postcard is positional, so any change to a stored type, other than a new last variant, raises
//! [`VERSION`]. The files in `golden/` catch a change that forgets to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const VERSION: u32 = 1;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(VERSION, value)).expect("stored types have known lengths")
}

fn invalid(text: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let damaged = |error: postcard::Error| invalid(format!("the data is damaged: {error}"));
    let (version, body) = postcard::take_from_bytes::<u32>(bytes).map_err(damaged)?;
    check_version(version)?;
    postcard::from_bytes(body).map_err(damaged)
}

pub fn check_version(version: u32) -> io::Result<()> {
    if version == VERSION {
        return Ok(());
    }
    Err(invalid(format!(
        "the data has format {version}, and this release reads format {VERSION}: \
         use the release of squall that wrote it, or a later one"
    )))
}

/// After a crash, the file has either its old contents or all of the new.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("files are in the data directory"))?.sync_all()
}

/// `None` if there is no such file.
pub fn read_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn encoded_len(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .expect("messages have known lengths")
}
