//! This node's part in a replicated log. It outlives the Raft instances that it runs, one at a time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_bytes::ByteBuf;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::batcher::{Proposal, QUEUE, next_batch};
use super::database::Database;
use super::instance::Instance;
use super::network::{Ask, Envelope};
use super::{Change, Machine, Seat, Status, machine};
use crate::disk::{self, blocking};
use crate::p2p::Net;
use crate::wire::{self, Stream};

/// The pause before a question is put again, when there is no leader to answer it.
const RETRY: Duration = Duration::from_millis(20);

pub struct Replica<M: Machine> {
    net: Net,
    /// Holds a file for each seat: the current one, and any whose records are yet to be handed over.
    folder: PathBuf,
    pub(super) state: watch::Sender<M>,
    current: watch::Sender<Option<Arc<Instance<M>>>>,
    /// Files of earlier seats that this process may still have open, and so cannot open again.
    retired: Mutex<BTreeMap<PathBuf, Database>>,
    proposals: mpsc::Sender<Proposal<()>>,
}

impl<M: Machine> Replica<M> {
    /// A replica with no seat yet.
    pub fn new(net: Net, folder: &Path) -> Result<Arc<Self>> {
        disk::make_folder(folder)?;
        let (proposals, queue) = mpsc::channel(QUEUE);
        let (state, current, retired) = Default::default();
        let replica = Arc::new(Self { net, folder: folder.to_owned(), state, current, retired, proposals });
        tokio::spawn(replica.clone().write_proposals(queue));
        Ok(replica)
    }

    fn instance(&self) -> Option<Arc<Instance<M>>> {
        self.current.borrow().clone()
    }

    pub fn file(&self, seat: Seat) -> PathBuf {
        self.folder.join(format!("{}.redb", seat.id))
    }

    /// Stops the running instance and starts the one for `seat`, whose state takes the old one's place.
    /// A `founder` starts the cluster; any other node waits for the leader to add it.
    pub async fn take_seat(&self, seat: Seat, founder: bool) -> Result<()> {
        if let Some(old) = self.current.send_replace(None) {
            let database = old.stop().await?;
            self.retired.lock().unwrap().insert(self.file(old.seat), database);
        }
        let file = self.file(seat);
        let instance = Instance::start(&self.net, seat, &file, &self.state).await;
        let instance = instance.with_context(|| unreadable(&file))?;
        if founder {
            instance.found().await?;
        }
        self.current.send_replace(Some(Arc::new(instance)));
        Ok(())
    }

    /// For each seat but `current`: its file, and all that it knew, even what was never committed.
    pub async fn former_states(&self, current: Seat) -> Result<Vec<(PathBuf, M)>> {
        let mut states = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let file = entry?.path();
            if file != self.file(current) && file.extension().is_some_and(|end| end == "redb") {
                let (open, path) = (self.retired.lock().unwrap().get(&file).cloned(), file.clone());
                let replay = move || {
                    let database = open.map_or_else(|| Database::open(&path), Ok)?;
                    std::io::Result::Ok((machine::replay(&database)?, database))
                };
                let replayed = blocking(replay).await;
                let (state, database) = replayed.with_context(|| unreadable(&file))?;
                self.retired.lock().unwrap().insert(file.clone(), database);
                states.push((file, state));
            }
        }
        Ok(states)
    }

    /// Deletes a former seat's file.
    pub fn wipe(&self, file: &Path) -> Result<()> {
        self.retired.lock().unwrap().remove(file);
        std::fs::remove_file(file).with_context(|| format!("cannot delete {}", file.display()))
    }

    pub fn status(&self) -> Status {
        self.instance().map(|instance| instance.status()).unwrap_or_default()
    }

    pub(super) fn is_leading(&self) -> bool {
        self.instance().is_some_and(|instance| instance.is_leading())
    }

    /// Changes the members, on the leader. It waits for a majority without limit.
    pub async fn change(&self, change: Change) -> Result<()> {
        self.instance().context("this node has no seat")?.change(change).await
    }

    /// Ends only if the running instance stops by itself, as when its disk fails.
    pub async fn failure(&self) -> anyhow::Error {
        let mut current = self.current.subscribe();
        loop {
            let instance = current.borrow_and_update().clone();
            tokio::select! {
                biased;
                _ = current.changed() => {}
                Some(cause) = async { Some(instance?.failure().await) } => {
                    return anyhow!("the log in {} failed: {cause}", self.folder.display());
                }
            }
        }
    }

    /// Answers messages until the stream ends. One that is for another seat ends it.
    pub async fn serve(self: Arc<Self>, mut stream: Stream) -> Result<()> {
        while let Ok(Envelope { to, message }) = wire::receive(&mut stream).await {
            let instance = self.instance().filter(|instance| instance.seat == to).context("it is for another seat")?;
            instance.handle(message, &mut stream).await?;
        }
        Ok(())
    }

    async fn try_ask(&self, ask: Ask) -> bool {
        let answered = async { self.instance()?.ask(ask).await }.await.is_some();
        if !answered {
            sleep(RETRY).await;
        }
        answered
    }

    pub(super) async fn ask(&self, ask: impl Fn() -> Ask) {
        while !self.try_ask(ask()).await {}
    }

    pub(super) async fn propose(&self, commands: Vec<ByteBuf>) {
        let (applied, wait) = oneshot::channel();
        if self.proposals.send(Proposal { commands, applied }).await.is_err() || wait.await.is_err() {
            // The process is shutting down, and the caller must not take that for success.
            std::future::pending().await
        }
    }

    /// Asks the leader for one write at a time, which carries all that was proposed while the last was on its way.
    async fn write_proposals(self: Arc<Self>, mut queue: mpsc::Receiver<Proposal<()>>) {
        while let Some(mut batch) = next_batch(&mut queue).await {
            loop {
                batch.retain(|proposal| !proposal.applied.is_closed());
                let commands = batch.iter().flat_map(|proposal| proposal.commands.iter().cloned());
                if batch.is_empty() || self.try_ask(Ask::Write(commands.collect())).await {
                    break;
                }
            }
            batch.into_iter().for_each(|proposal| _ = proposal.applied.send(()));
        }
    }
}

fn unreadable(file: &Path) -> String {
    format!("cannot read the log in {} (without that file, the node gets a new one from its peers)", file.display())
}
