//! A command's way to a cluster: its own node and, should that die, the others.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use futures::future::select_ok;
use tokio::time::{sleep, timeout};

use super::args::Target;
use super::progress::Meter;
use crate::api::{Client, Contacts, Error};
use crate::task::JobId;
use crate::{limits, p2p};

const RETRY: Duration = Duration::from_millis(100);
/// How long a command that gives up tries to cancel its job. The cluster does so anyway, later.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Route<'a> {
    target: &'a Target,
    contacts: Contacts,
}

impl<'a> Route<'a> {
    pub async fn new(target: &'a Target, client: &mut Client) -> Result<Self> {
        Ok(Self { target, contacts: client.contacts().await? })
    }

    /// A connection to the first node that answers, and has a majority.
    async fn any(&self) -> Result<Client> {
        let ready = async |client: Result<Client>| {
            let mut client = client?;
            client.ready(limits::MAJORITY).await.map(|()| client)
        };
        let key = &self.contacts.key.parse()?;
        let other = |address| async move { Client::new(p2p::connect_client(address, key).await?).await };
        let others = self.contacts.peers.iter().map(|address| other(address).then(ready).boxed_local());
        Ok(select_ok([self.target.connect().then(ready).boxed_local()].into_iter().chain(others)).await?.0)
    }

    /// It gives up only if its own node is gone too. While that lacks a majority, there is hope of one.
    pub async fn reconnect(&mut self) -> Result<Client> {
        let (mut meter, mut heard) = (Meter::for_waiting(), Instant::now());
        meter.wait(Some("a node that has a majority"));
        while heard.elapsed() < limits::RECONNECT {
            if let Ok(mut client) = self.any().await
                && let Ok(contacts) = client.contacts().await
            {
                // Those that are away now may be all that is there next time.
                self.contacts.peers.retain(|known| !contacts.peers.contains(known));
                self.contacts.peers.extend(contacts.peers);
                return Ok(client);
            }
            if self.target.connect().await.is_ok() {
                heard = Instant::now();
            }
            sleep(RETRY).await;
        }
        Err(Error::Disconnected.into())
    }

    /// Cancels a job that its command has given up on. The first connection may be in mid-message.
    pub async fn withdraw(&self, id: JobId) {
        let _ = timeout(FAREWELL, async { self.any().await?.cancel(id).await }).await;
    }
}
