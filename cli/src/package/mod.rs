//! Turns what a user names as JOB into a job specification and the blobs that it refers to.

mod archive;
mod blob;
mod cargo;
mod executable;
pub(crate) mod recipe;
mod storm;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use squall_protocol::container::{Artifacts, EnvValue, Executable, Process};
use squall_protocol::job::{Description, JobSpec, Layout};
use squall_protocol::{BlobHash, Name, Resources};
use squall_storm::{flux, streamparse};

pub use self::blob::Blob;
pub use self::executable::Exited;
use self::storm::StormJob;
use crate::host;
use crate::manifest::{Definition, Manifest, ManifestFile};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// In place of the job's own.
    pub name: Option<Name>,
    /// For a manifest's `${K}`. The last of one name counts.
    pub vars: Vec<(String, String)>,
    /// For a Rust job.
    pub args: Vec<String>,
    /// In place of the job's own.
    pub priority: Option<i32>,
    /// For a Flux file: its properties.
    pub filter: Option<PathBuf>,
    /// These two are for a streamparse project.
    pub environment: Option<String>,
    pub topology: Option<String>,
    /// The job will run among the caller's files, so a manifest's folder is not packed.
    pub in_place: bool,
}

#[derive(Debug)]
pub struct Package {
    pub name: Name,
    pub spec: JobSpec,
    /// As in `x86_64-linux`.
    pub platform: String,
    pub blobs: Vec<Blob>,
    /// A manifest's folder, as an absolute path.
    pub folder: Option<PathBuf>,
}

/// Builds, checks and packs a manifest, a job for Storm, a Cargo project or an executable.
pub fn prepare(job: &Path, options: &Options) -> Result<Package> {
    match Source::find(job, options)? {
        Source::Manifest(path) => from_manifest(ManifestFile::open(&path, options)?, options),
        Source::Storm(job) => from_manifest(job.open(options)?, options),
        Source::Rust(job) => {
            let (path, description) = job.describe(options)?;
            let program = Blob::of_file(path)?;
            let package = assemble(description, rust_master(options), program.hash, None, options);
            Ok(Package { blobs: vec![program], ..package })
        }
    }
}

fn rust_master(options: &Options) -> Process {
    Process {
        executable: Executable::Program,
        args: options.args.clone(),
        env: BTreeMap::new(),
        definition: Vec::new(),
    }
}

pub(crate) fn from_manifest(file: ManifestFile, options: &Options) -> Result<Package> {
    let manifest = file.read()?;
    let files = if options.in_place { None } else { Some(archive::pack(&file.folder)?) };
    let mut package =
        hosted(&manifest, &file.definition, files.as_ref().map(|it| it.hash), options)?;
    package.blobs.extend(files);
    Ok(Package { folder: Some(file.folder), ..package })
}

/// A manifest's program is this one.
fn hosted(
    manifest: &Manifest,
    definition: &Definition,
    files: Option<BlobHash>,
    options: &Options,
) -> Result<Package> {
    let master = Process {
        executable: Executable::Program,
        args: vec![host::COMMAND.to_owned()],
        env: manifest.master_env(),
        definition: serde_json::to_vec(definition)?,
    };
    let program = Blob::of_this_program(!options.in_place)?;
    let package = assemble(manifest.describe(), master, program.hash, files, options);
    Ok(Package { blobs: vec![program], ..package })
}

fn assemble(
    description: Description,
    mut master: Process,
    program: BlobHash,
    files: Option<BlobHash>,
    options: &Options,
) -> Package {
    let secrets = description.secrets.values().cloned().collect();
    for (variable, secret) in description.secrets {
        master.env.insert(variable, EnvValue::Secret(secret));
    }
    Package {
        name: options.name.clone().unwrap_or(description.name),
        spec: JobSpec {
            priority: options.priority.unwrap_or(description.priority),
            artifacts: Artifacts { program, files },
            master,
            master_resources: Resources::MASTER,
            smallest_unit: description.smallest_unit,
            layout: Layout::default(),
            singleton: description.singleton,
            outline: description.outline,
            functions: description.functions,
            secrets,
        },
        platform: executable::this_platform(),
        blobs: Vec::new(),
        folder: None,
    }
}

/// What JOB turned out to be.
pub(crate) enum Source {
    Manifest(PathBuf),
    Storm(StormJob),
    Rust(RustJob),
}

pub(crate) enum RustJob {
    /// The path of its `Cargo.toml`.
    Project(PathBuf),
    Executable(PathBuf),
}

impl Source {
    pub(crate) fn find(job: &Path, options: &Options) -> Result<Self> {
        let source = Self::recognize(job)?;
        ensure!(
            options.filter.is_none() || matches!(source, Self::Storm(StormJob::Flux(_))),
            "--filter is for Flux files, and {job:?} is not a readable one"
        );
        ensure!(
            (options.environment.is_none() && options.topology.is_none())
                || matches!(source, Self::Storm(StormJob::Streamparse(_))),
            "--env and --topology are for streamparse projects, and {job:?} is not one"
        );
        Ok(source)
    }

    fn recognize(job: &Path) -> Result<Self> {
        const EXPECTED: &str = "JOB is a YAML manifest, a Cargo project, an executable linked \
                                with squall, a Flux file or a streamparse project";
        let unreadable = || format!("cannot read {job:?} ({EXPECTED})");
        let metadata = job.metadata().with_context(unreadable)?;
        if metadata.is_dir() {
            let inside = ["job.yaml", "job.yml", "Cargo.toml"].map(|name| job.join(name));
            let Some(file) = inside.iter().find(|file| file.is_file()) else {
                ensure!(
                    streamparse::recognizes(job),
                    "{job:?} holds neither job.yaml nor Cargo.toml ({EXPECTED})"
                );
                return Ok(Self::Storm(StormJob::Streamparse(job.to_owned())));
            };
            return Self::recognize(file);
        }
        ensure!(metadata.is_file(), "{job:?} is not a file or a folder ({EXPECTED})");
        if job.ends_with("Cargo.toml") {
            return Ok(Self::Rust(RustJob::Project(job.canonicalize()?)));
        }
        let mut start = Vec::new();
        File::open(job)
            .and_then(|file| file.take(executable::HEADER_BYTES).read_to_end(&mut start))
            .with_context(unreadable)?;
        ensure!(
            !start.starts_with(b"#!"),
            "{job:?} is a script: to run it, name it as `command` in a manifest with `kind: batch`"
        );
        let Some(platform) = executable::platform_of(&start) else {
            if flux::recognizes(job) {
                return Ok(Self::Storm(StormJob::Flux(job.to_owned())));
            }
            return Ok(Self::Manifest(job.to_owned()));
        };
        let here = executable::this_platform();
        ensure!(platform == here, "{job:?} was built for {platform}: build it for {here}");
        Ok(Self::Rust(RustJob::Executable(job.canonicalize()?)))
    }
}

impl RustJob {
    /// The executable, built if need be, and what it says of itself.
    pub(crate) fn describe(self, options: &Options) -> Result<(PathBuf, Description)> {
        ensure!(
            options.vars.is_empty(),
            "--var is for manifests: give a Rust job its arguments after `--`"
        );
        let path = match self {
            Self::Project(manifest) => cargo::build(&manifest)?,
            Self::Executable(path) => path,
        };
        let description = executable::describe(&path, &options.args)?;
        Ok((path, description))
    }
}
