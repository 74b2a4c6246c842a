//! The room that nodes and tabs have for tasks, and which of them a task may go to.

use crate::p2p::NodeId;
use crate::task::{Job, JobId, Node, State, TaskId};

pub(super) struct Offer<'a> {
    pub id: NodeId,
    /// The node whose blobs it works on.
    pub host: NodeId,
    pub node: &'a Node,
    /// The job of each attempt that it has.
    pub jobs: Vec<JobId>,
}

impl<'a> Offer<'a> {
    pub fn all(state: &'a State, is_connected: &impl Fn(NodeId) -> bool) -> Vec<Self> {
        let offer = |(id, node): (NodeId, &'a Node)| {
            let jobs = node.queue.iter().map(|attempt| attempt.job).collect();
            Self { id, host: node.info.host.unwrap_or(id), node, jobs }
        };
        state.workers().map(offer).filter(|offer| is_connected(offer.host)).collect()
    }

    /// Whether its slots have fewer than `depth` attempts each.
    pub fn has_room(&self, depth: u64) -> bool {
        (self.jobs.len() as u64) < u64::from(self.node.info.slots) * depth
    }

    /// A number that grows with its attempts per slot.
    pub fn load(&self) -> usize {
        (self.jobs.len() << 16) / self.node.info.slots as usize
    }
}

/// A failed task is tried on another node, and a node sits a job out, where there are others.
pub(super) fn candidates(offers: &[Offer], id: JobId, job: &Job, task: TaskId) -> Vec<usize> {
    let (task, able) = (&job.tasks[&task], || (0..offers.len()).filter(|&at| offers[at].node.info.can_run(&job.spec)));
    let failures = |&at: &usize| {
        let node = offers[at].id;
        (job.sitting_out().any(|other| other == node), task.failures().filter(|&other| other == node).count())
    };
    let fewest = able().map(|at| failures(&at)).min();
    let ours = |at: usize| offers[at].jobs.iter().filter(|&&other| other == id).count();
    let is_allowed = |at: usize| job.spec.tasks_per_node.is_none_or(|most| ours(at) < most as usize);
    able().filter(|at| Some(failures(at)) == fewest && is_allowed(*at)).collect()
}
