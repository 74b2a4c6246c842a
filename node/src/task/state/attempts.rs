//! How attempts start and end. The first committed completion of a task wins.

use std::collections::BTreeSet;

use mr_job::protocol::{BAD_RECORDS, Hash, Product};

use super::job::Attempt;
use super::{AttemptState, Outcome, Role, Stage, State};
use crate::limits;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::{AttemptId, JobId, Nonce, Phase, TaskId};

impl State {
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.jobs.get(&id.job)?.tasks.get(&id.task)?.attempts.get((id.number as usize).checked_sub(1)?)
    }

    pub(super) fn assign(&mut self, at: Time, id: AttemptId, node: NodeId, session: Nonce) -> Option<()> {
        self.jobs.get(&id.job)?.pending.get(&id.task)?;
        self.start(at, id, node, session)
    }

    pub(super) fn back_up(&mut self, at: Time, id: AttemptId, node: NodeId, session: Nonce) -> Option<()> {
        self.jobs.get(&id.job)?.tasks.get(&id.task).filter(|task| task.running().count() == 1)?;
        self.start(at, id, node, session)
    }

    fn start(&mut self, at: Time, id: AttemptId, node: NodeId, session: Nonce) -> Option<()> {
        let queue = &mut self.nodes.get_mut(&node).filter(|node| node.alive && node.session == session)?.queue;
        let job = self.jobs.get_mut(&id.job).filter(|job| job.phase() == id.task.0)?;
        let task = job.tasks.get_mut(&id.task).filter(|task| task.attempts.len() + 1 == id.number as usize)?;
        job.pending.remove(&id.task);
        task.attempts.push(Attempt { node, state: AttemptState::Running, start: at, end: None, log: None });
        queue.push(id);
        Some(())
    }

    /// Ends a running attempt, and leaves its task pending unless another is running.
    pub(super) fn interrupt(&mut self, at: Time, id: AttemptId, state: AttemptState) -> Option<()> {
        let node = self.attempt(id).filter(|attempt| attempt.state == AttemptState::Running)?.node;
        let job = self.jobs.get_mut(&id.job)?;
        let task = job.tasks.get_mut(&id.task)?;
        let attempt = task.attempts.get_mut(id.number as usize - 1)?;
        (attempt.state, attempt.end) = (state, Some(at));
        job.pending.extend(task.running().next().is_none().then_some(id.task));
        self.nodes.get_mut(&node)?.queue.retain(|queued| *queued != id);
        Some(())
    }

    pub(super) fn cancel_attempts(&mut self, at: Time, job: JobId, which: impl Fn(Phase) -> bool) {
        let queued = self.nodes.values().flat_map(|node| &node.queue);
        for id in queued.filter(|id| id.job == job && which(id.task.0)).copied().collect::<Vec<_>>() {
            self.interrupt(at, id, AttemptState::Cancelled);
        }
    }

    /// A lost node costs its tasks no attempt, up to a limit that stops a task that kills nodes.
    pub(super) fn lose_attempts(&mut self, at: Time, node: NodeId) -> Option<()> {
        for id in self.nodes.get(&node)?.queue.clone() {
            self.interrupt(at, id, AttemptState::Lost);
            let attempts = &self.jobs.get(&id.job)?.tasks.get(&id.task)?.attempts;
            let losses = attempts.iter().filter(|attempt| attempt.state == AttemptState::Lost).count();
            if losses >= limits::LOSSES && self.jobs[&id.job].pending.contains(&id.task) {
                let error = format!("{} lost its node {losses} times, and may be what stops them", id.task);
                self.end(at, id.job, Stage::Failed(error));
            }
        }
        Some(())
    }

    pub(super) fn finish(
        &mut self,
        at: Time,
        id: AttemptId,
        session: Nonce,
        outcome: Outcome,
        log: Option<Hash>,
    ) -> Option<()> {
        let node = self.attempt(id).filter(|attempt| attempt.state == AttemptState::Running)?.node;
        self.nodes.get(&node).filter(|node| node.session == session)?;
        let job = self.jobs.get_mut(&id.job)?;
        job.tasks.get_mut(&id.task)?.attempts.get_mut(id.number as usize - 1)?.log = log;
        job.logs += u32::from(log.is_some());
        match outcome {
            Outcome::Starved => self.interrupt(at, id, AttemptState::Cancelled),
            Outcome::Done(product, micros) => {
                self.interrupt(at, id, AttemptState::Done)?;
                self.jobs.get_mut(&id.job)?.note_pace(id.task.0, node, micros);
                self.cancel_rival(at, id);
                self.complete(at, id, node, product)
            }
            Outcome::Failed(cause) => {
                self.interrupt(at, id, AttemptState::Failed(cause.clone()))?;
                let job = self.jobs.get(&id.job)?;
                let failures = job.tasks.get(&id.task)?.failures().count();
                let error = format!("{cause} ({} on {}, attempt {})", id.task, self.name(node), id.number);
                if failures < job.spec.max_attempts as usize || !job.pending.contains(&id.task) {
                    return None;
                }
                if !job.spec.keep_going || job.spec.reducers > 0 {
                    return self.end(at, id.job, Stage::Failed(error));
                }
                let job = self.jobs.get_mut(&id.job)?;
                job.set_done(id.task, true);
                job.given_up += 1;
                if job.replace_product(id.task, None).is_some() {
                    job.prune();
                    self.recount(id.job);
                }
                self.settle(at, id.job)
            }
        }
    }

    /// Stops the other attempt at a task that has just been done. One that lost with a head start was slow.
    fn cancel_rival(&mut self, at: Time, winner: AttemptId) -> Option<()> {
        let job = self.jobs.get_mut(&winner.job)?;
        let (number, node) = job.tasks.get(&winner.task)?.running().next()?;
        job.laggards.extend((number < winner.number).then_some(node));
        self.interrupt(at, AttemptId { number, ..winner }, AttemptState::Cancelled)
    }

    fn complete(&mut self, at: Time, id: AttemptId, node: NodeId, product: Product) -> Option<()> {
        let host = self.host(node);
        let (job, phase, blob) = (self.jobs.get_mut(&id.job)?, id.task.0, product.blob);
        let files = product.files;
        if job.role(phase) == Role::Work {
            let made = job.shuffle.entry(host).or_default();
            *made = made.saturating_add(product.size);
        }
        job.set_done(id.task, true);
        let old = job.replace_product(id.task, Some(product));
        let task = job.tasks.get(&id.task)?;
        let (made, failures): (Vec<_>, BTreeSet<_>) =
            (job.blobs_of(id.task, task).collect(), task.failures().collect());
        made.iter().for_each(|&blob| _ = job.copies.entry(blob).or_default().insert(host));
        failures.into_iter().filter(|&other| other != node).for_each(|other| *job.blame.entry(other).or_default() += 1);
        *job.blame.entry(node).or_default() -= 1;
        if job.counters.len() > mr_job::limits::COUNTERS {
            let error = format!("more than {} counters: emit such counts as pairs", mr_job::limits::COUNTERS);
            return self.end(at, id.job, Stage::Failed(error));
        }
        let allowed = job.spec.bad_records;
        if allowed > 0 && job.counters.get(BAD_RECORDS).is_some_and(|&skipped| skipped.unsigned_abs() > allowed) {
            let error = format!(
                "more than {allowed} records are bad; `mr-node logs` lists them, and --skip-bad-records allows more"
            );
            return self.end(at, id.job, Stage::Failed(error));
        }
        if let Some(old) = old.filter(|old| (old.blob, old.files) != (blob, files)) {
            job.prune();
            if phase != job.last_phase() && old.blob != blob {
                // The map is not deterministic, and any reduce, done or running, may have read the old output.
                self.cancel_attempts(at, id.job, |phase| phase == Phase::Reduce);
                self.jobs.get_mut(&id.job)?.restart(Phase::Reduce);
            }
            self.recount(id.job);
        }
        made.into_iter().for_each(|(role, blob)| self.recount_blob(id.job, role, blob));
        self.drop_needless_maps(at, id.job);
        self.settle(at, id.job)
    }

    /// Once every reduce is done, a map that is being done again could only undo them.
    fn drop_needless_maps(&mut self, at: Time, id: JobId) -> Option<()> {
        let maps = self.jobs.get(&id).filter(|job| job.is_computed())?.tally(Phase::Map);
        if maps.done < maps.total {
            self.cancel_attempts(at, id, |_| true);
            let job = self.jobs.get_mut(&id)?;
            (0..maps.total).for_each(|index| job.set_done(TaskId(Phase::Map, index), true));
        }
        Some(())
    }

    pub(super) fn redo(&mut self, last: AttemptId) -> Option<()> {
        let job = self.unfinished(last.job)?;
        job.tasks.get(&last.task).filter(|task| task.attempts.len() == last.number as usize)?;
        let needed =
            last.task.0 == job.last_phase() || last.task.0 == Phase::Map && (job.is_shell() || !job.is_computed());
        needed.then(|| job.set_done(last.task, false))
    }
}
