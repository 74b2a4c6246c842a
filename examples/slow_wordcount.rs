//! A word count that takes a tenth of a second over each line, so that there is time to watch it.

use std::time::Duration;

use mr_job::{Combine, Emit, Job, Line, Result, Task};

struct SlowWordCount;

impl Job for SlowWordCount {
    type Key = str;
    type Value = u64;
    const COMBINE: Combine = Combine::Sum;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn map(&self, line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        std::thread::sleep(Duration::from_millis(100));
        emit.each(line.text.split_whitespace(), 1);
        Ok(())
    }
}

fn main() {
    mr_job::run::<SlowWordCount>()
}
