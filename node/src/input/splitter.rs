//! Cuts files into splits: small files are packed together, and large ones cut at line ends.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use mr_job::protocol::Lines;

use super::SplitBy;
use super::scanner::Scanner;
use crate::limits;

/// Bytes read at a time.
const BUFFER: usize = 128 << 10;

/// Each split's lines, found as they are asked for, so that mapping overlaps reading.
pub struct Splitter {
    files: VecDeque<Lines>,
    by: SplitBy,
    /// The file that is being cut.
    scanner: Option<Scanner>,
    count: usize,
}

impl Splitter {
    /// Refuses at once what would plainly make too many tasks.
    pub fn new(files: Vec<Lines>, by: SplitBy) -> Result<Self> {
        if by == SplitBy::File {
            check_count(files.len())?;
        }
        Ok(Self { files: files.into(), by, scanner: None, count: 0 })
    }

    /// The next split, which is never empty.
    pub fn next_split(&mut self) -> Result<Option<Vec<Lines>>> {
        let split = match self.by {
            SplitBy::File => Vec::from_iter(self.files.pop_front()),
            SplitBy::Size(size) => self.by_size(size)?,
            SplitBy::Lines(lines) => self.by_lines(lines)?,
        };
        self.count += usize::from(!split.is_empty());
        check_count(self.count)?;
        Ok(Some(split).filter(|split| !split.is_empty()))
    }

    fn scan(&mut self) -> Result<Option<Scanner>> {
        let next_file = || self.files.pop_front().map(|file| Scanner::open(file, BUFFER));
        self.scanner.take().map(Ok).or_else(next_file).transpose()
    }

    fn by_size(&mut self, size: u64) -> Result<Vec<Lines>> {
        let (mut split, mut room) = (Vec::new(), size);
        while self.scanner.is_none()
            && split.len() < limits::FILES_PER_SPLIT
            && let Some(file) = self.files.pop_front_if(|file| file.extent.len <= room)
        {
            room -= file.extent.len;
            split.push(file);
        }
        if split.is_empty()
            && let Some(mut scanner) = self.scan()?
        {
            // Even shares, so that the last is not a sliver.
            let shares = scanner.uncut().div_ceil(size);
            if shares == 1 {
                return Ok(vec![scanner.into_rest()]);
            }
            scanner.skip_bytes(scanner.uncut().div_ceil(shares) - 1)?;
            scanner.skip_line()?;
            split.push(self.cut(scanner));
        }
        Ok(split)
    }

    fn by_lines(&mut self, lines: u64) -> Result<Vec<Lines>> {
        let Some(mut scanner) = self.scan()? else { return Ok(Vec::new()) };
        while scanner.lines < lines && !scanner.at_end() {
            scanner.skip_line()?;
        }
        Ok(vec![self.cut(scanner)])
    }

    fn cut(&mut self, mut scanner: Scanner) -> Lines {
        let lines = scanner.cut();
        self.scanner = Some(scanner).filter(|scanner| !scanner.at_end());
        lines
    }
}

fn check_count(count: usize) -> Result<()> {
    let most = limits::MAP_TASKS;
    ensure!(count <= most, "the input makes more than {most} map tasks; use a larger --split-size or --split-lines");
    Ok(())
}
