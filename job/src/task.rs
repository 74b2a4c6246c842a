//! What a job's hooks can learn about their task, and report to it.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, ensure};

use crate::limits;
use crate::protocol::{Counters, Identity};

/// The task that a hook runs in.
#[derive(Debug)]
pub struct Task {
    identity: Identity,
    counters: RefCell<Counters>,
}

impl Task {
    /// A task with no counts yet.
    pub fn new(identity: Identity) -> Self {
        Self { identity, counters: RefCell::default() }
    }

    /// The task's name within its job, such as `map-3` or `reduce-0`.
    pub fn id(&self) -> &str {
        &self.identity.task
    }

    /// Which attempt at the task this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.identity.attempt
    }

    /// The name of the node that runs it.
    pub fn node(&self) -> &str {
        &self.identity.node
    }

    /// The value given with `-p NAME=VALUE`, or an error that asks for it.
    pub fn param(&self, name: &str) -> Result<&str> {
        let value = self.identity.params.get(name).map(String::as_str);
        value.with_context(|| format!("the job needs a parameter: add -p {name}=VALUE"))
    }

    /// Adds to a counter. A job's counters hold each task's counts once, however often it ran.
    pub fn count(&self, name: &str, amount: i64) {
        let mut counters = self.counters.borrow_mut();
        if let Some(count) = counters.get_mut(name) {
            *count = count.saturating_add(amount);
        } else if counters.len() <= limits::COUNTERS {
            counters.insert(name.to_owned(), amount);
        }
    }

    pub(crate) fn into_counters(self) -> Result<Counters> {
        let counters = self.counters.into_inner();
        let (most, longest) = (limits::COUNTERS, limits::COUNTER_NAME);
        ensure!(counters.len() <= most, "more than {most} counters: emit such counts as pairs");
        ensure!(counters.keys().all(|name| name.len() <= longest), "a counter's name is over {longest} bytes");
        Ok(counters)
    }
}

/// Runs a job's code, and turns a panic into an error so that it can be told where it happened.
#[inline]
pub(crate) fn guarded<T>(hook: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("panicked: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")))
    })
}
