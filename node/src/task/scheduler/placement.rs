//! Gives pending tasks to slots: the job with the fewest first, on the node with the most room.
//!
//! Each node first serves the jobs whose input came from it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::hauling::{Hauling, pace};
use super::offer::{Offer, candidates};
use crate::input::Split;
use crate::raft::Time;
use crate::task::{AttemptId, Command, Job, JobId, Phase, Role, State, TaskId};

/// Microseconds of work that each slot has queued, which hides the time that a commit takes.
const LEAD: u64 = 19_000;
/// Commits are further apart in a large cluster.
const LEAD_PER_NODE: u64 = 6_000;
/// Microseconds under which a task is short enough for another job to wait for two.
const SHORT: u64 = 2_000_000;
/// The most attempts that a slot is given at once.
const DEEPEST: u64 = 128;
/// How many of a job's next tasks are searched for one whose input is on a given node.
const WINDOW: usize = 64;

struct Demand<'a> {
    id: JobId,
    job: &'a Job,
    running: usize,
    /// Microseconds that each of its next tasks takes.
    pace: u64,
    window: VecDeque<TaskId>,
    later: Box<dyn Iterator<Item = TaskId> + 'a>,
}

#[derive(PartialEq)]
enum Round {
    Home,
    Anywhere,
}

enum Placed {
    /// On the offer at this index.
    Yes(AttemptId, usize),
    /// A slot could take it, if one were free.
    NoRoom,
    Nothing,
}

pub(super) fn plan(state: &State, now: Time, offers: &mut [Offer], hauling: &mut Hauling) -> Vec<Command> {
    hauling.forget_ended(state);
    let mut running = BTreeMap::<JobId, usize>::new();
    state.workers().flat_map(|(_, node)| &node.queue).for_each(|attempt| *running.entry(attempt.job).or_default() += 1);
    let demand = |(id, job)| Demand::new(state, id, job, running.get(&id).copied().unwrap_or(0), now);
    let mut demands: Vec<_> = state.active_jobs().map(demand).collect();

    let (mut commands, mut deepest) = (Vec::new(), DEEPEST);
    for round in [Round::Home, Round::Anywhere] {
        let mut asking: Vec<_> = demands.iter_mut().collect();
        while let Some(next) = (0..asking.len()).min_by_key(|&at| (asking[at].running, asking[at].job.opened)) {
            // A job with nothing running gets the next free slot, wherever that is.
            let at_home = round == Round::Home && asking[next].running > 0;
            match asking[next].place(offers, deepest, at_home, hauling, now) {
                Placed::Yes(attempt, at) => {
                    commands.push(Command::Assign { attempt, node: offers[at].id, session: offers[at].node.session })
                }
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
    fn new(state: &'a State, id: JobId, job: &'a Job, running: usize, now: Time) -> Self {
        let pending = job.pending.range(job.phase().tasks()).copied();
        let ready = move |&task: &TaskId| job.inputs(task).all(|blob| state.is_within_reach(job, Role::Input, blob));
        let pace = pace(state, id, job, job.phase(), now);
        Self { id, job, running, pace, window: VecDeque::new(), later: Box::new(pending.filter(ready)) }
    }

    fn is_fresh(&self, task: TaskId) -> bool {
        self.job.tasks[&task].attempts.is_empty()
    }

    fn pending(&self) -> u64 {
        let tally = self.job.tally(self.job.phase());
        u64::from(tally.total - tally.done).saturating_sub(self.running as u64)
    }

    /// About how long its last pending task would wait, if only these offers took any, in microseconds.
    fn wait(&self, nearest: impl Iterator<Item = u32>) -> u64 {
        // With nothing running here, the slots are held by other jobs for who knows how long.
        if self.running == 0 {
            u64::MAX
        } else {
            self.pending().div_ceil(nearest.map(u64::from).sum::<u64>().max(1)).saturating_mul(self.pace)
        }
    }

    fn place(&mut self, offers: &mut [Offer], deepest: u64, at_home: bool, hauling: &mut Hauling, now: Time) -> Placed {
        let job = self.job;
        let lead = LEAD + LEAD_PER_NODE * offers.len().saturating_sub(5) as u64;
        // Among many tasks, a short one is followed at once by the next.
        let has_many = || {
            u64::from(job.tally(job.phase()).total)
                > 8 * offers.iter().map(|offer| u64::from(offer.node.info.slots)).sum::<u64>()
        };
        let ahead = |pace: u64| (lead / pace.max(1)).max((pace < SHORT && has_many()).into());
        let depth = (1 + job.tally(job.phase()).pace.map_or(0, ahead)).min(deepest);
        let is_home = |offer: &Offer| job.origin == Some(offer.node.info.process);
        self.window.extend(self.later.by_ref().take(WINDOW - self.window.len()));
        let mut outcome = Placed::Nothing;
        for (position, &task) in self.window.iter().enumerate() {
            let candidates = candidates(offers, self.id, job, task);
            let Some(least) = candidates.iter().map(|&at| hauling.cost(self.id, job, task, &offers[at])).min() else {
                continue;
            };
            outcome = Placed::NoRoom;
            let extra = |task, offer: &Offer| hauling.cost(self.id, job, task, offer).saturating_sub(least);
            let nearest = candidates.iter().map(|&at| &offers[at]).filter(|offer| extra(task, offer) == 0);
            let affordable =
                self.wait(nearest.map(|offer| offer.node.info.slots)).saturating_sub(hauling.backlog(self.id, now));
            // A node may as well take a later task whose input need not move.
            let choice = |offer: &Offer| {
                let is_near = |&other: &TaskId| self.is_fresh(other) && hauling.cost(self.id, job, other, offer) == 0;
                let may_swap = self.is_fresh(task) && task.0 == Phase::Map;
                may_swap.then(|| self.window.iter().position(is_near)).flatten().unwrap_or(position)
            };
            // A task that was taken out of a queue must not go back into one.
            let depth = if self.is_fresh(task) && job.spec.tasks_per_node.is_none() { depth } else { 1 };
            let roomy =
                candidates.into_iter().filter(|&at| offers[at].has_room(depth) && (!at_home || is_home(&offers[at])));
            let priced = roomy
                .map(|at| (at, choice(&offers[at])))
                .map(|(at, choice)| (at, choice, extra(self.window[choice], &offers[at])));
            let best = priced.filter(|&(.., cost)| cost <= if at_home { 0 } else { affordable }).min_by_key(
                |&(at, _, cost)| {
                    let (offer, is_ideal) = (&offers[at], offers[at].has_room(1) && cost == 0);
                    (
                        job.laggards.contains(&offer.id),
                        Reverse((is_ideal && is_home(offer), is_ideal)),
                        offer.load(),
                        cost,
                        !is_home(offer),
                    )
                },
            );
            let Some((at, choice, cost)) = best else {
                // A task that never ran may go anywhere, so no later one will find room either.
                if self.is_fresh(task) { break } else { continue }
            };
            let (offer, task) = (&mut offers[at], self.window.remove(choice).expect("the choice is in the window"));
            hauling.add(self.id, job.split(task).and_then(Split::blob), offer.host, now, cost);
            offer.jobs.push(self.id);
            self.running += 1;
            let attempt = AttemptId { job: self.id, task, number: job.tasks[&task].attempts.len() as u32 + 1 };
            return Placed::Yes(attempt, at);
        }
        outcome
    }
}
