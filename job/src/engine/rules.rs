//! The rules that one attempt sorts and merges by.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::{Result, ensure};

use super::combine::Fold;
use super::{Fault, Logic, Shape};
use crate::Task;
use crate::protocol::Order;

/// A job's hooks, and the room that the engine has to run them in.
pub(super) struct Rules<'a> {
    pub logic: &'a dyn Logic,
    pub task: &'a Task,
    pub shape: Shape,
    pub fold: Option<Fold>,
    /// Bytes that the engine may hold.
    pub memory: usize,
    /// The folder for spills.
    pub scratch: &'a Path,
    /// An error from the job's `compare`, which is called where none can be returned.
    pub fault: Fault,
}

impl<'a> Rules<'a> {
    pub fn new(logic: &'a dyn Logic, task: &'a Task, order: &'a Order) -> Self {
        let shape = logic.shape();
        Self {
            logic,
            task,
            shape,
            fold: Fold::new(shape.combine, shape.number),
            memory: order.memory,
            scratch: order.output.parent().unwrap_or(Path::new(".")),
            fault: Fault::default(),
        }
    }

    /// Fails unless the job's order agrees with itself about two keys that it put next to each other.
    /// One that does not may part a key's values.
    #[inline]
    pub fn confirm_order(&self, earlier: &[u8], later: &[u8]) -> Result<()> {
        let agrees = || self.compare(earlier, later).is_lt() && self.compare(later, earlier).is_gt();
        let agrees = !self.shape.compares || agrees();
        self.fault.check()?;
        ensure!(agrees, "`compare` contradicts itself: swapping two keys must turn its answer around");
        Ok(())
    }

    /// The order of keys. Only keys with the same bytes are equal.
    #[inline]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let custom = if self.shape.compares && a != b { self.fault.catch(self.logic.compare(a, b)) } else { None };
        custom.unwrap_or(Ordering::Equal).then_with(|| a.cmp(b))
    }
}
