//! Decides which cluster a node is in and, on the leader, who votes. It has no IO, clock or randomness.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::p2p::NodeId;
use crate::raft::{Change, ClusterId, RaftId, Seat, Status, Time};
use crate::task::Intent;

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

/// How long a voter that is leaving counts as away.
const LEAVING: Duration = Duration::MAX;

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
    pub intent: Intent,
}

/// What a node can see at one moment.
pub struct View {
    pub me: NodeId,
    pub place: Option<Place>,
    pub intent: Intent,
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

impl View {
    pub fn card(&self) -> Card {
        Card { place: self.place, can_commit: self.status.leader.is_some(), intent: self.intent }
    }

    /// The members that are connected and in their seats, this node among them.
    fn present(&self) -> BTreeMap<RaftId, (NodeId, Intent)> {
        let cards = self.peers.iter().map(|(&node, &card)| (node, card)).chain([(self.me, self.card())]);
        let is_ours = |place: &Place| self.place.is_some_and(|own| own.charter == place.charter);
        cards.filter_map(|(node, card)| Some((card.place.filter(is_ours)?.id, (node, card.intent)))).collect()
    }

    pub fn votes(&self) -> bool {
        self.status.members.values().any(|member| member.node == self.me && member.voter)
    }

    /// Whether this node, which is going, leads or votes in the place of one that could.
    pub fn has_duty_to_pass_on(&self) -> bool {
        let Status { leader, members, mid_change, .. } = &self.status;
        let staying = self.present().into_iter().filter(|(_, (_, intent))| *intent == Intent::Stay);
        let heirs: Vec<_> = staying.filter_map(|(id, _)| members.get(&id)).collect();

        let is_one_of_two = members.values().filter(|member| member.voter).count() == 2;
        let must_pass_vote = self.intent == Intent::Leave || is_one_of_two || heirs.iter().any(|heir| !heir.voter);
        !heirs.is_empty() && (*leader == Some(self.me) || *mid_change || self.votes() && must_pass_vote)
    }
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
        // It came for a leader that was gone before it could add this node, so it is as good as new.
        if view.status.members.is_empty() && leaderless >= LEADERLESS {
            return Some(Action::Found);
        }
        if view.status.leader != Some(view.me) {
            self.absent_since.clear();
            return None;
        }
        self.lead(view, now).map(Action::Change)
    }

    fn lead(&mut self, view: &View, now: Time) -> Option<Change> {
        let (members, present) = (&view.status.members, view.present());
        let absent = members.keys().filter(|id| !present.contains_key(id));
        let since = |&id: &RaftId| (id, self.absent_since.get(&id).map_or(now, |&since| since.min(now)));
        self.absent_since = absent.map(since).collect();
        let away = |id: &RaftId| match present.get(id) {
            Some((_, Intent::Stay | Intent::Drain)) => None,
            Some((_, Intent::Stop)) => Some(SWAP),
            Some((_, Intent::Leave)) => Some(LEAVING),
            // A node that is back under another id will never return under this one.
            None if present.values().any(|&(node, _)| node == members[id].node) => Some(EXPEL),
            None => Some(now.since(self.absent_since[id])),
        };

        let voters: BTreeSet<_> = members.iter().filter(|(_, member)| member.voter).map(|(&id, _)| id).collect();
        if view.status.mid_change {
            return Some(Change::Vote(voters));
        }
        let newcomers = present.iter().filter(|(id, (_, intent))| !members.contains_key(id) && *intent == Intent::Stay);
        let newcomers: BTreeMap<_, _> = newcomers.map(|(&id, &(node, _))| (id, node)).collect();
        if !newcomers.is_empty() {
            return Some(Change::Add(newcomers));
        }
        let fit = members.iter().filter(|(id, member)| member.caught_up && away(id).is_none()).map(|(&id, _)| id);
        let (fit_voters, ready): (Vec<_>, Vec<_>) = fit.partition(|id| voters.contains(id));
        if view.intent != Intent::Stay {
            // The heir takes this node's vote away. A lone voter must first make one.
            let promote = || Some(Change::Vote(voters.iter().chain([ready.first()?]).copied().collect()));
            return fit_voters.first().map(|&heir| Change::Lead(heir)).or_else(promote);
        }
        let chosen = choose_voters(&voters, ready, away);
        if chosen != voters {
            return Some(Change::Vote(chosen));
        }
        let is_gone = |id: &RaftId| !voters.contains(id) && !present.contains_key(id) && away(id) >= Some(EXPEL);
        let gone: BTreeSet<_> = members.keys().copied().filter(is_gone).collect();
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

/// One, three or five voters. Only leaving takes three down to one, since the nodes that are away may be
/// all that is left tomorrow.
fn choose_voters(
    voters: &BTreeSet<RaftId>,
    ready: Vec<RaftId>,
    away: impl Fn(&RaftId) -> Option<Duration>,
) -> BTreeSet<RaftId> {
    let away_under = |limit| voters.iter().filter(|id| away(id) < Some(limit)).count() + ready.len();
    let alive = voters.iter().filter(|id| away(id).is_none()).count() + ready.len();
    let is_one_leaving = voters.iter().any(|id| away(id) == Some(LEAVING));
    let size = match (alive, voters.len()) {
        (5.., _) => 5,
        (3.., 5) if away_under(SHRINK) >= 5 && !is_one_leaving => 5,
        (3.., _) => 3,
        (_, 2) => 1,
        _ if is_one_leaving => 1,
        (_, size) => size,
    };
    let mut ranked: Vec<_> = voters.iter().copied().collect();
    ranked.sort_by_key(&away);
    let (kept, overdue) = ranked.split_at(ranked.partition_point(|id| away(id) < Some(SWAP)));
    kept.iter().chain(&ready).chain(overdue).take(size).copied().collect()
}
