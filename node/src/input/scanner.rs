//! Walks through a file to find where lines end, and counts them. LF, CRLF and CR each end a line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Take};

use anyhow::{Context, Result, ensure};
use memchr::{memchr_iter, memchr2};
use mr_job::protocol::{Extent, Lines};

pub(super) struct Scanner {
    /// What has not been cut off yet.
    rest: Lines,
    reader: BufReader<Take<File>>,
    /// Bytes and line ends passed since the last cut.
    bytes: u64,
    pub lines: u64,
    after_cr: bool,
}

impl Scanner {
    pub fn open(rest: Lines, buffer: usize) -> Result<Self> {
        let mut file = File::open(&rest.extent.path).with_context(|| format!("cannot read {}", rest.file))?;
        file.seek(SeekFrom::Start(rest.extent.offset))?;
        let reader = BufReader::with_capacity(buffer, file.take(rest.extent.len));
        Ok(Self { rest, reader, bytes: 0, lines: 0, after_cr: false })
    }

    /// Bytes after the last cut.
    pub fn uncut(&self) -> u64 {
        self.rest.extent.len
    }

    pub fn at_end(&self) -> bool {
        self.bytes == self.uncut()
    }

    /// The next bytes; none only at the end.
    fn peek(&mut self) -> Result<&[u8]> {
        let (at_end, name) = (self.at_end(), &self.rest.file);
        let bytes = self.reader.fill_buf().with_context(|| format!("cannot read {name}"))?;
        ensure!(at_end || !bytes.is_empty(), "{name} shrank while it was read; run the job again");
        Ok(bytes)
    }

    /// Passes `len` of the bytes that `peek` gave. A CRLF counts at its CR.
    fn pass(&mut self, len: usize) {
        let bytes = &self.reader.buffer()[..len];
        let lone_crs = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n')).count();
        let counted_before = self.after_cr && bytes.starts_with(b"\n");
        self.lines += (memchr_iter(b'\n', bytes).count() + lone_crs - usize::from(counted_before)) as u64;
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        self.bytes += len as u64;
        self.reader.consume(len);
    }

    pub fn skip_bytes(&mut self, mut len: u64) -> Result<()> {
        while len > 0 && !self.at_end() {
            let step = len.min(self.peek()?.len() as u64);
            self.pass(step as usize);
            len -= step;
        }
        Ok(())
    }

    /// Passes the next line end.
    pub fn skip_line(&mut self) -> Result<()> {
        let start = self.bytes;
        while !self.at_end() {
            let bytes = self.peek()?;
            let (end, len) = (memchr2(b'\n', b'\r', bytes), bytes.len());
            self.pass(end.map_or(len, |end| end + 1));
            if end.is_some() {
                let in_crlf = self.after_cr && self.peek()?.starts_with(b"\n");
                self.pass(usize::from(in_crlf));
                break;
            }
            let (name, line) = (&self.rest.file, self.rest.first_line + self.lines);
            ensure!(self.bytes - start <= mr_job::limits::LINE as u64, mr_job::limits::long_line(name, line));
        }
        Ok(())
    }

    /// Takes off what has been passed.
    pub fn cut(&mut self) -> Lines {
        let passed = Lines { extent: Extent { len: self.bytes, ..self.rest.extent.clone() }, ..self.rest.clone() };
        self.rest.extent.offset += self.bytes;
        self.rest.extent.len -= self.bytes;
        self.rest.first_line += self.lines;
        (self.bytes, self.lines) = (0, 0);
        passed
    }

    /// All that follows the last cut, which need not be read.
    pub fn into_rest(self) -> Lines {
        self.rest
    }
}
