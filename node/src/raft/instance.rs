//! One run of openraft, in one seat of one cluster.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::StreamAppendResult;
use openraft::{ChangeMembers, Config, Instant, Raft, RaftMetrics, ReadPolicy, ServerState, SnapshotPolicy};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::batcher::{self, Proposal, QUEUE};
use super::database::Database;
use super::machine::{Applier, Lease};
use super::network::{Ask, Message, Network};
use super::store::LogStore;
use super::types::{LogId, RaftId, Types};
use super::{Change, Machine, Member, Seat, Status};
use crate::disk::blocking;
use crate::p2p::{Net, NodeId};
use crate::wire::{self, Stream};

/// How lately a leader must have heard from a majority, or a follower from the leader, to count as in touch.
const IN_TOUCH: Duration = Duration::from_millis(1000);
/// How many entries a member may lag by and still count as caught up.
const LAG: u64 = 200;

/// A follower campaigns after the longest timeout plus a random one: 0.75 to 1 s of silence.
fn config() -> Config {
    Config {
        heartbeat_interval: 100,
        election_timeout_min: 250,
        election_timeout_max: 500,
        enable_pre_vote: Some(true),
        // A machine that was rolled back to an image must not stop the leader.
        allow_log_reversion: Some(true),
        backoff: Some("20ms 40ms ...320ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(2000),
        max_in_snapshot_log_to_keep: 500,
        purge_batch_size: 100,
        ..Config::default()
    }
}

pub(super) struct Instance<M: Machine> {
    pub seat: Seat,
    raft: Raft<Types, Applier<M>>,
    network: Network,
    database: Database,
    lease: Arc<Lease<M>>,
    applied: watch::Receiver<Option<LogId>>,
    writes: mpsc::Sender<Proposal<u64>>,
    _writer: AbortOnDropHandle<()>,
}

impl<M: Machine> Instance<M> {
    pub async fn start(net: &Net, seat: Seat, file: &Path, state: &watch::Sender<M>) -> Result<Self> {
        let lease = Lease::new(state.clone());
        let (file, state) = (file.to_owned(), lease.clone());
        let open = move || {
            let database = Database::open(&file)?;
            io::Result::Ok((LogStore::open(database.clone())?, Applier::open(database.clone(), state)?, database))
        };
        let (store, applier, database) = blocking(open).await?;
        let (network, applied) = (|| Network { net: net.clone(), cluster: seat.cluster }, applier.applied());
        let raft = Raft::new(seat.id, Arc::new(config()), network(), store, applier).await?;
        let (writes, queue) = mpsc::channel(QUEUE);
        let _writer = AbortOnDropHandle::new(tokio::spawn(batcher::write(raft.clone(), queue)));
        Ok(Self { seat, raft, network: network(), database, lease, applied, writes, _writer })
    }

    /// Makes this node the one voter of a new cluster, unless it has a log already.
    pub async fn found(&self) -> Result<()> {
        if !self.raft.is_initialized().await? {
            self.raft.initialize(BTreeMap::from([(self.seat.id, self.network.net.me())])).await?;
        }
        Ok(())
    }

    /// Stops it, and returns its file with all that was queued written.
    pub async fn stop(&self) -> Result<Database> {
        self.raft.shutdown().await?;
        self.lease.end();
        self.database.write(Vec::new()).await?;
        Ok(self.database.clone())
    }

    /// Ends if openraft stops, with the reason.
    pub async fn failure(&self) -> String {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_watched().running_state {
                return fatal.to_string();
            }
            sleep(IN_TOUCH).await;
            if metrics.changed().await.is_err() && metrics.borrow_watched().running_state.is_ok() {
                return "it stopped".to_owned();
            }
        }
    }

    fn leader(&self) -> Option<(RaftId, NodeId)> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.current_leader?;
        Some((id, *metrics.membership_config.get_node(&id)?))
    }

    /// An isolated leader does not step down by itself, so this also asks for a recent majority.
    pub fn is_leading(&self) -> bool {
        is_leading(&self.raft.metrics().borrow_watched())
    }

    pub fn status(&self) -> Status {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        let configs = membership.get_joint_config();
        let member = |(&id, &node): (&RaftId, &NodeId)| {
            let voter = configs.last().is_some_and(|voters| voters.contains(&id));
            let caught_up = matched(&metrics, id).is_some_and(|index| Some(index + LAG) >= metrics.last_log_index);
            (id, Member { node, voter, outgoing: !voter && membership.voter_ids().any(|voter| voter == id), caught_up })
        };
        let leading = is_leading(&metrics);
        let following = metrics.state != ServerState::Leader
            && metrics.last_leader_contact.is_some_and(|contact| contact.elapsed() < IN_TOUCH);
        Status {
            leader: self
                .leader()
                .map(|(_, node)| node)
                .filter(|&node| leading || following && self.network.net.is_connected(node)),
            members: membership.nodes().map(member).collect(),
            mid_change: configs.len() > 1,
            term: metrics.current_term,
        }
    }

    /// Puts a question to the leader, and returns once this node has applied up to its answer.
    pub async fn ask(&self, ask: Ask) -> Option<()> {
        let leader @ (id, node) = self.leader()?;
        let answered = async {
            let index = match id == self.seat.id {
                true => self.answer(ask).await?,
                false => self.network.peer(id, node).call::<Option<u64>>(Message::Ask(ask)).await.ok()??,
            };
            let mut applied = self.applied.clone();
            applied.wait_for(|applied| applied.is_some_and(|last| last.index >= index)).await.ok().map(drop)
        };
        let deposed = async {
            let mut changes = self.raft.server_metrics();
            while self.leader() == Some(leader) && changes.changed().await.is_ok() {}
        };
        tokio::select! {
            biased;
            answered = answered => answered,
            () = deposed => None,
        }
    }

    async fn answer(&self, ask: Ask) -> Option<u64> {
        let secure = match ask {
            Ask::Write(commands) => {
                let (applied, index) = oneshot::channel();
                self.writes.send(Proposal { commands, applied }).await.ok()?;
                return index.await.ok();
            }
            Ask::Read => false,
            Ask::Secure => true,
        };
        let index = self.raft.get_read_log_id(ReadPolicy::ReadIndex).await.ok()?.0.index();
        (!secure || self.outlives_leader(index)).then_some(index)
    }

    /// Whether the log up to `index` is as safe as the connected members can make it: on a second
    /// machine if there is one, and under three voters if there are three.
    fn outlives_leader(&self, index: u64) -> bool {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let membership = metrics.committed_membership_config.membership();
        let connected = |(_, node): &(&RaftId, &NodeId)| self.network.net.is_connected(**node);
        let others: Vec<_> = membership.nodes().filter(connected).filter(|(id, _)| **id != self.seat.id).collect();
        let copied = others.iter().any(|(id, _)| matched(&metrics, **id) >= Some(index));
        let three_vote = membership.get_joint_config().iter().all(|voters| voters.len() >= 3);
        others.is_empty() || copied && (others.len() == 1 || three_vote)
    }

    /// Answers a message from another member.
    pub async fn handle(&self, message: Message, stream: &mut Stream) -> Result<()> {
        let raft = &self.raft;
        Ok(match message {
            Message::Append(request) => {
                let answer: StreamAppendResult<Types> = raft.append_entries(request).await?.map_err(Into::into);
                wire::send(stream, &answer).await
            }
            Message::Vote(request) => wire::send(stream, &raft.vote(request).await?).await,
            Message::PreVote(request) => wire::send(stream, &raft.pre_vote(request).await?).await,
            Message::Transfer(request) => wire::send(stream, &raft.handle_transfer_leader(request).await?).await,
            Message::Snapshot(vote, meta, snapshot) => {
                let answer = raft.install_full_snapshot(vote, openraft::Snapshot { meta, snapshot }).await?;
                wire::send(stream, &answer).await
            }
            Message::Ask(ask) => wire::send(stream, &self.answer(ask).await).await,
        }?)
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        let change = match change {
            Change::Add(learners) => ChangeMembers::AddNodes(learners),
            Change::Remove(learners) => ChangeMembers::RemoveNodes(learners),
            Change::Vote(voters) => ChangeMembers::ReplaceAllVoters(voters),
            Change::Lead(heir) => return Ok(self.raft.trigger().transfer_leader(heir).await?),
        };
        self.raft.change_membership(change, true).await?;
        Ok(())
    }
}

fn is_leading(metrics: &RaftMetrics<Types>) -> bool {
    let alone = || metrics.membership_config.voter_ids().eq([metrics.id]);
    metrics.state == ServerState::Leader
        && (metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < IN_TOUCH) || alone())
}

/// On the leader, the last index that a member is known to hold.
fn matched(metrics: &RaftMetrics<Types>, id: RaftId) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index)
}
