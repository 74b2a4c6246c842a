//! Gives back the room of segments that nobody will read again, so that a result takes their place on disk and in
//! the page cache.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::{Duration, Instant};

use mr_job::protocol::Extent;

use crate::disk;

/// Bytes that are freed at a time. The page cache holds files in pieces up to this size, and is slow to split one.
const STEP: u64 = 2 << 20;
/// How many more slow holes than quick ones it takes to stop making them. Some file systems flush a file first.
const PATIENCE: isize = 16;

#[derive(Default)]
pub struct Discards {
    files: Mutex<HashMap<PathBuf, Discarded>>,
    slow: AtomicIsize,
}

/// The start and end of each discarded range of a file. No two touch, and reduces end roughly in order, so they are few.
#[derive(Default)]
struct Discarded(BTreeMap<u64, u64>);

impl Discarded {
    fn has(&self, offset: u64) -> bool {
        self.0.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end)
    }

    /// Returns the whole steps that can now be freed, if there are any.
    fn add(&mut self, offset: u64, len: u64) -> Option<(u64, u64)> {
        if len == 0 || self.has(offset) {
            return None;
        }
        let before = self.0.range(..offset).next_back().filter(|(_, end)| **end == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        let end = self.0.remove(&(offset + len)).unwrap_or(offset + len);
        self.0.insert(start, end);
        let (down, up) = (|at: u64| at / STEP * STEP, |at: u64| at.next_multiple_of(STEP));
        Some((up(start).max(down(offset)), down(end).min(up(offset + len)))).filter(|(start, end)| start < end)
    }
}

impl Discards {
    pub fn add(&self, segments: &[Extent]) {
        for Extent { path, offset, len } in segments {
            let free = self.files.lock().unwrap().entry(path.clone()).or_default().add(*offset, *len);
            if let Some((start, end)) = free.filter(|_| self.slow.load(Ordering::Relaxed) < PATIENCE) {
                let (began, quick) = (Instant::now(), Duration::from_nanos((end - start) / 2));
                let is_quick = disk::punch_hole(path, start, end - start).is_ok() && began.elapsed() < quick;
                self.slow.fetch_add(if is_quick { -1 } else { 1 }, Ordering::Relaxed);
            }
        }
    }

    /// Whether the segment that starts at `offset` may be gone.
    pub(super) fn has(&self, path: &Path, offset: u64) -> bool {
        self.files.lock().unwrap().get(path).is_some_and(|file| file.has(offset))
    }

    /// For a file that a whole one has replaced.
    pub(super) fn forget(&self, path: &Path) {
        self.files.lock().unwrap().remove(path);
    }
}

#[test]
fn only_what_is_wholly_discarded_is_freed() {
    let mut file = Discarded::default();
    assert_eq!(file.add(STEP + 1, 2 * STEP), Some((2 * STEP, 3 * STEP)), "the first segment is still needed");
    assert!(!file.has(STEP) && file.has(STEP + 1) && !file.has(3 * STEP + 1));
    assert_eq!(file.add(STEP + 1, 2 * STEP), None, "two maps may have the same output");
    assert_eq!(file.add(0, 0), None);
    assert_eq!(file.add(4 * STEP - 1, 2), None);
    assert_eq!(file.add(0, STEP + 1), Some((0, 2 * STEP)));
    assert_eq!(file.add(3 * STEP + 1, STEP - 2), Some((3 * STEP, 4 * STEP)));
    assert_eq!(file.0, [(0, 4 * STEP + 1)].into());
}
