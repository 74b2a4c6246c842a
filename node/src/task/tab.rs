//! A volunteer's tab, as the node that serves it sees it: a worker whose runners send their batches away.
//!
//! A message either way is a ticket, a space and a line of JSON. Ticket 0 is the connection's own pulse. Any
//! other belongs to one attempt, whose lines pass unread between the tab and its runner.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::{Sink, SinkExt, Stream, StreamExt};
use mr_job::protocol::Report;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Command, NodeInfo, Nonce, Site, State, worker};
use crate::limits;
use crate::p2p::NodeId;

const PULSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Tab {
    pub id: NodeId,
    pub slots: u32,
    outgoing: mpsc::Sender<String>,
    /// Where the replies under each ticket go.
    tickets: Arc<Mutex<HashMap<u32, mpsc::Sender<String>>>>,
}

/// Counts a tab among the node's for as long as it lives.
struct Presence<'a>(&'a Site, NodeId);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.tabs.send_modify(|tabs| _ = tabs.remove(&self.1));
    }
}

/// Tells the tab that an attempt is over, however it ends.
struct Ticket<'a> {
    tab: &'a Tab,
    number: u32,
    succeeded: bool,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.tab.tickets.lock().unwrap().remove(&self.number);
        let (outgoing, end) =
            (self.tab.outgoing.clone(), format!("{} {}", self.number, json!({"end": self.succeeded})));
        tokio::spawn(async move { outgoing.send(end).await });
    }
}

/// How many more slots the node's memory has room for.
fn spare_slots(site: &Site) -> u32 {
    let fitting = site.memory.saturating_sub(limits::NODE_MEMORY) / limits::TAB_SLOT_MEMORY;
    fitting.saturating_sub(site.all_slots().into()) as u32
}

/// Gives a tab tasks until it goes or falls silent.
pub async fn serve_tab(site: &Site, name: &str, slots: u32, from: impl Stream<Item = String>, to: impl Sink<String>) {
    let (id, slots) = (NodeId(rand::random()), slots.min(limits::TAB_SLOTS).min(spare_slots(site)));
    if !site.tabs.send_if_modified(|tabs| tabs.len() < limits::TABS && tabs.insert(id, slots).is_none()) {
        return;
    }
    let (_presence, (outgoing, mut queued)) = (Presence(site, id), mpsc::channel(2));
    let tab = Tab { id, slots, outgoing, tickets: Arc::default() };
    let info = NodeInfo {
        name: format!("{name:.40} {:.4}", id.to_string()),
        slots,
        host: Some(site.me()),
        ..site.info.clone()
    };
    let speak = async {
        let mut to = pin!(to);
        while let Some(message) = queued.recv().await
            && let Ok(Ok(())) = timeout(6 * limits::TAB_SILENCE, to.send(message)).await
        {}
    };
    tokio::select! {
        () = speak => {}
        () = tab.listen(from) => {}
        () = tab.pulse(site, &info) => {}
        never = tab.work(site, &info) => match never {},
    }
}

impl Tab {
    async fn work(&self, site: &Site, info: &NodeInfo) -> Infallible {
        let is_ready = |(id, node): (NodeId, &super::Node)| {
            id == site.me() && node.info.process == info.process && !node.info.leaving
        };
        loop {
            site.log.wait_for(|state| state.living().any(is_ready).then_some(())).await;
            let session = Nonce::random();
            site.log.propose(vec![Command::Enter { node: self.id, session, info: info.clone() }]).await;
            worker::work(site, Some(self), session).await;
        }
    }

    async fn listen(&self, from: impl Stream<Item = String>) {
        let mut from = pin!(from);
        while let Ok(Some(message)) = timeout(limits::TAB_SILENCE, from.next()).await
            && let Some((ticket, line)) = message.split_once(' ')
        {
            let attempt = ticket.parse().ok().and_then(|ticket| self.tickets.lock().unwrap().get(&ticket).cloned());
            if let Some(attempt) = attempt {
                let _ended = attempt.send(format!("{line}\n")).await;
            }
        }
    }

    /// A tab that was given no slots is sent away once there is room, so that it comes back for some.
    async fn pulse(&self, site: &Site, info: &NodeInfo) {
        while self.slots > 0 || spare_slots(site) == 0 {
            let idle = site.log.read(|state| self.idleness(state));
            let pulse = json!({"node": site.info.name, "name": info.name, "slots": self.slots, "idle": idle});
            if self.outgoing.send(format!("0 {pulse}")).await.is_err() {
                return;
            }
            sleep(PULSE).await;
        }
    }

    fn idleness(&self, state: &State) -> Option<&'static str> {
        Some(match state.workers().find(|&(id, _)| id == self.id) {
            _ if self.slots == 0 => "the node has no memory to spare for another tab",
            None => "the node is waiting for its cluster",
            Some((_, tab)) if !tab.queue.is_empty() => return None,
            _ if state.active_jobs().any(|(_, job)| job.spec.browsers.is_some()) => {
                "every task that is ready has been taken"
            }
            _ => "no job that allows browsers is running",
        })
    }

    /// Passes lines between the tab and a runner's `socket`, until its attempt ends.
    pub async fn relay(&self, socket: UnixStream, attempt: impl Future<Output = Result<Report>>) -> Result<Report> {
        let (mut ticket, (sender, mut replies)) =
            (Ticket { tab: self, number: rand::random_range(1..=u32::MAX), succeeded: false }, mpsc::channel(1));
        self.tickets.lock().unwrap().insert(ticket.number, sender);
        let ((reader, mut writer), number) = (socket.into_split(), ticket.number);
        let outward = async {
            let mut lines = BufReader::with_capacity(64 << 10, reader).lines();
            while let Ok(Some(line)) = lines.next_line().await
                && self.outgoing.send(format!("{number} {line}")).await.is_ok()
            {}
        };
        let inward = async move {
            while let Some(line) = replies.recv().await
                && writer.write_all(line.as_bytes()).await.is_ok()
            {}
        };
        let passing = async { tokio::join!(outward, inward, std::future::pending::<Infallible>()).2 };
        let report = tokio::select! {
            report = attempt => report,
            never = passing => match never {},
        };
        ticket.succeeded = matches!(report, Ok(Ok(_)));
        drop(ticket);
        report
    }
}

/// Reports the tabs that the state takes this node to serve, and that it does not.
pub(super) async fn dismiss_closed(site: &Site) -> Infallible {
    let mut tabs = site.tabs.subscribe();
    loop {
        let open = tabs.borrow_and_update().clone();
        let closed = |state: &State| {
            let (node, tab) = state.tabs_of(site.me()).find(|(id, _)| !open.contains_key(id))?;
            Some(Command::Lose { node, session: tab.session })
        };
        tokio::select! {
            biased;
            _ = tabs.changed() => {}
            lose = site.log.wait_for(closed) => site.log.propose(vec![lose]).await,
        }
    }
}
