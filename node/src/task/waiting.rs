//! Says what a job is waiting for.

use std::time::Duration;

use mr_job::protocol::Hash;

use super::{AttemptId, Job, JobId, Program, Role, Stage, State};
use crate::raft::Time;

/// How long an attempt runs before it is worth a word.
const QUIET: Duration = Duration::from_secs(30);

/// Why an unfinished job has no task running, or cannot start one that is due.
pub fn waiting(state: &State, id: JobId, job: &Job) -> Option<String> {
    if job.stage != Stage::Unfinished {
        return None;
    }
    if job.is_computed() && job.spec.durable {
        return state.short_of(id, Role::Result).find_map(|blob| state.awaited_copy(job, Role::Result, blob));
    }
    let no_input = state.lost_input(id, job).pop_first();
    let is_running = state.queued(id).next().is_some();
    let is_due = job.pending.range(job.phase().tasks()).next().is_some();
    Some(if job.needs_client() && !state.has_client(job) {
        "the command that started it, which has gone; it is cancelled if that is not back within a minute".to_owned()
    } else if job.is_computed() {
        "its `run` command to fetch the result".to_owned()
    } else if let Some(blob) = no_input.filter(|_| is_due) {
        match job.spec.durable {
            true => {
                format!("input that is only on {}, which is out of reach", state.holder_names(job, Role::Input, blob))
            }
            false => "its `run` command to send lost input again".to_owned(),
        }
    } else if is_running {
        return None;
    } else if !is_due {
        "the rest of its input".to_owned()
    } else if state.workers().any(|(_, node)| node.info.can_run(&job.spec)) {
        "a free slot".to_owned()
    } else if job.spec.browsers.is_some() {
        "a browser to open the volunteers' link, which `mr-node dashboard` prints".to_owned()
    } else if job.is_shell() {
        "a node that has slots and was not started with --no-exec".to_owned()
    } else if let Program::Executable { platform, .. } = &job.spec.program {
        format!("a node on {platform} that has slots and was not started with --no-exec")
    } else {
        "a node with slots; start one without --slots 0".to_owned()
    })
}

/// Points out the attempt that has run longest, if that is far longer than its finished siblings or the user expects.
pub fn quiet(state: &State, id: JobId, job: &Job, now: Time) -> Option<String> {
    let (AttemptId { task, .. }, attempt) = state.queued(id).min_by_key(|(_, attempt)| attempt.start)?;
    let (age, tally) = (now.since(attempt.start), job.tally(task.0));
    let time = humantime::format_duration(Duration::from_secs(age.as_secs()));
    (age >= QUIET && (tally.pace.is_none() || tally.is_slow(age)))
        .then(|| format!("{task} has run on {} for {time}; --task-timeout would end it", state.name(attempt.node)))
}

impl State {
    pub fn holder_names(&self, job: &Job, role: Role, blob: Hash) -> String {
        job.holders(role, blob).map(|node| self.name(node)).collect::<Vec<_>>().join(" and ")
    }

    /// What a blob that is short of copies is waiting for.
    pub fn awaited_copy(&self, job: &Job, role: Role, blob: Hash) -> Option<String> {
        let what = if role == Role::Input { "input" } else { "result" };
        Some(format!("{} to store a second copy of its {what}", self.name(self.next_holder(job, role, blob)?)))
    }
}
