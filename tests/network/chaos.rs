//! Five nodes suffer random faults while jobs run whose records are unique ids.
//!
//! `MR_FAULTS` is how many faults must land on a node that is running a task, and `MR_SEED` chooses them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::lan::Lan;
use crate::support::*;

const HOSTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const IDS: u32 = 1200;
/// How long all that was accepted may take to end, once everything is healed.
const HEALING: Duration = Duration::from_secs(120);

/// With `scatter`, each attempt sends the ids to reducers of its own choosing. Now and then one hangs, and needs a backup.
const MAPPER: &str = r#"sleep 0.3
[ $(($$ % 300)) != 0 ] || sleep 40
awk -v seed="${scatter:+$$}" 'BEGIN { srand(seed + 0) } { print int(rand() * 50) "\t" $0 }
  END { print "reporter:counter:all,ids," NR > "/dev/stderr" }'"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Pause,
    Partition,
    OneWay,
    Loss,
}

/// What a user is waiting for.
enum Step {
    Submit,
    Result(String),
    Run,
}

struct Chaos {
    lan: Lan,
    rng: SmallRng,
    /// Each host that is suffering, and until when.
    faults: BTreeMap<&'static str, (Fault, Instant)>,
    landed: BTreeMap<Fault, usize>,
    accepted: Vec<String>,
    delivered: usize,
    turned_away: usize,
}

#[track_caller]
fn check_ids(lines: &str) {
    let mut ids: Vec<u32> = lines.lines().map(|line| line.split_once('\t').unwrap().1.parse().unwrap()).collect();
    ids.sort();
    assert!(ids.iter().copied().eq(0..IDS), "{} ids, or not each once", ids.len());
}

impl Chaos {
    fn sound_host(&mut self) -> &'static str {
        let sound: Vec<_> = HOSTS.into_iter().filter(|host| !self.faults.contains_key(host)).collect();
        sound.choose(&mut self.rng).unwrap()
    }

    fn begin(&mut self, step: Step) -> (Step, Process) {
        let kinds =
            ["", "--reducer 'sleep 0.3; cat' --reducers 5", "--reducer 'sleep 0.3; cat' --reducers 5 -p scatter=1"];
        let job = format!(
            "shell ids --split-lines 100 --file map.sh --mapper 'sh map.sh' {}",
            kinds.choose(&mut self.rng).unwrap()
        );
        let command = match &step {
            Step::Submit => format!("submit {job}"),
            Step::Result(id) => format!("result {id}"),
            Step::Run => format!("run {job}"),
        };
        let host = self.sound_host();
        (step, self.lan.spawn(host, &format!("{command} --data-dir {host}")))
    }

    /// Takes in how a command ended, and returns what its user does next. Exit 3 promises nothing.
    fn follow_up(&mut self, step: Step, ran: Ran) -> Step {
        match (step, ran.code) {
            (step, Some(3)) => {
                self.turned_away += 1;
                step
            }
            (Step::Submit, _) => Step::Result(self.accepted.push_mut(ran.ok().trim().to_owned()).clone()),
            (Step::Result(_), _) => {
                check_ids(&ran.ok());
                Step::Submit
            }
            (Step::Run, _) => {
                assert!(ran.err.contains(&format!("all.ids: {IDS}\n")), "{}", ran.err);
                check_ids(&ran.ok());
                self.delivered += 1;
                Step::Run
            }
        }
    }

    /// Strikes a node that the cluster says is running a task: as often as not the leader, if it is.
    fn strike(&mut self) -> Option<()> {
        let witness = self.sound_host();
        let ran = self.lan.lab.on(witness, "status --json");
        if ran.code != Some(0) {
            panic!("{ran:?}, and the node ended with {:?}", self.lan.lab.nodes.remove(witness)?.wait());
        }
        let status = ran.json();
        let is_busy = |host: &&str| list(&status["nodes"]).any(|node| node["name"] == *host && node["running"] != 0);
        let busy: Vec<_> = HOSTS.into_iter().filter(|host| !self.faults.contains_key(host)).filter(is_busy).collect();
        let leader = status["leader"].as_str()?;
        let leader = busy.iter().find(|host| **host == leader && self.rng.random_bool(0.4));
        let host = *leader.or(busy.choose(&mut self.rng))?;
        let fault = *[Fault::Kill, Fault::Pause, Fault::Partition, Fault::OneWay, Fault::Loss].choose(&mut self.rng)?;
        let others: Vec<_> = HOSTS.into_iter().filter(|other| *other != host).collect();
        let count = self.rng.random_range(1..=others.len());
        let some: Vec<_> = others.sample(&mut self.rng, count).map(|other| Lan::address(other, 0)).collect();
        match fault {
            Fault::Kill => self.lan.lab.kill(host),
            Fault::Pause => self.lan.lab.nodes[host].signal(Signal::STOP),
            Fault::Partition => self.lan.shell("switch", &format!("ip link set to-{host} nomaster")),
            Fault::OneWay => self.lan.block(host, &format!("ip saddr {{ {} }}", some.join(", "))),
            Fault::Loss => self.lan.block(host, &format!("numgen random mod 100 lt {}", self.rng.random_range(5..50))),
        }
        let longest = if self.rng.random_bool(0.07) { 30_000 } else { 9_000 };
        self.faults.insert(host, (fault, Instant::now() + Duration::from_millis(self.rng.random_range(300..longest))));
        *self.landed.entry(fault).or_default() += 1;
        Some(())
    }

    fn heal_what_is_due(&mut self) {
        let due: Vec<_> = self.faults.extract_if(.., |_, (_, end)| *end <= Instant::now()).collect();
        for (host, (fault, _)) in due {
            match fault {
                Fault::Kill => self.lan.start(host, ""),
                Fault::Pause => self.lan.lab.nodes[host].signal(Signal::CONT),
                Fault::Partition => self.lan.shell("switch", &format!("ip link set to-{host} master lan")),
                Fault::OneWay | Fault::Loss => self.lan.shell(host, "nft flush ruleset"),
            }
        }
    }
}

#[test]
fn no_accepted_job_is_lost_wrong_or_stuck() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (wanted, seed) = (setting("MR_FAULTS", 15), setting("MR_SEED", 1));
    let mut lan = Lan::of(&HOSTS);
    for host in HOSTS {
        lan.plug(host);
        lan.start(host, "");
    }
    lan.lab.settle();
    lan.lab.write("ids", (0..IDS).map(|id| format!("{id:060}\n")).collect::<String>());
    lan.lab.write("map.sh", MAPPER);
    let (rng, (faults, landed, accepted, delivered, turned_away)) =
        (SmallRng::seed_from_u64(seed as u64), Default::default());
    let mut chaos = Chaos { lan, rng, faults, landed, accepted, delivered, turned_away };
    let mut users = Vec::from([Step::Submit, Step::Submit, Step::Run].map(|step| chaos.begin(step)));

    let mut last_fault = Instant::now();
    while !users.is_empty() || !chaos.faults.is_empty() {
        assert!(last_fault.elapsed() < HEALING, "it is stuck:\n{}", chaos.lan.lab.on("a", "jobs").out);
        let is_over = chaos.landed.values().sum::<usize>() >= wanted;
        // Now and then a third, which may take the majority away.
        let most = if chaos.rng.random_bool(0.03) { 3 } else { 2 };
        if !is_over
            && chaos.faults.len() < most
            && last_fault.elapsed() > Duration::from_secs(1)
            && chaos.strike().is_some()
        {
            last_fault = Instant::now();
        }
        chaos.heal_what_is_due();
        for (step, command) in users.extract_if(.., |(_, command)| command.has_ended()).collect::<Vec<_>>() {
            let next = chaos.follow_up(step, command.wait());
            if !is_over || matches!(next, Step::Result(_)) {
                users.push(chaos.begin(next));
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }

    let Chaos { lan: Lan { lab, .. }, landed, accepted, delivered, turned_away, .. } = &chaos;
    lab.settle();
    for id in accepted {
        check_ids(&lab.on("e", &format!("result {id}")).ok());
        assert_eq!(lab.job(id)["counters"]["all.ids"], IDS);
    }
    println!(
        "{landed:?}: {} jobs accepted, {delivered} runs delivered, {turned_away} commands turned away",
        accepted.len()
    );
    assert!(accepted.len() >= 2 + wanted / 20);
}
