//! Reads on a thread of its own, so that decompressing overlaps mapping.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};

const PIECE: u64 = 256 << 10;

pub(super) struct Ahead {
    /// An empty piece is the end, so a thread that dies cannot pass for it.
    pieces: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Ahead {
    pub fn new(mut source: impl Read + Send + 'static) -> Self {
        let (sender, pieces) = sync_channel(2);
        std::thread::spawn(move || {
            loop {
                let mut piece = Vec::with_capacity(PIECE as usize);
                let failure = source.by_ref().take(PIECE).read_to_end(&mut piece).err();
                let before = (failure.is_none() || !piece.is_empty()).then_some(Ok(piece));
                if before.into_iter().chain(failure.map(Err)).try_for_each(|item| sender.send(item)).is_err() {
                    return;
                }
            }
        });
        Self { pieces, current: Cursor::default() }
    }
}

impl Read for Ahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.pieces.recv().map_err(io::Error::other)??);
        }
        self.current.read(buffer)
    }
}
