//! Sends a planned job to a node, and remembers enough to go on through another.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use mr_job::protocol::Hash;
use tokio::sync::mpsc;

use super::plan::{Originals, Plan};
use super::progress::Meter;
use crate::api::Client;
use crate::input::{self, Batch, Chunk};
use crate::task::{JobId, Spec};

/// Batches that are read ahead of the one being sent.
const AHEAD: usize = 2;
/// Bytes per file from which a chunk is read where it lies. Smaller files are quicker to copy than to open twice.
const LEND: u64 = 64 << 10;

pub struct Sender {
    pub id: JobId,
    spec: Spec,
    /// Every chunk that has been made, and those of them that the spec names.
    chunks: HashMap<Hash, Chunk>,
    required: Vec<Hash>,
    /// The `None` that ends the input is sent too, so a reader that dies cannot pass for the end.
    batches: mpsc::Receiver<Result<Option<Batch>>>,
    /// The batch that no node has acknowledged yet, and how many splits came before it.
    unsent: Option<Batch>,
    first: u32,
    is_read: bool,
    is_sealed: bool,
    /// Whether tasks read any of the user's own files.
    is_read_in_place: bool,
    originals: Originals,
}

impl Sender {
    /// With `in_place`, the node reads the user's files and no chunks are made of them.
    pub fn new(plan: Plan, id: JobId, in_place: bool) -> Result<Self> {
        let Plan { mut spec, mut chunks, sample, mut splitter, originals } = plan;
        if let Some(mut sample) = sample.map(|lines| Batch::new(vec![lines], in_place)).transpose()? {
            spec.sample = sample.splits.pop();
            chunks.extend(sample.chunk);
        }
        let (sender, batches) = mpsc::channel(AHEAD);
        std::thread::spawn(move || while sender.blocking_send(Batch::next(&mut splitter, in_place)).is_ok() {});
        let required = chunks.iter().map(|chunk| chunk.hash).collect();
        let (chunks, (unsent, first, is_read, is_sealed)) =
            (chunks.into_iter().map(|chunk| (chunk.hash, chunk)).collect(), Default::default());
        Ok(Self {
            id,
            spec,
            chunks,
            required,
            batches,
            unsent,
            first,
            is_read,
            is_sealed,
            is_read_in_place: in_place,
            originals,
        })
    }

    /// Opens the job on a new connection, gives it the splits that it lacks as they are found, and seals it.
    pub async fn send(&mut self, client: &mut Client) -> Result<()> {
        let meter = Meter::for_input(self.spec.size);
        client.open(self.id, self.spec.clone()).await?;
        for blob in &self.required {
            client.put(&self.chunks[blob]).await?;
        }
        while !self.is_read {
            if let Some(Batch { chunk, splits }) = &self.unsent {
                if let Some(chunk) = chunk {
                    let size = input::size(&chunk.sources);
                    let is_worth_lending = !self.spec.durable && size >= LEND * chunk.sources.len() as u64;
                    if is_worth_lending && client.lend(chunk).await? {
                        self.is_read_in_place = true;
                    } else {
                        client.put(chunk).await?;
                    }
                    meter.sent(size);
                }
                client.add(self.first, splits.clone(), false).await?;
                self.first += splits.len() as u32;
            }
            self.chunks.extend(self.unsent.take().and_then(|batch| batch.chunk).map(|chunk| (chunk.hash, chunk)));
            self.unsent = self.batches.recv().await.context("reading the input stopped")??;
            self.is_read = self.unsent.is_none();
        }
        if !self.is_read_in_place && !self.is_sealed {
            self.originals.confirm(self.chunks.values())?;
        }
        client.add(self.first, Vec::new(), true).await?;
        self.is_sealed = true;
        Ok(())
    }

    /// Fails if tasks may have read two versions of a file.
    pub fn confirm(&self) -> Result<()> {
        if self.is_read_in_place { self.originals.confirm(self.chunks.values()) } else { Ok(()) }
    }

    /// Sends chunks again that the cluster has lost. The node checks that they are what they were.
    pub async fn replace(&self, client: &mut Client, lost: &BTreeSet<Hash>) -> Result<()> {
        for blob in lost {
            client.put(self.chunks.get(blob).context("the node asks for input that was never sent")?).await?;
            client.add(self.first, Vec::new(), true).await?;
        }
        Ok(())
    }
}
