//! The layout of a map's output: a segment of sorted records per reducer, then a table of them.
//!
//! A row of the table is a segment's end offset (8 bytes, big-endian) and its hash. After the rows come
//! their count (4 bytes, big-endian) and the protocol version (1 byte). The blob is named by the hash of
//! the table, which vouches for every segment, so that one can be checked alone.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::limits;
use crate::protocol::{Hash, VERSION};

const ROW: usize = 8 + 32;
const FOOTER: usize = 4 + 1;

/// Where one segment lies in its blob.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub offset: u64,
    pub len: u64,
    pub hash: Hash,
}

/// The bytes that follow `segments` in their blob.
pub(crate) fn table(segments: &[Segment]) -> Vec<u8> {
    let mut table = Vec::with_capacity(segments.len() * ROW + FOOTER);
    for segment in segments {
        table.extend((segment.offset + segment.len).to_be_bytes());
        table.extend(segment.hash.0);
    }
    table.extend((segments.len() as u32).to_be_bytes());
    table.push(VERSION);
    table
}

/// Looks up a segment. Given the blob's `name`, a table that does not match it is `InvalidData`.
pub fn find(file: &File, name: Option<Hash>, index: u32) -> io::Result<Segment> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the table of segments is damaged");
    let size = file.metadata()?.len();
    let read = |from_end: usize, len: usize| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, size.checked_sub(from_end as u64).ok_or_else(damaged)?).map(|()| bytes)
    };
    let footer = read(FOOTER, FOOTER)?;
    let count = u32::from_be_bytes(*footer.first_chunk().expect("a footer has a count"));
    if footer[4] != VERSION || count > limits::REDUCERS || index >= count {
        return Err(damaged());
    }
    let from_row = |row: u32| (count - row) as usize * ROW + FOOTER;
    if name.is_some() && name != Some(blake3::hash(&read(from_row(0), from_row(0))?).into()) {
        return Err(damaged());
    }
    let end = |row: &[u8]| u64::from_be_bytes(*row.first_chunk().expect("a row has an offset"));
    let (row, offset) =
        (read(from_row(index), ROW)?, if index == 0 { 0 } else { end(&read(from_row(index - 1), ROW)?) });
    let hash = Hash(*row.last_chunk().expect("a row has a hash"));
    Ok(Segment { offset, len: end(&row).checked_sub(offset).ok_or_else(damaged)?, hash })
}
