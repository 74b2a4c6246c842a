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

/// Looks up a segment of the blob `name`. A table that does not match the name is `InvalidData`.
pub fn find(file: &File, name: Hash, index: u32) -> io::Result<Segment> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the table of segments is damaged");
    let size = file.metadata()?.len();
    let read_end = |buffer: &mut [u8]| {
        let start = size.checked_sub(buffer.len() as u64).ok_or_else(damaged)?;
        file.read_exact_at(buffer, start)
    };
    let mut footer = [0; FOOTER];
    read_end(&mut footer)?;
    let [count @ .., version] = footer;
    let count = u32::from_be_bytes(count);
    if version != VERSION || count > limits::REDUCERS || index >= count {
        return Err(damaged());
    }
    let mut table = vec![0; count as usize * ROW + FOOTER];
    read_end(&mut table)?;
    if Hash::from(blake3::hash(&table)) != name {
        return Err(damaged());
    }
    let rows = table.as_chunks::<ROW>().0;
    let end = |row: usize| u64::from_be_bytes(*rows[row].first_chunk().expect("a row has an offset"));
    let index = index as usize;
    let offset = index.checked_sub(1).map_or(0, end);
    let hash = Hash(*rows[index].last_chunk().expect("a row has a hash"));
    Ok(Segment { offset, len: end(index).checked_sub(offset).ok_or_else(damaged)?, hash })
}
