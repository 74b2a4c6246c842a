//! Cuts files into splits: small files are packed together, and large ones cut between records.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use mr_job::protocol::{Extent, Lines};
use mr_job::reading::{Cursor, Rows};

use super::examine::stored;
use super::{SplitBy, can_be_cut, size, weight};
use crate::limits;

/// Each split's lines, found as they are asked for, so that mapping overlaps reading.
pub struct Splitter {
    files: VecDeque<Lines>,
    by: SplitBy,
    /// What is at the start of the first file, if that is the rest of one that is being cut.
    cutter: Option<Cutter>,
    count: usize,
}

enum Cutter {
    Lines(Box<Cursor>),
    Rows(Box<Rows>),
}

impl Cutter {
    fn open(file: &Lines) -> Result<Self> {
        Ok(match &file.form.csv {
            Some(csv) => Self::Rows(Box::new(Rows::open(file, csv.delimiter)?)),
            None => Self::Lines(Box::new(stored(file, 128 << 10)?)),
        })
    }

    /// The bytes passed so far, and the number of the next line.
    fn position(&self) -> (u64, u64) {
        match self {
            Self::Lines(cursor) => (cursor.offset, cursor.line),
            Self::Rows(rows) => (rows.cursor.offset, rows.cursor.line),
        }
    }

    /// Passes whole records until they make up at least `bytes`, and at least `records`.
    fn advance(&mut self, bytes: u64, mut records: u64) -> Result<()> {
        match self {
            Self::Lines(cursor) => {
                cursor.skip_bytes(bytes - 1)?;
                cursor.skip_lines(records)?;
            }
            Self::Rows(rows) => {
                let end = rows.cursor.offset + bytes;
                while (rows.cursor.offset < end || records > 0) && rows.next_row()?.is_some() {
                    records = records.saturating_sub(1);
                }
            }
        }
        Ok(())
    }
}

impl Splitter {
    /// Refuses input that makes too many tasks before any of them starts.
    pub fn new(files: Vec<Lines>, by: SplitBy) -> Result<Self> {
        let start = |files: Vec<Lines>| Self { files: files.into(), by, cutter: None, count: 0 };
        let smallest = match by {
            SplitBy::Size(least) | SplitBy::SizeApart(least) | SplitBy::Lines(least) => least.div_ceil(2),
            SplitBy::Files(_) | SplitBy::File => u64::MAX,
        };
        if files.len() as u64 + size(&files) / smallest > limits::MAP_TASKS as u64 {
            let mut trial = start(files.clone());
            while trial.next_split()?.is_some() {}
        }
        Ok(start(files))
    }

    /// The next split, which is never empty.
    pub fn next_split(&mut self) -> Result<Option<Vec<Lines>>> {
        let Some(first) = self.files.pop_front() else { return Ok(None) };
        self.count += 1;
        let most = limits::MAP_TASKS;
        ensure!(
            self.count <= most,
            "the input makes more than {most} map tasks; use a larger --split-size or --split-lines"
        );
        Ok(Some(match self.by {
            SplitBy::Lines(lines) if can_be_cut(&first) => vec![self.cut(first, 1, lines)?],
            SplitBy::Size(size) | SplitBy::SizeApart(size) if can_be_cut(&first) && first.extent.len > size => {
                // Even shares, so that the last is not a sliver.
                let share = first.extent.len.div_ceil(first.extent.len.div_ceil(size));
                vec![self.cut(first, share, 1)?]
            }
            SplitBy::Size(size) | SplitBy::Files(size) => self.pack(first, size),
            SplitBy::SizeApart(_) => self.pack(first, 0),
            SplitBy::Lines(_) | SplitBy::File => vec![first],
        }))
    }

    fn pack(&mut self, first: Lines, size: u64) -> Vec<Lines> {
        let (mut room, mut split) = (size.saturating_sub(weight(&first)), vec![first]);
        self.cutter = None;
        while split.len() < limits::FILES_PER_SPLIT
            && let Some(file) = self.files.pop_front_if(|file| weight(file) <= room && size > 0)
        {
            room -= weight(&file);
            split.push(file);
        }
        split
    }

    fn cut(&mut self, file: Lines, bytes: u64, records: u64) -> Result<Lines> {
        let mut cutter = self.cutter.take().map_or_else(|| Cutter::open(&file), Ok)?;
        let (start, _) = cutter.position();
        cutter.advance(bytes, records)?;
        let ((end, first_line), &Extent { offset, len, .. }) = (cutter.position(), &file.extent);
        let passed = end - start;
        if passed < len {
            let extent = Extent { offset: offset + passed, len: len - passed, path: file.extent.path.clone() };
            self.files.push_front(Lines { extent, first_line, file: file.file.clone(), form: file.form.clone() });
            self.cutter = Some(cutter);
        }
        Ok(Lines { extent: Extent { len: passed, ..file.extent }, ..file })
    }
}
