//! A node's limits and timings, each with its unit and reason. The engine's are in `mr_job::limits`.

use std::time::Duration;

/// Map tasks in one job. Every node holds a record of each in memory.
pub const MAP_TASKS: usize = 1_000_000;

/// Files in one split, which keeps an entry of the replicated log small.
pub const FILES_PER_SPLIT: usize = 2_000;

/// Ended jobs of `run` whose records are kept. They are in every node's memory, and nobody removes them.
pub const HISTORY: usize = 200;

/// Tasks in those records, past which no older one is kept.
pub const HISTORY_TASKS: usize = 20_000;

/// Elections, joins and losses that the dashboard can show.
pub const EVENTS: usize = 100;

/// Blobs in the cache. Each costs memory, and time at a start, however small it is.
pub const CACHED_BLOBS: usize = 4_096;

/// Bytes that a node leaves free on its disk when it takes input, for its log and its owner.
pub const DISK_RESERVE: u64 = 64 << 20;

/// Tabs on one node, and closed ones whose names are remembered. Each has a record on every node.
pub const TABS: usize = 256;

/// Slots that one tab may lend, each of which is a process on its node.
pub const TAB_SLOTS: u32 = 64;

/// Bytes of `--memory` that each slot must be left with for a tab to get more. A runner also holds its batches.
pub const TAB_SLOT_MEMORY: u64 = 4 * SLOT_MEMORY;

/// Bytes of side files in a job for browsers. They pass through the node's memory for every task.
pub const TAB_FILES: u64 = 8 << 20;

/// Bytes in one message from a tab, and in all its replies to one batch. They are held until they are read.
pub const TAB_MESSAGE: usize = 16 << 20;
pub const TAB_REPLY: usize = 256 << 20;

/// How long a tab may say nothing before its tasks move. It is asked every second.
pub const TAB_SILENCE: Duration = Duration::from_secs(10);

/// Connections to one HTTP port. A browser opens up to six.
pub const HTTP_CONNECTIONS: usize = 1024;

/// Files, and bytes in any other field, that the dashboard submits at once. They go on a command line.
pub const UPLOADS: usize = 2_000;
pub const FORM_FIELD: usize = 64 << 10;

/// Bytes in a job's parameters together. They travel through the replicated log.
pub const PARAMS: usize = 1 << 20;

/// Bytes in a job's executable, which is read whole to find its label.
pub const EXECUTABLE: u64 = 1 << 30;

/// Bytes at the end of what an attempt prints that are kept. The node holds them while it runs.
pub const LOG: usize = 64 << 10;

/// Bytes of a task's error that are kept. They travel through the replicated log.
pub const ERROR: usize = 4 << 10;

/// Failures that succeed elsewhere, beyond its successes, after which a node sits a job out. One may be chance.
pub const BLAME: i64 = 2;

/// Times that a task may lose its node before it is taken for the cause.
pub const LOSSES: usize = 12;

/// Bytes in one message from a client or an admitted peer. The longest is a snapshot.
pub const MESSAGE: usize = 1 << 30;

/// Bytes in one message from a peer that has not proved that it holds the key.
pub const STRANGER_MESSAGE: usize = 1 << 10;

/// Connections that may be proving themselves at once. Anyone on the LAN can open them, and each holds buffers.
pub const HANDSHAKES: usize = 256;

/// Streams on one connection, which is the most that yamux's receive window allows.
pub const STREAMS: usize = 4096;

/// Addresses that a node dials, and strangers that it remembers. Anyone on the LAN can announce some.
pub const ADDRESSES: usize = 1024;

/// Bytes that a node keeps for itself out of `--memory`.
pub const NODE_MEMORY: u64 = 24 << 20;

/// The fewest bytes that a slot works with.
pub const SLOT_MEMORY: u64 = 4 << 20;

/// How long a connection has to prove itself.
pub const HANDSHAKE: Duration = Duration::from_secs(5);

/// How long a peer may say nothing before its connection is closed. It speaks every second.
pub const SILENCE: Duration = Duration::from_secs(5);

/// How long a node may be out of touch before its tasks move. It covers a redial.
pub const ABSENCE: Duration = Duration::from_millis(1500);

/// How long a job that needs its client outlives it.
pub const CLIENT_ABSENCE: Duration = Duration::from_secs(60);

/// How long a node may say nothing to a command that watches a job. It speaks every second, or after an election.
pub const WATCH_SILENCE: Duration = Duration::from_secs(15);

/// How long `run` looks for another node after losing its own. It covers a restart and an election.
pub const RECONNECT: Duration = Duration::from_secs(20);

/// How long a task tries to fetch from a node that the leader still hears from.
pub const FETCH: Duration = Duration::from_secs(15);

/// How long a command waits for a majority. It covers several elections.
pub const MAJORITY: Duration = Duration::from_secs(6);

/// How long a node that is stopping tries to hand its duties over.
pub const HAND_OVER: Duration = Duration::from_secs(3);

/// How long `run` waits for a majority before it works alone.
pub const MAJORITY_FOR_RUN: Duration = Duration::from_secs(3);

/// How long a removed job is remembered, so that a returning node cannot bring it back; and a missing node.
pub const REMOVAL: Duration = Duration::from_secs(30 * 24 * 3600);
