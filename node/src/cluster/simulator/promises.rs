//! What the simulator holds the cluster to.

use mr_job::protocol::Hash;

use super::World;
use super::machine::{Machine, Process};

use crate::task::{AttemptState, Command, Intent, Job, JobId, Phase, Role, Stage, State};

/// What one job's user has been told.
pub struct Promise {
    records: u32,
    chunks: Vec<Hash>,
    pub is_deterministic: bool,
    pub accepted: bool,
    pub done: bool,
    cancelled: bool,
    /// Whether a command to cancel or remove it ever reached a log.
    unwanted: bool,
    /// It was accepted or done where one machine was all there was, so it may be lost with that.
    pub single: bool,
}

impl Promise {
    pub fn new(records: u32, chunks: Vec<Hash>, is_deterministic: bool) -> Self {
        Self {
            records,
            chunks,
            is_deterministic,
            accepted: false,
            done: false,
            cancelled: false,
            unwanted: false,
            single: false,
        }
    }
}

impl World {
    fn state(&self, at: usize) -> &State {
        &self.machines[at].process.as_ref().unwrap().state
    }

    /// On how many disks a blob would survive a power cut.
    fn copies(&self, job: JobId, role: Role, blob: Hash) -> usize {
        let holds =
            |machine: &&Machine| machine.blobs.get(&blob) == Some(&true) && machine.pins.contains(&(job, role, blob));
        self.machines.iter().filter(holds).count()
    }

    fn is_excused(&self, promise: &Promise) -> bool {
        promise.unwanted || promise.single && self.wiped
    }

    pub fn accept(&mut self, at: usize, job: JobId) {
        let state = self.state(at);
        let single = state.staying().count() < 2
            || self.view(self.leader_of(at).unwrap()).peers.keys().all(|&peer| !state.is_alive(peer));
        let promise = self.promises.get_mut(&job).unwrap();
        (promise.accepted, promise.single) = (true, promise.single || single);
    }

    /// A command that reaches a log may take effect in a merge, even if it is never committed.
    pub fn note_wishes(&mut self, commands: &[Command]) {
        for command in commands {
            self.tally.backups += usize::from(matches!(command, Command::BackUp { .. }));
            if let Command::Remove { job } | Command::Cancel { job, .. } = command {
                self.promises.entry(*job).and_modify(|promise| promise.unwanted = true);
            }
        }
    }

    pub fn check_result(&self, id: JobId, job: &Job) {
        let (parts, expected) = (job.outputs(job.last_phase()).flatten(), self.promises[&id].records);
        let mut records: Vec<_> = parts.flat_map(|part| self.contents[&part].concat()).collect();
        records.sort();
        assert!(records.into_iter().eq(0..expected), "job {id} has a wrong result");
        assert_eq!(job.counters["records"], i64::from(expected), "job {id} has wrong counters");
    }

    /// After a node has applied an entry.
    pub fn check_state(&mut self, at: usize) {
        let state = &self.machines[at].process.as_ref().unwrap().state;
        for (id, job) in &state.jobs {
            if job.stage == Stage::Done {
                self.check_result(*id, job);
            }
            let promise = self.promises.get_mut(id).unwrap();
            match &job.stage {
                Stage::Done => promise.done = true,
                Stage::Cancelled(_) => promise.cancelled = true,
                Stage::Failed(_) | Stage::Abandoned => {}
                Stage::Unfinished => {
                    let attempts = job.tasks.values().flat_map(|task| &task.attempts);
                    let running = attempts.filter(|attempt| attempt.state == AttemptState::Running).count();
                    let queued = state.nodes.values().flat_map(|node| &node.queue).filter(|attempt| attempt.job == *id);
                    let done: u32 = [Phase::Map, Phase::Reduce].map(|phase| job.tally(phase).done).iter().sum();
                    assert_eq!(queued.count(), running, "job {id} has an attempt that no node has");
                    assert!(
                        job.tasks.values().all(|task| task.attempts.len() < 25),
                        "job {id} tries a task without end"
                    );
                    let busy = job.tasks.values().filter(|task| task.running().next().is_some()).count();
                    assert_eq!(done as usize + busy + job.pending.len(), job.tasks.len(), "job {id} has lost a task");
                }
            }
        }
    }

    /// An accepted job's input stays on disk until it is done.
    pub fn check_blobs(&self) {
        for (&job, promise) in
            self.promises.iter().filter(|(_, promise)| promise.accepted && !promise.done && !self.is_excused(promise))
        {
            let has_failed = || {
                self.machines.iter().flat_map(|machine| &machine.process).any(|process| {
                    process.state.jobs.get(&job).is_some_and(|job| matches!(job.stage, Stage::Failed(_)))
                })
            };
            let is_kept = promise.chunks.iter().all(|&chunk| self.copies(job, Role::Input, chunk) > 0);
            assert!(is_kept || has_failed(), "job {job} has lost its input");
        }
    }

    /// What keeps a healed world from being at rest.
    pub fn unrest(&self) -> Option<String> {
        let count = self.machines.len();
        let is_settled = |at: usize| {
            let is_quiet = |process: &Process| process.intent == Intent::Stay && process.unapplied.is_empty();
            self.is_current(at)
                && self.machines[at].process.as_ref().is_some_and(is_quiet)
                && self.leader_of(at) == self.leader_of(0)
        };
        if !(0..count).all(is_settled) || !self.messages.is_empty() || !self.runs.is_empty() {
            let views = (0..count).map(|at| (self.machines[at].log.as_ref().map(|log| log.place), self.status(at)));
            return Some(format!("the nodes are not one quiet cluster: {:?}", views.collect::<Vec<_>>()));
        }
        let (state, status) = (self.state(0), self.status(0));
        let voters: Vec<_> = status.members.values().filter(|member| member.voter).collect();
        let living_voters = voters.iter().filter(|voter| state.is_alive(voter.node)).count();
        let is_lost = |job: &JobId| {
            self.promises[job].single && self.wiped || !self.promises[job].accepted && self.may_lose_machines()
        };
        let is_stuck = |job: JobId| !is_lost(&job) || !state.jobs[&job].spec.durable;
        Some(if state.living().count() != count || self.machines.iter().any(|machine| !state.is_alive(machine.id)) {
            "a node is not known to be alive".into()
        } else if voters.len() % 2 == 0
            || count >= 3 && [living_voters, voters.len()] != [if count >= 5 { 5 } else { 3 }; 2]
        {
            format!("{living_voters} of {} voters are alive, among {count} nodes", voters.len())
        } else if let Some((id, job)) = state.active_jobs().find(|&(id, _)| is_stuck(id)) {
            format!("job {id} is waiting for {:?}", crate::task::waiting(state, id, job))
        } else {
            format!("{:?} is short of copies", state.short.iter().find(|(job, ..)| is_stuck(*job))?)
        })
    }

    fn may_lose_machines(&self) -> bool {
        self.wiped || self.may_leave
    }

    pub fn check_outcomes(&self) {
        let state = self.state(0);
        for (&id, promise) in &self.promises {
            let stage = state.jobs.get(&id).map(|job| &job.stage);
            if promise.cancelled && !self.wiped {
                assert!(matches!(stage, None | Some(Stage::Cancelled(_))), "job {id} was cancelled, and is {stage:?}");
            }
            if promise.accepted && !self.is_excused(promise) {
                assert_eq!(stage, Some(&Stage::Done), "job {id} was accepted");
                let job = &state.jobs[&id];
                let mut parts = job.outputs(job.last_phase()).flatten();
                assert!(parts.all(|part| self.copies(id, Role::Result, part) >= 2), "job {id} lacks copies");
            }
        }
    }
}
