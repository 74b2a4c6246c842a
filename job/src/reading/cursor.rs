//! Walks through text, and knows at which byte and line it is.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use memchr::memchr2;

use super::{line_ends, open, unreadable};
use crate::limits;
use crate::protocol::Lines;

pub struct Cursor {
    pub(super) lines: Lines,
    source: BufReader<Box<dyn Read + Send>>,
    after_cr: bool,
    /// Bytes passed so far.
    pub offset: u64,
    /// The number of the next line.
    pub line: u64,
}

impl Cursor {
    pub fn open(lines: &Lines, buffer: usize) -> Result<Self> {
        let source = BufReader::with_capacity(buffer, open(lines)?);
        Ok(Self { lines: lines.clone(), source, after_cr: false, offset: 0, line: lines.first_line })
    }

    /// The next bytes; none only at the end.
    #[inline]
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        self.source.fill_buf().with_context(|| unreadable(&self.lines))
    }

    /// Passes some of the bytes that `peek` gave.
    #[inline]
    pub(super) fn pass(&mut self, len: usize) {
        let bytes = &self.source.buffer()[..len];
        self.line += line_ends(bytes, self.after_cr);
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        self.offset += len as u64;
        self.source.consume(len);
    }

    /// Passes `len` of the bytes that `peek` gave, which are one line, and the line end after them.
    #[inline]
    pub(super) fn pass_line(&mut self, len: usize) -> Result<()> {
        self.after_cr = self.source.buffer()[len] == b'\r';
        (self.line, self.offset) = (self.line + 1, self.offset + len as u64 + 1);
        self.source.consume(len + 1);
        self.finish_crlf()
    }

    #[inline]
    pub(super) fn finish_crlf(&mut self) -> Result<()> {
        if self.after_cr && self.peek()?.starts_with(b"\n") {
            self.pass(1);
        }
        Ok(())
    }

    pub fn skip_bytes(&mut self, len: u64) -> Result<()> {
        let end = self.offset + len;
        while self.offset < end && !self.peek()?.is_empty() {
            self.pass((end - self.offset).min(self.source.buffer().len() as u64) as usize);
        }
        Ok(())
    }

    /// Passes up to `count` line ends, whatever quotes the lines hold, and returns whether there were that many.
    pub fn skip_lines(&mut self, mut count: u64) -> Result<bool> {
        let mut start = self.offset;
        while count > 0 && !self.peek()?.is_empty() {
            let bytes = self.source.buffer();
            let end = memchr2(b'\n', b'\r', bytes);
            self.pass(end.map_or(bytes.len(), |end| end + 1));
            if end.is_some() {
                self.finish_crlf()?;
                (count, start) = (count - 1, self.offset);
            }
            ensure!(self.offset - start <= limits::LINE as u64, limits::long_line(&self.lines.file, self.line));
        }
        Ok(count == 0)
    }
}
