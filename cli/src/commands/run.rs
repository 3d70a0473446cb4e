//! `run`.

use std::env;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use squall_client::Client;
use squall_node_agent::{Mode, output_failure};
use squall_protocol::BlobHash;
use squall_protocol::access::Hidden;
use squall_protocol::job::{JobSpec, JobState};
use squall_protocol::manager::{Kill, ListNodes, SetSecret};
use squall_protocol::units::format_size;

use super::status::outcome;
use super::submit;
use super::trouble::Commentary;
use crate::flags::Source;
use crate::local::LocalCluster;
use crate::local::sweeper::Sweeper;
use crate::output::note;
use crate::package::{self, Options, Package};
use crate::process::{StopSignals, run_server};

/// More than any job asks for: nothing limits CPU here, so it should keep nothing waiting.
const OFFERED_MILLICORES: u64 = 1_000_000_000;
const DRAIN: Duration = Duration::from_secs(30);
const OUTPUT_CHECK: Duration = Duration::from_millis(250);

#[derive(Args)]
#[command(after_help = "A secret such as db-key is read from the variable SQUALL_SECRET_DB_KEY.")]
pub struct Run {
    #[command(flatten)]
    source: Source,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let options = Options { in_place: true, ..self.source.options() };
        let package = package::prepare(&self.source.job, &options)?;
        let secrets = secrets_from_environment(&package.spec)?;
        let sweeper = Sweeper::start()?;
        run_server("off", async {
            let mut cluster = LocalCluster::start(&sweeper).await?;
            let outcome = run(&mut cluster, &sweeper, package, secrets).await;
            cluster.stop().await;
            match output_failure(&sweeper.agent_data(1)) {
                // Its reader, such as `head`, has had enough.
                Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                Some(error) => Err(error).context("cannot write the job's output"),
                None => outcome,
            }
        })
    }
}

fn secrets_from_environment(spec: &JobSpec) -> Result<Vec<SetSecret>> {
    let secrets = spec.secrets.iter().map(|name| {
        let suffix = name.as_str().to_uppercase().replace(['-', '.'], "_");
        let variable = format!("SQUALL_SECRET_{suffix}");
        let value = env::var_os(&variable)
            .with_context(|| format!("the job needs the secret {name}: set {variable}"))?;
        Ok(SetSecret { tenant: None, name: name.clone(), value: Hidden(value.into_vec()) })
    });
    secrets.collect()
}

async fn run(
    cluster: &mut LocalCluster,
    sweeper: &Sweeper,
    mut package: Package,
    secrets: Vec<SetSecret>,
) -> Result<()> {
    let directory = package.folder.clone().map_or_else(env::current_dir, Ok)?;
    let program = std::path::absolute(&package.blobs[0].file)?;
    let configure = |config: &mut squall_node_agent::Config| {
        config.millicores = Some(OFFERED_MILLICORES);
        config.labels = package.spec.smallest_unit.placement.labels.clone();
        config.mode = Mode::Foreground { directory, program };
    };
    cluster.add_agent(sweeper, configure).await?;
    let client = cluster.client.clone();
    check_memory(&client, &package.spec).await?;
    stand_in_for_program(&client, &mut package).await?;
    for secret in secrets {
        client.call(secret).await?;
    }
    let output_fails = async {
        while output_failure(&sweeper.agent_data(1)).is_none() {
            tokio::time::sleep(OUTPUT_CHECK).await;
        }
    };
    tokio::select! {
        () = output_fails => Ok(()),
        error = cluster.failure() => Err(error),
        outcome = see_through(&client, package) => outcome,
    }
}

/// The agent runs the program where it lies. A job must still name a stored blob, and an empty one
/// saves copying the whole executable.
async fn stand_in_for_program(client: &Client, package: &mut Package) -> Result<()> {
    let empty = BlobHash(blake3::hash(&[]).into());
    package.spec.artifacts.program = empty;
    Ok(client.upload(None, empty, Path::new("/dev/null")).await?)
}

/// On a cluster such a job could wait for a larger node. Here none will come.
async fn check_memory(client: &Client, spec: &JobSpec) -> Result<()> {
    let unit = &spec.smallest_unit;
    let needed = (unit.each * unit.count.into() + spec.master_resources).memory_bytes;
    let nodes = client.call(ListNodes).await?;
    let offered = nodes.iter().map(|node| node.spec.capacity.memory_bytes).sum();
    ensure!(
        needed <= offered,
        "the job needs {} of memory to start, and this host has {}: lower its `resources`",
        format_size(needed),
        format_size(offered)
    );
    Ok(())
}

async fn see_through(client: &Client, package: Package) -> Result<()> {
    let mut stop = StopSignals::catch()?;
    let (job, _) = submit::send(client, None, package).await?;
    let mut watch = Commentary::on_failures(client.watch(job.clone()));
    let mut draining = false;
    loop {
        tokio::select! {
            status = watch.next() => {
                let status = status?;
                match status.summary.state {
                    JobState::Succeeded => return Ok(()),
                    JobState::Killed if draining => return Ok(()),
                    JobState::Failed | JobState::Killed => bail!(outcome(&status)),
                    _ => {}
                }
            }
            () = stop.next() => {
                ensure!(!draining, "stopped before the job had drained");
                draining = true;
                note("squall: draining; Ctrl-C again stops at once");
                // If this is refused, the job has just ended by itself.
                client.call(Kill { job: job.clone(), wait: DRAIN }).await.ok();
            }
        }
    }
}
