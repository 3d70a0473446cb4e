//! The agent's session with the leading manager: grants in, heartbeats and reports out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_client::{Error, Result, Session};
use squall_protocol::Refusal;
use squall_protocol::agent::{AgentUpdate, GrantChange, HEARTBEAT_INTERVAL, NodeSpec};
use squall_protocol::manager::ServeNode;
use squall_transport::Error::Lost;
use squall_transport::{Replies, Sender};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::node::{Node, REPORTS_PER_FRAME, Subscription};
use crate::serve::Server;
use crate::{blocking, membership};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Reconnects for as long as the cluster may yet have this node. Returns why it will not.
pub async fn keep(server: Arc<Server>, spec: NodeSpec, registered: watch::Sender<bool>) -> Error {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let Err(error) = attend(&server, &spec, &registered).await;
        if matches!(error, Error::Refused(Refusal::Denied(_))) {
            // Their work is being placed elsewhere, and nobody could ever stop them again.
            server.node.end_containers().await;
            return error;
        }
        if !error.is_transient() && !*registered.borrow() {
            return error;
        }
        tracing::warn!("out of touch with the managers, while containers run on: {error}");
        pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause * 2 };
        pause = pause.min(LONGEST_PAUSE);
        sleep(pause).await;
    }
}

async fn attend(
    server: &Arc<Server>,
    spec: &NodeSpec,
    registered: &watch::Sender<bool>,
) -> Result<!> {
    let node = &server.node;
    let Session { connection, sender, replies } =
        node.host.client.open(ServeNode { node: spec.clone() }).await?;
    tokio::select! {
        ended = take_grants(node, replies, registered) => ended,
        ended = report(node, sender) => ended,
        error = server.clone().serve(connection) => Err(error.into()),
    }
}

async fn take_grants(
    node: &Arc<Node>,
    mut changes: Replies<GrantChange>,
    registered: &watch::Sender<bool>,
) -> Result<!> {
    let mut known_managers = Vec::new();
    loop {
        let mut change = changes.expect().await?;
        let managers = std::mem::take(&mut change.managers);
        node.tell(|reconciler| reconciler.change_grants(change));
        registered.send_if_modified(|registered| !std::mem::replace(registered, true));
        if !managers.is_empty() && managers != known_managers {
            known_managers = managers.clone();
            let host = node.host.clone();
            host.client.set_managers(managers.clone());
            let save = move || membership::update(&host.data, |login| login.managers = managers);
            if let Err(error) = blocking(save).await {
                tracing::warn!("cannot save the managers' addresses: {error}");
            }
        }
    }
}

async fn report(node: &Node, mut manager: Sender) -> Result<!> {
    let Subscription { current, mut changes } = node.subscribe_manager();
    let (mut standing, mut needs_lease) = (node.standing.subscribe(), node.needs_lease.subscribe());
    standing.mark_changed();
    manager.send(&AgentUpdate::Containers(current)).await?;
    let mut heartbeat = interval(HEARTBEAT_INTERVAL);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let beat = || node.lease_request().unwrap_or(AgentUpdate::Heartbeat);
    loop {
        let mut reports = Vec::new();
        let update = tokio::select! {
            _ = heartbeat.tick() => beat(),
            _ = needs_lease.changed() => beat(),
            _ = standing.changed() => AgentUpdate::Standing(standing.borrow_and_update().clone()),
            count = changes.recv_many(&mut reports, REPORTS_PER_FRAME) => match count {
                0 => return Err(Lost("the manager fell too far behind".into()).into()),
                _ => AgentUpdate::Containers(reports),
            },
        };
        manager.send(&update).await?;
    }
}
