//! Keeps a connection under each link, to the launch of the peer that the master last named.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use squall_protocol::JobId;
use squall_protocol::access::Identity;
use squall_transport::{Connection, Endpoint, Receiver, Sender};
use tokio::sync::{mpsc, watch};

use super::{Link, session};
use crate::acking::Notice;
use crate::control::{Directive, Peer, Setback};
use crate::switchboard::{Halt, Switchboard};

const REDIAL_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_millis(500);

/// One link's connections. The worker with the higher number dials.
pub struct Mesh {
    pub endpoint: Endpoint,
    pub job: JobId,
    pub own: Peer,
    pub own_number: u32,
    pub link: Arc<Link>,
    pub board: Arc<Switchboard>,
    pub peer: watch::Receiver<Peer>,
    /// Connections that the peer made and that have been vetted.
    pub accepted: mpsc::Receiver<Connection>,
}

impl Mesh {
    pub async fn run(mut self) {
        let mut replacement = None;
        loop {
            let peer = self.peer.borrow_and_update().clone();
            let connection = match replacement.take() {
                Some(connection) => connection,
                None => tokio::select! {
                    connection = dial(&self.endpoint, self.job, &self.own, &peer),
                        if self.own_number > self.link.worker => connection,
                    Some(connection) = self.accepted.recv() => connection,
                    _ = self.peer.changed() => continue,
                },
            };
            // The change that let the connection in must not also end it.
            self.peer.mark_unchanged();
            let why = tokio::select! {
                Err(error) = session::carry(&connection, &self.link, &self.board) => format!("{error:#}"),
                Some(newer) = self.accepted.recv() => {
                    replacement = Some(newer);
                    "it connected again".to_owned()
                }
                _ = self.peer.changed() => "it was restarted".to_owned(),
            };
            connection.close("the link is being made again");
            self.link.reset();
            let cause = format!("lost touch with worker {}: {why}", self.link.worker);
            if self.board.plan.is_checkpointed() {
                // A barrier on a new connection would pass for the tuples that were lost.
                self.board.halt(Halt::RollBack(Setback { cause, culprit: None }));
                return std::future::pending().await;
            }
            let cause = cause.into();
            self.board.tell_all_spouts(self.board.plan.tasks().start, &Notice::Lost { cause });
        }
    }
}

async fn dial(endpoint: &Endpoint, job: JobId, own: &Peer, peer: &Peer) -> Connection {
    let mut pause = REDIAL_PAUSE;
    loop {
        if let Ok(connection) = introduce(endpoint, job, own, peer).await {
            return connection;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_REDIAL_PAUSE.min(pause * 2);
    }
}

async fn introduce(
    endpoint: &Endpoint,
    ours: JobId,
    own: &Peer,
    peer: &Peer,
) -> Result<Connection> {
    let expected = |identity: &Identity| matches!(identity, &Identity::Container { job, grant, .. } if (job, grant) == (ours, peer.grant));
    let connection = endpoint.connect(&peer.address, expected).await?;
    let (send, receive) = connection.quic().open_bi().await?;
    let mut sender = Sender::new(send);
    sender.send(&Directive::Link { from: own.epoch, to: peer.epoch }).await?;
    ensure!(Receiver::new(receive).expect::<bool>().await?, "the peer knows another launch");
    Ok(connection)
}
