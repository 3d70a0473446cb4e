use squall_executor::control::Directive;
use squall_protocol::container::{CONTEXT_VARIABLE, Context};
use squall_tests::{pids, squall, wait_for};
use squall_transport::{Endpoint, Receiver, Sender};

use super::FIXTURES;

/// What the agent told a process that the test started.
fn context_of(pid: u32) -> Context {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    let variable = format!("{CONTEXT_VARIABLE}=");
    let path = environment.split('\0').find_map(|entry| entry.strip_prefix(&variable)).unwrap();
    postcard::from_bytes(&std::fs::read(path).unwrap()).unwrap()
}

async fn dial(caller: &Context, address: &str) -> squall_transport::Result<bool> {
    let connection = Endpoint::client(&caller.credentials)?.connect(address, |_| true).await?;
    let (send, receive) = connection.quic().open_bi().await?;
    let epoch = caller.launch.epoch;
    Sender::new(send).send(&Directive::Link { from: epoch, to: epoch }).await?;
    Receiver::new(receive).expect().await
}

#[tokio::test]
async fn a_worker_hears_its_own_job_and_hangs_up_on_another() {
    // The agent has a loopback address of its own, so these ports are free.
    let cluster = squall!().cluster().agent_flags(&["--worker-ports", "7700-7703"]).start();
    for name in ["theirs", "ours"] {
        cluster.ok(&[
            "submit",
            FIXTURES,
            "--name",
            name,
            "--wait-ready",
            "90s",
            "--",
            "flow",
            "service",
        ]);
    }
    let worker = wait_for("a worker", || pids(&cluster.status("ours"), "worker").pop());
    let caller = context_of(worker);
    let host = cluster.agents[0].address.split_once(':').unwrap().0;
    let mut answers = Vec::new();
    for port in 7700..=7703 {
        answers.push(dial(&caller, &format!("{host}:{port}")).await);
    }
    // Its own workers hear it out, and only then find that it is not the launch that they expect.
    let shut_out = |answer: &&Result<_, _>| format!("{answer:?}").contains("only to its own job");
    assert_eq!(answers.iter().filter(shut_out).count(), 2, "{answers:?}");
    assert!(!answers.iter().any(|answer| matches!(answer, Ok(true))), "{answers:?}");
    assert_eq!(cluster.status("theirs")["components"]["trickle"]["tasks"], 1);
}
