//! Who belongs and who votes: founding, joining and merging, with no operator.
//!
//! A node's job records follow it from cluster to cluster. It wipes them from the old log only once
//! they are committed in the new one, because the only node that applied a job may be dead.

mod membership;
mod narrator;
#[cfg(test)]
mod simulator;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

pub use narrator::narrate;

use crate::disk::{self, Fingerprint};
use crate::p2p::{Net, NodeId};
use crate::raft::{ClusterId, Log, RaftId, Replica, Status, Time};
use crate::task::{Intent, State};
use crate::wire;
use membership::{Action, Card, Charter, Membership, Place, View};

/// How often membership is looked over when nothing is heard, and when a change is in the air.
const TICK: Duration = Duration::from_millis(100);
const QUICK_TICK: Duration = Duration::from_millis(10);
/// How long a change of members may take before the need for it is looked at again.
const CHANGE: Duration = Duration::from_secs(2);
/// Job records that are handed over in one entry.
const HANDOVER: usize = 64;

/// A place is good only for the node that took it, with the very log that it had there. With a log that is
/// missing or restored from a copy, the node would have forgotten votes and entries that others count on.
#[derive(Serialize, Deserialize)]
struct Stored {
    place: Place,
    node: NodeId,
    log: Fingerprint,
    /// When the seal beside this file last changed, as it does when a backup is copied over the folder.
    sealed: (i64, i64),
}

fn seal_of(file: &Path) -> std::io::Result<(i64, i64)> {
    file.with_extension("seal").metadata().map(|seal| (seal.ctime(), seal.ctime_nsec()))
}

pub struct Cluster {
    net: Net,
    replica: Arc<Replica<State>>,
    /// Holds the `Stored` place.
    file: PathBuf,
    place: watch::Sender<Option<Place>>,
    /// Whether the current cluster has all the job records that this node brought.
    handed_over: watch::Sender<bool>,
    intent: watch::Receiver<Intent>,
    recover: Notify,
}

impl Cluster {
    pub fn new(net: Net, replica: Arc<Replica<State>>, file: PathBuf, intent: watch::Receiver<Intent>) -> Self {
        Self {
            net,
            replica,
            file,
            intent,
            recover: Notify::new(),
            place: watch::Sender::default(),
            handed_over: watch::Sender::default(),
        }
    }

    pub fn id(&self) -> Option<ClusterId> {
        self.place.borrow().map(|place| place.charter.id)
    }

    pub fn status(&self) -> Status {
        self.view().status
    }

    /// Returns once this node is in a cluster that has all the jobs that it knows of.
    pub async fn settled(&self) {
        let _ = self.handed_over.subscribe().wait_for(|&done| done).await;
    }

    /// Founds a cluster from this node's records, which outranks the one that it was in.
    pub async fn recover(&self) {
        let mut places = self.place.subscribe();
        self.recover.notify_one();
        let _ = places.changed().await;
        self.settled().await;
    }

    /// What this node can see of its cluster and its peers.
    pub fn view(&self) -> View {
        let (me, place, peers) = (self.net.me(), *self.place.borrow(), self.net.cards::<Card>());
        let intent = Some(*self.intent.borrow()).filter(|&intent| intent != Intent::Drain).unwrap_or_default();
        let mut status = self.replica.status();
        // A leader goes on sending heartbeats after it has lost its majority. Only its card tells.
        status.leader.take_if(|leader| *leader != me && !peers.get(leader).is_some_and(|card| card.can_commit));
        View { me, place, intent, status, peers }
    }

    /// Keeps this node in the right cluster. It ends only if the disk fails.
    pub async fn run(&self) -> Result<Infallible> {
        let stored = disk::read(&self.file).and_then(|bytes| bytes.map(|bytes| wire::decode(&bytes)).transpose());
        let stored: Option<Stored> = stored.with_context(|| format!("cannot read {}", self.file.display()))?;
        let log_of = |place: &Place| disk::fingerprint(&self.replica.file(place.seat())).ok();
        let mut place = match stored {
            Some(Stored { place, node, log, sealed })
                if node == self.net.me() && log_of(&place) == Some(log) && seal_of(&self.file).ok() == Some(sealed) =>
            {
                place
            }
            _ => self.store(self.until_move().await).await?,
        };
        loop {
            self.replica.take_seat(place.seat(), place.founder).await?;
            self.place.send_replace(Some(place));
            let next = tokio::select! { next = self.until_move() => next,
                Err(error) = self.hand_over(place) => return Err(error),
                error = self.replica.failure() => return Err(error),
            };
            place = self.store(next).await?;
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

    /// Tends the members until this node should move, and returns where to.
    async fn until_move(&self) -> Place {
        let charter = |recoveries| Charter { recoveries, founded: Time::now(), id: ClusterId(rand::random()) };
        let (charter, founder) = tokio::select! {
            joined = self.tend() => joined.map_or_else(|| (charter(0), true), |joined| (joined, false)),
            () = self.recover.notified() => {
                (charter(self.place.borrow().map_or(0, |place| place.charter.recoveries + 1)), true)
            }
        };
        tracing::info!("{} cluster {}", if founder { "founding" } else { "joining" }, charter.id);
        Place { charter, id: RaftId(rand::random()), founder }
    }

    async fn store(&self, place: Place) -> Result<Place> {
        self.handed_over.send_replace(false);
        let node = self.net.me();
        let (file, log) = (self.file.clone(), self.replica.file(place.seat()));
        let stored = disk::blocking(move || {
            disk::replace(&log, &[])?;
            disk::replace(&file.with_extension("seal"), &[])?;
            disk::replace(
                &file,
                &wire::encode(&Stored { place, node, log: disk::fingerprint(&log)?, sealed: seal_of(&file)? }),
            )
        });
        stored.await.with_context(|| format!("cannot write {}", self.file.display()))?;
        Ok(place)
    }

    /// Returns the cluster to join, or `None` if one is to be founded.
    async fn tend(&self) -> Option<Charter> {
        let (mut membership, mut changed) = (Membership::default(), Instant::now());
        loop {
            let (news, view) = (self.net.peers_changed(), self.view());
            self.net.announce(&view.card());
            match membership.step(&view, Time::now()) {
                Some(Action::Join(charter)) => return Some(charter),
                Some(Action::Found) => return None,
                Some(Action::Change(change)) => {
                    let outcome = timeout(CHANGE, self.replica.change(change.clone())).await;
                    tracing::debug!(?change, ?outcome, "changing the members");
                    changed = Instant::now();
                    sleep(QUICK_TICK).await;
                }
                // One change often makes way for the next, as soon as a newcomer has caught up.
                None => drop(timeout(if changed.elapsed() < 5 * TICK { QUICK_TICK } else { TICK }, news).await),
            }
        }
    }
}
