//! Starts processes in a folder of their own, and waits on conditions with a deadline.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_mr-node");
const DEADLINE: Duration = Duration::from_secs(60);

/// The path of one of the workspace's examples.
pub fn example(name: &str) -> String {
    let path = Path::new(PROGRAM).with_file_name("examples").join(name);
    assert!(path.exists(), "plain `cargo test` builds the examples, as does `cargo build --examples`");
    path.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// KiB of anonymous memory that a process holds.
pub fn anonymous(process: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse().ok()
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Its standard output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks that it printed no result, and that its error holds each of `phrases`.
    #[track_caller]
    pub fn fails(&self, code: i32, phrases: &[&str]) {
        assert_eq!((self.code, self.out.as_str()), (Some(code), ""), "{}", self.err);
        let error = self.err.lines().find(|line| line.starts_with("mr-node: ")).unwrap_or(&self.err);
        assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{}", self.err);
    }

    /// As `fails`, and that line is all that it printed.
    #[track_caller]
    pub fn is_refused(&self, code: i32, phrases: &[&str]) {
        self.fails(code, phrases);
        assert_eq!(self.err.lines().count(), 1, "{}", self.err);
    }
}

/// A process that is killed when this is dropped.
pub struct Process {
    child: Child,
    printed: [tempfile::NamedTempFile; 2],
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let printed = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let [out, err] = printed.each_ref().map(|file| file.reopen().unwrap());
        Self { child: command.stdout(out).stderr(err).spawn().unwrap(), printed }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has printed on standard error so far.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.printed[1]).unwrap()).into_owned()
    }

    /// Also returns the most anonymous memory that it and its children were seen to hold together, in bytes.
    pub fn wait_and_measure(mut self) -> (Ran, u64) {
        let read = |path: String| fs::read_to_string(path).unwrap_or_default();

        let (id, mut peak) = (self.id(), 0);
        while self.child.try_wait().unwrap().is_none() {
            let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
            let children: String =
                threads.map(|thread| read(format!("{}/children", thread.path().display()))).collect();
            peak = peak.max(format!("{id} {children}").split_whitespace().filter_map(anonymous).sum::<u64>() << 10);
            std::thread::sleep(Duration::from_millis(5));
        }
        (self.wait(), peak)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < DEADLINE, "a command did not end");
            std::thread::sleep(pause);
            pause = Duration::from_millis(20).min(pause * 2);
        }
        let out = String::from_utf8_lossy(&fs::read(&self.printed[0]).unwrap()).into_owned();
        let status = self.child.wait().unwrap();
        let end = if status.code().is_none() { status.to_string() } else { String::new() };
        Ran { code: status.code(), out, err: self.console() + &end }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}", self.id(), self.console());
        }
    }
}

/// A folder in which commands run, and the nodes that were started there. Each has its name as its data folder.
pub struct Lab {
    pub nodes: BTreeMap<String, Process>,
    folder: TempDir,
}

impl Lab {
    pub fn new() -> Self {
        // The usual temporary folder of macOS is too deep for sockets.
        Self { nodes: BTreeMap::new(), folder: tempfile::tempdir_in("/tmp").unwrap() }
    }

    /// A cluster of these nodes, with one slot each.
    pub fn with(names: &[&str]) -> Self {
        let mut lab = Self::new();
        names.iter().for_each(|name| lab.start(name, "--slots 1"));
        lab.settle();
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// `mr-node` with these space-separated arguments, cut off from the user's own settings and node.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments.split_whitespace()).current_dir(self.path("")).stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path(""))
            .env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ran {
        self.spawn(arguments).wait()
    }

    /// Runs a command with `input` on its standard input.
    pub fn feed(&self, input: impl AsRef<[u8]>, arguments: &str) -> Ran {
        let mut process = Process::start(self.command(arguments).stdin(Stdio::piped()));
        process.child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        process.wait()
    }

    /// Starts a command whose arguments are quoted as for a shell.
    pub fn spawn_quoted(&self, arguments: &str) -> Process {
        self.shell(&format!("exec {PROGRAM} {arguments}"))
    }

    /// Starts a shell script, cut off as `command` is.
    pub fn shell(&self, script: &str) -> Process {
        let (mut shell, plain) = (Command::new("/bin/sh"), self.command(""));
        shell.args(["-c", script]).current_dir(self.path("")).stdin(Stdio::null());
        Process::start(shell.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))))
    }

    #[track_caller]
    pub fn quoted(&self, arguments: &str) -> Ran {
        self.spawn_quoted(arguments).wait()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a command against a node.
    #[track_caller]
    pub fn on(&self, node: &str, arguments: &str) -> Ran {
        self.run(&format!("{arguments} --data-dir {node}"))
    }

    /// Starts a node on the lab's Unix sockets.
    pub fn start(&mut self, name: &str, options: &str) {
        self.launch(name, &format!("--socket-dir sockets {options}"));
    }

    /// Starts a node on loopback, and returns its address.
    pub fn start_tcp(&mut self, name: &str, options: &str) -> String {
        self.launch(name, &format!("{options} --listen 127.0.0.1:0 --no-mdns"));
        let console = self.nodes[name].console();
        console.split_once(" listens on ").unwrap().1.split_once(',').unwrap().0.to_owned()
    }

    pub fn launch(&mut self, name: &str, options: &str) {
        let node = self.spawn(&format!("{options} --data-dir {name} --name {name}"));
        until("a node to start", || node.console().contains(", with "));
        self.nodes.insert(name.to_owned(), node);
    }

    /// kill -9.
    pub fn kill(&mut self, name: &str) {
        self.nodes.remove(name).unwrap();
    }

    /// Asks a node to stop, and checks that it does so cleanly.
    pub fn stop(&mut self, name: &str, signal: Signal) {
        let node = self.nodes.remove(name).unwrap();
        node.signal(signal);
        node.wait().ok();
    }

    #[track_caller]
    pub fn status(&self, node: &str) -> Value {
        self.on(node, "status --json").json()
    }

    pub fn any_node(&self) -> String {
        self.nodes.keys().next().unwrap().clone()
    }

    /// Waits until the running nodes agree that just they are alive, and that as many vote as should.
    /// Returns the leader.
    #[track_caller]
    pub fn settle(&self) -> String {
        let voters = [0, 1, 1, 3, 3, 5][self.nodes.len().min(5)];
        eventually("one cluster", || {
            let mut leaders = Vec::new();
            for name in self.nodes.keys() {
                let status = self.status(name);
                let alive: Vec<_> = list(&status["nodes"]).filter(|node| node["alive"] == true).collect();
                let all_there = alive.iter().map(|node| text(&node["name"])).eq(self.nodes.keys());
                (all_there && alive.iter().filter(|node| node["voter"] == true).count() >= voters).then_some(())?;
                leaders.push(status["leader"].as_str()?.to_owned());
            }
            leaders.dedup();
            leaders.pop().filter(|_| leaders.is_empty())
        })
    }

    #[track_caller]
    pub fn submit(&self, node: &str, arguments: &str) -> String {
        self.on(node, &format!("submit {arguments}")).ok().trim_end().to_owned()
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.on(&self.any_node(), &format!("job {id} --json")).json()
    }

    /// Waits until a job has this many attempts done and running.
    #[track_caller]
    pub fn reach(&self, id: &str, done: usize, running: usize) -> Value {
        let count = |job: &Value, state| attempts(job).filter(|attempt| attempt["state"] == state).count();
        eventually("attempts", || {
            Some(self.job(id)).filter(|job| count(job, "done") == done && count(job, "running") == running)
        })
    }

    /// The arguments that start the gate job on `input`.
    pub fn gated(&self, input: &str) -> String {
        fs::create_dir_all(self.path("gate")).unwrap();
        format!("{} {input} -p gate={}", example("gate"), self.path("gate").display())
    }

    /// Releases tasks of the gate job.
    pub fn open(&self, tasks: &str) {
        tasks.split(' ').for_each(|task| drop(File::create(self.path(&format!("gate/open-{task}"))).unwrap()));
    }

    /// The process that runs an attempt of the gate job, once it has started.
    pub fn runner_of(&self, attempt: &str) -> u32 {
        eventually("an attempt", || fs::read_to_string(self.path("gate").join(attempt)).ok()?.parse().ok())
    }

    /// Writes the file `words`, and returns its word count as sorted lines.
    pub fn words(&self, lines: usize) -> String {
        let line = |n: usize| format!("{} {} {} all\n", spell(n), spell(n % 7), spell(n * n % 101));
        let text: String = (0..lines).map(line).collect();
        self.write("words", &text);
        let mut counts = BTreeMap::<_, u32>::new();
        text.split_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
        counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect()
    }

    /// The names in a folder, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// A number in letters, so that it is a word.
fn spell(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn sorted(text: &str) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    lines.sort();
    lines.concat()
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn attempts(job: &Value) -> impl Iterator<Item = &Value> {
    list(&job["attempts"])
}

/// A process's command line, or nothing if it has ended.
pub fn command_line(process: u32) -> Option<String> {
    let (mut system, id) = (System::new(), sysinfo::Pid::from_u32(process));
    let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
    let process = system.process(id).filter(|process| process.status() != ProcessStatus::Zombie)?;
    Some(process.cmd().join(" ".as_ref()).to_string_lossy().into_owned())
}
