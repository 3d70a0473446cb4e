//! The backup file: a title, the format's version, the length of the [`Contents`], the contents,
//! the bytes of each blob that they list, and the BLAKE3 hash of all that.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use squall_protocol::access::Hidden;
use squall_protocol::{Address, UnixMillis};

use crate::blobs::BlobRef;
use crate::format::{VERSION, check_version, decode, encode};
use crate::state::State;

const TITLE: &[u8; 14] = b"squall backup\n";
pub const CHECKSUM_BYTES: u64 = blake3::OUT_LEN as u64;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub taken: UnixMillis,
    /// The manager that made it.
    pub address: Address,
    pub authority: Vec<u8>,
    pub authority_key: Hidden,
    /// The last entry that `state` includes.
    pub log_index: u64,
    pub state: State,
    pub blobs: Vec<BlobRef>,
}

impl Contents {
    /// All of the file that comes before the blobs.
    pub fn head(&self) -> Vec<u8> {
        let contents = encode(self);
        let length = (contents.len() as u64).to_le_bytes();
        [&TITLE[..], &VERSION.to_le_bytes(), &length, &contents].concat()
    }
}

/// Checks the whole file, and leaves it at the first byte of the first blob.
pub fn open(path: &Path) -> Result<(Contents, File)> {
    read(path).with_context(|| format!("cannot use the backup {}", path.display()))
}

fn read(path: &Path) -> Result<(Contents, File)> {
    let mut file = File::open(path)?;
    ensure!(
        take(&mut file).is_ok_and(|title| title == *TITLE),
        "it is not a Squall backup: `squall cluster backup FILE` makes one"
    );
    let damaged = "it is damaged or cut short: use another";
    check_version(u32::from_le_bytes(take(&mut file).context(damaged)?))?;
    let start = file.stream_position()?;

    file.rewind()?;
    let checked = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES);
    let hash = blake3::Hasher::new().update_reader((&file).take(checked))?.finalize();
    ensure!(take(&mut file).is_ok_and(|checksum| hash == checksum), damaged);

    file.seek(io::SeekFrom::Start(start))?;
    let (length, mut contents) = (u64::from_le_bytes(take(&mut file)?), Vec::new());
    (&file).take(length).read_to_end(&mut contents)?;
    Ok((decode(&contents)?, file))
}

fn take<const N: usize>(file: &mut File) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}
