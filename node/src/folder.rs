//! A node's data folder: what lies where, its format version, and the lock that keeps it to one node.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::disk;
use crate::p2p::Key;

/// The version of everything in the folder.
const FORMAT: &str = "1";

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    /// The folder at `path`, or the user's own. Nothing is made yet.
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let path = match path {
            Some(path) => std::path::absolute(path).context("--data-dir needs a folder")?,
            None => dirs::data_local_dir().context("this user has no home folder; give --data-dir")?.join("mr-node"),
        };
        Ok(Self(path))
    }

    /// Makes the folder if need be, and keeps other nodes out of it for as long as the file is open.
    pub fn lock(&self) -> Result<File> {
        let name = self.0.display();
        // What the node makes here it also deletes, so none of it may be someone else's.
        if let Some(taken) = self.own_paths().iter().find(|path| path.exists() && !self.0.join("format").exists()) {
            bail!("{} is in a node's way; give --data-dir a new or empty folder", taken.display());
        }
        let open = || {
            disk::make_folder(&self.0)
                .and_then(|()| File::options().append(true).create(true).open(self.0.join("lock")))
        };
        let lock = open().with_context(|| format!("cannot use {name} as the data folder"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("a node already runs in {name}; give a second one its own --data-dir")
            }
            Err(TryLockError::Error(error)) => {
                bail!("cannot lock {name}: {error}; choose another --data-dir")
            }
        }
        let format = disk::read_or_make(&self.0.join("format"), || format!("{FORMAT}\n").into_bytes())?;
        let format = String::from_utf8_lossy(format.trim_ascii());
        ensure!(format == FORMAT, "{name} is in format {format}, which this version cannot read; upgrade mr-node");
        Ok(lock)
    }

    /// The place comes first, since it vouches for the rest.
    fn own_paths(&self) -> [PathBuf; 8] {
        [
            self.place(),
            self.place().with_extension("seal"),
            self.identity(),
            self.book(),
            self.raft(),
            self.store(),
            self.token(),
            self.uploads(),
        ]
    }

    /// Deletes all that made it a node of a cluster.
    pub fn wipe(&self) -> Result<()> {
        let key = Some(self.key()).filter(|path| Key::load(path).is_ok());
        for path in self.own_paths().into_iter().chain([self.last_job()]).chain(key) {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            ensure!(removed.is_ok() || !path.exists(), "cannot delete {}", path.display());
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn key(&self) -> PathBuf {
        self.0.join("key")
    }

    pub fn identity(&self) -> PathBuf {
        self.0.join("identity")
    }

    /// The local API.
    pub fn socket(&self) -> PathBuf {
        self.0.join("api.sock")
    }

    /// Peers' addresses.
    pub fn book(&self) -> PathBuf {
        self.0.join("peers")
    }

    /// Which cluster the node is in.
    pub fn place(&self) -> PathBuf {
        self.0.join("cluster")
    }

    pub fn raft(&self) -> PathBuf {
        self.0.join("raft")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// What the dashboard asks for.
    pub fn token(&self) -> PathBuf {
        self.0.join("dashboard-token")
    }

    /// Files on their way from the dashboard into a job.
    pub fn uploads(&self) -> PathBuf {
        self.0.join("dashboard-uploads")
    }

    /// The id of the latest job that was started from here.
    pub fn last_job(&self) -> PathBuf {
        self.0.join("last-job")
    }
}
