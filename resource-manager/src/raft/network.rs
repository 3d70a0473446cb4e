//! Raft's messages, over the streams between managers. A dead peer is found by the connection's
//! own timeout, which fails all its streams together.

use std::pin::pin;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, Snapshot};
use serde::{Deserialize, Serialize};
use squall_protocol::{ManagerId, Refusal};
use squall_transport::{Error, Receiver, Sender};

use super::machine::SnapshotBytes;
use super::{Raft, Types};
use crate::peers::{Member, PeerCall, Peers, answer, reply};

type RpcResult<T> = Result<T, RPCError<Types>>;

/// [`AppendResult`], which cannot be serialized itself.
#[derive(Serialize, Deserialize)]
enum Appended {
    Matched(Option<LogIdOf<Types>>),
    Conflict { log_id: LogIdOf<Types>, hint: Option<Vec<LogIdOf<Types>>> },
    HigherVote(VoteOf<Types>),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
            }
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Matched(matched) => Ok(matched),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
            Appended::Conflict { log_id, hint } => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
        }
    }
}

fn unreachable(error: Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

pub struct Link {
    peers: Peers,
    to: Member,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Link {
        Link { peers: self.clone(), to: Member { id: ManagerId(id), address: node.addr.clone() } }
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let (mut sender, receiver) =
                self.peers.open(&self.to, &PeerCall::Append).await.map_err(unreachable)?;
            // Requests go out without waiting for replies. If sending fails, the replies say why.
            let sending = async move {
                while let Some(request) = requests.next().await
                    && sender.send(&request).await.is_ok()
                {}
                drop(sender);
                futures::future::pending::<()>().await;
            };
            let replies = stream::try_unfold(receiver, async |mut receiver| {
                let reply = receiver.receive::<Result<Appended, Refusal>>().await?.transpose()?;
                Ok(reply.map(|reply| (reply.into(), receiver)))
            });
            Ok(replies.map(|reply| reply.map_err(unreachable)).take_until(sending).boxed())
        })
    }
}

pub async fn serve_appends(
    raft: &Raft,
    sender: &mut Sender,
    receiver: Receiver,
) -> Result<(), Error> {
    let requests = stream::unfold(receiver, async |mut receiver| {
        Some((receiver.receive().await.ok()??, receiver))
    });
    let mut results = pin!(raft.stream_append(requests));
    while let Some(result) = results.next().await {
        let result = result.map_err(|fatal| Refusal::Unavailable(fatal.to_string()))?;
        answer(sender, Appended::from(result)).await?;
    }
    Ok(())
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.peers.call(&self.to, &PeerCall::Vote(request)).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.peers.call(&self.to, &PeerCall::PreVote(request)).await.map_err(unreachable)
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.peers.call(&self.to, &PeerCall::TransferLeader(request)).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = SnapshotBytes;

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, SnapshotBytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let transfer = async {
            let call = PeerCall::Snapshot { vote, meta, bytes: snapshot.len() as u64 };
            let (mut sender, mut receiver) = self.peers.open(&self.to, &call).await?;
            sender.raw().set_priority(-1).ok();
            sender.raw().write_chunk(snapshot.into()).await?;
            drop(sender);
            reply(&mut receiver).await
        };
        tokio::select! {
            result = transfer.boxed() => Ok(result.map_err(unreachable)?),
            closed = cancel => Err(closed.into()),
        }
    }
}

pub async fn serve_snapshot(
    raft: &Raft,
    vote: VoteOf<Types>,
    meta: SnapshotMetaOf<Types>,
    bytes: u64,
    mut receiver: Receiver,
) -> Result<SnapshotResponse<Types>, Error> {
    let mut snapshot = vec![0; bytes as usize];
    let received = receiver.raw().read_exact(&mut snapshot).await;
    received.map_err(|error| Error::Lost(error.to_string()))?;
    let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
    Ok(installed.map_err(|fatal| Refusal::Unavailable(fatal.to_string()))?)
}
