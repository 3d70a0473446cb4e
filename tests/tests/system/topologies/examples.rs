//! Each example gives the same result undisturbed as through kills and rescaling.

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use squall_tests::{Cluster, Output, Signal, pids, signal_if_alive, squall, wait_for, wait_until};

#[derive(Clone, Copy, Debug)]
enum Upset {
    Kill(&'static str),
    KillAgent,
    KillLeader,
    Rescale(u32),
}

const UPSETS: [Upset; 6] = [
    Upset::Kill("worker"),
    Upset::Kill("master"),
    Upset::KillAgent,
    Upset::KillLeader,
    Upset::Rescale(3),
    Upset::Rescale(1),
];

struct Example<'a> {
    program: &'a str,
    input: String,
    /// The bolt with state, which is rescaled.
    keyed: &'a str,
}

impl Example<'_> {
    /// Runs it once undisturbed, and then as often as it takes to fit every upset into a run.
    /// Returns the result, which is the same each time.
    fn result<T: PartialEq + Debug>(&self, result: impl Fn(&Cluster) -> T) -> T {
        let mut cluster = squall!().cluster().managers(3).agents(2).start();
        let input = cluster.write("input.txt", &self.input);
        let submit = ["submit", self.program, "--name", "job", "--", &input];
        cluster.ok(&submit);
        let undisturbed = result(&cluster);

        let seed = rand::random();
        println!("seed {seed}");
        let mut random = SmallRng::seed_from_u64(seed);
        let mut upsets = Vec::from(UPSETS);
        upsets.shuffle(&mut random);
        while !upsets.is_empty() {
            cluster.run(&["kill", "job", "--purge"]);
            cluster.ok(&submit);
            while let Some(status) = upsets.last().and_then(|_| self.progress(&cluster)) {
                self.inflict(upsets.pop().unwrap(), &mut cluster, &status, &mut random);
            }
            assert_eq!(result(&cluster), undisturbed);
        }
        undisturbed
    }

    /// Waits until tuples flow. `None` once the input has run out.
    fn progress(&self, cluster: &Cluster) -> Option<Value> {
        let acked =
            |status: &Value| status["components"][self.keyed]["acked"].as_u64().unwrap_or(0);
        let before = acked(&cluster.status("job"));
        wait_for("tuples, or the end of the input", || match cluster.status("job") {
            status if status["state"] == "succeeded" => Some(None),
            status if acked(&status) > before => Some(Some(status)),
            _ => has_last_line(cluster).then_some(None),
        })
    }

    fn inflict(&self, upset: Upset, cluster: &mut Cluster, status: &Value, random: &mut SmallRng) {
        println!("{upset:?}");
        match upset {
            // The job may end by itself at any moment.
            Upset::Kill(role) => {
                if let Some(&pid) = pids(status, role).choose(random) {
                    signal_if_alive(pid, Signal::KILL);
                }
            }
            Upset::KillAgent => cluster.agents[random.random_range(0..2)].restart(),
            Upset::KillLeader => {
                let leader = cluster.leader();
                cluster.managers[leader].restart();
            }
            Upset::Rescale(workers) => {
                let (tasks, workers) =
                    (format!("{}={}", self.keyed, 2 * workers + 1), workers.to_string());
                let change = ["rebalance", "job", "--workers", &workers, "--parallelism", &tasks];
                let Output { code, stderr, .. } = cluster.run(&change);
                assert!(
                    code == Some(0) || cluster.status("job")["state"] == "succeeded",
                    "{stderr}"
                );
            }
        }
    }
}

/// For a job that never ends. Its checkpoint shows when all of its input has taken effect.
fn has_last_line(cluster: &Cluster) -> bool {
    cluster.run(&["state", "export", "job"]).stdout.contains("last")
}

/// Lines of random words, each after what `start` makes of its number.
fn text(lines: u32, start: impl Fn(u32) -> String) -> String {
    let (mut text, mut random) = (String::new(), SmallRng::seed_from_u64(1));
    for line in 0..lines {
        text += &start(line);
        (0..10).for_each(|_| write!(text, " w{}", random.random_range(0..50)).unwrap());
        text.push('\n');
    }
    text
}

/// A rollback can print a line again, and a kill can cut one short.
fn printed(cluster: &Cluster) -> BTreeSet<String> {
    cluster.wait_for_state("job", "succeeded");
    // The job can end before an agent that was restarted has connected.
    wait_until("the logs of every node", || {
        !cluster.run(&["logs", "job", "--only", "stdout"]).stderr.contains("squall: logs from node")
    });
    let output = cluster.output("job");
    output
        .lines()
        .filter(|it| !it.starts_with('{') || it.ends_with('}'))
        .map(String::from)
        .collect()
}

fn answer(cluster: &Cluster, function: &str, args: &str) -> String {
    wait_until("the last line", || has_last_line(cluster));
    cluster.ok(&["drpc", function, args, "--timeout", "2m"]).trim().to_owned()
}

#[test]
fn word_count() {
    let input = text(300_000, |_| String::new());
    let example =
        Example { program: env!("CARGO_BIN_EXE_word-count-under-test"), input, keyed: "count" };
    assert_eq!(example.result(printed).len(), 10);
}

#[test]
fn top_words() {
    let input = text(60_000, |line| {
        let second = line / 100;
        format!("2020-01-01T00:{:02}:{:02}Z", second / 60, second % 60)
    });
    let example =
        Example { program: env!("CARGO_BIN_EXE_top-words-under-test"), input, keyed: "count" };
    assert_eq!(example.result(printed).len(), 121);
}

#[test]
fn word_query() {
    let input = text(200_000, |_| String::new()) + "last";
    let wanted = input.split_whitespace().filter(|word| ["w7", "w8"].contains(word)).count();
    let ask = |cluster: &Cluster| answer(cluster, "count", "w7 absent w8");
    let example =
        Example { program: env!("CARGO_BIN_EXE_word-query-under-test"), input, keyed: "counts" };
    assert_eq!(example.result(ask), wanted.to_string());
}

#[test]
fn reach() {
    let mut random = SmallRng::seed_from_u64(1);
    let mut person = || random.random_range(0..20_000);
    let follows = Vec::from_iter((0..100_000).map(|_| (person(), person())));
    let sharers = BTreeSet::from_iter((0..2000).map(|_| person()));
    let mut input = String::from_iter(sharers.iter().map(|it| format!("p{it} shared link\n")));
    input.extend(follows.iter().map(|(fan, idol)| format!("p{fan} follows p{idol}\n")));
    input += "p0 shared last";
    let reached = follows.iter().filter(|(_, idol)| sharers.contains(idol)).map(|(fan, _)| fan);
    let wanted = BTreeSet::from_iter(reached).len();
    let ask = |cluster: &Cluster| answer(cluster, "reach", "link");
    let example =
        Example { program: env!("CARGO_BIN_EXE_reach-under-test"), input, keyed: "follows" };
    assert_eq!(example.result(ask), wanted.to_string());
}
