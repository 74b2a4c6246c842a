//! Handlers for requests about the cluster and its key.

use std::time::Duration;

use super::view::{NodeView, StatusView, StrangerView};
use super::{Caller, Contacts, Error, Links, Member, Server};
use crate::p2p::{Key, NodeId};
use crate::task::{Node, NodeInfo};

/// How long `status` waits to catch up, before it tells what this node knows by itself.
const CATCH_UP: Duration = Duration::from_millis(300);

/// How soon before a node is written off a namesake may have come, and still be taken for its successor.
const REPLACED: Duration = Duration::from_secs(10);

impl Server {
    pub(super) fn member(&self) -> Result<&Member, Error> {
        self.member.as_ref().ok_or_else(|| Error::Refused("this machine is working alone".into()))
    }

    pub(super) async fn status(&self) -> Result<StatusView, Error> {
        let _ = self.catch_up(CATCH_UP).await;
        self.own_status()
    }

    /// What this node knows by itself.
    pub fn own_status(&self) -> Result<StatusView, Error> {
        let Member { net, cluster, .. } = self.member()?;
        let (raft, me) = (cluster.status(), &self.site.info);
        let votes = |id| raft.members.values().any(|member| member.node == id && (member.voter || member.outgoing));
        let strangers = net.strangers().into_iter().map(|(address, refusal)| StrangerView {
            address,
            reason: refusal.to_string(),
            remedy: refusal.remedy().to_owned(),
        });
        Ok(self.site.log.read(|state| {
            let view = |id: NodeId, info: &NodeInfo, alive, running| NodeView {
                name: info.name.clone(),
                id: id.to_string(),
                alive,
                connected: net.is_connected(id),
                voter: votes(id),
                slots: info.slots,
                running,
                platform: info.platform.clone(),
            };
            let is_alive = |id| match raft.leader {
                // The state is frozen, and only connections tell who is there.
                None => net.is_connected(id),
                Some(leader) => state.is_alive(id) && (leader != net.me() || net.is_connected(id)),
            };
            // A node that left, or that is back under a new identity, is not missing.
            let is_replaced = |gone: &Node| {
                state
                    .living()
                    .any(|(_, node)| node.info.name == gone.info.name && gone.since.since(node.since) < REPLACED)
            };
            let listed = state
                .nodes
                .iter()
                .filter(|(_, node)| node.info.host.is_none())
                .filter(|&(&id, node)| node.alive || votes(id) || !node.info.leaving && !is_replaced(node));
            let mut nodes: Vec<_> =
                listed.map(|(&id, node)| view(id, &node.info, is_alive(id), node.running())).collect();
            nodes.extend((!state.nodes.contains_key(&net.me())).then(|| view(net.me(), me, true, 0)));
            nodes.sort_by(|a, b| a.name.cmp(&b.name));
            StatusView {
                cluster: cluster.id().map(|id| id.to_string()),
                node: me.name.clone(),
                leader: raft.leader.map(|leader| if leader == net.me() { me.name.clone() } else { state.name(leader) }),
                term: raft.term,
                short: state.short.iter().filter(|(job, role, _)| state.jobs[job].safeguards(*role)).count(),
                nodes,
                strangers: strangers.collect(),
            }
        }))
    }

    /// Whether this node is in touch with a leader.
    pub(super) fn can_commit(&self) -> bool {
        self.member.as_ref().is_none_or(|member| member.cluster.status().leader.is_some())
    }

    /// The voters that this node cannot reach, by name.
    pub(super) fn missing_voters(&self) -> Option<String> {
        let Member { net, cluster, .. } = self.member.as_ref()?;
        let missing =
            cluster.status().members.into_values().filter(|member| member.voter && !net.is_connected(member.node));
        let mut names: Vec<_> = self.site.log.read(|state| missing.map(|member| state.name(member.node)).collect());
        names.sort();
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub(super) fn no_majority(&self) -> String {
        match self.missing_voters() {
            Some(names) => {
                format!(
                    "the cluster has no majority without {names}; switch them on or, if they are gone, run `mr-node recover`"
                )
            }
            None => "the cluster has no leader yet; see `mr-node status`, and try again".to_owned(),
        }
    }

    fn owned(&self, caller: Caller) -> Result<&Member, Error> {
        match caller {
            Caller::Owner => self.member(),
            Caller::Remote => Err(Error::Refused("only a node's own user may do that; leave out --node".into())),
        }
    }

    pub(super) fn key(&self, caller: Caller) -> Result<String, Error> {
        Ok(self.owned(caller)?.net.key().reveal())
    }

    pub(super) fn contacts(&self) -> Result<Contacts, Error> {
        self.member().map(|Member { net, .. }| Contacts { key: net.key().reveal(), peers: net.contacts() })
    }

    pub(super) async fn dashboard(&self, caller: Caller, share: Option<bool>) -> Result<Links, Error> {
        let (answer, links) = tokio::sync::oneshot::channel();
        let _ = self.owned(caller)?.links.send((share, answer)).await;
        links.await.map_err(|_| Error::Refused("this node has no dashboard; start it without --http off".into()))?
    }

    pub(super) fn rekey(&self, caller: Caller, key: &str) -> Result<(), Error> {
        let Member { net, key_file, .. } = self.owned(caller)?;
        let switch = || {
            let key: Key = key.parse()?;
            if key != net.key() {
                let from_environment = "the running node has its key from MR_KEY; change that, and restart it";
                key.store(key_file.as_ref().ok_or_else(|| anyhow::anyhow!(from_environment))?)?;
                net.set_key(key);
            }
            anyhow::Ok(())
        };
        switch().map_err(|error| Error::Refused(format!("{error:#}")))
    }
}
