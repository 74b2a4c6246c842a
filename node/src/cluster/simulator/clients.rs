//! Simulated commands: `submit`, which goes once its job is safe, and `run`, which stays and outlives its node.

use mr_job::protocol::Hash;
use rand::RngExt;

use super::World;
use super::machine::Source;
use super::promises::Promise;
use crate::input::Split;
use crate::task::{Command, JobId, Nonce, Role, Spec};

/// A `run` command, which keeps its files.
pub struct Run {
    spec: Spec,
    chunks: Vec<Hash>,
    /// The machine and process that it is connected to.
    node: Option<(usize, Nonce)>,
}

fn add(job: JobId, chunks: &[Hash]) -> Command {
    let splits = chunks
        .iter()
        .map(|&blob| Split::Chunk { blob, size: u64::from(blob.0[0]) << 16, pieces: Vec::new() })
        .collect();
    Command::Add { job, first: 0, splits, last: true }
}

impl World {
    pub fn submit(&mut self, at: usize) {
        let (job, maps) = (JobId(self.promises.len() as u64), self.rng.random_range(1..5));
        let chunks: Vec<_> = (0..maps).map(|map| self.name(vec![(3 * map..3 * map + 3).collect()])).collect();
        self.promises.insert(job, Promise::new(3 * maps, chunks.clone(), self.rng.random()));
        let (reducers, durable) = (self.rng.random_range(0..4), self.chance(0.75));
        let spec = Spec { reducers, max_attempts: 99, backups: true, durable, ..Spec::default() };
        if !durable {
            return drop(self.runs.insert(job, Run { spec, chunks, node: None }));
        }
        chunks.iter().for_each(|&chunk| self.store(at, (job, Role::Input, chunk), true));
        let process = self.process(at);
        process.propose(Source::Client(job), vec![Command::Open { job, spec: spec.into(), via: process.nonce }]);
        process.work.submitting.insert(job, chunks);
    }

    pub fn serve_clients(&mut self, at: usize) {
        let process = self.machines[at].process.as_mut().unwrap();
        let runs_here = |job| self.runs.get(&job).is_some_and(|run| run.node == Some((at, process.nonce)));
        let gone = process
            .state
            .detachments(process.nonce, |job| process.work.submitting.contains_key(&job) || runs_here(job));
        process.propose(Source::Detacher, gone);

        let node = self.machines[at].id;
        for (job, chunks) in self.process(at).work.submitting.clone() {
            if !self.process(at).is_idle(Source::Client(job)) || !self.machines[at].former_logs.is_empty() {
                continue;
            }
            let is_secure = chunks.is_empty() && self.is_secure(at);
            let process = self.process(at);
            let record = process.state.jobs.get(&job);
            if !chunks.is_empty() {
                let held = chunks.iter().map(|&blob| Command::Hold { job, role: Role::Input, blob, node });
                process.propose(Source::Client(job), held.chain([add(job, &chunks)]).collect());
                process.work.submitting.insert(job, Vec::new());
            } else if !record.is_some_and(|record| record.sealed) {
                process.work.submitting.remove(&job);
            } else if is_secure && process.state.short_of(job, Role::Input).next().is_none() {
                process.work.submitting.remove(&job);
                self.accept(at, job);
            }
        }
    }

    pub fn serve_runs(&mut self) {
        for (job, mut run) in std::mem::take(&mut self.runs) {
            let is_there = |&(at, nonce): &(usize, Nonce)| {
                self.machines[at].process.as_ref().is_some_and(|now| now.nonce == nonce)
            };
            let goes_on = match run.node.filter(is_there) {
                Some((at, _)) => {
                    !self.is_current(at)
                        || !self.process(at).is_idle(Source::Client(job))
                        || self.step_run(at, job, &run)
                }
                None => {
                    let at = self.rng.random_range(0..self.machines.len());
                    run.node = self.machines[at].process.as_mut().map(|process| {
                        let open = Command::Open { job, spec: run.spec.clone().into(), via: process.nonce };
                        process.propose(Source::Client(job), vec![open]);
                        (at, process.nonce)
                    });
                    true
                }
            };
            self.runs.extend(goes_on.then_some((job, run)));
        }
    }

    /// Sends what the cluster lacks, or fetches the result. Returns whether the command goes on.
    fn step_run(&mut self, at: usize, id: JobId, run: &Run) -> bool {
        let (node, process) = (self.machines[at].id, self.machines[at].process.as_ref().unwrap());
        let Some(job) = process.state.jobs.get(&id).filter(|job| job.ended.is_none()) else { return false };
        let lost = if job.sealed { Vec::from_iter(process.state.lost_input(id, job)) } else { run.chunks.clone() };
        let parts: Vec<_> = job.outputs(job.last_phase()).flatten().collect();
        let commands =
            if job.is_computed() && parts.iter().all(|&part| self.fetch(at, (id, Role::Result, part)) == Some(true)) {
                self.check_result(id, job);
                self.tally.delivered += 1;
                vec![Command::Deliver { job: id }]
            } else if lost.is_empty() {
                Vec::new()
            } else {
                self.tally.resent += usize::from(job.sealed);
                lost.iter().for_each(|&blob| self.store(at, (id, Role::Input, blob), false));
                let held = lost.iter().map(|&blob| Command::Hold { job: id, role: Role::Input, blob, node });
                held.chain([add(id, &run.chunks)]).collect()
            };
        self.process(at).propose(Source::Client(id), commands);
        true
    }
}
