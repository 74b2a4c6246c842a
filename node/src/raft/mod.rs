//! A replicated state machine, and the only user of openraft.
//!
//! [`Log`] is what the rest of a node works with; a machine that works alone gets one in memory.
//! [`Replica`] is for deciding which cluster a node is in, and who votes.

mod batcher;
mod database;
mod instance;
mod machine;
mod network;
mod replica;
mod store;
#[cfg(test)]
mod tests;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use replica::Replica;
pub use types::RaftId;

use crate::p2p::NodeId;
use crate::wire;
use network::Ask;

/// The state that a log replicates.
pub trait Machine: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Command: Serialize + DeserializeOwned + Send;

    /// Must be deterministic, must not panic, and must be safe to call twice with one command.
    fn apply(&mut self, at: Time, command: Self::Command);
}

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
    }

    /// The time since `earlier`, or none if clocks disagree.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A node's place in one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub cluster: ClusterId,
    pub id: RaftId,
}

/// What a node knows of its Raft group.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The leader, if this node is in touch with one that has a majority.
    pub leader: Option<NodeId>,
    pub members: BTreeMap<RaftId, Member>,
    /// A change of voters is half done; `voter` tells where it is going.
    pub mid_change: bool,
    pub term: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub node: NodeId,
    pub voter: bool,
    /// It is losing its vote, and is needed until that change is done.
    pub outgoing: bool,
    /// Known only to the leader.
    pub caught_up: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Adds learners.
    Add(BTreeMap<RaftId, NodeId>),
    /// Removes learners.
    Remove(BTreeSet<RaftId>),
    /// Makes just these members the voters.
    Vote(BTreeSet<RaftId>),
    /// Hands leadership to this voter.
    Lead(RaftId),
}

/// A state, and the way to change it. Calls wait for a majority without limit.
pub struct Log<M: Machine> {
    state: watch::Sender<M>,
    replica: Option<Arc<Replica<M>>>,
}

impl<M: Machine> Clone for Log<M> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), replica: self.replica.clone() }
    }
}

impl<M: Machine> Log<M> {
    pub fn in_memory() -> Self {
        Self { state: watch::Sender::default(), replica: None }
    }

    pub fn replicated(replica: &Arc<Replica<M>>) -> Self {
        Self { state: replica.state.clone(), replica: Some(replica.clone()) }
    }

    /// Looks at this node's copy of the state, which may be behind.
    pub fn read<T>(&self, look: impl FnOnce(&M) -> T) -> T {
        look(&self.state.borrow())
    }

    pub fn subscribe(&self) -> watch::Receiver<M> {
        self.state.subscribe()
    }

    /// Waits until `look` finds something in the state.
    pub async fn wait_for<T>(&self, mut look: impl FnMut(&M) -> Option<T>) -> T {
        let mut changes = self.subscribe();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return found;
            }
            changes.changed().await.expect("the log holds the sender");
        }
    }

    /// Returns once the commands are committed and applied here. They may be applied more than once,
    /// and even if the call is dropped.
    pub async fn propose(&self, commands: Vec<M::Command>) {
        match &self.replica {
            _ if commands.is_empty() => {}
            Some(replica) => {
                replica.propose(commands.iter().map(|command| wire::encode(command).into()).collect()).await
            }
            None => self.state.send_modify(|state| commands.into_iter().for_each(|one| state.apply(Time::now(), one))),
        }
    }

    /// Returns once the state here holds all that was committed before the call.
    pub async fn catch_up(&self) {
        if let Some(replica) = &self.replica {
            replica.ask(|| Ask::Read).await;
        }
    }

    /// Returns once all that was committed would outlive any one of the connected members.
    pub async fn secure(&self) {
        if let Some(replica) = &self.replica {
            replica.ask(|| Ask::Secure).await;
        }
    }

    /// Whether this node leads, with a majority behind it.
    pub fn is_leading(&self) -> bool {
        self.replica.as_ref().is_none_or(|replica| replica.is_leading())
    }
}
