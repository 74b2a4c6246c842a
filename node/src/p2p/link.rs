//! An admitted connection's life: greetings both ways, inbound streams, and its end after silence.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::admission::{self, Admitted, Lane};
use super::muxer::{Muxer, Opener};
use super::{Address, Identity, Incoming, Key, Net, NodeId, Service};
use crate::limits;
use crate::wire::{self, Stream};

const PULSE: Duration = Duration::from_secs(1);

/// What a node tells its peers about itself, again whenever it changes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub addresses: Vec<SocketAddr>,
    pub mdns: bool,
    pub card: ByteBuf,
}

#[derive(Serialize, Deserialize)]
enum Note {
    Pulse,
    Greeting(Greeting),
    /// The sender's other peers, so that one address is enough to find them all.
    Peers(Vec<(NodeId, Vec<SocketAddr>)>),
}

/// An older process has this node's identity, as when machines are cloned from one disk image.
#[derive(Debug, thiserror::Error)]
#[error("another machine runs a copy of this node's data folder")]
pub struct Twin;

/// A node's handle on one of its connections.
pub(super) struct Link {
    pub serial: u64,
    pub lane: Lane,
    pub opener: Opener,
    pub close: CancellationToken,
}

impl Net {
    /// Starts to use a connection. `remote` is where it leads, if that is over TCP.
    pub(super) fn adopt(&self, admitted: Admitted, key: Key, remote: Option<SocketAddr>) {
        if NodeId::from(admitted.peer) == self.me() && admitted.lane != Lane::Client {
            return drop(tokio::spawn(self.clone().compare_births(admitted)));
        }
        let Admitted { peer, lane, mut muxer, first } = admitted;
        let (net, node, serial, close) = (self.clone(), NodeId::from(peer), rand::random(), CancellationToken::new());
        if lane != Lane::Client {
            // It may have been one until it switched keys.
            remote
                .filter(|remote| !remote.ip().is_loopback())
                .inspect(|remote| _ = self.0.strangers.lock().unwrap().remove(&remote.ip().to_string()));
            let link = Link { serial, lane, opener: muxer.opener.clone(), close: close.clone() };
            self.0.links.lock().unwrap().entry(node).or_default().push(link);
        }
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(first);
            let on_loopback = remote.is_some_and(|remote| remote.ip().is_loopback());
            let greeting = (lane == Lane::Control).then(|| net.0.greeting.subscribe());
            let mut keys = net.0.key.subscribe();
            let hear = |note| net.hear(node, note, on_loopback);
            let ended = tokio::select! {
                Err(error) = speak(&mut writer, greeting, || net.peer_addresses()) => error.to_string(),
                Err(error) = listen(&mut reader, lane, hear) => error.to_string(),
                Err(error) = net.pass_streams(node, lane, &mut muxer) => error.to_string(),
                () = close.cancelled() => "its control connection closed".to_owned(),
                _ = keys.wait_for(|current| *current != key) => "the key changed".to_owned(),
            };
            tracing::debug!(%node, ?lane, ended, "connection closed");
            net.forget(node, serial);
        });
    }

    /// A connection to this node's own identity leads back to itself, or else to a twin.
    async fn compare_births(self, mut admitted: Admitted) {
        let theirs = timeout(limits::HANDSHAKE, wire::call(&mut admitted.first, &self.0.birth)).await;
        // Closing at once could drop this side's birth unsent.
        tokio::time::sleep(PULSE / 4).await;
        if theirs.is_ok_and(|theirs| theirs.is_ok_and(|theirs: (SystemTime, u64)| theirs < self.0.birth)) {
            self.0.outranked.notify_one();
        }
    }

    fn forget(&self, node: NodeId, serial: u64) {
        let mut all = self.0.links.lock().unwrap();
        let Some(links) = all.get_mut(&node) else { return };
        links.retain(|link| link.serial != serial);
        if !links.iter().any(|link| link.lane == Lane::Control) {
            all.remove(&node).into_iter().flatten().for_each(|link| link.close.cancel());
            self.0.peers.send_if_modified(|peers| peers.remove(&node).is_some());
        }
        self.0.redial.notify_one();
    }

    fn peer_addresses(&self) -> Note {
        Note::Peers(self.0.peers.borrow().iter().map(|(&node, peer)| (node, peer.addresses.clone())).collect())
    }

    fn hear(&self, from: NodeId, note: Note, on_loopback: bool) {
        let learn = |node, addresses: &mut Vec<SocketAddr>| {
            // Another machine's loopback address would lead back to this one.
            addresses.retain(|address| on_loopback || !address.ip().is_loopback());
            // An address that is said to be this node's own may be a twin's, so it is tried.
            let node = Some(node).filter(|&node| node != self.me());
            addresses.iter().for_each(|&address| self.learn(Address::Tcp(address), node));
        };
        match note {
            Note::Pulse => {}
            Note::Peers(peers) => peers.into_iter().for_each(|(node, mut addresses)| learn(node, &mut addresses)),
            Note::Greeting(mut greeting) => {
                learn(from, &mut greeting.addresses);
                self.0.peers.send_modify(|peers| drop(peers.insert(from, greeting)));
            }
        }
    }

    async fn pass_streams(&self, from: NodeId, lane: Lane, muxer: &mut Muxer) -> io::Result<Infallible> {
        loop {
            let (mut stream, net) = (muxer.accept().await?, self.clone());
            tokio::spawn(async move {
                match wire::receive(&mut stream).await {
                    Ok(service) if (lane == Lane::Client) != (service == Service::Api) => {}
                    Ok(Service::Probe) => drop(wire::send(&mut stream, &net.can_dial(from).await).await),
                    Ok(service) => drop(net.0.incoming.send(Incoming { service, stream }).await),
                    Err(_) => {}
                }
            });
        }
    }
}

async fn speak(
    writer: &mut (impl AsyncWrite + Unpin),
    greeting: Option<watch::Receiver<Greeting>>,
    peers: impl Fn() -> Note,
) -> io::Result<Infallible> {
    let Some(mut greeting) = greeting else {
        loop {
            wire::send(writer, &Note::Pulse).await?;
            tokio::time::sleep(limits::SILENCE).await;
        }
    };
    greeting.mark_changed();
    // The second time covers peers that were connecting at the same moment as this one.
    let mut introductions = 2;
    loop {
        let changed = timeout(PULSE, greeting.changed()).await.is_ok();
        let note = if changed { Note::Greeting(greeting.borrow_and_update().clone()) } else { Note::Pulse };
        wire::send(writer, &note).await?;
        if introductions == 2 || introductions == 1 && !changed {
            wire::send(writer, &peers()).await?;
            introductions -= 1;
        }
    }
}

async fn listen(reader: &mut (impl AsyncRead + Unpin), lane: Lane, hear: impl Fn(Note)) -> io::Result<Infallible> {
    // Elsewhere, pulses wait their turn behind blobs.
    let silence = if lane == Lane::Control { limits::SILENCE } else { 6 * limits::SILENCE };
    loop {
        let note = timeout(silence, wire::receive(reader)).await??;
        if lane == Lane::Control {
            hear(note);
        }
    }
}

/// Opens a stream to the API of the node at `address`, as a client that is no part of the cluster.
pub async fn connect_client(address: &Address, key: &Key) -> Result<Stream, admission::Error> {
    let admitted = admission::dial(&Identity::generate(), key, address, Lane::Client).await?;
    let Admitted { muxer, first, .. } = admitted;
    let mut stream = muxer.opener.open().await?;
    tokio::spawn(async move {
        let (mut reader, mut writer) = tokio::io::split(first);
        let _ = tokio::try_join!(speak(&mut writer, None, || Note::Pulse), listen(&mut reader, Lane::Client, drop));
        drop(muxer);
    });
    wire::send(&mut stream, &Service::Api).await?;
    Ok(stream)
}
