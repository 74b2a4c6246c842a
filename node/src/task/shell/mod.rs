//! Shell jobs: any commands, with lines piped through them, in a fresh folder for each task.

mod command;
mod feed;
pub mod hadoop;
mod logic;
mod workspace;

use anyhow::Result;
use mr_job::Task;
use mr_job::engine::Engine;
use mr_job::protocol::{Order, Product};
use serde::{Deserialize, Serialize};

pub use workspace::{FILES, FOLDER};

use hadoop::Hadoop;
use workspace::Workspace;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shell {
    pub mapper: String,
    pub combiner: Option<String>,
    /// `None` passes the sorted lines on, unless the job is `map_only`.
    pub reducer: Option<String>,
    pub map_only: bool,
    pub feed: Feed,
    /// Hadoop Streaming's habits, in place of the plain ones.
    pub hadoop: Option<Hadoop>,
}

/// How a mapper gets its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// On standard input.
    #[default]
    Lines,
    /// On standard input, and as the file `MR_INPUT`.
    File,
    /// Its one line is `$1`.
    Argument,
}

/// Runs one attempt.
pub fn run(engine: &mut Engine, order: &Order, shell: &Shell) -> Result<Product> {
    let (task, workspace) = (Task::new(order.setting.clone()), Workspace::make(order, shell)?);
    let batch = if shell.combiner.is_some() { (order.memory / 4).min(256 << 20) } else { 0 };
    let order = &Order { memory: order.memory - 2 * batch, ..order.clone() };
    let product = engine.run(order, &task, &logic::Commands { shell, workspace: &workspace, batch })?;
    let is_sample = matches!(order.work, mr_job::protocol::Work::Sample { .. });
    Ok(Product { files: if is_sample { None } else { workspace.pack_output(order)? }, ..product })
}
