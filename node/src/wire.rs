//! Messages on a byte stream: a length in four big-endian bytes, then CBOR.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::limits;

/// The version of everything that nodes and clients send each other. It is checked when they connect.
pub const VERSION: u32 = 1;

/// A two-way byte stream: a Unix socket, a libp2p stream or a pipe within the process.
pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("messages always serialize")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    cbor4ii::serde::from_slice(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&mr_job::protocol::frame(message)).await?;
    stream.flush().await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    receive_within(stream, limits::MESSAGE).await
}

/// Receives a message of at most `limit` bytes. Memory is taken as bytes arrive, not as promised.
pub async fn receive_within<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    let len = stream.read_u32().await? as usize;
    if len > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a message of {len} bytes is too long")));
    }
    let mut message = Vec::with_capacity(len.min(64 << 10));
    if stream.take(len as u64).read_to_end(&mut message).await? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    decode(&message)
}

/// Sends a request and receives its reply.
pub async fn call<T: DeserializeOwned>(stream: &mut Stream, request: &impl Serialize) -> io::Result<T> {
    send(stream, request).await?;
    receive(stream).await
}
