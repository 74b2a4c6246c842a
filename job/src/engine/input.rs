//! Reads a split as blocks of whole lines, with every line end turned into LF.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use memchr::{memchr, memchr_iter, memrchr2};

use crate::limits;
use crate::protocol::Lines;

/// Bytes read at a time: few enough to stay in a core's cache while they are mapped.
const BLOCK: usize = 128 << 10;

/// Whole lines of one file.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// The file's path as the user typed it.
    pub file: &'a str,
    /// The number of the first line; a file's lines count from 1.
    pub first_line: u64,
    /// The lines. Each ends in LF, whatever it ended in on disk.
    pub bytes: &'a [u8],
}

impl<'a> Block<'a> {
    /// The block as text, or an error that names the first line that is not UTF-8.
    pub fn text(&self) -> Result<&'a str> {
        simdutf8::compat::from_utf8(self.bytes).map_err(|error| {
            let line = self.first_line + count_lines(&self.bytes[..error.valid_up_to()]);
            anyhow!("{}:{line}: the line is not UTF-8 text; save the file as UTF-8", self.file)
        })
    }

    /// Each line, without its LF.
    #[inline]
    pub fn lines(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (bytes, mut start) = (self.bytes, 0);
        memchr_iter(b'\n', bytes).map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

/// The input of one map task.
pub struct Input<'a> {
    rest: &'a [Lines],
    reading: Option<Reading<'a>>,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read but not yet handed out: the start of a line.
    carried: std::ops::Range<usize>,
}

struct Reading<'a> {
    lines: &'a Lines,
    file: File,
    done: u64,
    next_line: u64,
}

impl<'a> Input<'a> {
    pub(super) fn new(input: &'a [Lines]) -> Self {
        Self { rest: input, reading: None, buffer: Vec::new(), carried: 0..0 }
    }

    /// The next block, in input order. A block is never empty.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        while self.reading.as_ref().is_none_or(|reading| reading.done == reading.lines.extent.len) {
            let Some(lines) = self.rest.split_off_first() else { return Ok(None) };
            let file = File::open(&lines.extent.path).with_context(|| format!("cannot read {}", lines.file))?;
            self.reading = Some(Reading { lines, file, done: 0, next_line: lines.first_line });
        }
        let reading = self.reading.as_mut().expect("the loop above opened one");
        let name = &reading.lines.file;

        let mut filled = self.carried.len();
        self.buffer.copy_within(self.carried.clone(), 0);
        let end = loop {
            // A CR at the end of a read waits for the next, which may begin with its LF.
            let searched = filled.saturating_sub(1);
            filled += reading.read(&mut self.buffer, filled)?;
            let fresh = &self.buffer[searched..filled];
            let first_end = memchr::memchr2(b'\n', b'\r', fresh).map_or(filled, |at| searched + at);
            ensure!(first_end <= limits::LINE, limits::long_line(name, reading.next_line));
            if reading.done == reading.lines.extent.len {
                if !matches!(self.buffer[filled - 1], b'\n' | b'\r') {
                    self.buffer[filled] = b'\n';
                    filled += 1;
                }
                break filled;
            }
            if let Some(at) = memrchr2(b'\n', b'\r', fresh.strip_suffix(b"\r").unwrap_or(fresh)) {
                break searched + at + 1;
            }
        };
        self.carried = end..filled;

        let bytes = normalize(&mut self.buffer[..end]);
        let first_line = reading.next_line;
        reading.next_line += count_lines(bytes);
        Ok(Some(Block { file: name, first_line, bytes }))
    }
}

impl Reading<'_> {
    /// Reads into `buffer` from `at` on, and leaves room for a last LF.
    fn read(&mut self, buffer: &mut Vec<u8>, at: usize) -> Result<usize> {
        let Lines { extent, file: name, .. } = self.lines;
        let len = (extent.len - self.done).min(BLOCK as u64) as usize;
        if buffer.len() <= at + len {
            buffer.resize(at + len + 1, 0);
        }
        let read = self.file.read_exact_at(&mut buffer[at..at + len], extent.offset + self.done);
        read.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("{name} shrank while the job read it; run the job again"),
            _ => anyhow!("cannot read {name}: {error}"),
        })?;
        self.done += len as u64;
        Ok(len)
    }
}

/// Turns CRLF and CR into LF, in place.
fn normalize(bytes: &mut [u8]) -> &[u8] {
    let Some(mut from) = memchr(b'\r', bytes) else { return bytes };
    let mut to = from;
    while from < bytes.len() {
        from += if bytes.get(from + 1) == Some(&b'\n') { 2 } else { 1 };
        bytes[to] = b'\n';
        let len = memchr(b'\r', &bytes[from..]).unwrap_or(bytes.len() - from);
        bytes.copy_within(from..from + len, to + 1);
        (from, to) = (from + len, to + 1 + len);
    }
    &bytes[..to]
}
