//! Handlers that take in one job: open it, store its blobs, add its splits, and make it safe.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::Duration;

use mr_job::protocol::{Extent, Hash};
use tokio::time::timeout;

use super::jobs::{ended, unknown};
use super::server::{reply, while_connected};
use super::{Error, Server};
use crate::blob::transfer::{self, Broken};
use crate::disk::{self, Fingerprint};
use crate::input::Split;
use crate::limits;
use crate::task::{Command, JobId, Program, Role, Spec, Stage, State};
use crate::wire::Stream;

/// How long a job waits for nodes that are just joining, since they may hold its second copy.
const JOINING: Duration = Duration::from_secs(2);
/// How often a client hears why its job is not safe yet.
const REPORT: Duration = Duration::from_secs(1);

pub(super) struct Submission {
    server: Server,
    pub job: JobId,
    durable: bool,
    /// Blobs that the job's spec names.
    required: Vec<Hash>,
    stored: HashSet<Hash>,
    /// Stored, but not yet in the log.
    unreported: Vec<Hash>,
}

impl Submission {
    pub fn new(server: &Server, job: JobId, spec: &Spec) -> Self {
        let required = spec.blobs().chain(spec.sample.as_ref().and_then(Split::blob)).collect();
        Self {
            server: server.clone(),
            job,
            durable: spec.durable,
            required,
            stored: HashSet::new(),
            unreported: Vec::new(),
        }
    }

    pub async fn open(&mut self, spec: Box<Spec>) -> Result<(), Error> {
        let (server, job) = (&self.server, self.job);
        self.check_places(spec.splits().chain(&spec.sample))?;
        if Spec::check_params(&spec.params).is_err() || spec.reducers > mr_job::limits::REDUCERS {
            return Err(Error::Refused("the job's parameters or reducers are past the limits".into()));
        }
        let (store, name) = (&server.site.blobs.store, &server.site.info.name);
        // What the store holds may be this very input, or cache that can go.
        let room = store.space().free.saturating_add(store.size()).saturating_sub(limits::DISK_RESERVE);
        if spec.durable && spec.size > room {
            let (size, room) = (spec.size.div_ceil(1 << 20), room >> 20);
            return Err(Error::Unavailable(format!(
                "the input is {size} MiB, and {name} has room for {room}; free some disk space there"
            )));
        }
        if let Program::Executable { platform, .. } = &spec.program {
            self.check_platform(&spec.name, platform).await?;
        }
        server.commit(vec![Command::Open { job, spec, via: server.site.info.process }]).await
    }

    /// No request from the network names a path for a node to read.
    fn check_places<'a>(&self, splits: impl IntoIterator<Item = &'a Split>) -> Result<(), Error> {
        let names_path = splits.into_iter().any(|split| split.blob().is_none());
        if names_path && self.server.member.is_some() {
            return Err(Error::Refused("a node reads no paths that it is sent".into()));
        }
        Ok(())
    }

    async fn check_platform(&self, name: &str, platform: &str) -> Result<(), Error> {
        let site = &self.server.site;
        self.server.catch_up(limits::MAJORITY).await?;
        let mut platforms: Vec<_> =
            site.log.read(|state| state.living().map(|(_, node)| node.info.platform.clone()).collect());
        platforms.push(site.info.platform.clone());
        if platforms.iter().any(|known| known == platform) {
            return Ok(());
        }
        platforms.sort();
        platforms.dedup();
        let platforms = platforms.join(" or ");
        Err(Error::Refused(format!("{name} is built for {platform}, which no node runs; build it for {platforms}")))
    }

    pub async fn put(&mut self, stream: &mut Stream, blob: Hash, len: u64) -> io::Result<()> {
        let (blobs, pin, durable) = (&self.server.site.blobs, Role::Input.pin(self.job), self.durable);
        let unstored = |error| match error {
            Broken::Mismatch => Error::Refused("an input file changed while it was read; try again".into()),
            _ => Error::Unavailable(format!("{} cannot store the input: {error}", self.server.site.info.name)),
        };
        let claim = pin.clone();
        let mut draft = None;
        if !blobs.on_disk(move |store| store.claim(blob, &claim)).await.unwrap_or(false) {
            if let Err(error) = blobs.on_disk(move |store| store.make_room(len)).await {
                return reply::<()>(stream, Err(unstored(Broken::File(error)))).await;
            }
            reply(stream, Ok(true)).await?;
            let path = draft.insert(blobs.store.draft());
            let received =
                async { transfer::receive(stream, &File::create(&path).map_err(Broken::File)?, 0, len, blob).await };
            if let Err(error) = received.await {
                // The rest of the bytes may be unread, so the connection is of no more use.
                reply::<()>(stream, Err(unstored(error))).await?;
                return Err(ErrorKind::ConnectionAborted.into());
            }
        }
        let stored = blobs.on_disk(move |store| {
            draft.map_or(Ok(()), |draft| store.insert(draft, blob, &pin))?;
            if durable { store.flush(blob, &pin) } else { Ok(()) }
        });
        let stored = stored.await.map_err(Broken::File).map_err(unstored);
        reply(stream, stored.map(|()| self.hold(blob)).map(|()| false)).await
    }

    /// The node may see other files than its user does, as in a container, or be unable to read them.
    pub async fn borrow(&mut self, blob: Hash, sources: Vec<(Extent, Fingerprint)>) -> bool {
        let (pin, durable) = (Role::Input.pin(self.job), self.durable);
        let is_same = |(extent, file): &(Extent, Fingerprint)| {
            disk::fingerprint(&extent.path).ok() == Some(*file) && File::open(&extent.path).is_ok()
        };
        let taken = self.server.site.blobs.on_disk(move |store| {
            let is_readable = !durable && sources.iter().all(is_same);
            is_readable && store.loans.add(blob, &pin, sources.into_iter().map(|(extent, _)| extent).collect())
        });
        taken.await.then(|| self.hold(blob)).is_some()
    }

    fn hold(&mut self, blob: Hash) {
        self.stored.insert(blob);
        self.unreported.push(blob);
    }

    pub async fn add(&mut self, first: u32, splits: Vec<Split>, last: bool) -> Result<(), Error> {
        self.check_places(&splits)?;
        let mut needed = splits.iter().filter_map(Split::blob).chain(self.required.iter().copied());
        if !needed.all(|blob| self.stored.contains(&blob)) {
            return Err(Error::Refused("a split came before its chunk".into()));
        }
        let (job, node, end) = (self.job, self.server.site.me(), first as usize + splits.len());
        let held = self.unreported.drain(..).map(|blob| Command::Hold { job, role: Role::Input, blob, node });
        self.server.commit(held.chain([Command::Add { job, first, splits, last }]).collect()).await?;
        self.server.site.log.read(|state| {
            let record = state.jobs.get(&job).ok_or_else(|| unknown(job))?;
            ended(job, &record.stage)?;
            let taken = record.stage == Stage::Done || record.splits.len() >= end && record.sealed >= last;
            let lost = || Error::Unavailable("the cluster changed while the job was being sent; try again".into());
            taken.then_some(()).ok_or_else(lost)
        })
    }

    pub async fn secure(&self, stream: &mut Stream) -> io::Result<()> {
        let (server, job) = (&self.server, self.job);
        let log = &server.site.log;
        let neighbours =
            server.member.as_ref().map_or_else(Vec::new, |member| member.cluster.view().peers.into_keys().collect());
        let entered =
            |state: &State| neighbours.iter().all(|&node| state.is_alive(node)) || state.living().count() >= 3;
        let _ = timeout(JOINING, log.wait_for(|state| entered(state).then_some(()))).await;

        let unsafe_input = |state: &State| state.short_of(job, Role::Input).next();
        let copied = || log.wait_for(|state| unsafe_input(state).is_none().then_some(()));
        while while_connected(stream, timeout(REPORT, copied())).await?.is_err() {
            let reason = log.read(|state| state.awaited_copy(state.jobs.get(&job)?, Role::Input, unsafe_input(state)?));
            let answer = server.catch_up(limits::MAJORITY).await.map(|()| Some(reason.unwrap_or("its input".into())));
            let failed = answer.is_err();
            reply(stream, answer).await?;
            if failed {
                return Ok(());
            }
        }
        let secured = server.secure_log().await;
        let known = || log.read(|state| state.jobs.get(&job).map(|_| None::<String>).ok_or_else(|| unknown(job)));
        reply(stream, secured.and_then(|()| known())).await
    }
}
