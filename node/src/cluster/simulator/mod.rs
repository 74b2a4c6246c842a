//! A seeded simulator for the real state, scheduler, keeper and membership logic.
//!
//! It breaks things at random while jobs run, checks the promises at every step, then heals everything
//! and demands one cluster in which every job ends. `MR_SEEDS=FROM..TO` chooses the seeds.

mod clients;
mod log;
mod machine;
mod promises;
mod work;

use std::collections::BTreeMap;

use mr_job::protocol::Hash;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::p2p::NodeId;
use crate::raft::{ClusterId, Time};
use crate::task::{AttemptId, Command, Intent, JobId, Nonce, Outcome, Phase, Role, TaskId};
use machine::{Machine, Source};
use promises::Promise;

/// Milliseconds in a step.
const STEP: u64 = 250;
const TROUBLED_STEPS: usize = 160;
/// Long enough to give up on a client that vanished, several times over.
const HEALING_STEPS: usize = 1000;

/// A proposal on its way to whoever leads a cluster when it arrives.
#[derive(Clone)]
struct Message {
    from: usize,
    cluster: ClusterId,
    arrives: Time,
    proposal: machine::Proposal,
}

/// How often the rarer things happened, since a run in which they never do shows nothing about them.
#[derive(Debug, Default)]
struct Tally {
    done: usize,
    delivered: usize,
    resent: usize,
    backups: usize,
}

struct World {
    rng: SmallRng,
    now: Time,
    machines: Vec<Machine>,
    messages: Vec<Message>,
    /// The records in each blob, by segment.
    contents: BTreeMap<Hash, Vec<Vec<u32>>>,
    promises: BTreeMap<JobId, Promise>,
    runs: BTreeMap<JobId, clients::Run>,
    tally: Tally,
    troubled: bool,
    /// The promises cover the loss of one machine, so a run has one such loss, or else machines that leave.
    may_leave: bool,
    wiped: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let machines = (0..rng.random_range(2..=6)).map(|_| Machine::new(&mut rng)).collect();
        let (messages, contents, promises, runs, tally) = Default::default();
        let may_leave = rng.random();
        Self {
            rng,
            now: Time(0),
            machines,
            messages,
            contents,
            promises,
            runs,
            tally,
            troubled: true,
            may_leave,
            wiped: false,
        }
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Whether something that a healthy network does at once happens in this step.
    fn goes_through(&mut self) -> bool {
        !self.troubled || self.chance(0.85)
    }

    fn is_awake(&self, at: usize) -> bool {
        let machine = &self.machines[at];
        machine.process.is_some() && machine.asleep_until <= self.now
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.is_awake(from) && self.is_awake(to) && self.machines[from].side == self.machines[to].side
    }

    fn step(&mut self) {
        self.now.0 += STEP;
        if self.troubled {
            self.make_trouble();
        }
        for at in 0..self.machines.len() {
            if self.is_awake(at) {
                self.run_raft(at);
                self.run_node(at);
            }
        }
        self.serve_runs();
        let now = self.now;
        for message in self.messages.extract_if(.., |message| message.arrives <= now).collect::<Vec<_>>() {
            self.deliver(message);
        }
        self.check_blobs();
    }

    fn make_trouble(&mut self) {
        let (at, now) = (self.rng.random_range(0..self.machines.len()), self.now);
        let job = JobId(self.rng.random::<u64>().checked_rem(self.promises.len() as u64).unwrap_or(u64::MAX));
        let (roll, is_awake) = (self.rng.random_range(0..200), self.is_awake(at));
        let machine = &mut self.machines[at];
        match (roll, &mut machine.process) {
            (0..40, None) => machine.start(&mut self.rng),
            (40..45, Some(_)) => machine.crash(&mut self.rng),
            (45..48, _) => machine.asleep_until = Time(now.0 + self.rng.random_range(500..15_000)),
            (48..51, _) => self.machines.iter_mut().for_each(|machine| machine.side = self.rng.random_range(0..3)),
            (51..57, _) => self.machines.iter_mut().for_each(|machine| machine.side = 0),
            (57, _) => self.machines.iter_mut().for_each(|machine| machine.crash(&mut self.rng)),
            (58..60, _) if !self.may_leave && !self.wiped => {
                (*machine, self.wiped) = (Machine::new(&mut self.rng), true)
            }
            (60..63, Some(process)) if self.may_leave => process.intend(Intent::Leave, now),
            (63..66, Some(process)) => process.intend(Intent::Stop, now),
            (66..74, Some(_)) if is_awake => self.recover(at),
            (74..76, Some(process)) => {
                process.propose(Source::User, vec![Command::Cancel { job, reason: "user".into() }])
            }
            (76, Some(process)) => process.propose(Source::User, vec![Command::Remove { job }]),
            (98..104, Some(process)) => process.propose(Source::User, nonsense(&mut self.rng, job, machine.id)),
            // Long enough for every timeout to fire, with things as they stand.
            (95..98, _) => self.now.0 += 61_000,
            (77..95, Some(_)) if is_awake => self.submit(at),
            _ => {}
        }
    }

    fn heal(&mut self) {
        self.troubled = false;
        for machine in &mut self.machines {
            (machine.side, machine.asleep_until) = (0, Time(0));
        }
        for _ in 0..HEALING_STEPS {
            for machine in self.machines.iter_mut().filter(|machine| machine.process.is_none()) {
                machine.start(&mut self.rng);
            }
            self.step();
            if self.unrest().is_none() {
                return self.check_outcomes();
            }
        }
        panic!("it never comes to rest: {}", self.unrest().unwrap());
    }
}

/// Commands that fit nothing. A panic in one would hit every replica on every replay.
fn nonsense(rng: &mut SmallRng, job: JobId, node: NodeId) -> Vec<Command> {
    let (session, blob, role) = (Nonce(rng.random()), Hash(rng.random()), Role::Result);
    let mut edge = || [0, 1, 2, u32::MAX][rng.random_range(0..4)];
    let attempt = AttemptId {
        job,
        task: TaskId([Phase::Sample, Phase::Map, Phase::Reduce][edge() as usize % 3], edge()),
        number: edge(),
    };
    vec![
        Command::Assign { attempt, node, session },
        Command::BackUp { attempt, node, session },
        Command::Finish { attempt, session, outcome: Outcome::Done(Default::default(), u64::MAX), log: None },
        Command::Revoke { attempt },
        Command::Redo { attempt },
        Command::Lose { node, session },
        Command::Add { job, first: u32::MAX, splits: Vec::new(), last: true },
        Command::Hold { job, role, blob, node },
        Command::Drop { job, role, blob, node },
    ]
}

#[test]
fn the_promises_hold_through_any_trouble() {
    let seeds = std::env::var("MR_SEEDS").unwrap_or("0..1000".into());
    let (from, to) = seeds.split_once("..").expect("MR_SEEDS is FROM..TO");
    let (mut all, seeds) = (Tally::default(), from.parse::<u64>().unwrap()..to.parse().unwrap());
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..TROUBLED_STEPS).for_each(|_| world.step());
            world.heal();
            Tally {
                done: world.promises.values().filter(|promise| promise.accepted && promise.done).count(),
                ..world.tally
            }
        });
        let one = run.unwrap_or_else(|_| panic!("repeat it with MR_SEEDS={seed}..{}", seed + 1));
        (all.done, all.delivered) = (all.done + one.done, all.delivered + one.delivered);
        (all.resent, all.backups) = (all.resent + one.resent, all.backups + one.backups);
    }
    println!("{all:?}");
    let (count, rarest) = (seeds.count(), all.delivered.min(all.resent).min(all.backups));
    assert!(all.done >= count / 2 && rarest >= count / 20, "too little happened for this to show anything");
}
