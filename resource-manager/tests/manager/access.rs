use std::time::Duration;

use squall_protocol::Refusal;
use squall_protocol::access::{Hidden, Token, TokenRole};
use squall_protocol::job::{ErrorReport, JobRef, JobReport};
use squall_protocol::manager::*;
use squall_protocol::master::MasterUpdate;
use squall_transport::{Certificate, Endpoint, Key};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn log_in(token: &Token, key: &Key) -> squall_client::Result<()> {
    squall_client::redeem(token, key, Purpose::Login).await.map(drop)
}

fn every_file_in(directory: &std::path::Path) -> Vec<u8> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| std::fs::read(path).ok()).flatten().collect()
}

#[tokio::test]
async fn a_token_is_good_for_its_uses_its_purpose_and_its_time_and_is_not_stored() {
    let cluster = Cluster::start(1).await;
    let create = |ttl| CreateToken { name: Some(name("ci")), role: TokenRole::Admin, uses: 2, ttl };
    let token = cluster.admin.call(create(HOUR)).await.unwrap();
    let keys = [(); 3].map(|()| Key::generate());

    let forged = Token { secret: Hidden(vec![0; 16]), ..token.clone() };
    assert_says(refusal(log_in(&forged, &keys[0]).await), &["unknown"]);
    let misused = squall_client::redeem(&token, &keys[0], Purpose::Agent).await;
    assert_says(refusal(misused), &["squall login"]);
    let stranger = Endpoint::anonymous(token.authority).unwrap();
    let stranger = stranger.connect(&token.managers[0], |_| true).await.unwrap();
    let (secret, public_key) = (token.secret.clone(), b"not a key".to_vec());
    let bad_key = Redeem { token: token.id, secret, public_key, purpose: Purpose::Login };
    assert_says(refusal(stranger.call(bad_key).await), &["public key"]);

    // None of those used it up, and one key counts once.
    for key in [&keys[0], &keys[0], &keys[1], &keys[0]] {
        log_in(&token, key).await.unwrap();
    }
    assert_says(refusal(log_in(&token, &keys[2]).await), &["already been used"]);
    let listed = cluster.admin.call(ListTokens).await.unwrap().pop().unwrap();
    assert_eq!((listed.name, listed.used, listed.uses), (Some(name("ci")), 2, 2));
    let stored = every_file_in(&cluster.data(0));
    assert!(!stored.windows(16).any(|bytes| bytes == token.secret.0));

    let brief = cluster.admin.call(create(Duration::from_millis(1))).await.unwrap();
    eventually("it to expire", async || log_in(&brief, &keys[0]).await.is_err()).await;
    assert_says(refusal(log_in(&brief, &keys[0]).await), &["expired"]);
}

#[tokio::test]
async fn revoking_a_token_ends_its_sessions_and_outlasts_renewal() {
    let cluster = Cluster::start(1).await;
    let token = cluster.token(TokenRole::User(tenant("default"))).await;
    let (first, managers) =
        squall_client::redeem(&token, &Key::generate(), Purpose::Login).await.unwrap();
    let renewed = client(&first, managers.clone()).renew(&first).await.unwrap();
    let [old, new] = [&first, &renewed].map(|it| Certificate::read(&it.certificate).unwrap());
    assert_ne!(first.certificate, renewed.certificate);
    assert!(new.identity == old.identity && new.expires >= old.expires);

    let user = client(&renewed, managers);
    submit(&user, "j").await;
    let mut watch = user.open(Status { job: job("j"), watch: true }).await.unwrap().replies;
    cluster.admin.call(RevokeToken { token: token.id }).await.unwrap();
    soon("the watch to end", async { while watch.expect().await.is_ok() {} }).await;
    assert_says(refusal(user.call(ListJobs { tenant: None }).await), &["revoked"]);
    assert_says(refusal(user.renew(&renewed).await), &["revoked"]);
    assert_says(refusal(log_in(&token, &Key::generate()).await), &["revoked"]);
}

#[tokio::test]
async fn revoking_an_agents_token_moves_its_work() {
    let cluster = Cluster::start(1).await;
    let mut agent = cluster.agent(node("n")).await;
    let token = cluster.admin.call(ListTokens).await.unwrap().pop().unwrap().id;
    submit(&cluster.admin, "j").await;
    agent.master_grant("j", 1).await;
    let mut spare = cluster.agent(node("spare")).await;
    cluster.admin.call(RevokeToken { token }).await.unwrap();
    spare.master_grant("j", 2).await;
    assert_says(refusal(agent.client.call(ServeNode { node: node("n") }).await), &["revoked"]);
}

#[tokio::test]
async fn an_admin_can_revoke_the_first_admin_but_not_itself() {
    let cluster = Cluster::start(1).await;
    let token = cluster.admin.call(ListTokens).await.unwrap()[0].id;
    assert_says(refusal(cluster.admin.call(RevokeToken { token }).await), &["lock"]);
    let second = redeem(&cluster.token(TokenRole::Admin).await, Purpose::Login).await;
    second.call(RevokeToken { token }).await.unwrap();
    assert_says(refusal(cluster.admin.call(ListTokens).await), &["revoked"]);
}

#[tokio::test]
async fn a_removed_tenants_users_are_strangers_to_its_namesake() {
    let cluster = Cluster::start(1).await;
    let old = cluster.user("ads").await;
    cluster.admin.call(RemoveTenant { tenant: tenant("ads") }).await.unwrap();
    cluster.user("ads").await;
    assert_says(refusal(old.call(ListJobs { tenant: None }).await), &["revoked"]);
}

#[tokio::test]
async fn a_tenant_cannot_learn_the_names_of_anothers_jobs() {
    let cluster = Cluster::start(1).await;
    let (ads, reports) = (cluster.user("ads").await, cluster.user("ads/reports").await);
    let adsense = cluster.user("adsense").await;
    for (user, name) in [(&ads, "bids"), (&reports, "daily"), (&adsense, "clicks")] {
        submit(user, name).await;
    }
    let listed = async |user: &squall_client::Client| {
        let jobs = user.call(ListJobs { tenant: None }).await.unwrap();
        jobs.into_iter().map(|job| job.name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(listed(&cluster.admin).await, ["bids", "daily", "clicks"]);
    assert_eq!(listed(&ads).await, ["bids", "daily"]);
    assert_eq!(listed(&reports).await, ["daily"]);
    assert_eq!(listed(&adsense).await, ["clicks"]);

    let probe = async |of, job| {
        let job = JobRef { tenant: Some(tenant(of)), name: name(job) };
        refusal(adsense.call(Status { job, watch: false }).await)
    };
    assert!(matches!(probe("ads", "bids").await, Refusal::Denied(_)));
    assert_eq!(probe("ads", "bids").await, probe("ads", "absent").await);
    assert_eq!(probe("ads", "bids").await, probe("absent", "absent").await);
    let tenants = adsense.call(ListTenants).await.unwrap();
    let audit = adsense.call(ReadAudit { tenant: None }).await.unwrap();
    let seen = format!("{tenants:?} {audit:?}");
    assert!(seen.contains("clicks") && !seen.contains("bids") && !seen.contains("reports"));
}

#[tokio::test]
async fn a_secret_reaches_only_the_jobs_that_declared_it_and_never_shows() {
    const VALUE: &str = "hunter2-of-ads";
    let cluster = Cluster::start(1).await;
    let (ads, search) = (cluster.user("ads").await, cluster.user("search").await);
    let mut agent = cluster.agent(node("n")).await;
    let hidden = |value: &str| Hidden(value.into());
    for (secret, value) in [("pg", VALUE), ("undeclared", "other")] {
        ads.call(SetSecret { tenant: None, name: name(secret), value: hidden(value) })
            .await
            .unwrap();
    }
    let declaring = async |user, job| {
        let mut submit = submission(user, job).await;
        submit.spec.secrets.insert(name("pg"));
        user.call(submit).await
    };
    assert_says(refusal(declaring(&search, "thief").await), &["squall secret set pg"]);
    declaring(&ads, "db").await.unwrap();
    submit(&ads, "plain").await;
    for (job, expected) in [("db", vec![(name("pg"), hidden(VALUE))]), ("plain", vec![])] {
        let grant = agent.master_grant(job, 1).await.id;
        let provisions = agent.client.call(Provision { grant, public_key: None }).await.unwrap();
        assert_eq!(Vec::from_iter(provisions.secrets), expected);
    }

    let mut master = agent.run_master("db").await;
    let worker = master.workers(1).await.grants[0].id;
    let leak = format!("bad password {VALUE}");
    let worker = agent.grant(|grant| grant.id == worker).await;
    agent.report(&worker, exited(1, &leak)).await;
    let error = ErrorReport {
        component: "sink".to_owned(),
        cause: leak.clone(),
        count: 1,
        last_seen: 0,
        sample: Some(leak.clone()),
        backtrace: None,
    };
    let report = JobReport { note: leak, errors: vec![error], ..JobReport::default() };
    master.send(MasterUpdate::Report(report)).await;
    let status = status_when(&ads, "db", |status| {
        !status.report.errors.is_empty() && status.containers[1].state.is_some()
    })
    .await;
    assert_eq!(status.containers[1].reason, "bad password <secret>");
    let audit = cluster.admin.call(ReadAudit { tenant: None }).await.unwrap();
    assert!(!format!("{status:?} {audit:?}").contains(VALUE));
}

#[tokio::test]
async fn the_audit_log_says_who_changed_what() {
    let cluster = Cluster::start(1).await;
    cluster.set_tenant("ads", Default::default()).await;
    let role = TokenRole::User(tenant("ads"));
    let create = CreateToken { name: Some(name("ana")), role, uses: 1, ttl: HOUR };
    let token = cluster.admin.call(create).await.unwrap();
    let ana = redeem(&token, Purpose::Login).await;
    ana.call(SetSecret { tenant: None, name: name("pg"), value: Hidden(vec![1]) }).await.unwrap();
    submit(&ana, "j").await;
    refusal(ana.call(RemoveSecret { tenant: None, name: name("absent") }).await);
    ana.call(Kill { job: job("j"), wait: HOUR }).await.unwrap();
    cluster.admin.call(RevokeToken { token: token.id }).await.unwrap();

    let audit = cluster.admin.call(ReadAudit { tenant: Some(tenant("ads")) }).await.unwrap();
    let (admin, ana) = ("first-admin (admin, token 1)", "ana (user of ads, token 2)");
    assert_says(&audit[0].action, &["set tenant ads", "max cpu=unlimited"]);
    assert_eq!(
        Vec::from_iter(audit[1..].iter().map(|entry| (&*entry.who, &*entry.action))),
        [
            (admin, "created user token 2 (ana)"),
            (ana, "redeemed user token 2 (ana)"),
            (ana, "set secret pg"),
            (ana, "submitted job j"),
            (ana, "killed job j"),
            (admin, "revoked user token 2 (ana)"),
        ]
    );
}
