//! The calls of Nimbus's Thrift service.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::json;
use squall_client::Error;
use squall_protocol::job::{JobRef, Layout};
use squall_protocol::limits::MAX_FOLDER_BYTES;
use squall_protocol::manager::{Kill, Rebalance, SetActive};
use squall_protocol::{Name, Refusal};
use thrift::ApplicationErrorKind;

use super::cluster::{self, Cluster, Supervisor, Topology};
use super::frames::{MAX_FRAME_BYTES, Reply};
use super::uploads::Uploads;
use super::{Submit, archive};
use crate::wire::{self, Value};
use crate::{Target, Translation, manifest};

const DEFAULT_DRAIN_SECONDS: u32 = 30;
const REBALANCE_PATIENCE: Duration = Duration::from_secs(60);
const INITIALLY_INACTIVE: Value = Value::I32(2);

#[derive(Clone, Copy, PartialEq)]
enum Exception {
    AlreadyAlive,
    NotAlive,
    InvalidTopology,
    Authorization,
}

/// In the order of their fields, from 1.
fn exceptions(method: &str) -> &'static [Exception] {
    use Exception::*;
    match method {
        "submitTopology" | "submitTopologyWithOpts" => {
            &[AlreadyAlive, InvalidTopology, Authorization]
        }
        "rebalance" => &[NotAlive, InvalidTopology, Authorization],
        "killTopology" | "killTopologyWithOpts" | "activate" | "deactivate" => {
            &[NotAlive, Authorization]
        }
        _ => &[Authorization],
    }
}

/// The field of the exception that the method declares for such an error.
fn exception_field(method: &str, error: &anyhow::Error) -> Option<i16> {
    use Exception::*;
    let fitting: &[Exception] = match error.downcast_ref() {
        Some(Error::Refused(Refusal::Denied(_))) => &[Authorization],
        Some(Error::Refused(Refusal::NotFound(_))) => &[NotAlive, InvalidTopology],
        Some(Error::Refused(Refusal::Conflict(_))) => &[AlreadyAlive, InvalidTopology],
        Some(Error::Refused(Refusal::Invalid(_) | Refusal::Limit(_))) | None => &[InvalidTopology],
        Some(_) => &[],
    };
    (1..).zip(exceptions(method)).find(|(_, it)| fitting.contains(it)).map(|(field, _)| field)
}

pub struct Nimbus {
    cluster: Cluster,
    submit: Submit,
    address: SocketAddr,
    started: Instant,
    uploads: Mutex<Uploads>,
}

impl Nimbus {
    pub fn new(cluster: Cluster, submit: Submit, address: SocketAddr) -> Self {
        Self { cluster, submit, address, started: Instant::now(), uploads: Mutex::default() }
    }

    pub async fn answer(&self, method: String, arguments: Value) -> Reply {
        let error = match self.call(&method, &arguments).await {
            Ok(reply) => return reply,
            Err(error) => error,
        };
        let Some(field) = exception_field(&method, &error) else {
            return Reply::Undeclared(ApplicationErrorKind::InternalError, error);
        };
        let message = format!("{error:#}");
        tracing::warn!("refused {method}: {message}");
        Reply::Declared(Value::of([(field, Value::of([(1, message.as_str().into())]))]))
    }

    async fn call(&self, method: &str, arguments: &Value) -> Result<Reply> {
        let first = |name| arguments.field(1, name, Value::text);
        let mut result = None;
        match method {
            "getClusterInfo" => result = Some(self.cluster_summary().await?),
            "getLeader" => result = Some(self.own_summary()),
            "getNimbusConf" => result = Some(self.configuration().as_str().into()),
            "isTopologyNameAllowed" => {
                result = Some(Value::Bool(first("name")?.parse::<Name>().is_ok()));
            }
            "beginFileUpload" => result = Some(self.uploads.lock().begin()?.as_str().into()),
            "uploadChunk" => {
                let chunk = arguments.field(2, "chunk", Value::bytes)?;
                self.uploads.lock().append(&first("location")?, chunk)?;
            }
            "finishFileUpload" => self.uploads.lock().finish(&first("location")?)?,
            "submitTopology" | "submitTopologyWithOpts" => self.submit(arguments).await?,
            "killTopology" | "killTopologyWithOpts" => {
                let job = self.live_job(&first("name")?).await?;
                let wait = arguments.optional(2, "options", |options| {
                    options.optional(1, "wait_secs", Value::count)
                })?;
                let wait =
                    Duration::from_secs(wait.flatten().unwrap_or(DEFAULT_DRAIN_SECONDS).into());
                self.cluster.client.call(Kill { job, wait }).await?;
            }
            "activate" | "deactivate" => {
                let job = self.live_job(&first("name")?).await?;
                self.cluster.client.call(SetActive { job, active: method == "activate" }).await?;
            }
            "rebalance" => {
                let status = self.live_topology(&first("name")?).await?.0;
                let layout = arguments.optional(2, "options", layout)?.unwrap_or_default();
                // Storm would spread the same workers afresh, for which there is no call.
                ensure!(layout != Layout::default(), "give num_workers or num_executors");
                // The answer does not wait for the job's master, which would refuse it too.
                let known = &status.report.components;
                for name in layout.parallelism.keys() {
                    ensure!(!known.is_empty(), "the topology has yet to start: try again");
                    ensure!(
                        known.contains_key(name),
                        "the topology has no component `{name:.100}`, only {}",
                        Vec::from_iter(known.keys().map(String::as_str)).join(", ")
                    );
                }
                let job = self.cluster.job(status.summary.name);
                let call = Rebalance { job, layout, reset: false, patience: REBALANCE_PATIENCE };
                self.cluster.client.call(call).await?;
            }
            _ => {
                let error = anyhow!("Squall's gateway does not have the call `{method:.100}`");
                return Ok(Reply::Undeclared(ApplicationErrorKind::UnknownMethod, error));
            }
        }
        Ok(Reply::Declared(Value::of(result.map(|result| (0, result)))))
    }

    async fn live_job(&self, name: &str) -> Result<JobRef, Error> {
        Ok(self.cluster.job(self.live_topology(name).await?.0.summary.name))
    }

    async fn live_topology(&self, name: &str) -> Result<Topology, Error> {
        let topology = self.cluster.topology(name).await?;
        let absent = || Refusal::NotFound(format!("no topology `{name:.100}` is running"));
        Ok(topology.ok_or_else(absent)?)
    }

    async fn submit(&self, arguments: &Value) -> Result<()> {
        let topology = wire::topology::submitted(arguments)?;
        let job = self.cluster.job(arguments.field(1, "name", Value::text)?.parse()?);
        let location = arguments.field(2, "uploadedJarLocation", Value::text)?;
        let upload = self.uploads.lock().finished(&location)?;
        let translate = move || -> Result<Translation> {
            let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
            let folder = archive::unpack(upload.reopen()?, scratch.path(), MAX_FOLDER_BYTES)
                .context("cannot unpack the upload")?;
            let translation = manifest::translate(topology, folder, Target::Cluster)?;
            Ok(Translation { _scratch: Some(scratch), ..translation })
        };
        (self.submit)(tokio::task::spawn_blocking(translate).await??).await?;
        tracing::info!("submitted {}", job.name);
        if arguments.get(5).and_then(|options| options.get(1)) == Some(&INITIALLY_INACTIVE) {
            self.cluster.client.call(SetActive { job, active: false }).await?;
        }
        Ok(())
    }

    fn configuration(&self) -> String {
        let configuration = json!({
            "nimbus.seeds": [self.address.ip()],
            "nimbus.thrift.port": self.address.port(),
            "nimbus.thrift.max_buffer_size": MAX_FRAME_BYTES,
        });
        configuration.to_string()
    }

    fn own_summary(&self) -> Value {
        Value::of([
            (1, self.address.ip().to_string().as_str().into()),
            (2, Value::I32(self.address.port().into())),
            (3, int(self.started.elapsed().as_secs())),
            (4, Value::Bool(true)),
            (5, cluster::version().as_str().into()),
        ])
    }

    async fn cluster_summary(&self) -> Result<Value> {
        let supervisors = self.cluster.supervisors().await?;
        let topologies = self.cluster.topologies().await?;
        Ok(Value::of([
            (1, Value::List(supervisors.iter().map(supervisor_summary).collect())),
            (3, Value::List(topologies.iter().map(topology_summary).collect())),
            (4, Value::List(vec![self.own_summary()])),
        ]))
    }
}

fn layout(options: &Value) -> Result<Layout> {
    let executors = |map: &Value| map.map(Value::text, Value::count);
    Ok(Layout {
        workers: options.optional(2, "num_workers", Value::count)?,
        parallelism: options.optional(3, "num_executors", executors)?.unwrap_or_default(),
    })
}

fn int(number: u64) -> Value {
    Value::I32(number.try_into().unwrap_or(i32::MAX))
}

fn supervisor_summary(supervisor: &Supervisor) -> Value {
    let node = &supervisor.0;
    Value::of([
        (1, supervisor.host().into()),
        // The uptime is required, and the cluster does not know it.
        (2, int(0)),
        (3, int(supervisor.slots())),
        (4, int(supervisor.used_slots())),
        (5, node.spec.name.as_str().into()),
        (6, cluster::version().as_str().into()),
        (8, Value::Double(cluster::megabytes(node.used))),
        (9, Value::Double(cluster::cpu_percent(node.used))),
    ])
}

fn topology_summary(topology: &Topology) -> Value {
    let job = &topology.0.summary;
    Value::of([
        (1, topology.id().as_str().into()),
        (2, job.name.as_str().into()),
        (3, int(topology.tasks())),
        (4, int(topology.tasks())),
        (5, int(topology.workers().count() as u64)),
        (6, int(topology.uptime_seconds(cluster::now()))),
        (7, topology.status().into()),
        (513, job.reason.as_str().into()),
        (514, job.tenant.as_str().into()),
        (524, Value::Double(cluster::megabytes(job.used))),
        (526, Value::Double(cluster::cpu_percent(job.used))),
    ])
}
