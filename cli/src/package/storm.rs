//! Jobs written for Storm, which become manifests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use squall_storm::{Target, flux, streamparse};

use super::Options;
use crate::host::python;
use crate::manifest::ManifestFile;

pub(crate) enum StormJob {
    Flux(PathBuf),
    Streamparse(PathBuf),
}

impl StormJob {
    pub(crate) fn open(&self, options: &Options) -> Result<ManifestFile> {
        ensure!(options.args.is_empty(), "arguments after `--` are for a Rust job");
        let target = if options.in_place { Target::InPlace } else { Target::Cluster };
        let translation = match self {
            Self::Flux(file) => {
                let filter = options.filter.as_deref();
                flux::translate(file, &flux::Options { filter, vars: &options.vars, target })
            }
            Self::Streamparse(folder) => {
                ensure!(options.vars.is_empty(), "--var is for manifests and Flux files");
                let environment = options.environment.as_deref();
                let topology = options.topology.as_deref();
                let options =
                    streamparse::Options { environment, topology, target, virtualenv: &virtualenv };
                streamparse::translate(folder, &options)
            }
        };
        Ok(ManifestFile::translated(translation?, options))
    }
}

fn virtualenv(requirements: &Path) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("you have no home directory: set XDG_CACHE_HOME")?;
    python::virtualenv(&cache.join("squall"), requirements)
}
