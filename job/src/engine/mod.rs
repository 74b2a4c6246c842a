//! The engine: it reads, partitions, combines, sorts, spills and merges bytes within a memory budget.
//!
//! Every kind of job reaches it through [`Logic`]. It promises that a key's values reach `reduce` in
//! input order, and that the result does not depend on the budget.

mod blocks;
mod collector;
mod combine;
mod groups;
mod input;
mod merge;
mod record;
mod region;
mod rules;
mod sorter;
mod spill;
mod table;
mod writer;

use std::cell::Cell;
use std::cmp::Ordering;

use anyhow::{Error, Result};
use serde_bytes::ByteBuf;

pub use blocks::{Block, Blocks};
pub use collector::Collector;
pub use combine::{Combine, Number};
pub use groups::{Group, Groups};
pub use input::{Input, Row, Unit};
pub use writer::Writer;

pub use crate::task::Exhausted;

use crate::protocol::{Bounds, Lines, Order, Product, Work};
use crate::task::guarded;
use crate::{Task, limits};
use collector::Buffers;
use rules::Rules;
use spill::{Run, Spills};

/// A job as the engine sees it: untyped, fallible and in batches.
///
/// The hooks take `&self` because an emit that fills the buffer calls the others from inside `map`.
pub trait Logic {
    /// Which of the optional hooks the job has.
    fn shape(&self) -> Shape;

    /// Maps all of `input`.
    fn map(&self, input: &Input, target: &mut Target, task: &Task) -> Result<()>;

    /// The reducer for a key, or `None` to go by its hash.
    fn partition(&self, key: &[u8], reducers: u32) -> Result<Option<u32>>;

    /// Orders two keys, if [`Shape::compares`]. Ties fall back to byte order.
    fn compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering>;

    /// Writes fewer records for each group, under the same key, if the job has [`Combine::Custom`].
    fn combine(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()>;

    /// Writes the output lines for each group.
    fn reduce(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()>;
}

/// What the engine must know about a job before it calls a hook.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub map_only: bool,
    /// Whether it makes its own records out of whole files.
    pub whole_files: bool,
    pub combine: Combine,
    /// The kind of number that values are, which `Sum`, `Min` and `Max` need.
    pub number: Option<Number>,
    pub compares: bool,
}

/// Where a map's output goes.
pub enum Target<'a> {
    /// To the reducers.
    Pairs(Box<Collector<'a>>),
    /// Straight into a part, for a job with no reduce.
    Lines(&'a mut Writer),
}

impl Target<'_> {
    /// Fails if an earlier emit did.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Pairs(collector) => collector.check(),
            Self::Lines(writer) => writer.check(),
        }
    }
}

/// Keeps the first error of calls that cannot return one.
#[derive(Default)]
pub(crate) struct Fault {
    raised: Cell<bool>,
    error: Cell<Option<Error>>,
}

impl Fault {
    #[inline]
    pub(crate) fn catch<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.raise(error)).ok()
    }

    #[cold]
    fn raise(&self, error: Error) {
        if !self.raised.replace(true) {
            self.error.set(Some(error));
        }
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.raised.get()
    }

    /// Once raised it stays so, even if a caller drops the error.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.raised.get() {
            return Err(self.error.take().unwrap_or_else(|| Error::msg("an earlier step failed")));
        }
        Ok(())
    }
}

/// Runs orders, and keeps its empty buffers between them because fresh memory is slow to touch.
#[derive(Default)]
pub struct Engine {
    buffers: Buffers,
}

impl Engine {
    /// Runs one attempt.
    pub fn run(&mut self, order: &Order, task: &Task, logic: &dyn Logic) -> Result<Product> {
        let mut product = Product::default();
        guarded(|| {
            let rules = Rules::new(logic, task, order);
            let mut out = Writer::blob(&order.output);
            match &order.work {
                Work::Sample { input, reducers } => product.bounds = self.sample(&rules, input, *reducers)?,
                Work::Map { input, .. } if rules.shape.map_only => {
                    logic.map(&Input(input), &mut Target::Lines(&mut out), task)?;
                    product.blob = out.finish_whole()?;
                }
                Work::Map { input, reducers, bounds } => {
                    let map = |target: &mut Target| logic.map(&Input(input), target, task);
                    self.collect(&rules, input, *reducers, bounds.as_ref(), map)?.finish(&mut out)?;
                    product.blob = out.finish_segmented()?;
                }
                Work::Reduce { segments } => {
                    // The merge's buffers take the place of the map's.
                    self.buffers = Buffers::default();
                    let runs = segments.iter().map(Run::of).collect();
                    logic.reduce(&mut Spills::new(&rules).merge(runs)?, &mut out, task)?;
                    product.blob = out.finish_whole()?;
                }
            }
            rules.fault.check()
        })?;
        if product.blob.is_some() {
            product.size = order.output.metadata()?.len();
        }
        if !task.is_sample.get() {
            product.counters = task.take_counters()?;
        }
        Ok(product)
    }

    /// Returns what `map` emits for `input`.
    fn collect<'a>(
        &'a mut self,
        rules: &'a Rules<'a>,
        input: &[Lines],
        reducers: u32,
        bounds: Option<&'a Bounds>,
        map: impl FnOnce(&mut Target) -> Result<()>,
    ) -> Result<Box<Collector<'a>>> {
        let size = input.iter().map(|lines| lines.extent.len).sum();
        let collector = Collector::new(rules, &mut self.buffers, reducers, bounds, size)?;
        let mut target = Target::Pairs(Box::new(collector));
        map(&mut target)?;
        let Target::Pairs(collector) = target else { unreachable!("logic keeps its target") };
        Ok(collector)
    }

    /// Bounds only balance the parts, so whatever cannot be mapped is passed over. The map that meets it
    /// will report it under its true line number, which a sample does not know.
    fn sample(&mut self, rules: &Rules, input: &[Lines], reducers: u32) -> Result<Bounds> {
        let one_part = Bounds::new();
        rules.task.is_sample.set(true);
        let map = |target: &mut Target| {
            input.chunks(1).for_each(|piece| drop(rules.logic.map(&Input(piece), target, rules.task)));
            Ok(())
        };
        let collector = self.collect(rules, input, 1, Some(&one_part), map)?;
        let mut spills = Spills::new(rules);
        let runs = spills.write(|out| collector.finish(out))?;
        let longest = limits::BOUNDS / reducers as usize;
        let mut each_key = |visit: &mut dyn FnMut(&[u8])| {
            let mut groups = spills.merge(runs.clone())?;
            while let Some((key, mut group)) = groups.next_group()? {
                while group.next_value()?.is_some() {
                    // Only in byte order is the start of a key sure to be a key that can be compared.
                    if key.len() <= longest || !rules.shape.compares {
                        visit(&key[..key.len().min(longest)]);
                    }
                }
            }
            anyhow::Ok(())
        };
        let (mut total, mut seen, mut bounds) = (0, 0, Bounds::new());
        each_key(&mut |_| total += 1)?;
        each_key(&mut |key| {
            let part = seen * reducers as usize / total;
            bounds.resize_with(part, || ByteBuf::from(key));
            seen += 1;
        })?;
        Ok(bounds)
    }
}
