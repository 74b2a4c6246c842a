//! Reads text as blocks of whole lines, with every line end turned into LF.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use memchr::{memchr, memchr_iter, memrchr2};

use crate::protocol::Lines;
use crate::{limits, reading, scan};

/// Bytes read at a time: few enough to stay in a core's cache while they are mapped.
const BLOCK: u64 = 128 << 10;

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
        reading::text(self.bytes, self.file, self.first_line)
    }

    /// Each line, without its LF.
    #[inline]
    pub fn lines(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let bytes = self.bytes;
        self.ranges().map(move |line| &bytes[line])
    }

    /// Each line as text, or the error of [`text`](Self::text).
    #[inline]
    pub fn text_lines(&self) -> Result<impl Iterator<Item = &'a str> + use<'a>> {
        self.text().map(|text| self.ranges().map(move |line| &text[line]))
    }

    #[inline]
    fn ranges(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        scan::pieces(self.bytes, b'\n', false)
    }
}

/// The blocks of one piece of a split.
pub struct Blocks<'a> {
    lines: &'a Lines,
    /// `None` once it has ended.
    source: Option<Box<dyn Read + Send>>,
    buffer: &'a mut Vec<u8>,
    /// The part of `buffer` that is read but not yet handed out: the start of a line.
    carried: Range<usize>,
    next_line: u64,
}

impl<'a> Blocks<'a> {
    pub fn open(lines: &'a Lines, buffer: &'a mut Vec<u8>) -> Result<Self> {
        Ok(Self { lines, source: Some(reading::open(lines)?), buffer, carried: 0..0, next_line: lines.first_line })
    }

    /// The next block, which is never empty.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        let Some(source) = &mut self.source else { return Ok(None) };
        let (buffer, name, mut filled) = (&mut *self.buffer, &self.lines.file, self.carried.len());
        // A small file needs only a small buffer, but its decoded text may be longer than it is.
        let step = if self.lines.form.is_plain() { self.lines.extent.len.clamp(1, BLOCK) } else { BLOCK } as usize;
        buffer.copy_within(self.carried.clone(), 0);
        let end = loop {
            buffer.resize(buffer.len().max(filled + step), 0);
            let len =
                source.read(&mut buffer[filled..filled + step]).with_context(|| reading::unreadable(self.lines))?;
            if len == 0 {
                self.source = None;
                if buffer[..filled].last().is_some_and(|&last| last != b'\r') {
                    (buffer[filled], filled) = (b'\n', filled + 1);
                }
                break filled;
            }
            // A CR at the end of a read waits for the next, which may begin with its LF.
            let searched = filled.saturating_sub(1);
            filled += len;
            let fresh = &buffer[searched..filled];
            let first_end = memchr::memchr2(b'\n', b'\r', fresh).map_or(filled, |at| searched + at);
            ensure!(first_end <= limits::LINE, limits::long_line(name, self.next_line));
            if let Some(at) = memrchr2(b'\n', b'\r', fresh.strip_suffix(b"\r").unwrap_or(fresh)) {
                break searched + at + 1;
            }
        };
        self.carried = end..filled;
        let (bytes, first_line) = (normalize(&mut buffer[..end]), self.next_line);
        self.next_line += memchr_iter(b'\n', bytes).count() as u64;
        Ok((end > 0).then_some(Block { file: name, first_line, bytes }))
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
