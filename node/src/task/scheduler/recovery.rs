//! Has lost output computed again, once something is waiting for it.

use std::collections::BTreeSet;

use super::stragglers::needs_backup;
use crate::raft::Time;
use crate::task::{AttemptId, Command, Job, JobId, Phase, Role, State};

pub(super) fn plan(state: &State, now: Time) -> Vec<Command> {
    let mut commands = Vec::new();
    for (id, job) in state.active_jobs() {
        commands.extend(redo_lost(state, id, job, Role::Result));
        // A running reduce may have fetched its segments already. If not, it comes back as pending.
        let is_stuck = || {
            state
                .queued(id)
                .any(|(one, attempt)| one.task.0 == Phase::Reduce && needs_backup(state, job, one, attempt, now))
        };
        if job.pending.range(Phase::Reduce.tasks()).next().is_some() || is_stuck() {
            commands.extend(redo_lost(state, id, job, Role::Work));
        }
    }
    commands
}

fn redo_lost(state: &State, id: JobId, job: &Job, role: Role) -> Vec<Command> {
    let lost: BTreeSet<_> = state.short_of(id, role).filter(|&blob| !state.is_within_reach(job, role, blob)).collect();
    if lost.is_empty() {
        return Vec::new();
    }
    job.tasks
        .iter()
        .filter(|&(&id, task)| {
            task.done && job.blobs_of(id, task).any(|(its_role, blob)| its_role == role && lost.contains(&blob))
        })
        .map(|(&task, record)| Command::Redo {
            attempt: AttemptId { job: id, task, number: record.attempts.len() as u32 },
        })
        .collect()
}
