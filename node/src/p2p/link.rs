//! An admitted connection's life: greetings both ways, inbound streams, and its end after silence.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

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
    pub card: ByteBuf,
}

#[derive(Serialize, Deserialize)]
enum Note {
    Pulse,
    Greeting(Greeting),
    /// The sender's other peers, so that one address is enough to find them all.
    Peers(Vec<(NodeId, Vec<SocketAddr>)>),
}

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
        let Admitted { peer, lane, mut muxer, first } = admitted;
        let (net, node, serial, close) = (self.clone(), NodeId::from(peer), rand::random(), CancellationToken::new());
        if lane != Lane::Client {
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
                Err(error) = net.pass_streams(lane, &mut muxer) => error.to_string(),
                () = close.cancelled() => "its control connection closed".to_owned(),
                _ = keys.wait_for(|current| *current != key) => "the key changed".to_owned(),
            };
            tracing::debug!(%node, ?lane, ended, "connection closed");
            net.forget(node, serial);
        });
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
            addresses.iter().for_each(|&address| self.learn(Address::Tcp(address), Some(node)));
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

    async fn pass_streams(&self, lane: Lane, muxer: &mut Muxer) -> io::Result<Infallible> {
        loop {
            let (mut stream, incoming) = (muxer.accept().await?, self.0.incoming.clone());
            tokio::spawn(async move {
                if let Ok(service) = wire::receive(&mut stream).await
                    && (lane == Lane::Client) == (service == Service::Api)
                {
                    let _ = incoming.send(Incoming { service, stream }).await;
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
            tokio::time::sleep(PULSE).await;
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
pub async fn connect_client(address: SocketAddr, key: &Key) -> Result<Stream, admission::Error> {
    let admitted = admission::dial(&Identity::generate(), key, &Address::Tcp(address), Lane::Client).await?;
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
