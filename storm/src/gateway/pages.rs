//! What the REST routes answer, under Storm UI's field names. A figure that Squall does not
//! measure is null.

use serde_json::{Value, json};
use squall_protocol::container::ContainerState;
use squall_protocol::figures::ComponentFigures;
use squall_protocol::job::{ComponentStats, ContainerStatus, ErrorReport};
use squall_protocol::{Resources, UnixMillis};

use super::cluster::{Supervisor, Topology, cpu_percent, megabytes, version};

/// The only window that counts are kept for.
const WINDOW: &str = ":all-time";
const WINDOW_IN_WORDS: &str = "All time";

pub fn cluster(supervisors: &[Supervisor], topologies: &[Topology]) -> Value {
    let slots = |count: fn(&Supervisor) -> u64| supervisors.iter().map(count).sum::<u64>();
    let (all_slots, used_slots) = (slots(Supervisor::slots), slots(Supervisor::used_slots));
    let total = supervisors.iter().map(|it| it.0.spec.capacity).sum::<Resources>();
    let used = supervisors.iter().map(|it| it.0.used).sum::<Resources>();
    let share = |amount: fn(Resources) -> f64| match amount(total) {
        0.0 => 0.0,
        total => 100.0 * amount(used) / total,
    };
    let tasks: u64 = topologies.iter().map(Topology::tasks).sum();
    json!({
        "stormVersion": version(), "supervisors": supervisors.len(), "topologies": topologies.len(),
        "slotsTotal": all_slots, "slotsUsed": used_slots, "slotsFree": all_slots - used_slots,
        "executorsTotal": tasks, "tasksTotal": tasks, "schedulerDisplayResource": true,
        "totalMem": megabytes(total), "totalCpu": cpu_percent(total),
        "availMem": megabytes(total - used), "availCpu": cpu_percent(total - used),
        "memAssignedPercentUtil": share(megabytes), "cpuAssignedPercentUtil": share(cpu_percent),
    })
}

pub fn supervisors(supervisors: &[Supervisor]) -> Value {
    let entry = |supervisor: &Supervisor| {
        let (node, slots, used_slots) =
            (&supervisor.0, supervisor.slots(), supervisor.used_slots());
        json!({
            "id": node.spec.name, "host": supervisor.host(), "version": version(),
            "uptime": null, "uptimeSeconds": null,
            "slotsTotal": slots, "slotsUsed": used_slots, "slotsFree": slots - used_slots,
            "totalMem": megabytes(node.spec.capacity), "totalCpu": cpu_percent(node.spec.capacity),
            "usedMem": megabytes(node.used), "usedCpu": cpu_percent(node.used),
        })
    };
    let entries: Vec<_> = supervisors.iter().map(entry).collect();
    json!({"supervisors": entries, "schedulerDisplayResource": true})
}

pub fn topologies(topologies: &[Topology], now: UnixMillis) -> Value {
    let entries: Vec<_> = topologies.iter().map(|topology| summary(topology, now)).collect();
    json!({"topologies": entries, "schedulerDisplayResource": true})
}

fn summary(topology: &Topology, now: UnixMillis) -> Value {
    let (job, uptime) = (&topology.0.summary, topology.uptime_seconds(now));
    json!({
        "id": topology.id(), "encodedId": topology.id(), "name": job.name, "owner": job.tenant,
        "status": topology.status(), "schedulerInfo": job.reason,
        "uptime": in_words(uptime), "uptimeSeconds": uptime,
        "tasksTotal": topology.tasks(), "executorsTotal": topology.tasks(),
        "workersTotal": topology.workers().count(),
        "assignedTotalMem": megabytes(job.used), "assignedCpu": cpu_percent(job.used),
    })
}

pub fn topology(topology: &Topology, now: UnixMillis) -> Value {
    let names = topology.0.report.components.keys();
    let (spouts, bolts): (Vec<_>, Vec<_>) = (names.filter_map(|name| Part::of(topology, name)))
        .partition(|part| part.figures.is_spout());
    let of_spouts = |count: fn(&ComponentStats) -> u64| -> u64 {
        spouts.iter().map(|spout| count(spout.stats)).sum()
    };
    let emitted: u64 = spouts.iter().chain(&bolts).map(|part| part.stats.emitted).sum();
    let rows = |parts: &[Part], id: &str| -> Vec<_> {
        parts.iter().map(|part| joined(part.row(now), json!({id: part.name}))).collect()
    };
    let workers: Vec<_> = topology.workers().map(|it| worker(topology, it)).collect();
    let details = json!({
        "window": WINDOW, "windowHint": WINDOW_IN_WORDS, "schedulerDisplayResource": true,
        "spouts": rows(&spouts, "spoutId"), "bolts": rows(&bolts, "boltId"), "workers": workers,
        "topologyStats": all_time(json!({
            "emitted": emitted, "transferred": null, "completeLatency": complete_latency(&spouts),
            "acked": of_spouts(|it| it.acked), "failed": of_spouts(|it| it.failed),
        })),
    });
    joined(summary(topology, now), details)
}

fn worker(topology: &Topology, container: &ContainerStatus) -> Value {
    let address = match &container.state {
        Some(ContainerState::Running { address: Some(address), .. }) => address.rsplit_once(':'),
        _ => None,
    };
    let (host, port) = address.unzip();
    json!({
        "supervisorId": container.node, "host": host,
        "port": port.and_then(|port| port.parse::<u16>().ok()),
        "topologyId": topology.id(), "topologyName": topology.0.summary.name,
        "assignedMemOnHeap": megabytes(container.resources),
        "assignedCpu": cpu_percent(container.resources),
    })
}

pub fn component(topology: &Topology, name: &str, now: UnixMillis) -> Option<Value> {
    let (job, part) = (&topology.0.summary, Part::of(topology, name)?);
    let (kind, stats_key) =
        if part.figures.is_spout() { ("spout", "spoutSummary") } else { ("bolt", "boltStats") };
    let errors =
        part.errors.iter().map(|error| joined(timing(error, now), json!({"error": error.cause})));
    let inputs = part.figures.inputs.iter();
    let inputs = inputs.map(|input| json!({"component": input.from, "stream": input.stream}));
    Some(json!({
        "id": name, "componentType": kind, "name": job.name, "user": job.tenant,
        "topologyId": topology.id(), "encodedTopologyId": topology.id(),
        "topologyStatus": topology.status(), "window": WINDOW, "windowHint": WINDOW_IN_WORDS,
        "executors": part.stats.tasks, "tasks": part.stats.tasks,
        stats_key: all_time(part.counts()), "componentErrors": Vec::from_iter(errors),
        "inputStats": Vec::from_iter(inputs), "outputStats": [], "executorStats": [],
    }))
}

/// A spout or a bolt.
struct Part<'a> {
    name: &'a str,
    stats: &'a ComponentStats,
    figures: &'a ComponentFigures,
    /// The latest first.
    errors: Vec<&'a ErrorReport>,
}

impl<'a> Part<'a> {
    fn of(topology: &'a Topology, name: &'a str) -> Option<Self> {
        let report = &topology.0.report;
        let mut errors: Vec<_> = report.errors.iter().filter(|it| it.component == name).collect();
        errors.sort_by_key(|error| std::cmp::Reverse(error.last_seen));
        let figures = report.figures.components.get(name)?;
        Some(Self { name, stats: report.components.get(name)?, figures, errors })
    }

    fn counts(&self) -> Value {
        let ComponentStats { emitted, acked, failed, .. } = self.stats;
        let counts =
            json!({"emitted": emitted, "transferred": null, "acked": acked, "failed": failed});
        if self.figures.is_spout() {
            let latency = complete_latency(std::slice::from_ref(self));
            return joined(counts, json!({"completeLatency": latency}));
        }
        let ComponentFigures { tasks, inputs, load, .. } = self.figures;
        let busy_ms_a_second: f64 = tasks.iter().map(|task| f64::from(task.busy) * 10.0).sum();
        let tuples_a_second = inputs.iter().map(|input| f64::from(input.rate)).sum();
        let own = json!({
            "executed": acked + failed, "capacity": ratio(load.busy.into(), 100.0),
            "executeLatency": ratio(busy_ms_a_second, tuples_a_second), "processLatency": null,
        });
        joined(counts, own)
    }

    fn row(&self, now: UnixMillis) -> Value {
        let last = self.errors.first();
        let own = json!({
            "executors": self.stats.tasks, "tasks": self.stats.tasks,
            "lastError": last.map_or("", |error| &error.cause),
            "errorTime": null, "errorLapsedSecs": null,
        });
        joined(joined(self.counts(), own), last.map(|error| timing(error, now)).into())
    }
}

fn timing(error: &ErrorReport, now: UnixMillis) -> Value {
    let lapsed = now.saturating_sub(error.last_seen) / 1000;
    json!({"errorTime": error.last_seen / 1000, "errorLapsedSecs": lapsed})
}

/// In milliseconds, with each spout weighed by its rate of acks.
fn complete_latency(spouts: &[Part]) -> String {
    let (mut total, mut weights) = (0.0, 0.0);
    for Part { figures, .. } in spouts {
        if let Some(latency) = figures.latency {
            total += latency.mean.as_secs_f64() * 1e3 * f64::from(figures.load.acked);
            weights += f64::from(figures.load.acked);
        }
    }
    ratio(total, weights)
}

/// Storm gives these as text, and as zero where nothing happened.
fn ratio(amount: f64, of: f64) -> String {
    format!("{:.3}", if amount > 0.0 && of > 0.0 { amount / of } else { 0.0 })
}

fn all_time(counts: Value) -> Value {
    json!([joined(counts, json!({"window": WINDOW, "windowPretty": WINDOW_IN_WORDS}))])
}

fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

/// As in `1h 0m 5s`.
fn in_words(seconds: u64) -> String {
    let larger = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm')];
    let larger = larger.iter().skip_while(|(count, _)| *count == 0);
    larger.map(|(count, unit)| format!("{count}{unit} ")).collect::<String>()
        + &format!("{}s", seconds % 60)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use squall_protocol::figures::{Edge, Latency, Load};

    use super::*;

    fn part<'a>(stats: &'a ComponentStats, figures: &'a ComponentFigures) -> Part<'a> {
        Part { name: "part", stats, figures, errors: Vec::new() }
    }

    #[test]
    fn a_bolts_latency_is_its_busy_time_over_its_tuples() {
        let load = |busy| Load { busy, ..Load::default() };
        let input =
            Edge { from: "a".into(), stream: "b".into(), grouping: "c".into(), rate: 400.0 };
        let (inputs, tasks) = (vec![input], vec![load(20), load(80)]);
        let figures = ComponentFigures { inputs, tasks, load: load(80), ..Default::default() };
        let counts = part(&ComponentStats::default(), &figures).counts();
        assert_eq!([&counts["capacity"], &counts["executeLatency"]], ["0.800", "2.500"]);
    }

    #[test]
    fn a_topologys_latency_leans_towards_its_busier_spout() {
        let figures = [(10, 3.0), (50, 1.0)].map(|(millis, acked)| {
            let mean = Duration::from_millis(millis);
            let latency = Some(Latency { mean, p50: mean, p95: mean, p99: mean });
            ComponentFigures {
                latency,
                load: Load { acked, ..Load::default() },
                ..Default::default()
            }
        });
        let stats = ComponentStats::default();
        assert_eq!(complete_latency(&figures.each_ref().map(|it| part(&stats, it))), "20.000");
        assert_eq!(complete_latency(&[]), "0.000");
    }

    #[test]
    fn an_uptime_starts_at_its_largest_unit() {
        assert_eq!([0, 65, 86_405].map(in_words), ["0s", "1m 5s", "1d 0h 0m 5s"]);
    }
}
