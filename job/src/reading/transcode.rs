//! Text in another encoding, as UTF-8.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding};

const BUFFER: usize = 32 << 10;

/// Stands for a malformed sequence. It is never valid UTF-8, so the line becomes a bad record, where the
/// usual replacement character would pass for text.
const MALFORMED: u8 = 0xFF;

pub(super) struct Transcoder<R> {
    source: BufReader<R>,
    /// `None` once the source has ended.
    decoder: Option<Decoder>,
    decoded: Vec<u8>,
    unread: Range<usize>,
}

impl<R: Read> Transcoder<R> {
    pub fn new(source: R, encoding: &'static Encoding) -> Self {
        let (source, decoder) = (BufReader::with_capacity(BUFFER, source), encoding.new_decoder_without_bom_handling());
        Self { source, decoder: Some(decoder), decoded: vec![0; BUFFER + 1], unread: 0..0 }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.source.fill_buf()?;
            let (result, read, mut written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut self.decoded[..BUFFER], bytes.is_empty());
            match result {
                DecoderResult::InputEmpty if bytes.is_empty() => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => (self.decoded[written], written) = (MALFORMED, written + 1),
            }
            self.source.consume(read);
            self.unread = 0..written;
        }
        let len = (&self.decoded[self.unread.clone()]).read(buffer)?;
        self.unread.start += len;
        Ok(len)
    }
}
