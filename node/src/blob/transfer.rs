//! Moves bytes between files and streams, and checks those that arrive.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use mr_job::protocol::Hash;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::block_in_place;

use crate::disk::blocking;

/// Bytes moved at a time. BLAKE3 is fastest on whole powers of two.
const STEP: u64 = 512 << 10;

/// What stopped a transfer.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error(transparent)]
    File(io::Error),
    #[error(transparent)]
    Stream(#[from] io::Error),
    #[error("the bytes do not match their hash")]
    Mismatch,
}

/// The lengths of the steps that make up `len` bytes, with their offsets.
fn steps(len: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..len).step_by(STEP as usize).map(move |at| (at, STEP.min(len - at) as usize))
}

/// Writes a range of `file` to `stream`, without flushing it.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), file: &File, offset: u64, len: u64) -> Result<(), Broken> {
    let mut buffer = vec![0; len.min(STEP) as usize];
    for (at, step) in steps(len) {
        block_in_place(|| file.read_exact_at(&mut buffer[..step], offset + at)).map_err(Broken::File)?;
        stream.write_all(&buffer[..step]).await?;
    }
    Ok(())
}

/// Writes the next `len` bytes of `stream` to `file` at `offset`, and checks them.
pub async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    file: &File,
    offset: u64,
    len: u64,
    expected: Hash,
) -> Result<(), Broken> {
    let mut hasher = blake3::Hasher::new();
    // Each step is written while the next arrives. No write is still going on when this returns.
    let (mut full, mut spare, mut end) =
        (read(stream, &mut hasher, Vec::new(), len.min(STEP) as usize).await?, Vec::new(), 0);
    for (at, step) in steps(len).skip(1) {
        let copy = file.try_clone().map_err(Broken::File)?;
        let write = blocking(move || copy.write_all_at(&full, offset + end).map(|()| full));
        let (written, next) = tokio::join!(write, read(stream, &mut hasher, spare, step));
        (spare, full, end) = (written.map_err(Broken::File)?, next?, at);
    }
    block_in_place(|| file.write_all_at(&full, offset + end)).map_err(Broken::File)?;
    check(&hasher, expected)
}

/// Writes all of `from` to `file`, and checks it. It waits on the disk.
pub fn copy(from: &File, mut file: &File, expected: Hash) -> Result<(), Broken> {
    let len = from.metadata().map_err(Broken::File)?.len();
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; len.min(STEP) as usize]);
    for (at, step) in steps(len) {
        let bytes = &mut buffer[..step];
        from.read_exact_at(bytes, at).and_then(|()| file.write_all(bytes)).map_err(Broken::File)?;
        hasher.update(bytes);
    }
    check(&hasher, expected)
}

fn check(hasher: &blake3::Hasher, expected: Hash) -> Result<(), Broken> {
    if Hash::from(hasher.finalize()) == expected { Ok(()) } else { Err(Broken::Mismatch) }
}

async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    hasher: &mut blake3::Hasher,
    mut buffer: Vec<u8>,
    len: usize,
) -> io::Result<Vec<u8>> {
    buffer.resize(len, 0);
    stream.read_exact(&mut buffer).await?;
    hasher.update(&buffer);
    Ok(buffer)
}
