//! One running command: its pipes, the counters on its standard error, and what its failure says.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mr_job::protocol::Counters;
use mr_job::{Task, limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::workspace::Workspace;

/// Bytes at the end of standard error that a failure shows.
const TAIL: usize = 1 << 10;
/// Bytes of standard error that are taken at a time, if a line is longer.
const PIECE: u64 = 64 << 10;
/// How long standard error is waited for after an exit, since a process in the background may hold it.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Said {
    counters: Counters,
    tail: Vec<u8>,
}

pub(super) struct Running<'a> {
    role: &'a str,
    script: &'a str,
    any_exit_will_do: bool,
    workspace: &'a Workspace,
    child: Child,
    /// `None` once the command has ended, so that a process that it left behind speaks in no other task's log.
    said: Arc<Mutex<Option<Said>>>,
    /// Closes when standard error does.
    silent: mpsc::Receiver<()>,
}

impl<'a> Running<'a> {
    pub fn start(
        role: &'a str,
        script: &'a str,
        argument: Option<&OsStr>,
        any_exit_will_do: bool,
        workspace: &'a Workspace,
    ) -> Result<(Self, ChildStdin, Printout)> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", script, "sh"])
            .args(argument)
            .current_dir(&workspace.folder)
            .envs(workspace.environment.clone());
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot start the {role}"))?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let (said, (speaking, silent)) = (Arc::new(Mutex::new(Some(Said::default()))), mpsc::channel());
        let heard = said.clone();
        std::thread::spawn(move || {
            let _speaking = speaking;
            let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
            while stderr.by_ref().take(PIECE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
                heard.lock().unwrap().iter_mut().for_each(|said| said.hear(&line));
                line.clear();
            }
        });
        let printout = Printout { stdout, shell: (!any_exit_will_do).then(|| Pid::from_child(&child)) };
        Ok((Self { role, script, any_exit_will_do, workspace, child, said, silent }, stdin, printout))
    }

    /// Waits for it to exit. `piped` is how feeding and draining it went.
    pub fn finish(mut self, piped: Result<()>, task: &Task) -> Result<()> {
        piped?;
        let status = self.child.wait()?;
        let _ = self.silent.recv_timeout(GRACE);
        let Said { counters, tail } = self.said.lock().unwrap().take().unwrap_or_default();
        counters.iter().for_each(|(name, &count)| task.count(name, count));
        if status.success() || self.any_exit_will_do && status.code().is_some() {
            return Ok(());
        }
        let tail = String::from_utf8_lossy(&tail);
        let advice = match (status.code(), self.workspace.flaw(self.script)) {
            (Some(2 | 126 | 127), Some(flaw)) => format!("; {flaw}"),
            (Some(2 | 127), None) if tail.contains("not found") || tail.contains("No such file") => {
                "; to ship a script, add --file (-file for `streaming`)".to_owned()
            }
            (Some(1), _) if tail.is_empty() => {
                "; if that means no match, as with grep, add `|| [ $? = 1 ]` to it".to_owned()
            }
            _ => String::new(),
        };
        let said: String =
            tail.lines().zip(0..).flat_map(|(line, n)| [if n == 0 { ": " } else { " | " }, line.trim()]).collect();
        bail!("the {} ended with {status}{said}{advice}", self.role)
    }
}

/// A command's standard output. Like any pipe it ends when all who hold it have, or else when the shell fails.
pub(super) struct Printout {
    stdout: ChildStdout,
    shell: Option<Pid>,
}

impl Read for Printout {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(shell) = self.shell
            && poll(&mut [PollFd::new(&self.stdout, PollFlags::IN)], Some(&Timespec { tv_sec: 1, tv_nsec: 0 }))? == 0
        {
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            if waitid(WaitId::Pid(shell), peek)?.is_some_and(|ended| ended.exit_status() != Some(0)) {
                return Ok(0);
            }
        }
        self.stdout.read(buffer)
    }
}

impl Said {
    fn hear(&mut self, line: &[u8]) {
        if let Some((name, count)) = counter(line) {
            if self.counters.len() <= limits::COUNTERS {
                let total = self.counters.entry(name).or_default();
                *total = total.saturating_add(count);
            }
            return;
        }
        let _ = io::stderr().write_all(line);
        self.tail.extend_from_slice(line);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }
}

/// Reads `reporter:counter:GROUP,NAME,N`.
fn counter(line: &[u8]) -> Option<(String, i64)> {
    let (name, count) = str::from_utf8(line.strip_prefix(b"reporter:counter:")?).ok()?.rsplit_once(',')?;
    let (group, name) = name.split_once(',')?;
    Some((format!("{}.{}", group.trim(), name.trim()), count.trim().parse().ok()?))
}

/// A command that stops reading has not failed by that; its exit status tells.
pub(super) fn unless_closed(fed: Result<()>) -> Result<()> {
    let is_closed = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    fed.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })
}

/// Calls `each` with every line that a command prints, without its LF.
pub(super) fn each_line(stdout: Printout, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut stdout, mut line) = (BufReader::with_capacity(64 << 10, stdout), Vec::new());
    while stdout.by_ref().take(limits::LINE as u64 + 1).read_until(b'\n', &mut line)? > 0 {
        line.pop_if(|last| *last == b'\n');
        anyhow::ensure!(
            line.len() <= limits::LINE,
            "it printed a line of over {} MiB; write such output to $MR_OUT",
            limits::LINE >> 20
        );
        each(&line)?;
        line.clear();
    }
    Ok(())
}
