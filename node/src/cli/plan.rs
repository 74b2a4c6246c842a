//! Turns a job's arguments into what a node needs, and sends it.
//!
//! All that can be checked is checked before a node hears of the job.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mr_job::label::Label;
use mr_job::protocol::{Extent, Lines, Params, VERSION};
use tokio::sync::mpsc;

use super::args::JobArgs;
use crate::api::Client;
use crate::input::{self, Batch, Chunk, SplitBy, Splitter};
use crate::limits;
use crate::task::builtin::{self, BuiltIn};
use crate::task::{JobId, Program, Spec};

/// Batches that are read ahead of the one being sent.
const AHEAD: usize = 2;

pub struct Plan {
    pub id: JobId,
    /// Bytes of input.
    pub size: u64,
    spec: Spec,
    executable: Option<Chunk>,
    sample: Option<Vec<Lines>>,
    splitter: Splitter,
}

impl Plan {
    pub fn new(args: JobArgs, durable: bool) -> Result<Self> {
        let name = args.program.to_string_lossy().into_owned();
        let params = Params::from_iter(args.params);
        let params_size: usize = params.iter().map(|(name, value)| name.len() + value.len()).sum();
        ensure!(params_size <= limits::PARAMS, "the parameters are over {} KiB together", limits::PARAMS >> 10);
        let (program, executable, map_only, sorted) = match BuiltIn::named(&name) {
            Some(job) => {
                job.check(&params).map(|()| (Program::BuiltIn, None, job.map_only, job.sorted || args.sorted))?
            }
            None => {
                let (chunk, Label { platform, map_only, .. }) = read_executable(&args.program)?;
                (Program::Executable { blob: chunk.hash, platform }, Some(chunk), map_only, args.sorted)
            }
        };
        let asks_for_reduce = args.reducers.is_some() || args.sorted;
        ensure!(!(map_only && asks_for_reduce), "{name} has no reduce, so leave out --reducers and --sorted");

        let files = input::list(&args.input)?;
        let size = input::size(&files);
        let reducers = if map_only { 0 } else { args.reducers.unwrap_or(input::default_reducers(size)) };
        let sample = sorted.then(|| input::sample(&files, reducers)).transpose()?;
        let by = (args.split_size.map(SplitBy::Size))
            .or(args.split_lines.map(SplitBy::Lines))
            .or(args.whole_files.then_some(SplitBy::File))
            .unwrap_or(SplitBy::default_for(size));
        let spec = Spec { name, program, params, reducers, sample: None, max_attempts: args.max_attempts, durable };
        let sample = sample.filter(|_| reducers > 1);
        Ok(Self { id: JobId::random(), size, spec, executable, sample, splitter: Splitter::new(files, by)? })
    }

    /// Opens the job, gives it its splits as they are found, and seals it. `sent` is told of each
    /// chunk's bytes. With `in_place`, the node reads the user's files and no chunks are made.
    pub async fn send(self, client: &mut Client, in_place: bool, mut sent: impl FnMut(u64)) -> Result<()> {
        let Self { id, mut spec, executable, sample, mut splitter, .. } = self;
        let mut sample = sample.map(|lines| Batch::new(vec![lines], in_place)).transpose()?;
        spec.sample = sample.as_mut().and_then(|sample| sample.splits.pop());

        let (sender, mut batches) = mpsc::channel(AHEAD);
        // The `None` that ends the input is sent too, so a reader that dies cannot pass for the end.
        std::thread::spawn(move || while sender.blocking_send(Batch::next(&mut splitter, in_place)).is_ok() {});
        client.open(id, spec).await?;
        for chunk in executable.iter().chain(sample.iter().flat_map(|sample| &sample.chunk)) {
            client.put(chunk).await?;
        }
        let mut first = 0;
        while let Some(Batch { chunk, splits }) = batches.recv().await.context("reading the input stopped")?? {
            if let Some(chunk) = &chunk {
                client.put(chunk).await?;
                sent(input::size(&chunk.sources));
            }
            let count = splits.len() as u32;
            client.add(first, splits, false).await?;
            first += count;
        }
        client.add(first, Vec::new(), true).await
    }
}

/// Reads a job's label, so that a file that is no job is never run.
fn read_executable(path: &Path) -> Result<(Chunk, Label)> {
    let name = path.display().to_string();
    if !path.is_file() {
        let built_ins = builtin::ALL.map(|job| job.name).join(", ");
        bail!("there is no job {name}; give one of {built_ins}, or the path of an executable built on mr-job");
    }
    let size = path.metadata()?.len();
    ensure!(size <= limits::EXECUTABLE, "{name} is over {} MiB, too large for a job", limits::EXECUTABLE >> 20);
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let label = Label::find(&bytes)
        .with_context(|| format!("{name} is not built on mr-job; a Rust job's `main` calls `mr_job::run`"))?;
    ensure!(
        label.version == VERSION,
        "{name} speaks protocol {} and mr-node speaks {VERSION}; build it again on mr-job {}",
        label.version,
        env!("CARGO_PKG_VERSION"),
    );
    let extent = Extent { path: path.to_owned(), offset: 0, len: bytes.len() as u64 };
    let sources = vec![Lines { extent, file: name, first_line: 1 }];
    Ok((Chunk { hash: blake3::hash(&bytes).into(), sources }, label))
}
