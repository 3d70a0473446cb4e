//! Writes a Storm topology as a manifest.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use squall_protocol::Resources;

use crate::settings::{self, Settings};
use crate::topology::{Code, Component, Config, Grouping, Topology};
use crate::{Target, Translation, java};

/// Begins a setting that is a manifest's key, as `squall.resources.memory` is.
pub const OWN_PREFIX: &str = "squall.";
const MAX_OWN_KEY_DEPTH: usize = 8;
/// In Storm this is the default, and a lower number goes first.
const LAST_PRIORITY: i64 = 29;
/// What Storm reckons for a task that does not say.
const USUAL_MEGABYTES: f64 = 128.0;
const USUAL_CPU_PERCENT: f64 = 10.0;
/// A folder on Storm's hosts, where pystorm would fail to open its log.
pub const LOG_PATH: &str = "pystorm.log.path";
const SERIALIZER: &str = "topology.multilang.serializer";

pub fn translate(mut topology: Topology, folder: PathBuf, target: Target) -> Result<Translation> {
    let mut notes = Vec::new();
    for (reader, bolt) in &topology.bolts {
        for (from, _) in bolt.inputs.keys() {
            let is_unfed = topology.bolts.get(from).is_some_and(|source| source.inputs.is_empty());
            ensure!(!is_unfed, "bolt `{from}` has no input, and `{reader}` reads it: give it one");
        }
    }
    topology.bolts.retain(|name, bolt| {
        if bolt.inputs.is_empty() {
            notes.push(format!("bolt `{name}` has no input, and is left out"));
        }
        !bolt.inputs.is_empty()
    });
    refuse_java(&topology)?;
    tidy_settings(&mut topology, &mut notes)?;

    let job = Settings { own: None, job: &topology.config };
    let mut manifest = json!({"name": topology.name, "spouts": {}, "bolts": {}});
    let mut needs = Needs::default();
    for (role, name, component) in components(&topology) {
        let settings = Settings { own: Some(&component.config), ..job };
        manifest[format!("{role}s")][name] = write_component(role, component, settings, &mut needs)
            .with_context(|| format!("{role} `{name}`"))?;
    }
    if needs.caps.len() > 1 {
        let key = settings::MAX_PENDING;
        notes.push(format!("the spouts differ in {key}, and all of them get the lowest"));
    }
    write_job(&mut manifest, job, &needs, target)?;
    for (key, value) in &topology.config {
        match key.strip_prefix(OWN_PREFIX) {
            Some(path) => set(&mut manifest, path, value).with_context(|| key.clone())?,
            None => manifest["config"][key] = value.clone(),
        }
    }
    // JSON is YAML. Any `${` that is left is text, and not one of the manifest's variables.
    let manifest = manifest.to_string().replace("${", "$${");
    Ok(Translation { manifest, folder, notes, _scratch: None })
}

fn components(topology: &Topology) -> impl Iterator<Item = (&'static str, &String, &Component)> {
    let spouts = topology.spouts.iter().map(|(name, spout)| ("spout", name, spout));
    spouts.chain(topology.bolts.iter().map(|(name, bolt)| ("bolt", name, bolt)))
}

fn refuse_java(topology: &Topology) -> Result<()> {
    let mut refusals = Vec::new();
    for (role, name, component) in components(topology) {
        if let Code::Java(class) = &component.code {
            refusals.push(java::refuse_component(role, name, class.as_deref()));
        }
        for ((from, _), grouping) in &component.inputs {
            if let Grouping::Java(class) = grouping {
                refusals.push(java::refuse_grouping(name, from, class.as_deref()));
            }
        }
    }
    ensure!(refusals.is_empty(), refusals.join("\n"));
    Ok(())
}

/// Drops what would mislead a child, and notes the settings that do nothing.
fn tidy_settings(topology: &mut Topology, notes: &mut Vec<String>) -> Result<()> {
    let components = topology.spouts.values_mut().chain(topology.bolts.values_mut());
    let configs = components.map(|component| (&mut component.config, false));
    let (mut idle, mut logs_to_files) = (BTreeSet::new(), false);
    for (config, of_the_job) in configs.chain([(&mut topology.config, true)]) {
        config.retain(|key, value| !(key.starts_with("topology.") && value.is_null()));
        config.remove("topology.name");
        logs_to_files |= config.remove(LOG_PATH).is_some_and(|path| path != "");
        if let Some(class) = config.remove(SERIALIZER) {
            let is_json = class.as_str().is_some_and(|class| class.ends_with(".JsonSerializer"));
            ensure!(is_json, "{SERIALIZER} is {class}, and Squall speaks only JSON: remove it");
        }
        idle.extend(settings::without_effect(config, of_the_job).map(str::to_owned));
    }
    if logs_to_files {
        notes.push(format!("{LOG_PATH} is left out: what components log goes to `squall logs`"));
    }
    if !idle.is_empty() {
        notes.push(format!("these settings have no effect: {}", Vec::from_iter(idle).join(", ")));
    }
    Ok(())
}

/// What the components ask of the job as a whole.
#[derive(Default)]
struct Needs {
    tasks: u64,
    megabytes: f64,
    cpu_percent: f64,
    /// The spouts' caps on pending messages.
    caps: BTreeSet<Option<u32>>,
}

fn write_component(
    role: &str,
    component: &Component,
    settings: Settings,
    needs: &mut Needs,
) -> Result<Value> {
    // Storm starts a child for each task, however many executors share them.
    let tasks = settings.whole(settings::TASKS, 1)?.unwrap_or(component.executors);
    let tasks = tasks.min(settings.whole(settings::MAX_TASKS, 1)?.unwrap_or(u32::MAX));
    let megabytes = settings.amount(settings::ON_HEAP_MB)?.unwrap_or(USUAL_MEGABYTES)
        + settings.amount(settings::OFF_HEAP_MB)?.unwrap_or_default();
    let cpu_percent = settings.amount(settings::CPU_PERCENT)?.unwrap_or(USUAL_CPU_PERCENT);
    needs.tasks += u64::from(tasks);
    needs.megabytes += megabytes * f64::from(tasks);
    needs.cpu_percent += cpu_percent * f64::from(tasks);

    let mut written = json!({"streams": component.streams, "parallelism": tasks});
    if let Code::Shell(command) = &component.code {
        written["command"] = json!(command);
    }
    if !component.config.is_empty() {
        written["config"] = json!(component.config);
    }
    if role == "spout" {
        needs.caps.insert(settings.whole(settings::MAX_PENDING, 1)?);
        return Ok(written);
    }
    if let Some(tick) = settings.duration(settings::TICK)? {
        written["tick"] = tick.into();
    }
    let inputs = component.inputs.iter().map(|((from, stream), grouping)| match grouping {
        Grouping::Fields(by) => {
            json!({"from": from, "stream": stream, "grouping": "fields", "by": by})
        }
        Grouping::Keyless(name) => json!({"from": from, "stream": stream, "grouping": name}),
        Grouping::Java(_) => unreachable!("Java is refused first"),
    });
    written["inputs"] = inputs.collect();
    Ok(written)
}

fn write_job(manifest: &mut Value, job: Settings, needs: &Needs, target: Target) -> Result<()> {
    let workers = u64::from(job.whole(settings::WORKERS, 1)?.unwrap_or(1)).min(needs.tasks).max(1);
    manifest["workers"] = workers.into();
    if job.whole(settings::ACKERS, 0)? == Some(0) {
        manifest["guarantee"] = "at-most-once".into();
    }
    if job.flag(settings::TIMEOUTS_ON)? == Some(false) {
        manifest["message_timeout"] = "never".into();
    } else if let Some(timeout) = job.duration(settings::TIMEOUT)? {
        manifest["message_timeout"] = timeout.into();
    }
    if let Some(&cap) = needs.caps.iter().flatten().next() {
        manifest["max_pending"] = cap.into();
    }
    if let Some(priority) = job.whole(settings::PRIORITY, 0)? {
        manifest["priority"] = (LAST_PRIORITY - i64::from(priority)).into();
    }
    if let Some(env) = job.get(settings::ENVIRONMENT) {
        manifest["env"] = env.clone();
    }
    if target == Target::Cluster {
        // Children count towards their worker's limits, so it must grow with their number.
        let least = Resources::DEFAULT_CONTAINER;
        let cores = (needs.cpu_percent / workers as f64).ceil() / 100.0;
        let megabytes = (needs.megabytes / workers as f64).ceil() as u64;
        manifest["resources"] = json!({
            "cpu": cores.max(least.cores()),
            "memory": format!("{}MiB", megabytes.max(least.memory_bytes >> 20)),
        });
    }
    Ok(())
}

/// `path` is keys joined by dots.
fn set(manifest: &mut Value, path: &str, value: &Value) -> Result<()> {
    let mut place = manifest;
    for key in path.splitn(MAX_OWN_KEY_DEPTH, '.') {
        if place.is_null() {
            *place = Config::new().into();
        }
        let map = place.as_object_mut().context("a manifest has no such key")?;
        place = map.entry(key).or_insert(Value::Null);
    }
    *place = value.clone();
    Ok(())
}
