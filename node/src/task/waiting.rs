//! Says what a job is waiting for.

use mr_job::protocol::Hash;

use super::{Job, JobId, Program, Role, Stage, State};

/// Why an unfinished job has no task running, or cannot start one that is due.
pub fn waiting(state: &State, id: JobId, job: &Job) -> Option<String> {
    if job.stage != Stage::Unfinished {
        return None;
    }
    if job.is_computed() && job.spec.durable {
        return state.short_of(id, Role::Result).find_map(|blob| state.awaited_copy(job, Role::Result, blob));
    }
    let no_input = state.short_of(id, Role::Input).find(|&blob| !state.is_within_reach(job, Role::Input, blob));
    let is_running = state.living().any(|(_, node)| node.queue.iter().any(|attempt| attempt.job == id));
    let is_due = job.pending.range(job.phase().tasks()).next().is_some();
    Some(if job.needs_client() && !state.has_client(job) {
        "the command that started it, which has gone; it is cancelled if that is not back within a minute".to_owned()
    } else if job.is_computed() {
        "its `run` command to fetch the result".to_owned()
    } else if let Some(blob) = no_input.filter(|_| is_due) {
        format!("input that is only on {}, which is out of reach", state.holder_names(job, Role::Input, blob))
    } else if is_running {
        return None;
    } else if !is_due {
        "the rest of its input".to_owned()
    } else if state.living().any(|(_, node)| node.info.can_run(&job.spec.program)) {
        "a free slot".to_owned()
    } else if job.is_shell() {
        "a node that has slots and was not started with --no-exec".to_owned()
    } else if let Program::Executable { platform, .. } = &job.spec.program {
        format!("a node on {platform} that has slots and was not started with --no-exec")
    } else {
        "a node with slots; start one without --slots 0".to_owned()
    })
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
