use std::path::Path;

use squall_client::Client;
use squall_protocol::Refusal;
use squall_protocol::manager::*;
use squall_protocol::tenant::QuotaChange;

use crate::support::*;

pub fn stored_blobs(data: &Path) -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(data.join("blobs")).unwrap().map(Result::unwrap);
    let whole = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    whole.filter_map(|file| std::fs::read(file.path()).ok()).collect()
}

async fn storage_used(user: &Client) -> u64 {
    user.call(ListTenants).await.unwrap()[0].storage_used_bytes
}

#[tokio::test]
async fn bytes_that_do_not_match_their_hash_are_refused_and_free_their_room() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("ads").await;
    let mut session =
        user.open(Upload { tenant: None, hash: hash(b"right"), bytes: 5 }).await.unwrap();
    assert_eq!(session.replies.expect().await, Ok(UploadStep::Send));
    assert!(storage_used(&user).await > 0);
    session.sender.raw().write_all(b"wrong").await.unwrap();
    assert_says(refusal(session.replies.expect().await), &["hash"]);
    eventually("the room to be freed", async || storage_used(&user).await == 0).await;
    assert!(stored_blobs(&cluster.data(0)).is_empty());
}

#[tokio::test]
async fn an_abandoned_upload_frees_its_room_even_if_the_manager_restarts() {
    let mut cluster = Cluster::start(1).await;
    let call = Upload { tenant: None, hash: hash(b"never sent"), bytes: 1 << 20 };
    drop(cluster.admin.open(call.clone()).await.unwrap());
    eventually("the room to be freed", async || storage_used(&cluster.admin).await == 0).await;

    let _stalled = cluster.admin.open(call).await.unwrap();
    assert_eq!(storage_used(&cluster.admin).await, 1 << 20);
    cluster.restart(0).await;
    eventually("the room to be freed", async || storage_used(&cluster.admin).await == 0).await;
}

#[tokio::test]
async fn unused_blobs_give_way_and_those_in_use_count_against_the_quota() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("ads").await;
    let storage = QuotaChange { storage_bytes: Some(1 << 20), ..QuotaChange::default() };
    cluster.set_tenant("ads", storage).await;
    let (old, new) = (vec![1; 600 << 10], vec![2; 600 << 10]);
    let spec = spec(upload(&user, &old).await.unwrap());
    user.call(Submit { job: job("j"), spec, platform: PLATFORM.to_owned(), fresh: false })
        .await
        .unwrap();
    assert_says(refusal(upload(&user, &new).await), &["storage quota", "600KiB", "1MiB"]);

    user.call(Kill { job: job("j"), wait: Default::default() }).await.unwrap();
    status_when(&user, "j", |status| status.summary.state.has_ended()).await;
    upload(&user, &new).await.unwrap();
    eventually("the old file to go", async || stored_blobs(&cluster.data(0)) == [&new[..]]).await;
}

#[tokio::test]
async fn a_blob_is_sent_once_for_each_tenant() {
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let (first, second) = tokio::join!(upload(&ads, b"program"), upload(&ads, b"program"));
    assert_eq!(first.unwrap(), second.unwrap());
    assert_eq!(stored_blobs(&cluster.data(0)).len(), 1);

    let call = Upload { tenant: None, hash: hash(b"program"), bytes: 7 };
    assert_eq!(ads.call(call.clone()).await.unwrap(), UploadStep::Stored);
    // Knowing a hash gives another tenant neither the bytes nor the news that they are here.
    let borrowed = Submit {
        job: job("j"),
        spec: spec(call.hash),
        platform: PLATFORM.to_owned(),
        fresh: false,
    };
    assert!(matches!(refusal(search.call(borrowed).await), Refusal::NotFound(_)));
    assert_eq!(search.call(call).await.unwrap(), UploadStep::Send);
}
