//! Turns a user's files into splits, one for each map task.
//!
//! Splits depend on the input and the options alone, never on the cluster. They hold every line once,
//! in order. Everything here waits on the disk.

mod chunk;
mod examine;
mod files;
mod header;
mod sample;
mod splitter;
#[cfg(test)]
mod tests;
mod witness;

use anyhow::Result;
use mr_job::protocol::{Hash, Lines};
use mr_job::reading::Form;
use serde::{Deserialize, Serialize};

pub use chunk::Chunk;
pub use examine::{Options, can_be_cut, examine, examine_all};
pub use files::{Found, find};
pub use sample::sample;
pub use splitter::Splitter;
pub use witness::Witness;

/// Bytes of input in one batch, below which splits share a chunk.
const BATCH: u64 = 1 << 20;
/// Pieces in one batch, unless one split has more. It keeps an entry of the log small.
const BATCH_PIECES: usize = 2_000;

/// What one map task gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SplitBy {
    /// About this many bytes, of one file or several.
    Size(u64),
    /// About this many bytes of one file.
    SizeApart(u64),
    /// About this many bytes of whole files.
    Files(u64),
    /// This many lines or rows of one file.
    Lines(u64),
    File,
}

/// About 16 splits, so that slots finish together; large enough that combining pays, and small enough
/// that a retry is cheap.
pub fn default_split_size(size: u64) -> u64 {
    (size / 16).next_power_of_two().clamp(256 << 10, (64 << 20).max(size / 100_000))
}

/// One reducer for each 16 MiB up to 16 of them, and from there one for each 64 MiB.
pub fn default_reducers(size: u64) -> u32 {
    size.div_ceil(16 << 20).min(16).max(size.div_ceil(64 << 20)).clamp(1, 1000) as u32
}

pub fn size(lines: &[Lines]) -> u64 {
    lines.iter().map(|lines| lines.extent.len).sum()
}

/// About how many bytes of text a file holds, going by how well text usually compresses.
pub fn weight(file: &Lines) -> u64 {
    file.extent.len * if file.form.compression.is_some() { 4 } else { 1 }
}

/// One map task's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Split {
    /// In the user's own files. Only a machine that works alone accepts these.
    InPlace(Vec<Lines>),
    Chunk {
        blob: Hash,
        /// Bytes in the whole chunk, which is what a node must fetch.
        size: u64,
        pieces: Vec<Piece>,
    },
}

/// Whole lines of one file, within a chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub file: String,
    pub first_line: u64,
    pub offset: u64,
    pub len: u64,
    #[serde(default, skip_serializing_if = "Form::is_plain")]
    pub form: Form,
}

impl Split {
    /// Its own bytes, which may be only some of its chunk's.
    pub fn stored_len(&self) -> u64 {
        match self {
            Self::InPlace(lines) => size(lines),
            // They lie end to end.
            Self::Chunk { pieces, .. } => pieces
                .first()
                .zip(pieces.last())
                .map_or(0, |(first, last)| last.offset.saturating_add(last.len).saturating_sub(first.offset)),
        }
    }

    pub fn blob(&self) -> Option<Hash> {
        match self {
            Self::InPlace(_) => None,
            Self::Chunk { blob, .. } => Some(*blob),
        }
    }
}

/// Splits that are added to a job together, and the chunk that must be sent first.
pub struct Batch {
    pub chunk: Option<Chunk>,
    pub splits: Vec<Split>,
}

impl Batch {
    pub fn new(splits: Vec<Vec<Lines>>, in_place: bool) -> Result<Self> {
        if in_place {
            return Ok(Self { chunk: None, splits: splits.into_iter().map(Split::InPlace).collect() });
        }
        Chunk::pack(splits).map(|(chunk, splits)| Self { chunk: Some(chunk), splits })
    }

    /// The next splits of `splitter`, if it has any.
    pub fn next(splitter: &mut Splitter, in_place: bool) -> Result<Option<Self>> {
        let (mut splits, mut bytes, mut pieces) = (Vec::new(), 0, 0);
        while bytes < BATCH
            && pieces < BATCH_PIECES
            && let Some(split) = splitter.next_split()?
        {
            (bytes, pieces) = (bytes + size(&split), pieces + split.len());
            splits.push(split);
        }
        (!splits.is_empty()).then(|| Self::new(splits, in_place)).transpose()
    }
}
