//! Tries the ways between this node and others, to find out which are closed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::admission::{self, Error, Lane};
use super::{Address, Net, NodeId, Refusal, Service};
use crate::wire;

/// How long a machine on the LAN may take to accept a connection.
const PATIENCE: Duration = Duration::from_millis(1500);

/// What is found at an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// A node with this one's key.
    Friend,
    Stranger(Refusal),
    /// Some other program.
    Foreign,
    /// The machine says that nothing listens there.
    Closed,
    /// No answer: a firewall, or no such machine.
    Silent,
}

pub struct Survey {
    /// The TCP addresses that this node listens on.
    pub addresses: Vec<SocketAddr>,
    pub mdns: bool,
    /// What is at each address that mDNS announces.
    pub announced: BTreeMap<SocketAddr, Reach>,
    pub peers: BTreeMap<NodeId, PeerSurvey>,
}

pub struct PeerSurvey {
    /// Whether it announces itself by mDNS, and yet was not heard.
    pub unheard: bool,
    /// Whether it can dial this node; `None` if it did not say.
    pub dials_in: Option<bool>,
    pub dialled: bool,
}

async fn knock(address: SocketAddr) -> Result<(), Reach> {
    match timeout(PATIENCE, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(Reach::Closed),
        _ => Err(Reach::Silent),
    }
}

impl Net {
    pub async fn survey(&self) -> Survey {
        let (own, peers) = (self.0.greeting.borrow().clone(), self.0.peers.borrow().clone());
        let heard: BTreeSet<_> = self.0.announced.lock().unwrap().iter().map(|&(address, _)| address).collect();
        let announced = join_all(heard.iter().map(async |&address| (address, self.reach(address).await)));
        let peers = join_all(peers.iter().map(async |(&node, peer)| {
            let ask = async { wire::receive(&mut self.open(node, Service::Probe).await?).await };
            let (dials_in, dialled) = tokio::join!(timeout(2 * PATIENCE, ask), self.can_dial(node));
            let unheard = peer.mdns && peer.addresses.iter().all(|address| !heard.contains(address));
            (node, PeerSurvey { unheard, dials_in: dials_in.ok().and_then(Result::ok), dialled })
        }));
        let (announced, peers) = tokio::join!(announced, peers);
        let (announced, peers) = (BTreeMap::from_iter(announced), BTreeMap::from_iter(peers));
        Survey { addresses: own.addresses, mdns: own.mdns, announced, peers }
    }

    pub async fn reach(&self, address: SocketAddr) -> Reach {
        if let Err(reach) = knock(address).await {
            return reach;
        }
        match admission::dial(&self.0.identity, &self.key(), &Address::Tcp(address), Lane::Client).await {
            Ok(_) => Reach::Friend,
            Err(Error::Refused(refusal)) => Reach::Stranger(refusal),
            Err(Error::Io(_)) => Reach::Foreign,
        }
    }

    /// Whether a connected peer accepts connections on any of its addresses.
    pub(super) async fn can_dial(&self, node: NodeId) -> bool {
        let addresses = self.0.peers.borrow().get(&node).map(|peer| peer.addresses.clone()).unwrap_or_default();
        join_all(addresses.into_iter().map(knock)).await.iter().any(Result::is_ok)
    }
}
