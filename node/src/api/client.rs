//! The client's side of each request.

use std::fs::File;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use mr_job::protocol::{Extent, Hash, Lines};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::protocol::Request;
use super::{Contacts, Error, Finding, JobView, Links, LogView, Progress, StatusView};
use crate::blob::transfer::{self, Broken};
use crate::disk::Fingerprint;
use crate::input::{self, Chunk, Split};
use crate::p2p::Key;
use crate::task::{JobId, Spec};
use crate::wire::{self, Stream};
use crate::{disk, limits};

/// One connection to a node. What the node refuses, and a lost connection, come back as an [`Error`].
pub struct Client(Stream);

fn lost(_: io::Error) -> Error {
    Error::Disconnected
}

impl Client {
    pub async fn new(mut stream: Stream) -> Result<Self> {
        let silent = |_| Error::Unavailable("the node does not answer; if it is suspended, resume it".into());
        let version: u32 =
            timeout(limits::HANDSHAKE, wire::receive(&mut stream)).await.map_err(silent)?.map_err(lost)?;
        if version != wire::VERSION {
            return Err(Error::Unavailable("the node runs another version of mr-node; restart it".into()).into());
        }
        Ok(Self(stream))
    }

    async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(wire::receive::<Result<T, Error>>(&mut self.0).await.map_err(lost)??)
    }

    async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        wire::send(&mut self.0, &request).await.map_err(lost)?;
        self.answer().await
    }

    /// For a request that answers with reasons to wait until it is done.
    async fn call_patiently(&mut self, request: Request, mut waiting: impl FnMut(&str)) -> Result<()> {
        let mut reason: Option<String> = self.call(request).await?;
        while let Some(text) = reason {
            waiting(&text);
            reason = self.answer().await?;
        }
        Ok(())
    }

    /// Returns once the node has handed everything over, and stopped.
    pub async fn leave(mut self, waiting: impl FnMut(&str)) -> Result<()> {
        self.call_patiently(Request::Leave, waiting).await?;
        let _closed = self.0.read_u8().await;
        Ok(())
    }

    pub async fn recover(&mut self) -> Result<()> {
        self.call(Request::Recover).await
    }

    pub async fn doctor(&mut self, host: Option<String>) -> Result<Vec<Finding>> {
        self.call(Request::Doctor(host)).await
    }

    pub async fn status(&mut self) -> Result<StatusView> {
        self.call(Request::Status).await
    }

    /// Fails unless the node's cluster has a majority within `patience`.
    pub async fn ready(&mut self, patience: Duration) -> Result<()> {
        self.call(Request::Ready(patience.as_millis() as u64)).await
    }

    pub async fn key(&mut self) -> Result<Key> {
        self.call::<String>(Request::Key).await?.parse()
    }

    pub async fn contacts(&mut self) -> Result<Contacts> {
        self.call(Request::Contacts).await
    }

    pub async fn dashboard(&mut self, share: Option<bool>) -> Result<Links> {
        self.call(Request::Dashboard { share }).await
    }

    pub async fn rekey(&mut self, key: &Key) -> Result<()> {
        self.call(Request::Rekey(key.reveal())).await
    }

    pub async fn open(&mut self, job: JobId, spec: Spec) -> Result<()> {
        self.call(Request::Open { job, spec: spec.into() }).await
    }

    /// Has a node on this machine read a chunk of the open job where it lies, and returns whether it will.
    pub async fn lend(&mut self, chunk: &Chunk) -> Result<bool> {
        let source = |lines: &Lines| Some((lines.extent.clone(), disk::fingerprint(&lines.extent.path).ok()?));
        let Some(sources) = chunk.sources.iter().map(source).collect() else { return Ok(false) };
        self.call(Request::Lend { blob: chunk.hash, sources }).await
    }

    /// Sends a chunk of the open job, unless the node has it.
    pub async fn put(&mut self, chunk: &Chunk) -> Result<()> {
        if !self.call(Request::Put { blob: chunk.hash, len: input::size(&chunk.sources) }).await? {
            return Ok(());
        }
        for source in &chunk.sources {
            let unreadable = || format!("cannot read {} again", source.file);
            let file = File::open(&source.extent.path).with_context(unreadable)?;
            match transfer::send(&mut self.0, &file, source.extent.offset, source.extent.len).await {
                Err(Broken::File(error)) => {
                    return Err(error).with_context(unreadable);
                }
                // The node has stopped listening, and may have said why.
                Err(_) => break,
                Ok(()) => {}
            }
        }
        let _ = self.0.flush().await;
        self.answer::<bool>().await.map(drop)
    }

    pub async fn add(&mut self, first: u32, splits: Vec<Split>, last: bool) -> Result<()> {
        self.call(Request::Add { first, splits, last }).await
    }

    /// Returns once the open job would survive any one machine. Until then `waiting` is told for what.
    pub async fn secure(&mut self, waiting: impl FnMut(&str)) -> Result<()> {
        self.call_patiently(Request::Secure, waiting).await
    }

    pub async fn find(&mut self, prefix: &str) -> Result<JobId> {
        self.call(Request::Find(prefix.to_owned())).await
    }

    pub async fn jobs(&mut self) -> Result<Vec<JobView>> {
        self.call(Request::Jobs).await
    }

    pub async fn job(&mut self, job: JobId) -> Result<JobView> {
        self.call(Request::Job(job)).await
    }

    /// Follows a job to its end or, with `until_parts`, until its result can be fetched.
    pub async fn watch(&mut self, job: JobId, until_parts: bool, mut show: impl FnMut(&JobView)) -> Result<Progress> {
        let mut progress: Progress = self.call(Request::Watch { job, until_parts }).await?;
        loop {
            show(&progress.job);
            if progress.is_final() {
                return Ok(progress);
            }
            progress = self.answer_soon().await?;
        }
    }

    /// Silence is counted second by second, so that a pause of this process itself is not held against the node.
    async fn answer_soon<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut answer = std::pin::pin!(self.answer());
        for _ in 0..limits::WATCH_SILENCE.as_secs() {
            if let Ok(answer) = timeout(Duration::from_secs(1), &mut answer).await {
                return answer;
            }
        }
        Err(Error::Disconnected.into())
    }

    /// Writes a part of a job's result to `file`, and checks it.
    pub async fn get(&mut self, job: JobId, blob: Hash, file: &File) -> Result<()> {
        let len = self.call(Request::Get { job, blob }).await?;
        transfer::receive(&mut self.0, file, 0, len, blob).await.map_err(|error| match error {
            Broken::Stream(error) => lost(error).into(),
            _ => anyhow::Error::new(error).context("cannot save a part of the result"),
        })
    }

    /// Opens the node's own copy of a part, if it is on this machine and in sight. That spares sending it.
    pub async fn locate(&mut self, job: JobId, blob: Hash) -> Result<Option<File>> {
        let open = |(extent, expected): (Extent, Fingerprint)| {
            let file = File::open(extent.path).ok()?;
            file.metadata().is_ok_and(|found| Fingerprint::of(&found) == expected).then_some(file)
        };
        Ok(self.call::<Option<_>>(Request::Locate { job, blob }).await?.and_then(open))
    }

    /// Calls `each` with what each attempt printed, in the order of the tasks.
    pub async fn logs(&mut self, job: JobId, mut each: impl FnMut(LogView) -> io::Result<()>) -> Result<()> {
        let mut next = self.call(Request::Logs(job)).await?;
        while let Some(log) = next {
            each(log)?;
            next = self.answer().await?;
        }
        Ok(())
    }

    pub async fn deliver(&mut self, job: JobId) -> Result<()> {
        self.call(Request::Deliver(job)).await
    }

    pub async fn cancel(&mut self, job: JobId) -> Result<()> {
        self.call(Request::Cancel(job)).await
    }

    pub async fn remove(&mut self, job: JobId) -> Result<()> {
        self.call(Request::Remove(job)).await
    }
}
