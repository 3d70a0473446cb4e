//! What a container can see and touch.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use squall_tests::{Cluster, Running, Signal, is_alive, squall, wait_until};
use tempfile::TempDir;

use super::scripts::*;
use super::two_tenants;

/// A directory that anyone may use, where a container's own `/tmp` does not hide it.
fn open_directory(parent: &str) -> (TempDir, String) {
    let directory = tempfile::Builder::new().prefix("squall-test-").tempdir_in(parent).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o1777)).unwrap();
    let path = directory.path().to_str().unwrap().to_owned();
    (directory, path)
}

#[test]
fn a_tenant_can_neither_read_the_files_of_another_nor_signal_its_processes() {
    let (cluster, red, blue) = two_tenants(&[]);
    let hoard = "for place in . /tmp /dev/shm $SQUALL_CACHE; do echo x > $place/private; done
                 ipcmk -Q > /dev/null && echo ready; exec sleep 300";
    submit(&blue, "owner", SERVICE, hoard);
    wait_until("the files", || blue.output("owner") == "ready\n");
    let pid = task_pid(&blue, "owner");

    let data = cluster.agents[0].data.display();
    let script = format!(
        "for place in . /tmp /dev/shm $SQUALL_CACHE /proc/{pid}/cwd '{data}'/scratch/*/work; do
             cat $place/private
         done
         kill -0 {pid} && echo signalled
         ipcs -q | grep 0x
         echo /proc/[0-9]*
         id -u"
    );
    let seen = output_of(&red, "visitor", &script);
    let ["/proc/2", uid] = seen.lines().collect::<Vec<_>>()[..] else { panic!("{seen}") };
    let owners_uid = fs::metadata(format!("/proc/{pid}")).unwrap().uid();
    assert!(![0, owners_uid].contains(&uid.parse().unwrap()) && owners_uid != 0);
    assert!(is_alive(pid));
}

#[test]
fn the_host_is_read_only_and_its_daemons_are_out_of_reach() {
    let ((_open, open), (_sockets, sockets)) = (open_directory("/var/tmp"), open_directory("/run"));
    fs::write(format!("{open}/notice"), "readable\n").unwrap();
    let cluster = squall!().cluster().agents(0).start();
    let manager_data = fs::metadata(&cluster.managers[0].data).unwrap();
    assert_eq!(manager_data.mode() & 0o077, 0);

    let agent = AgentInView::start(&cluster, format!("{open}/agent, the: first"));
    let script = format!(
        "cat {open}/notice
         touch {open}/new 2>&1 | grep -o Read-only
         ls -A '{data}' {sockets} | grep -v :$
         grep -E 'NoNewPrivs|CapEff' /proc/self/status
         ls /proc/$$/fd/3 /proc/$$/fd/4 /proc/1
         echo own > /tmp/a && mv /tmp/a run.sh.new && cat run.sh.new > /dev/stdout",
        data = agent.data
    );
    let expected = "readable\nRead-only\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\nown\n";
    assert_eq!(output_of(&cluster, "job", &script), expected);
}

/// An agent whose data is not beneath `/tmp`, where the harness would put it.
struct AgentInView {
    process: Running,
    data: String,
}

impl AgentInView {
    fn start(cluster: &Cluster, data: String) -> Self {
        let (token, address) = (cluster.token(&["--for", "agent"]), Cluster::unused_address());
        let place = ["agent", "--data", &data, "--listen", &address];
        let process = cluster
            .spawn(&[&place[..], &["--join", &token, "--name", "seen", "--cpu", "4"]].concat());
        let agent = Self { process, data };
        cluster.wait_for_node("seen", "ready");
        agent
    }
}

impl Drop for AgentInView {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
        squall_node_agent::end_containers(self.data.as_ref()).unwrap();
    }
}

#[test]
fn a_task_changes_its_files_for_itself_alone() {
    let (_cluster, red, _) = two_tenants(&[]);
    red.write("job/data/note", "original\n");
    let keys = "kind: batch\nattempts: 1\ncount: 4";
    submit(&red, "job", keys, "set -e; cat data/note; echo changed >> data/note; mv data moved");
    red.wait_for_state("job", "succeeded");
    assert_eq!(red.output("job"), "original\n".repeat(4));
}

#[test]
fn a_volume_is_seen_only_by_the_tenants_granted_it() {
    let ((_near, near), (_far, far)) = (open_directory("/tmp"), open_directory("/var/tmp"));
    let volumes = [format!("near={near}"), format!("far-away={far}")];
    let (cluster, red, blue) = two_tenants(&["--volume", &volumes[0], "--volume", &volumes[1]]);
    cluster.ok(&["tenant", "set", "red", "--volume", "near", "--volume", "far-away"]);
    output_of(&red, "writes", &format!("echo a > {near}/a && echo b > $SQUALL_VOLUME_FAR_AWAY/b"));
    assert_eq!(fs::read_to_string(format!("{near}/a")).unwrap(), "a\n");
    assert_eq!(fs::read_to_string(format!("{far}/b")).unwrap(), "b\n");
    let script = format!("cat {near}/a {far}/b; touch {far}/c || echo refused");
    assert_eq!(output_of(&blue, "reads", &script), "refused\n");
}

#[test]
fn the_environment_is_clean_and_a_secret_reaches_no_file_of_the_agent() {
    let (cluster, red, _) = two_tenants(&[]);
    assert_eq!(red.run_with_input(&["secret", "set", "pin"], "s3cr3t-v4lue").code, Some(0));
    let script = "echo $PIN | tr a-z A-Z; env | cut -d= -f1 | sort | xargs; exec sleep 300";
    submit(&red, "job", "kind: service\nenv: {PIN: {secret: pin}}", script);
    wait_until("the output", || red.output("job").lines().count() == 2);
    assert_eq!(
        red.output("job"),
        "S3CR3T-V4LUE\nHOME LANG PATH PIN PWD SQUALL_ATTEMPT SQUALL_CACHE SQUALL_COUNT SQUALL_CPU \
         SQUALL_INDEX SQUALL_JOB SQUALL_MEMORY SQUALL_TENANT TMPDIR USER\n"
    );
    let mut search = Command::new("grep");
    let found = search.args(["-rq", "s3cr3t-v4lue"]).arg(&cluster.agents[0].data).status().unwrap();
    assert_eq!(found.code(), Some(1));
    assert!(!cluster.agents[0].log().contains("s3cr3t"));
}

#[test]
fn an_agent_that_cannot_isolate_says_why_and_what_to_do() {
    let (_home, home) = open_directory("/tmp");
    let program = format!("{home}/squall");
    // Copied by another process: a descriptor of ours could be held open by any test's fork.
    let copied =
        Command::new("cp").args([env!("CARGO_BIN_EXE_squall-under-test"), &program]).status();
    assert!(copied.unwrap().success());
    let mut agent = Command::new(program);
    agent.args(["agent", "--data", &format!("{home}/data"), "--listen", "127.0.0.1:0"]);
    agent.uid(65_534).gid(65_534).current_dir("/");
    let refusal = Running::start(agent).wait();
    assert_eq!(refusal.code, Some(1));
    assert!(refusal.stderr.contains("not running as root"), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("--isolation none"));
}
