//! Recognises a job's executable, and asks it about the job inside.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use squall_protocol::VERSION;
use squall_protocol::job::{DESCRIBE_VARIABLE, Description};

/// Enough of a file for [`platform_of`].
pub(super) const HEADER_BYTES: u64 = 20;

/// The executable ended with this code before it came to its job, as after `--help` or a wrong
/// argument. It has already said why.
#[derive(Debug)]
pub struct Exited(pub u8);

impl fmt::Display for Exited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the executable exited with code {} before it came to its job", self.0)
    }
}

impl std::error::Error for Exited {}

pub(super) fn this_platform() -> String {
    format!("{ARCH}-{OS}")
}

/// `None` if the file is no executable.
pub(super) fn platform_of(header: &[u8]) -> Option<String> {
    match header {
        [0x7f, b'E', b'L', b'F', ..] => {
            let architecture = match header.get(18..20)? {
                [3, 0] => "x86",
                [21, 0] | [0, 21] => "powerpc64",
                [0, 22] => "s390x",
                [40, 0] => "arm",
                [62, 0] => "x86_64",
                [183, 0] => "aarch64",
                [243, 0] => "riscv64",
                _ => "unknown",
            };
            Some(format!("{architecture}-linux"))
        }
        [0xcf, 0xfa, 0xed, 0xfe, 7, ..] => Some("x86_64-macos".to_owned()),
        [0xcf, 0xfa, 0xed, 0xfe, 12, ..] => Some("aarch64-macos".to_owned()),
        [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => Some("macOS".to_owned()),
        [b'M', b'Z', ..] if header.contains(&0) => Some("Windows".to_owned()),
        _ => None,
    }
}

pub(super) fn describe(path: &Path, args: &[String]) -> Result<Description> {
    // Any other program would do its real work, here, when asked to describe itself.
    let linked = File::open(path).and_then(|file| contains(file, DESCRIBE_VARIABLE.as_bytes()));
    ensure!(
        linked.with_context(|| format!("cannot read {path:?}"))?,
        "{path:?} is not linked with squall: to run it as it is, name it as `command` in a \
         manifest with `kind: batch`"
    );
    let answer = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
    let output = Command::new(path)
        .args(args)
        .env(DESCRIBE_VARIABLE, answer.path())
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {path:?}"))?;
    let json = fs::read(answer.path())?;
    if json.is_empty() || !output.status.success() {
        io::stdout().write_all(&output.stdout)?;
        let asked_for_help = args.iter().any(|arg| ["-h", "--help"].contains(&arg.as_str()));
        match output.status.code() {
            Some(0) if !asked_for_help => bail!("{path:?} ended without running a topology"),
            Some(2) => return Err(Exited(2).into()),
            Some(code) => return Err(Exited(u8::from(code != 0)).into()),
            None => bail!("{path:?} died before it came to its job ({})", output.status),
        }
    }

    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let garbled = || format!("{path:?} gave a garbled description of its job");
    let Versioned { version } = serde_json::from_slice(&json).with_context(garbled)?;
    ensure!(
        version == VERSION,
        "{path:?} speaks version {version} of Squall's protocol, and this command speaks \
         {VERSION}: build both from one release"
    );
    serde_json::from_slice(&json).with_context(garbled)
}

fn contains(mut file: impl Read, wanted: &[u8]) -> io::Result<bool> {
    let mut window = Vec::new();
    while file.by_ref().take(256 << 10).read_to_end(&mut window)? > 0 {
        if memchr::memmem::find(&window, wanted).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(wanted.len()));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_program_is_of_this_platform() {
        let mut header = [0; HEADER_BYTES as usize];
        File::open(std::env::current_exe().unwrap()).unwrap().read_exact(&mut header).unwrap();
        assert_eq!(platform_of(&header), Some(this_platform()));
        assert_eq!(platform_of(b"MZ: a key in YAML"), None);
    }

    #[test]
    fn a_mark_is_found_across_two_reads() {
        let mut bytes = vec![0; (256 << 10) - 2];
        assert!(!contains(&bytes[..], b"mark").unwrap());
        bytes.extend(b"mark");
        assert!(contains(&bytes[..], b"mark").unwrap());
    }
}
