//! A simulated machine: its disk, its process, and how that proposes, moves between clusters and stops.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mr_job::protocol::Hash;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::log::{Log, Volatile};
use super::work::Work;
use super::{Message, World};
use crate::cluster::membership::{Action, Charter, Membership, Place, View};
use crate::p2p::NodeId;
use crate::raft::{ClusterId, RaftId, Time};
use crate::task::{AttemptId, Command, Intent, JobId, Nonce, Role, Scheduler, State};

/// The parts of a node that propose. Each waits for its last proposal before it acts again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Handover,
    Coordinator,
    Worker,
    Attempt(AttemptId),
    Keeper,
    Detacher,
    Client(JobId),
    User,
}

#[derive(Clone)]
pub struct Proposal {
    pub commands: Rc<Vec<Command>>,
}

pub struct Machine {
    pub id: NodeId,
    /// Machines reach each other if they are on one side.
    pub side: u8,
    pub asleep_until: Time,
    /// Each blob, and whether it is flushed.
    pub blobs: BTreeMap<Hash, bool>,
    pub pins: BTreeSet<(JobId, Role, Hash)>,
    pub log: Option<Log>,
    pub former_logs: Vec<Log>,
    pub process: Option<Process>,
}

pub struct Process {
    pub nonce: Nonce,
    pub raft: Volatile,
    pub state: State,
    pub intent: Intent,
    pub work: Work,
    /// Proposals that are sent again and again, until this node has applied them.
    pub unapplied: BTreeMap<Source, Proposal>,
    intended: Time,
    membership: Membership,
    scheduler: Scheduler,
    /// How many former logs the proposal under `Source::Handover` covers.
    handing_over: usize,
}

impl Machine {
    pub fn new(rng: &mut SmallRng) -> Self {
        let (side, asleep_until, blobs, pins, log, former_logs, process) = Default::default();
        Self { id: NodeId(rng.random()), side, asleep_until, blobs, pins, log, former_logs, process }
    }

    pub fn start(&mut self, rng: &mut SmallRng) {
        let (raft, state, intent, work, unapplied, intended, membership, scheduler, handing_over) = Default::default();
        let nonce = Nonce(rng.random());
        self.process = Some(Process {
            nonce,
            raft,
            state,
            intent,
            work,
            unapplied,
            intended,
            membership,
            scheduler,
            handing_over,
        });
    }

    /// A power cut, which may take any blob that was not flushed.
    pub fn crash(&mut self, rng: &mut SmallRng) {
        self.process = None;
        self.blobs.retain(|_, &mut flushed| flushed || rng.random());
    }
}

impl Process {
    pub fn propose(&mut self, source: Source, commands: Vec<Command>) {
        if !commands.is_empty() {
            self.unapplied.entry(source).or_insert(Proposal { commands: Rc::new(commands) });
        }
    }

    pub fn is_idle(&self, source: Source) -> bool {
        !self.unapplied.contains_key(&source)
    }

    pub fn intend(&mut self, intent: Intent, now: Time) {
        if self.intent == Intent::Stay {
            (self.intent, self.intended, self.work.session) =
                (intent, now, self.work.session.filter(|_| intent == Intent::Stop));
        }
    }
}

impl World {
    pub fn process(&mut self, at: usize) -> &mut Process {
        self.machines[at].process.as_mut().expect("it is running")
    }

    pub fn view(&self, at: usize) -> View {
        let own = |at: usize| {
            let machine = &self.machines[at];
            let (place, intent) = (machine.log.as_ref().map(|log| log.place), machine.process.as_ref().unwrap().intent);
            View { me: machine.id, place, intent, status: self.status(at), peers: BTreeMap::new() }
        };
        let peers = (0..self.machines.len()).filter(|&other| other != at && self.reaches(at, other));
        View { peers: peers.map(|other| (self.machines[other].id, own(other).card())).collect(), ..own(at) }
    }

    pub fn run_node(&mut self, at: usize) {
        self.apply_committed(at);
        let (view, now) = (self.view(at), self.now);
        match self.process(at).membership.step(&view, now) {
            Some(Action::Found) => self.found(at, 0),
            Some(Action::Join(charter)) => self.take_place(at, charter, false),
            Some(Action::Change(change)) => self.change(at, change),
            None => {}
        }
        self.hand_over(at);
        self.coordinate(at, &view);
        self.run_work(at);
        self.send_proposals(at);
        self.stop_if_ready(at, &view);
    }

    fn apply_committed(&mut self, at: usize) {
        while self.process(at).raft.applied < self.process(at).raft.committed {
            let Machine { log: Some(log), process: Some(process), .. } = &mut self.machines[at] else { unreachable!() };
            let entry = log.entries[process.raft.applied].clone();
            process.raft.applied += 1;
            entry.apply(&mut process.state, &mut self.promises);
            if let Some(applied) = &entry.proposal {
                process.unapplied.retain(|_, proposal| !Rc::ptr_eq(&proposal.commands, &applied.commands));
                self.check_state(at);
            }
        }
    }

    fn found(&mut self, at: usize, recoveries: u32) {
        let charter = Charter { recoveries, founded: self.now, id: ClusterId(self.rng.random()) };
        self.take_place(at, charter, true);
    }

    pub fn recover(&mut self, at: usize) {
        if let Some(log) = self.machines[at].log.as_ref().filter(|_| self.leader_of(at).is_none()) {
            self.found(at, log.place.charter.recoveries + 1);
        }
    }

    fn take_place(&mut self, at: usize, charter: Charter, founder: bool) {
        let (place, machine) = (Place { charter, id: RaftId(self.rng.random()), founder }, &mut self.machines[at]);
        machine.former_logs.extend(machine.log.replace(Log::new(place, machine.id)));
        let process = self.process(at);
        (process.raft, process.state, process.membership, process.handing_over) = Default::default();
        process.unapplied.remove(&Source::Handover);
    }

    /// Whether what this node has applied would outlive any one of the members that its leader reaches.
    pub fn is_secure(&self, at: usize) -> bool {
        let Some(leader) = self.leader_of(at).filter(|&leader| self.leader_of(leader) == Some(leader)) else {
            return false;
        };
        let (view, raft) = (self.view(leader), &self.machines[leader].process.as_ref().unwrap().raft);
        let others: Vec<_> =
            view.status.members.iter().filter(|(_, member)| view.peers.contains_key(&member.node)).collect();
        let three_vote =
            !view.status.mid_change && view.status.members.values().filter(|member| member.voter).count() >= 3;
        others.is_empty() || others.iter().any(|(id, _)| raft.in_step.contains(id)) && (others.len() == 1 || three_vote)
    }

    fn hand_over(&mut self, at: usize) {
        let is_secure = self.process(at).handing_over > 0 && self.is_secure(at);
        let Machine { former_logs, process: Some(process), .. } = &mut self.machines[at] else { unreachable!() };
        if process.handing_over == 0 {
            process.handing_over = former_logs.len();
            process.propose(
                Source::Handover,
                former_logs.iter().flat_map(|log| log.replay(&mut self.promises).into_handover()).collect(),
            );
        } else if process.is_idle(Source::Handover) && is_secure {
            former_logs.drain(..std::mem::take(&mut process.handing_over));
        }
    }

    fn coordinate(&mut self, at: usize, view: &View) {
        let (now, leads) = (self.now, self.leader_of(at) == Some(at));
        let process = self.process(at);
        if !leads {
            process.scheduler = Scheduler::default();
            process.unapplied.remove(&Source::Coordinator);
        } else if process.is_idle(Source::Coordinator) {
            let commands =
                process.scheduler.plan(&process.state, now, &|node| node == view.me || view.peers.contains_key(&node));
            process.propose(Source::Coordinator, commands);
        }
    }

    /// In troubled times a proposal may be lost, come late, or come more than once.
    fn send_proposals(&mut self, at: usize) {
        let Some(cluster) = self.machines[at].log.as_ref().map(|log| log.place.charter.id) else { return };
        let is_due = |proposal: &&Proposal| {
            let recent = self.machines[at].log.iter().flat_map(|log| log.entries.iter().rev().take(30));
            !recent
                .filter_map(|entry| entry.proposal.as_ref())
                .any(|sent| Rc::ptr_eq(&sent.commands, &proposal.commands))
        };
        let unapplied = self.machines[at].process.iter().flat_map(|process| process.unapplied.values());
        for proposal in unapplied.filter(is_due).cloned().collect::<Vec<_>>() {
            let delay = if self.troubled && self.chance(0.05) { self.rng.random_range(0..8_000) } else { 0 };
            if self.leader_of(at).is_some() && self.goes_through() {
                self.messages.push(Message { from: at, cluster, arrives: Time(self.now.0 + delay), proposal });
            }
        }
    }

    fn stop_if_ready(&mut self, at: usize, view: &View) {
        let (now, is_current) = (self.now, self.is_current(at));
        let process = self.process(at);
        let (state, waited) = (&process.state, now.since(process.intended).as_secs());
        match process.intent {
            Intent::Stop if waited >= 3 || !state.is_alive(view.me) && !view.has_duty_to_pass_on() => {
                self.machines[at].process = None;
            }
            Intent::Leave
                if is_current && state.has_let_go(view.me) && !view.votes() && !view.has_duty_to_pass_on() =>
            {
                self.machines[at] = Machine::new(&mut self.rng);
            }
            // Its user has given up.
            Intent::Leave if waited >= 20 => (process.intent, process.work.session) = (Intent::Stay, None),
            _ => {}
        }
    }

    /// Whether this node has handed over its former logs, and applied all that was committed a moment ago.
    pub fn is_current(&self, at: usize) -> bool {
        let applied = |at: usize| self.machines[at].process.as_ref().map(|process| process.raft.applied);
        let leader =
            self.leader_of(at).filter(|&leader| self.leader_of(leader) == Some(leader) && self.reaches(at, leader));
        self.machines[at].former_logs.is_empty() && leader.is_some_and(|leader| applied(at) >= applied(leader))
    }
}
