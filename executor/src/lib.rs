//! The worker: tasks, channels and acking.

pub mod control;

/// What is left of a cause without its particulars, so that "line 7" and "line 9" count together.
pub fn error_kind(cause: &str) -> String {
    cause.chars().take_while(|&c| c != '\n').filter(|c| !c.is_ascii_digit()).take(120).collect()
}
