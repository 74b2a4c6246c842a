//! The cluster key, and the proofs that show it without giving it away.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use libp2p::PeerId;
use mr_job::protocol::Hash;

use crate::disk;

const PREFIX: &str = "mr1-";
const SECRET: usize = 16;
/// Bytes of checksum, which catch a typing mistake and a key that someone made up.
const CHECK: usize = 3;

/// The secret that admits a node or a client. It has no `Debug` or `Display`, to keep it out of logs.
#[derive(Clone, PartialEq)]
pub struct Key([u8; SECRET]);

impl Key {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    /// The key as people copy it.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}{}{}", hex::encode(self.0), hex::encode(self.checksum()))
    }

    /// The key in a file, if there is such a file.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        let bytes = disk::read(path).with_context(|| format!("cannot read the key in {}", path.display()))?;
        bytes.map(|bytes| Self::from_file(path, &bytes)).transpose()
    }

    /// The key in a file, which is made if it is missing.
    pub fn load_or_make(path: &Path) -> Result<Self> {
        let bytes = disk::read_or_make(path, || Self::generate().to_file());
        Self::from_file(path, &bytes.with_context(|| format!("cannot read or make a key in {}", path.display()))?)
    }

    pub fn store(&self, path: &Path) -> Result<()> {
        disk::replace(path, &self.to_file()).with_context(|| format!("cannot store the key in {}", path.display()))
    }

    fn to_file(&self) -> Vec<u8> {
        (self.reveal() + "\n").into_bytes()
    }

    fn from_file(path: &Path, bytes: &[u8]) -> Result<Self> {
        String::from_utf8_lossy(bytes).parse().with_context(|| format!("in {}", path.display()))
    }

    fn checksum(&self) -> [u8; CHECK] {
        *blake3::derive_key("mr-node key checksum 1", &self.0).first_chunk().expect("a hash is longer")
    }

    /// What `prover` shows `verifier`. It is of no use in the other direction, or to anyone else.
    pub(super) fn proof(&self, prover: &PeerId, verifier: &PeerId) -> Hash {
        let mut hasher = blake3::Hasher::new_keyed(&blake3::derive_key("mr-node cluster key 1", &self.0));
        hasher.update(b"admission").update(&prover.to_bytes()).update(&verifier.to_bytes()).finalize().into()
    }

    pub(super) fn accepts(&self, proof: Hash, prover: &PeerId, verifier: &PeerId) -> bool {
        // BLAKE3's own type compares in constant time.
        blake3::Hash::from(self.proof(prover, verifier).0) == proof.0
    }
}

impl FromStr for Key {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const ADVICE: &str = "copy it again from what `mr-node invite` prints";
        let digits = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}').strip_prefix(PREFIX);
        let bytes = digits.and_then(|digits| hex::decode(digits).ok()).unwrap_or_default();
        let (secret, check) =
            bytes.split_first_chunk().with_context(|| format!("that is not a cluster key; {ADVICE}"))?;
        let key = Self(*secret);
        ensure!(check == key.checksum(), "the cluster key has a mistake in it; {ADVICE}");
        Ok(key)
    }
}
