//! What a job asks for, and what a node offers.

use std::time::Duration;

use mr_job::protocol::{Hash, Params};
use serde::{Deserialize, Serialize};

use super::Nonce;
use super::shell::Shell;
use crate::input::Split;
use crate::limits;
use crate::p2p::NodeId;

/// A job as it was submitted, apart from its splits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The built-in's name or the program's path, as the user typed it.
    pub name: String,
    pub program: Program,
    pub params: Params,
    pub side_files: Option<Split>,
    /// 0 for a job with no reduce.
    pub reducers: u32,
    /// For a job whose keys are in order across parts: the lines that its bounds are chosen from.
    pub sample: Option<Split>,
    pub max_attempts: u32,
    pub task_timeout: Option<Duration>,
    /// How many records may fail in `map`, in all.
    pub bad_records: u64,
    pub tasks_per_node: Option<u32>,
    /// With no reduce: a task that keeps failing is given up, and the rest go on.
    pub keep_going: bool,
    /// Whether a slow task may run twice at once.
    pub backups: bool,
    /// `None` keeps it from volunteers.
    pub browsers: Option<Browsers>,
    /// Bytes of input.
    pub size: u64,
    /// `submit` keeps two flushed copies. `run` keeps one, and its client stays until it has the result.
    pub durable: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Program {
    #[default]
    BuiltIn,
    Script(Split),
    Shell(Box<Shell>),
    Executable {
        blob: Hash,
        platform: String,
    },
}

/// Whether volunteers' tabs work on a job beside the nodes' own slots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Browsers {
    Also,
    Only,
}

impl Spec {
    pub fn check_params(params: &Params) -> anyhow::Result<()> {
        let size: usize = params.iter().map(|(name, value)| name.len() + value.len()).sum();
        anyhow::ensure!(size <= limits::PARAMS, "the parameters are over {} KiB together", limits::PARAMS >> 10);
        Ok(())
    }

    /// The script and the side files.
    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        let script = if let Program::Script(source) = &self.program { Some(source) } else { None };
        script.into_iter().chain(&self.side_files)
    }

    pub fn executable(&self) -> Option<Hash> {
        if let Program::Executable { blob, .. } = self.program { Some(blob) } else { None }
    }

    /// The blobs that every task needs.
    pub fn blobs(&self) -> impl Iterator<Item = Hash> {
        self.splits().filter_map(Split::blob).chain(self.executable())
    }
}

/// A node, or a volunteer's tab, which takes tasks as a node does but holds no blobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeInfo {
    pub name: String,
    pub slots: u32,
    pub platform: String,
    /// Whether it runs users' executables and commands.
    pub exec: bool,
    /// It is handing its blobs over, so its copies can be fetched but do not count.
    pub leaving: bool,
    /// Changes when the node restarts.
    pub process: Nonce,
    /// For a tab, the node that serves it, whose `process` it shares.
    pub host: Option<NodeId>,
}

impl NodeInfo {
    pub fn can_run(&self, spec: &Spec) -> bool {
        self.slots > 0
            && match &spec.program {
                Program::Script(_) if self.host.is_some() => spec.browsers.is_some(),
                _ if self.host.is_some() || spec.browsers == Some(Browsers::Only) => false,
                Program::BuiltIn | Program::Script(_) => true,
                Program::Shell(_) => self.exec,
                Program::Executable { platform, .. } => self.exec && *platform == self.platform,
            }
    }
}

/// What a node is about to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Intent {
    #[default]
    Stay,
    /// Stop, and perhaps come back.
    Stop,
    /// Hand its data over, and go on voting meanwhile.
    Drain,
    /// Hand its vote over too, and stop for good.
    Leave,
}
