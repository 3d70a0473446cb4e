//! What a project's `config.json` and folders say, read without running any of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::ONLY_JSON;
use crate::topology::Config;

pub const CONFIG_FILE: &str = "config.json";

#[derive(Deserialize)]
struct ConfigFile {
    topology_specs: PathBuf,
    virtualenv_specs: Option<PathBuf>,
    serializer: Option<String>,
    #[serde(default)]
    envs: BTreeMap<String, Environment>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Environment {
    options: Config,
    log: Config,
    serializer: Option<String>,
    use_virtualenv: Option<bool>,
}

#[derive(Debug)]
pub struct Project {
    pub environment: String,
    /// The environment's, which the topology's own override.
    pub options: Config,
    pub topology: PathBuf,
    pub sources: PathBuf,
    pub requirements: Option<PathBuf>,
}

impl Project {
    pub fn open(root: &Path, environment: Option<&str>, topology: Option<&str>) -> Result<Self> {
        let path = root.join(CONFIG_FILE);
        let read = || -> Result<ConfigFile> {
            Ok(serde_json::from_str(fs::read_to_string(&path)?.trim_start_matches('\u{feff}'))?)
        };
        let mut file =
            read().with_context(|| format!("cannot read {path:?} as a streamparse project's"))?;

        let names = Vec::from_iter(file.envs.keys().cloned());
        let environment = match environment {
            None if names.is_empty() => String::new(),
            wanted => choose("environment", "--env", wanted, names)?,
        };
        let Environment { mut options, log, serializer, use_virtualenv } =
            file.envs.remove(&environment).unwrap_or_default();
        ensure!(serializer.or(file.serializer).is_none_or(|name| name == "json"), ONLY_JSON);
        if let Some(level) = log.get("level").and_then(Value::as_str) {
            options.insert("pystorm.log.level".into(), level.to_lowercase().into());
        }
        options
            .extend(log.get("path").map(|path| (crate::manifest::LOG_PATH.into(), path.clone())));

        let specs = root.join(&file.topology_specs);
        let name = choose("topology", "--topology", topology, modules(&specs)?)?;
        let sources = root.join("src");
        ensure!(sources.is_dir(), "a streamparse project keeps its components in {sources:?}");
        let requirements = (file.virtualenv_specs)
            .map(|folder| root.join(folder).join(format!("{name}.txt")))
            .filter(|path| use_virtualenv != Some(false) && path.is_file());
        let topology = specs.join(format!("{name}.py"));
        Ok(Self { environment, options, topology, sources, requirements })
    }
}

fn modules(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        let name = file.strip_suffix(".py").filter(|name| !name.starts_with(['_', '.']));
        names.extend(name.map(str::to_owned));
    }
    names.sort();
    Ok(names)
}

fn choose(what: &str, flag: &str, wanted: Option<&str>, names: Vec<String>) -> Result<String> {
    let list = names.join(", ");
    match (wanted, &names[..]) {
        (_, []) => bail!("the project has no {what}"),
        (None, [only]) => Ok(only.clone()),
        (None, _) => bail!("the project has more than one {what}: pass {flag} and one of {list}"),
        (Some(name), _) if names.iter().any(|known| known == name) => Ok(name.to_owned()),
        (Some(name), _) => bail!("the project has no {what} `{name}`: it has {list}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::folder_with;

    const CONFIG: &str = "\u{feff}{
        \"topology_specs\": \"topologies/\", \"virtualenv_specs\": \"virtualenvs/\",
        \"envs\": {
            \"prod\": {\"options\": {\"topology.workers\": 4}, \"log\": {\"level\": \"WARN\"}},
            \"bare\": {\"use_virtualenv\": false},
            \"packed\": {\"serializer\": \"msgpack\"}
        }
    }";

    fn open(environment: Option<&str>, topology: Option<&str>) -> Result<Project> {
        let files = ["topologies/a.py", "topologies/b.py", "topologies/__init__.py", "src/x.py"];
        let mut files = files.map(|name| (name, "")).to_vec();
        files.extend([("virtualenvs/a.txt", ""), (CONFIG_FILE, CONFIG)]);
        Project::open(folder_with(&files).path(), environment, topology)
    }

    #[test]
    fn the_environment_gives_options_and_the_topology_its_requirements() {
        let project = open(Some("prod"), Some("a")).unwrap();
        let expected = json!({"topology.workers": 4, "pystorm.log.level": "warn"});
        assert_eq!(Value::from(project.options), expected);
        assert!(project.requirements.unwrap().ends_with("virtualenvs/a.txt"));
        assert_eq!(open(Some("bare"), Some("a")).unwrap().requirements, None);
        assert_eq!(open(Some("prod"), Some("b")).unwrap().requirements, None);
    }

    #[test]
    fn an_unclear_choice_is_refused_with_the_choices() {
        let cases = [
            (None, Some("a"), "pass --env and one of bare, packed, prod"),
            (Some("prod"), None, "pass --topology and one of a, b"),
            (Some("prod"), Some("c"), "no topology `c`: it has a, b"),
            (Some("packed"), Some("a"), ONLY_JSON),
        ];
        for (environment, topology, expected) in cases {
            let error = open(environment, topology).unwrap_err().to_string();
            assert!(error.ends_with(expected), "{error}");
        }
    }
}
