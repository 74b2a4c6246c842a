//! Puts slots that have nothing to do to work on what is stuck or slow elsewhere.

use std::time::Duration;

use super::offer::{Offer, candidates};

use crate::raft::Time;
use crate::task::{Attempt, AttemptId, AttemptState, Command, Job, Phase, Role, State};

/// How long an attempt waits in a queue before an idle slot takes it over.
const STALLED: Duration = Duration::from_millis(250);
/// How long an attempt runs before it gets a backup, unless its node is known to be slow.
const BACKUP: Duration = Duration::from_secs(10);

pub(super) fn plan(state: &State, now: Time, offers: &mut [Offer]) -> Vec<Command> {
    let mut commands = Vec::new();
    for (_, node) in state.workers() {
        for (position, &attempt) in node.queue.iter().enumerate().rev() {
            if !offers.iter().any(|offer| offer.has_room(1)) {
                return commands;
            }
            let is_queued = position >= node.info.slots as usize;
            commands.extend(relieve(state, now, offers, attempt, is_queued));
        }
    }
    commands
}

fn relieve(state: &State, now: Time, offers: &mut [Offer], id: AttemptId, is_queued: bool) -> Option<Command> {
    let (job, attempt) = (state.jobs.get(&id.job)?, state.attempt(id)?);
    let age = now.since(attempt.start);
    let is_due = if is_queued {
        age >= STALLED
    } else {
        needs_backup(state, job, id, attempt, now) && has_input(state, job, id)
    };
    let idle = is_due.then(|| candidates(offers, id.job, job, id.task))?.into_iter();
    let idle = idle.filter(|&at| offers[at].has_room(1) && offers[at].id != attempt.node);
    let offer = &mut offers[idle.min_by_key(|&at| job.laggards.contains(&offers[at].id))?];
    if age < BACKUP && !is_queued && job.laggards.contains(&offer.id) {
        return None;
    }
    offer.jobs.push(id.job);
    let backup = AttemptId { number: job.tasks[&id.task].attempts.len() as u32 + 1, ..id };
    Some(match is_queued {
        true => Command::Revoke { attempt: id },
        false => Command::BackUp { attempt: backup, node: offer.id, session: offer.node.session },
    })
}

/// A task has one backup at a time, and none after one that failed.
pub(super) fn needs_backup(state: &State, job: &Job, id: AttemptId, attempt: &Attempt, now: Time) -> bool {
    let (task, tally, age) = (&job.tasks[&id.task], job.tally(id.task.0), now.since(attempt.start));
    // A tab may seem alive and yet do nothing, so its attempt needs no finished sibling to be late.
    let is_slow = tally.is_slow(age) || tally.pace.is_none() && state.host(attempt.node) != attempt.node;
    let is_late =
        if job.laggards.contains(&attempt.node) { age >= Duration::from_secs(1) } else { age >= BACKUP && is_slow };
    let has_failed =
        || task.attempts[id.number as usize..].iter().any(|later| matches!(later.state, AttemptState::Failed(_)));
    is_late && job.spec.backups && job.phase() == id.task.0 && task.running().count() == 1 && !has_failed()
}

/// The first attempt may have fetched what is now lost.
fn has_input(state: &State, job: &Job, id: AttemptId) -> bool {
    let has_segments = id.task.0 != Phase::Reduce || state.short_of(id.job, Role::Work).next().is_none();
    has_segments && job.inputs(id.task).all(|blob| state.is_within_reach(job, Role::Input, blob))
}
