use squall_client::Session;
use squall_protocol::Call;
use squall_protocol::agent::{AgentCall, ReadLogs};
use squall_protocol::container::ContainerRole;
use squall_protocol::job::{LogChunk, LogQuery};
use squall_protocol::manager::{ListJobs, Logs, Tap};
use squall_protocol::master::{Ask, MasterCall, MasterUpdate, Placement, Sample};
use squall_transport::{Connection, Receiver, Sender};

use crate::support::*;

fn lines(times: &[u64]) -> Vec<LogChunk> {
    let role = ContainerRole::Task;
    let line = |&at| LogChunk { at, role, slot: 0, stderr: false, bytes: b"line\n".to_vec() };
    times.iter().map(line).collect()
}

async fn called<C: Call>(connection: &Connection) -> (C::Service, Sender, Receiver) {
    let incoming = soon("a call", connection.accept()).await.unwrap();
    let (request, sender, receiver) = incoming.request().await.unwrap();
    (request.call, sender, receiver)
}

/// Answers the manager with these batches, as what is already written.
async fn has_written(agent: &Agent, batches: &[&[u64]]) -> (Sender, Receiver) {
    let (call, mut sender, receiver) = called::<ReadLogs>(&agent.connection).await;
    assert!(matches!(call, AgentCall::ReadLogs(_)));
    for batch in batches.iter().chain(&[&[][..]]) {
        sender.reply::<ReadLogs>(&lines(batch)).await.unwrap();
    }
    (sender, receiver)
}

/// A job with a container on each of two nodes.
async fn spread_job(cluster: &Cluster) -> (Master, [Agent; 2]) {
    let mut first = cluster.agent(node("first")).await;
    submit(&cluster.admin, "j").await;
    let mut master = first.run_master("j").await;
    let mut second = node("second");
    second.labels.insert("zone".to_owned(), "b".to_owned());
    let placement = Placement { labels: second.labels.clone(), spread: None };
    let second = cluster.agent(second).await;
    let ask = Ask { each: WORKER, slots: vec![0], gang: false, placement };
    master.send(MasterUpdate::Want { ask, give_up: Vec::new() }).await;
    master.allocation(|allocation| allocation.grants.len() == 1).await;
    (master, [first, second])
}

async fn read_logs(cluster: &Cluster, follow: bool) -> Session<Vec<LogChunk>> {
    let query = LogQuery { follow, since: None };
    cluster.admin.open(Logs { job: job("j"), query }).await.unwrap()
}

#[tokio::test]
async fn logs_are_merged_by_time_and_followed_to_the_last_line() {
    let cluster = Cluster::start(1).await;
    let (mut master, [first, second]) = spread_job(&cluster).await;
    let (mut logs, (mut live, mut until_ended), other) = tokio::join!(
        read_logs(&cluster, true),
        has_written(&first, &[&[1, 4], &[5]]),
        has_written(&second, &[&[2, 3, 6]]),
    );
    assert_eq!(logs.replies.expect().await.unwrap(), lines(&[1, 2, 3, 4, 5, 6]));
    assert_eq!(logs.replies.expect().await.unwrap(), []);
    live.reply::<ReadLogs>(&lines(&[7])).await.unwrap();
    assert_eq!(logs.replies.expect().await.unwrap(), lines(&[7]));

    master.finish("").await;
    assert_eq!(soon("the job's end", until_ended.receive::<()>()).await, Ok(None));
    live.reply::<ReadLogs>(&lines(&[8])).await.unwrap();
    drop((live, other));
    assert_eq!(logs.replies.expect().await.unwrap(), lines(&[8]));
    assert_eq!(soon("the logs to end", logs.replies.next()).await, Ok(None));
}

#[tokio::test]
async fn a_hung_agent_is_named_and_holds_up_nobody_else() {
    let cluster = Cluster::start(1).await;
    let (_master, [first, hung]) = spread_job(&cluster).await;
    let meanwhile = async {
        let unanswered = called::<ReadLogs>(&hung.connection).await;
        cluster.admin.call(ListJobs { tenant: None }).await.unwrap();
        unanswered
    };
    let (mut logs, _, _) =
        tokio::join!(read_logs(&cluster, false), has_written(&first, &[&[1]]), meanwhile);
    let chunks = logs.replies.expect().await.unwrap();
    assert_eq!(chunks[..1], lines(&[1]));
    assert_says(String::from_utf8_lossy(&chunks[1].bytes), &["node second", "does not answer"]);
}

#[tokio::test]
async fn a_tap_is_relayed_from_the_master() {
    let cluster = Cluster::start(1).await;
    let tap = Tap { job: job("j"), component: "split".to_owned() };
    submit(&cluster.admin, "j").await;
    assert_says(refusal(cluster.admin.call(tap.clone()).await), &["not running"]);

    let mut agent = cluster.agent(node("n")).await;
    let master = agent.run_master("j").await;
    let sample = async {
        let (MasterCall::Sample(call), mut sender, _) =
            called::<Sample>(&master.session.connection).await
        else {
            panic!("another call")
        };
        sender.reply::<Sample>(&format!("from {}", call.component)).await.unwrap();
        soon("the manager to leave", sender.abandoned()).await;
    };
    let (tapped, ()) = tokio::join!(cluster.admin.call(tap), sample);
    assert_eq!(tapped.unwrap(), "from split");
}
