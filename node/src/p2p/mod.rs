//! The network, and the only user of libp2p: transports, discovery, admission and streams.
//!
//! It keeps a connection to every node that holds the cluster key, and promises that no byte of any
//! stream comes from, or goes to, anyone else.

mod admission;
mod dialer;
mod identity;
mod key;
mod link;
mod listener;
mod muxer;
mod survey;
mod transport;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, watch};

pub use admission::{Error as AdmissionError, Refusal};
pub use identity::{Identity, NodeId};
pub use key::Key;
pub use link::{Twin, connect_client};
pub use survey::{Reach, Survey};
pub use transport::{Address, prepare_socket, resolve};

use crate::wire::{self, Stream};
use crate::{disk, limits};
use admission::Lane;
use link::{Greeting, Link};
use listener::Listener;

/// How long a stranger is listed after it was last met.
const STRANGER: Duration = Duration::from_secs(30);

/// How a node is reached, and how it finds the others.
pub enum Medium {
    Tcp {
        /// `None` is the usual port on every interface, or a free one.
        listen: Option<SocketAddr>,
        mdns: bool,
        /// Hosts to dial.
        peers: Vec<String>,
        /// The file that keeps addresses between runs.
        book: PathBuf,
    },
    /// Unix sockets in one folder.
    Sockets(PathBuf),
}

/// What a stream is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    Raft,
    /// Raft messages that are too large to go ahead of heartbeats.
    RaftBulk,
    Blob,
    Api,
    /// Asks a peer whether it can dial this node.
    Probe,
    /// Asks a peer how much of its machine is in use.
    Usage,
}

/// A stream that an admitted peer opened.
pub struct Incoming {
    pub service: Service,
    pub stream: Stream,
}

/// A network that is listening.
pub struct Started {
    pub net: Net,
    pub address: Address,
    pub incoming: mpsc::Receiver<Incoming>,
    /// Does the network's work, and ends only if it cannot listen any more, or with [`Twin`].
    pub running: BoxFuture<'static, anyhow::Error>,
}

#[derive(Clone)]
pub struct Net(Arc<Shared>);

struct Shared {
    identity: Identity,
    me: NodeId,
    key: watch::Sender<Key>,
    greeting: watch::Sender<Greeting>,
    /// Each connected node's latest greeting.
    peers: watch::Sender<BTreeMap<NodeId, Greeting>>,
    links: Mutex<HashMap<NodeId, Vec<Link>>>,
    /// Locked before `links` where both are held.
    book: Mutex<dialer::Book>,
    redial: Notify,
    strangers: Mutex<BTreeMap<String, (Refusal, Instant)>>,
    incoming: mpsc::Sender<Incoming>,
    /// The addresses that mDNS announces, under the ids that it announces them by.
    announced: Mutex<BTreeSet<(SocketAddr, NodeId)>>,
    /// When this process started, and a tie-breaker.
    birth: (SystemTime, u64),
    /// Notified when an older process turns out to have this node's identity.
    outranked: Notify,
}

impl Net {
    pub fn start(identity: Identity, key: Key, medium: Medium) -> Result<Started> {
        let (sender, incoming) = mpsc::channel(limits::STREAMS);
        let net = Self(Arc::new(Shared {
            me: identity.peer().into(),
            identity,
            key: watch::Sender::new(key),
            greeting: watch::Sender::default(),
            peers: watch::Sender::default(),
            links: Mutex::default(),
            book: Mutex::default(),
            redial: Notify::new(),
            strangers: Mutex::default(),
            incoming: sender,
            announced: Mutex::default(),
            birth: (SystemTime::now(), rand::random()),
            outranked: Notify::new(),
        }));
        let this = net.clone();
        let (address, mdns, discovery): (_, _, BoxFuture<_>) = match medium {
            Medium::Tcp { listen, mdns, peers, book } => {
                let (address, claim) = transport::claim_port(listen)?;
                let discovery = async move {
                    let _claim = claim;
                    tokio::join!(this.keep_resolving(&peers), this.keep_remembering(&book)).0
                };
                // Nobody else could reach a node on loopback, so it has nothing to announce.
                (Address::Tcp(address), mdns && !address.ip().is_loopback(), Box::pin(discovery))
            }
            Medium::Sockets(folder) => {
                let made = disk::make_folder(&folder).and_then(|()| folder.canonicalize());
                let folder = made.with_context(|| format!("cannot use {} for sockets", folder.display()))?;
                let own = folder.join(format!("{}.peer", net.me()));
                prepare_socket(&own)?;
                (Address::Unix(own.clone()), false, Box::pin(async move { this.keep_scanning(&folder, &own).await }))
            }
        };
        net.0.greeting.send_modify(|greeting| greeting.mdns = mdns);
        let (listener, this) = (Listener::bind(net.clone(), &address, mdns)?, net.clone());
        let running = async move {
            tokio::select! {
                error = listener.run() => error,
                () = this.0.outranked.notified() => Twin.into(),
                never = discovery => match never {},
                never = this.keep_dialling() => match never {},
            }
        };
        Ok(Started { net, address, incoming, running: Box::pin(running) })
    }

    pub fn me(&self) -> NodeId {
        self.0.me
    }

    pub fn key(&self) -> Key {
        self.0.key.borrow().clone()
    }

    /// Closes every connection that another key admitted, and dials again.
    pub fn set_key(&self, key: Key) {
        self.0.key.send_replace(key);
        self.0.strangers.lock().unwrap().clear();
        self.redial_all();
    }

    pub async fn open(&self, node: NodeId, service: Service) -> io::Result<Stream> {
        let lane = if matches!(service, Service::Raft | Service::Usage) { Lane::Control } else { Lane::Bulk };
        // The newest, since an older one may lead to a machine that lost power.
        let newest = |links: &Vec<Link>| Some(links.iter().rfind(|link| link.lane == lane)?.opener.clone());
        let opener = self.0.links.lock().unwrap().get(&node).and_then(newest);
        let opener = opener.ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "it is not connected"))?;
        let mut stream = opener.open().await?;
        wire::send(&mut stream, &service).await?;
        Ok(stream)
    }

    pub fn is_connected(&self, node: NodeId) -> bool {
        node == self.me() || self.0.peers.borrow().contains_key(&node)
    }

    /// Shows every peer `card`, until the next call.
    pub fn announce(&self, card: &impl Serialize) {
        let card = wire::encode(card).into();
        self.0.greeting.send_if_modified(|greeting| std::mem::replace(&mut greeting.card, card) != greeting.card);
    }

    /// What each connected node has announced.
    pub fn cards<C: DeserializeOwned>(&self) -> BTreeMap<NodeId, C> {
        let peers = self.0.peers.borrow();
        peers.iter().filter_map(|(&node, peer)| Some((node, wire::decode(&peer.card).ok()?))).collect()
    }

    /// Ends at the first change of peers or cards after this call.
    pub fn peers_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut peers = self.0.peers.subscribe();
        async move { drop(peers.changed().await) }
    }

    /// The nearby nodes that this one cannot talk to, by address.
    pub fn strangers(&self) -> Vec<(String, Refusal)> {
        let strangers = self.0.strangers.lock().unwrap();
        let recent = strangers.iter().filter(|(_, (_, met))| met.elapsed() < STRANGER);
        recent.map(|(address, (refusal, _))| (address.clone(), *refusal)).collect()
    }

    fn note_stranger(&self, address: String, refusal: Refusal) {
        let mut strangers = self.0.strangers.lock().unwrap();
        strangers.retain(|_, (_, met)| met.elapsed() < STRANGER);
        if strangers.len() < limits::ADDRESSES && strangers.insert(address.clone(), (refusal, Instant::now())).is_none()
        {
            tracing::warn!("{address} {refusal}; {}", refusal.remedy());
        }
    }
}
