use std::net::UdpSocket;

use serde_json::json;
use squall_client::config::Config;
use squall_protocol::Refusal;
use squall_protocol::manager::ListNodes;
use squall_tests::{Cluster, squall};
use squall_transport::{Endpoint, Receiver};

use super::{assert_says, shell_job};

#[test]
fn wrong_usage_exits_2_and_names_the_cause() {
    let user = squall!();
    for (args, cause) in [
        ("lst", "list"),
        ("status ../etc", "not a valid name"),
        ("kill job --wait 30", "not a duration"),
        ("logs job --container worker-one", "worker-1"),
        ("tenant set ads --storage 20", "not a size"),
        ("tenant set ads --max gpu=1", "cpu=CORES"),
        ("tenant set ads --weight 0", "not a weight"),
        ("token create --for user", "--tenant"),
        ("submit job.yaml --var lonely", "`=`"),
        ("manager --data d --listen 7600", "0.0.0.0:7600"),
        ("agent --data d --listen 127.0.0.1:0 --worker-ports 9-1", "7700-7799"),
    ] {
        let output = user.run(&Vec::from_iter(args.split(' ')));
        assert_eq!((output.code, &*output.stdout), (Some(2), ""), "{args}");
        assert_says(&output.stderr, cause);
    }
}

#[test]
fn a_missing_job_or_login_is_named() {
    let user = squall!();
    for command in ["run", "submit", "check"] {
        assert_says(&user.fails(&[command, "absent.yaml"]), "absent.yaml");
    }
    assert_says(&user.fails(&["list"]), "squall login");
}

#[test]
fn an_unreachable_cluster_is_named_by_its_address() {
    let mut cluster = squall!().cluster().agents(0).start();
    assert_eq!(cluster.managers[0].stop().code, Some(0));
    let error = cluster.fails(&["list"]);
    assert_says(&error, &format!("cannot reach the cluster at {}", cluster.managers[0].address));
}

#[test]
fn a_port_in_use_costs_neither_the_directory_nor_the_token() {
    let cluster = squall!().cluster().agents(0).start();
    let address = Cluster::unused_address();
    let token = cluster.token(&["--for", "agent"]);
    let manager = ["manager", "--data", "m", "--listen", &address, "--init"];
    let agent =
        ["agent", "--data", "a", "--listen", &address, "--join", &token, "--isolation", "none"];

    let taken = UdpSocket::bind(&address).unwrap();
    assert_says(&cluster.fails(&manager), "in use");
    assert_says(&cluster.fails(&agent), "in use");
    drop(taken);

    // A child that another test is starting may hold the socket a moment longer.
    let free = [Cluster::unused_address(), Cluster::unused_address()];
    let (mut manager, mut agent) = (manager, agent);
    (manager[4], agent[4]) = (&free[0], &free[1]);
    cluster.spawn(&manager).wait_for_text("is listening");
    cluster.spawn(&agent).wait_for_text("is listening");
}

#[test]
fn a_used_damaged_or_foreign_token_is_refused() {
    let cluster = squall!().cluster().agents(0).start();
    let token = cluster.token(&["--for", "admin"]);
    let stranger = cluster.with_config("stranger.yaml");
    assert_says(&stranger.fails(&["login", &token[..token.len() - 3]]), "cut short");
    assert_says(&stranger.fails(&["login", "hunter2"]), "not a Squall token");

    let other = squall!().cluster().agents(0).start();
    let mut foreign = squall_transport::decode_token(&other.token(&["--for", "admin"])).unwrap();
    foreign.managers = vec![cluster.managers[0].address.clone()];
    let foreign = squall_transport::encode_token(&foreign);
    assert_says(&stranger.fails(&["login", &foreign]), "another cluster");

    cluster.log_in(&token);
    assert_says(&stranger.fails(&["login", &token]), "used");
    assert_eq!(stranger.json(&["context", "list"]), json!([]));
}

#[test]
fn a_job_that_fits_no_node_says_so_and_holds_up_no_other() {
    let cluster = squall!().cluster().start();
    let huge = shell_job(&cluster, "huge", "batch", "true", "resources: {memory: 900TiB}");
    assert_says(&cluster.fails(&["run", &huge]), "memory");
    cluster.ok(&["submit", &huge]);
    cluster.wait_for_status("huge", "a reason that names memory", |status| {
        status["state"] == "pending" && status["reason"].as_str().unwrap().contains("memory")
    });
    let late = cluster.fails(&["submit", &huge, "--name", "late", "--wait-ready", "100ms"]);
    assert_says(&late, "late is pending");
    cluster.ok(&["submit", &shell_job(&cluster, "small", "batch", "true", ""), "--wait"]);
}

#[test]
fn a_manager_explains_a_bad_frame_and_serves_on() {
    let cluster = squall!().cluster().agents(0).start();
    let login = Config::load(cluster.config()).unwrap().contexts.into_values().next().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let endpoint = Endpoint::client(&login.credentials).unwrap();
        let connection = endpoint.connect(&login.managers[0], |_| true).await.unwrap();
        for (bytes, cause) in [(&[255; 4][..], "over the limit"), (&[1, 0, 0, 0, 255], "garbled")] {
            let (mut send, receive) = connection.quic().open_bi().await.unwrap();
            send.write_all(bytes).await.unwrap();
            let reply: Result<(), Refusal> = Receiver::new(receive).expect().await.unwrap();
            assert_says(&reply.unwrap_err().to_string(), cause);
        }
        assert_eq!(connection.call(ListNodes).await, Ok(vec![]));
    });
}
