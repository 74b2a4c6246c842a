//! Who a node is: a key pair that stays with its data folder, and the short id that follows from it.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use libp2p::PeerId;
use libp2p::identity::Keypair;
use serde::{Deserialize, Serialize};

use crate::disk::{self, Fingerprint};
use crate::wire;

/// A node's lasting name among its peers: a hash of its public key, which noise authenticates.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl From<PeerId> for NodeId {
    fn from(peer: PeerId) -> Self {
        Self(*blake3::hash(&peer.to_bytes()).as_bytes().first_chunk().expect("a hash is longer"))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(&self.0[..6]))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone)]
pub struct Identity(pub(super) Keypair);

impl Identity {
    pub(super) fn generate() -> Self {
        Self(Keypair::generate_ed25519())
    }

    /// The identity in a file. It is made if it is missing, or if its folder is a copy of another node's.
    pub fn load_or_make(path: &Path) -> Result<Self> {
        let load = || {
            let here = disk::fingerprint(disk::parent(path))?;
            let stored = disk::read(path)?.map(|bytes| wire::decode::<(Fingerprint, [u8; 32])>(&bytes)).transpose()?;
            let secret = match stored {
                Some((home, secret)) if home == here => secret,
                _ => {
                    stored.inspect(|_| tracing::info!("this data folder is a copy, so the node takes a new identity"));
                    let secret = rand::random();
                    disk::replace(path, &wire::encode(&(here, secret)))?;
                    secret
                }
            };
            anyhow::Ok(Self(Keypair::ed25519_from_bytes(secret)?))
        };
        load().with_context(|| format!("cannot read this node's identity in {}", path.display()))
    }

    pub(super) fn peer(&self) -> PeerId {
        self.0.public().to_peer_id()
    }
}
