//! The Thrift side of `squall nimbus`, as streamparse uses it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use squall_tests::{Gateway, Output, Squall, containers, squall, wait_until};

use super::{quickstart, succeeds, tool};

/// The quickstart project, pointed at a gateway, with its sources in `app.zip`.
struct Project {
    user: Squall,
    gateway: Gateway,
}

impl Project {
    fn new(user: &Squall) -> Self {
        let gateway = Gateway::start(user);
        quickstart(user);
        let config = fs::read(user.path("project/config.json")).unwrap();
        let mut config: Value = serde_json::from_slice(&config).unwrap();
        config["envs"]["prod"]["nimbus"] = json!(gateway.thrift);
        config["envs"]["prod"]["use_ssh_for_nimbus"] = json!(false);
        config["envs"]["prod"]["use_virtualenv"] = json!(false);
        user.write("project/config.json", config.to_string());
        let zip = ["python3", "-m", "zipfile", "-c", "../app.zip", "bolts", "spouts"];
        succeeds(tool(user, "project/src", &zip));
        Self { user: user.clone(), gateway }
    }

    fn sparse(&self, arguments: &[&str]) -> Output {
        tool(&self.user, "project", &[&["sparse"], arguments, &["--timeout", "90000"]].concat())
    }

    /// Runs Python that has streamparse's Thrift types, and its client as `nimbus`.
    fn call(&self, code: &str) -> Output {
        let code = format!(
            "from streamparse.thrift import *\n\
             from streamparse.util import get_nimbus_client\n\
             nimbus = get_nimbus_client({{'nimbus': '{}'}}, timeout=90000)\n{code}",
            self.gateway.thrift
        );
        tool(&self.user, "project", &["python3", "-c", &code])
    }
}

#[track_caller]
fn assert_raises(output: Output, exception: &str, text: &str) {
    let last = output.stderr.rsplit_once("Traceback").unwrap_or_default().1;
    assert!(last.contains(exception) && last.contains(text), "{}", output.stderr);
}

#[test]
fn sparse_submits_lists_and_kills_as_the_gateways_user() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "ads"]);
    let user = cluster.user_of("ads");
    let project = Project::new(&user);

    succeeds(project.sparse(&["submit", "-j", "app.zip"]));
    wait_until("a count", || user.ok(&["logs", "wordcount"]).contains("counted ["));
    succeeds(project.call("nimbus.deactivate('wordcount')"));
    let first = user.wait_for_state("wordcount", "inactive");
    let list = succeeds(project.sparse(&["list"]));
    // The table wraps its cells, so their first letters are all that is sure to be together.
    assert!(list.contains("| word") && list.contains("| INAC") && list.contains("| ads"), "{list}");
    assert_raises(project.sparse(&["submit", "-j", "app.zip"]), "AlreadyAlive", "wordcount");

    succeeds(project.sparse(&["submit", "-j", "app.zip", "--force", "--inactive"]));
    let second = user.status("wordcount");
    assert!(second["id"] != first["id"] && second["state"] == "inactive", "{second}");
    succeeds(project.call("nimbus.activate('wordcount')"));
    user.wait_for_state("wordcount", "running");

    let misspelt = "nimbus.rebalance('wordcount', RebalanceOptions(num_executors={'cont': 1}))";
    assert_raises(project.call(misspelt), "InvalidTopology", "no component `cont`");
    let options = "RebalanceOptions(num_workers=2, num_executors={'count_bolt': 1})";
    succeeds(project.call(&format!("nimbus.rebalance('wordcount', {options})")));
    user.wait_for_status("wordcount", "the new layout", |status| {
        containers(status, "worker").len() == 2 && status["components"]["count_bolt"]["tasks"] == 1
    });

    succeeds(project.sparse(&["kill", "--wait", "1"]));
    user.wait_for_state("wordcount", "killed");
    assert_eq!(succeeds(project.sparse(&["list"])), "No topologies found.\n");
    assert_raises(project.sparse(&["kill"]), "NotAlive", "no topology `wordcount`");
}

const JAVA: &str = "
from streamparse import JavaSpout, Topology

class Java(Topology):
    spout = JavaSpout.spec(full_class_name='a.KafkaSpout', args_list=[1, 2.0, 'x'], outputs=['x'])
";

#[test]
fn what_is_malformed_or_not_allowed_is_refused_and_changes_nothing() {
    let cluster = squall!().cluster().agents(0).start();
    let project =
        Project::new(&cluster.log_in(&cluster.token(&["--for", "viewer", "--tenant", "default"])));
    let submit = |topology, jar| project.sparse(&["submit", "-n", topology, "-j", jar, "-w", "1"]);

    let mut stream = TcpStream::connect(&project.gateway.thrift).unwrap();
    stream.write_all(b"\0\0\0\x06broken").unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("does not hold a binary Thrift call"));

    cluster.write("project/topologies/java.py", JAVA);
    assert_raises(submit("wordcount", "config.json"), "InvalidTopology", "not a JAR or zip");
    assert_raises(submit("java", "app.zip"), "InvalidTopology", "the Java class a.KafkaSpout");
    assert_raises(submit("wordcount", "app.zip"), "Authorization", "");
    assert_raises(project.call("nimbus.listBlobs('')"), "TApplication", "the call `listBlobs`");
    assert_eq!(cluster.json(&["list"]), json!([]));
}
