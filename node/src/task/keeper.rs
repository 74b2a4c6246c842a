//! Brings this node's store in line with the state: it makes the copies that fall to it, owns up to
//! those that it has lost, and releases what no job needs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use mr_job::protocol::Hash;
use tokio::time::{sleep, timeout};

use super::{Command, JobId, Role, Site, Stage, State};
use crate::blob::Pin;

/// How many copies are made at once, and how many are reported in one entry.
const AT_ONCE: usize = 4;
const PER_ENTRY: usize = 16;
const RETRY: Duration = Duration::from_millis(200);
/// How often pins are looked over anyway, for those that a task added after its job had ended.
const SWEEP: Duration = Duration::from_secs(5);

pub(super) async fn run(site: &Site) -> Infallible {
    tokio::join!(keep_copying(site), keep_owning_up(site), keep_releasing(site)).0
}

async fn keep_copying(site: &Site) -> Infallible {
    let mut complained = BTreeSet::new();
    loop {
        let duties = site.log.wait_for(|state| Some(duties(state, site)).filter(|duties| !duties.is_empty())).await;
        let copy = |duty| async move { (duty, copy(site, duty).await) };
        let outcomes: Vec<_> = futures::stream::iter(duties).map(copy).buffer_unordered(AT_ONCE).collect().await;
        let mut held = Vec::new();
        for &((job, role, blob), ref outcome) in &outcomes {
            match outcome {
                Ok(()) => held.push(Command::Hold { job, role, blob, node: site.me() }),
                Err(error) if complained.insert(job) => {
                    tracing::warn!("cannot copy a blob of job {job} yet: {error}")
                }
                Err(_) => {}
            }
        }
        let pause = if held.len() == outcomes.len() { Duration::ZERO } else { RETRY };
        site.log.propose(held).await;
        if pause.is_zero() { complained.clear() } else { sleep(pause).await }
    }
}

fn duties(state: &State, site: &Site) -> Vec<(JobId, Role, Hash)> {
    let is_mine = |&(job, role, blob): &(JobId, Role, Hash)| {
        state.jobs.get(&job).is_some_and(|job| state.next_holder(job, role, blob) == Some(site.me()))
    };
    state.short.iter().copied().filter(is_mine).take(PER_ENTRY).collect()
}

async fn copy(site: &Site, (job, role, blob): (JobId, Role, Hash)) -> std::io::Result<()> {
    let holders = |state: &State| Some(state.living_holders(state.jobs.get(&job)?, role, blob).collect::<Vec<_>>());
    let (holders, pin) = (site.log.read(holders).unwrap_or_default(), role.pin(job));
    site.blobs.fetch(blob, &holders, &pin).await.map_err(|unfetched| unfetched.error)?;
    site.blobs.on_disk(move |store| store.flush(blob, &pin)).await
}

/// Compares the state with the store each time this node enters, and after each miss.
async fn keep_owning_up(site: &Site) -> Infallible {
    let (node, mut checked) = (site.me(), None);
    let session = |state: &State| state.nodes.get(&node).map(|node| node.session);
    loop {
        tokio::select! {
            entered = site.log.wait_for(|state| session(state).filter(|now| Some(*now) != checked)) => checked = Some(entered),
            () = site.blobs.store.missed() => {}
        }
        let lost = site.log.read(|state| {
            let copies = state.jobs.iter().flat_map(|(&job, record)| record.copies.iter().map(move |copy| (job, copy)));
            let lost =
                copies.filter(|(_, ((_, blob), holders))| holders.contains(&node) && !site.blobs.store.has(*blob));
            lost.map(|(job, (&(role, blob), _))| Command::Drop { job, role, blob, node }).collect()
        });
        site.log.propose(lost).await;
    }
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
pub(super) fn release(state: &State, pin: &Pin) -> Option<bool> {
    let (id, role) = Role::of(pin)?;
    let Some(job) = state.jobs.get(&id) else { return state.removed.contains_key(&id).then_some(false) };
    match (&job.stage, role) {
        (Stage::Unfinished, _) => None,
        (Stage::Done, Role::Result) => (!job.spec.durable).then_some(true),
        (_, role) => Some(role == Role::Input),
    }
}
