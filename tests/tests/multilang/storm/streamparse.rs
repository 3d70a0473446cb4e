use serde_json::json;
use squall_tests::{Signal, squall, wait_until};

use super::{quickstart, succeeds, tool};
use crate::requirements::make_wheel;

#[test]
fn the_quickstart_project_runs_unmodified() {
    let user = squall!();
    quickstart(&user);
    let mut run = user.spawn(&["run", "project"]);
    run.wait_for_text("counted [");
    run.signal(Signal::INT);
    succeeds(run.wait());

    user.write("project/topologies/broken.py", "import absent_module");
    assert!(user.fails(&["check", "project"]).contains("--topology and one of broken, wordcount"));
    let error = user.fails(&["check", "project", "--topology", "broken"]);
    assert!(error.contains("No module named 'absent_module'"), "{error}");
}

const TOPOLOGY: &str = "
from streamparse import Grouping, Topology
from report import Report
from spouts.words import WordSpout

class Reports(Topology):
    config = {'b': 'topology', 'c': 'topology'}
    words = WordSpout.spec()
    report = Report.spec(
        inputs={words: Grouping.GLOBAL}, par={'prod': 9, 'test': 2}, config={'c': 'bolt'}
    )
";

const BOLT: &str = "
import os, extra, streamparse

class Report(streamparse.Bolt):
    def initialize(self, conf, context):
        self.log(' '.join([extra.WORD, *map(conf.get, 'abc'), str(os.path.exists('config.json'))]))

    def process(self, tup):
        pass
";

#[test]
fn a_project_runs_with_its_requirements_and_its_environments_options() {
    let user = squall!();
    quickstart(&user);
    // The wheel lends the installed streamparse to a new virtualenv, so no index is needed.
    let find = "import pathlib, streamparse; print(pathlib.Path(streamparse.__file__).parents[1])";
    let installed = succeeds(tool(&user, ".", &["python3", "-c", find]));
    let script = "[console_scripts]\nstreamparse_run = streamparse.run:main\n";
    let files = [
        ("extra.py", "WORD = 'wheel'"),
        ("installed.pth", &installed),
        ("extra-1.dist-info/entry_points.txt", script),
    ];
    let wheel = make_wheel(&user, &files);
    user.write("project/virtualenvs/base.txt", format!("--no-index\n{}", wheel.display()));
    user.write("project/virtualenvs/reports.txt", "-r base.txt");
    user.write("project/topologies/reports.py", TOPOLOGY);
    user.write("project/src/report.py", BOLT);
    let config = json!({
        "topology_specs": "topologies/", "virtualenv_specs": "virtualenvs/",
        "envs": {"prod": {}, "test": {"options": {"a": "env", "b": "env"}}},
    });
    user.write("project/config.json", config.to_string());
    let job = ["project", "--env", "test", "--topology", "reports"];
    let expected = "wheel env topology bolt False";

    let mut run = user.spawn(&[&["run"], &job[..]].concat());
    run.wait_for_text(expected);
    run.signal(Signal::INT);
    succeeds(run.wait());

    let cluster = user.cluster().start();
    cluster.ok(&[&["submit", "--wait-ready", "80s"], &job[..]].concat());
    wait_until("the bolt's report", || cluster.ok(&["logs", "reports"]).contains(expected));
    cluster.wait_for_status("reports", "two tasks", |it| it["components"]["report"]["tasks"] == 2);
}
