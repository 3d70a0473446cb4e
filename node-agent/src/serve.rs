//! The calls that an agent serves, and who may make them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use squall_protocol::Refusal;
use squall_protocol::access::{Identity, Role};
use squall_protocol::agent::{AgentCall, Order, ReadLogs, Supervise};
use squall_transport::{Connection, Endpoint, Incoming, Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::blocking;
use crate::logs::{Followers, Reader};
use crate::node::{Node, REPORTS_PER_FRAME, Subscription};
use crate::reconciler::Master;

/// How long a master waits for this node to hear of it from the manager.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(2);
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// After sending a follower some lines, the next are left to gather for this long.
const FOLLOW_REST: Duration = Duration::from_millis(10);

pub struct Server {
    pub node: Arc<Node>,
    pub followers: Followers,
}

impl Server {
    pub async fn listen(self: Arc<Self>, endpoint: Endpoint) {
        let mut connections = JoinSet::new();
        while let Some(connection) = endpoint.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().serve(connection));
        }
    }

    /// Returns when the connection is gone.
    pub async fn serve(self: Arc<Self>, connection: Connection) -> squall_transport::Error {
        let mut calls = JoinSet::new();
        loop {
            let incoming = match connection.accept().await {
                Ok(incoming) => incoming,
                Err(error) => return error,
            };
            while calls.try_join_next().is_some() {}
            let (server, peer) = (self.clone(), connection.peer().cloned());
            calls.spawn(async move {
                if let Err(error) = server.answer(peer, incoming).await {
                    tracing::debug!("a call ended: {error:#}");
                }
            });
        }
    }

    async fn answer(&self, peer: Option<Identity>, incoming: Incoming) -> Result<()> {
        let (request, mut sender, receiver) =
            timeout(REQUEST_PATIENCE, incoming.request()).await??;
        let denial = match (request.call, peer) {
            (AgentCall::Supervise(call), Some(Identity::Container { job, grant, .. })) => {
                let master = Master { job, grant, attempt: call.attempt };
                return self.supervise(master, sender, receiver).await;
            }
            (AgentCall::ReadLogs(call), Some(Identity::Member { role: Role::Manager(_), .. })) => {
                return self.read_logs(call, sender, receiver).await;
            }
            (AgentCall::Supervise(_), _) => "only a job's master may supervise it",
            (AgentCall::ReadLogs(_), _) => "logs are read through a manager",
        };
        Ok(sender.refuse(&Refusal::Denied(denial.into())).await?)
    }

    async fn supervise(&self, master: Master, mut sender: Sender, orders: Receiver) -> Result<()> {
        let subscribe = || self.node.subscribe_master(master);
        let decided = || Some(subscribe()).filter(|it| !matches!(it, Err(Refusal::Unavailable(_))));
        let admitted = timeout(ADMISSION_PATIENCE, self.node.until(decided)).await;
        let Subscription { current, mut changes } = match admitted.unwrap_or_else(|_| subscribe()) {
            Ok(subscription) => subscription,
            Err(refusal) => return Ok(sender.refuse(&refusal).await?),
        };
        let abandoned = sender.abandoned();
        let report = async {
            sender.reply::<Supervise>(&current).await?;
            let mut reports = Vec::new();
            while changes.recv_many(&mut reports, REPORTS_PER_FRAME).await > 0 {
                sender.reply::<Supervise>(&std::mem::take(&mut reports)).await?;
            }
            Ok(())
        };
        let obey = async {
            self.take_orders(master, orders).await?;
            abandoned.await;
            Ok(())
        };
        tokio::select! {
            ended = report => ended,
            ended = obey => ended,
        }
    }

    async fn take_orders(&self, master: Master, mut orders: Receiver) -> Result<()> {
        while let Some(order) = orders.receive::<Order>().await? {
            self.node.tell(|reconciler| reconciler.order(master, order, Instant::now()));
            // Thousands of orders arrive at once, and others' must not wait behind them.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// A follower ends its side of the stream when the job has ended, and gets the rest.
    async fn read_logs(
        &self,
        call: ReadLogs,
        mut sender: Sender,
        mut caller: Receiver,
    ) -> Result<()> {
        let directory = self.node.host.data.logs_of(call.job);
        let follower = call.query.follow.then(|| self.followers.follow(&directory)).transpose()?;
        let mut reader =
            send_new(Reader::new(directory, call.query.since), None, &mut sender).await?;
        sender.reply::<ReadLogs>(&Vec::new()).await?;
        let Some(mut follower) = follower else { return Ok(()) };

        let job_ended = async {
            caller.receive::<()>().await?;
            let is_over = || (!self.node.is_running(|job| job == call.job)).then_some(());
            self.node.until(is_over).await;
            anyhow::Ok(())
        };
        tokio::pin!(job_ended);
        loop {
            tokio::select! {
                grown = follower.grown() => reader = send_new(reader, grown, &mut sender).await?,
                ended = &mut job_ended => {
                    ended?;
                    return send_new(reader, None, &mut sender).await.map(drop);
                }
                () = sender.abandoned() => return Ok(()),
            }
            sleep(FOLLOW_REST).await;
        }
    }
}

/// Sends what has been added to these segments, or else to any.
async fn send_new(
    mut reader: Reader,
    segments: Option<BTreeSet<String>>,
    sender: &mut Sender,
) -> Result<Reader> {
    let mut outcome = blocking(move || {
        let looked = match segments {
            Some(segments) => reader.look_at(segments),
            None => reader.look_at_all(),
        };
        (looked.and_then(|()| reader.next_batch()), reader)
    })
    .await;
    loop {
        let (batch, mut reader) = outcome;
        match batch {
            Ok(batch) if batch.is_empty() => return Ok(reader),
            Ok(batch) => sender.reply::<ReadLogs>(&batch).await?,
            Err(error) => {
                let refusal = Refusal::Unavailable(format!("a node cannot read its logs: {error}"));
                sender.refuse(&refusal).await?;
                return Err(refusal.into());
            }
        }
        outcome = blocking(move || (reader.next_batch(), reader)).await;
    }
}
