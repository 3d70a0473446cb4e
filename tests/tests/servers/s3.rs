//! Checkpoints in SeaweedFS, which speaks S3.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use squall_tests::{Place, Server, Squall, wait_until};

use crate::support::{cluster_with_secrets, kill_worker};

const KEY: &str = "squall";
const SECRET: &str = "a-secret-of-the-test";

/// The body, if the request succeeded.
fn request(place: &Place, method: &str) -> Option<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--max-time", "10", "--noproxy", "*", "--request", method]);
    curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY}:{SECRET}")]);
    let output = curl.arg(format!("http://{}/state", place.address)).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

fn seaweed() -> Server {
    let place = Place::unused();
    let keys = json!([{"accessKey": KEY, "secretKey": SECRET}]);
    let identity =
        json!({"name": KEY, "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(place.path("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let command = |place: &Place| {
        let mut weed = Command::new("weed");
        weed.args(["server", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        weed.args(["-master.telemetry=false", "-master.electionTimeout=1s"]);
        weed.args(["-master.volumeSizeLimitMB=64", "-volume.max=32"]);
        weed.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        weed.args([
            format!("-ip={}", place.address.ip()),
            format!("-s3.port={}", place.address.port()),
        ]);
        weed.arg("-s3.port.grpc=18333");
        weed
    };
    Server::start(place, command, |place| request(place, "GET").or(request(place, "PUT")).is_some())
}

fn objects(server: &Server) -> usize {
    request(&server.place, "GET").unwrap().matches("<Key>jobs/default/@words/").count()
}

fn manifest(server: &Server, store: &str, spout: Value) -> String {
    let count = json!({"use": "count", "with": {"by": ["line"]}, "parallelism": 2,
                       "inputs": [{"from": "lines", "grouping": "fields", "by": ["line"]}]});
    json!({
        "name": "words", "workers": 2, "guarantee": "exactly-once", "checkpoint_interval": "100ms",
        "state_store": store,
        "env": {
            "AWS_ENDPOINT": format!("http://{}", server.place.address),
            "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": {"secret": "s3"},
        },
        "spouts": {"lines": {"use": "generate", "with": spout}},
        "bolts": {"count": count},
    })
    .to_string()
}

fn wait_for_checkpoints(user: &Squall, count: usize) {
    for _ in 0..count {
        let before = user.json(&["state", "list"]);
        wait_until("a checkpoint", || user.json(&["state", "list"]) != before);
    }
}

#[test]
fn state_in_a_bucket_is_exact_through_kills_an_outage_and_rescaling_and_is_collected() {
    let (mut server, cluster) = (seaweed(), cluster_with_secrets(&[("s3", SECRET)]));
    let lines = ["to", "be", "or", "not"];
    let write = |server: &Server, store, spout| {
        cluster.write("job/job.yaml", manifest(server, store, spout))
    };
    let endless = json!({"lines": lines, "rate": 100});
    cluster.ok(&["submit", &write(&server, "s3://state/jobs", endless.clone())]);
    wait_for_checkpoints(&cluster, 3);
    let mut peak = 0;
    wait_until("old segments to be deleted", || {
        let now = objects(&server);
        peak = peak.max(now);
        now < peak
    });

    server.kill();
    wait_until("the outage to show", || cluster.ok(&["errors", "words"]).contains("cannot store"));
    kill_worker(&cluster, "words");
    wait_until("a restore to wait", || cluster.ok(&["errors", "words"]).contains("cannot restore"));
    server.restart();
    wait_for_checkpoints(&cluster, 2);
    cluster.ok(&["rebalance", "words", "--workers", "3", "--parallelism", "count=5"]);
    wait_for_checkpoints(&cluster, 2);
    let moved = write(&server, "s3://state/elsewhere", endless);
    assert!(cluster.fails(&["submit", &moved, "--update"]).contains("Keep `state_store`"));
    cluster.ok(&["kill", "words"]);

    let finite = json!({"lines": lines, "rate": 1e6, "count": 400_000});
    cluster.ok(&["submit", &write(&server, "s3://state/jobs", finite), "--wait"]);
    let keyless = cluster.with_env("AWS_ENDPOINT", &format!("http://{}", server.place.address));
    let keyed =
        keyless.with_env("AWS_ACCESS_KEY_ID", KEY).with_env("AWS_SECRET_ACCESS_KEY", SECRET);
    let exported = keyed.ok(&["state", "export", "words"]);
    assert_eq!(exported.matches(r#""value":100000}"#).count(), 4, "{exported}");
    assert!(keyless.fails(&["state", "export", "words"]).contains("AWS_ACCESS_KEY_ID"));
    keyed.ok(&["state", "remove", "words"]);
    assert_eq!(objects(&server), 0);
}
