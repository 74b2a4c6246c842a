//! The trait that a Rust job implements.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail};

use crate::task::guarded;
use crate::{Block, Combine, Datum, Emit, Output, Task, Values};

/// One line of input.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// The file's path as the user typed it. It is a label: the file may be on another machine.
    pub file: &'a str,
    /// Counts from 1 in each file.
    pub number: u64,
    /// The line without its line end.
    pub text: &'a str,
}

/// An order of keys, for [`Job::COMPARE`].
type Compare<K> = fn(&K, &K) -> Ordering;

/// A MapReduce job. Implement [`new`](Job::new) and [`map`](Job::map); the rest is optional.
///
/// An error or a panic in any hook fails the attempt, which is then retried.
pub trait Job: Sized + 'static {
    /// What `map` emits as keys, such as `str`, `u64` or `(String, i64)`.
    type Key: Datum + ?Sized;
    /// What `map` emits as values; `()` for none.
    type Value: Datum + ?Sized;

    /// How a key's values shrink before they cross the network.
    const COMBINE: Combine = Combine::None;

    /// The order of keys, in place of their natural one. It never merges keys that differ.
    const COMPARE: Option<Compare<Self::Key>> = None;

    /// With `true` there is no reduce: what `map` emits is the output, in input order.
    const MAP_ONLY: bool = false;

    /// Makes the job afresh for one task. This is the place to read parameters.
    fn new(task: &Task) -> Result<Self>;

    /// Turns one line into any number of pairs.
    fn map(&self, line: Line, emit: &mut Emit<Self>, task: &Task) -> Result<()> {
        let _ = (line, emit, task);
        bail!("the job implements neither `map` nor `map_block`")
    }

    /// Maps many lines at once, as bytes. Implement it in place of `map` for speed, or for input that
    /// is not UTF-8. Where blocks begin and end must not affect the result.
    fn map_block(&self, block: &Block, emit: &mut Emit<Self>, task: &Task) -> Result<()> {
        let (text, file) = (block.text()?, block.file);
        let mut start = 0;
        for (end, number) in memchr::memchr_iter(b'\n', block.bytes).zip(block.first_line..) {
            let line = Line { file, number, text: &text[start..end] };
            guarded(|| self.map(line, emit, task)).with_context(|| format!("{file}:{number}"))?;
            start = end + 1;
        }
        Ok(())
    }

    /// With [`Combine::Custom`], turns some of a key's consecutive values into one. It may run any
    /// number of times, on its own results too.
    fn combine(
        &self,
        key: &Self::Key,
        values: Values<Self::Value>,
        task: &Task,
    ) -> Result<<Self::Value as ToOwned>::Owned> {
        let _ = (key, values, task);
        bail!("COMBINE is Custom, but the job does not implement `combine`")
    }

    /// The reducer for a key, below `reducers`. `None` leaves it to the key's hash.
    fn partition(&self, key: &Self::Key, reducers: u32) -> Option<u32> {
        let _ = (key, reducers);
        None
    }

    /// Turns a key and all its values, in input order, into output lines. Left out, it prints the
    /// combined value, or each value if there is no combiner.
    fn reduce(&self, key: &Self::Key, mut values: Values<Self::Value>, out: &mut Output, task: &Task) -> Result<()> {
        if Self::COMBINE == Combine::Custom {
            out.pair::<_, Self::Value>(key, std::borrow::Borrow::borrow(&self.combine(key, values, task)?));
        } else {
            while let Some(value) = values.next_ref() {
                out.pair(key, &*value);
            }
        }
        Ok(())
    }
}
