//! Brings this node's store in line with the state: it makes the copies that fall to it, owns up to
//! those that it has lost, and releases what no job needs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use mr_job::protocol::Hash;
use tokio::time::{sleep, timeout};

use super::{Command, JobId, Role, Site, Stage, State};
use crate::blob::{Pin, Unfetched};
use crate::p2p::NodeId;

/// How many copies are made at once, and how many are reported in one entry.
const AT_ONCE: usize = 4;
const PER_ENTRY: usize = 16;
const RETRY: Duration = Duration::from_millis(200);
/// Failed rounds of copying after which another node gets its turn. A dead holder is noticed sooner.
const TRIES: u32 = 12;
/// How often pins are looked over anyway, for those that a task added after its job had ended.
const SWEEP: Duration = Duration::from_secs(5);

pub(super) async fn run(site: &Site) -> Infallible {
    tokio::join!(keep_copying(site), keep_owning_up(site), keep_releasing(site)).0
}

async fn keep_copying(site: &Site) -> Infallible {
    let (node, mut failures) = (site.me(), BTreeMap::<JobId, u32>::new());
    let due =
        |state: &State| Some(duties(state, node, |blob| site.blobs.store.has(blob))).filter(|due| !due.is_empty());
    loop {
        let copy = |duty| async move { (duty, copy(site, duty).await) };
        let copies = futures::stream::iter(site.log.wait_for(due).await).map(copy).buffer_unordered(AT_ONCE);
        let (mut reports, mut failed) = (Vec::new(), BTreeMap::new());
        for ((job, role, blob), outcome) in copies.collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => reports.push(Command::Hold { job, role, blob, node }),
                Err(error) => drop(failed.insert(job, error)),
            }
        }
        failures.retain(|job, _| failed.contains_key(job));
        for (&job, error) in &failed {
            let count = *failures.entry(job).and_modify(|count| *count += 1).or_insert(1);
            if count == TRIES {
                tracing::warn!("cannot keep a copy for job {job}: {error}");
            }
            reports.extend((count % TRIES == 0).then_some(Command::Decline { job, node }));
        }
        site.log.propose(reports).await;
        if !failed.is_empty() {
            sleep(RETRY).await;
        }
    }
}

/// The next copies for `node` to make or, if it `has` one that no living node is known to hold, to report.
pub fn duties(state: &State, node: NodeId, has: impl Fn(Hash) -> bool) -> Vec<(JobId, Role, Hash)> {
    let is_due = |&(job, role, blob): &(JobId, Role, Hash)| {
        let job = &state.jobs[&job];
        let is_unknown = || role != Role::Work && state.is_alive(node) && !state.is_within_reach(job, role, blob);
        state.next_holder(job, role, blob) == Some(node) || is_unknown() && has(blob)
    };
    state.short.iter().copied().filter(is_due).take(PER_ENTRY).collect()
}

async fn copy(site: &Site, (job, role, blob): (JobId, Role, Hash)) -> Result<(), Unfetched> {
    let holders = |state: &State| Some(state.living_holders(state.jobs.get(&job)?, role, blob).collect::<Vec<_>>());
    let (holders, pin) = (site.log.read(holders).unwrap_or_default(), role.pin(job));
    site.blobs.fetch(blob, &holders, &pin).await?;
    Ok(site.blobs.on_disk(move |store| store.flush(blob, &pin)).await?)
}

/// Compares the state with the store each time this node enters, and after each miss.
async fn keep_owning_up(site: &Site) -> Infallible {
    let (node, store, mut checked) = (site.me(), &site.blobs.store, None);
    let session = |state: &State| state.nodes.get(&node).map(|node| node.session);
    loop {
        tokio::select! {
            entered = site.log.wait_for(|state| session(state).filter(|now| Some(*now) != checked)) => checked = Some(entered),
            () = site.blobs.store.missed() => {}
        }
        site.log
            .propose(site.log.read(|state| {
                losses(state, node, |job, blob| {
                    store.has(blob) || store.loans.get(blob, &Role::Input.pin(job)).is_some()
                })
            }))
            .await;
    }
}

/// Reports on the copies that the state takes `node` to hold, and that it does not.
pub fn losses(state: &State, node: NodeId, has: impl Fn(JobId, Hash) -> bool) -> Vec<Command> {
    let copies = state.jobs.iter().flat_map(|(&job, record)| record.copies.iter().map(move |copy| (job, copy)));
    let lost = copies.filter(|(job, ((_, blob), holders))| holders.contains(&node) && !has(*job, *blob));
    lost.map(|(job, (&(role, blob), _))| Command::Drop { job, role, blob, node }).collect()
}

async fn keep_releasing(site: &Site) -> Infallible {
    let census = |state: &State| (state.jobs.len(), state.active.len(), state.removed.len());
    loop {
        let pins = site.blobs.store.pins();
        let (seen, releases) = site.log.read(|state| {
            let releases = pins.into_iter().filter_map(|pin| Some((release(state, &pin)?, pin)));
            (census(state), releases.collect::<Vec<_>>())
        });
        for (worth_caching, pin) in releases {
            if let Err(error) = site.blobs.on_disk(move |store| store.release(&pin, worth_caching)).await {
                tracing::warn!("cannot release a job's blobs: {error}");
            }
        }
        let _ = timeout(SWEEP, site.log.wait_for(|state| (census(state) != seen).then_some(()))).await;
    }
}

/// If the state releases a pin, whether its blobs are worth caching. An unknown job is no reason,
/// because its record may be on its way in a merge.
pub fn release(state: &State, pin: &Pin) -> Option<bool> {
    let (id, role) = Role::of(pin)?;
    let Some(job) = state.jobs.get(&id) else { return state.removed.contains_key(&id).then_some(false) };
    match (&job.stage, role) {
        (Stage::Unfinished, _) => None,
        // A job that failed or was abandoned here may be done, or accepted, in a cluster that has yet to merge.
        (Stage::Done | Stage::Failed(_), Role::Result)
        | (Stage::Abandoned, Role::Input | Role::Result)
        | (_, Role::Log)
            if job.spec.durable =>
        {
            None
        }
        (Stage::Done, Role::Result) | (_, Role::Log) => Some(true),
        (_, role) => Some(role == Role::Input),
    }
}
