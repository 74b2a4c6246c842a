//! What clients are told about jobs and nodes. `--json` prints these as they are.

use mr_job::protocol::{Counters, Hash};
use serde::{Deserialize, Serialize};

use crate::raft::Time;
use crate::task::{AttemptState, Job, JobId, Phase, Stage, State, waiting};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobView {
    pub id: String,
    pub name: String,
    pub state: JobState,
    pub start: Time,
    pub end: Option<Time>,
    pub maps: Count,
    pub reduces: Count,
    pub counters: Counters,
    pub waiting: Option<String>,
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
pub struct Count {
    pub total: u32,
    pub done: u32,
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

impl JobView {
    pub(super) fn new(state: &State, id: JobId, job: &Job) -> Self {
        let count = |phase| Count { total: job.tally(phase).total, done: job.tally(phase).done };
        let given_up = || format!("{} of its {} tasks failed", job.given_up, job.tally(Phase::Map).total);
        let job_state = match &job.stage {
            Stage::Unfinished if job.pending.len() == job.tasks.len() => JobState::Queued,
            Stage::Unfinished => JobState::Running,
            Stage::Done if job.given_up > 0 => JobState::Failed,
            Stage::Done => JobState::Done,
            Stage::Failed(_) => JobState::Failed,
            Stage::Cancelled(_) | Stage::Abandoned => JobState::Cancelled,
        };
        Self {
            id: id.to_string(),
            name: job.spec.name.clone(),
            state: job_state,
            start: job.opened,
            end: job.ended,
            maps: count(Phase::Map),
            reduces: count(Phase::Reduce),
            counters: job.counters.clone(),
            waiting: waiting(state, id, job),
            error: job.stage.cause().map(str::to_owned).or_else(|| (job.given_up > 0).then(given_up)),
            sitting_out: job.sitting_out().map(|node| state.name(node)).collect(),
            logs: job.logs,
            attempts: None,
        }
    }

    pub(super) fn with_attempts(state: &State, id: JobId, job: &Job) -> Self {
        let all = job.tasks.iter().flat_map(|(id, task)| task.attempts.iter().map(move |attempt| (id, attempt)));
        let view = all.map(|(task, attempt)| {
            let (name, error) = match &attempt.state {
                AttemptState::Running => ("running", None),
                AttemptState::Done => ("done", None),
                AttemptState::Failed(cause) => ("failed", Some(cause.clone())),
                AttemptState::Lost => ("lost", None),
                AttemptState::Cancelled => ("cancelled", None),
            };
            let (task, node) = (task.to_string(), state.name(attempt.node));
            AttemptView { task, node, state: name.to_owned(), start: attempt.start, end: attempt.end, error }
        });
        let mut attempts: Vec<_> = view.collect();
        attempts.sort_by_key(|attempt| attempt.start);
        Self { attempts: Some(attempts), ..Self::new(state, id, job) }
    }
}

/// What a result is made of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// In order. An empty part has no blob.
    pub parts: Vec<Option<Hash>>,
    /// Archives of what tasks left in `MR_OUT`.
    pub files: Vec<Hash>,
    /// Why each task that was given up failed.
    pub failures: Vec<String>,
}

impl Manifest {
    pub(super) fn of(job: &Job) -> Self {
        let mut parts: Vec<_> = job.outputs(job.last_phase()).collect();
        // With no reduce there is a part for each map, and most may be empty.
        if job.spec.reducers == 0 {
            parts.retain(Option::is_some);
            parts.resize(parts.len().max(1), None);
        }
        let last_states = job.tasks.values().filter_map(|task| Some(&task.attempts.last()?.state));
        let failures = last_states
            .filter_map(|state| if let AttemptState::Failed(cause) = state { Some(cause.clone()) } else { None });
        let files = job.tasks.values().filter_map(|task| task.files()).collect();
        Self { parts, files, failures: failures.filter(|_| job.given_up > 0).collect() }
    }
}

impl Progress {
    /// Whether no more will follow.
    pub fn is_final(&self) -> bool {
        self.result.is_some() || self.job.end.is_some()
    }
}
