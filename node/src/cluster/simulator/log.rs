//! A small Raft, in which a round of messages takes one step or is lost.

use std::cmp::max;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::machine::Proposal;
use super::promises::Promise;
use super::{Message, World};
use crate::cluster::membership::Place;
use crate::p2p::NodeId;
use crate::raft::{Change, Machine as _, Member, RaftId, Status, Time};
use crate::task::{Command, JobId, Stage, State};

/// Milliseconds without a leader, or a majority, after which a node is out of touch.
const IN_TOUCH: u64 = 1000;

#[derive(Clone, Default)]
pub struct Members {
    /// Two sets during a change.
    voters: Vec<BTreeSet<RaftId>>,
    nodes: BTreeMap<RaftId, NodeId>,
}

impl Members {
    fn have_majority(&self, among: &BTreeSet<RaftId>) -> bool {
        !self.voters.is_empty() && self.voters.iter().all(|set| 2 * set.intersection(among).count() > set.len())
    }
}

pub struct Entry {
    term: u64,
    pub at: Time,
    members: Rc<Members>,
    pub proposal: Option<Proposal>,
}

/// What a node keeps on disk for one seat.
pub struct Log {
    pub place: Place,
    term: u64,
    pub entries: Vec<Rc<Entry>>,
}

/// What a node keeps in memory about its Raft group.
#[derive(Default)]
pub struct Volatile {
    pub committed: usize,
    pub applied: usize,
    /// The leader's machine, and when it was last in touch with this one or with a majority.
    pub leader: Option<(usize, Time)>,
    /// On the leader, the members that hold its whole log.
    pub in_step: BTreeSet<RaftId>,
    leading: bool,
    told_to_campaign: bool,
}

impl Log {
    pub fn new(place: Place, node: NodeId) -> Self {
        let members = Rc::new(Members { voters: vec![[place.id].into()], nodes: [(place.id, node)].into() });
        let first = place.founder.then(|| Rc::new(Entry { term: 0, at: Time(0), members, proposal: None }));
        Self { place, term: 0, entries: first.into_iter().collect() }
    }

    fn members(&self) -> Rc<Members> {
        self.entries.last().map(|entry| entry.members.clone()).unwrap_or_default()
    }

    fn freshness(&self) -> (u64, usize) {
        (self.entries.last().map_or(0, |entry| entry.term), self.entries.len())
    }

    fn append(&mut self, at: Time, members: Rc<Members>, proposal: Option<Proposal>) {
        self.entries.push(Rc::new(Entry { term: self.term, at, members, proposal }));
    }

    /// All that it knows, committed or not.
    pub fn replay(&self, promises: &mut BTreeMap<JobId, Promise>) -> State {
        let mut state = State::default();
        self.entries.iter().for_each(|entry| entry.apply(&mut state, promises));
        state
    }
}

impl Entry {
    pub fn apply(&self, state: &mut State, promises: &mut BTreeMap<JobId, Promise>) {
        for command in self.proposal.iter().flat_map(|proposal| proposal.commands.iter()) {
            let active = state.active.clone();
            state.apply(self.at, command.clone());
            let is_alone = state.staying().count() < 2 && !matches!(command, Command::Import { .. });
            for id in active
                .difference(&state.active)
                .filter(|id| state.jobs.get(id).is_some_and(|job| job.stage == Stage::Done))
            {
                promises.get_mut(id).unwrap().single |= is_alone;
            }
        }
    }
}

impl World {
    fn log(&mut self, at: usize) -> &mut Log {
        self.machines[at].log.as_mut().expect("it has a seat")
    }

    fn raft(&mut self, at: usize) -> &mut Volatile {
        &mut self.process(at).raft
    }

    /// The machine that leads, as far as this one can tell.
    pub fn leader_of(&self, at: usize) -> Option<usize> {
        let (leader, heard) = self.machines[at].process.as_ref()?.raft.leader?;
        (self.now.0 - heard.0 < IN_TOUCH).then_some(leader)
    }

    pub fn status(&self, at: usize) -> Status {
        let machine = &self.machines[at];
        let (Some(log), Some(process)) = (&machine.log, &machine.process) else { return Status::default() };
        let members = log.members();
        let member = |(&id, &node)| {
            let voter = members.voters.last().is_some_and(|voters| voters.contains(&id));
            (id, Member { node, voter, outgoing: false, caught_up: process.raft.in_step.contains(&id) })
        };
        Status {
            leader: self.leader_of(at).map(|leader| self.machines[leader].id),
            members: members.nodes.iter().map(member).collect(),
            mid_change: members.voters.len() > 1,
            term: log.term,
        }
    }

    /// The members that a round of messages from `at` gets to, itself among them.
    fn round(&mut self, at: usize) -> Vec<(usize, RaftId)> {
        let (charter, members) = (self.log(at).place.charter, self.log(at).members());
        let mut reached = Vec::new();
        for other in 0..self.machines.len() {
            let place = self.machines[other].log.as_ref().map(|log| log.place);
            let seat = place.filter(|place| place.charter == charter && members.nodes.contains_key(&place.id));
            if let Some(place) = seat.filter(|_| other == at || self.reaches(at, other) && self.goes_through()) {
                reached.push((other, place.id));
            }
        }
        reached
    }

    pub fn run_raft(&mut self, at: usize) {
        if self.machines[at].log.is_none() {
            return;
        }
        let forced = std::mem::take(&mut self.raft(at).told_to_campaign);
        if !self.raft(at).leading && (forced || self.leader_of(at).is_none() && self.chance(0.5)) {
            self.campaign(at, forced);
        }
        if self.raft(at).leading {
            self.replicate(at);
        }
    }

    fn campaign(&mut self, at: usize, forced: bool) {
        let (id, freshness, members) = (self.log(at).place.id, self.log(at).freshness(), self.log(at).members());
        let mut electors = self.round(at);
        electors.retain(|&(other, _)| {
            (forced || self.leader_of(other).is_none()) && self.log(other).freshness() <= freshness
        });
        // As in openraft, a voter campaigns until it knows that its removal is committed.
        let committed = self.raft(at).committed.saturating_sub(1);
        let may_lead = self.log(at).entries[committed..]
            .iter()
            .flat_map(|entry| &entry.members.voters)
            .any(|set| set.contains(&id));
        if !may_lead || !members.have_majority(&electors.iter().map(|&(_, id)| id).collect()) {
            return;
        }
        let (term, now) = (1 + electors.iter().map(|&(other, _)| self.log(other).term).max().unwrap(), self.now);
        for (other, _) in electors {
            self.log(other).term = term;
            let raft = self.raft(other);
            (raft.leading, raft.leader) = (other == at, Some((at, now)));
            raft.in_step.clear();
        }
        self.log(at).append(now, members, None);
    }

    fn replicate(&mut self, at: usize) {
        let (term, entries, now) = (self.log(at).term, self.log(at).entries.clone(), self.now);
        let mut reached = self.round(at);
        if let Some(newer) = reached.iter().map(|&(other, _)| self.log(other).term).max().filter(|&newer| newer > term)
        {
            self.log(at).term = newer;
            (self.raft(at).leading, self.raft(at).leader) = (false, None);
            return;
        }
        let in_step = reached.iter().map(|&(_, id)| id).collect();
        let (members, committed_before) = (self.log(at).members(), self.raft(at).committed);
        let has_majority = members.have_majority(&in_step);
        let raft = self.raft(at);
        raft.in_step = in_step;
        if has_majority {
            (raft.committed, raft.leader) = (entries.len(), Some((at, now)));
        }
        reached.retain(|&(other, _)| other != at);
        // A leader with no majority keeps quiet, and followers learn of a commit in the next round.
        for (other, _) in reached.into_iter().filter(|_| has_majority) {
            let committed = self.raft(other).committed;
            let log = self.log(other);
            assert!(
                log.entries[..committed].iter().zip(&entries).all(|(a, b)| Rc::ptr_eq(a, b)),
                "the model lost a commit"
            );
            (log.term, log.entries) = (term, entries.clone());
            let raft = self.raft(other);
            (raft.leading, raft.leader, raft.committed) = (false, Some((at, now)), max(committed, committed_before));
        }
        let id = self.log(at).place.id;
        if has_majority && members.voters.iter().all(|voters| !voters.contains(&id)) {
            (self.raft(at).leading, self.raft(at).leader) = (false, None);
        }
    }

    pub fn deliver(&mut self, Message { from, cluster, proposal, .. }: Message) {
        let leads = |at: usize| {
            let machine = &self.machines[at];
            let is_in_cluster = machine.log.as_ref().is_some_and(|log| log.place.charter.id == cluster);
            let is_leading = machine.process.as_ref().is_some_and(|process| process.raft.leading);
            is_in_cluster && is_leading && self.is_awake(at) && machine.side == self.machines[from].side
        };
        if let Some(leader) = (0..self.machines.len()).find(|&at| leads(at)) {
            self.note_wishes(&proposal.commands);
            let (now, log) = (self.now, self.log(leader));
            log.append(now, log.members(), Some(proposal));
        }
    }

    /// A change of voters stops half way, and the membership logic must finish it.
    pub fn change(&mut self, at: usize, change: Change) {
        let (now, committed, current) = (self.now, self.raft(at).committed, self.log(at).members());
        let is_settled =
            self.log(at).entries[..committed].last().is_some_and(|last| Rc::ptr_eq(&last.members, &current));
        if !is_settled || !self.raft(at).leading {
            return;
        }
        let mut members = Members::clone(&current);
        match change {
            Change::Add(learners) => members.nodes.extend(learners),
            Change::Remove(gone) => {
                assert!(members.voters.iter().all(|voters| voters.is_disjoint(&gone)), "a voter is removed");
                members.nodes.retain(|id, _| !gone.contains(id));
            }
            Change::Vote(voters) if members.voters.len() > 1 => members.voters = vec![voters],
            Change::Vote(voters) => {
                assert!(!voters.is_empty() && voters.iter().all(|id| members.nodes.contains_key(id)));
                members.voters.push(voters);
            }
            Change::Lead(heir) => {
                let heir = self.round(at).into_iter().find(|&(_, id)| id == heir);
                return heir.into_iter().for_each(|(heir, _)| self.raft(heir).told_to_campaign = true);
            }
        }
        self.log(at).append(now, Rc::new(members), None);
    }
}
