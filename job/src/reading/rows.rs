//! Reads CSV a row at a time, and knows at which byte and line each ends.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{line_ends, open, unreadable};
use crate::limits;
use crate::protocol::Lines;

pub struct Rows {
    lines: Lines,
    source: BufReader<Box<dyn Read + Send>>,
    parser: Reader,
    /// The last row's fields, end to end, and where each ends.
    fields: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
    after_cr: bool,
    /// Bytes of text passed so far.
    pub offset: u64,
    /// The number of the next line.
    pub line: u64,
}

impl Rows {
    pub fn open(lines: &Lines, delimiter: u8) -> Result<Self> {
        let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
        // It would drop a byte order mark from its first input, even in the middle of a file.
        parser.read_record(b"\n", &mut [0], &mut [0]);
        Ok(Self {
            lines: lines.clone(),
            source: BufReader::with_capacity(32 << 10, open(lines)?),
            parser,
            fields: vec![0; 256],
            ends: vec![0; 16],
            width: 0,
            after_cr: false,
            offset: 0,
            line: lines.first_line,
        })
    }

    fn peek(&mut self) -> Result<&[u8]> {
        self.source.fill_buf().with_context(|| unreadable(&self.lines))
    }

    fn pass(&mut self, len: usize) {
        let bytes = &self.source.buffer()[..len];
        self.line += line_ends(bytes, self.after_cr);
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        self.offset += len as u64;
        self.source.consume(len);
    }

    fn finish_crlf(&mut self) -> Result<()> {
        let in_crlf = self.after_cr && self.peek()?.starts_with(b"\n");
        self.pass(usize::from(in_crlf));
        Ok(())
    }

    /// Passes lines, whatever quotes they hold.
    pub fn skip_lines(&mut self, count: u64) -> Result<()> {
        let end = self.line.saturating_add(count);
        while self.line < end && !self.peek()?.is_empty() {
            let bytes = self.source.buffer();
            self.pass(memchr::memchr2(b'\n', b'\r', bytes).map_or(bytes.len(), |at| at + 1));
            self.finish_crlf()?;
        }
        Ok(())
    }

    /// Reads the next row that is not blank, and returns the line that it starts on.
    pub fn next_row(&mut self) -> Result<Option<u64>> {
        loop {
            match self.peek()?.first() {
                None => return Ok(None),
                Some(b'\n' | b'\r') => self.pass(1),
                Some(_) => {
                    let line = self.line;
                    self.read_row()?;
                    if self.fields().any(|field| !field.trim_ascii().is_empty()) {
                        return Ok(Some(line));
                    }
                }
            }
        }
    }

    fn read_row(&mut self) -> Result<()> {
        let (line, start, mut filled) = (self.line, self.offset, 0);
        self.width = 0;
        loop {
            // A line end in place of the file's end closes the row only if no quote is open.
            let at_end = self.peek()?.is_empty();
            let bytes = if at_end { b"\n" } else { self.source.buffer() };
            let (result, read, written, ended) =
                self.parser.read_record(bytes, &mut self.fields[filled..], &mut self.ends[self.width..]);
            (filled, self.width) = (filled + written, self.width + ended);
            self.pass(if at_end { 0 } else { read });
            let (name, most) = (&self.lines.file, limits::LINE >> 20);
            ensure!(
                self.offset - start <= limits::LINE as u64,
                "{name}:{line}: the row is over {most} MiB; is a quote left open?"
            );
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => return self.finish_crlf(),
                ReadRecordResult::InputEmpty if at_end => bail!("{name}:{line}: a quote in this row is never closed"),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.fields.resize(2 * self.fields.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
            }
        }
    }

    /// The last row's fields.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.width).map(move |index| &self.fields[start(index)..self.ends[index]])
    }
}
