//! Picks lines from all over the input, from which a sorted job's bounds are chosen.
//!
//! Bounds only balance the parts, so a sample may hold a broken record or end in the middle of a file.

use anyhow::Result;
use mr_job::protocol::{Extent, Lines};

use super::examine::stored;
use super::{can_be_cut, size};
use crate::limits;

/// Places sampled for each reducer. Many small ones stay even on input that is nearly in order.
const WINDOWS_PER_REDUCER: u64 = 32;
/// Bytes of lines at each place.
const WINDOW: u64 = 2 << 10;
/// Bytes taken from the starts of all the files that can only be read from there.
const HEADS: u64 = 8 << 20;

/// Evenly spaced runs of whole lines, whose line numbers are estimates. With `whole_files`, files' starts.
pub fn sample(files: &[Lines], reducers: u32, whole_files: bool) -> Result<Vec<Lines>> {
    let windows = (WINDOWS_PER_REDUCER * u64::from(reducers)).min(limits::FILES_PER_SPLIT as u64);
    let stride = size(files).div_ceil(windows).max(1);
    let (mut sample, mut next) = (Vec::new(), 0);
    for file @ Lines { extent, .. } in files {
        let starts: Vec<_> = (next..extent.len).step_by(stride as usize).collect();
        next = next + starts.len() as u64 * stride - extent.len;
        if can_be_cut(file) && !whole_files {
            for start in starts {
                sample.extend(window(file, start, stride.min(WINDOW))?);
            }
        } else if !starts.is_empty() {
            let len = extent.len.min(HEADS / windows * starts.len() as u64);
            sample.push(Lines { extent: Extent { len, ..extent.clone() }, ..file.clone() });
        }
    }
    Ok(sample)
}

/// The lines that start in about `len` bytes from `start`, unless the line there is very long.
fn window(file: &Lines, start: u64, len: u64) -> Result<Option<Lines>> {
    let within = |start, len| Extent { offset: file.extent.offset + start, len, path: file.extent.path.clone() };
    let reach = (file.extent.len - start).min(64 * WINDOW);
    let mut cursor =
        stored(&Lines { extent: within(start, reach), first_line: 0, ..file.clone() }, 2 * WINDOW as usize)?;
    if start > 0 {
        cursor.skip_lines(1)?;
    }
    let from = cursor.offset;
    cursor.skip_bytes(len - 1)?;
    let is_whole = cursor.skip_lines(1)? || start + reach == file.extent.len;
    let first_line = file.first_line + start * cursor.line / cursor.offset;
    let extent = within(start + from, cursor.offset - from);
    Ok((is_whole && extent.len > 0).then(|| Lines { extent, first_line, ..file.clone() }))
}
