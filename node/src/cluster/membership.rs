//! Decides which cluster a node is in and, on the leader, who votes. It has no IO, clock or randomness.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::p2p::NodeId;
use crate::raft::{Change, ClusterId, RaftId, Seat, Status, Time};

/// How long a new node listens for a cluster. It waits twice that if a lower id is listening too.
const LISTEN: Duration = Duration::from_millis(700);
/// How long a new node gives a cluster that has no leader to elect one.
const ELECTION: Duration = Duration::from_secs(3);
/// How long a node goes without a leader before any cluster that can commit will do.
const LEADERLESS: Duration = Duration::from_secs(10);
/// How long a voter is away before a learner takes its vote.
const SWAP: Duration = Duration::from_secs(3);
/// How long too few nodes are alive before five voters become three.
const SHRINK: Duration = Duration::from_secs(10);
/// How long a learner is away before the leader stops sending it the log.
const EXPEL: Duration = Duration::from_secs(60);

/// What a cluster is known by, and ranked by, for good. Ranked by size, both sides of a merge could dissolve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub recoveries: u32,
    pub founded: Time,
    pub id: ClusterId,
}

impl Charter {
    fn rank(&self) -> impl Ord + use<> {
        (self.recoveries, Reverse(self.founded), self.id)
    }
}

/// Where a node belongs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub charter: Charter,
    pub id: RaftId,
    pub founder: bool,
}

impl Place {
    pub fn seat(&self) -> Seat {
        Seat { cluster: self.charter.id, id: self.id }
    }
}

/// What a node shows its peers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub place: Option<Place>,
    /// Whether it is in touch with a leader that has a majority.
    pub can_commit: bool,
}

/// What a node can see at one moment.
pub struct View {
    pub me: NodeId,
    pub place: Option<Place>,
    pub status: Status,
    /// The card of each connected peer.
    pub peers: BTreeMap<NodeId, Card>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Found,
    /// Move to this cluster under a fresh Raft id, and hand over all job records.
    Join(Charter),
    Change(Change),
}

/// Made afresh each time that the node takes a place.
#[derive(Default)]
pub struct Membership {
    leaderless_since: Option<Time>,
    absent_since: BTreeMap<RaftId, Time>,
}

impl Membership {
    pub fn step(&mut self, view: &View, now: Time) -> Option<Action> {
        let since = self.leaderless_since.map_or(now, |since| since.min(now));
        self.leaderless_since = view.status.leader.is_none().then_some(since);
        let leaderless = self.leaderless_since.map_or(Duration::ZERO, |since| now.since(since));
        let committing = view.peers.values().filter(|card| card.can_commit).filter_map(|card| card.place);
        let best = committing.map(|place| place.charter).max_by_key(Charter::rank);

        let Some(Place { charter, .. }) = view.place else {
            return best.map(Action::Join).or((leaderless >= patience(view)).then_some(Action::Found));
        };
        if let Some(best) = best.filter(|best| *best != charter)
            && (best.rank() > charter.rank() || leaderless >= LEADERLESS)
        {
            return Some(Action::Join(best));
        }
        if view.status.leader != Some(view.me) {
            self.absent_since.clear();
            return None;
        }
        self.lead(view, charter, now).map(Action::Change)
    }

    fn lead(&mut self, view: &View, charter: Charter, now: Time) -> Option<Change> {
        let members = &view.status.members;
        let places = view.peers.iter().map(|(&node, card)| (node, card.place)).chain([(view.me, view.place)]);
        let present: BTreeMap<RaftId, NodeId> = places
            .filter_map(|(node, place)| Some((place.filter(|place| place.charter == charter)?.id, node)))
            .collect();
        let absent = members.keys().filter(|id| !present.contains_key(id));
        let since = |&id: &RaftId| (id, self.absent_since.get(&id).map_or(now, |&since| since.min(now)));
        self.absent_since = absent.map(since).collect();
        // A node that is back under another id will never return under this one.
        let away = |id: &RaftId| match self.absent_since.get(id) {
            Some(_) if present.values().any(|&node| node == members[id].node) => Some(Duration::MAX),
            since => since.map(|&since| now.since(since)),
        };

        let voters: BTreeSet<_> = members.iter().filter(|(_, member)| member.voter).map(|(&id, _)| id).collect();
        if view.status.mid_change {
            return Some(Change::Vote(voters));
        }
        let newcomers: BTreeMap<_, _> = present.iter().filter(|(id, _)| !members.contains_key(id)).collect();
        if !newcomers.is_empty() {
            return Some(Change::Add(newcomers.into_iter().map(|(&id, &node)| (id, node)).collect()));
        }
        let learners = || members.iter().filter(|(_, member)| !member.voter);
        let ready = learners().filter(|(id, member)| member.caught_up && away(id).is_none()).map(|(&id, _)| id);
        let chosen = choose_voters(&voters, ready.collect(), away);
        if chosen != voters {
            return Some(Change::Vote(chosen));
        }
        let gone: BTreeSet<_> = learners().map(|(&id, _)| id).filter(|id| away(id) >= Some(EXPEL)).collect();
        (!gone.is_empty()).then_some(Change::Remove(gone))
    }
}

/// How long a node with no cluster waits before it founds one.
fn patience(view: &View) -> Duration {
    if view.peers.values().any(|card| card.place.is_some()) {
        return ELECTION;
    }
    if view.peers.keys().any(|&peer| peer < view.me) { 2 * LISTEN } else { LISTEN }
}

/// One, three or five voters. There are never fewer than three once there were three, since the nodes
/// that are away may be all that is left tomorrow.
fn choose_voters(
    voters: &BTreeSet<RaftId>,
    ready: Vec<RaftId>,
    away: impl Fn(&RaftId) -> Option<Duration>,
) -> BTreeSet<RaftId> {
    let away_under = |limit| voters.iter().filter(|id| away(id) < Some(limit)).count() + ready.len();
    let alive = voters.iter().filter(|id| away(id).is_none()).count() + ready.len();
    let size = match (alive, voters.len()) {
        (5.., _) => 5,
        (3.., 5) if away_under(SHRINK) >= 5 => 5,
        (3.., _) => 3,
        (_, size) => size,
    };
    let mut ranked: Vec<_> = voters.iter().copied().collect();
    ranked.sort_by_key(&away);
    let (kept, overdue) = ranked.split_at(ranked.partition_point(|id| away(id) < Some(SWAP)));
    kept.iter().chain(&ready).chain(overdue).take(size).copied().collect()
}
