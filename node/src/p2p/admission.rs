//! The first stream of every connection, on which each side proves that it holds the cluster key.
//!
//! Until the dialler has, it is told nothing but why it is refused.

use std::io;

use libp2p::PeerId;
use mr_job::protocol::Hash;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::muxer::Muxer;
use super::transport::{self, Secured};
use super::{Address, Identity, Key};
use crate::limits;
use crate::wire::{self, Stream};

/// What a connection is for. Streams have no priorities, so heartbeats get a connection of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Lane {
    Control,
    Bulk,
    /// A command that was given `--node`.
    Client,
}

/// The dialler's first message. `version` keeps its name in every version.
#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    proof: Option<Hash>,
}

/// Why two peers that reached each other do not talk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("holds another cluster key")]
    OtherKey,
    #[error("runs another version of mr-node (protocol {0}, not {ours})", ours = wire::VERSION)]
    OtherVersion(u32),
}

impl Refusal {
    /// What would let the two talk.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::OtherKey => "to share one, run `mr-node invite` on one machine and `mr-node join KEY` on the other",
            Self::OtherVersion(_) => "install the same version on both machines",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A connection whose other end holds the key.
pub(super) struct Admitted {
    pub peer: PeerId,
    pub lane: Lane,
    pub muxer: Muxer,
    /// The stream that the proofs came on. It stays open to show that the peer is still there.
    pub first: Stream,
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    wire::receive_within(stream, limits::STRANGER_MESSAGE).await
}

async fn in_time(handshake: impl Future<Output = Result<Admitted, Error>>) -> Result<Admitted, Error> {
    timeout(limits::HANDSHAKE, handshake).await.map_err(io::Error::from)?
}

pub(super) async fn dial(identity: &Identity, key: &Key, address: &Address, lane: Lane) -> Result<Admitted, Error> {
    let (peer, muxer) = transport::dial(identity, address).await?;
    let (me, muxer) = (identity.peer(), Muxer::start(muxer));
    in_time(async {
        let mut first = muxer.opener.open().await?;
        wire::send(&mut first, &Hello { version: wire::VERSION, proof: Some(key.proof(&me, &peer)) }).await?;
        let proof = receive::<Result<Hash, Refusal>>(&mut first).await??;
        if !key.accepts(proof, &peer, &me) {
            return Err(Refusal::OtherKey.into());
        }
        muxer.trust();
        wire::send(&mut first, &lane).await?;
        Ok(Admitted { peer, lane, muxer, first })
    })
    .await
}

pub(super) async fn answer(identity: &Identity, key: &Key, (peer, muxer): Secured) -> Result<Admitted, Error> {
    let (me, mut muxer) = (identity.peer(), Muxer::start(muxer));
    in_time(async {
        let mut first = muxer.accept().await?;
        let hello: Hello = receive(&mut first).await?;
        let (told, refusal) = if hello.version != wire::VERSION {
            (Refusal::OtherVersion(wire::VERSION), Refusal::OtherVersion(hello.version))
        } else if !hello.proof.is_some_and(|proof| key.accepts(proof, &peer, &me)) {
            (Refusal::OtherKey, Refusal::OtherKey)
        } else {
            muxer.trust();
            wire::send(&mut first, &Ok::<_, Refusal>(key.proof(&me, &peer))).await?;
            let lane = receive(&mut first).await?;
            return Ok(Admitted { peer, lane, muxer, first });
        };
        wire::send(&mut first, &Err::<Hash, _>(told)).await?;
        // Closing at once could drop the reason unsent.
        let _ = timeout(limits::HANDSHAKE / 5, first.read_u8()).await;
        Err(refusal.into())
    })
    .await
}
