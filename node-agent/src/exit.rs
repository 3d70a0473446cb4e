//! How a process ended, in words.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use squall_protocol::container::{Exit, ExitKind};
use squall_protocol::units::format_size;

pub const MAX_REASON_BYTES: usize = 2000;
/// How much of the end of stderr a reason quotes.
pub const STDERR_TAIL_BYTES: usize = 1024;

pub fn because(kind: ExitKind, reason: &str) -> Exit {
    Exit { kind, reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned() }
}

pub fn not_started(cause: &anyhow::Error) -> Exit {
    because(ExitKind::NotStarted, &format!("could not start: {}", explain(cause)))
}

/// A cause may have come through another process as text, so it is the text that is looked at.
pub fn explain(cause: &anyhow::Error) -> String {
    let text = format!("{cause:#}");
    if text.contains(&std::io::Error::from_raw_os_error(libc::ENOSPC).to_string()) {
        return format!("the node's disk is full: free some under its agent's --data ({text})");
    }
    text
}

/// `exceeded_memory` is the container's limit, if the kernel killed a process over it.
pub fn describe(status: ExitStatus, exceeded_memory: Option<u64>, stderr_tail: &[u8]) -> Exit {
    let (kind, mut reason) = match (status.code(), exceeded_memory) {
        (Some(0), _) => return because(ExitKind::Code(0), "exited with code 0"),
        (_, Some(limit)) => (
            ExitKind::OutOfMemory,
            format!("killed: out of memory (its limit is {})", format_size(limit)),
        ),
        (Some(code), None) => (ExitKind::Code(code), format!("exited with code {code}")),
        (None, None) => {
            (ExitKind::Signal(status.signal().unwrap_or(0)), format!("killed by {status}"))
        }
    };
    // A reason is shown to people other than its author, so it must not steer their terminals.
    let tail = String::from_utf8_lossy(stderr_tail)
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    if !tail.trim().is_empty() {
        // What a process wrote before a signal need have nothing to do with it.
        let joint = if status.code().is_some() { ":" } else { "; its last output was:" };
        reason = format!("{reason}{joint} {}", tail.trim());
    }
    because(kind, &reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_quotes_stderr_without_control_characters() {
        let exit = describe(ExitStatus::from_raw(3 << 8), None, b"\x1b[31mno such file\r\n");
        assert_eq!(exit, because(ExitKind::Code(3), "exited with code 3: [31mno such file"));
    }

    #[test]
    fn only_a_failure_is_blamed_on_memory() {
        let killed = describe(ExitStatus::from_raw(9), Some(64 << 20), b"");
        assert_eq!(killed.kind, ExitKind::OutOfMemory);
        assert!(killed.reason.contains("64MiB"));
        assert_eq!(describe(ExitStatus::from_raw(0), Some(1), b"x").kind, ExitKind::Code(0));
        assert_eq!(describe(ExitStatus::from_raw(9), None, b"").kind, ExitKind::Signal(9));
    }
}
