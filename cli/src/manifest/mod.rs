//! Jobs described in YAML.
//!
//! One reader serves both ends. `submit` reads the file to check it, and sends its text and
//! variables as a [`Definition`]; the same binary reads that again in each container, where the
//! secrets have values.

mod builtins;
mod check;
mod commands;
mod common;
mod component;
mod document;
mod problem;
pub(crate) mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod topology;
mod variables;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use squall_app_master::commands::CommandJob;
use squall_protocol::container::EnvValue;
use squall_protocol::job::Description;
use squall_protocol::{Name, VERSION};
use squall_storm::Translation;
use squall_topology::Topology;
use squall_topology::plan::Plan;

pub use self::builtins::components;
pub use self::check::check;
pub(crate) use self::common::{Common, check_version};
pub(crate) use self::document::read_document;
use self::problem::{Position, Problem, Problems};
use self::reader::{Item, Reader};
pub use self::schema::schema;
pub(crate) use self::text::{Text, secret_variable};
use crate::output::note;
use crate::package::Options;

const MAX_FILE_BYTES: usize = 256 << 10;

pub(crate) struct Manifest {
    pub common: Common,
    pub work: Work,
    pub secrets: BTreeSet<Name>,
}

pub(crate) enum Work {
    Commands(CommandJob),
    Topology(Box<Topology>, Arc<Plan>),
}

impl Manifest {
    pub fn describe(&self) -> Description {
        let secrets =
            self.secrets.iter().map(|name| (secret_variable(name), name.clone())).collect();
        match &self.work {
            Work::Topology(_, plan) => Description { secrets, ..squall::describe(plan) },
            Work::Commands(job) => Description {
                version: VERSION,
                name: self.common.name.clone(),
                priority: self.common.priority,
                smallest_unit: job.smallest_unit(),
                singleton: self.common.singleton,
                outline: BTreeMap::new(),
                functions: Default::default(),
                secrets,
            },
        }
    }

    /// A topology's workers get their master's environment. Tasks get one of their own.
    pub fn master_env(&self) -> BTreeMap<String, EnvValue> {
        match self.work {
            Work::Commands(_) => BTreeMap::new(),
            Work::Topology(..) => self.common.env.clone(),
        }
    }
}

/// All that it takes to read a manifest again.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    text: String,
    vars: BTreeMap<String, String>,
    /// From `--name`.
    name: Option<Name>,
}

impl Definition {
    pub fn new(bytes: &[u8], file: &str, options: &Options) -> Result<Self, Problems> {
        let text = decode(bytes).map_err(|problem| Problems::new(file, "", vec![problem]))?;
        Ok(Self { text, vars: options.vars.iter().cloned().collect(), name: options.name.clone() })
    }

    /// `file` is for messages. Files that the manifest names are looked for in `folder`, if given.
    pub fn read(&self, file: &str, folder: Option<&Path>) -> Result<Manifest, Problems> {
        let reader = Reader::default();
        let tree = yaml::parse(&self.text, &self.vars, &mut reader.problems.borrow_mut());
        let read = tree.map(|tree| self.read_root(reader.root(&tree), folder));
        let (common, work) =
            reader.conclude(read).map_err(|problems| Problems::new(file, &self.text, problems))?;
        Ok(Manifest { common, work, secrets: reader.secrets.into_inner() })
    }

    fn read_root(&self, root: Item, folder: Option<&Path>) -> Option<(Common, Work)> {
        common::check_version(root)?;
        let entries = root.entries()?;
        let has = |keys: [&str; 2]| entries.iter().any(|item| keys.contains(&item.key));
        let is_topology = has(["spouts", "bolts"]) || !has(["kind", "command"]);
        let keys = if is_topology { topology::KEYS } else { commands::KEYS };
        let section = root.section(&[common::KEYS, keys].concat())?;
        let common = common::read(&section, self.name.as_ref(), folder);
        let work = if is_topology {
            let read = topology::read(&section, common.as_ref());
            read.map(|(topology, plan)| Work::Topology(Box::new(topology), plan))
        } else {
            commands::read(&section, common.as_ref()).map(Work::Commands)
        };
        common.zip(work)
    }
}

pub(crate) struct ManifestFile {
    pub definition: Definition,
    /// Absolute.
    pub folder: PathBuf,
    origin: Origin,
}

enum Origin {
    /// The file's name.
    Written(String),
    Translated(Translation),
}

impl ManifestFile {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        ensure!(
            options.args.is_empty(),
            "a manifest takes no arguments after `--`: write ${{K}} in it, and pass --var K=V"
        );
        let label = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path:?}"))?;
        let definition = Definition::new(&bytes, &label, options)?;
        let folder = std::path::absolute(path)?.with_file_name("").canonicalize()?;
        Ok(Self { definition, folder, origin: Origin::Written(label) })
    }

    pub fn translated(translation: Translation, options: &Options) -> Self {
        let (text, folder) = (translation.manifest.clone(), translation.folder.clone());
        let definition = Definition { text, vars: BTreeMap::new(), name: options.name.clone() };
        Self { definition, folder, origin: Origin::Translated(translation) }
    }

    pub fn read(&self) -> Result<Manifest> {
        let read = |label| self.definition.read(label, Some(&self.folder));
        let translation = match &self.origin {
            Origin::Written(label) => return Ok(read(label)?),
            Origin::Translated(translation) => translation,
        };
        for text in &translation.notes {
            note(format_args!("note: {text}"));
        }
        // Their places are in a text that the user has never seen.
        read("").map_err(|Problems { list, .. }| {
            anyhow!(Vec::from_iter(list.into_iter().map(|problem| problem.message)).join("\n"))
        })
    }
}

fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("a manifest may be at most {}KiB", MAX_FILE_BYTES >> 10);
        return Err(Problem::new(Position::START, message));
    }
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => {
            let at = Position::after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]));
            Err(Problem::new(at, "this is not UTF-8: save the file as UTF-8"))
        }
    }
}
