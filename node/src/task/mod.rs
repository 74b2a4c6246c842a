//! Jobs and their tasks: the replicated state, the scheduler, and each node's part in the work.
//!
//! [`State`] and the scheduler are pure. The three loops around them act only on what this node's copy
//! of the state says, so each is free to crash, lag or repeat itself.

mod attempt;
pub mod builtin;
mod coordinator;
mod ids;
mod keeper;
mod printed;
mod runner;
mod scheduler;
pub mod script;
pub mod shell;
mod spec;
mod state;
mod tab;
#[cfg(test)]
mod tests;
mod waiting;
mod worker;

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::Context;
use tokio::sync::watch;

pub use ids::{AttemptId, JobId, Nonce, Phase, TaskId};
pub use runner::own_command;
pub use spec::{Browsers, Intent, NodeInfo, Program, Spec};
pub use state::{Attempt, AttemptState, Command, Event, Job, Node, Role, Stage, State};
pub use tab::serve_tab;
pub use waiting::{quiet, waiting};
#[cfg(test)]
pub use {
    keeper::{duties, losses, release},
    scheduler::Scheduler,
    state::Outcome,
};

use crate::blob::Blobs;
use crate::p2p::{Net, NodeId};
use crate::raft::Log;

/// All that a node does its part with.
#[derive(Clone)]
pub struct Site {
    pub log: Log<State>,
    pub blobs: Blobs,
    /// `None` for a machine that works alone, which is the only kind that takes splits that name files.
    pub net: Option<Net>,
    pub info: NodeInfo,
    /// Bytes for the node and all its runners.
    pub memory: u64,
    /// Bytes that the machine had free when the node started.
    pub free_memory: u64,
    pub intent: watch::Sender<Intent>,
    /// The slots that each connected tab lends.
    pub tabs: watch::Sender<BTreeMap<NodeId, u32>>,
}

impl Site {
    pub fn me(&self) -> NodeId {
        self.blobs.me()
    }

    /// The slots that share this node's memory: its own, and those of its tabs.
    fn all_slots(&self) -> u32 {
        self.info.slots + self.tabs.borrow().values().sum::<u32>()
    }

    /// Runs this node's tasks, looks after its blobs, and schedules whenever it leads.
    pub async fn work(&self) -> Infallible {
        tokio::join!(coordinator::run(self), worker::run(self), keeper::run(self), tab::dismiss_closed(self)).0
    }
}

/// Turns this process into a runner of built-in, JavaScript and shell jobs.
pub fn serve_as_runner() -> ! {
    mr_job::runner::serve(|engine, mut order| match order.setting.script.take() {
        Some(source) => script::run(engine, order, &source),
        None if let Some(shell) = &order.setting.commands => shell::run(engine, &order, &crate::wire::decode(shell)?),
        None => {
            (builtin::BuiltIn::named(&order.setting.job).context("there is no such built-in job")?.run)(engine, order)
        }
    })
}
