//! A record's bytes, in memory and on disk: the key's length, the value's length, the key, the value.
//!
//! A length under 255 is one byte. A longer one is the byte 255, then four little-endian bytes.

use std::ops::Range;

/// The most bytes that a record's two lengths take.
pub(super) const MAX_HEADER: usize = 10;

const LONG: u8 = u8::MAX;

/// Where a record's parts lie, from its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    key: usize,
    value: usize,
    pub end: usize,
}

impl Layout {
    /// Reads the header at the start of `bytes`; `None` if it is cut short.
    #[inline(always)]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut at = 0;
        let mut length = || {
            let first = *bytes.get(at)?;
            at += 1;
            if first != LONG {
                return Some(usize::from(first));
            }
            at += 4;
            Some(u32::from_le_bytes(*bytes.get(at - 4..)?.first_chunk()?) as usize)
        };
        let (key_len, value_len) = (length()?, length()?);
        Some(Self { key: at, value: at + key_len, end: at + key_len + value_len })
    }

    /// The same record, if it starts at `start`.
    #[inline(always)]
    pub fn at(self, start: usize) -> Self {
        Self { key: start + self.key, value: start + self.value, end: start + self.end }
    }

    #[inline(always)]
    pub fn key(self) -> Range<usize> {
        self.key..self.value
    }

    #[inline(always)]
    pub fn value(self) -> Range<usize> {
        self.value..self.end
    }
}

/// Writes a header at the start of `out`, and returns its length.
#[inline(always)]
pub(super) fn write_header(key_len: usize, value_len: usize, out: &mut [u8]) -> usize {
    let mut at = 0;
    for len in [key_len, value_len] {
        if len < usize::from(LONG) {
            out[at] = len as u8;
            at += 1;
        } else {
            out[at] = LONG;
            out[at + 1..at + 5].copy_from_slice(&(len as u32).to_le_bytes());
            at += 5;
        }
    }
    at
}

#[inline]
pub(super) fn append(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let mut header = [0; MAX_HEADER];
    let len = write_header(key.len(), value.len(), &mut header);
    [&header[..len], key, value].iter().for_each(|bytes| out.extend_from_slice(bytes));
}

/// `MASKS[n]` keeps the first `n` of 16 little-endian bytes.
const MASKS: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut n = 0;
    while n < 16 {
        masks[n] = (1 << (8 * n)) - 1;
        n += 1;
    }
    masks
};

/// The first 16 bytes of `key` as a little-endian number, padded with zeros.
///
/// Where `key` lies inside `around`, this is one load and a mask. A copy of unforeseeable length
/// would cost a mispredicted branch for each key.
#[inline(always)]
pub(super) fn first_16(key: &[u8], around: &[u8]) -> u128 {
    let len = key.len().min(16);
    let start = key.as_ptr().addr().wrapping_sub(around.as_ptr().addr());
    if let Some(bytes) = around.get(start..).and_then(<[u8]>::first_chunk) {
        return u128::from_le_bytes(*bytes) & MASKS[len];
    }
    // Loads from both ends, which overlap. Copying to the stack would stall the load that follows.
    let key = &key[..len];
    if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        u128::from(u64::from_le_bytes(first)) | u128::from(u64::from_le_bytes(last)) << (8 * (len - 8))
    } else if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        u128::from(u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (len - 4)))
    } else {
        let byte = |at: usize| key.get(at).map_or(0, |&byte| u32::from(byte) << (8 * at));
        u128::from(byte(0) | byte(len / 2) | byte(len.saturating_sub(1)))
    }
}

/// A number that sorts as the first `width` bytes of `key` do, for a `width` under 16: those bytes,
/// then the key's length capped at `width + 1`. Equal prefixes mean equal keys unless [`is_cut`].
#[inline(always)]
pub(super) fn prefix(key: &[u8], around: &[u8], width: usize) -> u128 {
    let bytes = first_16(key, around).swap_bytes() >> (8 * (16 - width));
    bytes << 8 | key.len().min(width + 1) as u128
}

/// Whether a [`prefix`] leaves out some of its key.
#[inline(always)]
pub(super) fn is_cut(prefix: u128, width: usize) -> bool {
    usize::from(prefix as u8) > width
}
