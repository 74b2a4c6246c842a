//! Puts all that is proposed at about the same time into one entry: each node its own, then the leader all of theirs.

use std::time::{Duration, Instant};

use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use serde_bytes::ByteBuf;
use tokio::sync::{mpsc, oneshot};

use super::machine::Applier;
use super::types::{Batch, Types};
use super::{Machine, Time};

/// Bytes of commands in one entry, unless one proposal is larger.
const ENTRY: usize = 1 << 20;
/// Proposals that may wait for their turn.
pub(super) const QUEUE: usize = 4096;
/// The time that an entry is given for each learner. A commit waits for none of them, yet each costs the leader a message.
const SPACING: Duration = Duration::from_millis(3);
/// Past this, the wait for a commit would cost more than the messages do.
const MOST_LEARNERS: usize = 32;
/// How far entries may get ahead of that, so that a few in a row are not held up.
const BURST: Duration = Duration::from_millis(200);

/// Commands, and where to say that they are applied.
pub(super) struct Proposal<T> {
    pub commands: Vec<ByteBuf>,
    pub applied: oneshot::Sender<T>,
}

/// Waits for a proposal, and takes with it those behind it that fit in one entry.
pub(super) async fn next_batch<T>(queue: &mut mpsc::Receiver<Proposal<T>>) -> Option<Vec<Proposal<T>>> {
    let size = |proposal: &Proposal<T>| proposal.commands.iter().map(|command| command.len()).sum::<usize>();
    let first = queue.recv().await?;
    let (mut bytes, mut batch) = (size(&first), vec![first]);
    while bytes < ENTRY
        && let Ok(next) = queue.try_recv()
    {
        bytes += size(&next);
        batch.push(next);
    }
    Some(batch)
}

/// Answers each proposal with its entry's index, or drops it if that could not be written.
pub(super) async fn write<M: Machine>(raft: Raft<Types, Applier<M>>, mut queue: mpsc::Receiver<Proposal<u64>>) {
    let mut due = Instant::now();
    while let Some(mut batch) = next_batch(&mut queue).await {
        batch.retain(|proposal| !proposal.applied.is_closed());
        let commands = batch.iter_mut().flat_map(|proposal| std::mem::take(&mut proposal.commands)).collect();
        if let Ok(written) = raft.client_write(Batch { at: Time::now(), commands }).await {
            batch.into_iter().for_each(|proposal| _ = proposal.applied.send(written.log_id.index));
        }
        let learners = raft.metrics().borrow_watched().membership_config.membership().non_write_voter_ids().count();
        due = due.max(Instant::now()) + SPACING * learners.min(MOST_LEARNERS) as u32;
        if let Some(pause) = due.saturating_duration_since(Instant::now()).checked_sub(BURST) {
            tokio::time::sleep(pause).await;
        }
    }
}
