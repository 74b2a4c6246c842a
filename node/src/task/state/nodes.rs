//! The nodes and tabs that take tasks, and the record of their coming and going.

use serde::{Deserialize, Serialize};

use super::{Attempt, State};
use crate::limits;
use crate::p2p::NodeId;
use crate::raft::Time;
use crate::task::{AttemptId, JobId, NodeInfo, Nonce};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub info: NodeInfo,
    pub session: Nonce,
    pub alive: bool,
    /// When it last came or went.
    pub since: Time,
    /// Its unfinished attempts, in the order that it runs them.
    pub queue: Vec<AttemptId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub kind: Happening,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Happening {
    Elected,
    Joined,
    Lost,
}

impl Node {
    /// How many of its slots are busy.
    pub fn running(&self) -> u32 {
        self.info.slots.min(self.queue.len() as u32)
    }
}

impl State {
    /// A job's attempts that have not ended.
    pub fn queued(&self, job: JobId) -> impl Iterator<Item = (AttemptId, &Attempt)> {
        let ids = self.workers().flat_map(|(_, node)| &node.queue).filter(move |id| id.job == job);
        ids.filter_map(|&id| Some((id, self.attempt(id)?)))
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|node| node.alive)
    }

    /// The living nodes and tabs.
    pub fn workers(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.alive).map(|(&id, node)| (id, node))
    }

    /// The living nodes.
    pub fn living(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.workers().filter(|(_, node)| node.info.host.is_none())
    }

    /// The living nodes whose copies count.
    pub fn staying(&self) -> impl Iterator<Item = NodeId> {
        self.living().filter(|(_, node)| !node.info.leaving).map(|(id, _)| id)
    }

    pub fn tabs_of(&self, host: NodeId) -> impl Iterator<Item = (NodeId, &Node)> {
        self.workers().filter(move |(_, tab)| tab.info.host == Some(host))
    }

    /// The node that stores what a node or a tab makes.
    pub fn host(&self, worker: NodeId) -> NodeId {
        self.nodes.get(&worker).and_then(|worker| worker.info.host).unwrap_or(worker)
    }

    /// What to call a node, which after a merge may be one that this cluster never met.
    pub fn name(&self, node: NodeId) -> String {
        self.nodes.get(&node).map_or_else(|| node.to_string(), |node| node.info.name.clone())
    }

    pub(super) fn enter(&mut self, at: Time, id: NodeId, session: Nonce, info: NodeInfo) -> Option<()> {
        let serves = |host| self.living().any(|(id, node)| id == host && node.info.process == info.process);
        if self.nodes.get(&id).is_some_and(|node| node.session == session) || !info.host.is_none_or(serves) {
            return None;
        }
        let (is_tab, is_news) = (info.host.is_some(), !self.is_alive(id));
        self.lose_work(at, id);
        self.forget_the_gone(at);
        self.nodes.insert(id, Node { info, session, alive: true, since: at, queue: Vec::new() });
        (!is_tab).then(|| self.recount_all(at))?;
        is_news.then(|| self.record(at, Happening::Joined, id))?
    }

    pub(super) fn lose(&mut self, at: Time, id: NodeId, session: Nonce) -> Option<()> {
        let node = self.nodes.get_mut(&id).filter(|node| node.alive && node.session == session)?;
        (node.alive, node.since) = (false, at);
        let is_tab = node.info.host.is_some();
        self.lose_work(at, id);
        (!is_tab).then(|| self.recount_all(at))?;
        self.record(at, Happening::Lost, id)
    }

    /// Ends a node's attempts, and its tabs with theirs.
    fn lose_work(&mut self, at: Time, id: NodeId) {
        self.lose_attempts(at, id);
        for (tab, session) in self.tabs_of(id).map(|(id, tab)| (id, tab.session)).collect::<Vec<_>>() {
            self.lose(at, tab, session);
        }
    }

    fn forget_the_gone(&mut self, at: Time) {
        self.nodes.retain(|_, node| node.alive || at.since(node.since) < limits::REMOVAL);
        let closed = self.nodes.iter().filter(|(_, tab)| !tab.alive && tab.info.host.is_some());
        let mut closed: Vec<_> = closed.map(|(&id, tab)| (tab.since, id)).collect();
        closed.sort();
        closed.iter().rev().skip(limits::TABS).for_each(|(_, id)| drop(self.nodes.remove(id)));
    }

    pub(super) fn record(&mut self, at: Time, kind: Happening, node: NodeId) -> Option<()> {
        let event = Event { at, kind, name: self.name(node) };
        (self.events.back() != Some(&event)).then(|| self.events.push_back(event))?;
        self.events.drain(..self.events.len().saturating_sub(limits::EVENTS));
        Some(())
    }
}
