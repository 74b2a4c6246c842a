//! Gives back the room of segments that nobody will read again, so that a result takes their place on disk and in
//! the page cache.

use std::collections::HashMap;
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

/// Reduces end roughly in order, so a file is freed from its front.
#[derive(Default)]
struct Discarded {
    /// All before this is discarded.
    front: u64,
    /// The start and end of each discarded segment that lies beyond a gap.
    later: HashMap<u64, u64>,
}

impl Discarded {
    /// Returns the range that can now be freed.
    fn add(&mut self, offset: u64, len: u64) -> (u64, u64) {
        let freed = self.front / STEP * STEP;
        self.later.extend((len > 0 && offset >= self.front).then_some((offset, offset + len)));
        while let Some(end) = self.later.remove(&self.front) {
            self.front = end;
        }
        (freed, self.front / STEP * STEP)
    }
}

impl Discards {
    pub fn add(&self, segments: &[Extent]) {
        for Extent { path, offset, len } in segments {
            let (start, end) = self.files.lock().unwrap().entry(path.clone()).or_default().add(*offset, *len);
            if start < end && self.slow.load(Ordering::Relaxed) < PATIENCE {
                let (began, quick) = (Instant::now(), Duration::from_nanos((end - start) / 2));
                let is_quick = disk::punch_hole(path, start, end - start).is_ok() && began.elapsed() < quick;
                self.slow.fetch_add(if is_quick { -1 } else { 1 }, Ordering::Relaxed);
            }
        }
    }

    /// Whether the segment that starts at `offset` may be gone.
    pub(super) fn has(&self, path: &Path, offset: u64) -> bool {
        self.files.lock().unwrap().get(path).is_some_and(|file| offset < file.front || file.later.contains_key(&offset))
    }

    /// For a file that a whole one has replaced.
    pub(super) fn forget(&self, path: &Path) {
        self.files.lock().unwrap().remove(path);
    }
}

#[test]
fn only_what_is_wholly_discarded_is_freed() {
    let mut file = Discarded::default();
    assert_eq!(file.add(STEP + 1, STEP), (0, 0), "the first segment is still needed");
    assert_eq!(file.add(STEP + 1, 0), (0, 0));
    assert_eq!(file.add(0, STEP + 1), (0, 2 * STEP));
    assert_eq!(file.add(0, STEP + 1), (2 * STEP, 2 * STEP), "two maps may have the same output");
    assert_eq!(file.add(2 * STEP + 1, STEP - 2), (2 * STEP, 2 * STEP));
    assert_eq!(file.add(3 * STEP - 1, 1), (2 * STEP, 3 * STEP));
}
