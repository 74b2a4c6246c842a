//! Handlers for going on with fewer nodes: `leave` before a node goes, and `recover` after too many have.

use std::io;
use std::time::Duration;

use tokio::time::sleep;

use super::server::{reply, while_connected};
use super::{Error, Server};
use crate::limits;
use crate::task::{Intent, State};
use crate::wire::Stream;

const LOOK: Duration = Duration::from_millis(50);

impl Server {
    /// The node stays if its client goes away before all is handed over.
    pub(super) async fn leave(&self, stream: &mut Stream) -> io::Result<()> {
        let swap = |from: &[Intent], to| {
            self.site.intent.send_if_modified(|now| from.contains(now) && std::mem::replace(now, to) != to)
        };
        if !swap(&[Intent::Stay], Intent::Drain) {
            return reply::<()>(stream, Err(Error::Refused("this node is already on its way out".into()))).await;
        }
        let outcome = self.hand_everything_over(stream, || _ = swap(&[Intent::Drain], Intent::Leave)).await;
        let (Ok(Ok(())), Some(member)) = (&outcome, &self.member) else {
            swap(&[Intent::Drain, Intent::Leave], Intent::Stay);
            return reply(stream, outcome?).await;
        };
        member.left.cancel();
        reply(stream, Ok(None::<String>)).await
    }

    async fn hand_everything_over(&self, stream: &mut Stream, drained: impl Fn()) -> io::Result<Result<(), Error>> {
        let mut told = None;
        loop {
            match self.keeps_it_here(&drained).await {
                Ok(Some(reason)) if told.as_ref() != Some(&reason) => {
                    reply(stream, Ok(Some(&*told.insert(reason)))).await?
                }
                Ok(Some(_)) => while_connected(stream, sleep(LOOK)).await?,
                outcome => return Ok(outcome.map(drop)),
            }
        }
    }

    /// What the node has yet to hand over. Its vote goes last, once it is `drained` of all else.
    async fn keeps_it_here(&self, drained: &impl Fn()) -> Result<Option<String>, Error> {
        let (cluster, me) = (&self.member()?.cluster, self.site.me());
        self.catch_up(limits::MAJORITY).await?;
        let view = cluster.view();
        let look = |state: &State| {
            if state.staying().all(|node| node == me) {
                let advice = "no other node is here to take its data; start one, or just stop this one";
                return Err(Error::Refused(advice.into()));
            }
            let is_mine = |client| client == self.site.info.process;
            let attached = state.active_jobs().find(|(_, job)| job.needs_client() && job.client.is_some_and(is_mine));
            Ok(match attached {
                Some((job, _)) => Some(format!("job {job}, whose command is attached to this node")),
                None if !state.has_let_go(me) => Some("the others to copy its data".to_owned()),
                None => {
                    drained();
                    let is_free = view.intent == Intent::Leave && !view.votes() && !view.has_duty_to_pass_on();
                    (!is_free).then(|| "another node to take its vote".to_owned())
                }
            })
        };
        self.site.log.read(look)
    }

    pub(super) async fn recover(&self) -> Result<(), Error> {
        let cluster = &self.member()?.cluster;
        if self.catch_up(limits::MAJORITY_FOR_RUN).await.is_ok() {
            return Err(Error::Refused("the cluster has a majority, so there is nothing to recover".into()));
        }
        cluster.recover().await;
        Ok(())
    }
}
