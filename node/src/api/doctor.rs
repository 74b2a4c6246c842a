//! The handler that explains why nodes do not see or reach each other.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Error, Server, StatusView};
use crate::p2p::{self, NodeId, Reach, Survey};

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub problem: bool,
    /// For a problem, it ends with what to do.
    pub text: String,
}

fn fine(text: impl Into<String>) -> Finding {
    Finding { problem: false, text: text.into() }
}

fn problem(text: impl Into<String>) -> Finding {
    Finding { problem: true, text: text.into() }
}

const NO_MULTICAST: &str = "multicast does not get through; allow UDP port 5353, or start the node with --peer";

impl Server {
    pub(super) async fn doctor(&self, host: Option<String>) -> Result<Vec<Finding>, Error> {
        let net = &self.member()?.net;
        let survey = net.survey().await;
        let mut findings = Vec::new();
        if let Some(port) = survey.addresses.first().map(SocketAddr::port) {
            findings.push(listening(&survey));
            findings.extend(peers(&survey, port, |node| self.site.log.read(|state| state.name(node))));
        }
        // Other libp2p programs announce themselves too, and nodes that have just stopped are still listed.
        let troubled = survey.announced.iter().filter(|(_, reach)| matches!(reach, Reach::Stranger(_) | Reach::Silent));
        findings.extend(troubled.map(|(&address, &reach)| reached(address, reach)));
        match &host {
            Some(host) => {
                let found = p2p::resolve(host).await.ok().and_then(|addresses| addresses.into_iter().min());
                let address = found.ok_or_else(|| Error::Refused(format!("cannot find {host}; check the name")))?;
                let reach = net.reach(address).await;
                findings.push(reached(address, reach));
                if reach == Reach::Friend && survey.mdns && !survey.announced.contains_key(&address) {
                    findings
                        .push(problem(format!("{address} is not heard by mDNS: it has --no-mdns, or {NO_MULTICAST}")));
                }
            }
            None if survey.mdns && survey.peers.is_empty() && survey.announced.is_empty() => findings.push(problem(
                format!("no other node is heard. If one runs, {NO_MULTICAST}. `mr-node doctor HOST` tries it directly"),
            )),
            None => {}
        }
        let status = self.own_status()?;
        let is_told = |address: &str| findings.iter().any(|finding| finding.text.starts_with(&format!("{address}:")));
        let strangers = status.strangers.iter().filter(|stranger| !is_told(&stranger.address));
        let strangers = strangers.map(|them| problem(format!("{} {}; {}", them.address, them.reason, them.remedy)));
        findings.extend(strangers.collect::<Vec<_>>());
        findings.extend(members(&status));
        findings.push(match &status.leader {
            Some(leader) => fine(format!("the cluster has a majority, led by {leader}")),
            None => problem(self.no_majority()),
        });
        Ok(findings)
    }
}

fn listening(survey: &Survey) -> Finding {
    let outward = survey.addresses.iter().filter(|address| !address.ip().is_loopback());
    match outward.map(ToString::to_string).collect::<Vec<_>>().join(" and ").as_str() {
        "" if survey.peers.is_empty() => {
            problem("this node is on loopback only; connect it to the network, and check --listen")
        }
        "" => fine("this node is on loopback only"),
        addresses => {
            fine(format!("this node listens on {addresses}, with mDNS {}", if survey.mdns { "on" } else { "off" }))
        }
    }
}

fn peers(survey: &Survey, port: u16, name: impl Fn(NodeId) -> String) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (&node, peer) in &survey.peers {
        let (name, before) = (name(node), findings.len());
        if peer.dials_in == Some(false) {
            findings.push(problem(format!(
                "{name} cannot dial this node; allow TCP port {port} in this machine's firewall"
            )));
        }
        if !peer.dialled {
            findings
                .push(problem(format!("this node cannot dial {name}; allow its TCP port in that machine's firewall")));
        }
        if peer.unheard && survey.mdns {
            findings.push(problem(format!("{name} is not heard by mDNS, so {NO_MULTICAST}")));
        }
        if findings.len() == before {
            findings.push(fine(format!("{name} and this node can dial each other")));
        }
    }
    findings
}

fn reached(address: SocketAddr, reach: Reach) -> Finding {
    let port = address.port();
    match reach {
        Reach::Friend => fine(format!("{address} is a node with this one's key")),
        Reach::Stranger(refusal) => problem(format!("{address} {refusal}; {}", refusal.remedy())),
        Reach::Foreign => {
            problem(format!("{address} is some other program; see which port the node there says it has"))
        }
        Reach::Closed => {
            problem(format!("{address} refuses connections; start a node there, or allow TCP port {port}"))
        }
        Reach::Silent => {
            problem(format!("{address} does not answer; if it is on, allow TCP port {port} in its firewall"))
        }
    }
}

fn members(status: &StatusView) -> impl Iterator<Item = Finding> {
    status.nodes.iter().filter(|node| !node.connected).map(|node| match node.alive {
        true => problem(format!(
            "{} reaches the leader but not this node; one of the two must accept connections",
            node.name
        )),
        false => problem(format!("{} is missing; if it is on, run `mr-node doctor` there", node.name)),
    })
}
