//! `index`: each word, and the files that hold it.

use std::cell::RefCell;
use std::ops::Range;

use mr_job::{Block, Combine, Emit, Job, Output, Result, Task, Values};

use super::words::for_each_word;

#[derive(Default)]
pub(super) struct Index(RefCell<Buffers>);

/// Kept between words, so that a reduce allocates nothing.
#[derive(Default)]
struct Buffers {
    names: String,
    files: Vec<Range<usize>>,
    line: String,
}

impl Job for Index {
    type Key = str;
    type Value = str;
    const COMBINE: Combine = Combine::Dedup;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self::default())
    }

    fn map_block(&self, block: &Block, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        for_each_word(block.text()?, emit.with(block.file));
        Ok(())
    }

    fn reduce(&self, word: &str, mut values: Values<str>, out: &mut Output, _: &Task) -> Result<()> {
        let Buffers { names, files, line } = &mut *self.0.borrow_mut();
        names.clear();
        line.clear();
        while let Some(name) = values.next_ref() {
            files.push(names.len()..names.len() + name.len());
            names.push_str(&name);
        }
        files.sort_unstable_by_key(|file| &names[file.clone()]);
        files.dedup_by_key(|file| &names[file.clone()]);
        std::fmt::write(line, format_args!("{} ", files.len()))?;
        files.drain(..).for_each(|file| line.extend([&names[file], ","]));
        line.pop();
        out.pair(word, line);
        Ok(())
    }
}
