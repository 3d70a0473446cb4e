//! Decides what this process is to its job.

use std::process::ExitCode;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use squall_protocol::container::ContainerRole;
use squall_protocol::job::{DESCRIBE_VARIABLE, Description, Layout, Unit};
use squall_topology::Topology;
use squall_topology::plan::Plan;

/// Runs this process's part of the job, and returns the code to exit with.
///
/// `main` runs once where the job is submitted and once in each container, so it must build the
/// same topology every time, and do no work of its own.
pub fn run(topology: Topology) -> ExitCode {
    match play_role(topology) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// What a cluster needs to know of a job before it starts it.
#[doc(hidden)]
pub fn describe(plan: &Plan) -> Description {
    let settings = &plan.settings;
    Description {
        version: squall_protocol::VERSION,
        name: plan.name.clone(),
        priority: settings.priority,
        smallest_unit: Unit {
            each: settings.resources,
            count: settings.workers,
            placement: settings.placement.clone(),
        },
        singleton: settings.singleton,
        outline: squall_app_master::outline(plan),
        functions: plan.components.iter().filter_map(|it| it.function.clone()).collect(),
        secrets: settings.secrets.clone(),
    }
}

fn play_role(mut topology: Topology) -> Result<()> {
    let context = squall_client::container::context()?;
    let as_written = topology.clone();
    if let Some(context) = &context {
        topology.lay_out(&context.layout);
    }
    let program = topology.validate()?;
    // `black_box` keeps the name whole in the executable, where `squall` looks for it.
    if let Some(path) = env::var_os(std::hint::black_box(DESCRIBE_VARIABLE)) {
        let description = serde_json::to_vec(&describe(&program.plan))?;
        return fs::write(path, description).context("cannot write the job's description");
    }
    match context {
        Some(context) if context.launch.role == ContainerRole::Master => {
            let check = move |layout: &Layout| check_layout(as_written.clone(), layout);
            squall_app_master::run_topology(context, program.plan, Box::new(check))
        }
        Some(context) => squall_executor::run_worker(context, program),
        None => {
            let program = env::args().next().unwrap_or_default();
            bail!(
                "this is a Squall job: start it with `squall run {program} -- ARGS`, or submit it"
            )
        }
    }
}

/// Validating makes each component. That is the user's code, which may panic or start a runtime,
/// so it stays off the master's thread.
fn check_layout(mut topology: Topology, layout: &Layout) -> Result<(), String> {
    topology.lay_out(layout);
    let validate = || topology.validate().map(drop).map_err(|problems| problems.to_string());
    let outcome = thread::spawn(validate).join();
    outcome.unwrap_or_else(|_| Err("a component panicked under it: see `squall logs`".to_owned()))
}

#[cfg(test)]
mod tests {
    use squall_connectors::{Count, Generate};

    use super::*;

    #[test]
    fn a_layout_under_which_the_job_is_not_valid_is_refused_with_the_reason() {
        let mut job = Topology::new("counts");
        job.spout("numbers", || Generate::per_second(1.0));
        job.bolt("count", || Count::by(["n"])).shuffle("numbers");
        let check = |workers, component: &str| {
            let parallelism = [(component.to_owned(), 2)].into();
            check_layout(job.clone(), &Layout { workers: Some(workers), parallelism })
        };
        assert_eq!(check(3, "numbers"), Ok(()));
        assert!(check(4, "numbers").unwrap_err().contains("more than its 3 tasks"));
        assert!(check(1, "count").unwrap_err().contains("the fields grouping"));
    }
}
