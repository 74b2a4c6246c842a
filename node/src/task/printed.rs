//! The end of what an attempt printed.

use std::borrow::Cow;
use std::convert::Infallible;
use std::io::ErrorKind;

use tokio::net::unix::pipe;

use crate::limits;

#[derive(Default)]
pub(super) struct Printed {
    bytes: Vec<u8>,
    dropped: usize,
}

impl Printed {
    /// Takes what the pipe holds now, and returns whether it is still open.
    pub fn take_from(&mut self, pipe: &pipe::Receiver) -> bool {
        let mut buffer = [0; 16 << 10];
        // More than a pipe holds, yet an end to it if a stray process keeps writing.
        for _ in 0..64 {
            match rustix::io::read(pipe, &mut buffer) {
                Ok(0) => return false,
                Ok(len) => self.bytes.extend_from_slice(&buffer[..len]),
                Err(_) => break,
            }
        }
        self.dropped += self.bytes.drain(..self.bytes.len().saturating_sub(limits::LOG)).len();
        true
    }

    pub async fn follow(&mut self, pipe: &pipe::Receiver) -> Infallible {
        let mut is_open = true;
        while is_open && pipe.readable().await.is_ok() {
            let _ = pipe.try_io(|| {
                is_open = self.take_from(pipe);
                Err::<(), _>(ErrorKind::WouldBlock.into())
            });
        }
        std::future::pending().await
    }

    pub fn tail(&self, len: usize) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[self.bytes.len().saturating_sub(len)..])
    }

    pub fn into_text(self) -> String {
        match self.dropped + self.bytes.len().saturating_sub(limits::LOG) {
            0 => self.tail(limits::LOG).into_owned(),
            dropped => format!("[{dropped} earlier bytes are not kept]\n{}", self.tail(limits::LOG)),
        }
    }
}
