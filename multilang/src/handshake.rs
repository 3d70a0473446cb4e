//! The first message to a child: the configuration, and its place in the topology.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};
use squall_topology::plan::Plan;
use squall_topology::{Grouping, Guarantee, TaskContext};

pub fn handshake(context: &TaskContext, own: &Map<String, Value>, pid_folder: &Path) -> String {
    let (plan, component) = (context.plan(), context.component());
    let [mut outputs, mut targets, mut groupings, mut fields] = [(); 4].map(|()| json!({}));
    for (index, stream) in component.streams.iter().enumerate() {
        outputs[&stream.name] = json!(stream.fields);
        for (bolt, input) in plan.readers(plan.component_index(context.task()), index) {
            targets[&stream.name][&bolt.name] = grouping(&bolt.inputs[input].grouping);
        }
    }
    for input in &component.inputs {
        let (source, stream) = plan.source(input);
        groupings[&source.name][&stream.name] = grouping(&input.grouping);
        fields[&source.name][&stream.name] = json!(stream.fields);
    }
    let owners: Map<_, _> =
        plan.tasks().map(|task| (task.to_string(), json!(plan.component_of(task).name))).collect();
    let streams: Vec<_> = component.streams.iter().map(|stream| &stream.name).collect();
    let message = json!({
        "conf": configuration(plan, own, component.tick),
        "pidDir": pid_folder.to_string_lossy(),
        "context": {
            "taskid": context.task(),
            "componentid": component.name,
            "task->component": owners,
            "streams": streams,
            "stream->outputfields": outputs,
            "stream->target->grouping": targets,
            "source->stream->grouping": groupings,
            "source->stream->fields": fields,
        },
    });
    message.to_string()
}

/// The component's own, over the job's, over its settings by Storm's names.
fn configuration(plan: &Plan, own: &Map<String, Value>, tick: Option<Duration>) -> Value {
    let settings = &plan.settings;
    let mut configuration = json!({
        "topology.name": plan.name,
        "topology.debug": false,
        "topology.workers": settings.workers,
        "topology.acker.executors": u32::from(settings.guarantee != Guarantee::AtMostOnce),
        "topology.max.spout.pending": settings.max_pending,
        "topology.enable.message.timeouts": settings.message_timeout.is_some(),
        "topology.message.timeout.secs": settings.message_timeout.map(seconds),
        "topology.tick.tuple.freq.secs": tick.map(seconds),
    });
    for (key, value) in settings.config.iter().chain(own) {
        configuration[key] = value.clone();
    }
    configuration
}

/// An integer, as in Storm, if it can be one.
pub fn seconds(duration: Duration) -> Value {
    match duration.subsec_nanos() {
        0 => json!(duration.as_secs()),
        _ => json!(duration.as_secs_f64()),
    }
}

fn grouping(grouping: &Grouping) -> Value {
    match grouping {
        Grouping::Fields(key) => json!({"type": "FIELDS", "fields": key}),
        // These two are described as Storm builds them.
        Grouping::Global => json!({"type": "FIELDS", "fields": []}),
        Grouping::PartialKey(_) | Grouping::Custom(_) => json!({"type": "CUSTOM_SERIALIZED"}),
        _ => json!({"type": grouping.name().to_uppercase().replace('-', "_")}),
    }
}
