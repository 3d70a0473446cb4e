use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use serde_json::{Value, json};
use squall_tests::{Certificates, Cluster, squall, wait_until};

use super::support::{cluster_with_secrets, kill_worker, tuples};

const BEARER: &str = "Authorization: Bearer open sesame";

/// A job `in` whose spout `in` listens at the URL.
struct Ingest {
    cluster: Cluster,
    url: String,
}

impl Ingest {
    /// `spout` continues the spout's `with`, and closes it.
    fn start(spout: &str, rest: &str) -> Self {
        let address = Cluster::unused_address();
        let certificates = Certificates::new(address.split(':').next().unwrap());
        let cluster =
            cluster_with_secrets(&[("token", "open sesame\n"), ("key", &certificates.key)]);
        cluster.write("ca.pem", &certificates.ca);
        cluster.write("job/cert.pem", &certificates.cert);
        let manifest = format!(
            "name: in\nspouts:\n  in: {{use: http, with: {{listen: '{address}', \
             token: {{secret: token}}, {spout}}}\n{rest}"
        );
        cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
        let scheme = if spout.contains("tls") { "https" } else { "http" };
        let ingest = Self { cluster, url: format!("{scheme}://{address}") };
        ingest.wait_for_health(200);
        ingest
    }

    fn wait_for_health(&self, status: u16) {
        wait_until("its health", || self.curl("/health", &[]).0 == status);
    }

    /// The status, which is 0 if there was no answer, and the headers and body.
    fn curl(&self, path: &str, args: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["-qsi", "--noproxy", "*", "--cacert", "ca.pem", "-w", "%{http_code}"])
            .args(args);
        let output =
            curl.arg(format!("{}{path}", self.url)).current_dir(self.cluster.path("")).output();
        let mut text = String::from_utf8(output.expect("curl is installed").stdout).unwrap();
        (text.split_off(text.len() - 3).parse().unwrap(), text)
    }

    fn post(&self, body: &str) -> (u16, String) {
        self.curl("/", &["-H", BEARER, "--data-binary", body])
    }

    #[track_caller]
    fn wait_for_output(&self, expected: &[Value]) {
        wait_until("the output", || self.printed().len() >= expected.len());
        assert_eq!(self.printed(), expected);
    }

    fn printed(&self) -> Vec<Value> {
        tuples(&self.cluster.output("in"))
    }
}

#[track_caller]
fn assert_answer((status, text): (u16, String), expected: u16, words: &str) {
    assert!(status == expected && text.contains(words), "{status} {text}");
}

const PRINT: &str = "bolts: {out: {use: print, inputs: [{from: in}]}}";

#[test]
fn only_a_sound_request_with_the_token_is_taken() {
    let bolts = "\
bolts:
  small: {use: filter, with: {field: id, at_most: 9}, inputs: [{from: in}]}
  out: {use: print, inputs: [{from: small}]}
";
    let settings =
        "tls: {cert: cert.pem, key: {secret: key}}, format: jsonl, fields: [id], max_body: 1KiB}";
    let ingest = Ingest::start(settings, bolts);
    let wrong = ["-H", "Authorization: Bearer open sesam", "-d", "{\"id\": 0}"];
    assert_answer(ingest.curl("/", &wrong), 401, "www-authenticate: Bearer");
    assert_answer(ingest.curl("/", &wrong[2..]), 401, "Authorization");
    assert_answer(ingest.curl("/", &["-H", BEARER]), 405, "allow: POST");
    assert_answer(ingest.curl("/", &["-X", "PUT"]), 405, "POST to /");
    assert_answer(ingest.curl("/events", &wrong), 404, "POST to /");
    assert_answer(ingest.curl("/", &["-H", BEARER, "-F", "id=0"]), 415, "use --data-binary");
    assert_answer(ingest.post("{\"id\": 0}\n{oops"), 400, "line 2 of the body is not valid JSON");
    let large = "{\"id\": 0}\n".repeat(200);
    assert_answer(ingest.post(&large), 413, "max_body");
    let chunked = ["-H", BEARER, "-H", "Transfer-Encoding: chunked", "--data-binary", &large];
    assert_answer(ingest.curl("/", &chunked), 413, "max_body");
    let zipped = Command::new("gzip").arg(ingest.cluster.write("large", &large)).status();
    assert!(zipped.unwrap().success());
    assert_answer(ingest.post("@large.gz"), 413, "max_body");
    assert_answer(ingest.post("{\"id\": \"x\"}"), 500, "record 1 failed in small");
    assert_answer(ingest.post(""), 200, "{\"records\":0}");
    assert_answer(ingest.post("\u{feff}{\"id\": 1}\r\n\r\n{\"id\": 2}"), 200, "{\"records\":2}");
    ingest.wait_for_output(&[json!({"id": 1}), json!({"id": 2})]);

    ingest.cluster.ok(&["deactivate", "in"]);
    ingest.wait_for_health(503);
    assert_answer(ingest.post("{\"id\": 0}"), 503, "retry-after");
    ingest.cluster.ok(&["activate", "in"]);
    ingest.wait_for_health(200);
}

#[test]
fn an_answer_waits_for_the_ack_and_further_requests_get_429() {
    // In a job with state an ack waits for a checkpoint, and only `kill` brings one.
    let bolts = "\
bolts:
  count: {use: count, with: {by: [line]}, inputs: [{from: in, grouping: global}]}
checkpoint_interval: 1h
";
    let ingest = Ingest::start("max_requests: 1}", bolts);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| ingest.post("one"));
        let emitted = |status: &Value| status["components"]["in"]["emitted"] == 1;
        ingest.cluster.wait_for_status("in", "the record", emitted);
        assert_answer(ingest.post("two"), 429, "retry-after: 1");
        assert!(!waiting.is_finished());
        ingest.cluster.ok(&["kill", "in"]);
        assert_answer(waiting.join().unwrap(), 200, "{\"records\":1}");
    });
}

#[test]
fn with_dead_letters_a_bad_record_is_taken_as_one() {
    let spout = "format: csv, fields: [a]}, on_failure: {attempts: 1, then: dead-letter}";
    let ingest = Ingest::start(spout, &PRINT.replace("in}]", "in, stream: dead-letter}]"));
    assert_answer(ingest.post("a\n1\n2,3\n"), 200, "{\"records\":2}");
    wait_until("the dead letter", || !ingest.printed().is_empty());
    let dead = &ingest.printed()[0];
    assert!(dead["line"] == "2,3" && dead["cause"].to_string().contains("line 3 of the body"));
}

#[test]
fn nothing_that_got_200_is_lost_when_its_worker_is_killed() {
    const CLIENTS: usize = 3;
    let ingest = Ingest::start("}", &format!("workers: 2\n{PRINT}"));
    // The first limit ends the clients if this thread panics.
    let (sent, answered, last) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(20_000));
    let client = || {
        while answered.load(Relaxed) < last.load(Relaxed) {
            let record = sent.fetch_add(1, Relaxed).to_string();
            wait_until("an answer of 200", || ingest.post(&record).0 == 200);
            answered.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..CLIENTS).for_each(|_| drop(scope.spawn(client)));
        for _ in 0..3 {
            let before = answered.load(Relaxed);
            wait_until("more answers", || answered.load(Relaxed) >= before + 10);
            kill_worker(&ingest.cluster, "in");
        }
        last.store(answered.load(Relaxed) + 10, Relaxed);
    });
    let printed = || BTreeSet::from_iter(ingest.printed().iter().map(Value::to_string)).len();
    wait_until("every record", || printed() == sent.load(Relaxed));
}

#[test]
fn an_unsafe_listener_is_refused() {
    let user = squall!();
    let check = |with: &str, more: &str| {
        let manifest = format!("name: a\nspouts: {{s: {{use: http, with: {{{with}}}}}}}\n{more}");
        let output = user.run(&["check", &user.write("job/job.yaml", manifest)]);
        output.stdout + &output.stderr
    };
    let open = "listen: '0.0.0.0:8080', token: {secret: t}";
    assert!(check("listen: 8080", "").contains("needs `token`"));
    assert!(check("listen: 8080, token: abc", "").contains("{secret: NAME}"));
    assert!(check(open, "").contains("in the clear"));
    assert!(check(&format!("{open}, plaintext: true"), "").contains("is valid"));
    assert!(
        check("listen: 8080, token: {secret: t}", "guarantee: exactly-once").contains("rewind")
    );
}
