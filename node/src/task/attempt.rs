//! One attempt on this node: fetch what it needs, have a runner do it, and store what it made.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use mr_job::protocol::{Bounds, Extent, Hash, Lines, Order, Product, Setting, Work};
use tempfile::TempPath;
use tokio::time::sleep;

use super::printed::Printed;
use super::runner::Pool;
use super::state::Outcome;
use super::{AttemptId, JobId, Phase, Program, Role, Site, Spec, State, TaskId, shell};
use crate::blob::{Gathered, Unfetched};
use crate::input::{Piece, Split};
use crate::p2p::NodeId;
use crate::{disk, limits, wire};

const RETRY: Duration = Duration::from_millis(100);

/// What the state says about an attempt, read at one moment.
struct Brief {
    spec: Spec,
    bounds: Option<Bounds>,
    split: Option<Split>,
    /// Whole blobs that it needs, and who holds each.
    inputs: Vec<(Hash, Vec<NodeId>)>,
    /// For a reduce, each map's output and the node to fetch it from.
    map_outputs: Vec<(Hash, NodeId)>,
    role: Role,
}

impl Brief {
    /// `None` if no living node holds something that it needs.
    fn read(state: &State, site: &Site, id: AttemptId) -> Option<Self> {
        let (job, me, TaskId(phase, _)) = (state.jobs.get(&id.job)?, site.me(), id.task);

        let input = |blob| {
            let holders: Vec<_> = state.living_holders(job, Role::Input, blob).collect();
            (!holders.is_empty()).then_some((blob, holders))
        };
        let map_output =
            |blob| Some((blob, state.living_holders(job, Role::Work, blob).max_by_key(|&node| node == me)?));
        let maps = (phase == Phase::Reduce).then(|| job.outputs(Phase::Map).flatten());
        Some(Self {
            spec: job.spec.clone(),
            bounds: job.bounds().filter(|_| phase == Phase::Map).cloned(),
            split: job.split(id.task).cloned(),
            inputs: job.inputs(id.task).map(input).collect::<Option<_>>()?,
            map_outputs: maps.into_iter().flatten().map(map_output).collect::<Option<_>>()?,
            role: job.role(phase),
        })
    }

    async fn fetch(&self, site: &Site, id: AttemptId) -> Result<Gathered, Unfetched> {
        for (blob, holders) in &self.inputs {
            site.blobs.fetch(*blob, holders, &Role::Input.pin(id.job)).await?;
        }
        site.blobs.gather(&self.map_outputs, id.task.1).await
    }
}

/// Returns how it went, and the blob that holds what it printed.
pub(super) async fn run(site: &Site, pool: &Pool, id: AttemptId) -> (Outcome, Option<Hash>) {
    let (mut failing_since, mut printed) = (None, Printed::default());
    // A holder that has died or lost its copy soon leaves the state, so a failed fetch is just repeated.
    let made = loop {
        let Some(brief) = site.log.read(|state| Brief::read(state, site, id)) else {
            return (Outcome::Starved, None);
        };
        match brief.fetch(site, id).await {
            Ok(gathered) => {
                let (start, made) = (Instant::now(), execute(site, pool, id, brief, &gathered, &mut printed).await);
                break made.map(|product| Outcome::Done(product, start.elapsed().as_micros() as u64));
            }
            Err(error @ Unfetched::Disk(_)) => break Err(error.into()),
            Err(Unfetched::Holder(holder, error))
                if failing_since.get_or_insert_with(Instant::now).elapsed() > limits::FETCH =>
            {
                break Err(anyhow!(
                    "cannot fetch from {}: {error}; see `mr-node doctor`",
                    site.log.read(|state| state.name(holder))
                ));
            }
            Err(_) => sleep(RETRY).await,
        }
    };
    let outcome = match made {
        Ok(done) => done,
        Err(error) => {
            let mut error = format!("{error:#}");
            error.truncate(error.floor_char_boundary(limits::ERROR));
            Outcome::Failed(error)
        }
    };
    (outcome, keep_log(site, id, printed.into_text()).await)
}

/// A task does not fail for the lack of its log.
async fn keep_log(site: &Site, id: AttemptId, text: String) -> Option<Hash> {
    let blob = (!text.is_empty()).then(|| blake3::hash(text.as_bytes()).into())?;
    let stored = site.blobs.on_disk(move |store| {
        let draft = store.draft();
        std::fs::write(&draft, text).and_then(|()| store.insert(draft, blob, &Role::Log.pin(id.job)))
    });
    stored.await.ok().map(|()| blob)
}

async fn execute(
    site: &Site,
    pool: &Pool,
    id: AttemptId,
    brief: Brief,
    gathered: &Gathered,
    printed: &mut Printed,
) -> Result<Product> {
    let Brief { spec, bounds, split, role, .. } = brief;
    let (store, executable, reducers) = (&site.blobs.store, spec.executable(), spec.reducers);
    let lines = |split: Option<Split>| split.map_or(Ok(Vec::new()), |split| lines(site, id.job, split));
    let is_sandboxed = matches!(spec.program, Program::BuiltIn | Program::Script(_));
    ensure!(is_sandboxed || site.info.exec, "this node does not run such jobs");
    let commands = if let Program::Shell(shell) = &spec.program { Some(wire::encode(shell).into()) } else { None };
    let leftovers = commands.is_some();
    let script = if let Program::Script(source) = spec.program { Some(source) } else { None };
    let setting = Setting {
        job: spec.name,
        script: lines(script)?.pop(),
        commands,
        task: id.task.to_string(),
        attempt: id.number,
        node: site.info.name.clone(),
        params: spec.params,
        files: lines(spec.side_files)?,
        bad_records: spec.bad_records,
        in_tab: pool.is_for_tab(),
    };
    let input = lines(split)?;
    let place = input.first().map(|first| format!("from {}:{} on", first.file, first.first_line));
    let work = match id.task.0 {
        Phase::Sample => Work::Sample { input, reducers },
        Phase::Map => Work::Map { input, reducers, bounds },
        Phase::Reduce => Work::Reduce { segments: gathered.segments.clone() },
    };
    store.make_room(0).context("cannot start the task")?;
    let output = store.draft();
    let order = Order { setting, work, memory: engine_memory(site), output: output.to_owned() };
    let leftovers = leftovers.then(|| Leftovers(output.to_owned()));
    let report = pool.run(executable.map(|blob| store.path(blob)), &order, spec.task_timeout, printed).await;
    // A runner that was lost cannot say where it was, but its split says roughly.
    let report = report.map_err(|error| place.into_iter().fold(error, anyhow::Error::context))?;
    let product = report.map_err(|error| anyhow!(error))?;
    let files =
        leftovers.as_ref().zip(product.files).map(|(Leftovers(path), blob)| (path.with_extension(shell::FILES), blob));
    let files =
        files.map(|(path, blob)| TempPath::try_from_path(path).map(|path| (path, blob, Role::Result))).transpose()?;
    for (draft, blob, role) in product.blob.map(|blob| (output, blob, role)).into_iter().chain(files) {
        let (pin, flush) = (role.pin(id.job), spec.durable && role == Role::Result);
        let stored = site.blobs.on_disk(move |store| {
            store.insert(draft, blob, &pin)?;
            if flush { store.flush(blob, &pin) } else { Ok(()) }
        });
        stored.await.context("cannot store the task's output")?;
    }
    make_way(site, id.job, order.work).await;
    Ok(product)
}

/// Lets go of what a finished task has read, so that what the next one writes can take its place.
async fn make_way(site: &Site, job: JobId, work: Work) {
    let outgrows_memory =
        |state: &State| state.jobs.get(&job).is_some_and(|job| job.expected_shuffle(site.me()) > site.free_memory / 4);
    match work {
        // Input, output and result will crowd the page cache, which would sooner keep the input: it was read twice.
        Work::Map { input, .. } if site.log.read(outgrows_memory) => {
            let uncache = |Lines { extent, .. }: &Lines| disk::uncache(&extent.path, extent.offset, extent.len);
            disk::blocking(move || input.iter().for_each(uncache)).await;
        }
        // Alone, a part cannot be lost, so its segments are never needed again.
        Work::Reduce { segments } if site.net.is_none() => {
            site.blobs.on_disk(move |store| store.discards.add(&segments)).await
        }
        _ => {}
    }
}

/// Clears up after a shell task whose runner was killed. It holds the path of the task's output.
struct Leftovers(PathBuf);

impl Drop for Leftovers {
    fn drop(&mut self) {
        let [folder, files] = [shell::FOLDER, shell::FILES].map(|extension| self.0.with_extension(extension));
        if folder.exists() {
            std::thread::spawn(move || (std::fs::remove_dir_all(folder), std::fs::remove_file(files)));
        }
    }
}

fn lines(site: &Site, job: JobId, split: Split) -> Result<Vec<Lines>> {
    match split {
        Split::InPlace(lines) => site.net.is_none().then_some(lines).context("a node reads no paths that it is sent"),
        Split::Chunk { blob, pieces, .. } => {
            let store = &site.blobs.store;
            let lent = store.loans.get(blob, &Role::Input.pin(job)).unwrap_or_default();
            let in_chunk = |Piece { file, first_line, offset, len, form }| {
                let extent =
                    within(&lent, offset, len).unwrap_or_else(|| Extent { path: store.path(blob), offset, len });
                Lines { extent, file, first_line, form }
            };
            Ok(pieces.into_iter().map(in_chunk).collect())
        }
    }
}

/// Where a range of some extents, end to end, lies in one of them.
fn within(extents: &[Extent], mut offset: u64, len: u64) -> Option<Extent> {
    for extent in extents {
        if offset.saturating_add(len) <= extent.len {
            return Some(Extent { path: extent.path.clone(), offset: extent.offset + offset, len });
        }
        offset = offset.checked_sub(extent.len)?;
    }
    None
}

/// A slot's share of `--memory`, less an eighth for the runner's code and small buffers.
fn engine_memory(site: &Site) -> usize {
    let share = site.memory.saturating_sub(limits::NODE_MEMORY) / u64::from(site.all_slots().max(1));
    (share / 8 * 7) as usize
}
