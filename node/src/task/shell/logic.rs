//! Adapts a shell job's commands to the engine.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ChildStdin;

use anyhow::{Context, Result, ensure};
use mr_job::engine::{Groups, Input, Logic, Shape, Target, Writer};
use mr_job::protocol::Lines;
use mr_job::{Combine, Task, limits};

use super::command::{Printout, Running, each_line, unless_closed};
use super::feed::feed;
use super::workspace::Workspace;
use super::{Feed, Shell};

pub(super) struct Commands<'a> {
    pub shell: &'a Shell,
    pub workspace: &'a Workspace,
    /// Bytes that one run of the combiner may be given.
    pub batch: usize,
}

impl Shell {
    /// A mapper's line as a key and a value. In a plain job the value keeps its tab, so the two make the line again.
    fn split<'l>(&self, line: &'l [u8]) -> (&'l [u8], &'l [u8]) {
        match &self.hadoop {
            Some(hadoop) => hadoop.map_output.split(line),
            None => line.split_at(memchr::memchr(b'\t', line).unwrap_or(line.len())),
        }
    }

    fn print(&self, (key, value): (&[u8], &[u8]), out: &mut Writer) -> Result<()> {
        let separator = self.hadoop.as_ref().map_or("", |hadoop| &hadoop.output_separator).as_bytes();
        out.append(|line| [key, separator, value, b"\n"].iter().for_each(|part| line.extend_from_slice(part)));
        out.check()
    }
}

impl Commands<'_> {
    fn start<'s>(
        &'s self,
        role: &'s str,
        script: &'s str,
        argument: Option<&[u8]>,
    ) -> Result<(Running<'s>, ChildStdin, Printout)> {
        let any_exit_will_do = self.shell.hadoop.as_ref().is_some_and(|hadoop| hadoop.any_exit_will_do);
        Running::start(role, script, argument.map(OsStr::from_bytes), any_exit_will_do, self.workspace)
    }

    fn map_file(&self, file: &Lines, argument: Option<&[u8]>, target: &mut Target, task: &Task) -> Result<()> {
        let (shell, role) = (self.shell, if argument.is_some() { "command" } else { "mapper" });
        let (running, mut stdin, stdout) = self.start(role, &shell.mapper, argument)?;
        let piped = std::thread::scope(|scope| {
            let feeding = argument.is_none().then(move || scope.spawn(move || unless_closed(feed(file, &mut stdin))));
            each_line(stdout, |line| match target {
                Target::Lines(out) => shell.print(shell.split(line), out),
                Target::Pairs(collector) => {
                    let (key, value) = shell.split(line);
                    collector.push(key, value);
                    collector.check()
                }
            })?;
            feeding.map_or(Ok(()), |feeding| feeding.join().expect("feeding does not panic"))
        });
        running.finish(piped, task)
    }

    /// Writes a pair as a reducer or combiner reads it.
    #[inline]
    fn write_pair(&self, key: &[u8], value: &[u8], to: &mut impl Write) -> io::Result<()> {
        let separator = self.shell.hadoop.as_ref().map_or("", |hadoop| &hadoop.reduce_input_separator).as_bytes();
        [key, separator, value, b"\n"].iter().try_for_each(|part| to.write_all(part))
    }

    /// Runs a command on what `feed` writes, and calls `each` with the lines that it prints.
    fn pipe(
        &self,
        (role, script): (&str, &str),
        task: &Task,
        feed: impl FnOnce(&mut BufWriter<ChildStdin>) -> Result<()>,
        each: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let (running, stdin, stdout) = self.start(role, script, None)?;
        let piped = std::thread::scope(|scope| {
            let draining = scope.spawn(|| each_line(stdout, each));
            let mut stdin = BufWriter::with_capacity(64 << 10, stdin);
            let fed = unless_closed(feed(&mut stdin).and_then(|()| Ok(stdin.flush()?)));
            drop(stdin);
            draining.join().expect("draining does not panic").and(fed)
        });
        running.finish(piped, task)
    }

    /// A combiner may print its keys in any order, as awk does, so they are put back in the order that they went in.
    fn combine_batch(&self, Batch { lines, ranks, .. }: Batch, out: &mut Writer, task: &Task) -> Result<()> {
        let Some(combiner) = self.shell.combiner.as_ref().filter(|_| !lines.is_empty()) else { return Ok(()) };
        let (mut printed, mut places) = (Vec::new(), Vec::new());
        let keep = |line: &[u8]| {
            let stray = || {
                format!(
                    "the combiner printed {:.80?}, and must keep the keys that it reads",
                    String::from_utf8_lossy(line)
                )
            };
            places.push((*ranks.get(self.shell.split(line).0).with_context(stray)?, printed.len(), line.len()));
            printed.extend_from_slice(line);
            ensure!(
                printed.len() + places.len() * PLACE <= 4 * self.batch + limits::LINE,
                "the combiner printed far more than it read"
            );
            Ok(())
        };
        self.pipe(("combiner", combiner), task, |stdin| Ok(stdin.write_all(&lines)?), keep)?;
        places.sort_unstable();
        for (_, start, len) in places {
            let (key, value) = self.shell.split(&printed[start..start + len]);
            out.record(key, value);
        }
        out.check()
    }
}

/// Bytes that it takes to keep track of a line, and twice that of a key.
const PLACE: usize = 32;

/// The input of one run of a combiner.
#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    ranks: HashMap<Vec<u8>, usize>,
    /// About how many bytes it takes, with what the combiner will print.
    size: usize,
}

#[inline]
fn each_pair(groups: &mut Groups, mut each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    while let Some((key, mut group)) = groups.next_group()? {
        while let Some(value) = group.next_value()? {
            each(key, value)?;
        }
    }
    Ok(())
}

impl Logic for Commands<'_> {
    fn shape(&self) -> Shape {
        Shape {
            map_only: self.shell.map_only,
            whole_files: false,
            combine: if self.shell.combiner.is_some() { Combine::Custom } else { Combine::None },
            number: None,
            compares: self.shell.hadoop.as_ref().is_some_and(|hadoop| !hadoop.order.is_empty()),
        }
    }

    fn map(&self, input: &Input, target: &mut Target, task: &Task) -> Result<()> {
        input.pieces().iter().try_for_each(|file| {
            let place = format!("{}:{}", file.file, file.first_line);
            if self.shell.feed != Feed::Argument {
                return self.map_file(file, None, target, task).context(place);
            }
            let mut line = Vec::new();
            feed(file, &mut line)?;
            line.pop();
            let shown = format!("{place} ({:.80})", String::from_utf8_lossy(&line));
            self.map_file(file, Some(&line), target, task).context(shown)
        })
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<Option<u32>> {
        Ok(self.shell.hadoop.as_ref().map(|hadoop| hadoop.partition(key, reducers)))
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        Ok(self.shell.hadoop.as_ref().map_or(Ordering::Equal, |hadoop| hadoop.compare(a, b)))
    }

    fn combine(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        let mut batch = Batch::default();
        while let Some((key, mut group)) = groups.next_group()? {
            let mut is_ranked = false;
            while let Some(value) = group.next_value()? {
                if !std::mem::replace(&mut is_ranked, true) {
                    batch.ranks.insert(key.to_vec(), batch.ranks.len());
                    batch.size += key.len() + 2 * PLACE;
                }
                self.write_pair(key, value, &mut batch.lines)?;
                batch.size += 2 * (key.len() + value.len()) + PLACE;
                if batch.size >= self.batch {
                    self.combine_batch(std::mem::take(&mut batch), out, task)?;
                    is_ranked = false;
                }
            }
        }
        self.combine_batch(batch, out, task)
    }

    fn reduce(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        let shell = self.shell;
        let Some(reducer) = &shell.reducer else {
            return each_pair(groups, |key, value| shell.print((key, value), out));
        };
        let print = |line: &[u8]| {
            shell.print(shell.hadoop.as_ref().map_or((line, b""), |hadoop| hadoop.reduce_output.split(line)), out)
        };
        self.pipe(
            ("reducer", reducer),
            task,
            |stdin| each_pair(groups, |key, value| Ok(self.write_pair(key, value, stdin)?)),
            print,
        )
    }
}
