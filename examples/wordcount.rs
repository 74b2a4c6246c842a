//! Counts the words between spaces.

use mr_job::{Combine, Emit, Job, Line, Result, Task};

struct WordCount;

impl Job for WordCount {
    type Key = str;
    type Value = u64;
    const COMBINE: Combine = Combine::Sum;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn map(&self, line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.each(line.text.split_whitespace(), 1);
        Ok(())
    }
}

fn main() {
    mr_job::run::<WordCount>()
}
