//! One Flux file, as it is written.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::properties::{self, Properties};
use crate::topology::Config;

const MAX_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    pub name: Option<String>,
    pub config: Option<Config>,
    pub includes: Option<Vec<Include>>,
    pub spouts: Option<Vec<Vertex>>,
    pub bolts: Option<Vec<Vertex>>,
    pub streams: Option<Vec<Stream>>,
    /// Java objects, which only other Java objects can use.
    #[serde(rename = "components")]
    _components: Option<Vec<Object>>,
    pub worker_hooks: Option<Vec<Object>>,
    pub topology_source: Option<Object>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Include {
    pub file: String,
    #[serde(default)]
    pub resource: bool,
    #[serde(default, rename = "override")]
    pub overrides: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    pub class_name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Vertex {
    pub id: String,
    pub class_name: String,
    pub constructor_args: Option<Vec<Value>>,
    pub config_methods: Option<Vec<Method>>,
    pub properties: Option<Vec<Value>>,
    pub factory: Option<String>,
    pub factory_args: Option<Vec<Value>>,
    pub parallelism: Option<u32>,
    pub num_tasks: Option<f64>,
    pub cpu_load: Option<f64>,
    pub on_heap_memory_load: Option<f64>,
    pub off_heap_memory_load: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Method {
    pub name: String,
    #[serde(default)]
    pub args: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    #[serde(rename = "name")]
    _name: Option<String>,
    pub from: String,
    pub to: String,
    pub grouping: Grouping,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Grouping {
    #[serde(rename = "type")]
    pub kind: String,
    pub stream_id: Option<String>,
    pub args: Option<Vec<String>>,
    pub custom_class: Option<Object>,
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let file = std::fs::File::open(path)?;
    file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "it is larger than {}MiB", MAX_BYTES >> 20);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The file's shape alone, with its placeholders left empty.
pub fn outline(path: &Path) -> Result<Value> {
    let filled = properties::fill(&read_text(path)?, &Properties::new(), usize::MAX)?;
    parse(&filled.text, true)
}

impl File {
    pub fn read(path: &Path, properties: &Properties) -> Result<Self> {
        let read = || {
            let filled = properties::fill(&read_text(path)?, properties, MAX_BYTES)?;
            let parsed = parse::<Value>(&filled.text, true)?.to_string();
            if let Some((line, name)) = filled.missing_in(&parsed).min() {
                let advice = match name.strip_prefix("ENV-") {
                    Some(variable) => format!("set the variable {variable}"),
                    None => format!("pass --filter FILE, or --var {name}=VALUE"),
                };
                bail!("line {line}: ${{{name}}} has no value: {advice}");
            }
            let mut file: Self = parse(&filled.text, true)?;
            file.take_yes_and_no(parse(&filled.text, false)?);
            Ok(file)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn settings(&mut self) -> impl Iterator<Item = &mut Value> {
        let vertices = self.spouts.iter_mut().chain(&mut self.bolts).flatten();
        let methods = vertices.flat_map(|vertex| vertex.config_methods.iter_mut().flatten());
        let own = methods.filter(|method| method.name == super::ADD_CONFIG);
        own.flat_map(|method| method.args.iter_mut().skip(1))
            .chain(self.config.iter_mut().flat_map(Config::values_mut))
    }

    /// To Flux, an unquoted `yes`, `no`, `on` or `off` is a bool, while `y` and `n` are text. The
    /// parser takes all six or none, so `lax` is the same file read with all.
    fn take_yes_and_no(&mut self, mut lax: Self) {
        self.settings().zip(lax.settings()).for_each(|(strict, lax)| take_bools(strict, lax));
    }
}

fn take_bools(strict: &mut Value, lax: &Value) {
    match (&mut *strict, lax) {
        (Value::String(word), Value::Bool(_)) if word.len() > 1 => *strict = lax.clone(),
        (Value::Array(items), Value::Array(lax)) => {
            items.iter_mut().zip(lax).for_each(|(item, lax)| take_bools(item, lax));
        }
        (Value::Object(map), lax) => {
            map.iter_mut().for_each(|(key, value)| take_bools(value, &lax[key]));
        }
        _ => {}
    }
}

fn parse<T: DeserializeOwned>(text: &str, strict_booleans: bool) -> Result<T> {
    // A snippet would show the values of properties, which may be passwords.
    let options = serde_saphyr::options! {
        strict_booleans: strict_booleans,
        with_snippet: false,
        coerce_quoted_scalars: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        anyhow::anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })
}
