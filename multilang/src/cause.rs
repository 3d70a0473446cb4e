//! Why a child failed: one line, and the stack trace behind it. No I/O.

use std::fmt;

/// The job's errors show what follows this as a backtrace, and spouts do not hear it.
const BACKTRACE_HEADING: &str = "\n\nStack backtrace:\n";
/// Of a long trace, this much is kept at each end. The whole of it is in the log.
const KEPT_BYTES: usize = 1900;

#[derive(Clone, Default)]
pub struct Cause {
    pub gist: String,
    pub trace: Option<String>,
}

impl Cause {
    /// `said` is a child's `error`, or the end of its stderr.
    pub fn of(said: &str) -> Self {
        let mut lines = said.lines().filter(|line| !line.trim().is_empty());
        let is_long = lines.clone().nth(1).is_some();
        let names_error = |line: &&str| {
            !line.starts_with([' ', '\t'])
                && ["Error", "Exception"].iter().any(|word| line.contains(word))
        };
        // Python ends its traces with that line. Node and Ruby put frames after it.
        let error = match said.contains("Traceback (most recent call last)") {
            true => lines.clone().next_back(),
            false => lines.clone().rfind(names_error),
        };
        let line = error.or_else(|| lines.next_back()).unwrap_or_default();
        Self {
            gist: format!("{:.300}", line.trim().replace(char::is_control, " ")),
            trace: (is_long && error.is_some()).then(|| shortened(said.trim())),
        }
    }

    pub fn plain(gist: String) -> Self {
        Self { gist, trace: None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.gist)?;
        self.trace.iter().try_for_each(|trace| write!(f, "{BACKTRACE_HEADING}{trace}"))
    }
}

fn shortened(trace: &str) -> String {
    if trace.len() <= 2 * KEPT_BYTES {
        return trace.to_owned();
    }
    let start = &trace[..trace.floor_char_boundary(KEPT_BYTES)];
    format!("{start}\n…\n{}", &trace[trace.floor_char_boundary(trace.len() - KEPT_BYTES)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_keeps_both_its_ends_and_chatter_is_no_trace() {
        let frames = "  File \"雨.py\", line 1\n".repeat(1000);
        let Cause { gist, trace } =
            Cause::of(&format!("Traceback (most recent call last):\n{frames}KeyError: 7\n"));
        let trace = trace.unwrap();
        assert!(trace.starts_with("Traceback") && trace.ends_with(&gist) && trace.len() < 4000);
        assert_eq!(gist, "KeyError: 7");
        assert_eq!(Cause::of("loading\nloaded\n").to_string(), "loaded");
    }
}
