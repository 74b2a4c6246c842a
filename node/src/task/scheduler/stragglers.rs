//! Puts slots that have nothing to do to work on what is stuck or slow elsewhere.

use std::time::Duration;

use super::offer::{Offer, candidates};
use crate::raft::Time;
use crate::task::{AttemptId, AttemptState, Command, Job, State};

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
    let (age, on_laggard) = (now.since(attempt.start), job.laggards.contains(&attempt.node));
    let is_due = if is_queued { age >= STALLED } else { may_back_up(job, id) && is_late(job, id, age, on_laggard) };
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
fn may_back_up(job: &Job, id: AttemptId) -> bool {
    let task = &job.tasks[&id.task];
    let has_failed =
        task.attempts[id.number as usize..].iter().any(|later| matches!(later.state, AttemptState::Failed(_)));
    job.spec.backups && job.phase() == id.task.0 && task.running().count() == 1 && !has_failed
}

fn is_late(job: &Job, id: AttemptId, age: Duration, on_laggard: bool) -> bool {
    if on_laggard { age >= Duration::from_secs(1) } else { age >= BACKUP && job.tally(id.task.0).is_slow(age) }
}
