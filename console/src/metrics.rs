//! One caller's view of the cluster, in Prometheus's format. Each scrape has a recorder of its own,
//! so nothing is kept between scrapes, and no tenant sees another's.

use metrics::{Key, KeyName, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use squall_protocol::Resources;
use squall_protocol::job::JobDigest;
use squall_protocol::manager::{ClusterInfo, NodeInfo};
use squall_protocol::tenant::TenantInfo;

use crate::views::{Component, node_state_name, state_name};

/// Jobs name their components and metrics, so each is bounded, and so is the whole.
const MAX_COMPONENTS: usize = 128;
const MAX_OWN_METRICS: usize = 16;
const MAX_LABEL_BYTES: usize = 128;
const MAX_SERIES: usize = 100_000;

/// Counters are those that end in `_total`.
const HELP: &[(&str, &str)] = &[
    ("manager_reachable", "Whether the manager answers the leader."),
    ("manager_leader", "Whether the manager leads."),
    ("node_state", "1 for the node's present state."),
    ("node_capacity_cpu_cores", "The CPU that the node offers."),
    ("node_capacity_memory_bytes", "The memory that the node offers."),
    ("node_used_cpu_cores", "The CPU that is granted on the node."),
    ("node_used_memory_bytes", "The memory that is granted on the node."),
    ("tenant_guarantee_cpu_cores", "The CPU that the tenant can always get."),
    ("tenant_guarantee_memory_bytes", "The memory that the tenant can always get."),
    ("tenant_max_cpu_cores", "The most CPU that the tenant can use, if limited."),
    ("tenant_max_memory_bytes", "The most memory that the tenant can use, if limited."),
    ("tenant_used_cpu_cores", "The CPU that is granted to the tenant."),
    ("tenant_used_memory_bytes", "The memory that is granted to the tenant."),
    ("tenant_storage_used_bytes", "The tenant's artifacts and stored state."),
    ("tenant_storage_max_bytes", "The room for them, if limited."),
    ("job_state", "1 for the job's present state."),
    ("job_used_cpu_cores", "The CPU that is granted to the job."),
    ("job_used_memory_bytes", "The memory that is granted to the job."),
    ("job_restarts", "Restarts of the containers that the job's status lists."),
    ("job_checkpoint_timestamp_seconds", "When the last checkpoint was stored."),
    ("job_checkpoint_duration_seconds", "How long the last checkpoint took."),
    ("job_checkpoint_size_bytes", "The size of the stored state."),
    ("component_tasks", "The component's parallelism."),
    ("component_emitted_total", "Tuples emitted."),
    ("component_acked_total", "A bolt's tuples, or a spout's messages, that were acked."),
    ("component_failed_total", "A bolt's tuples, or a spout's messages, that failed."),
    ("component_capacity_ratio", "The share of time in which its busiest task could take no more."),
    ("component_blocked_ratio", "The highest share of time that a task waited for a receiver."),
    ("component_latency_seconds", "A spout's recent time from emit to ack."),
    ("component_lag_messages", "The messages that a spout has yet to read."),
    ("component_metric", "A metric of the component's own, summed over its tasks."),
    ("metrics_omitted", "Series, components and metrics left out to keep within the limits."),
];

const SOURCE: Metadata = Metadata::new(module_path!(), Level::INFO, None);

type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Default)]
pub struct Scrape {
    samples: Vec<(Key, f64)>,
    omitted: usize,
}

impl Scrape {
    pub fn of_cluster(cluster: &ClusterInfo, nodes: &[NodeInfo], tenants: &[TenantInfo]) -> Self {
        let mut scrape = Self::default();
        for manager in &cluster.managers {
            let labels = &[("manager", &*manager.address)];
            scrape.add("manager_reachable", labels, manager.reachable.into());
            scrape.add("manager_leader", labels, manager.leader.into());
        }
        for node in nodes {
            let name = ("node", node.spec.name.as_str());
            scrape.add("node_state", &[name, ("state", node_state_name(&node.state))], 1.0);
            scrape.add_resources("node_capacity", &[name], node.spec.capacity);
            scrape.add_resources("node_used", &[name], node.used);
        }
        for tenant @ TenantInfo { quota, .. } in tenants {
            let labels = &[("tenant", tenant.name.as_str())];
            scrape.add_resources("tenant_guarantee", labels, quota.guarantee);
            scrape.add_resources("tenant_max", labels, quota.max);
            scrape.add_resources("tenant_used", labels, tenant.used);
            scrape.add("tenant_storage_used_bytes", labels, tenant.storage_used_bytes as f64);
            if quota.storage_bytes != u64::MAX {
                scrape.add("tenant_storage_max_bytes", labels, quota.storage_bytes as f64);
            }
        }
        scrape
    }

    /// Prometheus keeps the label `job` for itself.
    pub fn add_job(&mut self, JobDigest { summary, restarts, components, figures }: &JobDigest) {
        let job = [("tenant", summary.tenant.as_str()), ("name", summary.name.as_str())];
        self.add("job_state", &[job[0], job[1], ("state", state_name(summary.state))], 1.0);
        if summary.state.has_ended() {
            return;
        }
        self.add_resources("job_used", &job, summary.used);
        self.add("job_restarts", &job, *restarts as f64);
        if let Some(checkpoint) = figures.checkpoint {
            self.add("job_checkpoint_timestamp_seconds", &job, checkpoint.stored as f64 / 1000.0);
            self.add("job_checkpoint_duration_seconds", &job, checkpoint.took.as_secs_f64());
            self.add("job_checkpoint_size_bytes", &job, checkpoint.bytes as f64);
        }
        let components = Component::all(components, figures);
        for (name, component) in self.bounded(components.iter(), MAX_COMPONENTS) {
            self.add_component(&[job[0], job[1], ("component", name)], component);
        }
    }

    fn add_component(&mut self, labels: Labels, it: &Component) {
        self.add("component_tasks", labels, it.tasks.into());
        self.add("component_emitted_total", labels, it.emitted as f64);
        self.add("component_acked_total", labels, it.acked as f64);
        self.add("component_failed_total", labels, it.failed as f64);
        self.add("component_capacity_ratio", labels, it.load.capacity);
        self.add("component_blocked_ratio", labels, it.load.blocked);
        if let Some(lag) = it.lag {
            self.add("component_lag_messages", labels, lag);
        }
        let latencies =
            it.latency.iter().flat_map(|it| [("50", it.p50), ("95", it.p95), ("99", it.p99)]);
        for (percentile, seconds) in latencies {
            let labels = [labels, &[("percentile", percentile)]].concat();
            self.add("component_latency_seconds", &labels, seconds);
        }
        for (name, value) in self.bounded(it.metrics.iter(), MAX_OWN_METRICS) {
            self.add("component_metric", &[labels, &[("metric", name)]].concat(), *value);
        }
    }

    fn bounded<'a, T>(
        &mut self,
        named: impl ExactSizeIterator<Item = (&'a String, T)>,
        most: usize,
    ) -> Vec<(&'a str, T)> {
        let all = named.len();
        let short = named.filter(|(name, _)| name.len() <= MAX_LABEL_BYTES).take(most);
        let kept = Vec::from_iter(short.map(|(name, it)| (name.as_str(), it)));
        self.omitted += all - kept.len();
        kept
    }

    /// An amount with no limit has no series.
    fn add_resources(&mut self, name: &str, labels: Labels, amount: Resources) {
        if amount.millicores != u64::MAX {
            self.add(&format!("{name}_cpu_cores"), labels, amount.cores());
        }
        if amount.memory_bytes != u64::MAX {
            self.add(&format!("{name}_memory_bytes"), labels, amount.memory_bytes as f64);
        }
    }

    fn add(&mut self, name: &str, labels: Labels, value: f64) {
        if self.samples.len() == MAX_SERIES {
            self.omitted += 1;
            return;
        }
        // The exporter takes a doubled backslash for one that is already escaped.
        let escaped = |text: &str| text.replace('\\', r"\\");
        let labels =
            Vec::from_iter(labels.iter().map(|(key, text)| Label::new(*key, escaped(text))));
        self.samples.push((Key::from_parts(format!("squall_{name}"), labels), value));
    }

    pub fn render(mut self) -> String {
        self.samples.push((Key::from_name("squall_metrics_omitted"), self.omitted as f64));
        let recorder = described();
        for (key, value) in self.samples {
            if key.name().ends_with("_total") {
                recorder.register_counter(&key, &SOURCE).absolute(value as u64);
            } else {
                recorder.register_gauge(&key, &SOURCE).set(value);
            }
        }
        recorder.handle().render()
    }
}

fn described() -> PrometheusRecorder {
    let recorder = PrometheusBuilder::new().build_recorder();
    for (name, help) in HELP {
        let key = KeyName::from(format!("squall_{name}"));
        if name.ends_with("_total") {
            recorder.describe_counter(key, None, (*help).into());
        } else {
            recorder.describe_gauge(key, None, (*help).into());
        }
    }
    recorder
}

#[cfg(test)]
mod tests {
    use squall_protocol::job::{ComponentStats, JobState, JobSummary};

    use super::*;

    #[test]
    fn a_job_cannot_make_series_without_bound_or_break_out_of_a_label() {
        let names = (0..100).map(|n| format!("m{n}")).chain(["a\"}\nb 1".into(), "a".repeat(999)]);
        let metrics = names.map(|name| (name, 1.0)).collect();
        let stats = ComponentStats { metrics, ..ComponentStats::default() };
        let summary = JobSummary {
            id: Default::default(),
            name: "j".parse().unwrap(),
            tenant: Default::default(),
            state: JobState::Running,
            reason: String::new(),
            priority: 0,
            submitted: 0,
            used: Resources::ZERO,
        };
        let components = (0..200).map(|n| (format!("c{n}"), stats.clone())).collect();
        let mut scrape = Scrape::default();
        scrape.add_job(&JobDigest {
            summary,
            restarts: 0,
            components,
            figures: Default::default(),
        });
        let text = scrape.render();
        let own = text.lines().filter(|line| line.starts_with("squall_component_metric{"));
        assert_eq!(own.count(), MAX_COMPONENTS * MAX_OWN_METRICS);
        assert!(text.contains(&format!("squall_metrics_omitted {}\n", 72 + 128 * 86)));
        assert!(
            text.lines()
                .all(|it| it.is_empty() || it.starts_with('#') || it.starts_with("squall_"))
        );
    }
}
