//! What clients are told about jobs and nodes. `--json` prints these as they are.

use std::collections::BTreeSet;

use mr_job::protocol::{Counters, Hash};
use serde::{Deserialize, Serialize};

use crate::raft::Time;
use crate::task::{Attempt, AttemptState, Job, JobId, Phase, Stage, State, TaskId, quiet, waiting};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobView {
    pub id: String,
    pub name: String,
    pub state: JobState,
    pub start: Time,
    pub end: Option<Time>,
    pub maps: Count,
    pub reduces: Count,
    /// In bytes.
    pub input: Count<u64>,
    pub counters: Counters,
    pub waiting: Option<String>,
    /// A task that has run unusually long.
    pub quiet: Option<String>,
    pub error: Option<String>,
    /// How many attempts printed something.
    pub logs: u32,
    /// The nodes whose failures succeeded elsewhere.
    pub sitting_out: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<AttemptView>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count<N = u32> {
    pub total: N,
    pub done: N,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptView {
    pub task: String,
    pub node: String,
    pub state: String,
    pub start: Time,
    pub end: Option<Time>,
    pub error: Option<String>,
}

/// What one attempt printed.
#[derive(Serialize, Deserialize)]
pub struct LogView {
    pub task: String,
    pub attempt: u32,
    pub node: String,
    /// `None` if its node is away, or has not kept it.
    pub text: Option<String>,
}

/// One step of watching a job.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub job: JobView,
    /// Once it can be fetched.
    pub result: Option<Manifest>,
    /// Input that the job's `run` command must send again.
    pub lost: BTreeSet<Hash>,
}

#[derive(Serialize, Deserialize)]
pub struct StatusView {
    pub cluster: Option<String>,
    pub node: String,
    pub leader: Option<String>,
    /// Goes up with each election.
    pub term: u64,
    /// How many blobs of submitted jobs are short of a copy.
    pub short: usize,
    pub nodes: Vec<NodeView>,
    pub strangers: Vec<StrangerView>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeView {
    pub name: String,
    pub id: String,
    pub alive: bool,
    /// Whether the node that answers has a connection to it.
    pub connected: bool,
    pub voter: bool,
    pub slots: u32,
    pub running: u32,
    pub platform: String,
}

/// A nearby node that this one cannot talk to.
#[derive(Serialize, Deserialize)]
pub struct StrangerView {
    pub address: String,
    pub reason: String,
    pub remedy: String,
}

impl JobState {
    pub fn of(job: &Job) -> Self {
        match &job.stage {
            Stage::Unfinished if job.pending.len() == job.tasks.len() => Self::Queued,
            Stage::Unfinished => Self::Running,
            Stage::Done if job.given_up > 0 => Self::Failed,
            Stage::Done => Self::Done,
            Stage::Failed(_) => Self::Failed,
            Stage::Cancelled(_) | Stage::Abandoned => Self::Cancelled,
        }
    }
}

impl JobView {
    pub fn new(state: &State, id: JobId, job: &Job) -> Self {
        let count = |phase| Count { total: job.tally(phase).total, done: job.tally(phase).done };
        let given_up = || format!("{} of its {} tasks failed", job.given_up, job.tally(Phase::Map).total);

        Self {
            id: id.to_string(),
            name: job.spec.name.clone(),
            state: JobState::of(job),
            start: job.opened,
            end: job.ended,
            maps: count(Phase::Map),
            reduces: count(Phase::Reduce),
            counters: job.counters.clone(),
            waiting: waiting(state, id, job),
            quiet: quiet(state, id, job, Time::now()),
            input: Count { total: job.spec.size, done: job.mapped },
            error: job.stage.cause().map(str::to_owned).or_else(|| (job.given_up > 0).then(given_up)),
            sitting_out: job.sitting_out().map(|node| state.name(node)).collect(),
            logs: job.logs,
            attempts: None,
        }
    }

    pub(super) fn with_attempts(state: &State, id: JobId, job: &Job) -> Self {
        let mut attempts: Vec<_> = job.attempts().map(|(task, _, one)| AttemptView::new(state, task, one)).collect();
        attempts.sort_by_key(|attempt| attempt.start);
        Self { attempts: Some(attempts), ..Self::new(state, id, job) }
    }
}

impl AttemptView {
    pub fn new(state: &State, task: TaskId, attempt: &Attempt) -> Self {
        let (name, error) = match &attempt.state {
            AttemptState::Running => ("running", None),
            AttemptState::Done => ("done", None),
            AttemptState::Failed(cause) => ("failed", Some(cause.clone())),
            AttemptState::Lost => ("lost", None),
            AttemptState::Cancelled => ("cancelled", None),
        };
        let (task, node) = (task.to_string(), state.name(attempt.node));
        Self { task, node, state: name.to_owned(), start: attempt.start, end: attempt.end, error }
    }
}

/// What a result is made of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// In order. An empty part has no blob.
    pub parts: Vec<Option<Hash>>,
    /// Archives of what tasks left in `MR_OUT`.
    pub files: Vec<(TaskId, Hash)>,
    /// Why each task that was given up failed.
    pub failures: Vec<String>,
}

impl Manifest {
    pub fn of(job: &Job) -> Self {
        let mut parts: Vec<_> = job.outputs(job.last_phase()).collect();
        // With no reduce there is a part for each map, and most may be empty.
        if job.spec.reducers == 0 {
            parts.retain(Option::is_some);
            parts.resize(parts.len().max(1), None);
        }
        let given_up = job.tasks.values().filter(|task| task.product.is_none());
        let failures = given_up.filter_map(|task| {
            task.attempts
                .iter()
                .rev()
                .find_map(|one| if let AttemptState::Failed(cause) = &one.state { Some(cause.clone()) } else { None })
        });
        let files = job.tasks.iter().filter_map(|(&id, task)| Some((id, task.files()?))).collect();
        Self { parts, files, failures: failures.filter(|_| job.given_up > 0).collect() }
    }
}

impl Progress {
    /// Whether no more will follow.
    pub fn is_final(&self) -> bool {
        self.result.is_some() || !self.lost.is_empty() || self.job.end.is_some()
    }
}
