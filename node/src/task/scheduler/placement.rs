//! Gives pending tasks to slots: the job with the fewest first, on the node with the most room.
//!
//! A core maps faster than a LAN moves data, so each node first serves the jobs whose input came from it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::offer::{Offer, candidates};
use crate::task::{AttemptId, Command, Job, JobId, Role, State, TaskId};

/// Microseconds of work that each slot has queued, which hides the time that a commit takes.
const LEAD: u64 = 15_000;
/// The most attempts that a slot is given at once.
const DEEPEST: u64 = 64;
/// How many of a job's next tasks are searched for one whose input is on a given node.
const WINDOW: usize = 64;

struct Demand<'a> {
    id: JobId,
    job: &'a Job,
    running: usize,
    window: VecDeque<TaskId>,
    later: Box<dyn Iterator<Item = TaskId> + 'a>,
}

#[derive(PartialEq)]
enum Round {
    Home,
    Anywhere,
}

enum Placed {
    Yes(Command),
    /// A slot could take it, if one were free.
    NoRoom,
    Nothing,
}

pub(super) fn plan(state: &State, offers: &mut [Offer]) -> Vec<Command> {
    let mut running = BTreeMap::<JobId, usize>::new();
    state.workers().flat_map(|(_, node)| &node.queue).for_each(|attempt| *running.entry(attempt.job).or_default() += 1);
    let demand = |(id, job)| Demand::new(state, id, job, running.get(&id).copied().unwrap_or(0));
    let mut demands: Vec<_> = state.active_jobs().map(demand).collect();

    let (mut commands, mut deepest) = (Vec::new(), DEEPEST);
    for round in [Round::Home, Round::Anywhere] {
        let mut asking: Vec<_> = demands.iter_mut().collect();
        while let Some(next) = (0..asking.len()).min_by_key(|&at| (asking[at].running, asking[at].job.opened)) {
            // A job with nothing running gets the next free slot, wherever that is.
            let at_home = round == Round::Home && asking[next].running > 0;
            match asking[next].place(offers, deepest, at_home) {
                Placed::Yes(command) => commands.push(command),
                outcome => {
                    // Others must not fill the queues that this one is waiting to see drain.
                    deepest = if matches!(outcome, Placed::NoRoom) && !at_home { 1 } else { deepest };
                    asking.swap_remove(next);
                }
            }
        }
    }

    commands
}

impl<'a> Demand<'a> {
    fn new(state: &'a State, id: JobId, job: &'a Job, running: usize) -> Self {
        let pending = job.pending.range(job.phase().tasks()).copied();
        let ready = move |&task: &TaskId| job.inputs(task).all(|blob| state.is_within_reach(job, Role::Input, blob));
        Self { id, job, running, window: VecDeque::new(), later: Box::new(pending.filter(ready)) }
    }

    fn place(&mut self, offers: &mut [Offer], deepest: u64, at_home: bool) -> Placed {
        let job = self.job;
        let depth = job.tally(job.phase()).pace.map_or(1, |pace| 1 + LEAD / pace.max(1)).min(deepest);
        let holds = |offer: &Offer, task| {
            let chunk = job.split(task).and_then(|split| split.blob());
            chunk.is_some_and(|chunk| job.holders(Role::Input, chunk).any(|holder| holder == offer.host))
        };
        self.window.extend(self.later.by_ref().take(WINDOW - self.window.len()));

        let mut outcome = Placed::Nothing;
        for (position, &task) in self.window.iter().enumerate() {
            let candidates = candidates(offers, self.id, job, task);
            outcome = if candidates.is_empty() { outcome } else { Placed::NoRoom };
            let is_home = |offer: &Offer| job.origin == Some(offer.node.info.process);
            let is_fresh = |task: TaskId| job.tasks[&task].attempts.is_empty();
            // A task that was taken out of a queue must not go back into one.
            let depth = if is_fresh(task) && job.spec.tasks_per_node.is_none() { depth } else { 1 };
            let fits = |offer: &Offer| offer.has_room(depth) && (!at_home || is_home(offer) && holds(offer, task));
            let best = candidates.into_iter().filter(|&at| fits(&offers[at])).min_by_key(|&at| {
                let (offer, holds) = (&offers[at], holds(&offers[at], task));
                let is_idle_holder = offer.has_room(1) && holds;
                (
                    job.laggards.contains(&offer.id),
                    Reverse((is_idle_holder && is_home(offer), is_idle_holder)),
                    offer.load(),
                    !is_home(offer),
                )
            });

            let Some(offer) = best.map(|at| &mut offers[at]) else {
                // A task that never ran may go anywhere, so no later one will find room either.
                if is_fresh(task) { break } else { continue }
            };
            // The node is chosen. It may as well take a task whose input need not move.
            let local = || self.window.iter().position(|&other| is_fresh(other) && holds(offer, other));
            let position = if is_fresh(task) { local().unwrap_or(position) } else { position };
            let task = self.window.remove(position).expect("the position is in the window");
            offer.jobs.push(self.id);
            self.running += 1;
            let attempt = AttemptId { job: self.id, task, number: job.tasks[&task].attempts.len() as u32 + 1 };
            return Placed::Yes(Command::Assign { attempt, node: offer.id, session: offer.node.session });
        }
        outcome
    }
}
