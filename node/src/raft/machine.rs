//! openraft's state machine: it applies entries to a [`Machine`] in memory, and keeps its snapshots.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use serde_bytes::ByteBuf;
use tokio::sync::{Mutex, watch};
use tokio::task::block_in_place;

use super::Machine;
use super::database::{Database, Write};
use super::types::{Batch, LogId, Membership, Snapshot, SnapshotMeta, Types};
use crate::disk::blocking;
use crate::wire;

const SNAPSHOT: &str = "snapshot";

/// One instance's use of the state that all share in turn. openraft's shutdown leaves its applier running,
/// so the lease is what keeps that out of the next cluster's state.
pub(super) struct Lease<M> {
    state: watch::Sender<M>,
    ended: AtomicBool,
}

impl<M> Lease<M> {
    pub fn new(state: watch::Sender<M>) -> Arc<Self> {
        Arc::new(Self { state, ended: AtomicBool::new(false) })
    }

    pub fn end(&self) {
        self.state.send_modify(|_| self.ended.store(true, Ordering::Relaxed));
    }

    fn read<T>(&self, look: impl FnOnce(&M) -> T) -> io::Result<T> {
        let state = self.state.borrow();
        self.check().map(|()| look(&state))
    }

    fn modify(&self, change: impl FnOnce(&mut M)) -> io::Result<()> {
        self.state.send_modify(|state| drop(self.check().map(|()| change(state))));
        self.check()
    }

    fn check(&self) -> io::Result<()> {
        if self.ended.load(Ordering::Relaxed) { Err(io::Error::other("the node has moved on")) } else { Ok(()) }
    }
}

pub(super) struct Applier<M> {
    shelf: Shelf,
    state: Arc<Lease<M>>,
    /// The last entry that `state` holds.
    applied: watch::Sender<Option<LogId>>,
    membership: Membership,
}

impl<M: Machine> Applier<M> {
    /// Sets `state` to the stored snapshot, or to nothing.
    pub fn open(database: Database, state: Arc<Lease<M>>) -> io::Result<Self> {
        let (meta, restored) = restore(&database)?;
        state.modify(|state| *state = restored)?;
        let shelf = Shelf { database, last: Arc::new(Mutex::new(meta.last_log_id)) };
        Ok(Self { shelf, state, applied: watch::Sender::new(meta.last_log_id), membership: meta.last_membership })
    }

    pub fn applied(&self) -> watch::Receiver<Option<LogId>> {
        self.applied.subscribe()
    }
}

fn restore<M: Machine>(database: &Database) -> io::Result<(SnapshotMeta, M)> {
    let Some((meta, bytes)) = database.fact::<(_, ByteBuf)>(SNAPSHOT)? else { return Ok(Default::default()) };
    Ok((meta, wire::decode(&bytes)?))
}

/// All that an instance's file knows, with the entries that were never known to be committed.
pub(super) fn replay<M: Machine>(database: &Database) -> io::Result<M> {
    let (meta, mut state) = restore(database)?;
    for entry in database.entries()?.split_off(&meta.last_log_id.map_or(0, |last| last.index + 1)).values() {
        if let EntryPayload::Normal(batch) = &entry.payload {
            apply(&mut state, batch);
        }
    }
    Ok(state)
}

fn apply<M: Machine>(state: &mut M, batch: &Batch) {
    for command in &batch.commands {
        match wire::decode(command) {
            Ok(command) => state.apply(batch.at, command),
            Err(error) => tracing::error!("skipping a command that cannot be read: {error}"),
        }
    }
}

/// The one stored snapshot.
#[derive(Clone)]
struct Shelf {
    database: Database,
    /// Its last entry. A snapshot that was slow to build must not replace a newer one from the leader.
    last: Arc<Mutex<Option<LogId>>>,
}

impl Shelf {
    async fn store(&self, snapshot: &Snapshot) -> io::Result<()> {
        let mut last = self.last.lock().await;
        if snapshot.meta.last_log_id >= *last {
            let bytes = wire::encode(&(&snapshot.meta, &snapshot.snapshot));
            self.database.write(vec![Write::Set(SNAPSHOT, bytes)]).await?;
            *last = snapshot.meta.last_log_id;
        }
        Ok(())
    }
}

impl<M: Machine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotData = ByteBuf;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((*self.applied.borrow(), self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(batch) => self.state.modify(|state| apply(state, &batch))?,
                EntryPayload::Membership(members) => self.membership = Membership::new(Some(entry.log_id), members),
            }
            self.applied.send_replace(Some(entry.log_id));
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let meta = SnapshotMeta { last_log_id: *self.applied.borrow(), last_membership: self.membership.clone() };
        let bytes = block_in_place(|| self.state.read(wire::encode)).ok();
        Builder { shelf: self.shelf.clone(), snapshot: bytes.map(|bytes| Snapshot { meta, snapshot: bytes.into() }) }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: ByteBuf) -> io::Result<()> {
        let installed = block_in_place(|| wire::decode(&snapshot))?;
        self.shelf.store(&Snapshot { meta: meta.clone(), snapshot }).await?;
        self.state.modify(|state| *state = installed)?;
        self.membership = meta.last_membership.clone();
        self.applied.send_replace(meta.last_log_id);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let database = self.shelf.database.clone();
        let stored = blocking(move || database.fact(SNAPSHOT)).await?;
        Ok(stored.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

/// A snapshot that was taken, and is yet to be stored.
pub(super) struct Builder {
    shelf: Shelf,
    /// `None` if the lease had ended.
    snapshot: Option<Snapshot>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = ByteBuf;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot.take().ok_or_else(|| io::Error::other("there is no snapshot to store"))?;
        self.shelf.store(&snapshot).await.map(|()| snapshot)
    }
}
