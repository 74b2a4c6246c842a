//! Gives up on nodes and clients that have been away too long.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::limits;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::{Command, JobId, State};

/// Since when each has been missing.
#[derive(Default)]
pub(super) struct Liveness {
    nodes: BTreeMap<NodeId, Time>,
    clients: BTreeMap<JobId, Time>,
}

impl Liveness {
    pub fn plan(&mut self, state: &State, now: Time, is_connected: &impl Fn(NodeId) -> bool) -> Vec<Command> {
        let silent = state.living().map(|(id, _)| id).filter(|&id| !is_connected(id));
        let lost = overdue(&mut self.nodes, silent, now, limits::ABSENCE)
            .map(|node| Command::Lose { node, session: state.nodes[&node].session });

        let orphans = state.active_jobs().filter(|(_, job)| job.needs_client() && !state.has_client(job));
        let abandoned = overdue(&mut self.clients, orphans.map(|(id, _)| id), now, limits::CLIENT_ABSENCE)
            .map(|job| Command::Abandon { job });
        lost.chain(abandoned).collect()
    }
}

/// Notes that just these are `missing` now, and returns those that have been for `limit`.
fn overdue<K: Ord + Copy>(
    since: &mut BTreeMap<K, Time>,
    missing: impl Iterator<Item = K>,
    now: Time,
    limit: Duration,
) -> impl Iterator<Item = K> {
    // The `min` is for a clock that was set back.
    *since = missing.map(|key| (key, since.get(&key).map_or(now, |&first| first.min(now)))).collect();
    since.iter().filter(move |(_, first)| now.since(**first) >= limit).map(|(&key, _)| key)
}
