//! Listens for peers, and announces the addresses that it listens on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;

use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use libp2p::core::transport::{ListenerId, TransportEvent};
use libp2p::swarm::{ExpiredListenAddr, FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm};
use libp2p::{Transport as _, mdns};
use tokio::task::AbortHandle;
use tokio::time::interval;

use super::admission::{self, Error};
use super::transport::{self, Secured, Transport, socket_address};
use super::{Address, Identity, Net, NodeId};
use crate::limits;

/// mDNS reports a peer once, and only to a node that asks, so ask often and forget soon.
const MDNS: mdns::Config =
    mdns::Config { ttl: Duration::from_secs(30), query_interval: Duration::from_secs(3), enable_ipv6: false };

pub(super) struct Listener {
    net: Net,
    transport: Transport,
    mdns: Option<mdns::tokio::Behaviour>,

    /// Oldest first.
    handshakes: VecDeque<AbortHandle>,
}

impl Listener {
    pub fn bind(net: Net, address: &Address, with_mdns: bool) -> Result<Self> {
        let mut transport = transport::build(&net.0.identity)?;
        let listening = transport.listen_on(ListenerId::next(), address.multiaddr());
        listening.with_context(|| format!("cannot listen on {address}"))?;
        // Under its lasting id, mDNS would report neither a restart on the same port nor a twin.
        let mdns = with_mdns.then(|| mdns::tokio::Behaviour::new(MDNS, Identity::generate().peer()));
        let mdns = mdns.transpose().context("cannot start mDNS (try --no-mdns and --peer)")?;
        Ok(Self { net, transport, mdns, handshakes: VecDeque::new() })
    }

    /// Runs until the listener fails.
    pub async fn run(mut self) -> anyhow::Error {
        let mut refresh = interval(MDNS.ttl);
        loop {
            let from_transport = poll_fn(|context| Pin::new(&mut self.transport).poll(context));
            let from_mdns = poll_fn(|context| self.mdns.as_mut().map_or(Poll::Pending, |mdns| mdns.poll(context)));
            tokio::select! {
                event = from_transport => {
                    if let Err(error) = self.on_transport(event) {
                        return error;
                    }
                }
                event = from_mdns => {
                    if let ToSwarm::GenerateEvent(event) = event {
                        self.on_mdns(event);
                    }
                }
                _ = refresh.tick() => self.learn_announced(),
            }
        }
    }

    fn on_transport(
        &mut self,
        event: TransportEvent<impl Future<Output = std::io::Result<Secured>> + Send + 'static, std::io::Error>,
    ) -> Result<()> {
        let (change, address, up) = match &event {
            TransportEvent::NewAddress { listener_id, listen_addr: addr } => {
                (FromSwarm::NewListenAddr(NewListenAddr { listener_id: *listener_id, addr }), addr, true)
            }
            TransportEvent::AddressExpired { listener_id, listen_addr: addr } => {
                (FromSwarm::ExpiredListenAddr(ExpiredListenAddr { listener_id: *listener_id, addr }), addr, false)
            }
            TransportEvent::ListenerClosed { reason, .. } => {
                let cause = reason.as_ref().err().map_or("it closed".to_owned(), ToString::to_string);
                return Err(anyhow!("cannot listen for peers: {cause}"));
            }
            TransportEvent::ListenerError { error, .. } => {
                tracing::debug!(%error, "a connection was not accepted");
                return Ok(());
            }
            TransportEvent::Incoming { .. } => {
                let (upgrade, remote) = event.into_incoming().expect("it was matched");
                self.answer(upgrade, socket_address(&remote));
                return Ok(());
            }
        };
        if let Some(mdns) = &mut self.mdns {
            mdns.on_swarm_event(change);
        }
        if let Some(address) = socket_address(address) {
            self.net.0.greeting.send_modify(|greeting| {
                greeting.addresses.retain(|known| *known != address);
                greeting.addresses.extend(up.then_some(address));
            });
        }
        Ok(())
    }

    fn answer(
        &mut self,
        upgrade: impl Future<Output = std::io::Result<Secured>> + Send + 'static,
        remote: Option<SocketAddr>,
    ) {
        // The oldest makes way, so that silent connections cannot keep a node with the key out.
        self.handshakes.retain(|handshake| !handshake.is_finished());
        let excess = (self.handshakes.len() + 1).saturating_sub(limits::HANDSHAKES);
        self.handshakes.drain(..excess).for_each(|oldest| oldest.abort());
        let net = self.net.clone();
        let handshake = tokio::spawn(async move {
            let key = net.key();
            let admitted = async { admission::answer(&net.0.identity, &key, upgrade.await?).await };
            match admitted.await {
                Ok(admitted) => net.adopt(admitted, key, remote),
                Err(Error::Refused(refusal)) => {
                    if let Some(remote) = remote {
                        net.note_stranger(remote.ip().to_string(), refusal);
                    }
                }
                Err(Error::Io(error)) => tracing::debug!(?remote, %error, "a handshake failed"),
            }
        });
        self.handshakes.push_back(handshake.abort_handle());
    }

    fn on_mdns(&self, event: mdns::Event) {
        let (mdns::Event::Discovered(peers) | mdns::Event::Expired(peers)) = &event;
        for found in peers.iter().filter_map(|(peer, at)| Some((socket_address(at)?, NodeId::from(*peer)))) {
            let mut announced = self.net.0.announced.lock().unwrap();
            if matches!(event, mdns::Event::Expired(_)) {
                announced.remove(&found);
            } else if announced.len() < limits::ADDRESSES {
                announced.insert(found);
                self.net.learn_anew(Address::Tcp(found.0));
            }
        }
    }

    /// Keeps addresses in the book for as long as they are announced.
    fn learn_announced(&self) {
        self.net
            .0
            .announced
            .lock()
            .unwrap()
            .iter()
            .for_each(|&(address, _)| self.net.learn(Address::Tcp(address), None));
    }
}
