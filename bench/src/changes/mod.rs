//! How long acks pause when a process dies or a job is changed. These run on the chaos suite's rig,
//! whose checker also finds any message that is lost or falsely acked.

use std::time::{Duration, Instant};

use anyhow::Result;
use squall_tests::chaos::{JOB, Rig, Setup};
use squall_tests::{Signal, containers, is_alive, signal, wait_until};

use crate::Bench;
use crate::control::prepare_host;
use crate::peers::{Rivals, storm};
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] = &[("recovery", recovery), ("changes", changes)];

const BOUND_MILLISECONDS: f64 = 1000.0;
/// Acks are watched for this long after the job has settled, in case a pause comes late.
const AFTERMATH: Duration = Duration::from_millis(400);

/// A row's name, and what does the deed and times it.
type Act = (&'static str, fn(&mut Rig) -> Duration);

fn recovery(bench: &Bench) -> Result<Vec<Row>> {
    let acts: &[Act] = &[
        ("longest pause in acks, with no fault", |rig| longest_pause(rig, |_| {})),
        ("a worker killed, until acks flow again", |rig| {
            longest_pause(rig, |rig| kill(rig, "worker"))
        }),
        ("the master killed, longest pause", |rig| longest_pause(rig, |rig| kill(rig, "master"))),
        ("an agent killed, longest pause", |rig| {
            let node = node_of(rig, "worker");
            longest_pause(rig, |rig| rig.daemon(node).restart())
        }),
    ];
    let mut rivals = Rivals::default();
    storm::recovery(bench, &mut rivals)?;
    let mut rows = measure(bench, "recovery", acts, Rig::finish, &mut rivals)?;
    let worker_killed = rivals.beside(&rows[1], 0, &[(storm::STORM, Some(20.0))]);
    rows.extend(worker_killed);
    Ok(rows)
}

fn changes(bench: &Bench) -> Result<Vec<Row>> {
    let acts: &[Act] = &[
        ("rebalance up, longest pause", |rig| longest_pause(rig, |rig| rebalance(rig, 4))),
        ("rebalance down, longest pause", |rig| longest_pause(rig, |rig| rebalance(rig, 2))),
        ("update, longest pause", |rig| {
            longest_pause(rig, |rig| {
                assert_eq!(rig.update(2, &[]).wait().code, Some(0));
                rig.wait_for_build(2);
            })
        }),
        ("rollback, longest pause", |rig| {
            longest_pause(rig, |rig| {
                rig.ok(&["rollback", JOB]);
                rig.wait_for_build(1);
            })
        }),
        ("drain of a worker's node, longest pause", |rig| {
            longest_pause(rig, |rig| drain(rig, "worker"))
        }),
        ("drain of the master's node, longest pause", |rig| {
            longest_pause(rig, |rig| drain(rig, "master"))
        }),
        ("kill, until the command returns", |rig| {
            let started = Instant::now();
            assert!(rig.command(&["kill", JOB]).output().unwrap().status.success());
            started.elapsed()
        }),
    ];
    measure(bench, "changes", acts, Rig::check_ended, &mut Rivals::default())
}

/// Each run does all the acts, on a cluster of its own, and then has `check` look for losses.
fn measure(
    bench: &Bench,
    workload: &str,
    acts: &[Act],
    check: fn(&mut Rig) -> usize,
    rivals: &mut Rivals,
) -> Result<Vec<Row>> {
    prepare_host()?;
    let mut samples = vec![Vec::new(); acts.len()];
    for _ in 0..bench.runs {
        let setup = Setup {
            squall: bench.binary("squall")?,
            program: bench.binary("bench-jobs")?,
            pace: Duration::from_millis(2),
            write_interval: Duration::from_secs(1),
            singleton: false,
        };
        let mut rig = setup.start();
        for ((_, act), samples) in acts.iter().zip(&mut samples) {
            samples.push(Sample::from(act(&mut rig).as_secs_f64() * 1e3));
        }
        check(&mut rig);
        drop(rig);
        rivals.take_turns()?;
    }
    let row = |((name, _), samples): (&Act, Vec<Sample>)| {
        Row::new(format!("{workload}: {name}"), Unit::Cost("ms"), &samples)
            .bounded(BOUND_MILLISECONDS)
    };
    Ok(acts.iter().zip(samples).map(row).collect())
}

/// The longest that either of the two spouts' lanes went without an ack.
fn longest_pause(rig: &mut Rig, deed: impl FnOnce(&mut Rig)) -> Duration {
    rig.checked().longest_pause = Duration::ZERO;
    deed(rig);
    rig.settle();
    rig.flow_for(AFTERMATH);
    rig.checked().longest_pause
}

fn node_of(rig: &Rig, role: &str) -> &'static str {
    Rig::nodes(&rig.status(JOB), role)[0]
}

fn kill(rig: &Rig, role: &str) {
    let pid = Rig::pids(&rig.status(JOB), role)[0];
    signal(pid, Signal::KILL);
    wait_until("it to die", || !is_alive(pid));
}

fn rebalance(rig: &Rig, workers: usize) {
    let sinks = format!("sink={workers}");
    rig.ok(&["rebalance", JOB, "--workers", &workers.to_string(), "--parallelism", &sinks]);
    rig.wait_for_status(JOB, "the new layout", |now| containers(now, "worker").len() == workers);
}

fn drain(rig: &mut Rig, role: &str) {
    let node = node_of(rig, role);
    rig.drain(node);
    rig.ok(&["node", "undrain", node]);
}
