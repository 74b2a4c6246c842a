//! Sorted runs on disk, and merging any number of them with a bounded number open.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Writer;
use super::groups::Groups;
use super::merge::Source;
use super::rules::Rules;
use crate::protocol::Extent;
use crate::segments::Segment;

/// Bytes read from a run at a time. A merge's buffers should fit in a core's cache together.
const READ: usize = 32 << 10;
/// The most runs that are open at once, which is under the usual limit on open files.
const FAN_IN: usize = 200;

/// Sorted records in a range of a file.
#[derive(Clone)]
pub(super) struct Run {
    place: Place,
    offset: u64,
    len: u64,
}

#[derive(Clone)]
enum Place {
    Named(PathBuf),
    Open(Rc<File>),
}

impl Run {
    pub fn of(extent: &Extent) -> Self {
        Self { place: Place::Named(extent.path.clone()), offset: extent.offset, len: extent.len }
    }

    fn open<'a>(self) -> Result<Source<'a>> {
        let file = match self.place {
            Place::Named(path) => Rc::new(File::open(path).context("cannot open a map's output")?),
            Place::Open(file) => file,
        };
        let reader = RunReader { file, offset: self.offset, end: self.offset + self.len };
        Ok((Box::new(reader), self.len.min(READ as u64) as usize))
    }
}

struct RunReader {
    file: Rc<File>,
    offset: u64,
    end: u64,
}

impl Read for RunReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.end - self.offset).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..len], self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}

/// A nameless scratch file, made when it is first needed, that takes sorted runs.
pub(super) struct Spills<'a> {
    rules: &'a Rules<'a>,
    file: Option<(Rc<File>, Writer)>,
}

impl<'a> Spills<'a> {
    pub fn new(rules: &'a Rules<'a>) -> Self {
        Self { rules, file: None }
    }

    /// Returns a run for each segment that `fill` writes.
    pub fn write(&mut self, fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Vec<Run>> {
        let (file, writer) = match &mut self.file {
            Some(open) => open,
            none => {
                let file = tempfile::tempfile_in(self.rules.scratch).context("cannot make a spill file")?;
                let writer = Writer::scratch(file.try_clone()?);
                none.insert((Rc::new(file), writer))
            }
        };
        fill(writer)?;
        let run = |segment: Segment| Run { place: Place::Open(file.clone()), offset: segment.offset, len: segment.len };
        Ok(writer.take_segments()?.into_iter().map(run).collect())
    }

    /// Merges runs. Among equal keys, an earlier run's records come first.
    pub fn merge(&mut self, mut runs: Vec<Run>) -> Result<Groups<'a>> {
        let rules = self.rules;
        let open = |runs: Vec<Run>| Groups::new(rules, runs.into_iter().map(Run::open).collect::<Result<_>>()?);
        let fan_in = (rules.memory / (2 * READ)).clamp(2, FAN_IN);
        runs.retain(|run| run.len > 0);
        while runs.len() > fan_in {
            // Merge neighbours, which keeps the order, and only as many as must be.
            let mut rest = std::mem::take(&mut runs).into_iter();
            while rest.len() > 1 && runs.len() + rest.len() > fan_in {
                let excess = runs.len() + rest.len() - fan_in;
                let mut groups = open(rest.by_ref().take(fan_in.min(excess + 1)).collect())?;
                runs.extend(self.write(|out| groups.write_combined(out).and_then(|()| out.end_segment()))?);
            }
            runs.extend(rest);
        }
        open(runs)
    }
}
