//! Moves bytes between files and streams, and checks those that arrive.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use mr_job::protocol::Hash;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::block_in_place;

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
    let (mut buffer, mut hasher) = (vec![0; len.min(STEP) as usize], blake3::Hasher::new());
    for (at, step) in steps(len) {
        let bytes = &mut buffer[..step];
        stream.read_exact(bytes).await?;
        block_in_place(|| {
            hasher.update(bytes);
            file.write_all_at(bytes, offset + at)
        })
        .map_err(Broken::File)?;
    }
    if Hash::from(hasher.finalize()) == expected { Ok(()) } else { Err(Broken::Mismatch) }
}
