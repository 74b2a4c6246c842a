//! The replicated state: nodes, jobs, attempts, and who holds which blob.
//!
//! It has no IO, clock or randomness. A command that does not fit is ignored, never a panic, because
//! every replica would meet it again on every replay.

mod attempts;
mod command;
mod copies;
mod import;
mod job;
mod nodes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_job::protocol::Hash;
use serde::{Deserialize, Serialize};

pub use command::{Command, Outcome};
pub use copies::Role;
pub use job::{Attempt, AttemptState, Job, Stage};
pub use nodes::{Event, Happening, Node};

use super::{JobId, Nonce};
use crate::limits;
use crate::p2p::NodeId;
use crate::raft::{Machine, Time};

/// Removals between two searches for those that can be forgotten.
const SWEEP: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// Tabs too.
    pub nodes: BTreeMap<NodeId, Node>,
    /// The latest elections, joins and losses, oldest first.
    pub events: VecDeque<Event>,
    pub jobs: BTreeMap<JobId, Job>,
    /// When each removed job was removed.
    pub removed: BTreeMap<JobId, Time>,
    /// The jobs that are unfinished.
    pub active: BTreeSet<JobId>,
    /// The jobs of `run` that have ended, oldest first. The latest few are kept.
    history: VecDeque<JobId>,
    /// The blobs that have fewer copies on living nodes than they should.
    pub short: BTreeSet<(JobId, Role, Hash)>,
}

impl Machine for State {
    type Command = Command;

    fn apply(&mut self, at: Time, command: Command) {
        // Each handler returns `None` where the command does not fit.
        let _: Option<()> = match command {
            Command::Enter { node, session, info } => self.enter(at, node, session, info),
            Command::Lose { node, session } => self.lose(at, node, session),
            Command::Lead { node } => self.record(at, Happening::Elected, node),
            Command::Open { job, spec, via } => self.open(job, || Job::new(at, *spec), via),
            Command::Add { job, first, splits, last } => {
                self.unfinished(job).map(|record| record.add(first, splits, last)).and_then(|()| self.settle(at, job))
            }
            Command::Detach { job, via } => {
                self.unfinished(job).map(|record| _ = record.client.take_if(|client| *client == via))
            }
            Command::Deliver { job } => {
                self.unfinished(job).map(|record| record.delivered = true).and_then(|()| self.settle(at, job))
            }
            Command::Cancel { job, reason } => self.end(at, job, Stage::Cancelled(reason)),
            Command::Abandon { job } => self
                .unfinished(job)
                .is_some_and(|record| record.needs_client())
                .then(|| self.end(at, job, Stage::Abandoned))
                .flatten(),
            Command::Remove { job } => self.remove(at, job),
            Command::Import { job, record } => self.import(at, job, *record),
            Command::Hold { job, role, blob, node } => self.hold(at, job, role, blob, node),
            Command::Drop { job, role, blob, node } => self.drop_copy(at, job, role, blob, node),
            Command::Decline { job, node } => self.decline(job, node),
            Command::Assign { attempt, node, session } => self.assign(at, attempt, node, session),
            Command::BackUp { attempt, node, session } => self.back_up(at, attempt, node, session),
            Command::Revoke { attempt } => self.interrupt(at, attempt, AttemptState::Cancelled),
            Command::Finish { attempt, session, outcome, log } => self.finish(at, attempt, session, outcome, log),
            Command::Redo { attempt } => self.redo(attempt),
        };
    }
}

impl State {
    pub fn active_jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.active.iter().filter_map(|&id| Some((id, self.jobs.get(&id)?)))
    }

    /// Whether the job's client is still connected to a living node.
    pub fn has_client(&self, job: &Job) -> bool {
        self.living().any(|(_, node)| job.client == Some(node.info.process))
    }

    /// Reports the jobs whose client is taken to be connected to `process`, and is not. A merge can bring such a
    /// job back long after its connection has ended.
    pub fn detachments(&self, process: Nonce, is_attached: impl Fn(JobId) -> bool) -> Vec<Command> {
        let ours = self.active_jobs().filter(|(_, job)| job.needs_client() && job.client == Some(process));
        ours.filter(|&(id, _)| !is_attached(id)).map(|(job, _)| Command::Detach { job, via: process }).collect()
    }

    /// What another cluster needs to take over this one's jobs.
    pub fn into_handover(self) -> impl Iterator<Item = Command> {
        let removals = self.removed.into_keys().map(|job| Command::Remove { job });
        removals.chain(self.jobs.into_iter().map(|(job, record)| Command::Import { job, record: Box::new(record) }))
    }

    fn unfinished(&mut self, job: JobId) -> Option<&mut Job> {
        self.jobs.get_mut(&job).filter(|job| job.stage == Stage::Unfinished)
    }

    fn open(&mut self, id: JobId, new: impl FnOnce() -> Option<Job>, via: Nonce) -> Option<()> {
        if !self.jobs.contains_key(&id) && !self.removed.contains_key(&id) {
            self.jobs.insert(id, new()?);
            self.active.insert(id);
        }
        let job = self.unfinished(id)?;
        (job.client, job.origin) = (Some(via), Some(via));
        Some(())
    }

    /// Ends a job whose result is as safe as it is meant to get.
    fn settle(&mut self, at: Time, id: JobId) -> Option<()> {
        let job = self.jobs.get(&id).filter(|job| job.is_computed())?;
        let safe = if job.spec.durable { self.short_of(id, Role::Result).next().is_none() } else { job.delivered };
        safe.then(|| self.end(at, id, Stage::Done))?
    }

    fn end(&mut self, at: Time, id: JobId, stage: Stage) -> Option<()> {
        self.unfinished(id)?;
        self.cancel_attempts(at, id, |_| true);
        self.jobs.get_mut(&id)?.end(at, stage);
        self.active.remove(&id);
        self.recount(id);
        self.archive(at, id)
    }

    /// Makes room for a job that has ended. A submitted one stays until it is removed.
    fn archive(&mut self, at: Time, id: JobId) -> Option<()> {
        self.jobs.get(&id).filter(|job| !job.spec.durable && job.ended.is_some())?;
        self.history.push_back(id);
        let tasks = |id: &JobId| self.jobs.get(id).map_or(0, |job| job.tasks.len());
        let (mut excess, mut total) = (Vec::new(), 0);
        for (newer, id) in self.history.iter().rev().enumerate() {
            excess.extend((newer >= limits::HISTORY || total >= limits::HISTORY_TASKS).then_some(*id));
            total += tasks(id);
        }
        excess.into_iter().try_for_each(|id| self.remove(at, id))
    }

    fn remove(&mut self, at: Time, id: JobId) -> Option<()> {
        self.forget(at, id);
        if *self.removed.entry(id).or_insert(at) == at && self.removed.len().is_multiple_of(SWEEP) {
            self.removed.retain(|_, &mut when| at.since(when) < limits::REMOVAL);
        }
        Some(())
    }

    fn forget(&mut self, at: Time, id: JobId) {
        self.cancel_attempts(at, id, |_| true);
        self.jobs.remove(&id);
        self.history.retain(|&kept| kept != id);
        self.active.remove(&id);
        self.recount(id);
    }
}
