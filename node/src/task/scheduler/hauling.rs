//! Weighs moving a task's input against waiting for a slot where that input is.
//!
//! A core can map faster than a LAN moves data, so for a cheap job the node that has the data does most of it.

use std::collections::{BTreeMap, BTreeSet};

use mr_job::protocol::Hash;

use super::offer::Offer;
use crate::input::Split;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::{Job, JobId, Phase, Role, State, TaskId};

/// Bytes that moving is worth in a microsecond. A gigabit link carries three times that, but encrypting takes
/// processor time at both ends.
const LAN: u64 = 40;
/// Microseconds that any task is taken to need, so that a little input goes anywhere at once.
const SHORTEST: u64 = 2_000;

#[derive(Default)]
pub(super) struct Hauling(BTreeMap<JobId, Hauled>);

#[derive(Default)]
struct Hauled {
    /// Until when the network is taken to be moving a job's input, in microseconds.
    until: u64,
    /// The chunks that nodes have fetched for a task. They keep them, though the state does not say so.
    fetched: BTreeSet<(Hash, NodeId)>,
}

/// Microseconds that a task of the job's current phase takes: going by those that are done or, until there are
/// some, at least as long as the oldest has run.
pub(super) fn pace(state: &State, id: JobId, job: &Job, phase: Phase, now: Time) -> u64 {
    let oldest = || state.queued(id).map(|(_, attempt)| now.since(attempt.start).as_micros() as u64).max();
    job.tally(phase).pace.or_else(oldest).unwrap_or(0).max(SHORTEST)
}

/// About how many bytes a split will map to, going by the maps that are done.
fn output(job: &Job, split: &Split) -> u64 {
    job.extrapolate(job.shuffle.values().map(|&bytes| u128::from(bytes)).sum(), split.stored_len())
}

impl Hauling {
    pub fn forget_ended(&mut self, state: &State) {
        self.0.retain(|job, _| state.active.contains(job));
    }

    /// Microseconds that it would take to bring a task's input to an offer, and its output back. A part is taken to be
    /// as large as its segments.
    pub fn cost(&self, id: JobId, job: &Job, task: TaskId, offer: &Offer) -> u64 {
        let has_fetched = |blob| self.0.get(&id).is_some_and(|hauled| hauled.fetched.contains(&(blob, offer.host)));
        let has = |blob| job.holders(Role::Input, blob).any(|node| node == offer.host) || has_fetched(blob);
        let bytes = match job.split(task) {
            Some(split @ &Split::Chunk { blob, size, .. }) if !has(blob) => size.saturating_add(output(job, split)),
            Some(_) => 0,
            None => {
                let elsewhere = job.shuffle.iter().filter(|(node, _)| **node != offer.host);
                elsewhere
                    .map(|(_, &bytes)| bytes / u64::from(job.spec.reducers.max(1)))
                    .fold(0, u64::saturating_add)
                    .saturating_mul(2)
            }
        };
        bytes / LAN
    }

    /// Microseconds until the input that is on its way has arrived.
    pub fn backlog(&self, job: JobId, now: Time) -> u64 {
        self.0.get(&job).map_or(0, |hauled| hauled.until.saturating_sub(now.0 * 1000))
    }

    pub fn add(&mut self, job: JobId, chunk: Option<Hash>, node: NodeId, now: Time, micros: u64) {
        let hauled = self.0.entry(job).or_default();
        hauled.until = hauled.until.max(now.0 * 1000).saturating_add(micros);
        hauled.fetched.extend(chunk.map(|chunk| (chunk, node)));
    }
}
