//! The types that openraft is set up with. Commands are opaque bytes to it.

use std::fmt;

use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Time;
use crate::p2p::NodeId;

/// A node's id within one Raft instance. It is never used again with an emptier log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RaftId(pub u64);

impl From<u64> for RaftId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for RaftId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One entry's commands, and the leader's time when it took them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub at: Time,
    pub commands: Vec<ByteBuf>,
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = RaftId, Node = NodeId);

pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, ByteBuf>;

/// About how many bytes an entry takes.
pub fn size(entry: &Entry) -> usize {
    let openraft::EntryPayload::Normal(batch) = &entry.payload else { return 0 };
    batch.commands.iter().map(|command| command.len()).sum()
}
