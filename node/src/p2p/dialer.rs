//! The address book, and dialling whoever in it is not connected.
//!
//! mDNS, `--peer`, the socket folder, other peers and the last run all feed the one book.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::admission::{self, Error, Lane};
use super::{Address, Net, NodeId, resolve};
use crate::{disk, limits, wire};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// How long an address that nobody mentions or answers at is still dialled.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

pub(super) type Book = BTreeMap<Address, Entry>;

pub(super) struct Entry {
    /// Who was last known to be there.
    node: Option<NodeId>,
    vouched_for: Instant,
    dialling: bool,
    next_try: Instant,
    retry: Duration,
}

impl Net {
    /// Adds an address to the book, or renews it.
    pub(super) fn learn(&self, address: Address, node: Option<NodeId>) {
        let (mut book, now) = (self.0.book.lock().unwrap(), Instant::now());
        if let Some(entry) = book.get_mut(&address) {
            entry.vouched_for = now;
            if node.is_none_or(|node| entry.node.replace(node) == Some(node)) {
                return;
            }
            entry.next_try = now;
        } else {
            if book.len() >= limits::ADDRESSES {
                let stalest = book.iter().min_by_key(|(_, entry)| entry.vouched_for).map(|(at, _)| at.clone());
                book.remove(&stalest.expect("the book is full"));
            }
            book.insert(address, Entry { node, vouched_for: now, dialling: false, next_try: now, retry: FIRST_RETRY });
        }
        self.0.redial.notify_one();
    }

    /// Adds an address at which a process has just started, whoever was there before.
    pub(super) fn learn_anew(&self, address: Address) {
        self.0.book.lock().unwrap().remove(&address);
        self.learn(address, None);
    }

    /// Makes every address due, as when an earlier refusal no longer holds.
    pub(super) fn redial_all(&self) {
        self.0.book.lock().unwrap().values_mut().for_each(|entry| entry.next_try = Instant::now());
        self.0.redial.notify_one();
    }

    /// Where the nodes that are connected were found.
    pub fn contacts(&self) -> Vec<Address> {
        let known: Vec<_> = self.0.book.lock().unwrap().iter().map(|(at, entry)| (at.clone(), entry.node)).collect();
        let is_peer = |node| node != self.me() && self.is_connected(node);
        known.into_iter().filter(|(_, node)| node.is_some_and(is_peer)).map(|(at, _)| at).collect()
    }

    fn missing_lanes(&self, node: Option<NodeId>) -> Vec<Lane> {
        let all = self.0.links.lock().unwrap();
        let links = node.and_then(|node| all.get(&node)).map_or(&[][..], Vec::as_slice);
        [Lane::Control, Lane::Bulk].into_iter().filter(|&lane| links.iter().all(|link| link.lane != lane)).collect()
    }

    pub(super) async fn keep_dialling(&self) -> Infallible {
        loop {
            let pause = self.dial_due();
            let _ = timeout(pause, self.0.redial.notified()).await;
        }
    }

    /// Starts the dials that are due, and returns the time until the next.
    fn dial_due(&self) -> Duration {
        let (mut book, now, mut pause) = (self.0.book.lock().unwrap(), Instant::now(), LONGEST_RETRY);
        book.retain(|_, entry| now < entry.vouched_for + MEMORY);
        for (address, entry) in book.iter_mut() {
            if entry.node == Some(self.me()) || self.missing_lanes(entry.node).is_empty() {
                entry.vouched_for = now;
            } else if !entry.dialling && entry.next_try > now {
                pause = pause.min(entry.next_try - now);
            } else if !std::mem::replace(&mut entry.dialling, true) {
                tokio::spawn(self.clone().dial(address.clone(), entry.node));
            }
        }
        pause
    }

    /// The dialler opens both lanes, so that a node that cannot be dialled still works.
    async fn dial(self, address: Address, mut node: Option<NodeId>) {
        let key = self.key();
        let remote = if let Address::Tcp(remote) = address { Some(remote) } else { None };
        let dialled = async {
            for lane in self.missing_lanes(node) {
                let admitted = admission::dial(&self.0.identity, &key, &address, lane).await?;
                node = Some(admitted.peer.into());
                // Even if another dial was quicker: the peer may be using this connection by now.
                self.adopt(admitted, key.clone(), remote);
            }
            Ok(())
        };
        let outcome = dialled.await;
        match &outcome {
            Ok(()) => {}
            Err(Error::Refused(refusal)) => {
                self.note_stranger(remote.map_or(address.to_string(), |remote| remote.ip().to_string()), *refusal);
            }
            Err(Error::Io(error)) => tracing::debug!(%address, %error, "a dial failed"),
        }
        if let Some(entry) = self.0.book.lock().unwrap().get_mut(&address) {
            entry.retry = if outcome.is_ok() { FIRST_RETRY } else { LONGEST_RETRY.min(2 * entry.retry) };
            (entry.node, entry.dialling, entry.next_try) = (node, false, Instant::now() + entry.retry);
        }
        self.0.redial.notify_one();
    }

    /// Names may resolve later, or to another address.
    pub(super) async fn keep_resolving(&self, hosts: &[String]) -> Infallible {
        let mut unknown = BTreeSet::new();
        loop {
            for host in hosts {
                match resolve(host).await {
                    Ok(addresses) => addresses.into_iter().for_each(|at| self.learn(Address::Tcp(at), None)),
                    Err(error) if unknown.insert(host) => {
                        tracing::warn!("cannot find --peer {host} yet: {error}")
                    }
                    Err(_) => {}
                }
            }
            sleep(LONGEST_RETRY).await;
        }
    }

    pub(super) async fn keep_scanning(&self, folder: &Path, own: &Path) -> Infallible {
        loop {
            let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in paths.filter(|path| path != own && path.extension().is_some_and(|end| end == "peer")) {
                self.learn(Address::Unix(path), None);
            }
            sleep(5 * FIRST_RETRY).await;
        }
    }

    /// Keeps the peers' addresses in `file`, so that nodes without mDNS meet again without their `--peer`.
    pub(super) async fn keep_remembering(&self, file: &Path) -> Infallible {
        let stored = disk::read(file).ok().flatten().and_then(|bytes| wire::decode(&bytes).ok());
        let mut stored: Vec<SocketAddr> = stored.unwrap_or_default();
        stored.iter().for_each(|&address| self.learn(Address::Tcp(address), None));
        let mut peers = self.0.peers.subscribe();
        loop {
            let _ = peers.changed().await;
            let tcp = |at: &Address| if let Address::Tcp(at) = at { Some(*at) } else { None };
            let known: Vec<_> = self.0.book.lock().unwrap().keys().filter_map(tcp).collect();
            if known != stored {
                stored = known;
                let (file, bytes) = (file.to_owned(), wire::encode(&stored));
                if let Err(error) = disk::blocking(move || disk::replace(&file, &bytes)).await {
                    tracing::warn!("cannot store the peers' addresses: {error}");
                }
            }
        }
    }
}
