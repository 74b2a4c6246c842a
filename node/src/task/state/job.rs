//! One job's record: its splits, its tasks and their attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use mr_job::protocol::{Bounds, Counters, Hash, Product};
use serde::{Deserialize, Serialize};

use super::Role;
use crate::input::Split;
use crate::limits;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::{Nonce, Phase, Program, Spec, TaskId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Its client went away while it was still needed.
    Abandoned,
    Unfinished,
    Failed(String),
    Done,
    Cancelled(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub spec: Spec,
    pub stage: Stage,
    pub opened: Time,
    pub ended: Option<Time>,
    /// The process of the node that its client is connected to.
    pub client: Option<Nonce>,
    /// The process of the node that it was submitted to, where all its input is.
    pub origin: Option<Nonce>,
    /// How many attempts have a log.
    pub logs: u32,
    /// How many tasks were given up under `keep_going`. They count as done, with no product.
    pub given_up: u32,
    /// For each node, its failures at tasks that then succeeded elsewhere, less its own successes.
    pub blame: BTreeMap<NodeId, i64>,
    /// The nodes whose last attempt took far longer than the others do.
    pub laggards: BTreeSet<NodeId>,
    /// About how many bytes of map output each node has made.
    pub shuffle: BTreeMap<NodeId, u64>,
    /// Bytes of input in the maps that are done.
    pub mapped: u64,
    /// Emptied when the job ends.
    pub splits: Vec<Split>,
    /// Whether all the splits are there.
    pub sealed: bool,
    pub delivered: bool,
    pub tasks: BTreeMap<TaskId, Task>,
    /// The tasks that are neither done nor running.
    pub pending: BTreeSet<TaskId>,
    /// By `Phase`.
    tallies: [Tally; 3],
    /// The sum over each task's latest product.
    pub counters: Counters,
    /// Who holds each blob that the job needs, living or not.
    pub copies: BTreeMap<(Role, Hash), BTreeSet<NodeId>>,
    /// The nodes that could not make a copy, the latest last.
    pub declined: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub total: u32,
    pub done: u32,
    /// A running mean of how long an attempt takes, in microseconds.
    pub pace: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub done: bool,
    /// What it made. While it is done again, this is what reducers may have read.
    pub product: Option<Product>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub node: NodeId,
    pub state: AttemptState,
    pub start: Time,
    pub end: Option<Time>,
    /// The blob on its node that holds what it printed.
    pub log: Option<Hash>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttemptState {
    Running,
    Done,
    Failed(String),
    /// Its node died or restarted.
    Lost,
    /// It was not needed any more, or its input was out of reach.
    Cancelled,
}

impl Tally {
    /// Whether an attempt that takes this long is far slower than its finished siblings, and not by a hiccup.
    pub fn is_slow(&self, took: Duration) -> bool {
        self.pace.is_some_and(|pace| took > Duration::from_micros(pace) * 2 + Duration::from_secs(2))
    }
}

impl Task {
    pub fn blob(&self) -> Option<Hash> {
        self.product.as_ref()?.blob
    }

    pub fn files(&self) -> Option<Hash> {
        self.product.as_ref()?.files
    }

    /// The number and node of each attempt that is running: one, and perhaps its backup.
    pub fn running(&self) -> impl Iterator<Item = (u32, NodeId)> {
        let running = (1..).zip(&self.attempts).filter(|(_, attempt)| attempt.state == AttemptState::Running);
        running.map(|(number, attempt)| (number, attempt.node))
    }

    /// The nodes on which it failed, once for each time.
    pub fn failures(&self) -> impl Iterator<Item = NodeId> {
        let failed = self.attempts.iter().filter(|attempt| matches!(attempt.state, AttemptState::Failed(_)));
        failed.map(|attempt| attempt.node)
    }
}

impl Phase {
    pub fn tasks(self) -> RangeInclusive<TaskId> {
        TaskId(self, 0)..=TaskId(self, u32::MAX)
    }
}

impl Job {
    pub(super) fn new(at: Time, spec: Spec) -> Option<Self> {
        let (samples, reducers) = (u32::from(spec.sample.is_some()), spec.reducers);
        let mut job = (reducers <= mr_job::limits::REDUCERS).then_some(Self {
            spec,
            stage: Stage::Unfinished,
            opened: at,
            ended: None,
            client: None,
            origin: None,
            logs: 0,
            given_up: 0,
            blame: BTreeMap::new(),
            laggards: BTreeSet::new(),
            mapped: 0,
            shuffle: BTreeMap::new(),
            splits: Vec::new(),
            sealed: false,
            delivered: false,
            tasks: BTreeMap::new(),
            pending: BTreeSet::new(),
            tallies: Default::default(),
            counters: Counters::new(),
            copies: BTreeMap::new(),
            declined: Vec::new(),
        })?;
        (0..samples).for_each(|_| job.add_task(Phase::Sample));
        (0..reducers).for_each(|_| job.add_task(Phase::Reduce));
        Some(job)
    }

    fn add_task(&mut self, phase: Phase) {
        let total = &mut self.tallies[phase as usize].total;
        self.tasks.insert(TaskId(phase, *total), Task::default());
        self.pending.insert(TaskId(phase, *total));
        *total += 1;
    }

    /// Adds those of the splits that are new, unless that would leave a gap.
    pub(super) fn add(&mut self, first: u32, splits: Vec<Split>, last: bool) {
        let end = first as usize + splits.len();
        let Some(known) = self.splits.len().checked_sub(first as usize) else { return };
        if !self.sealed && end <= limits::MAP_TASKS {
            for split in splits.into_iter().skip(known) {
                self.splits.push(split);
                self.add_task(Phase::Map);
            }
            self.sealed = last && end == self.splits.len();
        }
    }

    /// Whether a record from elsewhere adds up, as all the code here takes for granted.
    pub(super) fn is_consistent(&self) -> bool {
        let adds_up = |phase: Phase| {
            let (tasks, Tally { total, done, .. }) = (self.tasks.range(phase.tasks()), self.tally(phase));
            tasks.clone().map(|(id, _)| id.1).eq(0..total)
                && tasks.filter(|(_, task)| task.done).count() == done as usize
        };
        let is_due = |id| self.tasks.get(id).is_some_and(|task| !task.done);
        [Phase::Sample, Phase::Map, Phase::Reduce].into_iter().all(adds_up) && self.pending.iter().all(is_due)
    }

    pub fn tally(&self, phase: Phase) -> Tally {
        self.tallies[phase as usize]
    }

    fn is_complete(&self, phase: Phase) -> bool {
        self.tally(phase).done == self.tally(phase).total
    }

    /// The phase whose tasks may start now.
    pub fn phase(&self) -> Phase {
        match () {
            () if !self.is_complete(Phase::Sample) => Phase::Sample,
            () if !self.is_complete(Phase::Map) || !self.sealed => Phase::Map,
            () => Phase::Reduce,
        }
    }

    /// The phase whose output is the result.
    pub fn last_phase(&self) -> Phase {
        if self.spec.reducers == 0 { Phase::Map } else { Phase::Reduce }
    }

    /// Whether every part of the result has been made.
    pub fn is_computed(&self) -> bool {
        // A shell job's maps may leave files of their own.
        self.sealed && self.is_complete(self.last_phase()) && (!self.is_shell() || self.is_complete(Phase::Map))
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.spec.program, Program::Shell(_))
    }

    /// Each attempt, with its task and number.
    pub fn attempts(&self) -> impl Iterator<Item = (TaskId, u32, &Attempt)> {
        self.tasks.iter().flat_map(|(&id, task)| (1..).zip(&task.attempts).map(move |(number, one)| (id, number, one)))
    }

    /// The nodes that it does not use while others will do, such as one that lacks a module.
    pub fn sitting_out(&self) -> impl Iterator<Item = NodeId> {
        self.blame.iter().filter(|(_, blame)| **blame >= limits::BLAME).map(|(&node, _)| node)
    }

    /// A task's blobs, each in its role.
    pub fn blobs_of(&self, id: TaskId, task: &Task) -> impl Iterator<Item = (Role, Hash)> + use<> {
        task.blob().map(|blob| (self.role(id.0), blob)).into_iter().chain(task.files().map(|blob| (Role::Result, blob)))
    }

    /// Forgets the holders of what no task has as its product any more.
    pub(super) fn prune(&mut self) {
        let made: BTreeSet<_> = self.tasks.iter().flat_map(|(&id, task)| self.blobs_of(id, task)).collect();
        self.copies.retain(|blob, _| blob.0 == Role::Input || made.contains(blob));
    }

    /// Whether it cannot end without its client.
    pub fn needs_client(&self) -> bool {
        !self.sealed || !self.spec.durable
    }

    /// What a phase's blobs are to the job.
    pub fn role(&self, phase: Phase) -> Role {
        if phase == self.last_phase() { Role::Result } else { Role::Work }
    }

    /// Each task's blob, in order; `None` where it is empty.
    pub fn outputs(&self, phase: Phase) -> impl Iterator<Item = Option<Hash>> {
        self.tasks.range(phase.tasks()).map(|(_, task)| task.blob())
    }

    pub fn split(&self, TaskId(phase, index): TaskId) -> Option<&Split> {
        match phase {
            Phase::Sample => self.spec.sample.as_ref(),
            Phase::Map => self.splits.get(index as usize),
            Phase::Reduce => None,
        }
    }

    /// The submitted blobs that a task needs.
    pub fn inputs(&self, task: TaskId) -> impl Iterator<Item = Hash> {
        self.spec.blobs().chain(self.split(task).and_then(Split::blob))
    }

    /// About how many bytes `input` will map to, if the maps that are done made `made`.
    pub fn extrapolate(&self, made: u128, input: u64) -> u64 {
        (made.saturating_mul(input.into()) / u128::from(self.mapped.max(1))) as u64
    }

    /// About how many bytes of map output a node will hold in the end.
    pub fn expected_shuffle(&self, node: NodeId) -> u64 {
        self.extrapolate(self.shuffle.get(&node).map_or(0, |&made| made.into()), self.spec.size)
    }

    pub fn bounds(&self) -> Option<&Bounds> {
        Some(&self.tasks.get(&TaskId(Phase::Sample, 0))?.product.as_ref()?.bounds)
    }

    pub(super) fn set_done(&mut self, id: TaskId, done: bool) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.done != done) else { return };
        task.done = done;
        let size = self.split(id).filter(|_| id.0 == Phase::Map).map_or(0, Split::stored_len);
        self.mapped = if done { self.mapped.saturating_add(size) } else { self.mapped.saturating_sub(size) };
        let tally = &mut self.tallies[id.0 as usize];
        if done {
            tally.done += 1;
            self.pending.remove(&id);
        } else {
            tally.done -= 1;
            self.pending.insert(id);
        }
    }

    pub(super) fn note_pace(&mut self, phase: Phase, node: NodeId, micros: u64) {
        if self.tally(phase).is_slow(Duration::from_micros(micros)) {
            self.laggards.insert(node);
        } else if self.tally(phase).pace.is_some() {
            self.laggards.remove(&node);
        }
        let pace = &mut self.tallies[phase as usize].pace;
        *pace = Some(pace.map_or(micros, |pace| pace / 8 * 7 + micros / 8));
    }

    /// Puts a task's product in place of its last, and its counts with it. Returns the last.
    pub(super) fn replace_product(&mut self, id: TaskId, product: Option<Product>) -> Option<Product> {
        let task = self.tasks.get_mut(&id)?;
        let old = std::mem::replace(&mut task.product, product);
        for (product, sign) in [(&old, -1), (&task.product, 1)] {
            for (name, count) in product.iter().flat_map(|product| &product.counters) {
                let total = self.counters.entry(name.clone()).or_default();
                *total = total.wrapping_add(count.wrapping_mul(sign));
            }
        }
        old
    }

    /// Forgets what a phase's tasks made, so that they run again. None of them may be running.
    pub(super) fn restart(&mut self, phase: Phase) {
        for index in 0..self.tally(phase).total {
            self.replace_product(TaskId(phase, index), None);
            self.set_done(TaskId(phase, index), false);
        }
        self.prune();
    }

    /// Keeps only what is needed to report on the job, and to deliver its result.
    pub(super) fn end(&mut self, at: Time, stage: Stage) {
        self.copies.retain(|&(role, _), _| role == Role::Result && stage == Stage::Done);
        (self.stage, self.ended, self.client) = (stage, Some(at), None);
        (self.splits, self.pending, self.spec.sample) = Default::default();
        for product in self.tasks.values_mut().filter_map(|task| task.product.as_mut()) {
            *product = Product { blob: product.blob, files: product.files, ..Product::default() };
        }
    }
}

impl Stage {
    /// Why there is no result, for a job that has ended without one.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Abandoned => Some("the command that started it went away"),
            Self::Failed(cause) | Self::Cancelled(cause) => Some(cause),
            Self::Unfinished | Self::Done => None,
        }
    }
}
