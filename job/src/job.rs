//! The trait that a Rust job implements.

use std::borrow::Borrow;
use std::cmp::Ordering;

use anyhow::{Context, Result, bail};

use crate::task::guarded;
use crate::{Block, Combine, Datum, Emit, Output, Row, Task, Values};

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

impl<'a> Line<'a> {
    /// The text between each ASCII `separator`. It is what `split` gives, in a fraction of the time.
    #[inline]
    pub fn fields(&self, separator: u8) -> impl Iterator<Item = &'a str> + use<'a> {
        let text = self.text;
        crate::scan::pieces(text.as_bytes(), separator, true).map(move |field| &text[field])
    }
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

    /// With `true`, files are never cut, and [`read`](Job::read) makes the records.
    const WHOLE_FILES: bool = false;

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
        let file = block.file;
        for (text, number) in block.text_lines()?.zip(block.first_line..) {
            guarded(|| self.map(Line { file, number, text }, emit, task))
                .with_context(|| format!("{file}:{number}"))?;
        }
        Ok(())
    }

    /// With `--csv`, takes the place of `map`.
    fn map_row(&self, row: Row, emit: &mut Emit<Self>, task: &Task) -> Result<()> {
        let _ = (row, emit, task);
        bail!("the job does not implement `map_row`, so leave out --csv")
    }

    /// With `--binary`, takes the place of `map`.
    fn map_file(&self, file: &str, bytes: &[u8], emit: &mut Emit<Self>, task: &Task) -> Result<()> {
        let _ = (file, bytes, emit, task);
        bail!("the job does not implement `map_file`, so leave out --binary")
    }

    /// With [`WHOLE_FILES`](Job::WHOLE_FILES), turns a file into the records that `map` gets as its lines.
    fn read(&self, file: &str, text: &str, task: &Task) -> Result<Vec<String>> {
        let _ = (file, task);
        Ok(vec![text.to_owned()])
    }

    /// The output line for a pair, in a job with no `reduce` of its own. `None` is `key⇥value`.
    #[inline]
    fn format(&self, key: &Self::Key, value: &Self::Value) -> Option<String> {
        let _ = (key, value);
        None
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
            out.formatted(self, key, self.combine(key, values, task)?.borrow());
        } else {
            while let Some(value) = values.next_ref() {
                out.formatted(self, key, &value);
            }
        }
        Ok(())
    }
}
