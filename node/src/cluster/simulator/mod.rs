//! A seeded simulator for the real state, scheduler, keeper and membership logic.
//!
//! It breaks things at random while jobs run, checks the promises at every step, then heals everything
//! and demands one cluster in which every job ends. `MR_SEEDS=FROM..TO` chooses the seeds.

mod log;
mod machine;
mod promises;
mod work;

use std::collections::BTreeMap;

use mr_job::protocol::Hash;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::raft::{ClusterId, Time};
use crate::task::{Command, Intent, JobId};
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

struct World {
    rng: SmallRng,
    now: Time,
    machines: Vec<Machine>,
    messages: Vec<Message>,
    /// The records in each blob, by segment.
    contents: BTreeMap<Hash, Vec<Vec<u32>>>,
    promises: BTreeMap<JobId, Promise>,
    troubled: bool,
    /// The promises cover the loss of one machine, so a run has one such loss, or else machines that leave.
    may_leave: bool,
    wiped: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let machines = (0..rng.random_range(2..=6)).map(|_| Machine::new(&mut rng)).collect();
        let (messages, contents, promises) = Default::default();
        let may_leave = rng.random();
        Self { rng, now: Time(0), machines, messages, contents, promises, troubled: true, may_leave, wiped: false }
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

#[test]
fn the_promises_hold_through_any_trouble() {
    let seeds = std::env::var("MR_SEEDS").unwrap_or("0..1000".into());
    let (from, to) = seeds.split_once("..").expect("MR_SEEDS is FROM..TO");
    let (mut finished, seeds) = (0, from.parse::<u64>().unwrap()..to.parse().unwrap());
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..TROUBLED_STEPS).for_each(|_| world.step());
            world.heal();
            world.promises.values().filter(|promise| promise.accepted && promise.done).count()
        });
        finished += run.unwrap_or_else(|_| panic!("repeat it with MR_SEEDS={seed}..{}", seed + 1));
    }
    println!("{finished} accepted jobs were done");
    assert!(finished >= seeds.count() / 2, "too few jobs ran for this to show anything");
}
