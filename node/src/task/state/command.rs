//! The entries of the replicated log.
//!
//! Each names what it expects to find, so one that comes late or twice changes nothing.

use mr_job::protocol::{Hash, Product};
use serde::{Deserialize, Serialize};

use super::{Job, Role};
use crate::input::Split;
use crate::p2p::NodeId;
use crate::task::{AttemptId, JobId, NodeInfo, Nonce, Spec};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// A node is ready for work, and runs none of the attempts from before this session.
    Enter {
        node: NodeId,
        session: Nonce,
        info: NodeInfo,
    },
    /// The leader no longer hears from a node, or the node is stopping.
    Lose {
        node: NodeId,
        session: Nonce,
    },

    /// A node has begun to lead.
    Lead {
        node: NodeId,
    },
    /// A client starts a job through the node that has this process.
    Open {
        job: JobId,
        spec: Box<Spec>,
        via: Nonce,
    },
    /// Splits from index `first` on. `last` seals the job.
    Add {
        job: JobId,
        first: u32,
        splits: Vec<Split>,
        last: bool,
    },
    /// The job's client has gone from the node that has this process.
    Detach {
        job: JobId,
        via: Nonce,
    },
    /// The client of `run` holds the whole result.
    Deliver {
        job: JobId,
    },
    Cancel {
        job: JobId,
        reason: String,
    },
    /// The leader has given up on a job's client.
    Abandon {
        job: JobId,
    },
    /// Forgets a job and its result, for good.
    Remove {
        job: JobId,
    },
    /// Takes in a job from a cluster that merges into this one.
    Import {
        job: JobId,
        record: Box<Job>,
    },

    /// A node has a blob pinned for the job, and flushed if the job is durable.
    Hold {
        job: JobId,
        role: Role,
        blob: Hash,
        node: NodeId,
    },
    /// A node's copy is missing or damaged.
    Drop {
        job: JobId,
        role: Role,
        blob: Hash,
        node: NodeId,
    },
    /// A node cannot make the copies of a job's blobs that fall to it.
    Decline {
        job: JobId,
        node: NodeId,
    },

    Assign {
        attempt: AttemptId,
        node: NodeId,
        session: Nonce,
    },
    /// Starts a second attempt at a task that is running.
    BackUp {
        attempt: AttemptId,
        node: NodeId,
        session: Nonce,
    },
    /// Takes back an attempt that waits in a queue, for a slot that is idle.
    Revoke {
        attempt: AttemptId,
    },
    Finish {
        attempt: AttemptId,
        session: Nonce,
        outcome: Outcome,
        log: Option<Hash>,
    },
    /// The output of a task whose last attempt was this one is out of reach.
    Redo {
        attempt: AttemptId,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// The node holds the product's blob. It took this long once its input was there, in microseconds.
    Done(Product, u64),
    Failed(String),
    /// No living node holds something that it needs, which is no fault of the task's.
    Starved,
}
