//! Reads CSV a row at a time, and knows at which byte and line each ends.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::memchr3;

use super::{Cursor, text};
use crate::protocol::Lines;
use crate::{limits, scan};

pub struct Rows {
    pub cursor: Cursor,
    parser: Reader,
    delimiter: u8,
    /// Holds the last row's fields, and `spans` says where.
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    /// Where the parser notes the end of each field.
    ends: Vec<usize>,
}

impl Rows {
    pub fn open(lines: &Lines, delimiter: u8) -> Result<Self> {
        let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
        // It would drop a byte order mark from its first input, even in the middle of a file.
        parser.read_record(b"\n", &mut [0], &mut [0]);
        let cursor = Cursor::open(lines, 64 << 10)?;
        Ok(Self { cursor, parser, delimiter, bytes: vec![0; 256], spans: Vec::new(), ends: vec![0; 16] })
    }

    /// Reads the next row that is not blank, and returns the line that it starts on.
    pub fn next_row(&mut self) -> Result<Option<u64>> {
        loop {
            match self.cursor.peek()?.first() {
                None => return Ok(None),
                Some(b'\n' | b'\r') => self.cursor.pass(1),
                Some(_) => {
                    let line = self.cursor.line;
                    self.spans.clear();
                    if !self.split_row()? {
                        self.parse_row()?;
                    }
                    if self.fields().any(|field| !field.trim_ascii().is_empty()) {
                        return Ok(Some(line));
                    }
                }
            }
        }
    }

    /// Takes a row with no quote in it, if the buffer holds all of it. That is several times as fast as parsing.
    #[inline]
    fn split_row(&mut self) -> Result<bool> {
        let bytes = self.cursor.peek()?;
        let Some(len) = memchr3(b'\n', b'\r', b'"', bytes).filter(|&at| bytes[at] != b'"') else { return Ok(false) };
        self.bytes.resize(self.bytes.len().max(len), 0);
        self.bytes[..len].copy_from_slice(&bytes[..len]);
        self.spans.extend(scan::pieces(&bytes[..len], self.delimiter, true));
        self.cursor.pass_line(len).map(|()| true)
    }

    fn parse_row(&mut self) -> Result<()> {
        let (line, start, mut filled, mut width) = (self.cursor.line, self.cursor.offset, 0, 0);
        loop {
            // A line end in place of the file's end closes the row only if no quote is open.
            let bytes = self.cursor.peek()?;
            let (at_end, bytes) = if bytes.is_empty() { (true, &b"\n"[..]) } else { (false, bytes) };
            let (result, read, written, ended) =
                self.parser.read_record(bytes, &mut self.bytes[filled..], &mut self.ends[width..]);
            (filled, width) = (filled + written, width + ended);
            self.cursor.pass(if at_end { 0 } else { read });
            let (name, most) = (&self.cursor.lines.file, limits::LINE >> 20);
            ensure!(
                self.cursor.offset - start <= limits::LINE as u64,
                "{name}:{line}: the row is over {most} MiB; is a quote left open?"
            );
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => break,
                ReadRecordResult::InputEmpty if at_end => bail!("{name}:{line}: a quote in this row is never closed"),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.bytes.resize(2 * self.bytes.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
            }
        }
        self.spans.extend(self.ends[..width].iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end)));
        self.cursor.finish_crlf()
    }

    /// The last row's fields.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }

    /// Fails unless the last row, which starts on `line`, is as wide as the header.
    #[inline]
    pub fn check_width(&self, line: u64, columns: usize) -> Result<()> {
        let (file, width) = (&self.cursor.lines.file, self.spans.len());
        ensure!(
            width == columns,
            "{file}:{line}: the row has {width} field{} and the header {columns}; if the header was misread, give --delimiter or --skip-lines",
            if width == 1 { "" } else { "s" }
        );
        Ok(())
    }

    /// The fields of the last row, which starts on `line`, as text.
    #[inline]
    pub(crate) fn texts(&self, line: u64) -> Result<Vec<&str>> {
        let file = &self.cursor.lines.file;
        let row = text(&self.bytes[..self.spans.last().map_or(0, |last| last.end)], file, line)?;
        let mut texts = Vec::with_capacity(self.spans.len());
        for span in &self.spans {
            // Halves of a character in two fields pass for a whole one in `row`.
            texts.push(row.get(span.clone()).map_or_else(|| text(&self.bytes[span.clone()], file, line), Ok)?);
        }
        Ok(texts)
    }
}
