//! A job's attempts over time, in a size that does not grow with its tasks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::api::{AttemptView, JobView};
use crate::raft::Time;
use crate::task::{Attempt, AttemptState, Event, Job, JobId, State};

/// The most attempts that are told one by one, and buckets that all are counted in.
const ATTEMPTS: usize = 1000;
const BUCKETS: u64 = 120;

#[derive(Serialize)]
pub(super) struct Timeline {
    now: Time,
    /// With the attempts that did not simply finish, and then the slowest.
    job: JobView,
    attempts: usize,
    /// Milliseconds in a bucket.
    step: u64,
    lanes: Vec<Lane>,
    events: Vec<Event>,
}

#[derive(Serialize)]
struct Lane {
    node: String,
    /// Tasks that it finished in each bucket.
    finished: Vec<u32>,
}

impl Timeline {
    pub fn new(state: &State, id: JobId, job: &Job) -> Self {
        let (now, millis) = (Time::now(), |time: Time| time.since(job.opened).as_millis() as u64);
        let span = millis(job.ended.unwrap_or(now));
        // Buckets keep their bounds from one look to the next.
        let step = (span / BUCKETS + 1).next_power_of_two();
        let (mut all, mut lanes) = (Vec::from_iter(job.attempts()), BTreeMap::new());
        for (_, _, attempt) in &all {
            let lane = lanes.entry(attempt.node).or_insert_with(|| vec![0; (span / step + 1) as usize]);
            if let (AttemptState::Done, Some(end)) = (&attempt.state, attempt.end) {
                lane[(millis(end).min(span) / step) as usize] += 1;
            }
        }
        let attempts = all.len();
        if attempts > ATTEMPTS {
            let dullness = |Attempt { state, start, end, .. }: &Attempt| {
                (
                    *state == AttemptState::Done,
                    *state == AttemptState::Cancelled,
                    Reverse(end.unwrap_or(now).since(*start)),
                )
            };
            all.select_nth_unstable_by_key(ATTEMPTS, |(task, _, attempt)| (dullness(attempt), *task));
            all.truncate(ATTEMPTS);
        }
        all.sort_by_key(|(task, _, attempt)| (attempt.start, *task));
        let views = all.into_iter().map(|(task, _, attempt)| AttemptView::new(state, task, attempt)).collect();
        let mut lanes: Vec<_> =
            lanes.into_iter().map(|(node, finished)| Lane { node: state.name(node), finished }).collect();
        lanes.sort_by(|a, b| a.node.cmp(&b.node));
        let events = state.events.iter().filter(|event| (job.opened..=job.ended.unwrap_or(now)).contains(&event.at));
        let job = JobView { attempts: Some(views), ..JobView::new(state, id, job) };
        Self { now, job, attempts, step, lanes, events: events.cloned().collect() }
    }
}
