//! A greedy container hurts only itself, and leaves nothing behind.

use std::fs;

use squall_tests::{Signal, Squall, is_alive, signal, wait_for, wait_until};

use super::scripts::*;
use super::{cgroups_of, two_tenants};

/// Another tenant's service, which must notice nothing.
struct Neighbour {
    user: Squall,
    pid: u32,
}

impl Neighbour {
    fn start(user: Squall) -> Self {
        submit(&user, "neighbour", SERVICE, "echo here; exec sleep 300");
        Self { pid: task_pid(&user, "neighbour"), user }
    }

    /// It has run throughout, has its logs, and can still start processes and write files.
    #[track_caller]
    fn assert_unharmed(&self) {
        assert_eq!(output_of(&self.user, "later", "seq 3 | wc -l > count; cat count"), "3\n");
        assert_eq!(task_pid(&self.user, "neighbour"), self.pid);
        assert_eq!(self.user.output("neighbour"), "here\n");
    }
}

#[test]
fn a_memory_hog_is_killed_and_told_why() {
    let (_cluster, red, blue) = two_tenants(&[]);
    let neighbour = Neighbour::start(blue);
    let keys = format!("{ONCE}\nresources: {{memory: 32MiB}}");
    submit(&red, "heap", &keys, "dd if=/dev/zero of=/dev/null bs=200M count=1");
    submit(&red, "shared", &keys, "head -c 200000000 /dev/zero > /dev/shm/hoard");
    for job in ["heap", "shared"] {
        assert!(failure_of(&red, job).contains("out of memory (its limit is 32MiB)"));
    }
    neighbour.assert_unharmed();
}

#[test]
fn a_fork_loop_stops_at_its_limit() {
    let (_cluster, red, blue) = two_tenants(&[]);
    let neighbour = Neighbour::start(blue);
    let script = "(for _ in $(seq 600); do sleep 300 & done)
                  set -- /proc/[0-9]*; echo $#; exec sleep 300";
    submit(&red, "forks", "kind: service\nresources: {memory: 128MiB}", script);
    let processes: u32 = wait_for("the count", || red.output("forks").trim().parse().ok());
    assert!((200..=256).contains(&processes), "{processes}");
    neighbour.assert_unharmed();
}

#[test]
fn a_spinner_is_held_to_its_grant() {
    let (_cluster, red, blue) = two_tenants(&[]);
    let neighbour = Neighbour::start(blue);
    let script = "spin() { while :; do :; done; }; spin & spin & spin";
    submit(&red, "spins", "kind: service\nresources: {cpu: 0.02}", script);
    let cgroups = cgroups_of(task_pid(&red, "spins"));
    wait_until("the spinner to be throttled", || {
        let mut stats =
            cgroups.iter().filter_map(|it| fs::read_to_string(it.join("cpu.stat")).ok());
        stats.any(|stat| stat.contains("nr_throttled") && !stat.contains("nr_throttled 0\n"))
    });
    neighbour.assert_unharmed();
}

#[test]
fn a_log_flood_loses_only_its_own_oldest_lines() {
    let (cluster, red, blue) = two_tenants(&[]);
    let neighbour = Neighbour::start(blue);
    submit(&red, "flood", ONCE, "echo first; yes $(seq -s, 200) | head -n 70000; echo last");
    red.wait_for_state("flood", "succeeded");
    let jobs = fs::read_dir(cluster.agents[0].data.join("logs")).unwrap();
    let segments = jobs.flat_map(|job| fs::read_dir(job.unwrap().path()).unwrap());
    let bytes: u64 = segments.map(|segment| segment.unwrap().metadata().unwrap().len()).sum();
    assert!((24 << 20..=33 << 20).contains(&bytes), "{bytes}");
    let kept = red.output("flood");
    assert!(kept.starts_with("1,2,3") && kept.ends_with("199,200\nlast\n"));
    neighbour.assert_unharmed();
}

#[test]
fn a_disk_filler_is_killed_wherever_it_writes() {
    let (cluster, red, blue) = two_tenants(&["--container-disk", "8MiB"]);
    let neighbour = Neighbour::start(blue);
    let fill = "head -c 20000000 /dev/zero";
    let ways = [
        ("work", format!("{fill} > big")),
        ("tmp", format!("{fill} > /tmp/big")),
        ("deleted", format!("exec 5> /tmp/big; rm /tmp/big; {fill} >&5")),
        ("inodes", "seq 2000 | xargs touch".into()),
    ];
    for (job, script) in &ways {
        submit(&red, job, ONCE, &format!("{script}; exec sleep 300"));
    }
    for (job, _) in ways {
        assert!(failure_of(&red, job).contains("out of disk space (its limit is 8MiB)"));
    }
    submit(&red, "cache", ONCE, &format!("{fill} > $SQUALL_CACHE/big; exec sleep 300"));
    let trash = cluster.agents[0].data.join("trash");
    assert!(failure_of(&red, "cache").contains("cache passed 8MiB"));
    wait_until("the old cache to go", || fs::read_dir(&trash).unwrap().count() == 0);
    neighbour.assert_unharmed();
}

#[test]
fn nothing_is_left_of_a_container_even_if_its_agent_and_shim_were_killed() {
    let (mut cluster, red, _) = two_tenants(&[]);
    let script = "mkdir -p a/b /tmp/c; chmod 0 a; setsid sleep 300 & echo ready; exec sleep 300";
    let mut leftovers = Vec::new();
    let pids = ["killed", "orphaned"].map(|job| {
        submit(&red, job, ONCE, script);
        wait_until("its processes", || red.output(job) == "ready\n");
        let task = task_pid(&red, job);
        let master = squall_tests::pids(&red.status(job), "master")[0];
        leftovers.extend([master, task].into_iter().flat_map(cgroups_of));
        task
    });
    cluster.agents[0].kill();
    signal(parent_of(pids[1]), Signal::KILL);
    cluster.agents[0].restart();
    assert!(failure_of(&red, "orphaned").contains("shim was killed"));
    red.ok(&["kill", "killed"]);

    // A cgroup can be removed only when no process is left in it.
    wait_until("the cgroups to go", || !leftovers.iter().any(|cgroup| cgroup.exists()));
    wait_until("the directories to go", || is_tidy(&cluster.agents[0].data));
    assert!(!pids.into_iter().any(is_alive));
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(cluster.agents[0].data.to_str().unwrap()));
    cluster.agents[0].stop();
    assert!(!leftovers.iter().any(|cgroup| cgroup.parent().unwrap().exists()));
}
