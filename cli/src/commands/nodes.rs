//! `node`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;
use squall_client::{Client, Error, WAITING_PATIENCE};
use squall_console::views;
use squall_protocol::Name;
use squall_protocol::manager::{DrainNode, ListNodes, NodeInfo, NodeState, RemoveNode, WatchNode};
use squall_protocol::units::{format_cpu, format_size, parse_duration};

use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// List the nodes, with what they offer and what is in use
    List,
    /// Move all work off a node, and wait until it is empty
    Drain {
        node: Name,
        /// What is still there after this long is ended
        #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
        deadline: Duration,
        /// Return once the drain has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Let a drained node take work again
    Undrain { node: Name },
    /// Forget a lost or drained node, and revoke its agent's credentials
    Remove { node: Name },
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::List => list(client, json).await,
            Self::Drain { node, deadline, no_wait } => {
                client.call(DrainNode { node: node.clone(), within: Some(deadline) }).await?;
                if no_wait { Ok(()) } else { await_empty(client, node).await }
            }
            Self::Undrain { node } => Ok(client.call(DrainNode { node, within: None }).await?),
            Self::Remove { node } => Ok(client.call(RemoveNode { node }).await?),
        }
    }
}

async fn await_empty(client: &Client, name: Name) -> Result<()> {
    let client = client.clone().with_patience(WAITING_PATIENCE);
    let mut is_announced = false;
    loop {
        let mut session = client.open(WatchNode { node: name.clone() }).await?;
        loop {
            let node = match session.replies.expect().await.map_err(Error::from) {
                Err(error) if error.is_transient() => break,
                settled => settled?,
            };
            ensure!(node.drain_deadline.is_some(), "node {name} was undrained before it was empty");
            if node.state == NodeState::Lost {
                return output::line(format_args!(
                    "Node {name} is lost: its work has been taken from it, and may still run there."
                ));
            } else if node.containers == 0 {
                return output::line(format_args!("Node {name} is empty."));
            } else if !std::mem::replace(&mut is_announced, true) {
                output::note(format_args!(
                    "Draining {name}; containers to move: {}.",
                    node.containers
                ));
            }
        }
    }
}

async fn list(client: &Client, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ListNodes).await?,
        |node| json!(views::Node::from(node)),
        [
            "NAME",
            "STATE",
            "ADDRESS",
            "CPU",
            "MEMORY",
            "CONTAINERS",
            "ISOLATES",
            "VERSION",
            "LABELS",
        ],
        |node @ NodeInfo { spec, used, .. }| {
            let labels: Vec<_> = spec.labels.iter().map(|(k, v)| format!("{k}={v}")).collect();
            let all = spec.capacity;
            [
                spec.name.to_string(),
                views::node_state_name(&node.state).into(),
                spec.address.clone(),
                format!("{}/{}", format_cpu(used.millicores), format_cpu(all.millicores)),
                format!("{}/{}", format_size(used.memory_bytes), format_size(all.memory_bytes)),
                node.containers.to_string(),
                if spec.isolates { "yes" } else { "no" }.into(),
                spec.release.clone(),
                labels.join(","),
            ]
        },
    )
}
