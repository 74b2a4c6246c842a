//! Addresses, and libp2p's transports to them: TCP or a Unix socket, under noise and yamux.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::{Boxed, DialOpts, PortUse};
use libp2p::core::{Endpoint, upgrade};
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId, Transport as _, noise, tcp, yamux};
use serde::{Deserialize, Serialize};
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::Identity;
use crate::limits;

/// The port that a node listens on unless told otherwise.
pub const PORT: u16 = 7460;

/// An encrypted connection, and the peer that noise found at its other end.
pub(super) type Secured = (PeerId, StreamMuxerBox);

pub(super) type Transport = Boxed<Secured>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub(super) fn multiaddr(&self) -> Multiaddr {
        match self {
            Self::Tcp(address) => Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port())),
            Self::Unix(path) => Protocol::Unix(path.to_string_lossy()).into(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The TCP address at the start of a multiaddr.
pub(super) fn socket_address(multiaddr: &Multiaddr) -> Option<SocketAddr> {
    let mut protocols = multiaddr.iter();
    let ip: IpAddr = match protocols.next()? {
        Protocol::Ip4(ip) => ip.into(),
        Protocol::Ip6(ip) => ip.into(),
        _ => return None,
    };
    let Protocol::Tcp(port) = protocols.next()? else { return None };
    Some(SocketAddr::new(ip, port))
}

/// The addresses that `HOST[:PORT]` stands for.
pub async fn resolve(host: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.trim_matches(['[', ']']).parse() {
        return Ok(vec![SocketAddr::new(ip, PORT)]);
    }
    let target = if host.contains(':') { host.to_owned() } else { format!("{host}:{PORT}") };
    Ok(tokio::net::lookup_host(target).await?.collect())
}

pub(super) fn build(identity: &Identity) -> io::Result<Transport> {
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(limits::STREAMS);
    let unix = libp2p_uds::Config::new().map(|socket, _| socket.compat());
    let transport = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
        .or_transport(unix)
        .upgrade(upgrade::Version::V1)
        .authenticate(noise::Config::new(&identity.0).map_err(io::Error::other)?)
        .multiplex(yamux)
        .timeout(limits::HANDSHAKE);
    Ok(transport.boxed())
}

pub(super) async fn dial(identity: &Identity, address: &Address) -> io::Result<Secured> {
    // From the listening port, two nodes that dial each other at once would collide.
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let dialling = build(identity)?.dial(address.multiaddr(), options).map_err(io::Error::other)?;
    dialling.await
}

/// Finds the TCP address to listen on, and keeps other nodes off it for as long as the socket lives.
///
/// libp2p's listeners share their port without complaint, so the same UDP port serves as a lock.
pub(super) fn claim_port(wanted: Option<SocketAddr>) -> Result<(SocketAddr, UdpSocket)> {
    let claim = |address: SocketAddr| {
        let address = TcpListener::bind(address)?.local_addr()?;
        io::Result::Ok((address, UdpSocket::bind(address)?))
    };
    let mut address = wanted.unwrap_or((Ipv4Addr::UNSPECIFIED, PORT).into());
    let any_port_will_do = wanted.is_none_or(|address| address.port() == 0);
    loop {
        match claim(address) {
            Ok(claimed) => return Ok(claimed),
            Err(error) if error.kind() == ErrorKind::AddrInUse && any_port_will_do => address.set_port(0),
            Err(error) => bail!("cannot listen on {address}: {error}; give --listen another address"),
        }
    }
}

/// Clears the way for a Unix socket at `path`, which its owner may have left behind.
pub fn prepare_socket(path: &Path) -> Result<()> {
    ensure!(path.as_os_str().len() < 104, "{} is too long for a Unix socket; use a shorter folder", path.display());
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
    .with_context(|| format!("cannot replace {}", path.display()))
}
