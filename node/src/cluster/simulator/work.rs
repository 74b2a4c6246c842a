//! A simulated node's worker and keeper. A record is a number, and a task only moves records.

use std::collections::BTreeMap;

use mr_job::protocol::{Hash, Product};
use rand::RngExt;

use super::World;
use super::machine::Source;

use crate::task::{self, AttemptId, Command, Intent, JobId, NodeInfo, Nonce, Outcome, Phase, Role};

const SLOTS: usize = 2;

#[derive(Default)]
pub struct Work {
    pub session: Option<Nonce>,
    /// Attempts that have read their input, and what they read.
    running: BTreeMap<AttemptId, Vec<u32>>,
    /// Jobs that are being submitted through this node, and their chunks until those are added.
    pub submitting: BTreeMap<JobId, Vec<Hash>>,
}

impl World {
    pub fn name(&mut self, segments: Vec<Vec<u32>>) -> Hash {
        let hash = blake3::hash(&crate::wire::encode(&segments)).into();
        self.contents.insert(hash, segments);
        hash
    }

    pub fn store(&mut self, at: usize, pin: (JobId, Role, Hash), flush: bool) {
        *self.machines[at].blobs.entry(pin.2).or_default() |= flush;
        self.machines[at].pins.insert(pin);
    }

    /// Whether a living holder of a blob delivers it; `None` if there is none.
    pub fn fetch(&self, at: usize, (job, role, blob): (JobId, Role, Hash)) -> Option<bool> {
        let state = &self.machines[at].process.as_ref().unwrap().state;
        let holders: Vec<_> = state.living_holders(&state.jobs[&job], role, blob).collect();
        let delivers =
            |other: usize| holders.contains(&self.machines[other].id) && self.machines[other].blobs.contains_key(&blob);
        (!holders.is_empty()).then(|| (0..self.machines.len()).any(|other| self.reaches(at, other) && delivers(other)))
    }

    pub fn run_work(&mut self, at: usize) {
        self.serve_clients(at);
        self.run_worker(at);
        self.run_keeper(at);
    }

    fn run_worker(&mut self, at: usize) {
        let (node, fresh) = (self.machines[at].id, Nonce(self.rng.random()));
        let process = self.process(at);
        if !process.is_idle(Source::Worker) {
            return;
        }
        let record = process
            .state
            .nodes
            .get(&node)
            .filter(|record| record.alive && Some(record.session) == process.work.session);
        let queue = record.filter(|_| process.intent != Intent::Stop).map(|record| record.queue.clone());
        let is_queued = |id: &AttemptId| queue.iter().flatten().any(|queued| queued == id);
        process.work.running.retain(|id, _| is_queued(id));
        let (Some(queue), Some(session)) = (queue, process.work.session) else {
            process.work.running.clear();
            process.unapplied.retain(|source, _| !matches!(source, Source::Attempt(_)));
            if process.intent == Intent::Stop {
                let lose = process.work.session.take().map(|session| Command::Lose { node, session });
                return process.propose(Source::Worker, lose.into_iter().collect());
            }
            let leaving = process.intent == Intent::Leave;
            let slots = if leaving { 0 } else { SLOTS as u32 };
            let info =
                NodeInfo { name: node.to_string(), slots, leaving, process: process.nonce, ..NodeInfo::default() };
            process.work.session = Some(fresh);
            return process.propose(Source::Worker, vec![Command::Enter { node, session: fresh, info }]);
        };
        for attempt in queue.into_iter().take(SLOTS) {
            if self.process(at).is_idle(Source::Attempt(attempt))
                && let Some(outcome) = self.advance(at, attempt)
            {
                self.process(at)
                    .propose(Source::Attempt(attempt), vec![Command::Finish { attempt, session, outcome, log: None }]);
            }
        }
    }

    /// An attempt reads its input in one step, and ends in a later one.
    fn advance(&mut self, at: usize, id: AttemptId) -> Option<Outcome> {
        let (phase, process) = (id.task.0, self.process(at));
        let job = &process.state.jobs[&id.job];
        let (role, flush, reducers) = (job.role(phase), job.safeguards(job.role(phase)), job.spec.reducers);
        let Some(records) = process.work.running.get(&id).cloned() else {
            let (needs, segment): (Vec<_>, _) = match phase {
                Phase::Reduce => {
                    (job.outputs(Phase::Map).flatten().map(|blob| (id.job, Role::Work, blob)).collect(), id.task.1)
                }
                _ => (job.inputs(id.task).map(|blob| (id.job, Role::Input, blob)).collect(), 0),
            };
            let Some(fetched) = needs.iter().map(|&need| self.fetch(at, need)).collect::<Option<Vec<_>>>() else {
                return Some(Outcome::Starved);
            };
            if fetched.iter().all(|&fetched| fetched) {
                let records = needs.iter().flat_map(|need| self.contents[&need.2][segment as usize].clone()).collect();
                self.process(at).work.running.insert(id, records);
            }
            return None;
        };
        // Some first attempts hang for as long as the trouble lasts, so that backups race them.
        if self.troubled && id.number == 1 && (id.job.0 + u64::from(id.task.1)).is_multiple_of(7) && self.chance(0.99) {
            return None;
        }
        if self.troubled && self.chance(0.7) {
            return self.chance(0.02).then(|| Outcome::Failed("by chance".into()));
        }
        let mut segments = vec![Vec::new(); if role == Role::Work { reducers as usize } else { 1 }];
        for &record in &records {
            let key = if self.promises[&id.job].is_deterministic { record } else { self.rng.random() };
            let count = segments.len();
            segments[key as usize % count].push(record);
        }
        let blob = (!records.is_empty()).then(|| self.name(segments));
        blob.into_iter().for_each(|blob| self.store(at, (id.job, role, blob), flush));
        let counters =
            (phase == Phase::Map).then(|| ("records".to_owned(), records.len() as i64)).into_iter().collect();
        Some(Outcome::Done(
            Product { blob, size: self.rng.random_range(0..50 << 20), counters, ..Product::default() },
            self.rng.random_range(1_000..100_000),
        ))
    }

    /// The cache holds nothing, so a pin that is released too early shows at once.
    fn run_keeper(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        let (node, process) = (machine.id, machine.process.as_ref().unwrap());
        machine.pins.retain(|&(job, role, _)| task::release(&process.state, &role.pin(job)).is_none());
        machine.blobs.retain(|blob, _| machine.pins.iter().any(|pin| pin.2 == *blob));
        if !process.is_idle(Source::Keeper) {
            return;
        }
        let has = |blob| machine.blobs.contains_key(&blob);
        let (mut reports, duties) =
            (task::losses(&process.state, node, |_, blob| has(blob)), task::duties(&process.state, node, has));
        for duty @ (job, role, blob) in duties {
            if self.machines[at].blobs.contains_key(&blob) || self.fetch(at, duty) == Some(true) {
                self.store(at, duty, true);
                reports.push(Command::Hold { job, role, blob, node });
            }
        }
        self.process(at).propose(Source::Keeper, reports);
    }
}
