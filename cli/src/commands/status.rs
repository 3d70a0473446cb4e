//! `list`, `status` and `errors`.

use std::fmt::Write;

use anyhow::Result;
use serde_json::{Value, json};
use squall_client::Client;
use squall_console::views::{self, Container, most_frequent_first, state_name};
use squall_protocol::TenantName;
use squall_protocol::job::{
    ComponentStats, ErrorReport, JobChange, JobRef, JobState, JobStatus, JobSummary,
};
use squall_protocol::manager::{ListJobs, Status};
use squall_protocol::units::{format_cpu, format_size};

use crate::output::{self, or_dash, percent, time};

/// How many kinds of failure accompany the news that a job did not succeed.
const TOP_ERRORS: usize = 3;

pub fn status_json(status: &JobStatus) -> Value {
    json!(views::Status::from(status))
}

pub async fn list(client: &Client, tenant: Option<TenantName>, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ListJobs { tenant }).await?,
        |job| json!(views::Job::from(job)),
        ["NAME", "TENANT", "STATE", "CPU", "MEMORY", "SUBMITTED", "REASON"],
        |job| {
            [
                job.name.to_string(),
                job.tenant.to_string(),
                state_name(job.state).into(),
                format_cpu(job.used.millicores),
                format_size(job.used.memory_bytes),
                time(job.submitted),
                job.reason.lines().next().unwrap_or_default().into(),
            ]
        },
    )
}

pub async fn status(client: &Client, job: JobRef, json: bool) -> Result<()> {
    let tenant = job.tenant.as_ref().map(|it| format!(" --tenant {it}")).unwrap_or_default();
    let status = client.call(Status { job, watch: false }).await?;
    if json {
        return output::json(&status_json(&status));
    }
    let views::Status { containers, components, bottleneck, .. } = views::Status::from(&status);
    let bottleneck = bottleneck.map(|name| {
        let capacity = components.get(&name).map(|it| percent(it.load.capacity));
        format!("{name}, at {} of its capacity", or_dash(capacity))
    });
    let JobStatus { summary, report, revisions, .. } = status;
    let change = revisions.changes.last().map(JobChange::to_string).unwrap_or_default();
    let facts = [
        ("Name", summary.name.to_string()),
        ("Tenant", summary.tenant.to_string()),
        ("State", state_name(summary.state).into()),
        ("Reason", summary.reason.clone()),
        (
            "Note",
            if summary.reason.contains(&report.note) { String::new() } else { report.note.clone() },
        ),
        ("Bottleneck", bottleneck.unwrap_or_default()),
        ("Revision", revisions.current.to_string()),
        ("Change", if summary.reason.contains(&change) { String::new() } else { change }),
        ("Layout", revisions.layout.to_string()),
        ("Submitted", time(summary.submitted)),
        ("Priority", summary.priority.to_string()),
        ("Using", summary.used.to_string()),
    ];
    for (label, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        output::line(format_args!("{label:<11}{}", indented(value, 11)))?;
    }
    if !containers.is_empty() {
        output::line(format_args!("\n{}", container_table(containers)))?;
    }
    if !report.components.is_empty() {
        print_components(report.components)?;
    }
    if !report.errors.is_empty() {
        output::line(format_args!("\nTo see what failed: squall errors {}{tenant}", summary.name))?;
    }
    Ok(())
}

pub fn container_table(containers: Vec<Container>) -> String {
    let rows = containers.into_iter().map(|it| {
        let Container { role, slot, node, state, pid, restarts, reason, .. } = it;
        [
            role.into(),
            slot.to_string(),
            node,
            state.into(),
            or_dash(pid),
            restarts.to_string(),
            reason,
        ]
    });
    output::tabulate(["ROLE", "SLOT", "NODE", "STATE", "PID", "RESTARTS", "REASON"], rows)
}

fn print_components(components: impl IntoIterator<Item = (String, ComponentStats)>) -> Result<()> {
    let rows = components.into_iter().map(|(name, it)| {
        let metrics: Vec<_> = it.metrics.iter().map(|(key, sum)| format!("{key}={sum}")).collect();
        let [tasks, emitted, acked, failed] =
            [it.tasks.into(), it.emitted, it.acked, it.failed].map(|count| count.to_string());
        [name, tasks, emitted, acked, failed, metrics.join(" ")]
    });
    output::line("")?;
    output::table(["COMPONENT", "TASKS", "EMITTED", "ACKED", "FAILED", "METRICS"], rows)
}

pub async fn errors(client: &Client, job: JobRef, json: bool) -> Result<()> {
    let status = client.call(Status { job, watch: false }).await?;
    let errors = most_frequent_first(&status);
    if json {
        return output::json(&json!(views::JobError::all_in(&status)));
    }
    if errors.is_empty() {
        output::note(format_args!("{} has reported no failed tuples.", status.summary.name));
    }
    for error in errors {
        let mut text = format!("{}\n  last seen: {}\n", describe(error), time(error.last_seen));
        if let Some(backtrace) = &error.backtrace {
            writeln!(text, "  backtrace:\n    {}", indented(backtrace, 4))?;
        }
        output::line(text)?;
    }
    Ok(())
}

pub fn describe(error: &ErrorReport) -> String {
    let ErrorReport { component, cause, count, sample, .. } = error;
    let times = if *count == 1 { "once".to_owned() } else { format!("{count} times") };
    let sample = sample.as_ref().map(|tuple| format!("\n  sample: {tuple}")).unwrap_or_default();
    format!("{component} failed {times}: {}{sample}", indented(cause, 2))
}

/// Says what has become of a job, with the reason and its most frequent errors.
pub fn outcome(status: &JobStatus) -> String {
    let JobSummary { name, state, reason, .. } = &status.summary;
    let mut text = match state {
        JobState::Succeeded | JobState::Failed => format!("{name} {}", state_name(*state)),
        JobState::Killed => format!("{name} was killed"),
        _ => format!("{name} is {}", state_name(*state)),
    };
    if !reason.is_empty() {
        text += &format!(": {}", indented(reason, 2));
    }
    let adds_to_reason = |it: &&ErrorReport| it.sample.is_some() || !reason.contains(&it.cause);
    for error in most_frequent_first(status).into_iter().filter(adds_to_reason).take(TOP_ERRORS) {
        text += &format!("\n{}", describe(error));
    }
    text
}

/// Keeps the later lines of `text` from passing for lines of ours.
pub fn indented(text: &str, columns: usize) -> String {
    text.trim_end().replace('\n', &format!("\n{:columns$}", ""))
}
