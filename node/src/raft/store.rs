//! openraft's log store. It reads from a copy in memory, so that a slow disk never delays a heartbeat.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, RwLock};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::database::{Database, Write};
use super::types::{Entry, LogId, Types, Vote, size};
use crate::wire::encode;

/// Bytes of entries in one message to a follower, unless one entry is larger.
const MESSAGE: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct LogStore {
    database: Database,
    memory: Arc<RwLock<Memory>>,
}

struct Memory {
    entries: BTreeMap<u64, Entry>,
    vote: Option<Vote>,
    committed: Option<LogId>,
    purged: Option<LogId>,
}

impl LogStore {
    pub fn open(database: Database) -> io::Result<Self> {
        let memory = Memory {
            entries: database.entries()?,
            vote: database.fact("vote")?,
            committed: database.fact("committed")?,
            purged: database.fact("purged")?,
        };
        Ok(Self { database, memory: Arc::new(RwLock::new(memory)) })
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let memory = self.memory.read().unwrap();
        // A map panics on a range that ends before it starts.
        let from_start = memory.entries.range((range.start_bound(), Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (memory, mut bytes) = (self.memory.read().unwrap(), 0);
        let mut fits = |entry: &Entry| {
            let before = bytes;
            bytes += size(entry);
            before < MESSAGE
        };
        let entries = memory.entries.range(start..).take_while(|&(&index, entry)| index < end && fits(entry));
        Ok(entries.map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.read().unwrap().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.read().unwrap();
        let last = memory.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: last.or(memory.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.database.write(vec![Write::Set("vote", encode(vote))]).await?;
        self.memory.write().unwrap().vote = Some(*vote);
        Ok(())
    }

    /// It reaches the disk with the next append. Until then a restart just starts further back, and
    /// nothing reads or acts on the state before it has caught up.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.memory.write().unwrap().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.memory.read().unwrap().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut writes = Vec::new();
        {
            let mut memory = self.memory.write().unwrap();
            for entry in entries {
                writes.push(Write::Append(entry.log_id.index, encode(&entry)));
                memory.entries.insert(entry.log_id.index, entry);
            }
            writes.extend(memory.committed.map(|committed| Write::Set("committed", encode(&committed))));
        }
        self.database.queue(writes, |outcome| callback.io_completed(outcome)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_gone = last.map_or(0, |last| last.index + 1);
        self.memory.write().unwrap().entries.split_off(&first_gone);
        self.database.write(vec![Write::Delete((Bound::Included(first_gone), Bound::Unbounded))]).await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        {
            let mut memory = self.memory.write().unwrap();
            memory.entries = memory.entries.split_off(&(upto.index + 1));
            memory.purged = Some(upto);
        }
        let writes =
            vec![Write::Set("purged", encode(&upto)), Write::Delete((Bound::Unbounded, Bound::Included(upto.index)))];
        // A failure here fails every later write, and is reported with those.
        self.database.queue(writes, drop).await
    }
}
