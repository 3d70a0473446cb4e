use squall_protocol::access::Hidden;
use squall_protocol::job::JobReport;
use squall_protocol::limits::{MAX_RECORD_BYTES, MAX_REPORT_BYTES, MAX_SECRET_BYTES, MAX_SLOTS};
use squall_protocol::manager::*;
use squall_protocol::master::{MasterUpdate, Record};
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{Refusal, Resources};
use squall_transport::{Endpoint, Receiver};

use crate::support::*;

#[tokio::test]
async fn jobs_and_uploads_past_a_tenants_limits_are_refused_with_the_limit() {
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let limits =
        QuotaChange { max_jobs: Some(1), max_upload_bytes: Some(1024), ..QuotaChange::default() };
    cluster.set_tenant("ads", limits).await;
    submit(&ads, "one").await;
    assert_says(refusal(ads.call(submission(&ads, "two").await).await), &["limit of 1 jobs"]);
    assert_says(refusal(upload(&ads, &[0; 2048]).await), &["2KiB", "1KiB", "ads"]);

    submit(&search, "one").await;
    submit(&search, "two").await;
    upload(&search, &[0; 2048]).await.unwrap();
}

#[tokio::test]
async fn a_tenant_over_its_request_rate_is_refused_and_others_are_not() {
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let rate = |rate| QuotaChange { requests_per_second: Some(rate), ..QuotaChange::default() };
    cluster.set_tenant("ads", rate(1)).await;
    let refused = soon("a refusal", async {
        loop {
            if let refused @ Err(_) = ads.call(ListJobs { tenant: None }).await {
                return refusal(refused);
            }
        }
    })
    .await;
    assert!(matches!(refused, Refusal::Limit(_)));
    assert_says(refused, &["ads", "1 requests a second"]);
    search.call(ListJobs { tenant: None }).await.unwrap();
    ads.call(DescribeCluster).await.unwrap();

    cluster.set_tenant("ads", rate(1000)).await;
    eventually("a call to pass", async || ads.call(ListJobs { tenant: None }).await.is_ok()).await;
}

#[tokio::test]
async fn oversized_or_senseless_requests_are_refused() {
    let cluster = Cluster::start(1).await;
    let admin = &cluster.admin;
    let value = Hidden(vec![0; MAX_SECRET_BYTES + 1]);
    let secret = SetSecret { tenant: None, name: name("s"), value };
    assert_says(refusal(admin.call(secret).await), &["secret", "64KiB"]);

    let mut submit = submission(admin, "j").await;
    submit.spec.master_resources = Resources::ZERO;
    assert_says(refusal(admin.call(submit.clone()).await), &["too small"]);
    submit.spec.master.args = vec!["x".repeat(2 << 20)];
    assert_says(refusal(admin.call(submit).await), &["definition", "1MiB"]);

    let backwards = QuotaChange {
        guarantee_millicores: Some(4000),
        max_millicores: Some(2000),
        ..QuotaChange::default()
    };
    let changes = vec![(tenant("fine"), QuotaChange::default()), (tenant("odd"), backwards)];
    assert_says(refusal(admin.call(SetTenants { changes, reset: false }).await), &["odd", "cpu=4"]);
    assert_eq!(admin.call(ListTenants).await.unwrap().len(), 1, "all or nothing");
}

#[tokio::test]
async fn what_a_master_sends_is_bounded_and_its_job_is_unharmed() {
    let cluster = Cluster::start(1).await;
    let mut agent = cluster.agent(node("n")).await;
    submit(&cluster.admin, "j").await;
    let mut master = agent.run_master("j").await;
    let workers = master.workers(1).await.grants;
    let reopen = async |master: &mut Master| {
        master.session = master.client.open(RunJob { attempt: 1 }).await.unwrap();
    };

    master.want(WORKER, MAX_SLOTS as u32 + 1).await;
    assert_says(master.refusal().await, &["10001", "10000"]);
    reopen(&mut master).await;
    master.want(Resources::ZERO, 1).await;
    assert_says(master.refusal().await, &["too small"]);
    reopen(&mut master).await;
    let report = JobReport { note: "x".repeat(MAX_REPORT_BYTES), ..JobReport::default() };
    master.send(MasterUpdate::Report(report)).await;
    assert_says(master.refusal().await, &["report", "256KiB"]);
    let record = Record { version: 0, bytes: vec![0; MAX_RECORD_BYTES + 1], ..Record::default() };
    assert_says(refusal(master.client.call(WriteRecord { attempt: 1, record }).await), &["1MiB"]);

    reopen(&mut master).await;
    assert_eq!(master.allocation(|_| true).await.grants, workers);
}

#[tokio::test]
async fn a_garbled_or_oversized_frame_harms_only_its_stream() {
    let cluster = Cluster::start(1).await;
    let endpoint = Endpoint::client(&cluster.admin_credentials).unwrap();
    let connection = endpoint.connect(&cluster.managers[0].address, |_| true).await.unwrap();
    for (frame, problem) in [(&[2, 0, 0, 0, 1, 99][..], "garbled"), (&[255; 4], "over the limit")] {
        let (mut send, receive) = connection.quic().open_bi().await.unwrap();
        send.write_all(frame).await.unwrap();
        let reply: Result<(), Refusal> = Receiver::new(receive).expect().await.unwrap();
        assert_says(reply.unwrap_err(), &[problem]);
    }
    connection.call(ListNodes).await.unwrap();
}

#[tokio::test]
async fn a_tenants_stalled_uploads_hold_up_only_its_own() {
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let call = |number| Upload { tenant: None, hash: hash(&[number]), bytes: 1 };
    let mut stalled = Vec::new();
    for number in 0..16 {
        stalled.push(ads.open(call(number)).await.unwrap());
    }
    assert_says(refusal(stalled[0].connection.call(call(16)).await), &["16 of your uploads"]);
    upload(&search, b"program").await.unwrap();
    stalled.pop();
    upload(&ads, b"program").await.unwrap();
}
