//! The arguments of Nimbus's `submitTopology`.

use anyhow::{Context, Result, bail, ensure};

use super::Value;
use crate::topology::{Code, Component, Config, Grouping, Topology};

pub fn submitted(arguments: &Value) -> Result<Topology> {
    let name = Some(arguments.field(1, "name", Value::text)?);
    let config = arguments.field(3, "jsonConf", config)?;
    arguments.field(4, "the topology", |graph| {
        let has_hooks = matches!(graph.get(4), Some(Value::List(hooks)) if !hooks.is_empty());
        ensure!(!has_hooks, "worker hooks are Java objects, which Squall cannot run");
        let components = |map: &Value| map.map(Value::text, component);
        let spouts = graph.field(1, "spouts", components)?;
        Ok(Topology { name, config, spouts, bolts: graph.field(2, "bolts", components)? })
    })
}

fn config(json: &Value) -> Result<Config> {
    serde_json::from_slice(json.bytes()?).context("expected a JSON object")
}

fn component(spec: &Value) -> Result<Component> {
    let code = spec.field(1, "the component's object", code)?;
    spec.field(2, "common", |common| {
        let source = |id: &Value| {
            Ok((id.field(1, "componentId", Value::text)?, id.field(2, "streamId", Value::text)?))
        };
        let fields = |stream: &Value| stream.field(1, "output_fields", Value::texts);
        Ok(Component {
            code,
            inputs: common.field(1, "inputs", |inputs| inputs.map(source, grouping))?,
            streams: common.field(2, "streams", |streams| streams.map(Value::text, fields))?,
            executors: common.optional(3, "parallelism_hint", Value::count)?.unwrap_or(1).max(1),
            config: common.optional(4, "json_conf", config)?.unwrap_or_default(),
        })
    })
}

fn class_name(object: &Value) -> Result<String> {
    object.field(1, "full_class_name", Value::text)
}

fn code(object: &Value) -> Result<Code> {
    let Some(shell) = object.get(2) else {
        return Ok(Code::Java(object.optional(3, "java_object", class_name)?));
    };
    let program = shell.field(1, "execution_command", Value::text)?;
    let script = shell.optional(2, "script", Value::text)?.filter(|script| !script.is_empty());
    let packs = script.as_ref().is_some_and(|script| script.starts_with("-s msgpack "));
    ensure!(!packs, "{}", crate::streamparse::ONLY_JSON);
    // As in Storm, the script is one argument whatever it holds. streamparse splits its own.
    Ok(Code::Shell([program].into_iter().chain(script).collect()))
}

fn grouping(union: &Value) -> Result<Grouping> {
    Ok(match (1..=8).find_map(|id| Some((id, union.get(id)?))) {
        Some((1, fields)) => Grouping::by(fields.texts()?),
        Some((2, _)) => Grouping::Keyless("shuffle"),
        Some((3, _)) => Grouping::Keyless("all"),
        Some((4, _)) => Grouping::Keyless("none"),
        Some((5, _)) => Grouping::Keyless("direct"),
        Some((6, object)) => Grouping::Java(Some(class_name(object)?)),
        Some((7, _)) => Grouping::Java(None),
        Some((8, _)) => Grouping::Keyless("local-or-shuffle"),
        _ => bail!("a grouping is of no known kind"),
    })
}
