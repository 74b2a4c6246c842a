//! Picks lines from all over the input, from which a sorted job's bounds are chosen.

use anyhow::Result;
use mr_job::protocol::{Extent, Lines};

use super::scanner::Scanner;
use crate::limits;

/// Places sampled for each reducer. Many small ones stay even on input that is nearly in order.
const WINDOWS_PER_REDUCER: u64 = 32;
/// Bytes of lines at each place.
const WINDOW: u64 = 2 << 10;

/// Evenly spaced runs of whole lines. Their line numbers are estimates.
pub fn sample(files: &[Lines], reducers: u32) -> Result<Vec<Lines>> {
    let total = super::size(files);
    let windows = (WINDOWS_PER_REDUCER * u64::from(reducers)).min(limits::FILES_PER_SPLIT as u64);
    let stride = total.div_ceil(windows).max(1);
    let (mut sample, mut next) = (Vec::new(), 0);
    for file in files {
        while next < file.extent.len {
            sample.extend(window(file, next, stride.min(WINDOW))?);
            next += stride;
        }
        next -= file.extent.len;
    }
    Ok(sample)
}

/// The lines that start in about `len` bytes from `start`, unless the line there is very long.
fn window(file: &Lines, start: u64, len: u64) -> Result<Option<Lines>> {
    let reach = (file.extent.len - start).min(64 * WINDOW);
    let extent = Extent { offset: file.extent.offset + start, len: reach, ..file.extent.clone() };
    let mut scanner = Scanner::open(Lines { extent, ..file.clone() }, 2 * WINDOW as usize)?;
    if start > 0 {
        scanner.skip_line()?;
        scanner.cut();
    }
    scanner.skip_bytes(len - 1)?;
    scanner.skip_line()?;
    let is_whole = !scanner.at_end() || start + reach == file.extent.len;
    let (count, lines) = (scanner.lines, scanner.cut());
    let first_line = 1 + start * count / lines.extent.len.max(1);
    Ok((is_whole && lines.extent.len > 0).then_some(Lines { first_line, ..lines }))
}
