//! Write MapReduce jobs for mr-node in Rust.
//!
//! A job is an executable whose `main` hands a [`Job`] to [`run`]. Start it with
//! `mr-node run PATH INPUT...`; mr-node ships it to the nodes.
//!
//! ```no_run
//! use mr_job::{Combine, Emit, Job, Line, Result, Task};
//!
//! struct WordCount;
//!
//! impl Job for WordCount {
//!     type Key = str;
//!     type Value = u64;
//!     const COMBINE: Combine = Combine::Sum;
//!
//!     fn new(_: &Task) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn map(&self, line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
//!         emit.each(line.text.split_whitespace(), 1);
//!         Ok(())
//!     }
//! }
//!
//! fn main() {
//!     mr_job::run::<WordCount>()
//! }
//! ```
//!
//! The modules are what mr-node itself builds on. A job needs none of them.

mod adapter;
mod datum;
mod emit;
pub mod engine;
mod job;
pub mod label;
pub mod limits;
pub mod protocol;
pub mod reading;
pub mod runner;
mod scan;
pub mod segments;
mod task;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};

pub use datum::Datum;
pub use emit::{Emit, Output, Values};
pub use engine::{Block, Combine, Row};
pub use job::{Job, Line};
pub use runner::run;
pub use task::Task;
