//! The command line, as clap parses it and `--help` shows it.

use std::ffi::OsStr;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, value_parser};
use encoding_rs::Encoding;

use crate::task::Browsers;
use crate::task::shell::Shell;
use crate::web::Http;

const EXAMPLES: &str = "\
Examples:
  mr-node run wordcount books/          count words, with or without a node
  mr-node                               start a node
  mr-node invite                        print the command that adds another device
  mr-node submit sort logs/             start a job that outlives any one machine
  mr-node result last -o sorted/        fetch its result";

/// MapReduce for the machines you already have. With no command, starts a node.
#[derive(Parser)]
#[command(name = "mr-node", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, show its progress and deliver its result
    Run {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        output: OutputArgs,
        /// Use this machine alone, even if a node is running
        #[arg(long)]
        local: bool,
        #[command(flatten, next_help_heading = "When working alone")]
        share: ShareArgs,
    },
    /// Store a job safely in the cluster, and print its id
    Submit(JobArgs),
    /// Run a job that is given in Hadoop Streaming's flags
    ///
    /// They are -input, -output, -mapper, -combiner, -reducer, -file, -files, -cmdenv, -numReduceTasks, -partitioner,
    /// -D and -jobconf. It also takes --local.
    Streaming {
        #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true, value_name = "FLAG")]
        flags: Vec<String>,
    },
    /// Wait for a job to end
    Wait(JobRef),
    /// Deliver a job's result, waiting for it if need be
    Result {
        #[command(flatten)]
        job: JobRef,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// List the jobs
    Jobs,
    /// Show a job's state, tasks and counters, and why it waits or failed
    Job(JobRef),
    /// Print what a job's tasks printed
    Logs(JobRef),
    /// Stop a job
    Cancel(JobRef),
    /// Remove a job that has ended, and its result
    Rm(JobRef),
    /// Show the nodes, the leader and the load
    Status,
    /// Print the links to this node's dashboard, and to the page where a browser lends a hand
    Dashboard {
        /// Open the volunteers' link to the LAN, and print it as a QR code
        #[arg(long, conflicts_with = "unshare")]
        share: bool,
        /// Close it to the LAN again, and void it
        #[arg(long)]
        unshare: bool,
    },
    /// Find out why nodes do not see or reach each other
    Doctor {
        /// A machine that runs a node, and should be in this cluster
        #[arg(id = "other", value_name = "HOST[:PORT]")]
        host: Option<String>,
    },
    /// Hand this node's data and vote to the others, then stop it for good
    Leave,
    /// Go on without a majority that is gone
    Recover,
    /// Print the command that another device runs to join
    Invite,
    /// Store a cluster's key, then start a node, or switch the running one over
    Join {
        /// The key that `mr-node invite` printed; asked for if left out
        key: Option<String>,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Print a script that completes commands and options in a shell
    Completions { shell: clap_complete::Shell },
}

/// Which node a command talks to, and how it answers.
#[derive(Args)]
#[command(next_help_heading = "For every command")]
pub struct Target {
    /// The node's data folder [default: the user's data folder]
    #[arg(long, global = true, env = "MR_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Talk to a node on another machine, with this one's key
    #[arg(long = "node", global = true, env = "MR_NODE", value_name = "HOST[:PORT]")]
    pub host: Option<String>,
    /// The cluster key, which MR_KEY can give directly [default: in the data folder]
    #[arg(long, global = true, env = "MR_KEY_FILE", value_name = "PATH")]
    pub key_file: Option<PathBuf>,
    /// Print reports as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "For a node")]
pub struct NodeArgs {
    /// The name that is shown everywhere [default: the host's name]
    #[arg(long, env = "MR_NAME")]
    pub name: Option<String>,
    /// The one port that peers need [default: 0.0.0.0:7460, or a free port if that is taken]
    #[arg(long, env = "MR_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// A node to dial where mDNS does not reach; repeatable, and one is enough
    #[arg(long, env = "MR_PEER", value_name = "HOST[:PORT]", value_delimiter = ',')]
    pub peer: Vec<String>,
    /// Neither announce this node by mDNS nor look for others
    #[arg(long, env = "MR_NO_MDNS", value_parser = FalseyValueParser::new())]
    pub no_mdns: bool,
    /// Unix sockets in place of TCP and mDNS: nodes that share DIR find each other and share its key
    #[arg(long, env = "MR_SOCKET_DIR", value_name = "DIR", conflicts_with_all = ["listen", "peer"])]
    pub socket_dir: Option<PathBuf>,
    /// The dashboard's address, or `off` [default: 127.0.0.1:7461, or a free port if that is taken]
    #[arg(long, env = "MR_HTTP", value_name = "HOST:PORT", value_parser = http)]
    pub http: Option<Http>,
    #[command(flatten)]
    pub share: ShareArgs,
    /// Disk for blobs that no job needs [default: 10G, less on a tight disk]
    #[arg(long, env = "MR_CACHE", value_name = "SIZE", value_parser = size)]
    pub cache: Option<u64>,
    /// Run only built-in and JavaScript jobs, and no executables
    #[arg(long, env = "MR_NO_EXEC", value_parser = FalseyValueParser::new())]
    pub no_exec: bool,
}

impl NodeArgs {
    /// Whether a word of the command line is one of these options.
    pub fn is_flag(word: &OsStr) -> bool {
        let flag = word.to_str().and_then(|word| word.strip_prefix("--")?.split('=').next());
        flag.is_some() && Self::augment_args(clap::Command::new("")).get_arguments().any(|arg| arg.get_long() == flag)
    }
}

#[derive(Args)]
pub struct ShareArgs {
    /// Tasks at once; a node with 0 only coordinates and stores [default: cores]
    #[arg(long, env = "MR_SLOTS", value_name = "N", value_parser = value_parser!(u32).range(..=4096))]
    pub slots: Option<u32>,
    /// Memory for the node and its tasks, such as 2G [default: half of what is available]
    #[arg(long, env = "MR_MEMORY", value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

#[derive(Args)]
pub struct JobArgs {
    /// wordcount, index, grep, sort, a .js file, `shell`, or an executable built on mr-job
    #[arg(value_name = "JOB")]
    pub program: PathBuf,
    /// Files, folders, quoted globs, `-` for standard input, or job:ID for an earlier result
    #[arg(required = true)]
    pub input: Vec<PathBuf>,
    /// A parameter for the job, such as grep's pattern=REGEX; repeatable
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    pub params: Vec<(String, String)>,
    /// Ship a side file or folder, which tasks read by name; repeatable
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Read rows under a header, separated by commas, semicolons or tabs
    #[arg(long)]
    pub csv: bool,
    /// What separates the columns: one character, or `tab`
    #[arg(long, requires = "csv", value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Pass over the first lines of each file, such as a title
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub skip_lines: u64,
    /// The encoding of text that has no byte order mark and is not UTF-8, such as gbk
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// How many parts the result has [default: from the input's size; 1 for `shell`]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(mr_job::limits::REDUCERS)))]
    pub reducers: Option<u32>,
    /// Put keys in order across the parts, not only within each
    #[arg(long)]
    pub sorted: bool,
    /// Give each map task about this much input [default: from the input's size]
    #[arg(long, group = "split", value_name = "SIZE", value_parser = positive_size)]
    pub split_size: Option<u64>,
    /// Give each map task this many lines
    #[arg(long, group = "split", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub split_lines: Option<u64>,
    /// Give each map task one file
    #[arg(long, group = "split")]
    pub whole_files: bool,
    /// How often a task may fail before the job does
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=100))]
    pub max_attempts: u32,
    /// Fail an attempt that runs longer than this, such as 30s or 5m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub task_timeout: Option<Duration>,
    /// Tolerate this many records on which `map` fails; they are counted, logged and left out
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub skip_bad_records: u64,
    /// Give each map task one file, byte for byte; for Rust and shell jobs
    #[arg(long, group = "split", conflicts_with_all = ["csv", "encoding", "skip_lines"])]
    pub binary: bool,
    /// Run at most this many of the job's tasks on a node at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub tasks_per_node: Option<u32>,
    /// With no reduce: deliver what succeeded, and list the inputs that failed
    #[arg(long)]
    pub keep_going: bool,
    /// Never run a slow task twice at once
    #[arg(long)]
    pub no_backups: bool,
    /// Let volunteers' tabs work on a JavaScript job, or with `=only` leave it all to them
    #[arg(long, value_name = "only", num_args = 0..=1, require_equals = true, default_missing_value = "also", hide_possible_values = true)]
    pub browsers: Option<Browsers>,
    /// For `shell`: reads lines, and prints `key⇥value` lines
    #[arg(long, value_name = "CMD")]
    pub mapper: Option<String>,
    /// For `shell`: shrinks some of a map's sorted lines, and keeps their keys
    #[arg(long, value_name = "CMD", requires = "mapper")]
    pub combiner: Option<String>,
    /// For `shell`: reads the mappers' lines, sorted by key
    #[arg(long, value_name = "CMD", requires = "mapper")]
    pub reducer: Option<String>,
    /// For `shell`: runs once for each line of input, which is $1
    #[arg(long, group = "split", value_name = "CMD", conflicts_with_all = ["mapper", "csv"])]
    pub each: Option<String>,
    #[arg(skip)]
    pub streaming: Option<Streaming>,
}

/// What `streaming` has made of its flags.
pub struct Streaming {
    pub shell: Shell,
    pub name: Option<String>,
    /// Side files, each with its alias.
    pub files: Vec<(PathBuf, Option<String>)>,
}

#[derive(Args)]
pub struct OutputArgs {
    /// Write the parts into this new folder, in place of standard output
    #[arg(short = 'o', long = "output", value_name = "DIR")]
    pub folder: Option<PathBuf>,
}

#[derive(Args)]
pub struct JobRef {
    /// A job's id, a unique start of one, or `last`
    pub id: String,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or("give an address such as 0.0.0.0:7460".into())
}

fn http(text: &str) -> Result<Http, &'static str> {
    if text == "off" {
        Ok(Http::Off)
    } else {
        address(text).map(Http::At).map_err(|_| "give an address such as 127.0.0.1:7461, or `off`")
    }
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

/// K, M and G are powers of 1024.
fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new().with_binary().parse_size(text).map_err(|_| "give a size such as 256M or 2G")
}

fn positive_size(text: &str) -> Result<u64, &'static str> {
    size(text).and_then(|size| if size > 0 { Ok(size) } else { Err("give a size above 0") })
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

fn encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or("give a name such as gbk, shift_jis, windows-1252 or utf-16le")
}

/// A bare number is seconds.
fn time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
    time.ok().filter(|time| !time.is_zero()).ok_or("give a time such as 30s or 5m")
}
