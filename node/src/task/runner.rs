//! Runner processes, which keep job code out of the node. Dropping one kills its process group.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mr_job::protocol::{Order, RUNNER_FLAG, Report};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::printed::Printed;
use super::tab::Tab;
use crate::{limits, wire};

/// Bytes at the end of a runner's output that explain a crash.
const TAIL: usize = limits::ERROR / 2;

/// How long a dying runner is waited for.
const GRACE: Duration = Duration::from_secs(1);

/// The idle runners. With the busy ones, there are never more than slots.
#[derive(Clone)]
pub(super) struct Pool {
    idle: Arc<Mutex<Vec<Runner>>>,
    /// The tab that its runners hand their batches to.
    tab: Option<Tab>,
}

impl Pool {
    pub fn new(tab: Option<Tab>) -> Self {
        Self { idle: Arc::default(), tab }
    }

    pub fn is_for_tab(&self) -> bool {
        self.tab.is_some()
    }

    /// Runs an order in a job's `executable`, or in this program if there is none. It is an
    /// error if the runner does not live to report.
    pub async fn run(
        &self,
        executable: Option<PathBuf>,
        order: &Order,
        limit: Option<Duration>,
        printed: &mut Printed,
    ) -> Result<Report> {
        let limit = limit.unwrap_or(Duration::MAX);
        if let Some(tab) = &self.tab {
            // It is used once, so that nothing that a tab sent late can reach another attempt.
            let (ours, theirs) = socket_pair()?;
            let mut runner = Runner::start(None, Some(theirs)).await?;
            return tab.relay(ours, runner.run(order, limit, printed)).await;
        }
        let mut runner = match self.take(&executable) {
            Some(runner) => runner,
            None => Runner::start(executable, None).await?,
        };
        // After a failure the job's code may be in any state, so its runner is not used again.
        let report = runner.run(order, limit, printed).await?;
        self.idle.lock().unwrap().extend(report.is_ok().then_some(runner));
        Ok(report)
    }

    fn take(&self, executable: &Option<PathBuf>) -> Option<Runner> {
        let mut idle = self.idle.lock().unwrap();
        idle.retain_mut(|runner| matches!(runner.child.try_wait(), Ok(None)));
        let fitting = idle.iter().position(|runner| runner.executable == *executable);
        // One that does not fit makes way for the new one.
        let taken = fitting.map(|at| idle.swap_remove(at)).or_else(|| idle.pop());
        taken.filter(|runner| runner.executable == *executable)
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.lock().unwrap().is_empty()
    }

    pub fn dismiss_idle(&self) {
        self.idle.lock().unwrap().clear();
    }
}

struct Runner {
    executable: Option<PathBuf>,
    child: Child,
    group: Pid,
    socket: BufReader<UnixStream>,
    /// Its standard output and error.
    output: pipe::Receiver,
}

impl Runner {
    async fn start(executable: Option<PathBuf>, stdout: Option<OwnedFd>) -> Result<Self> {
        let (socket, its_socket) = socket_pair()?;
        let (output, its_output) = io::pipe()?;
        let mut command = match &executable {
            Some(path) => {
                fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
                without_settings(path)
            }
            None => own_command()?,
        };
        command.arg0("mr-runner").arg(RUNNER_FLAG).process_group(0).current_dir("/");
        command.stdin(its_socket).stdout(stdout.unwrap_or(its_output.try_clone()?.into())).stderr(its_output);

        let child = spawn(command).await.context("cannot start a runner")?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32)).context("it has no process id")?;
        let socket = BufReader::new(socket);
        Ok(Self { executable, child, group, socket, output: pipe::Receiver::from_owned_fd(output.into())? })
    }

    async fn run(&mut self, order: &Order, limit: Duration, printed: &mut Printed) -> Result<Report> {
        let exchange = async {
            wire::send(&mut self.socket, order).await?;
            wire::receive_within::<Report>(&mut self.socket, mr_job::limits::MESSAGE).await
        };
        let answer = tokio::select! {
            biased;
            answer = timeout(limit, exchange) => answer.map(Result::ok),
            // A process that it forked may hold the socket open after it has died.
            _ = self.child.wait() => Ok(None),
            never = printed.follow(&self.output) => match never {},
        };
        if let Ok(None) = answer {
            // It is dying, most likely, and its own status says more than that of a kill.
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        printed.take_from(&self.output);
        match answer {
            Ok(Some(report)) => return Ok(report),
            Ok(None) => self.kill(),
            Err(_) => bail!("the task ran longer than --task-timeout {}", humantime::format_duration(limit)),
        }
        let status = self.child.wait().await?;
        match printed.tail(TAIL).trim() {
            "" => bail!("the job's process ended with {status}"),
            printed => bail!("the job's process ended with {status}, after it printed: {printed}"),
        }
    }

    fn kill(&self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The node's end, and a runner's.
fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// The running code, even if an upgrade has since replaced its file.
pub fn own_command() -> io::Result<Command> {
    let path = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    Ok(without_settings(&path))
}

/// The cluster key may be among the node's settings.
fn without_settings(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"MR_")) {
        command.env_remove(name);
    }
    command
}

/// A file cannot run while it is open for writing, as it briefly is in a child that was forked just then.
async fn spawn(mut command: Command) -> io::Result<Child> {
    for _ in 0..50 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => sleep(Duration::from_millis(10)).await,
            outcome => return outcome,
        }
    }
    command.spawn()
}
