//! Scenarios for membership. Node `n` has the Raft id `n`, and the view is node 1's.

use super::membership::*;
use crate::p2p::NodeId;
use crate::raft::{Change, ClusterId, Member, RaftId, Status, Time};
use crate::task::Intent;

fn node(n: u8) -> NodeId {
    NodeId([n; 16])
}

fn charter(founded: u64) -> Charter {
    Charter { recoveries: 0, founded: Time(founded), id: ClusterId(founded) }
}

fn place(n: u8, founded: u64) -> Option<Place> {
    Some(Place { charter: charter(founded), id: RaftId(n.into()), founder: false })
}

fn view(place: Option<Place>, peers: &[(u8, Option<Place>, bool)]) -> View {
    let peers = peers
        .iter()
        .map(|&(n, place, can_commit)| (node(n), Card { place, can_commit, intent: Intent::Stay }))
        .collect();
    View { me: node(1), place, intent: Intent::Stay, status: Status::default(), peers }
}

/// What it does after seeing the same for `millis`.
fn after(millis: u64, view: &View) -> Option<Action> {
    let mut membership = Membership::default();
    membership.step(view, Time(0));
    membership.step(view, Time(millis))
}

#[test]
fn a_new_node_listens_then_joins_or_founds() {
    assert_eq!(after(500, &view(None, &[])), None);
    assert_eq!(after(800, &view(None, &[(2, None, false)])), Some(Action::Found));
    assert_eq!(after(800, &view(None, &[(0, None, false)])), None, "the lower id founds");
    let two_clusters = view(None, &[(2, place(2, 9), true), (3, place(3, 5), true), (4, place(4, 1), false)]);
    assert_eq!(after(0, &two_clusters), Some(Action::Join(charter(5))));
}

#[test]
fn a_node_moves_up_at_once_and_down_only_when_long_leaderless() {
    assert_eq!(after(0, &view(place(1, 5), &[(2, place(2, 4), true)])), Some(Action::Join(charter(4))));
    assert_eq!(after(5_000, &view(place(1, 5), &[(2, place(2, 4), false)])), None);
    let mut younger = view(place(1, 5), &[(2, place(2, 6), true)]);
    assert_eq!(after(5_000, &younger), None);
    assert_eq!(after(10_000, &younger), Some(Action::Join(charter(6))));
    younger.status.leader = Some(node(3));
    assert_eq!(after(60_000, &younger), None);
}

#[test]
fn a_node_that_was_never_added_founds_a_cluster_and_a_member_waits_for_its_majority() {
    let mut view = view(place(1, 5), &[(2, place(2, 5), false)]);
    assert_eq!(after(10_000, &view), Some(Action::Found));
    view.status.members.insert(RaftId(1), Member { outgoing: false, node: node(1), voter: true, caught_up: false });
    assert_eq!(after(999_000, &view), None);
}

/// The voters that leader 1 asks for, when these members vote, learn and are alive.
fn voters(millis: u64, voters: &[u8], learners: &[u8], alive: &[u8]) -> Option<Vec<u64>> {
    let mut view = view(place(1, 5), &alive.iter().map(|&n| (n, place(n, 5), true)).collect::<Vec<_>>());
    let member = |&n: &u8| {
        (RaftId(n.into()), Member { outgoing: false, node: node(n), voter: voters.contains(&n), caught_up: true })
    };
    view.status = Status {
        leader: Some(node(1)),
        members: voters.iter().chain(learners).map(member).collect(),
        ..Status::default()
    };
    after(millis, &view).map(|action| match action {
        Action::Change(Change::Vote(ids)) => ids.iter().map(|id| id.0).collect(),
        other => panic!("{other:?}"),
    })
}

#[test]
fn one_three_or_five_vote() {
    assert_eq!(voters(0, &[1], &[2], &[2]), None);
    assert_eq!(voters(0, &[1], &[2, 3, 4], &[2, 3, 4]), Some(vec![1, 2, 3]));
    assert_eq!(voters(0, &[1, 2, 3], &[4, 5, 6], &[2, 3, 4, 5, 6]), Some(vec![1, 2, 3, 4, 5]));
}

#[test]
fn dead_voters_are_swapped_and_five_become_three_but_never_one() {
    assert_eq!(voters(1_000, &[1, 2, 3], &[4], &[3, 4]), None);
    assert_eq!(voters(4_000, &[1, 2, 3], &[4], &[3, 4]), Some(vec![1, 3, 4]));
    assert_eq!(voters(4_000, &[1, 2, 3, 4, 5], &[], &[4, 5]), None);
    assert_eq!(voters(11_000, &[1, 2, 3, 4, 5], &[], &[4, 5]), Some(vec![1, 4, 5]));
    assert_eq!(voters(999_000, &[1, 2, 3], &[], &[3]), None);
}
