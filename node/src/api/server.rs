//! Serves one client's connection, a request at a time.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::protocol::Request;
use super::submission::Submission;
use super::{Error, Links};
use crate::cluster::Cluster;
use crate::limits;
use crate::p2p::Net;
use crate::task::{Command, JobId, Site, State};
use crate::wire::{self, Stream};

#[derive(Clone)]
pub struct Server {
    pub site: Site,
    /// `None` for a machine that works alone.
    pub member: Option<Member>,
    /// The job of each connection that has opened one. A client may be back before its old connection is seen to end.
    pub attached: watch::Sender<Vec<JobId>>,
}

/// What a node that is part of a cluster has besides.
#[derive(Clone)]
pub struct Member {
    pub net: Net,
    pub cluster: Arc<Cluster>,
    /// Where its key is kept, unless it came from the environment.
    pub key_file: Option<PathBuf>,
    /// Cancelled once the node has handed everything over, and is to stop for good.
    pub left: CancellationToken,
    /// The way to its dashboard, which is closed if it has none.
    pub links: mpsc::Sender<LinkRequest>,
}

/// Whether to share the volunteers' link, if that is to change, and where the answer goes.
pub type LinkRequest = (Option<bool>, oneshot::Sender<Result<Links, Error>>);

/// Who is at the other end of a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The node's own user, on this machine.
    Owner,
    /// Someone who has proved that they hold the key.
    Remote,
}

pub(super) async fn reply<T: Serialize>(stream: &mut Stream, answer: Result<T, Error>) -> io::Result<()> {
    wire::send(stream, &answer).await
}

/// Waits for `news`, unless the client goes away first. It sends nothing while it awaits an answer.
pub(super) async fn while_connected<T>(stream: &mut Stream, news: impl Future<Output = T>) -> io::Result<T> {
    tokio::select! {
        news = news => Ok(news),
        _ = stream.read_u8() => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

impl Server {
    pub async fn serve(self, mut stream: Stream, caller: Caller) {
        let mut submission = None;
        let Err(error) = self.answer_all(&mut stream, caller, &mut submission).await;
        tracing::debug!(%error, "a client left");
        if let Some(Submission { job, .. }) = submission {
            self.attached
                .send_modify(|jobs| _ = jobs.iter().position(|&other| other == job).map(|at| jobs.swap_remove(at)));
        }
    }

    /// Tells the cluster of the clients that have gone from this node.
    pub async fn keep_detaching(&self) -> Infallible {
        let (mut attached, process) = (self.attached.subscribe(), self.site.info.process);
        let gone = |state: &State| {
            Some(state.detachments(process, |job| self.attached.borrow().contains(&job)))
                .filter(|gone| !gone.is_empty())
        };
        loop {
            tokio::select! {
                _ = attached.changed() => {}
                gone = self.site.log.wait_for(gone) => self.site.log.propose(gone).await,
            }
        }
    }

    async fn answer_all(
        &self,
        stream: &mut Stream,
        caller: Caller,
        submission: &mut Option<Submission>,
    ) -> io::Result<Infallible> {
        wire::send(stream, &wire::VERSION).await?;
        loop {
            match (wire::receive(stream).await?, submission.as_mut()) {
                (Request::Status, _) => reply(stream, self.status().await).await,
                (Request::Ready(millis), _) => reply(stream, self.catch_up(Duration::from_millis(millis)).await).await,
                (Request::Key, _) => reply(stream, self.key(caller)).await,
                (Request::Rekey(key), _) => reply(stream, self.rekey(caller, &key)).await,
                (Request::Contacts, _) => reply(stream, self.contacts()).await,
                (Request::Dashboard { share }, _) => reply(stream, self.dashboard(caller, share).await).await,
                (Request::Doctor(host), _) => reply(stream, self.doctor(host).await).await,
                (Request::Leave, _) => self.leave(stream).await,
                (Request::Recover, _) => reply(stream, self.recover().await).await,
                (Request::Open { job, spec }, None) => {
                    self.attached.send_modify(|jobs| jobs.push(job));
                    let opened = submission.insert(Submission::new(self, job, &spec)).open(spec).await;
                    reply(stream, opened).await
                }
                (Request::Put { blob, len }, Some(open)) => open.put(stream, blob, len).await,
                (Request::Lend { blob, sources }, Some(open)) => {
                    reply(stream, Ok(caller == Caller::Owner && open.borrow(blob, sources).await)).await
                }
                (Request::Add { first, splits, last }, Some(open)) => {
                    reply(stream, open.add(first, splits, last).await).await
                }
                (Request::Secure, Some(open)) => open.secure(stream).await,
                (
                    Request::Open { .. }
                    | Request::Put { .. }
                    | Request::Lend { .. }
                    | Request::Add { .. }
                    | Request::Secure,
                    _,
                ) => {
                    reply::<()>(stream, Err(Error::Refused("a connection submits one job, and opens it first".into())))
                        .await
                }
                (Request::Find(prefix), _) => reply(stream, self.find(&prefix).await).await,
                (Request::Jobs, _) => reply(stream, self.jobs().await).await,
                (Request::Job(job), _) => reply(stream, self.job(job)).await,
                (Request::Watch { job, until_parts }, _) => self.watch(stream, job, until_parts).await,
                (Request::Get { job, blob }, _) => self.get(stream, job, blob).await,
                (Request::Locate { job, blob }, _) if caller == Caller::Owner => self.locate(stream, job, blob).await,
                (Request::Locate { .. }, _) => reply(stream, Ok(None::<()>)).await,
                (Request::Logs(job), _) => self.send_logs(stream, job).await,
                (Request::Deliver(job), _) => reply(stream, self.commit(vec![Command::Deliver { job }]).await).await,
                (Request::Cancel(job), _) => reply(stream, self.cancel(job).await).await,
                (Request::Remove(job), _) => reply(stream, self.remove(job).await).await,
            }?;
        }
    }

    async fn settled(&self) {
        if let Some(member) = &self.member {
            member.cluster.settled().await;
        }
    }

    async fn with_majority(&self, patience: Duration, work: impl Future<Output = ()>) -> Result<(), Error> {
        timeout(patience, self.settled().then(|()| work)).await.map_err(|_| Error::Unavailable(self.no_majority()))
    }

    /// Returns once this node's state holds all that was committed before the call.
    pub(super) async fn catch_up(&self, patience: Duration) -> Result<(), Error> {
        self.with_majority(patience, self.site.log.catch_up()).await
    }

    pub(super) async fn commit(&self, commands: Vec<Command>) -> Result<(), Error> {
        self.with_majority(limits::MAJORITY, self.site.log.propose(commands)).await
    }

    pub(super) async fn secure_log(&self) -> Result<(), Error> {
        self.with_majority(limits::MAJORITY, self.site.log.secure()).await
    }
}
