//! Buffers what a task writes, and hashes it while it is still in the cache.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::Fault;
use super::record;
use crate::limits;
use crate::protocol::Hash;
use crate::segments::{self, Segment};

/// Bytes hashed and written at a time. BLAKE3 is fastest on whole powers of two. So is the page cache, where
/// pieces of one size can also take each other's place.
const CHUNK: usize = 256 << 10;

/// A file that is written front to back, in segments. Errors wait for `check`.
pub struct Writer {
    /// A blob's file is made at `path` on the first write.
    file: Option<File>,
    path: PathBuf,
    /// Spills are not hashed.
    hasher: Option<blake3::Hasher>,
    buffer: Vec<u8>,
    /// How much of `buffer` is hashed, and so ready to be written.
    hashed: usize,
    /// Bytes in the file so far.
    written: u64,
    segment_start: u64,
    /// Where the lines of a record that may yet be skipped begin in `buffer`.
    held: Option<usize>,
    segments: Vec<Segment>,
    fault: Fault,
}

impl Writer {
    pub(super) fn blob(path: &Path) -> Self {
        Self {
            file: None,
            path: path.to_owned(),
            hasher: Some(blake3::Hasher::new()),
            buffer: Vec::new(),
            hashed: 0,
            written: 0,
            segment_start: 0,
            held: None,
            segments: Vec::new(),
            fault: Fault::default(),
        }
    }

    pub(super) fn scratch(file: File) -> Self {
        Self { file: Some(file), hasher: None, ..Self::blob(Path::new("")) }
    }

    /// Lets `fill` append bytes to the buffer.
    #[inline(always)]
    pub fn append(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        fill(&mut self.buffer);
        if self.buffer.len() >= self.hashed + CHUNK {
            self.write_chunks();
        }
    }

    /// Appends a pair as a record of a segment.
    #[inline]
    pub fn record(&mut self, key: &[u8], value: &[u8]) {
        self.append(|buffer| record::append(key, value, buffer));
    }

    pub(super) fn hold(&mut self) {
        self.held = Some(self.buffer.len());
    }

    /// Passes on what was appended since `hold`, or drops it.
    pub(super) fn release(&mut self, keep: bool) {
        let end = self.held.take().filter(|_| !keep).unwrap_or(self.buffer.len());
        self.append(|buffer| buffer.truncate(end));
    }

    /// Fails if an earlier write did.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.fault.check()
    }

    #[inline(never)]
    fn write_chunks(&mut self) {
        if let Some(start) = self.held {
            if self.buffer.len() - start > limits::HELD {
                self.fault.raise(anyhow!(limits::TOO_MUCH_HELD));
                self.buffer.truncate(start);
            }
            return;
        }
        self.hash(self.hashed + (self.buffer.len() - self.hashed) / CHUNK * CHUNK);
        self.write_whole_chunks();
    }

    fn hash(&mut self, end: usize) {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&self.buffer[self.hashed..end]);
        }
        self.hashed = end;
    }

    /// Writes what is hashed, as far as the last multiple of `CHUNK` in the file.
    fn write_whole_chunks(&mut self) {
        let beyond = (self.written + self.hashed as u64) % CHUNK as u64;
        self.write(self.hashed.saturating_sub(beyond as usize));
    }

    fn write(&mut self, len: usize) {
        if len > 0 && !self.fault.is_raised() {
            let file = self.file.take().map_or_else(|| File::create(&self.path), Ok);
            let written = file.and_then(|file| self.file.insert(file).write_all(&self.buffer[..len]));
            self.fault.catch(written.context("cannot write a task's output"));
        }
        self.buffer.drain(..len);
        (self.written, self.hashed) = (self.written + len as u64, self.hashed - len);
    }

    pub(super) fn end_segment(&mut self) -> Result<()> {
        self.hash(self.buffer.len());
        let end = self.written + self.buffer.len() as u64;
        let hash = self.hasher.as_mut().map_or(Hash([0; 32]), |hasher| {
            let hash = hasher.finalize().into();
            hasher.reset();
            hash
        });
        self.segments.push(Segment { offset: self.segment_start, len: end - self.segment_start, hash });
        self.segment_start = end;
        self.write_whole_chunks();
        self.check()
    }

    /// Writes out the segments that ended since the last call, and returns them.
    pub(super) fn take_segments(&mut self) -> Result<Vec<Segment>> {
        self.write(self.hashed);
        self.check()?;
        Ok(std::mem::take(&mut self.segments))
    }

    /// Ends a blob of plain bytes, and returns its name unless it is empty.
    pub(super) fn finish_whole(mut self) -> Result<Option<Hash>> {
        self.end_segment()?;
        Ok(self.take_segments()?.pop().filter(|whole| whole.len > 0).map(|whole| whole.hash))
    }

    /// Ends a blob of segments with their table, and returns its name unless all are empty.
    pub(super) fn finish_segmented(mut self) -> Result<Option<Hash>> {
        if self.segment_start == 0 {
            return Ok(None);
        }
        self.buffer.extend(segments::table(&self.segments));
        self.finish_whole()
    }
}
