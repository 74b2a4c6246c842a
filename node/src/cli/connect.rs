//! Finds the node that a command is for, the key to show it, and the job that the user means.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::net::UnixStream;

use super::args::{JobRef, Target};
use crate::api::{Client, Error};
use crate::folder::Folder;
use crate::p2p::{self, AdmissionError, Key};
use crate::task::JobId;
use crate::{disk, wire};

/// The key in `MR_KEY`, which comes before any file.
pub fn key_from_environment() -> Result<Option<Key>> {
    let text = std::env::var_os("MR_KEY").filter(|text| !text.is_empty());
    text.map(|text| text.to_string_lossy().parse().context("in MR_KEY")).transpose()
}

impl Target {
    pub fn folder(&self) -> Result<Folder> {
        Folder::new(self.data_dir.as_deref())
    }

    pub fn key_file(&self) -> Result<PathBuf> {
        self.key_file.clone().map_or_else(|| Ok(self.folder()?.key()), Ok)
    }

    /// Whether the user named a node, so that no other will do.
    pub fn is_explicit(&self) -> bool {
        self.data_dir.is_some() || self.host.is_some()
    }

    pub async fn connect(&self) -> Result<Client> {
        match &self.host {
            Some(host) => Client::new(self.dial(host).await?).await,
            None => self.connect_here().await?.with_context(|| {
                let folder = self.data_dir.as_ref().map(|folder| format!(" --data-dir {}", folder.display()));
                Error::Unavailable(format!(
                    "no node is running; start one with `mr-node{}`",
                    folder.unwrap_or_default()
                ))
            }),
        }
    }

    /// A connection to the node in the data folder, if one runs there.
    pub async fn connect_here(&self) -> Result<Option<Client>> {
        let socket = self.folder()?.socket();
        match UnixStream::connect(&socket).await {
            Ok(stream) => Client::new(Box::new(stream)).await.map(Some),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                let owner = format!("only the node's own user may open {}; run this as that user", socket.display());
                Err(Error::Unavailable(owner).into())
            }
            Err(_) => Ok(None),
        }
    }

    async fn dial(&self, host: &str) -> Result<wire::Stream> {
        let key = key_from_environment()?.map_or_else(|| Key::load(&self.key_file()?), |key| Ok(Some(key)))?;
        let key = key.context("this machine has no cluster key; give --key-file or MR_KEY, or run `mr-node join`")?;
        let addresses = p2p::resolve(host).await;
        let mut trouble = format!("cannot find {host}; check the name");
        for address in addresses.into_iter().flatten() {
            trouble = match p2p::connect_client(&p2p::Address::Tcp(address), &key).await {
                Ok(stream) => return Ok(stream),
                Err(AdmissionError::Refused(refusal)) => {
                    return Err(Error::Unavailable(format!("{host} {refusal}; {}", refusal.remedy())).into());
                }
                Err(AdmissionError::Io(_)) => {
                    format!("no node answers at {address}; check that one runs there, and that its port is open")
                }
            };
        }
        Err(Error::Unavailable(trouble).into())
    }

    /// A connection to a node that has caught up, and the job that the user means.
    pub async fn find(&self, job: &JobRef) -> Result<(Client, JobId)> {
        let mut client = self.connect().await?;
        let id = match job.id.as_str() {
            "last" => {
                let stored = disk::read(&self.folder()?.last_job())?;
                let stored = stored.context(
                    "no job was started from this data folder, or the last ran alone; `mr-node jobs` lists the rest",
                )?;
                client.find(String::from_utf8_lossy(&stored).trim()).await?
            }
            prefix => client.find(&prefix.to_lowercase()).await?,
        };
        Ok((client, id))
    }

    /// Keeps `last` from standing for an older job, after one that no node knows of.
    pub fn forget_last(&self) {
        let _ = self.folder().map(|folder| std::fs::remove_file(folder.last_job()));
    }

    /// Makes `job` the one that `last` stands for. A job is not given up for the lack of that.
    pub fn remember(&self, job: JobId) {
        let store = || {
            let folder = self.folder()?;
            disk::make_folder(folder.path())?;
            anyhow::Ok(std::fs::write(folder.last_job(), format!("{job}\n"))?)
        };
        if let Err(error) = store() {
            super::text::note(format!("`last` will not stand for this job: {error:#}"));
        }
    }
}
