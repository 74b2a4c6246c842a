//! One Raft instance's file: its log, vote and snapshot in redb, behind a thread that writes in groups.
//!
//! Writes reach the disk in the order that they were queued.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::types::Entry;
use crate::{disk, wire};

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

/// The log is read from memory, so redb needs little cache.
const CACHE: usize = 1 << 20;
/// Groups of writes that may wait for the disk.
const QUEUE: usize = 1024;

pub(super) enum Write {
    Append(u64, Vec<u8>),
    Delete((Bound<u64>, Bound<u64>)),
    Set(&'static str, Vec<u8>),
}

type Flushed = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(super) struct Database {
    file: Arc<redb::Database>,
    queue: mpsc::Sender<(Vec<Write>, Flushed)>,
}

impl Database {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = redb::Builder::new().set_cache_size(CACHE).create(path).map_err(io::Error::other)?;
        // Makes the tables, so that readers find them.
        commit(&file, &[]).map_err(io::Error::other)?;
        disk::flush(disk::parent(path))?;
        let (file, (queue, mut queued)) = (Arc::new(file), mpsc::channel::<(Vec<Write>, Flushed)>(QUEUE));
        let writer = file.clone();
        std::thread::Builder::new().name("raft-writer".into()).spawn(move || {
            let (mut group, mut outcome) = (Vec::new(), Ok(()));
            while queued.blocking_recv_many(&mut group, QUEUE) > 0 {
                // After one failure nothing more is written, so that the log has no gap.
                let writes = group.iter().flat_map(|(writes, _)| writes);
                outcome = outcome.and_then(|()| commit(&writer, writes).map_err(|error| error.to_string()));
                group.drain(..).for_each(|(_, flushed)| flushed(outcome.clone().map_err(io::Error::other)));
            }
        })?;
        Ok(Self { file, queue })
    }

    /// Queues writes that land together, and calls `flushed` once they are on disk.
    pub async fn queue(
        &self,
        writes: Vec<Write>,
        flushed: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        self.queue.send((writes, Box::new(flushed))).await.map_err(|_| io::Error::other("the log's writer stopped"))
    }

    /// Returns once these writes, and all before them, are on disk.
    pub async fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let (sender, flushed) = oneshot::channel();
        self.queue(writes, |outcome| drop(sender.send(outcome))).await?;
        flushed.await.map_err(io::Error::other)?
    }

    pub fn fact<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let read = || Ok(self.file.begin_read()?.open_table(FACTS)?.get(name)?);
        let bytes = read().map_err(io::Error::other::<redb::Error>)?;
        bytes.map(|bytes| wire::decode(bytes.value())).transpose()
    }

    pub fn entries(&self) -> io::Result<BTreeMap<u64, Entry>> {
        let read = || {
            let mut entries = BTreeMap::new();
            for row in self.file.begin_read()?.open_table(LOG)?.iter()? {
                let (index, bytes) = row?;
                entries.insert(index.value(), wire::decode(bytes.value())?);
            }
            Ok(entries)
        };
        read().map_err(io::Error::other::<redb::Error>)
    }
}

fn commit<'a>(file: &redb::Database, writes: impl IntoIterator<Item = &'a Write>) -> Result<(), redb::Error> {
    let transaction = file.begin_write()?;
    {
        let (mut log, mut facts) = (transaction.open_table(LOG)?, transaction.open_table(FACTS)?);
        for write in writes {
            match write {
                Write::Append(index, bytes) => drop(log.insert(index, bytes.as_slice())?),
                Write::Delete(range) => log.retain_in(*range, |_, _| false)?,
                Write::Set(name, bytes) => drop(facts.insert(name, bytes.as_slice())?),
            }
        }
    }
    Ok(transaction.commit()?)
}
