//! Takes in jobs from a cluster that merges into this one.
//!
//! A merge takes whole jobs, never single tasks, because the two sides' outputs need not agree.

use super::{AttemptState, Job, Role, Stage, State};
use crate::raft::Time;
use crate::task::{JobId, Phase};

/// Which of two records of one job stands. Being removed beats them all.
fn precedence(stage: &Stage) -> u8 {
    match stage {
        // The side that gave up on it may just never have heard that it was accepted.
        Stage::Abandoned => 0,
        Stage::Unfinished => 1,
        Stage::Failed(_) => 2,
        Stage::Done => 3,
        Stage::Cancelled(_) => 4,
    }
}

impl State {
    pub(super) fn import(&mut self, at: Time, id: JobId, mut theirs: Job) -> Option<()> {
        if self.removed.contains_key(&id) || !theirs.is_consistent() {
            return None;
        }
        match self.jobs.get_mut(&id).filter(|ours| precedence(&ours.stage) >= precedence(&theirs.stage)) {
            Some(ours) if ours.stage == Stage::Unfinished => {
                // A job that was abandoned there has dropped its splits, and must not seal this one without them.
                ours.add(0, theirs.splits, theirs.sealed && theirs.stage == Stage::Unfinished);
                for (input, holders) in theirs.copies.into_iter().filter(|((role, _), _)| *role == Role::Input) {
                    ours.copies.entry(input).or_default().extend(holders);
                }
            }
            Some(ours) if theirs.stage == Stage::Done => {
                for (part, holders) in &mut ours.copies {
                    holders.extend(theirs.copies.remove(part).into_iter().flatten());
                }
            }
            Some(_) => {}
            None => {
                self.forget(at, id);
                if theirs.stage == Stage::Unfinished {
                    start_over(at, &mut theirs);
                    self.active.insert(id);
                }
                self.jobs.insert(id, theirs);
                self.archive(at, id);
            }
        }
        self.recount(id);
        self.settle(at, id)
    }
}

fn start_over(at: Time, job: &mut Job) {
    for (&id, task) in &mut job.tasks {
        for attempt in task.attempts.iter_mut().filter(|attempt| attempt.state == AttemptState::Running) {
            (attempt.state, attempt.end) = (AttemptState::Cancelled, Some(at));
            job.pending.insert(id);
        }
    }
    [Phase::Sample, Phase::Map, Phase::Reduce].into_iter().for_each(|phase| job.restart(phase));
    job.counters.clear();
    job.given_up = 0;
}
