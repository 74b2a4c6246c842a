//! Feeds a split to a job as blocks, rows or whole files, and skips the bad records that it may.

use anyhow::{Context, Result};

use super::Target;
use super::blocks::{Block, Blocks};
use crate::Task;
use crate::protocol::Lines;
use crate::reading::{self, Csv, Rows};
use crate::task::guarded;

/// One row of a CSV file.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The file's path as the user typed it.
    pub file: &'a str,
    /// The line that the row starts on.
    pub number: u64,
    /// The header's names.
    pub columns: &'a [String],
    /// One for each column.
    pub fields: &'a [&'a str],
}

impl<'a> Row<'a> {
    /// The field under a name, or an error that lists the names.
    pub fn get(&self, column: &str) -> Result<&'a str> {
        let index = self.columns.iter().position(|name| name == column);
        Ok(self.fields[index.with_context(|| format!("there is no column {column:?}, only {:?}", self.columns))?])
    }
}

/// What a job maps in one call.
pub enum Unit<'a> {
    /// While bad records may be skipped, it is one line.
    Block(Block<'a>),
    Row(Row<'a>),
    /// A binary file's name and bytes.
    File(&'a str, &'a [u8]),
}

/// The input of one map task.
pub struct Input<'a>(pub(super) &'a [Lines]);

impl Input<'_> {
    /// For a job that reads them by itself.
    pub fn pieces(&self) -> &[Lines] {
        self.0
    }

    /// Calls `map` on all of it, in order. An error should start with the file and line.
    pub fn for_each(
        &self,
        target: &mut Target,
        task: &Task,
        mut map: impl FnMut(Unit, &mut Target) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        for lines in self.0 {
            if let Some(csv) = &lines.form.csv {
                each_row(lines, csv, target, task, &mut map)?;
                continue;
            }
            if lines.form.binary {
                let (name, bytes) = (&lines.file, reading::whole(lines)?);
                target.record(task, |target| {
                    guarded(|| map(Unit::File(name, &bytes), target)).with_context(|| name.clone())
                })?;
                continue;
            }
            let mut blocks = Blocks::open(lines, &mut buffer)?;
            while let Some(block) = blocks.next_block()? {
                if task.may_skip() {
                    for (bytes, first_line) in
                        block.bytes.split_inclusive(|&byte| byte == b'\n').zip(block.first_line..)
                    {
                        target.record(task, |target| map(Unit::Block(Block { bytes, first_line, ..block }), target))?;
                    }
                } else {
                    target.record(task, |target| map(Unit::Block(block), target))?;
                }
            }
        }
        Ok(())
    }

    /// Calls `read` with each file's name and text, then `map` with each record that it gave and its number.
    pub fn for_each_file<R>(
        &self,
        target: &mut Target,
        task: &Task,
        mut read: impl FnMut(&str, &str) -> Result<Vec<R>>,
        mut map: impl FnMut(&str, u64, R, &mut Target) -> Result<()>,
    ) -> Result<()> {
        for lines @ Lines { file, .. } in self.0 {
            let (bytes, mut records) = (reading::whole(lines)?, Vec::new());
            target.record(task, |_| {
                let text = reading::text(&bytes, file, lines.first_line)?;
                guarded(|| read(file, text)).map(|read| records = read).with_context(|| file.clone())
            })?;
            for (record, number) in records.into_iter().zip(1..) {
                let map = |target: &mut Target| guarded(|| map(file, number, record, target));
                target.record(task, |target| map(target).with_context(|| format!("{file}, record {number}")))?;
            }
        }
        Ok(())
    }
}

fn each_row(
    lines: &Lines,
    Csv { delimiter, columns }: &Csv,
    target: &mut Target,
    task: &Task,
    map: &mut impl FnMut(Unit, &mut Target) -> Result<()>,
) -> Result<()> {
    let (mut rows, file) = (Rows::open(lines, *delimiter)?, &lines.file);
    while let Some(number) = rows.next_row()? {
        target.record(task, |target| {
            rows.check_width(number, columns.len())?;
            let row = Row { file, number, columns, fields: &rows.texts(number)? };
            guarded(|| map(Unit::Row(row), target)).with_context(|| format!("{file}:{number}"))
        })?;
    }
    Ok(())
}

impl Target<'_> {
    /// Maps one record. If that fails and the task may skip it, all that it emitted and counted is dropped.
    fn record(&mut self, task: &Task, map: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if !task.may_skip() {
            return map(self).and_then(|()| self.check());
        }
        if task.is_sample.get() {
            let _passed_over = guarded(|| map(self));
            return self.check();
        }
        match self {
            Self::Pairs(collector) => collector.hold(),
            Self::Lines(writer) => writer.hold(),
        }
        task.hold();
        let outcome = guarded(|| map(self));
        task.release(outcome.is_ok());
        match self {
            Self::Pairs(collector) => collector.release(outcome.is_ok()),
            Self::Lines(writer) => writer.release(outcome.is_ok()),
        }
        self.check()?;
        outcome.or_else(|error| task.skip(error))
    }
}
