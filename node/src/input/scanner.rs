//! Walks through a file's stored bytes to find where lines end, and counts them.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use memchr::memchr2;
use mr_job::protocol::Lines;
use mr_job::{limits, reading};

pub(super) struct Scanner {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    after_cr: bool,
    /// Bytes passed so far.
    pub offset: u64,
    /// The number of the next line.
    pub line: u64,
}

impl Scanner {
    pub fn open(file: &Lines, buffer: usize) -> Result<Self> {
        let stored = reading::open(&Lines { form: Default::default(), ..file.clone() })?;
        let reader = BufReader::with_capacity(buffer, stored);
        Ok(Self { name: file.file.clone(), reader, after_cr: false, offset: 0, line: file.first_line })
    }

    /// The next bytes; none only at the end.
    fn peek(&mut self) -> Result<&[u8]> {
        self.reader.fill_buf().with_context(|| format!("cannot read {}", self.name))
    }

    fn pass(&mut self, len: usize) {
        let bytes = &self.reader.buffer()[..len];
        self.line += reading::line_ends(bytes, self.after_cr);
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        self.offset += len as u64;
        self.reader.consume(len);
    }

    pub fn skip_bytes(&mut self, len: u64) -> Result<()> {
        let end = self.offset + len;
        while self.offset < end && !self.peek()?.is_empty() {
            self.pass((end - self.offset).min(self.reader.buffer().len() as u64) as usize);
        }
        Ok(())
    }

    /// Passes the next line end, and returns whether there was one.
    pub fn skip_line(&mut self) -> Result<bool> {
        let start = self.offset;
        while !self.peek()?.is_empty() {
            let bytes = self.reader.buffer();
            let end = memchr2(b'\n', b'\r', bytes);
            self.pass(end.map_or(bytes.len(), |end| end + 1));
            if end.is_some() {
                let in_crlf = self.after_cr && self.peek()?.starts_with(b"\n");
                self.pass(usize::from(in_crlf));
                return Ok(true);
            }
            ensure!(self.offset - start <= limits::LINE as u64, limits::long_line(&self.name, self.line));
        }
        Ok(false)
    }
}
