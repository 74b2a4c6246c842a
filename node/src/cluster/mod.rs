//! Who belongs and who votes: founding, joining and merging, with no operator.
//!
//! A node's job records follow it from cluster to cluster. It wipes them from the old log only once
//! they are committed in the new one, because the only node that applied a job may be dead.

mod membership;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::p2p::{Net, NodeId};
use crate::raft::{ClusterId, Log, RaftId, Replica, Status, Time};
use crate::task::State;
use crate::{disk, wire};
use membership::{Action, Card, Charter, Membership, Place, View};

/// How often membership is looked over when nothing is heard, and when a change is in the air.
const TICK: Duration = Duration::from_millis(100);
const QUICK_TICK: Duration = Duration::from_millis(10);
/// How long a change of members may take before the need for it is looked at again.
const CHANGE: Duration = Duration::from_secs(2);
/// Job records that are handed over in one entry.
const HANDOVER: usize = 64;

pub struct Cluster {
    net: Net,
    replica: Arc<Replica<State>>,
    /// Holds the `Place`.
    file: PathBuf,
    place: watch::Sender<Option<Place>>,
    /// Whether the current cluster has all the job records that this node brought.
    handed_over: watch::Sender<bool>,
}

impl Cluster {
    pub fn new(net: Net, replica: Arc<Replica<State>>, file: PathBuf) -> Self {
        Self { net, replica, file, place: watch::Sender::default(), handed_over: watch::Sender::default() }
    }

    pub fn id(&self) -> Option<ClusterId> {
        self.place.borrow().map(|place| place.charter.id)
    }

    pub fn status(&self) -> Status {
        self.replica.status()
    }

    /// The connected peers, which are all in this cluster or on their way to one with this node.
    pub fn neighbours(&self) -> Vec<NodeId> {
        self.net.cards::<Card>().into_keys().collect()
    }

    /// Returns once this node is in a cluster that has all the jobs that it knows of.
    pub async fn settled(&self) {
        let _ = self.handed_over.subscribe().wait_for(|&done| done).await;
    }

    /// Keeps this node in the right cluster. It ends only if the disk fails.
    pub async fn run(&self) -> Result<Infallible> {
        let stored = disk::read(&self.file).and_then(|bytes| bytes.map(|bytes| wire::decode(&bytes)).transpose());
        let mut place = match stored.with_context(|| format!("cannot read {}", self.file.display()))? {
            Some(place) => place,
            None => self.until_move().await?,
        };
        loop {
            self.replica.take_seat(place.seat(), place.founder).await?;
            self.place.send_replace(Some(place));
            place = tokio::select! {
                next = self.until_move() => next?,
                Err(error) = self.hand_over(place) => return Err(error),
                error = self.replica.failure() => return Err(error),
            };
            self.handed_over.send_replace(false);
        }
    }

    async fn hand_over(&self, place: Place) -> Result<()> {
        let log = Log::replicated(&self.replica);
        for (file, state) in self.replica.former_states(place.seat()).await? {
            let mut commands = state.into_handover().peekable();
            while commands.peek().is_some() {
                log.propose(commands.by_ref().take(HANDOVER).collect()).await;
            }
            log.secure().await;
            self.replica.wipe(&file)?;
        }
        self.handed_over.send_replace(true);
        Ok(())
    }

    /// Tends the members until this node should move, then stores its new place and returns it.
    async fn until_move(&self) -> Result<Place> {
        let (mut membership, place, mut hurry) = (Membership::default(), *self.place.borrow(), 50);
        let (charter, founder) = loop {
            let (news, status) = (self.net.peers_changed(), self.replica.status());
            self.net.announce(&Card { place, can_commit: status.leader.is_some() });
            let view = View { me: self.net.me(), place, status, peers: self.net.cards() };
            match membership.step(&view, Time::now()) {
                Some(Action::Join(charter)) => break (charter, false),
                Some(Action::Found) => {
                    break (Charter { recoveries: 0, founded: Time::now(), id: ClusterId(rand::random()) }, true);
                }
                Some(Action::Change(change)) => {
                    let outcome = timeout(CHANGE, self.replica.change(change.clone())).await;
                    tracing::debug!(?change, ?outcome, "changing the members");
                    hurry = 50;
                    sleep(QUICK_TICK).await;
                }
                // One change often makes way for the next, as soon as a newcomer has caught up.
                None if hurry > 0 => {
                    hurry -= 1;
                    let _ = timeout(QUICK_TICK, news).await;
                }
                None => drop(timeout(TICK, news).await),
            }
        };
        tracing::info!("{} cluster {}", if founder { "founding" } else { "joining" }, charter.id);
        let place = Place { charter, id: RaftId(rand::random()), founder };
        let file = self.file.clone();
        let stored = disk::blocking(move || disk::replace(&file, &wire::encode(&place))).await;
        stored.with_context(|| format!("cannot write {}", self.file.display()))?;
        Ok(place)
    }
}
