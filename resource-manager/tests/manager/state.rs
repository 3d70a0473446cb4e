//! The state that jobs store.

use std::time::Duration;

use squall_client::{Client, Result};
use squall_protocol::manager::*;
use squall_protocol::master::Record;
use squall_protocol::{BlobHash, Refusal};

use crate::blobs::stored_blobs;
use crate::support::*;

async fn download(client: &Client, hash: BlobHash) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    client.download(&tenant("ads"), hash, file.path()).await?;
    Ok(std::fs::read(file).unwrap())
}

#[tokio::test]
async fn a_workers_upload_is_its_jobs_alone_and_outlives_it_until_a_fresh_start() {
    let cluster = Cluster::start(1).await;
    let (user, mut agent) = (cluster.user("ads").await, cluster.agent(node("n")).await);
    submit(&user, "counts").await;
    submit(&user, "other").await;
    let (mut master, other) = (agent.run_master("counts").await, agent.run_master("other").await);
    let worker = agent.container(master.workers(1).await.grants[0].id).await;

    let hash = upload(&worker, b"totals").await.unwrap();
    let record =
        Record { checkpoint: 1, blobs: [hash].into(), state_bytes: 6, ..Record::default() };
    master.client.call(WriteRecord { attempt: 1, record }).await.unwrap();
    assert_eq!(download(&worker, hash).await.unwrap(), b"totals");
    assert!(matches!(refusal(download(&other.client, hash).await), Refusal::Denied(_)));
    assert!(matches!(refusal(upload(&other.client, b"totals").await), Refusal::Conflict(_)));

    master.finish("").await;
    master.refusal().await;
    let kept = user.call(ListState { tenant: None }).await.unwrap();
    assert_eq!((kept.len(), kept[0].bytes, kept[0].in_use), (1, 6, false));
    assert_eq!(user.call(ReadState { job: job("counts") }).await.unwrap().1.blobs, [hash].into());
    assert_eq!(download(&user, hash).await.unwrap(), b"totals");

    user.call(Submit { fresh: true, ..submission(&user, "counts").await }).await.unwrap();
    let is_deleted = async || !stored_blobs(&cluster.data(0)).contains(&b"totals".to_vec());
    eventually("the state to be deleted", is_deleted).await;
}

#[tokio::test]
async fn a_job_that_is_purged_while_it_drains_leaves_no_state() {
    let cluster = Cluster::start(1).await;
    let (admin, mut agent) = (&cluster.admin, cluster.agent(node("n")).await);
    submit(admin, "j").await;
    let mut master = agent.run_master("j").await;
    admin.call(Kill { job: job("j"), wait: Duration::from_secs(3600) }).await.unwrap();
    admin.call(RemoveState { job: job("j") }).await.unwrap();
    let record = Record { checkpoint: 1, ..Record::default() };
    master.client.call(WriteRecord { attempt: 1, record }).await.unwrap();
    master.finish("").await;
    master.refusal().await;
    assert_eq!(admin.call(ListState { tenant: None }).await.unwrap(), []);
}
