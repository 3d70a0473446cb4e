//! `top`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use squall_client::Client;
use squall_console::views::{self, Activity, Component, Latency, Status};
use squall_protocol::job::{JobDigest, JobRef};
use squall_protocol::{Name, TenantName, manager};

use super::status::container_table;
use crate::output::{self, or_dash, percent};
use crate::process::StopSignals;

const INTERVAL: Duration = Duration::from_secs(1);
/// To the terminal's second screen, with no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(Args)]
#[command(after_help = "Into a file or a pipe, and with --json, it reports once.")]
pub struct Top {
    /// Show this job's components, or its containers if it is no topology
    name: Option<Name>,
    /// The job's tenant, or the only one to list
    #[arg(long, value_name = "T")]
    tenant: Option<TenantName>,
}

impl Top {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        if json || !io::stdout().is_terminal() {
            return output::line(self.report(client, json).await?);
        }
        let (first, mut stop) = (self.report(client, false).await?, StopSignals::catch()?);
        output::raw(ENTER.as_bytes())?;
        let outcome = tokio::select! {
            failed = self.keep_drawing(client, first) => failed,
            () = stop.next() => Ok(()),
        };
        output::raw(LEAVE.as_bytes()).and(outcome)
    }

    async fn keep_drawing(&self, client: &Client, mut text: String) -> Result<()> {
        loop {
            // Moving down, unlike a newline, does not scroll: what does not fit is overwritten.
            let rows = output::harmless(&text).replace('\n', "\x1b[K\r\x1b[B");
            let footer = format!("{}  Ctrl-C to leave", output::time(output::now()));
            output::raw(format!("\x1b[H{rows}\x1b[J\r\x1b[2B{footer}\x1b[J").as_bytes())?;
            tokio::time::sleep(INTERVAL).await;
            text = self.report(client, false).await.unwrap_or_else(|it| format!("error: {it:#}"));
        }
    }

    async fn report(&self, client: &Client, json: bool) -> Result<String> {
        let tenant = self.tenant.clone();
        if let Some(name) = self.name.clone() {
            let call = manager::Status { job: JobRef { tenant, name }, watch: false };
            let status = Status::from(&client.call(call).await?);
            return Ok(if json { format!("{:#}", json!(status)) } else { one_job(status) });
        }
        let mut live = Vec::new();
        let take = |job: JobDigest| {
            live.extend((!job.summary.state.has_ended()).then(|| Activity::from(&job)));
        };
        client.survey(tenant, take).await?;
        live.sort_by(|a, b| b.flow.acked.unwrap_or(-1.0).total_cmp(&a.flow.acked.unwrap_or(-1.0)));
        Ok(if json { format!("{:#}", json!(live)) } else { jobs(live) })
    }
}

fn jobs(jobs: Vec<Activity>) -> String {
    let header = [
        "NAME",
        "TENANT",
        "STATE",
        "CPU",
        "ACKED/S",
        "FAILED/S",
        "P99",
        "LAG",
        "BOTTLENECK",
        "REASON",
    ];
    let rows = jobs.into_iter().map(|it| {
        let views::Job { name, tenant, state, used, reason, .. } = it.job;
        let [acked, failed, lag] =
            [it.flow.acked, it.flow.failed, it.flow.lag].map(|it| or_dash(it.map(amount)));
        let (cpu, bottleneck) = (or_dash(used.cpu), or_dash(it.bottleneck));
        let reason = reason.lines().next().unwrap_or_default().to_owned();
        [
            name,
            tenant,
            state.into(),
            cpu,
            acked,
            failed,
            p99(it.flow.latency),
            lag,
            bottleneck,
            reason,
        ]
    });
    output::tabulate(header, rows)
}

fn one_job(Status { job, containers, components, bottleneck, .. }: Status) -> String {
    let held_back = bottleneck.as_ref().map(|it| format!(", and held back by {it}"));
    let table = match components.is_empty() {
        true => container_table(containers),
        false => component_table(components, bottleneck),
    };
    let reason = job.reason.lines().next().map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{}: {}{}{reason}\n\n{table}", job.name, job.state, held_back.unwrap_or_default())
}

fn component_table(components: BTreeMap<String, Component>, bottleneck: Option<String>) -> String {
    let header = [
        "COMPONENT",
        "TASKS",
        "EMITTED/S",
        "ACKED/S",
        "FAILED/S",
        "CAPACITY",
        "SKEW",
        "P99",
        "LAG",
        "",
    ];
    let mut components = Vec::from_iter(components);
    components.sort_by(|a, b| b.1.load.capacity.total_cmp(&a.1.load.capacity));
    let rows = components.into_iter().map(|(name, it)| {
        let mark = if bottleneck.as_ref() == Some(&name) { "bottleneck" } else { "" }.to_owned();
        let [emitted, acked, failed] = [it.load.emitted, it.load.acked, it.load.failed].map(amount);
        let capacity = percent(it.load.capacity);
        let (skew, lag) = (or_dash(it.skew), or_dash(it.lag.map(amount)));
        [
            name,
            it.tasks.to_string(),
            emitted,
            acked,
            failed,
            capacity,
            skew,
            p99(it.latency),
            lag,
            mark,
        ]
    });
    output::tabulate(header, rows)
}

fn amount(number: f64) -> String {
    match number {
        1e6.. => format!("{:.1}M", number / 1e6),
        1e3.. => format!("{:.1}k", number / 1e3),
        _ => format!("{}", (number * 10.0).round() / 10.0),
    }
}

fn p99(latency: Option<Latency>) -> String {
    or_dash(latency.map(|it| format!("{:.1?}", Duration::from_secs_f64(it.p99.min(1e9)))))
}
