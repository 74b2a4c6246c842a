//! Stores blobs, and fetches them from the holders that it is given.
//!
//! A blob is named by its BLAKE3 hash. It is checked whenever it crosses the network, and before it is
//! read back after a restart, a change to its file, or ten minutes. A bad copy is dropped.

mod discards;
mod exchange;
mod loans;
mod store;
#[cfg(test)]
mod tests;
pub mod transfer;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, Weak};

use mr_job::protocol::{Extent, Hash};
use tempfile::TempPath;
use tokio::task::JoinSet;

pub use exchange::serve;
pub use store::{Pin, Store};

use crate::disk::blocking;
use crate::p2p::{Net, NodeId};
use transfer::Broken;

/// How many holders a reducer fetches from at once.
const SOURCES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Unfetched {
    /// The last holder that was tried, which may be this node, did not deliver.
    #[error("{1}")]
    Holder(NodeId, Broken),
    /// This node's own disk failed, so another holder would not help.
    #[error("cannot store what was fetched: {0}")]
    Disk(#[from] io::Error),
}

/// A reducer's input. The files of fetched segments go when this is dropped.
pub struct Gathered {
    pub segments: Vec<Extent>,
    _files: Vec<TempPath>,
}

/// This node's store, and its way to the others'.
#[derive(Clone)]
pub struct Blobs {
    pub store: Arc<Store>,
    me: NodeId,
    /// `None` for a machine that works alone.
    net: Option<Net>,
    /// A lock for each blob on its way here, so that it travels once.
    arriving: Arc<Mutex<HashMap<Hash, Weak<tokio::sync::Mutex<()>>>>>,
}

impl Blobs {
    pub fn new(store: Store, net: Option<Net>) -> Self {
        let me = net.as_ref().map_or(NodeId::default(), Net::me);
        Self { store: Arc::new(store), me, net, arriving: Arc::default() }
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    /// Runs `work` on the store, off the threads that answer heartbeats.
    pub async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let store = self.store.clone();
        blocking(move || work(&store)).await
    }

    /// Sees to it that a sound copy of a blob is here, under `pin`.
    pub async fn fetch(&self, blob: Hash, holders: &[NodeId], pin: &Pin) -> Result<(), Unfetched> {
        if self.store.is_at_hand(blob, pin) {
            return Ok(());
        }
        let turn = self.turn(blob);
        let _turn = turn.lock().await;

        let claim = pin.clone();
        if self.on_disk(move |store| store.claim(blob, &claim)).await? {
            return Ok(());
        }
        if holders.contains(&self.me) {
            self.store.note_miss();
        }
        let mut failure = Unfetched::Holder(self.me, no_copy());
        for &holder in holders.iter().filter(|&&holder| holder != self.me) {
            match self.download(holder, &[blob], None).await {
                Ok((draft, _)) => {
                    let pin = pin.clone();
                    return Ok(self.on_disk(move |store| store.insert(draft, blob, &pin)).await?);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn turn(&self, blob: Hash) -> Arc<tokio::sync::Mutex<()>> {
        let mut arriving = self.arriving.lock().unwrap();
        arriving.retain(|_, turn| turn.strong_count() > 0);
        let turn = arriving.get(&blob).and_then(Weak::upgrade).unwrap_or_default();
        arriving.insert(blob, Arc::downgrade(&turn));
        turn
    }

    async fn download(
        &self,
        holder: NodeId,
        blobs: &[Hash],
        part: Option<u32>,
    ) -> Result<(TempPath, Vec<u64>), Unfetched> {
        let (net, draft) = (self.net.as_ref().ok_or(Unfetched::Holder(holder, no_copy()))?, self.store.draft());
        match exchange::download(net, &self.store, holder, blobs, part, &File::create(&draft)?).await {
            Ok(lens) => Ok((draft, lens)),
            Err(Broken::File(error)) => Err(error.into()),
            Err(broken) => Err(Unfetched::Holder(holder, broken)),
        }
    }

    /// Brings segment `part` of each map output within reach, in the order given.
    pub async fn gather(&self, outputs: &[(Hash, NodeId)], part: u32) -> Result<Gathered, Unfetched> {
        let mut by_holder = BTreeMap::<NodeId, Vec<Hash>>::new();
        outputs.iter().for_each(|&(blob, holder)| by_holder.entry(holder).or_default().push(blob));
        // Reducers start at different holders, so that they do not all wait on one link.
        let mut queue = Vec::from_iter(by_holder);
        let start = part as usize % queue.len().max(1);
        queue.rotate_left(start);

        let (mut fetches, mut found, mut files) = (JoinSet::new(), HashMap::new(), Vec::new());
        loop {
            while fetches.len() < SOURCES
                && let Some((holder, blobs)) = queue.pop()
            {
                let this = self.clone();
                fetches.spawn(async move { (holder, this.segments_of(holder, blobs, part).await) });
            }
            let Some(fetched) = fetches.join_next().await else { break };
            let (holder, fetched) = fetched.expect("a fetch does not panic");
            let (segments, file) = fetched?;
            found.insert(holder, segments.into_iter());
            files.extend(file);
        }
        let segments = outputs.iter().filter_map(|(_, holder)| found.get_mut(holder)?.next()).collect();
        Ok(Gathered { segments, _files: files })
    }

    /// One extent for each of `blobs`, and the file that they were fetched into, if any.
    async fn segments_of(
        &self,
        holder: NodeId,
        blobs: Vec<Hash>,
        part: u32,
    ) -> Result<(Vec<Extent>, Option<TempPath>), Unfetched> {
        if holder == self.me {
            let in_place = move |store: &Store, blob| {
                let segment = store.segment(blob, part, false)?.ok_or_else(|| Unfetched::Holder(holder, no_copy()))?;
                Ok(Extent { path: store.path(blob), offset: segment.offset, len: segment.len })
            };
            let find_all = move |store: &Store| blobs.into_iter().map(|blob| in_place(store, blob)).collect();
            return self.on_disk::<Result<_, Unfetched>>(find_all).await.map(|segments| (segments, None));
        }
        let (file, lens) = self.download(holder, &blobs, Some(part)).await?;
        let place = |end: &mut u64, len| {
            Some(Extent { path: file.to_owned(), offset: std::mem::replace(end, *end + len), len })
        };
        Ok((lens.into_iter().scan(0, place).collect(), Some(file)))
    }
}

fn no_copy() -> Broken {
    io::Error::new(ErrorKind::NotFound, "it has no sound copy").into()
}
