//! streamparse projects. A topology is Python code, so Python is asked to describe it.

mod project;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use self::project::{CONFIG_FILE, Project};
use crate::manifest::{self, OWN_PREFIX};
use crate::topology::Topology;
use crate::{Target, Translation, wire};

pub(crate) const ONLY_JSON: &str =
    "Squall speaks only JSON to components: set `serializer` to \"json\" in config.json";
const PYTHON: &str = "python3";
/// Where the requirements lie in an uploaded folder.
const REQUIREMENTS_FOLDER: &str = ".virtualenvs";

pub struct Options<'a> {
    pub environment: Option<&'a str>,
    pub topology: Option<&'a str>,
    pub target: Target,
    /// Gives a virtualenv on this host that meets a requirements file.
    pub virtualenv: &'a dyn Fn(&Path) -> Result<PathBuf>,
}

pub fn recognizes(folder: &Path) -> bool {
    folder.join(CONFIG_FILE).is_file()
}

pub fn translate(root: &Path, options: &Options) -> Result<Translation> {
    let root = root.canonicalize()?;
    let project = Project::open(&root, options.environment, options.topology)?;
    let unmet = project.requirements.as_deref().filter(|file| !are_installed(file));
    let programs = unmet.map(options.virtualenv).transpose()?.map(|home| home.join("bin"));
    let python = programs.as_ref().map_or(PYTHON.into(), |programs| programs.join("python"));

    let mut topology = describe(&project, &root, &python)?;
    for (key, value) in &project.options {
        topology.config.entry(key).or_insert(value.clone());
    }
    let mut set = |key: &str, value| topology.config.insert(format!("{OWN_PREFIX}{key}"), value);
    let mut scratch = None;
    match (options.target, &project.requirements, programs) {
        (Target::InPlace, _, Some(programs)) => {
            let path = std::env::var("PATH").unwrap_or_default();
            set("env.PATH", json!(format!("{}:{path}", programs.display())));
        }
        (Target::Cluster, Some(requirements), _) => {
            let name = requirements.file_name().unwrap_or_default().display();
            set("python.requirements", json!(format!("{REQUIREMENTS_FOLDER}/{name}")));
            scratch = Some(gather(&project.sources, requirements)?);
        }
        _ => {}
    }
    let folder = scratch.as_ref().map_or(&*project.sources, TempDir::path).canonicalize()?;
    Ok(Translation { _scratch: scratch, ..manifest::translate(topology, folder, options.target)? })
}

/// Whether the user's own Python meets them, as it does for someone who runs `sparse`.
fn are_installed(requirements: &Path) -> bool {
    let mut pip = Command::new(PYTHON);
    pip.args(["-m", "pip", "install", "--dry-run", "--no-index", "--disable-pip-version-check"]);
    let asked = pip.arg("--requirement").arg(requirements).stdin(Stdio::null()).output();
    asked.is_ok_and(|answer| {
        answer.status.success()
            && !String::from_utf8_lossy(&answer.stdout).contains("Would install")
    })
}

fn describe(project: &Project, root: &Path, python: &Path) -> Result<Topology> {
    let description = NamedTempFile::new().context("cannot create a temporary file")?;
    let mut command = Command::new(python);
    command.args(["-B", "-c", include_str!("describe.py")]).current_dir(root);
    command.args([description.path(), &project.topology, &project.sources]);
    let output = command.arg(&project.environment).stdin(Stdio::null()).output();
    let output = output.context("a streamparse project needs python3 on the PATH")?;
    ensure!(
        output.status.success(),
        "{} cannot load {}:\n{}",
        python.display(),
        project.topology.display(),
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    wire::topology::submitted(&wire::Decoder::new(&fs::read(&description)?).body()?)
}

/// Copies the sources, and the requirements with the files beside them, which they may include.
/// The rest of the project stays behind: `config.json` can hold passwords.
fn gather(sources: &Path, requirements: &Path) -> Result<TempDir> {
    let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
    copy(sources, scratch.path(), true)?;
    copy(&requirements.with_file_name(""), &scratch.path().join(REQUIREMENTS_FOLDER), false)?;
    Ok(scratch)
}

/// Follows links, as `sparse jar` does. The system ends a loop of them.
fn copy(from: &Path, to: &Path, with_folders: bool) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot list {from:?}"))? {
        let name = entry?.file_name();
        let path = from.join(&name);
        let about = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
        if about.is_file() {
            fs::copy(&path, to.join(name)).with_context(|| format!("cannot copy {path:?}"))?;
        } else if about.is_dir() && with_folders && name != "__pycache__" {
            copy(&path, &to.join(name), true)?;
        }
    }
    Ok(())
}
