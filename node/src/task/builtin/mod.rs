//! The built-in jobs. They are written on the public [`Job`] trait, and get no path that users' jobs lack.

mod grep;
mod index;
mod words;

use mr_job::engine::Logic;
use mr_job::protocol::{Identity, Params};
use mr_job::{Block, Combine, Context, Emit, Job, Result, Task};

pub struct BuiltIn {
    pub name: &'static str,
    pub map_only: bool,
    /// Whether its keys are always in order across the parts.
    pub sorted: bool,
    make: fn(&Task) -> Result<Box<dyn Logic>>,
}

pub const ALL: [BuiltIn; 4] = [
    BuiltIn::of::<WordCount>("wordcount"),
    BuiltIn::of::<index::Index>("index"),
    BuiltIn::of::<grep::Grep>("grep"),
    BuiltIn { sorted: true, ..BuiltIn::of::<Sort>("sort") },
];

impl BuiltIn {
    const fn of<J: Job>(name: &'static str) -> Self {
        Self { name, map_only: J::MAP_ONLY, sorted: false, make: mr_job::logic::<J> }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|job| job.name == name)
    }

    /// Fails if the job would refuse these parameters.
    pub fn check(&self, params: &Params) -> Result<()> {
        (self.make)(&Task::new(Identity { params: params.clone(), ..Identity::default() })).map(drop)
    }
}

/// Turns this process into a runner of the built-in jobs.
pub fn serve() -> ! {
    mr_job::runner::serve(|identity, task| {
        let job =
            BuiltIn::named(&identity.job).with_context(|| format!("no built-in job is named {}", identity.job))?;
        (job.make)(task)
    })
}

struct WordCount;

impl Job for WordCount {
    type Key = str;
    type Value = u64;
    const COMBINE: Combine = Combine::Sum;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn map_block(&self, block: &Block, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        words::for_each_word(block.text()?, emit.with(&1));
        Ok(())
    }
}

struct Sort;

impl Job for Sort {
    type Key = [u8];
    type Value = ();

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn map_block(&self, block: &Block, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.each(block.lines(), ());
        Ok(())
    }
}
