//! Turns stored bytes into a file's text: decompressed, in UTF-8, and past its BOM and header.
//!
//! The planner works out a file's [`Form`] once. Runners only follow it.

mod ahead;
mod cursor;
mod rows;
mod transcode;

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Take};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use memchr::memchr_iter;
use serde::{Deserialize, Serialize};

pub use cursor::Cursor;
pub use rows::Rows;

use crate::limits;
use crate::protocol::Lines;

/// KiB that an xz file may ask for, which is above what any of its presets does.
const XZ_MEMORY: u32 = 128 << 10;
/// Compressed bytes from which one file is likely to keep a core busy while others are idle.
const LARGE: u64 = 16 << 20;

/// How to read some bytes. The default is plain UTF-8 lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    pub compression: Option<Compression>,
    /// The WHATWG name of an encoding other than UTF-8.
    pub encoding: Option<String>,
    /// Bytes of the decoded text to pass over.
    pub skip: u64,
    pub csv: Option<Csv>,
    /// It is a whole file of any bytes, and not lines.
    pub binary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Csv {
    pub delimiter: u8,
    pub columns: Vec<String>,
}

impl Form {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

impl Compression {
    /// Goes by a file's first ten bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            // The second is a skippable frame, which pzstd starts with.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, rest @ ..] if rest == b"1AY&SY" || rest == b"\x17rE8P\x90" => Some(Self::Bzip2),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }
}

/// A range of a file, whose early end is an error.
struct Exactly(Take<File>);

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() && self.0.limit() > 0 => {
                Err(io::Error::new(ErrorKind::UnexpectedEof, "it shrank while it was read"))
            }
            len => Ok(len),
        }
    }
}

pub fn unreadable(lines: &Lines) -> String {
    let cause = if lines.form.compression.is_some() { "decompress" } else { "read" };
    format!("cannot {cause} {}", lines.file)
}

/// The text of `lines`. Bytes that are invalid in its encoding stay invalid in UTF-8.
pub fn open(lines: &Lines) -> Result<Box<dyn Read + Send>> {
    let Lines { extent, form, .. } = lines;
    let open = || {
        let mut file = File::open(&extent.path)?;
        file.seek(SeekFrom::Start(extent.offset))?;
        let stored = Exactly(file.take(extent.len));
        let mut text: Box<dyn Read + Send> = match form.compression {
            None => Box::new(stored),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(stored)?),
            Some(Compression::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(stored)),
            Some(Compression::Xz) => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(BufReader::new(stored), true, XZ_MEMORY))
            }
        };
        if form.compression.is_some() && extent.len >= LARGE {
            text = Box::new(ahead::Ahead::new(text));
        }
        if let Some(name) = &form.encoding {
            let encoding = Encoding::for_label(name.as_bytes()).context("its encoding is unknown")?;
            text = Box::new(transcode::Transcoder::new(text, encoding));
        }
        io::copy(&mut text.by_ref().take(form.skip), &mut io::sink())?;
        anyhow::Ok(text)
    };
    open().with_context(|| unreadable(lines))
}

/// All the text of `lines`, with its line ends as they are.
pub fn whole(lines: &Lines) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(lines)?.take(limits::FILE as u64 + 1).read_to_end(&mut bytes).with_context(|| unreadable(lines))?;
    ensure!(bytes.len() <= limits::FILE, "{} is over {} MiB, too large to read whole", lines.file, limits::FILE >> 20);
    Ok(bytes)
}

/// `bytes` as text, or an error that names the first line that is not.
pub fn text<'a>(bytes: &'a [u8], file: &str, first_line: u64) -> Result<&'a str> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let line = first_line + line_ends(&bytes[..error.valid_up_to()], false);
        anyhow::anyhow!("{file}:{line}: the line is not valid text; if it is not UTF-8, give --encoding, such as gbk or windows-1252")
    })
}

/// How many lines end in `bytes`. A CRLF counts at its CR, which may have come just before them.
fn line_ends(bytes: &[u8], after_cr: bool) -> u64 {
    let lone_crs = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n')).count();
    (memchr_iter(b'\n', bytes).count() + lone_crs - usize::from(after_cr && bytes.starts_with(b"\n"))) as u64
}
