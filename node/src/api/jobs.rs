//! Handlers for requests about jobs that exist.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use futures::StreamExt;
use mr_job::protocol::{Extent, Hash};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::server::{reply, while_connected};
use super::{Error, JobView, LogView, Manifest, Progress, Server};
use crate::blob::transfer;
use crate::disk::Fingerprint;
use crate::limits;
use crate::task::{Command, Job, JobId, Role, Stage, State, TaskId};
use crate::wire::Stream;

/// How often a watching client hears of progress. It hears of the end at once.
const PROGRESS: Duration = Duration::from_millis(100);
/// How often it hears the same again, which shows that the node is still there.
const REPEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);

pub(super) fn unknown(job: impl std::fmt::Display) -> Error {
    Error::Refused(format!("there is no job {job}; `mr-node jobs` lists them"))
}

/// An error if the job has ended without a result.
pub(super) fn ended(job: JobId, stage: &Stage) -> Result<(), Error> {
    stage.cause().map_or(Ok(()), |cause| Err(Error::ended(job, !matches!(stage, Stage::Failed(_)), cause)))
}

impl Server {
    pub fn with_job<T>(&self, id: JobId, look: impl FnOnce(&State, &Job) -> T) -> Result<T, Error> {
        self.site.log.read(|state| state.jobs.get(&id).map(|job| look(state, job)).ok_or_else(|| unknown(id)))
    }

    /// Also what brings the state up to date for the requests that follow.
    pub(super) async fn find(&self, prefix: &str) -> Result<JobId, Error> {
        self.catch_up(limits::MAJORITY).await?;
        self.site.log.read(|state| {
            let mut matches = state.jobs.keys().filter(|id| !prefix.is_empty() && id.to_string().starts_with(prefix));
            match (matches.next(), matches.next()) {
                (Some(&id), None) => Ok(id),
                (None, _) => Err(unknown(prefix)),
                _ => Err(Error::Refused(format!("several jobs start with {prefix}; give more of the id"))),
            }
        })
    }

    pub(super) async fn jobs(&self) -> Result<Vec<JobView>, Error> {
        self.catch_up(limits::MAJORITY).await?;
        let views = |state: &State| state.jobs.iter().map(|(&id, job)| JobView::new(state, id, job)).collect();
        let mut views: Vec<_> = self.site.log.read(views);
        views.sort_by_key(|view| view.start);
        Ok(views)
    }

    pub(super) fn job(&self, id: JobId) -> Result<JobView, Error> {
        self.with_job(id, |state, job| JobView::with_attempts(state, id, job))
    }

    pub async fn cancel(&self, id: JobId) -> Result<(), Error> {
        self.commit(vec![Command::Cancel { job: id, reason: "at a user's request".into() }]).await?;
        self.with_job(id, |_, job| match job.stage {
            Stage::Cancelled(_) | Stage::Abandoned => Ok(()),
            _ => Err(Error::Refused(format!("job {id} has already ended; `mr-node rm {id}` removes it"))),
        })?
    }

    pub async fn remove(&self, id: JobId) -> Result<(), Error> {
        if self.with_job(id, |_, job| job.stage == Stage::Unfinished)? {
            return Err(Error::Refused(format!("job {id} has not ended; run `mr-node cancel {id}` first")));
        }
        self.commit(vec![Command::Remove { job: id }]).await
    }

    pub(super) async fn watch(&self, stream: &mut Stream, id: JobId, until_parts: bool) -> io::Result<()> {
        tokio::select! {
            outcome = self.report(stream, id, until_parts) => outcome,
            never = self.prefetch(id), if until_parts && self.member.is_some() => match never {},
        }
    }

    /// Brings the parts of a `run` here as they are made, so that little is left to fetch at the end.
    async fn prefetch(&self, id: JobId) -> Infallible {
        let (mut tried, pin) = (HashSet::new(), Role::Result.pin(id));
        loop {
            sleep(PROGRESS).await;
            let fresh = |state: &State, job: &Job| {
                let parts = job.copies.keys().filter(|(role, blob)| *role == Role::Result && tried.insert(*blob));
                parts
                    .map(|&(role, blob)| (blob, Vec::from_iter(state.living_holders(job, role, blob))))
                    .collect::<Vec<_>>()
            };
            for (blob, holders) in self.with_job(id, fresh).unwrap_or_default() {
                let _fetched_again_at_the_end = self.site.blobs.fetch(blob, &holders, &pin).await;
            }
        }
    }

    async fn report(&self, stream: &mut Stream, id: JobId, until_parts: bool) -> io::Result<()> {
        let has_parts = |state: &State, job: &Job| {
            let in_reach = || state.short_of(id, Role::Result).next().is_none();
            job.stage == Stage::Done || until_parts && job.stage == Stage::Unfinished && job.is_computed() && in_reach()
        };
        let is_final =
            |state: &State| state.jobs.get(&id).is_some_and(|job| job.ended.is_some() || has_parts(state, job));
        let look = |state: &State, job: &Job| Progress {
            job: JobView::new(state, id, job),
            result: has_parts(state, job).then(|| Manifest::of(job)),
            lost: if until_parts { state.lost_input(id, job) } else { Default::default() },
        };
        let (mut last, mut told, mut in_touch) = (None, Instant::now(), Instant::now());
        loop {
            let mut progress = match self.with_job(id, look) {
                Ok(progress) => progress,
                // The record is away while this node moves to another cluster.
                Err(_) => match self.catch_up(limits::MAJORITY).await.and_then(|()| self.with_job(id, look)) {
                    Ok(progress) => progress,
                    Err(error) => return reply::<()>(stream, Err(error)).await,
                },
            };
            if !progress.is_final() && !self.can_commit() {
                let names = self.missing_voters().map(|names| format!(", which it lacks without {names}"));
                progress.job.waiting = Some(format!("a majority of the cluster{}", names.unwrap_or_default()));
                // The majority may be elsewhere, and would give up on the job's command.
                if until_parts && in_touch.elapsed() > limits::RECONNECT {
                    return reply::<()>(stream, Err(Error::Disconnected)).await;
                }
            } else {
                in_touch = Instant::now();
            }
            if last.as_ref() != Some(&progress) || told.elapsed() > REPEAT {
                told = Instant::now();
                reply(stream, Ok(&progress)).await?;
            }
            if last.insert(progress).is_final() {
                return Ok(());
            }
            let end = self.site.log.wait_for(|state| is_final(state).then_some(()));
            let _ = while_connected(stream, timeout(PROGRESS, end)).await?;
        }
    }

    pub(super) async fn get(&self, stream: &mut Stream, id: JobId, blob: Hash) -> io::Result<()> {
        let file = match while_connected(stream, self.open_part(id, blob)).await? {
            Ok(file) => file,
            Err(error) => return reply::<()>(stream, Err(error)).await,
        };
        let len = file.metadata()?.len();
        reply(stream, Ok(len)).await?;
        transfer::send(stream, &file, 0, len).await.map_err(io::Error::other)?;
        stream.flush().await
    }

    pub(super) async fn locate(&self, stream: &mut Stream, id: JobId, blob: Hash) -> io::Result<()> {
        let place = |file: File| {
            let (path, file) = (self.site.blobs.store.path(blob), file.metadata().ok()?);
            Some((Extent { path, offset: 0, len: file.len() }, Fingerprint::of(&file)))
        };
        let opened = while_connected(stream, self.open_part(id, blob)).await?;
        reply(stream, opened.map(place)).await
    }

    pub(super) async fn send_logs(&self, stream: &mut Stream, id: JobId) -> io::Result<()> {
        let mut logs = match self.logs(id, 0) {
            Ok(logs) => Box::pin(logs),
            Err(error) => return reply::<()>(stream, Err(error)).await,
        };
        while let Some(log) = logs.next().await {
            reply(stream, Ok(Some(log))).await?;
        }
        reply(stream, Ok(None::<LogView>)).await
    }

    /// What each attempt printed, after the first `skip` that printed anything.
    pub fn logs(&self, id: JobId, skip: usize) -> Result<impl futures::Stream<Item = LogView>, Error> {
        let list = |state: &State, job: &Job| {
            let logged = job.attempts().filter_map(|(task, number, one)| Some((task, number, one.node, one.log?)));
            let entry = |(task, attempt, node, blob): (TaskId, _, _, _)| {
                (
                    blob,
                    state.host(node),
                    LogView { task: task.to_string(), attempt, node: state.name(node), text: None },
                )
            };
            logged.skip(skip).map(entry).collect::<Vec<_>>()
        };
        let blobs = &self.site.blobs;
        Ok(futures::stream::iter(self.with_job(id, list)?).then(move |(blob, node, mut view)| async move {
            if blobs.fetch(blob, &[node], &Role::Log.pin(id)).await.is_ok() {
                view.text = blobs.on_disk(move |store| std::fs::read_to_string(store.path(blob)).ok()).await;
            }
            view
        }))
    }

    /// Brings a part of a job's result here. A holder that has died or lost it soon leaves the state.
    pub async fn open_part(&self, id: JobId, blob: Hash) -> Result<File, Error> {
        let (blobs, start) = (&self.site.blobs, Instant::now());
        loop {
            let holders: Vec<_> =
                self.with_job(id, |state, job| state.living_holders(job, Role::Result, blob).collect())?;
            if holders.is_empty() {
                return Err(self.with_job(id, |state, job| out_of_reach(state, id, job, blob))?);
            }
            let cause = match blobs.fetch(blob, &holders, &Role::Result.pin(id)).await {
                Ok(()) => match File::open(blobs.store.path(blob)) {
                    Ok(file) => return Ok(file),
                    Err(error) => error.into(),
                },
                Err(unfetched) => unfetched,
            };
            if start.elapsed() > limits::FETCH {
                return Err(Error::Unavailable(format!("cannot fetch the result of job {id}: {cause}; try again")));
            }
            sleep(RETRY).await;
        }
    }
}

fn out_of_reach(state: &State, id: JobId, job: &Job, blob: Hash) -> Error {
    match state.holder_names(job, Role::Result, blob).as_str() {
        "" if job.spec.durable => Error::Failed(format!("every copy of a part of job {id} is lost; submit it again")),
        "" => Error::Failed(format!("the result of job {id} is no longer cached; `submit` keeps results until `rm`")),
        names => Error::Unavailable(format!("a part of job {id} is only on {names}; switch that on, and try again")),
    }
}
