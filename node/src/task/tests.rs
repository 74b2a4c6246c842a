//! Scenarios for the state and the scheduler: an event, then its expected effects.

use std::collections::BTreeSet;

use mr_job::protocol::{Hash, Product};

use super::scheduler::Scheduler;
use super::state::Outcome;
use super::*;
use crate::input::Split;
use crate::raft::{Machine, Time};
use crate::wire;

const JOB: JobId = JobId(1);
const CHUNK: Hash = Hash([0xCC; 32]);
const SLOW: u64 = 1_000_000;

fn node(name: char) -> NodeId {
    NodeId([name as u8; 16])
}

#[derive(Default)]
struct World {
    state: State,
    scheduler: Scheduler,
    now: Time,
    connected: BTreeSet<NodeId>,
    applied: Vec<Command>,
}

impl World {
    /// One slot on each node, and a submitted job whose input they all hold.
    fn new(nodes: &str, maps: usize, reducers: u32) -> Self {
        let mut world = Self::default();
        nodes.chars().for_each(|name| world.enter(name));
        world.submit(JOB, maps, reducers, true);
        world
    }

    fn submit(&mut self, job: JobId, maps: usize, reducers: u32, durable: bool) {
        let spec = Spec { reducers, max_attempts: 3, durable, backups: true, ..Spec::default() };
        self.apply(Command::Open { job, spec: spec.into(), via: self.state.nodes[&node('a')].info.process });
        for node in self.connected.clone() {
            self.apply(Command::Hold { job, role: Role::Input, blob: CHUNK, node });
        }
        let splits = vec![Split::Chunk { blob: CHUNK, size: 0, pieces: Vec::new() }; maps];
        self.apply(Command::Add { job, first: 0, splits, last: true });
        self.tick(0);
    }

    /// Every command is applied twice, and the second time must change nothing.
    fn apply(&mut self, command: Command) {
        self.state.apply(self.now, command.clone());
        self.applied.push(command.clone());
        let once = wire::encode(&self.state);
        self.state.apply(self.now, command.clone());
        assert!(once == wire::encode(&self.state), "{command:?} is not safe to repeat");
    }

    /// Lets time pass, and the scheduler act until it is content.
    fn tick(&mut self, millis: u64) {
        self.now.0 += millis;
        loop {
            let commands = self.scheduler.plan(&self.state, self.now, &|node| self.connected.contains(&node));
            if commands.is_empty() {
                return;
            }
            commands.into_iter().for_each(|command| self.apply(command));
        }
    }

    fn enter(&mut self, name: char) {
        let info = NodeInfo { name: name.into(), slots: 1, process: Nonce::random(), ..NodeInfo::default() };
        self.connected.insert(node(name));
        self.apply(Command::Enter { node: node(name), session: Nonce::random(), info });
        self.tick(0);
    }

    fn lose(&mut self, name: char) {
        self.connected.remove(&node(name));
        self.tick(0);
        self.tick(2000);
    }

    /// The report that the node would send on the first attempt in its queue.
    fn report(&self, name: char, outcome: Outcome) -> Command {
        let node = &self.state.nodes[&node(name)];
        Command::Finish { attempt: node.queue[0], session: node.session, outcome, log: None }
    }

    fn end(&mut self, name: char, outcome: Outcome) {
        self.apply(self.report(name, outcome));
        self.tick(0);
    }

    fn finish(&mut self, name: char, output: u8) {
        self.end(name, done(output, SLOW));
    }

    /// Each node's queue, as in `a: map-0, b: map-1 map-2`.
    fn queues(&self) -> String {
        let queue = |node: &state::Node| node.queue.iter().map(|id| format!(" {}", id.task)).collect::<String>();
        let busy = self.state.nodes.values().filter(|node| !node.queue.is_empty());
        busy.map(|node| format!("{}:{}", node.info.name, queue(node))).collect::<Vec<_>>().join(", ")
    }

    fn job(&self) -> &Job {
        &self.state.jobs[&JOB]
    }
}

fn done(output: u8, micros: u64) -> Outcome {
    let counters = [("records".to_owned(), 1)].into();
    Outcome::Done(Product { blob: Some(Hash([output; 32])), counters, ..Product::default() }, micros)
}

#[test]
fn a_job_is_done_only_once_its_result_has_a_second_copy() {
    let mut world = World::new("ab", 2, 1);
    assert_eq!(world.queues(), "a: map-0, b: map-1");
    world.finish('a', 1);
    assert_eq!(world.queues(), "b: map-1");
    world.finish('b', 2);
    world.finish('a', 3);
    assert_eq!(waiting(&world.state, JOB, world.job()).unwrap(), "b to store a second copy of its result");
    world.apply(Command::Hold { job: JOB, role: Role::Result, blob: Hash([3; 32]), node: node('b') });
    assert_eq!(world.job().stage, Stage::Done);

    world.enter('c');
    world.lose('a');
    assert_eq!(world.state.next_holder(world.job(), Role::Result, Hash([3; 32])), Some(node('c')));
    assert_eq!(world.state.short.len(), 1, "the lost copy is to be replaced");
}

#[test]
fn a_new_leader_disturbs_nothing_and_a_brief_absence_costs_nothing() {
    let mut world = World::new("ab", 3, 1);
    world.finish('a', 1);
    world.scheduler = Scheduler::default();
    world.connected.remove(&node('b'));
    world.tick(0);
    world.tick(1000);
    world.connected.insert(node('b'));
    world.tick(1000);
    assert_eq!(world.queues(), "a: map-2, b: map-1");
}

#[test]
fn a_late_report_from_a_lost_node_is_ignored_and_counts_are_replaced() {
    let mut world = World::new("ab", 3, 1);
    world.finish('b', 1);
    let late = world.report('b', done(9, SLOW));
    world.lose('b');
    world.apply(late);
    assert_eq!(world.job().tally(Phase::Map).done, 0);
    [0, 1, 2, 3].into_iter().for_each(|output| world.finish('a', output));
    assert_eq!((&world.job().stage, world.job().counters["records"]), (&Stage::Done, 4));
}

#[test]
fn lost_map_output_waits_for_a_reduce_that_needs_it() {
    let mut world = World::new("ab", 2, 1);
    world.finish('a', 1);
    world.finish('b', 2);
    world.lose('b');
    assert_eq!((world.queues().as_str(), world.job().tally(Phase::Map).done), ("a: reduce-0", 2));
    world.end('a', Outcome::Starved);
    assert_eq!(world.queues(), "a: map-1");
}

#[test]
fn reduces_start_over_only_if_a_map_comes_out_differently() {
    for (again, reduces_done, stale_report_counts) in [(2, 1, true), (7, 0, false)] {
        let mut world = World::new("abc", 3, 4);
        [('a', 1), ('b', 2), ('c', 3), ('a', 4)].into_iter().for_each(|(name, output)| world.finish(name, output));
        world.lose('b');
        world.end('a', Outcome::Starved);
        assert_eq!(world.queues(), "a: map-1, c: reduce-2");
        let report = world.report('c', done(5, SLOW));
        world.finish('a', again);
        assert_eq!(world.job().tally(Phase::Reduce).done, reduces_done);
        world.apply(report);
        assert_eq!(world.job().tasks[&TaskId(Phase::Reduce, 2)].done, stale_report_counts);
    }
}

#[test]
fn a_failed_task_goes_elsewhere_until_its_attempts_are_spent() {
    let mut world = World::new("ab", 1, 0);
    for name in ['a', 'b', 'a'] {
        assert_eq!(world.queues(), format!("{name}: map-0"));
        world.end(name, Outcome::Failed("no".into()));
    }
    assert_eq!(world.job().stage, Stage::Failed("no (map-0 on a, attempt 3)".into()));
}

#[test]
fn losing_a_node_costs_no_attempt_until_the_task_looks_like_the_cause() {
    let mut world = World::new("a", 1, 0);
    (1..crate::limits::LOSSES).for_each(|_| world.enter('a'));
    assert_eq!(world.queues(), "a: map-0");
    world.enter('a');
    assert!(matches!(&world.job().stage, Stage::Failed(cause) if cause.contains("lost its node")));
}

#[test]
fn quick_tasks_are_queued_and_an_idle_slot_takes_them_over() {
    let mut world = World::new("a", 4, 0);
    world.end('a', done(1, 5_000));
    assert_eq!(world.queues(), "a: map-1 map-2 map-3");
    world.enter('b');
    world.tick(300);
    assert_eq!(world.queues(), "a: map-1 map-2, b: map-3");
}

#[test]
fn a_new_job_gets_the_next_free_slot() {
    let mut world = World::new("ab", 100, 0);
    world.end('a', done(1, 10_000));
    world.submit(JobId(2), 1, 0, true);
    (0..2).for_each(|_| world.end('a', done(1, 10_000)));
    assert_eq!(world.state.nodes[&node('a')].queue[0].job, JobId(2));
}

#[test]
fn run_is_cancelled_a_minute_after_its_client_goes() {
    let mut world = World::default();
    world.enter('a');
    world.submit(JOB, 1, 0, false);
    world.finish('a', 1);
    world.tick(100_000);
    assert_eq!(world.job().stage, Stage::Unfinished, "it ends only when it is delivered");
    world.apply(Command::Detach { job: JOB, via: world.job().client.unwrap() });
    world.tick(0);
    world.tick(59_000);
    assert_eq!(world.job().stage, Stage::Unfinished);
    world.tick(1_000);
    assert_eq!(world.job().stage, Stage::Abandoned);
}

#[test]
fn a_merge_takes_whole_jobs_by_precedence() {
    let side = |events: fn(&mut World)| {
        let mut world = World::new("a", 2, 0);
        world.finish('a', 1);
        events(&mut world);
        world
    };
    let ascending: [fn(&mut World); 5] = [
        |_| {},
        |world| (0..3).for_each(|_| world.end('a', Outcome::Failed("no".into()))),
        |world| world.finish('a', 2),
        |world| world.apply(Command::Cancel { job: JOB, reason: String::new() }),
        |world| world.apply(Command::Remove { job: JOB }),
    ];
    let stage = |world: &World| world.state.jobs.get(&JOB).map(|job| job.stage.clone());
    for (ours, theirs) in (0..5).flat_map(|ours| (0..5).map(move |theirs| (ours, theirs))) {
        let mut world = side(ascending[ours]);
        side(ascending[theirs]).state.into_handover().for_each(|command| world.apply(command));
        assert_eq!(stage(&world), stage(&side(ascending[ours.max(theirs)])));
    }

    let mut world = World::default();
    side(ascending[0]).state.into_handover().for_each(|command| world.apply(command));
    world.enter('a');
    assert_eq!((world.queues().as_str(), world.job().counters.len()), ("a: map-0", 0), "it starts over");
}

#[test]
fn only_a_jobs_own_record_releases_its_blobs() {
    let mut world = World::new("a", 1, 0);
    let releases =
        |state: &State, job| [Role::Input, Role::Work, Role::Result].map(|role| keeper::release(state, &role.pin(job)));
    assert_eq!(releases(&world.state, JobId(99)), [None; 3]);
    assert_eq!(releases(&world.state, JOB), [None; 3]);
    world.finish('a', 1);
    assert_eq!(releases(&world.state, JOB), [Some(true), Some(false), None]);
    world.apply(Command::Remove { job: JOB });
    assert_eq!(releases(&world.state, JOB), [Some(false); 3]);
}

#[test]
fn a_job_that_failed_here_keeps_its_parts_for_a_merge() {
    let mut world = World::new("a", 1, 0);
    (0..3).for_each(|_| world.end('a', Outcome::Failed("no".into())));
    assert_eq!(keeper::release(&world.state, &Role::Result.pin(JOB)), None);
}

#[test]
fn a_copy_that_one_node_declines_falls_to_the_next() {
    let mut world = World::new("abc", 1, 0);
    world.finish('a', 1);
    let next = |world: &World| world.state.next_holder(world.job(), Role::Result, Hash([1; 32])).unwrap();
    let mut turns = Vec::new();
    for _ in 0..3 {
        turns.push(next(&world));
        world.apply(Command::Decline { job: JOB, node: next(&world) });
    }
    assert!(turns[0] != turns[1] && turns[0] == turns[2], "{turns:?}");
}

#[test]
fn only_the_latest_jobs_of_run_are_remembered() {
    let mut world = World::new("a", 0, 0);
    for job in (2..300).map(JobId) {
        world.submit(job, 0, 0, false);
        world.apply(Command::Deliver { job });
    }
    let expected = [1].into_iter().chain(300 - crate::limits::HISTORY as u64..300).map(JobId);
    assert!(world.state.jobs.keys().copied().eq(expected));
}

#[test]
fn giving_up_on_a_half_heard_job_undoes_nothing_in_a_merge() {
    let mut stale = World::default();
    stale.enter('a');
    stale.apply(Command::Open { job: JOB, spec: Spec { durable: true, ..Spec::default() }.into(), via: Nonce(0) });
    stale.tick(0);
    stale.tick(60_000);
    assert_eq!((&stale.job().stage, keeper::release(&stale.state, &Role::Result.pin(JOB))), (&Stage::Abandoned, None));

    let mut world = World::new("a", 1, 0);
    for stage in [Stage::Unfinished, Stage::Done] {
        let mut merged = stale.state.clone();
        world.state.clone().into_handover().for_each(|command| merged.apply(world.now, command));
        stale.state.clone().into_handover().for_each(|command| world.apply(command));
        assert_eq!([&merged.jobs[&JOB].stage, &world.job().stage], [&stage; 2]);
        (stage == Stage::Unfinished).then(|| world.finish('a', 1));
    }
}

#[test]
fn a_slow_task_gets_one_backup_and_its_node_gets_no_second_wait() {
    let mut world = World::new("ab", 2, 2);
    world.finish('a', 1);
    world.tick(9_000);
    assert_eq!(world.queues(), "b: map-1");
    world.tick(1_000);
    assert_eq!(world.queues(), "a: map-1, b: map-1");
    let late = world.report('b', done(9, SLOW));
    world.finish('a', 2);
    world.apply(late);
    assert_eq!((world.queues().as_str(), world.job().counters["records"]), ("a: reduce-0, b: reduce-1", 2));
    world.finish('a', 3);
    world.tick(1_000);
    assert_eq!(world.queues(), "a: reduce-1, b: reduce-1");
}

#[test]
fn a_backup_that_fails_leaves_the_first_attempt_to_finish() {
    let mut world = World::new("ab", 2, 1);
    world.finish('a', 1);
    world.tick(10_000);
    world.end('a', Outcome::Failed("no".into()));
    world.tick(60_000);
    assert_eq!(world.queues(), "b: map-1");
    world.finish('b', 2);
    assert_eq!(world.job().tally(Phase::Map).done, 2);
}

#[test]
fn the_state_stays_small_over_a_hundred_thousand_jobs() {
    let (mut state, spec) = (State::default(), Spec::default());
    for number in 0..100_000 {
        let (at, job) = (Time(number * 60_000), JobId(number));
        state.apply(at, Command::Open { job, spec: spec.clone().into(), via: Nonce(0) });
        state.apply(at, Command::Cancel { job, reason: String::new() });
    }
    // One job a minute leaves 30 days' worth of removals.
    assert!(state.jobs.len() == crate::limits::HISTORY && (43_200..43_500).contains(&state.removed.len()));
    assert!(wire::encode(&state).len() < 1 << 20);
}

#[test]
fn no_damage_to_a_command_makes_the_state_or_the_scheduler_panic() {
    use rand::{RngExt, SeedableRng};
    let mut world = World::new("ab", 3, 2);
    world.finish('a', 1);
    world.end('b', Outcome::Failed("no".into()));
    world.applied.push(Command::Import { job: JobId(2), record: world.job().clone().into() });
    world.lose('b');
    (2..6).for_each(|output| world.finish('a', output));
    let (mut decoded, cases) = (0, proptest::test_runner::Config::default().cases);
    for seed in 0..u64::from(cases) * 4 {
        let (mut rng, mut state, mut scheduler) =
            (rand::rngs::SmallRng::seed_from_u64(seed), State::default(), Scheduler::default());
        for command in &world.applied {
            let mut bytes = wire::encode(command);
            let (at, is_damaged) = (rng.random_range(0..bytes.len()), rng.random_bool(0.3));
            bytes[at] ^= u8::from(is_damaged) << rng.random_range(0..8);
            let Ok(command) = wire::decode(&bytes) else { continue };
            decoded += u32::from(is_damaged);
            state.apply(Time(0), command);
            scheduler.plan(&state, Time(20_000), &|_| true);
            state.active_jobs().for_each(|(id, job)| _ = waiting(&state, id, job));
        }
    }
    assert!(decoded > cases, "too few damaged commands were read for this to show anything");
}

#[test]
fn input_moves_only_when_that_is_quicker_than_waiting_for_the_node_that_has_it() {
    for (micros, expected) in [(100_000, "a: map-1"), (2 * SLOW, "a: map-1, b: map-2")] {
        let mut world = World::default();
        "ab".chars().for_each(|name| world.enter(name));
        let (spec, via) = (Spec { reducers: 1, ..Spec::default() }.into(), world.state.nodes[&node('a')].info.process);
        world.apply(Command::Open { job: JOB, spec, via });
        world.apply(Command::Hold { job: JOB, role: Role::Input, blob: CHUNK, node: node('a') });

        let splits = vec![Split::Chunk { blob: CHUNK, size: 64 << 20, pieces: Vec::new() }; 4];
        world.apply(Command::Add { job: JOB, first: 0, splits, last: true });
        world.tick(0);
        assert_eq!(world.queues(), "a: map-0");
        world.end('a', done(1, micros));
        assert_eq!(world.queues(), expected);
    }
}

#[test]
fn a_slow_reduce_gets_its_backup_only_once_lost_map_output_is_made_again() {
    let mut world = World::new("abc", 3, 2);
    "abc".chars().zip(1..).for_each(|(name, output)| world.finish(name, output));
    world.finish('a', 4);
    world.lose('c');
    assert_eq!(world.queues(), "b: reduce-1");
    world.tick(10_000);
    assert_eq!(world.queues(), "a: map-2, b: reduce-1");
    world.finish('a', 3);
    assert_eq!(world.queues(), "a: reduce-1, b: reduce-1");
}

#[test]
fn a_record_that_was_abandoned_elsewhere_does_not_seal_a_job_that_was_opened_again() {
    let mut there = World::default();
    there.enter('a');
    there.submit(JOB, 2, 1, false);
    there.apply(Command::Abandon { job: JOB });
    let mut here = World::default();
    here.apply(Command::Open { job: JOB, spec: there.job().spec.clone().into(), via: Nonce(1) });
    there.state.into_handover().for_each(|command| here.apply(command));
    assert!(!here.job().sealed);
}
