//! The dashboard, and the page where a browser lends a hand. Each has a port and a token of its own.
//!
//! The volunteers' port is on loopback until it is shared, and its token gets nothing but tasks.

mod dashboard;
mod metrics;
mod port;
mod results;
mod timeline;
mod upload;
mod volunteers;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::api::{Error, LinkRequest, Links, Server};
use crate::disk;
use crate::folder::Folder;
use dashboard::Dashboard;
use port::{Port, Token};

const DASHBOARD_PORT: u16 = 7461;
const VOLUNTEERS_PORT: u16 = 7462;

/// Where the dashboard is served.
#[derive(Clone, Copy, Default)]
pub enum Http {
    #[default]
    Usual,
    At(SocketAddr),
    Off,
}

/// A dashboard whose port is bound.
pub struct Web {
    listener: TcpListener,
    token: Token,
    folder: Folder,
}

impl Web {
    pub async fn bind(http: Http, folder: &Folder) -> Result<Option<Self>> {
        let listener = match http {
            Http::Off => return Ok(None),
            Http::Usual => bind_near(Ipv4Addr::LOCALHOST, DASHBOARD_PORT).await,
            Http::At(address) => TcpListener::bind(address).await,
        };
        let listener = listener.context("cannot serve the dashboard; give --http another address, or `off`")?;
        let _ = std::fs::remove_dir_all(folder.uploads());
        let file = folder.token();
        let token = disk::read_or_make(&file, || Token::random().to_string().into_bytes())?;
        let token = String::from_utf8_lossy(&token).parse();
        let token = token.with_context(|| format!("{} is damaged; delete it", file.display()))?;
        Ok(Some(Self { listener, token, folder: folder.clone() }))
    }
}

/// Binds `port`, or a free one if that is taken.
async fn bind_near(host: Ipv4Addr, port: u16) -> std::io::Result<TcpListener> {
    match TcpListener::bind((host, port)).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse => TcpListener::bind((host, 0)).await,
        bound => bound,
    }
}

/// The address that others on the LAN most likely reach: a private one, on the busiest real interface.
fn lan_address() -> Result<IpAddr> {
    let traffic = sysinfo::Networks::new_with_refreshed_list();
    let rank = |interface: &if_addrs::Interface| {
        let is_private = matches!(interface.ip(), IpAddr::V4(ip) if ip.is_private());
        (!interface.is_p2p, is_private, traffic.get(&interface.name).map(sysinfo::NetworkData::total_received))
    };
    let usable =
        if_addrs::get_if_addrs()?.into_iter().filter(|interface| interface.ip().is_ipv4() && !interface.is_loopback());
    Ok(usable.max_by_key(rank).context("this machine is on no network; connect it to one")?.ip())
}

/// The volunteers' port, and what it takes to move it.
struct Door {
    server: Server,
    token: Token,
    port: Option<Port>,
    number: u16,
}

impl Door {
    /// Opens it afresh, and returns its link.
    async fn open(&mut self, shared: bool) -> Result<String> {
        let host = if shared { lan_address()? } else { Ipv4Addr::LOCALHOST.into() };
        if let Some(port) = self.port.take() {
            port.close().await;
        }
        let listener = bind_near(if shared { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }, self.number).await?;
        self.number = listener.local_addr()?.port();
        let (site, token) = (self.server.site.clone(), self.token);
        self.port = Some(Port::open(listener, |closed| volunteers::routes(site, token, closed)));
        Ok(token.link((host, self.number).into()))
    }
}

/// Serves both ports, and answers `mr-node dashboard`.
pub async fn serve(web: Option<Web>, server: Server, mut requests: mpsc::Receiver<LinkRequest>) -> Infallible {
    if let Some(Web { listener, token, folder }) = web
        && let Ok(mut address) = listener.local_addr()
    {
        address.set_ip(Some(address.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into()));
        let mut door = Door { server: server.clone(), token: Token::random(), port: None, number: VOLUNTEERS_PORT };
        let worker = door.open(false).await.inspect_err(|error| tracing::warn!("cannot serve volunteers: {error}"));
        let links = watch::Sender::new(Links {
            dashboard: token.link(address),
            worker: worker.unwrap_or_default(),
            shared: false,
        });
        let _port = Port::open(listener, |_| Dashboard { server, folder, links: links.subscribe() }.routes(token));
        while let Some((share, answer)) = requests.recv().await {
            let change = async {
                let Some(shared) = share.filter(|&shared| !(shared && links.borrow().shared)) else { return Ok(()) };
                door.token = if shared { door.token } else { Token::random() };
                let worker = door.open(shared).await?;
                links.send_modify(|links| (links.worker, links.shared) = (worker, shared));
                anyhow::Ok(())
            };
            let changed =
                change.await.map_err(|error| Error::Refused(format!("cannot open the volunteers' port: {error}")));
            let _ = answer.send(changed.map(|()| links.borrow().clone()));
        }
    }
    drop(requests);
    std::future::pending().await
}
