//! Raft's messages, and openraft's adapter for sending them over libp2p streams.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::timeout;

use super::types::{RaftId, Snapshot, SnapshotMeta, Types, Vote, size};
use super::{ClusterId, Seat};
use crate::p2p::{Net, NodeId, Service};
use crate::wire::{self, Stream};

/// Bytes from which a message takes the bulk lane, where it cannot hold up heartbeats.
const BULKY: usize = 64 << 10;

/// How long a small message may take. A dead peer's connection closes sooner or later anyway.
const PATIENCE: Duration = Duration::from_secs(3);
/// The slowest link that large messages are given time for, in bytes a second.
const SLOWEST: usize = 256 << 10;

/// Every message names the seat that it is for, because openraft would take it from any cluster.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub to: Seat,
    pub message: Message,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(Vote, SnapshotMeta, ByteBuf),
    Transfer(TransferLeaderRequest<Types>),
    /// For the leader, which answers with an index to wait for, or `None` if it does not lead.
    Ask(Ask),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    Write(Vec<ByteBuf>),
    /// The index that holds all that is committed.
    Read,
    /// As `Read`, once that would outlive the leader.
    Secure,
}

impl Message {
    fn size(&self) -> usize {
        match self {
            Self::Append(request) => request.entries.iter().map(size).sum(),
            Self::Snapshot(_, _, state) => state.len(),
            Self::Ask(Ask::Write(commands)) => commands.iter().map(|command| command.len()).sum(),
            _ => 0,
        }
    }
}

pub(super) struct Network {
    pub net: Net,
    pub cluster: ClusterId,
}

impl Network {
    pub fn peer(&self, id: RaftId, node: NodeId) -> Peer {
        Peer { net: self.net.clone(), node, seat: Seat { cluster: self.cluster, id }, stream: Mutex::default() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: RaftId, node: &NodeId) -> Peer {
        self.peer(id, *node)
    }
}

pub(super) struct Peer {
    net: Net,
    node: NodeId,
    seat: Seat,
    /// The stream of the last small message, if that was answered. Opening one costs more than a heartbeat does.
    stream: Mutex<Option<Stream>>,
}

impl Peer {
    /// openraft never cancels a call, and the deadlines that it suggests are too short for entries.
    pub async fn call<T: DeserializeOwned>(&mut self, message: Message) -> Result<T, Unreachable<Types>> {
        let size = message.size();
        let call = async {
            let (service, kept) = if size < BULKY {
                (Service::Raft, self.stream.get_mut().unwrap())
            } else {
                (Service::RaftBulk, &mut None)
            };
            let mut stream = match kept.take() {
                Some(stream) => stream,
                None => self.net.open(self.node, service).await?,
            };
            wire::call(&mut stream, &Envelope { to: self.seat, message }).await.inspect(|_| *kept = Some(stream))
        };
        let answer = timeout(PATIENCE + Duration::from_secs((size / SLOWEST) as u64), call).await;
        answer.map_err(io::Error::from).flatten().map_err(|error| Unreachable::new(&error))
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = ByteBuf;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        Ok(self.call::<StreamAppendResult<Types>>(Message::Append(request)).await?.map_err(Into::into))
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Message::Vote(request)).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Message::PreVote(request)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.call(Message::Transfer(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            answer = self.call(Message::Snapshot(vote, snapshot.meta, snapshot.snapshot)) => Ok(answer?),
            closed = cancel => Err(closed.into()),
        }
    }
}
