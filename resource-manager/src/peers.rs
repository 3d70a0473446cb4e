//! Calls between managers. Each follows a [`Peer`] request, on a stream of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_protocol::access::{Identity, Role};
use squall_protocol::manager::Peer;
use squall_protocol::{Address, ManagerId, Refusal};
use squall_transport::{Connection, Endpoint, Error, Receiver, Result, Sender};
use tokio::time::timeout;

use crate::blobs::BlobRef;
use crate::raft::Types;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub enum PeerCall {
    /// Requests follow, and each gets a reply.
    Append,
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// The raw bytes follow.
    Snapshot {
        vote: VoteOf<Types>,
        meta: SnapshotMetaOf<Types>,
        bytes: u64,
    },
    /// Replies once these blobs are synced and sound, after fetching any that are not.
    Hold {
        blobs: Vec<BlobRef>,
        sources: Vec<Member>,
    },
    /// The raw bytes follow the reply.
    Fetch(BlobRef),
    /// To the leader, from a newcomer: the CA's key.
    AuthorityKey,
    /// To the leader: replies once the caller is a voter at this address.
    Admit(Address),
    /// Shows that the peer answers, and has not shut the caller out.
    Greet,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: ManagerId,
    pub address: Address,
}

type Slot = Arc<tokio::sync::Mutex<Option<(Address, Connection)>>>;

/// One connection to each other manager, made when first needed.
#[derive(Clone)]
pub struct Peers {
    endpoint: Endpoint,
    connections: Arc<Mutex<HashMap<ManagerId, Slot>>>,
}

pub fn manager_id(identity: &Identity) -> Option<ManagerId> {
    match identity {
        Identity::Member { role: Role::Manager(id), .. } => Some(*id),
        _ => None,
    }
}

pub async fn open(connection: &Connection, call: &PeerCall) -> Result<(Sender, Receiver)> {
    let (mut sender, replies) = connection.open(Peer).await?;
    sender.send(call).await?;
    Ok((sender, replies.into_receiver()))
}

pub async fn reply<T: DeserializeOwned>(receiver: &mut Receiver) -> Result<T> {
    Ok(receiver.expect::<Result<T, Refusal>>().await??)
}

pub async fn answer(sender: &mut Sender, reply: impl Serialize) -> Result<()> {
    sender.send(&Ok::<_, Refusal>(reply)).await
}

impl Peers {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connections: Arc::default() }
    }

    async fn connect(&self, member: &Member) -> Result<Connection> {
        let slot = self.connections.lock().entry(member.id).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((address, connection)) = &*slot
            && *address == member.address
            && !connection.is_closed()
        {
            return Ok(connection.clone());
        }
        // Checking who answers keeps one manager from being counted as two.
        let is_member = |peer: &Identity| manager_id(peer) == Some(member.id);
        let connection = self.endpoint.connect(&member.address, is_member).await?;
        *slot = Some((member.address.clone(), connection.clone()));
        Ok(connection)
    }

    pub async fn open(&self, member: &Member, call: &PeerCall) -> Result<(Sender, Receiver)> {
        let opening = async { open(&self.connect(member).await?, call).await };
        let silent = |_| Error::Lost(format!("{} does not answer", member.address));
        timeout(CONNECT_TIMEOUT, opening).await.map_err(silent)?
    }

    pub async fn call<T: DeserializeOwned>(&self, member: &Member, call: &PeerCall) -> Result<T> {
        let (_, mut receiver) = self.open(member, call).await?;
        reply(&mut receiver).await
    }
}
