//! What a job asks for, and what a node offers.

use mr_job::protocol::{Hash, Params};
use serde::{Deserialize, Serialize};

use super::Nonce;
use crate::input::Split;

/// A job as it was submitted, apart from its splits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The built-in's name or the executable's path, as the user typed it.
    pub name: String,
    pub program: Program,
    pub params: Params,
    /// 0 for a job with no reduce.
    pub reducers: u32,
    /// For a job whose keys are in order across parts: the lines that its bounds are chosen from.
    pub sample: Option<Split>,
    pub max_attempts: u32,
    /// `submit` keeps two flushed copies. `run` keeps one, and its client stays until it has the result.
    pub durable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    BuiltIn,
    Executable { blob: Hash, platform: String },
}

impl Program {
    pub fn blob(&self) -> Option<Hash> {
        match self {
            Self::BuiltIn => None,
            Self::Executable { blob, .. } => Some(*blob),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeInfo {
    pub name: String,
    pub slots: u32,
    pub platform: String,
    /// Whether it runs users' executables.
    pub exec: bool,
    /// It is handing its blobs over, so its copies can be fetched but do not count.
    pub leaving: bool,
    /// Changes when the node restarts.
    pub process: Nonce,
}

impl NodeInfo {
    pub fn can_run(&self, program: &Program) -> bool {
        self.slots > 0
            && match program {
                Program::BuiltIn => true,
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
    /// Stop for good.
    Leave,
}
