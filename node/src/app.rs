//! Wires a node together and shuts it down, for a cluster or for one job on this machine alone.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Caller, Client, Member, Server};
use crate::blob::{self, Blobs, Store};
use crate::cluster::{Cluster, narrate};
use crate::folder::Folder;
use crate::p2p::{self, Address, Identity, Incoming, Key, Medium, Net, Service, Twin};
use crate::raft::{Log, Replica};
use crate::task::{Intent, NodeInfo, Nonce, Site, State};
use crate::web::{self, Http, Web};
use crate::{disk, limits, wire};

/// How much of this machine to use. What is left out follows from the machine.
pub struct Share {
    pub name: Option<String>,
    pub slots: Option<u32>,
    pub memory: Option<u64>,
    pub exec: bool,
}

impl Share {
    fn site(self, log: Log<State>, store: Store, net: Option<Net>) -> Result<Site> {
        let free_memory = available_memory();
        let memory = self.memory.unwrap_or(free_memory / 2);
        let fitting = memory.saturating_sub(limits::NODE_MEMORY) / limits::SLOT_MEMORY;
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let slots = self.slots.unwrap_or(cores.min(fitting).max(1) as u32);
        let least = (limits::NODE_MEMORY + u64::from(slots) * limits::SLOT_MEMORY) >> 20;
        ensure!(u64::from(slots) <= fitting, "--memory must be {least}M or more, for --slots {slots}");
        let name = self.name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
        let platform = mr_job::label::PLATFORM.to_owned();
        let info =
            NodeInfo { name, slots, platform, exec: self.exec, leaving: false, process: Nonce::random(), host: None };
        raise_open_file_limit();
        Ok(Site {
            log,
            blobs: Blobs::new(store, net.clone()),
            net,
            info,
            memory,
            free_memory,
            intent: Default::default(),
            tabs: Default::default(),
        })
    }
}

/// Connections and merges take more files than the usual soft limit allows.
fn raise_open_file_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(most.unwrap_or(10_240).min(65_536)), maximum: most });
}

fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
}

pub struct Settings {
    /// It must be locked.
    pub folder: Folder,
    pub key: Key,
    pub key_file: Option<PathBuf>,
    pub medium: Medium,
    pub share: Share,
    pub cache: Option<u64>,
    pub http: Http,
}

/// Why a node stopped, if nothing failed.
#[derive(PartialEq)]
pub enum Stopped {
    ForNow,
    /// It has left, and its data is with the others.
    ForGood,
}

/// Runs a node until `stop` ends or it is told to leave, then hands its duties over.
pub async fn run_node(
    settings: Settings,
    started: impl FnOnce(&NodeInfo, &Address),
    stop: impl Future,
) -> Result<Stopped> {
    let Settings { folder, key, key_file, medium, share, cache, http } = settings;
    let (web, (links, link_requests)) = (Web::bind(http, &folder).await?, mpsc::channel(1));
    let (socket, _socket_file) = bind_api(&folder.socket())?;
    let store =
        Store::open(&folder.store(), cache.unwrap_or_else(|| (disk::space(folder.path()).free / 10).min(10 << 30)));
    let store = store.with_context(|| format!("cannot open the blobs in {}", folder.store().display()))?;
    let p2p::Started { net, address, incoming, running } =
        Net::start(Identity::load_or_make(&folder.identity())?, key, medium)?;
    let _peer_file =
        if let Address::Unix(path) = &address { Some(tempfile::TempPath::try_from_path(path)?) } else { None };
    let replica = Replica::new(net.clone(), &folder.raft())?;
    let site = share.site(Log::replicated(&replica), store, Some(net.clone()))?;
    let cluster = Arc::new(Cluster::new(net.clone(), replica.clone(), folder.place(), site.intent.subscribe()));
    let left = CancellationToken::new();
    let server = Server {
        site: site.clone(),
        member: Some(Member { net, cluster: cluster.clone(), key_file, left: left.clone(), links }),
        attached: Default::default(),
    };
    started(&site.info, &address);

    let work = apart(async move { site.work().await });
    let membership = apart({
        let cluster = cluster.clone();
        async move { cluster.run().await }
    });
    let stopping = async {
        let stopped = tokio::select! {
            _ = stop => Stopped::ForNow,
            () = left.cancelled() => Stopped::ForGood,
        };
        let _ = timeout(limits::HAND_OVER, hand_over(&server.site, &cluster)).await;
        stopped
    };
    let Err(error) = tokio::select! {
        stopped = stopping => return Ok(stopped),
        error = apart(running) => Err(error),
        outcome = membership => outcome,
        never = work => Ok(never),
        never = apart(serve_peers(incoming, server.clone(), replica)) => Ok(never),
        never = apart(web::serve(web, server.clone(), link_requests)) => Ok(never),
        never = serve_owner(socket, &server) => Ok(never),
        never = server.keep_detaching() => Ok(never),
        never = narrate(&server.site, &cluster) => Ok(never),
    };
    if error.is::<Twin>() {
        fs::remove_file(folder.identity())?;
        bail!("{error}; start this one again, and it joins as a new node");
    }
    Err(error)
}

/// Gives this node's tasks back, and its leadership and vote to nodes that can take them.
async fn hand_over(site: &Site, cluster: &Cluster) {
    site.intent.send_replace(Intent::Stop);
    let has_work = || cluster.status().leader.is_some() && site.log.read(|state| state.is_alive(site.me()));
    while has_work() || cluster.view().has_duty_to_pass_on() {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Runs a part of the node as a task of its own, so that no other part can hold it up.
async fn apart<T: Send + 'static>(part: impl Future<Output = T> + Send + 'static) -> T {
    let ended = AbortOnDropHandle::new(tokio::spawn(part)).await;
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// The socket, and a guard that deletes its file.
fn bind_api(path: &Path) -> Result<(UnixListener, tempfile::TempPath)> {
    p2p::prepare_socket(path)?;
    let socket = UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok((socket, tempfile::TempPath::try_from_path(path)?))
}

async fn serve_owner(socket: UnixListener, server: &Server) -> Infallible {
    loop {
        match socket.accept().await {
            // The socket's mode was set only after it was bound.
            Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [0, getuid().as_raw()].contains(&peer.uid())) => {
                tokio::spawn(server.clone().serve(Box::new(stream), Caller::Owner));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a command: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_peers(
    mut incoming: mpsc::Receiver<Incoming>,
    server: Server,
    replica: Arc<Replica<State>>,
) -> Infallible {
    loop {
        let Incoming { service, mut stream } = incoming.recv().await.expect("the server holds the network");
        let (server, replica) = (server.clone(), replica.clone());
        tokio::spawn(async move {
            let served = match service {
                Service::Raft | Service::RaftBulk => replica.serve(stream).await,
                Service::Blob => blob::serve(server.site.blobs.store, stream).await,
                Service::Probe => unreachable!("the network answers probes itself"),
                Service::Usage => wire::send(&mut stream, &server.usage()).await.map_err(Into::into),
                Service::Api => return server.serve(stream, Caller::Remote).await,
            };
            if let Err(error) = served {
                tracing::debug!(?service, %error, "a request failed");
            }
        });
    }
}

/// This machine working alone: the same scheduler, runners and API, with the log in memory.
pub struct Alone {
    server: Server,
    _work: AbortOnDropHandle<Infallible>,
}

impl Alone {
    /// Blobs go in `scratch`, which the caller deletes.
    pub fn start(share: Share, scratch: &Path) -> Result<Self> {
        let store = Store::temporary(scratch).with_context(|| format!("cannot write in {}", scratch.display()))?;
        let site = share.site(Log::in_memory(), store, None)?;
        ensure!(site.info.slots > 0, "a machine that works alone needs --slots 1 or more");
        let server = Server { site: site.clone(), member: None, attached: Default::default() };
        Ok(Self { server, _work: AbortOnDropHandle::new(tokio::spawn(async move { site.work().await })) })
    }

    pub async fn connect(&self) -> Result<Client> {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        tokio::spawn(self.server.clone().serve(Box::new(theirs), Caller::Owner));
        Client::new(Box::new(ours)).await
    }

    pub fn store(&self) -> &Store {
        &self.server.site.blobs.store
    }
}
