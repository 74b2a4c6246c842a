//! Who holds each blob, and which blobs are short of copies.

use std::collections::BTreeSet;

use mr_job::protocol::Hash;
use serde::{Deserialize, Serialize};

use super::{Job, Stage, State};
use crate::blob::Pin;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::JobId;

/// What a blob is to a job, which decides how long it is kept and in how many copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// Chunks and code.
    Input,
    /// Map output that feeds a reduce.
    Work,
    Result,
    /// What an attempt printed. It stays on that attempt's node.
    Log,
}

impl Role {
    const NAMES: [(Self, &str); 4] =
        [(Self::Input, "input"), (Self::Work, "work"), (Self::Result, "result"), (Self::Log, "log")];

    /// The pin on a job's blobs in this role.
    pub fn pin(self, job: JobId) -> Pin {
        Pin(format!("{job}.{}", Self::NAMES[self as usize].1))
    }

    /// The inverse of `pin`.
    pub fn of(pin: &Pin) -> Option<(JobId, Self)> {
        let (job, name) = pin.0.split_once('.')?;
        Some((job.parse().ok()?, Self::NAMES.iter().find(|(_, known)| *known == name)?.0))
    }
}

impl Job {
    /// Whether blobs in this role are flushed, and copied to a second node.
    pub fn safeguards(&self, role: Role) -> bool {
        self.spec.durable && role != Role::Work
    }

    pub fn holders(&self, role: Role, blob: Hash) -> impl Iterator<Item = NodeId> {
        self.copies.get(&(role, blob)).into_iter().flatten().copied()
    }
}

impl State {
    pub fn living_holders(&self, job: &Job, role: Role, blob: Hash) -> impl Iterator<Item = NodeId> {
        job.holders(role, blob).filter(|&node| self.is_alive(node))
    }

    pub fn is_within_reach(&self, job: &Job, role: Role, blob: Hash) -> bool {
        self.living_holders(job, role, blob).next().is_some()
    }

    /// A job's blobs in one role that are short of copies.
    pub fn short_of(&self, job: JobId, role: Role) -> impl Iterator<Item = Hash> {
        self.short.range((job, role, Hash([0; 32]))..=(job, role, Hash([0xFF; 32]))).map(|&(_, _, blob)| blob)
    }

    /// The input that a job's waiting tasks need, and that no living node holds.
    pub fn lost_input(&self, id: JobId, job: &Job) -> BTreeSet<Hash> {
        let is_lost = |blob: &Hash| !self.is_within_reach(job, Role::Input, *blob);
        if !self.short_of(id, Role::Input).any(|blob| is_lost(&blob)) {
            return BTreeSet::new();
        }
        job.pending.iter().flat_map(|&task| job.inputs(task)).filter(is_lost).collect()
    }

    /// Whether a node is leaving, and those that stay have all the copies of its blobs that they should.
    pub fn has_let_go(&self, node: NodeId) -> bool {
        let holds =
            |&(job, role, blob): &(JobId, Role, Hash)| self.jobs[&job].holders(role, blob).any(|holder| holder == node);
        let is_leaving = self.nodes.get(&node).is_some_and(|node| node.alive && node.info.leaving);
        is_leaving && self.staying().next().is_some() && !self.short.iter().any(holds)
    }

    /// The node that should make a blob's next copy. Every node works out the same one.
    pub fn next_holder(&self, job: &Job, role: Role, blob: Hash) -> Option<NodeId> {
        let others = self.staying().filter(|&node| job.holders(role, blob).all(|holder| holder != node));
        // Rendezvous hashing spreads the copies, and moves few when nodes come and go.
        let turn = |node: &NodeId| job.declined.iter().position(|declined| declined == node);
        let next = others.min_by_key(|node| (turn(node), *blake3::keyed_hash(&blob.0, &node.0).as_bytes()));
        next.filter(|_| job.safeguards(role) && self.is_within_reach(job, role, blob))
    }

    pub(super) fn hold(&mut self, at: Time, id: JobId, role: Role, blob: Hash, node: NodeId) -> Option<()> {
        let job = self.jobs.get_mut(&id)?;
        if role == Role::Input && job.stage == Stage::Unfinished {
            job.copies.entry((role, blob)).or_default();
        }
        job.copies.get_mut(&(role, blob))?.insert(node);
        self.recount_blob(id, role, blob);
        self.settle(at, id)
    }

    pub(super) fn decline(&mut self, id: JobId, node: NodeId) -> Option<()> {
        let declined = &mut self.jobs.get_mut(&id)?.declined;
        declined.retain(|&earlier| earlier != node);
        declined.push(node);
        Some(())
    }

    pub(super) fn drop_copy(&mut self, at: Time, id: JobId, role: Role, blob: Hash, node: NodeId) -> Option<()> {
        let holders = self.jobs.get_mut(&id)?.copies.get_mut(&(role, blob))?;
        holders.take(&node)?;
        // The client of `run` still has its files, and sends them again.
        if role == Role::Input && holders.is_empty() && self.jobs[&id].spec.durable {
            let error = format!("the last copy of some of its input was lost on {}; start it again", self.name(node));
            return self.end(at, id, Stage::Failed(error));
        }
        self.recount_blob(id, role, blob);
        Some(())
    }

    pub(super) fn recount_blob(&mut self, id: JobId, role: Role, blob: Hash) {
        // The result of `run` is only cache once it is delivered.
        let kept = self.jobs.get(&id).filter(|job| job.spec.durable || job.stage == Stage::Unfinished);
        let is_short = kept.filter(|job| job.copies.contains_key(&(role, blob))).is_some_and(|job| {
            if !job.safeguards(role) {
                return !self.is_within_reach(job, role, blob);
            }
            let copies = self.living_holders(job, role, blob).filter(|node| !self.nodes[node].info.leaving);
            copies.count() < self.staying().take(2).count().max(1)
        });
        if is_short {
            self.short.insert((id, role, blob))
        } else {
            self.short.remove(&(id, role, blob))
        };
    }

    pub(super) fn recount(&mut self, id: JobId) {
        let was_short = Role::NAMES.iter().flat_map(|&(role, _)| self.short_of(id, role).map(move |blob| (role, blob)));
        let needed = self.jobs.get(&id).into_iter().flat_map(|job| job.copies.keys().copied());
        for (role, blob) in was_short.chain(needed).collect::<Vec<_>>() {
            self.recount_blob(id, role, blob);
        }
    }

    /// For when a node has come or gone.
    pub(super) fn recount_all(&mut self, at: Time) {
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.recount(id);
            self.settle(at, id);
        }
    }
}
