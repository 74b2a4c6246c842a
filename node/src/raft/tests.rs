use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StorageError};
use tempfile::TempDir;

use super::database::Database;
use super::machine::{Applier, Lease, replay};
use super::store::LogStore;
use super::types::{Batch, Entry, Types, Vote};
use super::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Numbers(Vec<u64>);

impl Machine for Numbers {
    type Command = u64;

    fn apply(&mut self, _: Time, number: u64) {
        self.0.push(number);
    }
}

fn open(file: &std::path::Path) -> (Database, LogStore, Applier<Numbers>) {
    let database = Database::open(file).unwrap();
    let applier = Applier::open(database.clone(), Lease::new(watch::Sender::default())).unwrap();
    (database.clone(), LogStore::open(database).unwrap(), applier)
}

struct Fresh;

impl StoreBuilder<Types, LogStore, Applier<Numbers>, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, Applier<Numbers>), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let (_, store, applier) = open(&folder.path().join("log"));
        Ok((folder, store, applier))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

fn entry(index: u64) -> Entry {
    let batch = Batch { at: Time(0), commands: vec![wire::encode(&index).into()] };
    Entry { log_id: openraft::testing::log_id::<Types>(1, RaftId(1), index), payload: EntryPayload::Normal(batch) }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_alone_holds_the_vote_the_snapshot_and_the_rest_of_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let (_, mut store, mut applier) = open(&folder.path().join("log"));
    store.blocking_append((0..6).map(entry)).await.unwrap();
    applier.apply(futures::stream::iter((0..3).map(|index| Ok((entry(index), None))))).await.unwrap();
    applier.get_snapshot_builder().await.build_snapshot().await.unwrap();
    store.purge(entry(1).log_id).await.unwrap();
    store.truncate_after(Some(entry(4).log_id)).await.unwrap();
    store.save_vote(&Vote::new(7, RaftId(1))).await.unwrap();

    // A copy of an open file is what a crash leaves.
    std::fs::copy(folder.path().join("log"), folder.path().join("crashed")).unwrap();
    let (database, mut store, mut applier) = open(&folder.path().join("crashed"));
    assert_eq!(store.read_vote().await.unwrap(), Some(Vote::new(7, RaftId(1))));
    assert_eq!(applier.applied_state().await.unwrap().0, Some(entry(2).log_id));
    let kept = store.try_get_log_entries(..).await.unwrap();
    assert_eq!(kept.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>(), [2, 3, 4]);
    assert_eq!(replay::<Numbers>(&database).unwrap(), Numbers(vec![0, 1, 2, 3, 4]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_instance_neither_writes_nor_stores_the_next_ones_state() {
    let (folder, state) = (tempfile::tempdir().unwrap(), watch::Sender::<Numbers>::default());
    let lease = Lease::new(state.clone());
    let mut applier = Applier::open(Database::open(&folder.path().join("log")).unwrap(), lease.clone()).unwrap();
    lease.end();
    assert!(applier.apply(futures::stream::iter([Ok((entry(0), None))])).await.is_err());
    assert!(applier.get_snapshot_builder().await.build_snapshot().await.is_err());
    assert_eq!(*state.borrow(), Numbers::default());
}
