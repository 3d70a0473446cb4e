//! Lets in the job's own master and workers, and nobody else.

use std::time::Duration;

use squall_protocol::access::Identity;
use squall_protocol::{Epoch, GrantId, JobId};
use squall_transport::{Connection, Endpoint, Receiver, Sender};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::control::Directive;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_GREETINGS: usize = 1024;

pub struct Visitor {
    pub connection: Connection,
    pub caller: Caller,
    pub sender: Sender,
    pub receiver: Receiver,
}

pub enum Caller {
    Master { attempt: u32 },
    Worker { grant: GrantId, from: Epoch, to: Epoch },
}

pub async fn answer(endpoint: Endpoint, ours: JobId, visitors: mpsc::Sender<Visitor>) {
    let mut greetings = JoinSet::new();
    loop {
        tokio::select! {
            Some(connection) = endpoint.accept(), if greetings.len() < MAX_GREETINGS => {
                match connection.peer() {
                    Some(&Identity::Container { job, grant, .. }) if job == ours => {
                        greetings.spawn(timeout(GREETING_TIMEOUT, greet(connection, grant)));
                    }
                    _ => connection.close("a worker talks only to its own job"),
                }
            }
            Some(greeted) = greetings.join_next() => {
                if let Ok(Ok(Some(visitor))) = greeted {
                    visitors.send(visitor).await.ok();
                }
            }
            else => return,
        }
    }
}

async fn greet(connection: Connection, grant: GrantId) -> Option<Visitor> {
    let (send, receive) = connection.quic().accept_bi().await.ok()?;
    let (sender, mut receiver) = (Sender::new(send), Receiver::new(receive));
    let caller = match receiver.expect().await.ok()? {
        Directive::Hello { attempt } => Caller::Master { attempt },
        Directive::Link { from, to } => Caller::Worker { grant, from, to },
        Directive::Resume(_) | Directive::Assign(_) | Directive::Tap(_) => return None,
    };
    Some(Visitor { connection, caller, sender, receiver })
}
