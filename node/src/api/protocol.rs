//! The requests that a client can make. Each gets one `Result<_, Error>`, unless it says otherwise.

use mr_job::protocol::{Extent, Hash};
use serde::{Deserialize, Serialize};

use crate::disk::Fingerprint;
use crate::input::Split;
use crate::p2p::Address;
use crate::task::{JobId, Spec};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Gives a `StatusView`, even without a majority.
    Status,
    /// Waits this many milliseconds for a majority.
    Ready(u64),
    /// Gives the cluster key. Only for the node's own user.
    Key,
    /// Stores this key and starts to use it. Only for the node's own user.
    Rekey(String),
    /// Gives the `Contacts` with which a client can carry on if this node dies.
    Contacts,
    /// Gives the `Links`, after opening the volunteers' port to the LAN or closing it. Only for the node's own user.
    Dashboard {
        share: Option<bool>,
    },
    /// Gives `Finding`s about the network, and about the way to this `HOST[:PORT]`.
    Doctor(Option<String>),
    /// Gives `Some` reason for as long as the node has something to hand over, then `None`. Then it stops.
    Leave,
    /// Founds a new cluster from this node's records, if its own has no majority.
    Recover,

    /// Starts a job, which the next four are about, and attaches this connection to it.
    Open {
        job: JobId,
        spec: Box<Spec>,
    },
    /// Gives whether the node lacks the blob. If so the bytes follow, and then a second answer.
    Put {
        blob: Hash,
        len: u64,
    },
    /// Offers a chunk of `run` where it lies, and gives whether the node can read it there. Only for the node's own user.
    Lend {
        blob: Hash,
        sources: Vec<(Extent, Fingerprint)>,
    },
    /// Adds splits whose chunks have been put. `last` seals the job.
    Add {
        first: u32,
        splits: Vec<Split>,
        last: bool,
    },
    /// Gives `Some` reason for as long as the job is not safe from the loss of any one machine, then `None`.
    Secure,

    /// Gives the `JobId` that starts with this.
    Find(String),
    /// Gives a `JobView` of each.
    Jobs,
    /// Gives a `JobView` with attempts.
    Job(JobId),
    /// Gives `Progress` again and again, up to the first that is final. With `until_parts`, the job's
    /// own `run` command is asking, and the result is final as soon as it can be fetched, or input is lost.
    Watch {
        job: JobId,
        until_parts: bool,
    },
    /// Gives a part's length, and then its bytes.
    Get {
        job: JobId,
        blob: Hash,
    },
    /// Gives the `Extent` and `Fingerprint` of a part's file in the store, or `None` unless the node's own user asks.
    Locate {
        job: JobId,
        blob: Hash,
    },
    /// Gives `Some` `LogView` for each attempt that printed something, then `None`.
    Logs(JobId),
    Deliver(JobId),
    Cancel(JobId),
    Remove(JobId),
}

/// Its client holds the key already, or is the node's own user.
#[derive(Serialize, Deserialize)]
pub struct Contacts {
    pub key: String,
    pub peers: Vec<Address>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Links {
    pub dashboard: String,
    pub worker: String,
    /// Whether `worker` is open to the LAN.
    pub shared: bool,
}

/// Why a request failed, in a line that names the next step.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The job failed or was cancelled, or its result is lost.
    #[error("{0}")]
    Failed(String),
    /// The request itself is at fault.
    #[error("{0}")]
    Refused(String),
    /// No node, or no majority.
    #[error("{0}")]
    Unavailable(String),
    #[error("the connection to the node was lost; see whether it runs, with `mr-node status`")]
    Disconnected,
}

impl Error {
    /// For a job that has ended without a result.
    pub fn ended(job: impl std::fmt::Display, is_cancelled: bool, cause: &str) -> Self {
        Self::Failed(format!("job {job} {}: {cause}", if is_cancelled { "was cancelled" } else { "failed" }))
    }
}
