//! Builds a Cargo project, and finds its executable.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

/// The part of Cargo's `compiler-artifact` message that matters here.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    executable: PathBuf,
}

pub(super) fn build(manifest: &Path) -> Result<PathBuf> {
    let project = manifest.parent().context("Cargo.toml is in no folder")?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--message-format=json-render-diagnostics"]);
    // `cargo run` sets these for us. Build scripts watch them, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = (cargo.current_dir(project).stdin(Stdio::null()).stderr(Stdio::inherit()))
        .output()
        .context("cannot run cargo: install Rust, or name an executable that is already built")?;
    ensure!(output.status.success(), "{project:?} did not build: see Cargo's messages above");

    let mut built: Vec<Artifact> = (output.stdout.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect();
    if built.iter().any(|artifact| artifact.manifest_path == manifest) {
        built.retain(|artifact| artifact.manifest_path == manifest);
    }
    let executables: Vec<_> = built.into_iter().map(|artifact| artifact.executable).collect();
    match &executables[..] {
        [only] => Ok(only.clone()),
        [] => bail!("{project:?} builds no executable: a job needs a src/main.rs"),
        _ => bail!("{project:?} builds several executables: name one of {executables:?}"),
    }
}
