//! Hands `read`, `map` and `reduce` to a volunteer's tab in batches, and checks what comes back.
//!
//! The other hooks run here, as do the sorting and storing. `docs/volunteers.md` lists the messages.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use mr_job::Task;
use mr_job::engine::{Exhausted, Groups, Input, Logic, Number, Shape, Target, Unit, Writer};
use mr_job::protocol::{Counters, Setting};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::data::Data;
use super::logic::Script;
use crate::limits;

/// Bytes of a batch, and how many are on their way at once to hide the round trip.
const BATCH: usize = 64 << 10;
const IN_FLIGHT: usize = 4;
const MALFORMED: &str = "the tab's reply is malformed";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reply {
    pairs: Vec<Data>,
    counts: Counters,
    log: String,
    skipped: Vec<String>,
    error: Option<String>,
    done: bool,
}

type Sink<'a> = dyn FnMut(&Data, &Data) -> Result<()> + 'a;

/// The way to the tab.
struct Line {
    socket: BufReader<UnixStream>,
    /// The items of the next batch, each followed by a comma.
    batch: Vec<u8>,
    unanswered: usize,
}

impl Line {
    fn add(&mut self, item: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.batch, item)?;
        self.batch.push(b',');
        Ok(())
    }

    /// Sends the batch if it is full or the `last`, and takes in as many replies as must be.
    fn advance(&mut self, hook: &str, last: bool, task: &Task, sink: &mut Sink) -> Result<()> {
        if (last || self.batch.len() >= BATCH) && self.batch.pop().is_some() {
            let message = [b"{\"", hook.as_bytes(), b"\":[", &self.batch, b"]}\n"].concat();
            self.socket.get_mut().write_all(&message)?;
            self.batch.clear();
            self.unanswered += 1;
        }
        while self.unanswered >= if last { 1 } else { IN_FLIGHT } {
            // It is no fault of the record that happened to fill the batch.
            self.receive(task, sink).map_err(|error| Error::msg(Exhausted(format!("{error:#}"))))?;
            self.unanswered -= 1;
        }
        Ok(())
    }

    /// Takes the replies to one batch.
    fn receive(&mut self, task: &Task, sink: &mut Sink) -> Result<()> {
        let (mut socket, mut line) = (self.socket.by_ref().take(limits::TAB_REPLY as u64), Vec::new());
        loop {
            line.clear();
            socket.read_until(b'\n', &mut line)?;
            ensure!(socket.limit() > 0, "the tab emitted over {} MiB for one batch", limits::TAB_REPLY >> 20);
            let Reply { pairs, counts, log, skipped, error, done } =
                serde_json::from_slice(&line).context(MALFORMED)?;
            log.lines().for_each(|line| eprintln!("{line}"));
            error.map_or(Ok(()), |error| Err(anyhow!(error)))?;
            let (pairs, []) = pairs.as_chunks() else { bail!(MALFORMED) };
            for [key, value] in pairs {
                ensure!(key.is_key(), MALFORMED);
                sink(key, value)?;
            }
            counts.iter().for_each(|(name, &count)| task.count(name, count));
            skipped.into_iter().try_for_each(|error| task.skip(anyhow!(error)))?;
            if done {
                return Ok(());
            }
        }
    }
}

pub(super) struct Volunteer<'a, 'js> {
    script: &'a Script<'js>,
    line: RefCell<Line>,
}

impl<'a, 'js> Volunteer<'a, 'js> {
    /// Gives the job to the tab at the other end of standard output.
    pub fn load(script: &'a Script<'js>, setting: &Setting, task: &Task) -> Result<Self> {
        let mut socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
        let files: BTreeMap<_, _> =
            setting.files.iter().map(|file| (&file.file, task.side_file(&file.file).ok())).collect();
        let load = json!({"load": {
            "task": task.id(), "name": script.name, "source": script.source,
            "params": task.params(), "files": files, "skip": task.may_skip(),
        }});
        socket.write_all(format!("{load}\n").as_bytes())?;
        let line = Line { socket: BufReader::with_capacity(BATCH, socket), batch: Vec::new(), unanswered: 0 };
        Ok(Self { script, line: RefCell::new(line) })
    }

    fn emit(&self, key: &Data, value: &Data, target: &mut Target, bytes: &mut Vec<u8>) -> Result<()> {
        let collector = match target {
            Target::Pairs(collector) => collector,
            Target::Lines(out) => return self.script.print_explained(key, value, out),
        };
        bytes.clear();
        key.encode(bytes);
        match (self.shape().combine.folds(), value, bytes.len()) {
            (true, Data::Number(number), _) => collector.fold(bytes, bytes, Number::float_word(*number)),
            (true, ..) => bail!(MALFORMED),
            (false, _, len) => {
                value.encode(bytes);
                collector.push(&bytes[..len], &bytes[len..]);
            }
        }
        Ok(())
    }
}

impl Logic for Volunteer<'_, '_> {
    fn shape(&self) -> Shape {
        self.script.shape()
    }

    fn map(&self, input: &Input, target: &mut Target, task: &Task) -> Result<()> {
        let (line, mut bytes, mut current) = (&mut *self.line.borrow_mut(), Vec::new(), None);
        let mut advance = |line: &mut Line, last, target: &mut Target| {
            line.advance("map", last, task, &mut |key, value| self.emit(key, value, target, &mut bytes))
        };
        let mut send = |file: &str, columns: Option<&[String]>, unit: serde_json::Value, target: &mut Target| {
            if current.as_deref() != Some(file) {
                current = Some(file.to_owned());
                line.add(&json!({"file": file, "columns": columns}))?;
            }
            line.add(&unit)?;
            advance(line, false, target)
        };
        if self.shape().whole_files {
            let read = |_: &str, text: &str| Ok(vec![json!({"whole": text})]);
            input.for_each_file(target, task, read, |file, _, whole, target| send(file, None, whole, target))?;
        } else {
            input.for_each(target, task, |unit, target| match unit {
                Unit::Block(block) => {
                    send(block.file, None, json!({"first": block.first_line, "text": block.text()?}), target)
                }
                Unit::Row(row) => {
                    send(row.file, Some(row.columns), json!({"number": row.number, "fields": row.fields}), target)
                }
                Unit::File(..) => bail!("JavaScript takes no binary input"),
            })?;
        }
        line.add(&json!({"last": true}))?;
        advance(line, true, target)
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<Option<u32>> {
        self.script.partition(key, reducers)
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        self.script.compare(a, b)
    }

    fn combine(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        self.script.combine(groups, out, task)
    }

    fn reduce(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        if !self.script.reduces_arrays() {
            return self.script.reduce(groups, out, task);
        }
        let line = &mut *self.line.borrow_mut();
        let print: &mut Sink =
            &mut |key, value| self.script.print_explained(key, value, out).and_then(|()| out.check());
        while let Some((key, mut group)) = groups.next_group()? {
            line.batch.push(b'[');
            line.add(&Data::decode(key)?)?;
            line.batch.push(b'[');
            while let Some(value) = self.script.next_data(&mut group)? {
                line.add(&value)?;
                let fits = line.batch.len() <= limits::TAB_MESSAGE;
                ensure!(fits, "a key has too many values for a tab; add `export const streamValues = true`");
            }
            line.batch.pop_if(|last| *last == b',');
            line.batch.extend(b"]],");
            line.advance("reduce", false, task, print)?;
        }
        line.advance("reduce", true, task, print)
    }
}
