//! Cuts bytes at a separator that comes every few dozen bytes, where a call of `memchr` for each would cost most of the time.

use std::ops::Range;

use wide::u8x16;

const WINDOW: usize = 64;

/// A bit for each byte that is `separator`.
#[inline(always)]
fn matches(window: &[u8; WINDOW], separator: u8) -> u64 {
    let bits = |bytes: &[u8; 16]| u64::from(u8x16::from_array(*bytes).simd_eq(u8x16::splat(separator)).to_bitmask());
    window.as_chunks().0.iter().rev().fold(0, |mask, bytes| mask << 16 | bits(bytes))
}

/// As `matches`, for up to a window of `bytes` from `base`, which is within them.
#[inline(always)]
fn matches_from(bytes: &[u8], base: usize, separator: u8) -> u64 {
    match (bytes[base..].first_chunk(), bytes.last_chunk()) {
        (Some(window), _) => matches(window, separator),
        (None, Some(last)) => matches(last, separator) >> (base + WINDOW - bytes.len()),
        (None, None) => {
            let mut window = [!separator; WINDOW];
            window[..bytes.len()].copy_from_slice(bytes);
            matches(&window, separator)
        }
    }
}

/// The range before each `separator` and, with `rest`, the one after the last.
#[inline(always)]
pub(crate) fn pieces(bytes: &[u8], separator: u8, mut rest: bool) -> impl Iterator<Item = Range<usize>> + use<'_> {
    let (mut start, mut next, mut mask) = (0, 0, 0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while mask == 0 {
                if next >= bytes.len() {
                    return std::mem::take(&mut rest).then_some(start..bytes.len());
                }
                (mask, next) = (matches_from(bytes, next, separator), next + WINDOW);
            }
            let end = next - WINDOW + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            Some(std::mem::replace(&mut start, end + 1)..end)
        },
    )
}

#[test]
fn pieces_are_those_of_split_at_every_length() {
    for (len, step, separator) in
        (0..200).flat_map(|len| [(len, 1, b','), (len, 7, 0), (len, 63, b','), (len, 64, 0xFF)])
    {
        let bytes: Vec<_> = (1..=len).map(|at| if at % step == 0 { separator } else { b'x' }).collect();
        let split = Vec::from_iter(bytes.split(|&byte| byte == separator));
        assert!(pieces(&bytes, separator, true).map(|piece| &bytes[piece]).eq(split.iter().copied()));
        assert_eq!(pieces(&bytes, separator, false).count(), split.len() - 1);
    }
}
