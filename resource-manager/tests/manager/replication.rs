use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use squall_protocol::access::{Hidden, TokenRole};
use squall_protocol::job::JobState;
use squall_protocol::manager::*;
use squall_protocol::{Refusal, RequestId};
use squall_resource_manager::FirstStart;
use squall_transport::Endpoint;

use crate::blobs::stored_blobs;
use crate::support::*;

async fn set_secret(cluster: &Cluster, secret: &str) -> squall_client::Result<()> {
    cluster.admin.call(SetSecret { tenant: None, name: name(secret), value: Hidden(vec![1]) }).await
}

async fn secrets(cluster: &Cluster) -> Vec<String> {
    let names = cluster.admin.call(ListSecrets { tenant: None }).await.unwrap();
    names.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn a_restart_recovers_everything_from_the_log_and_keeps_its_grants() {
    let mut cluster = Cluster::start(1).await;
    let mut agent = cluster.agent(node("n")).await;
    submit(&cluster.admin, "j").await;
    let mut master = agent.run_master("j").await;
    let workers = master.workers(2).await.grants;

    cluster.restart(0).await;
    agent.client.set_managers(cluster.admin.managers());
    master.client.set_managers(cluster.admin.managers());
    agent.reconnect().await;
    assert_eq!(agent.master_grant("j", 1).await, master.grant);
    master.session = master.client.open(RunJob { attempt: 1 }).await.unwrap();
    assert_eq!(master.workers(3).await.grants[..2], workers);
}

#[tokio::test]
async fn a_snapshot_serves_a_restart_and_a_manager_that_joins_late() {
    let mut cluster = Cluster::start(1).await;
    upload(&cluster.admin, b"early").await.unwrap();
    set_secret(&cluster, "early").await.unwrap();
    let writes = stream::iter(0..5500).map(|_| set_secret(&cluster, "often"));
    writes.buffer_unordered(128).try_collect::<()>().await.unwrap();
    eventually("a snapshot", async || cluster.data(0).join("snapshot").exists()).await;
    set_secret(&cluster, "late").await.unwrap();

    cluster.restart(0).await;
    assert_eq!(secrets(&cluster).await, ["early", "late", "often"]);

    cluster.add_manager().await;
    cluster.add_manager().await;
    for joiner in [1, 2] {
        assert_eq!(stored_blobs(&cluster.data(joiner)), [b"early"], "a voter has every blob");
        eventually("its snapshot", async || cluster.data(joiner).join("snapshot").exists()).await;
    }
    cluster.managers[0].stop();
    assert_eq!(secrets(&cluster).await, ["early", "late", "often"]);
}

#[tokio::test]
async fn the_leaders_death_loses_no_write_blob_grant_or_deadline() {
    let mut cluster = Cluster::start(3).await;
    let mut agent = cluster.agent(node("n")).await;
    submit(&cluster.admin, "j").await;
    submit(&cluster.admin, "doomed").await;
    let grant = agent.master_grant("j", 1).await;
    agent.master_grant("doomed", 1).await;
    cluster.admin.call(Kill { job: job("doomed"), wait: Duration::from_secs(2) }).await.unwrap();

    let leader = cluster.leader().await;
    cluster.managers[leader].stop();
    set_secret(&cluster, "after").await.unwrap();
    agent.reconnect().await;
    assert_eq!(agent.master_grant("j", 1).await, grant);
    let file = tempfile::NamedTempFile::new().unwrap();
    agent.client.download(&grant.tenant, grant.artifacts.program, file.path()).await.unwrap();
    assert_eq!(std::fs::read(file).unwrap(), b"j");
    status_when(&cluster.admin, "doomed", |status| status.summary.state == JobState::Killed).await;

    upload(&cluster.admin, b"missed").await.unwrap();
    cluster.restart(leader).await;
    let has_it = async || stored_blobs(&cluster.data(leader)).contains(&b"missed".to_vec());
    eventually("the old leader to fetch what it missed", has_it).await;
}

#[tokio::test]
async fn a_leader_without_a_majority_ends_its_sessions_and_stores_nothing() {
    let mut cluster = Cluster::start(2).await;
    let mut agent = cluster.agent(node("n")).await;
    let follower = 1 - cluster.leader().await;
    cluster.managers[follower].stop();
    soon("the session to end", async { while agent.changes.expect().await.is_ok() {} }).await;
    let hasty = cluster.admin.clone().with_patience(Duration::from_millis(200));
    assert!(upload(&hasty, b"lonely").await.unwrap_err().is_transient());

    cluster.restart(follower).await;
    upload(&cluster.admin, b"lonely").await.unwrap();
}

#[tokio::test]
async fn a_manager_that_moves_is_found_at_its_new_address() {
    let mut cluster = Cluster::start(3).await;
    cluster.managers[2].stop();
    let _squatter = std::net::UdpSocket::bind(&cluster.managers[2].address).unwrap();
    cluster.restart(2).await;
    let managers = cluster.admin.call(DescribeCluster).await.unwrap().managers;
    assert_eq!((&managers[2].address, managers[2].voter), (&cluster.managers[2].address, true));
    cluster.managers[0].stop();
    set_secret(&cluster, "needs-the-mover").await.unwrap();
}

#[tokio::test]
async fn a_repeated_request_applies_once_and_gets_the_same_answer() {
    let cluster = Cluster::start(1).await;
    let endpoint = Endpoint::client(&cluster.admin_credentials).unwrap();
    let connection = endpoint.connect(&cluster.managers[0].address, |_| true).await.unwrap();
    let submit = submission(&cluster.admin, "j").await;
    let ttl = Duration::from_secs(600);
    let create = CreateToken { name: None, role: TokenRole::Admin, uses: 1, ttl };
    let mut answers = Vec::new();
    for _ in 0..2 {
        let job = connection.open_as(RequestId(1), submit.clone()).await.unwrap().1.expect().await;
        let token =
            connection.open_as(RequestId(2), create.clone()).await.unwrap().1.expect().await;
        answers.push((job.unwrap(), token.unwrap()));
    }
    assert_eq!(answers[0], answers[1]);
    redeem(&answers[1].1, Purpose::Login).await;
    assert!(matches!(refusal(connection.call(submit).await), Refusal::Conflict(_)));
}

#[tokio::test]
async fn the_data_directory_is_private_locked_and_versioned() {
    let mut cluster = Cluster::start(1).await;
    let data = cluster.data(0);
    let failure = async |data, first_start| {
        format!("{:#}", Daemon::start(data, first_start).await.err().expect("a failure"))
    };
    assert_eq!(std::fs::metadata(&data).unwrap().permissions().mode() & 0o777, 0o700);
    assert_says(failure(&data, Some(FirstStart::Init)).await, &["another manager"]);
    let empty = cluster.data(1);
    assert_says(failure(&empty, None).await, &["--init", "--join"]);
    let misused = FirstStart::Join(cluster.token(TokenRole::Agent).await);
    assert_says(failure(&empty, Some(misused)).await, &["squall agent --join"]);

    cluster.managers[0].stop();
    let mut bytes = std::fs::read(data.join("membership")).unwrap();
    bytes[0] += 1;
    std::fs::write(data.join("membership"), bytes).unwrap();
    assert_says(failure(&data, Some(FirstStart::Init)).await, &["format 2", "format 1"]);
}
