use std::time::Duration;

use squall_protocol::agent::NodeSpec;
use squall_protocol::container::{ContainerRole, ContainerState};
use squall_protocol::job::{JobReport, JobState, JobStatus};
use squall_protocol::manager::*;
use squall_protocol::master::{Goal, MasterUpdate, Record};
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{Refusal, Resources};

use crate::support::*;

fn is(state: JobState) -> impl Fn(&JobStatus) -> bool {
    move |status| status.summary.state == state
}

#[tokio::test]
async fn a_job_runs_ends_keeps_its_status_and_frees_its_name() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    submit(&user, "count").await;
    assert_says(refusal(user.call(submission(&user, "count").await).await), &["already", "count"]);

    let mut master = agent.run_master("count").await;
    let first = master.workers(2).await.grants[0].id;
    let worker = agent.grant(|grant| grant.id == first).await;
    assert_eq!(worker.master_grant, Some(master.grant.id));
    let report = JobReport { ready: true, note: "half way".to_owned(), ..JobReport::default() };
    master.send(MasterUpdate::Report(report.clone())).await;
    let running = status_when(&user, "count", is(JobState::Running)).await;
    assert_eq!(running.summary.used, Resources::MASTER + WORKER * 2);
    assert_eq!((running.summary.reason.as_str(), running.containers.len()), ("half way", 3));

    let (reason, last) = ("all done".to_owned(), report.clone());
    master.send(MasterUpdate::Finish { succeeded: true, reason, report: last }).await;
    assert_says(agent.why_ended(worker.id).await, &["succeeded"]);
    assert!(matches!(master.refusal().await, Refusal::Stale(_)));
    // News of the exit comes after the grant has ended, and is still kept.
    agent.report(&worker, exited(3, "exited with code 3")).await;
    eventually("the exit to be noted", async || {
        let status = status_when(&user, "count", |_| true).await;
        status.containers.iter().any(|container| container.reason == "exited with code 3")
    })
    .await;
    let ended = status_when(&user, "count", is(JobState::Succeeded)).await;
    assert_eq!((ended.summary.reason.as_str(), &ended.report.note), ("all done", &report.note));
    assert_eq!(ended.report.events[0].text, "running");
    assert!(ended.containers.iter().all(|container| !container.reason.is_empty()));
    assert_eq!(user.call(ListTenants).await.unwrap()[0].used, Resources::ZERO);

    let again = user.call(submission(&user, "count").await).await.unwrap();
    assert_ne!(again, ended.summary.id);
    assert_eq!(user.call(ListJobs { tenant: None }).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_master_that_dies_is_replaced_in_place_and_fenced_while_its_workers_stay() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    submit(&user, "j").await;
    let mut master = agent.run_master("j").await;
    let workers = master.workers(2).await.grants;
    let record = |version| Record { version, bytes: b"phase one".to_vec(), ..Record::default() };
    let write = |attempt, version| WriteRecord { attempt, record: record(version) };
    assert_eq!(master.client.call(write(1, 0)).await.unwrap(), 1);
    assert!(matches!(refusal(master.client.call(write(1, 0)).await), Refusal::Conflict(_)));

    agent.report(&master.grant, exited(101, "it panicked")).await;
    assert_eq!(agent.master_grant("j", 2).await.id, master.grant.id);
    assert!(matches!(master.refusal().await, Refusal::Stale(_)));
    assert!(matches!(refusal(master.client.call(write(1, 1)).await), Refusal::Stale(_)));
    let stale = master.client.open(RunJob { attempt: 1 }).await.map(drop);
    assert!(matches!(refusal(stale), Refusal::Stale(_)));

    master.session = master.client.open(RunJob { attempt: 2 }).await.unwrap();
    assert_eq!(master.allocation(|_| true).await.grants, workers);
    assert_eq!(master.client.call(ReadRecord).await.unwrap(), record(1));
    let shown = status_when(&user, "j", |_| true).await.containers.remove(0);
    assert_eq!((shown.role, shown.restarts), (ContainerRole::Master, 1));
    assert_eq!(shown.reason, "it panicked");
}

#[tokio::test]
async fn a_kill_lets_the_job_drain_and_ends_it_at_the_deadline() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    submit(&user, "j").await;
    let mut master = agent.run_master("j").await;
    user.call(SetActive { job: job("j"), active: false }).await.unwrap();
    master.allocation(|allocation| allocation.goal == Goal::Inactive).await;
    status_when(&user, "j", is(JobState::Inactive)).await;

    user.call(Kill { job: job("j"), wait: Duration::MAX }).await.unwrap();
    master.allocation(|allocation| matches!(allocation.goal, Goal::Stop { .. })).await;
    assert_says(status_when(&user, "j", |_| true).await.summary.reason, &["draining"]);
    user.call(Kill { job: job("j"), wait: Duration::from_millis(50) }).await.unwrap();
    let killed = status_when(&user, "j", is(JobState::Killed)).await;
    assert_says(killed.summary.reason, &["killed by user of ads"]);
    assert_says(agent.why_ended(master.grant.id).await, &["killed"]);
}

#[tokio::test]
async fn a_silent_node_loses_its_grants_and_is_told_so_when_it_returns() {
    let cluster = Cluster::start(1).await;
    let (user, mut silent) = (cluster.user("ads").await, cluster.agent(node("silent")).await);
    submit(&user, "j").await;
    let mut master = silent.run_master("j").await;
    master.workers(1).await;
    let mut spare = cluster.agent(node("spare")).await;
    silent.heartbeats.abort();

    spare.master_grant("j", 2).await;
    assert!(matches!(master.refusal().await, Refusal::Stale(_)));
    assert_eq!(user.call(ListNodes).await.unwrap()[0].state, NodeState::Lost);
    let status = status_when(&user, "j", |_| true).await;
    assert_says(&status.containers.last().unwrap().reason, &["node silent was lost"]);

    silent.reconnect().await;
    let change = silent.changes.expect().await.unwrap();
    assert!(change.complete && change.granted.is_empty(), "{change:?}");
    assert_eq!(user.call(ListNodes).await.unwrap()[0].state, NodeState::Ready);
}

#[tokio::test]
async fn a_job_that_cannot_run_says_why_with_the_numbers() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("ads/reports").await;
    let max = QuotaChange { max_millicores: Some(20_000), ..QuotaChange::default() };
    cluster.set_tenant("ads", max).await;
    let _agent = cluster.agent(node("n")).await;

    let mut big = submission(&user, "big").await;
    big.spec.smallest_unit.count = 30;
    assert_says(refusal(user.call(big.clone()).await), &["never", "30.1", "tenant ads", "20"]);

    (big.spec.smallest_unit.count, big.spec.smallest_unit.each.memory_bytes) = (1, 64 << 30);
    user.call(big).await.unwrap();
    let status = status_when(&user, "big", |status| status.summary.reason.contains("64GiB")).await;
    assert_eq!(status.summary.state, JobState::Pending);
    assert_says(status.summary.reason, &["memory", "8GiB"]);

    let foreign = Submit { platform: "riscv64-linux".to_owned(), ..submission(&user, "far").await };
    user.call(foreign).await.unwrap();
    status_when(&user, "far", |status| status.summary.reason.contains("riscv64-linux")).await;
}

#[tokio::test]
async fn a_node_without_isolation_serves_one_tenant_until_that_is_removed() {
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let mut agent = cluster.agent(NodeSpec { isolates: false, ..node("n") }).await;
    submit(&ads, "first").await;
    agent.run_master("first").await.finish("").await;
    submit(&search, "second").await;
    status_when(&search, "second", |status| status.summary.reason.contains("isolat")).await;

    ads.call(Kill { job: job("first"), wait: Duration::ZERO }).await.unwrap();
    status_when(&ads, "first", |status| status.summary.state.has_ended()).await;
    cluster.admin.call(RemoveTenant { tenant: tenant("ads") }).await.unwrap();
    agent.master_grant("second", 1).await;
}

#[tokio::test]
async fn lowering_a_maximum_takes_containers_back() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    submit(&user, "j").await;
    let mut master = agent.run_master("j").await;
    master.workers(4).await;
    let max = QuotaChange { max_millicores: Some(2500), ..QuotaChange::default() };
    cluster.set_tenant("ads", max).await;
    master.allocation(|allocation| allocation.grants.len() == 2).await;
    let status = status_when(&user, "j", |_| true).await;
    let ended = status.containers.last().unwrap();
    assert!(matches!(ended.state, Some(ContainerState::Exited(_))));
    assert_says(&ended.reason, &["maximum"]);
}

#[tokio::test]
async fn launches_too_large_for_one_frame_reach_a_returning_agent() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("ads").await;
    let roomy = NodeSpec { capacity: Resources::new(64_000, 64 << 30), ..node("n") };
    let mut agent = cluster.agent(roomy).await;
    let names: Vec<_> = (0..9).map(|number| format!("j{number}")).collect();
    for name in &names {
        let mut large = submission(&user, name).await;
        large.spec.master.args = vec!["x".repeat(1_000_000)];
        user.call(large).await.unwrap();
        agent.master_grant(name, 1).await;
    }
    agent.reconnect().await;
    agent.next_change().await;
    assert_eq!(agent.grants.len(), names.len(), "the first set is whole");
    for name in &names {
        agent.master_grant(name, 1).await;
    }
}

#[tokio::test]
async fn a_job_resumes_from_one_that_failed_and_not_from_one_that_succeeded() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    for (name, succeeded) in [("failed", false), ("done", true)] {
        submit(&user, name).await;
        let mut master = agent.run_master(name).await;
        let record = Record { checkpoint: 1, ..Record::default() };
        master.client.call(WriteRecord { attempt: 1, record }).await.unwrap();
        let (reason, report) = Default::default();
        master.send(MasterUpdate::Finish { succeeded, reason, report }).await;
        status_when(&user, name, |status| status.summary.state.has_ended()).await;
        submit(&user, name).await;
        assert_eq!(status_when(&user, name, |_| true).await.resumes_from.is_none(), succeeded);
    }
}
