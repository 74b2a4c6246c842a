//! Moves bytes between files and streams, and checks those that arrive.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use mr_job::protocol::Hash;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::block_in_place;

/// Bytes moved at a time. BLAKE3 is fastest on whole powers of two.
const STEP: u64 = 512 << 10;

/// The lengths of the steps that make up `len` bytes, with their offsets.
fn steps(len: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..len).step_by(STEP as usize).map(move |at| (at, STEP.min(len - at) as usize))
}

/// Writes a range of `file` to `stream`, without flushing it.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), file: &File, offset: u64, len: u64) -> io::Result<()> {
    let mut buffer = vec![0; len.min(STEP) as usize];
    for (at, step) in steps(len) {
        block_in_place(|| file.read_exact_at(&mut buffer[..step], offset + at))?;
        stream.write_all(&buffer[..step]).await?;
    }
    Ok(())
}

/// Writes the next `len` bytes of `stream` to `file` at `offset`. Bytes that do not have the `expected`
/// hash are `InvalidData`, and then the stream is still good.
pub async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    file: &File,
    offset: u64,
    len: u64,
    expected: Hash,
) -> io::Result<()> {
    let (mut buffer, mut hasher) = (vec![0; len.min(STEP) as usize], blake3::Hasher::new());
    for (at, step) in steps(len) {
        let bytes = &mut buffer[..step];
        stream.read_exact(bytes).await?;
        block_in_place(|| {
            hasher.update(bytes);
            file.write_all_at(bytes, offset + at)
        })?;
    }
    if Hash::from(hasher.finalize()) != expected {
        return Err(io::Error::new(ErrorKind::InvalidData, "the bytes do not match their hash"));
    }
    Ok(())
}
