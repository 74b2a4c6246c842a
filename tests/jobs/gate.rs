//! A word count for tests, whose tasks block until they are released.
//!
//! With `-p gate=DIR`, an attempt writes its process id to `DIR/TASK.ATTEMPT`, then waits for the file
//! `DIR/open-TASK`, `DIR/open-PHASE` or `DIR/open-all`. Lines that start with `!` make it misbehave.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use mr_job::{Emit, Job, Line, Output, Result, Row, Task, Values, bail};

struct Gate {
    /// Sends the words that the tests' input has once to reducers of this attempt's choosing.
    scatter: Option<RandomState>,
}

impl Job for Gate {
    type Key = str;
    type Value = u64;

    fn new(task: &Task) -> Result<Self> {
        if let Ok(gate) = task.param("gate").map(Path::new) {
            std::fs::write(gate.join(format!("{}.{}", task.id(), task.attempt())), std::process::id().to_string())?;
            let keys = [task.id(), task.id().split('-').next().unwrap(), "all"];
            // Always slow enough that the scheduler gives a slot one task at a time.
            std::thread::sleep(Duration::from_millis(20));
            while !keys.iter().any(|key| gate.join(format!("open-{key}")).exists()) {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(Self { scatter: task.param("scatter").is_ok().then(RandomState::new) })
    }

    fn map(&self, line: Line, emit: &mut Emit<Self>, task: &Task) -> Result<()> {
        task.count("lines", 1);
        match line.text {
            "!panic" => panic!("a \x1B[31mbad line"),
            "!abort" => {
                println!("last words");
                std::process::abort()
            }
            // SAFETY: it is not safe, which is the point.
            "!segfault" => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
            "!flaky" if task.attempt() == 1 => bail!("the first try fails"),
            "!environment" => emit.each(std::env::vars().map(|(name, _)| name), 1),
            text => emit.each(text.split(' '), 1),
        }
        Ok(())
    }

    fn map_row(&self, row: Row, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.each(row.get("words")?.split(' '), 1);
        Ok(())
    }

    fn map_file(&self, file: &str, bytes: &[u8], emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.pair(file, bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>());
        Ok(())
    }

    fn partition(&self, word: &str, reducers: u32) -> Option<u32> {
        let is_unique = word.len() == 3 && word >= "c";
        Some(self.scatter.as_ref().filter(|_| is_unique)?.hash_one(word) as u32 % reducers)
    }

    fn reduce(&self, word: &str, counts: Values<u64>, out: &mut Output, _: &Task) -> Result<()> {
        out.pair(word, &counts.sum::<u64>());
        Ok(())
    }
}

fn main() {
    mr_job::run::<Gate>()
}
