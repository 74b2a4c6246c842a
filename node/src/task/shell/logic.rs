//! Adapts a shell job's commands to the engine.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ChildStdin;

use anyhow::{Context, Result};
use mr_job::engine::{Blocks, Groups, Input, Logic, Shape, Target, Writer};
use mr_job::protocol::Lines;
use mr_job::{Combine, Task, reading};

use super::command::{Running, each_line, unless_closed};
use super::workspace::Workspace;
use super::{Feed, Shell};

pub(super) struct Commands<'a> {
    pub shell: &'a Shell,
    pub workspace: &'a Workspace,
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

/// Writes a file to a mapper: as lines, as CSV under its header, or as it is.
fn feed(file: &Lines, to: &mut impl Write) -> Result<()> {
    if let Some(csv) = &file.form.csv {
        let needs_quotes = |name: &str| name.contains(['"', '\n', '\r', csv.delimiter.into()]);
        let quote = |name: &String| {
            if needs_quotes(name) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.clone() }
        };
        writeln!(
            to,
            "{}",
            csv.columns.iter().map(quote).collect::<Vec<_>>().join(&char::from(csv.delimiter).to_string())
        )?;
    }
    if file.form.csv.is_some() || file.form.binary {
        return Ok(io::copy(&mut reading::open(file)?, to).map(drop)?);
    }
    let mut buffer = Vec::new();
    let mut blocks = Blocks::open(file, &mut buffer)?;
    while let Some(block) = blocks.next_block()? {
        to.write_all(block.bytes)?;
    }
    Ok(())
}

impl Commands<'_> {
    fn finish(&self, running: Running, piped: Result<()>, task: &Task) -> Result<()> {
        running.finish(piped, self.shell.hadoop.as_ref().is_some_and(|hadoop| hadoop.any_exit_will_do), task)
    }

    fn map_file(&self, file: &Lines, argument: Option<&[u8]>, target: &mut Target, task: &Task) -> Result<()> {
        let (shell, role) = (self.shell, if argument.is_some() { "command" } else { "mapper" });
        let (running, mut stdin, stdout) =
            Running::start(role, &shell.mapper, argument.map(OsStr::from_bytes), self.workspace)?;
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
        self.finish(running, piped, task)
    }

    /// Writes groups to a command as lines, and tells `seen` of each key.
    fn feed_groups(&self, groups: &mut Groups, stdin: ChildStdin, mut seen: impl FnMut(&[u8])) -> Result<()> {
        let separator = self.shell.hadoop.as_ref().map_or("", |hadoop| &hadoop.reduce_input_separator).as_bytes();
        let mut stdin = BufWriter::with_capacity(64 << 10, stdin);
        while let Some((key, mut group)) = groups.next_group()? {
            seen(key);
            while let Some(value) = group.next_value()? {
                [key, separator, value, b"\n"].iter().try_for_each(|part| stdin.write_all(part))?;
            }
        }
        Ok(stdin.flush()?)
    }

    /// Pipes groups through a command.
    fn pipe(
        &self,
        (role, script): (&str, &str),
        groups: &mut Groups,
        task: &Task,
        seen: impl FnMut(&[u8]),
        each: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let (running, stdin, stdout) = Running::start(role, script, None, self.workspace)?;
        let piped = std::thread::scope(|scope| {
            let draining = scope.spawn(|| each_line(stdout, each));
            let fed = unless_closed(self.feed_groups(groups, stdin, seen));
            draining.join().expect("draining does not panic").and(fed)
        });
        self.finish(running, piped, task)
    }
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

    /// A combiner may print its keys in any order, as awk does, so they are put back in the order that they went in.
    fn combine(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        let Some(combiner) = self.shell.combiner.as_ref().filter(|_| !groups.is_empty()) else { return Ok(()) };
        let (mut ranks, mut lines) = (HashMap::new(), Vec::new());
        let seen = |key: &[u8]| _ = ranks.insert(key.to_vec(), ranks.len());
        self.pipe(("combiner", combiner), groups, task, seen, |line| {
            lines.push(line.to_vec());
            Ok(())
        })?;
        let rank = |line: &[u8]| ranks.get(self.shell.split(line).0).copied();
        if let Some(stray) = lines.iter().find(|line| rank(line).is_none()) {
            anyhow::bail!(
                "the combiner printed {:.80?}, and must keep the keys that it reads",
                String::from_utf8_lossy(stray)
            );
        }
        lines.sort_by_cached_key(|line| rank(line));
        lines.iter().map(|line| self.shell.split(line)).for_each(|(key, value)| out.record(key, value));
        out.check()
    }

    fn reduce(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        let shell = self.shell;
        let Some(reducer) = &shell.reducer else {
            while let Some((key, mut group)) = groups.next_group()? {
                while let Some(value) = group.next_value()? {
                    shell.print((key, value), out)?;
                }
            }
            return Ok(());
        };
        let print = |line: &[u8]| {
            shell.print(shell.hadoop.as_ref().map_or((line, b""), |hadoop| hadoop.reduce_output.split(line)), out)
        };
        self.pipe(("reducer", reducer), groups, task, |_| {}, print)
    }
}
