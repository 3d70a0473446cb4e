//! What an agent does for its containers, with no isolation and so no root.

mod artifacts;
mod foreground;
mod logs;
mod processes;
mod restarts;
mod scripts;

/// A line of shell that waits for a file to exist.
fn await_file(path: &std::path::Path) -> String {
    format!("until [ -e '{}' ]; do sleep 0.05; done", path.display())
}
