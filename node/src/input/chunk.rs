//! Packs splits into chunks: the blobs in which input travels to a cluster.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use mr_job::protocol::{Hash, Lines};

use super::{Piece, Split};

/// Bytes of the user's files, end to end.
pub struct Chunk {
    pub hash: Hash,
    pub sources: Vec<Lines>,
}

impl Chunk {
    /// Reads and hashes the bytes, and returns the splits as they lie in the chunk.
    pub fn pack(splits: Vec<Vec<Lines>>) -> Result<(Self, Vec<Split>)> {
        let chunk = Self::of(splits.concat())?;
        let (size, mut end) = (super::size(&chunk.sources), 0);
        let mut piece = |Lines { extent, file, first_line, form }| {
            end += extent.len;
            Piece { file, first_line, form, offset: end - extent.len, len: extent.len }
        };
        let split = |lines: Vec<Lines>| Split::Chunk {
            blob: chunk.hash,
            size,
            pieces: lines.into_iter().map(&mut piece).collect(),
        };
        let splits = splits.into_iter().map(split).collect();
        Ok((chunk, splits))
    }

    /// Fails unless its bytes are still what they were.
    pub fn confirm(&self) -> Result<()> {
        ensure!(Self::of(self.sources.clone())?.hash == self.hash, super::witness::changed(&self.sources[0].file));
        Ok(())
    }

    /// A chunk that holds one split.
    pub fn of_one(lines: Vec<Lines>) -> Result<(Self, Split)> {
        Self::pack(vec![lines]).map(|(chunk, mut splits)| (chunk, splits.remove(0)))
    }

    fn of(lines: Vec<Lines>) -> Result<Self> {
        let mut sources = Vec::<Lines>::new();
        for next in lines {
            match sources.last_mut().map(|last| &mut last.extent) {
                Some(last) if last.path == next.extent.path && last.offset + last.len == next.extent.offset => {
                    last.len += next.extent.len;
                }
                _ => sources.push(next),
            }
        }
        let mut hasher = blake3::Hasher::new();
        for Lines { extent, file: name, .. } in &sources {
            let before = hasher.count();
            let read = File::open(&extent.path).and_then(|mut file| {
                file.seek(SeekFrom::Start(extent.offset))?;
                hasher.update_reader(file.take(extent.len)).map(drop)
            });
            read.with_context(|| format!("cannot read {name}"))?;
            ensure!(hasher.count() - before == extent.len, "{name} shrank while it was read; run the job again");
        }
        Ok(Self { hash: hasher.finalize().into(), sources })
    }
}
