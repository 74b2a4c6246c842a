//! Reads CSV a row at a time, and knows at which byte and line each ends.

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::Cursor;
use crate::limits;
use crate::protocol::Lines;

pub struct Rows {
    pub cursor: Cursor,
    parser: Reader,
    /// The last row's fields, end to end, and where each ends.
    fields: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
}

impl Rows {
    pub fn open(lines: &Lines, delimiter: u8) -> Result<Self> {
        let mut parser = ReaderBuilder::new().delimiter(delimiter).build();
        // It would drop a byte order mark from its first input, even in the middle of a file.
        parser.read_record(b"\n", &mut [0], &mut [0]);
        Ok(Self { cursor: Cursor::open(lines, 32 << 10)?, parser, fields: vec![0; 256], ends: vec![0; 16], width: 0 })
    }

    /// Reads the next row that is not blank, and returns the line that it starts on.
    pub fn next_row(&mut self) -> Result<Option<u64>> {
        loop {
            match self.cursor.peek()?.first() {
                None => return Ok(None),
                Some(b'\n' | b'\r') => self.cursor.pass(1),
                Some(_) => {
                    let line = self.cursor.line;
                    self.read_row()?;
                    if self.fields().any(|field| !field.trim_ascii().is_empty()) {
                        return Ok(Some(line));
                    }
                }
            }
        }
    }

    fn read_row(&mut self) -> Result<()> {
        let (line, start, mut filled) = (self.cursor.line, self.cursor.offset, 0);
        self.width = 0;
        loop {
            // A line end in place of the file's end closes the row only if no quote is open.
            let bytes = self.cursor.peek()?;
            let (at_end, bytes) = if bytes.is_empty() { (true, &b"\n"[..]) } else { (false, bytes) };
            let (result, read, written, ended) =
                self.parser.read_record(bytes, &mut self.fields[filled..], &mut self.ends[self.width..]);
            (filled, self.width) = (filled + written, self.width + ended);
            self.cursor.pass(if at_end { 0 } else { read });
            let (name, most) = (&self.cursor.lines.file, limits::LINE >> 20);
            ensure!(
                self.cursor.offset - start <= limits::LINE as u64,
                "{name}:{line}: the row is over {most} MiB; is a quote left open?"
            );
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => return self.cursor.finish_crlf(),
                ReadRecordResult::InputEmpty if at_end => bail!("{name}:{line}: a quote in this row is never closed"),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.fields.resize(2 * self.fields.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
            }
        }
    }

    /// Fails unless the last row, which starts on `line`, is as wide as the header.
    #[inline]
    pub fn check_width(&self, line: u64, columns: usize) -> Result<()> {
        ensure!(
            self.width == columns,
            "{}:{line}: the row has {} field{} and the header {columns}; if the header was misread, give --delimiter or --skip-lines",
            self.cursor.lines.file,
            self.width,
            if self.width == 1 { "" } else { "s" }
        );
        Ok(())
    }

    /// The last row's fields.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.width).map(move |index| &self.fields[start(index)..self.ends[index]])
    }
}
