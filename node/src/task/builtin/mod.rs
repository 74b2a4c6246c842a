//! The built-in jobs. They are written on the public [`Job`] trait, and get no path that users' jobs lack.

mod grep;
mod index;
mod words;

use mr_job::engine::Engine;
use mr_job::protocol::{Order, Params, Product, Setting};
use mr_job::{Block, Combine, Emit, Job, Result, Task};

pub struct BuiltIn {
    pub name: &'static str,
    pub map_only: bool,
    /// Whether its keys are always in order across the parts.
    pub sorted: bool,
    pub run: fn(&mut Engine, Order) -> Result<Product>,
    make: fn(&Task) -> Result<()>,
}

pub const ALL: [BuiltIn; 4] = [
    BuiltIn::of::<WordCount>("wordcount"),
    BuiltIn::of::<index::Index>("index"),
    BuiltIn::of::<grep::Grep>("grep"),
    BuiltIn { sorted: true, ..BuiltIn::of::<Sort>("sort") },
];

impl BuiltIn {
    const fn of<J: Job>(name: &'static str) -> Self {
        Self {
            name,
            map_only: J::MAP_ONLY,
            sorted: false,
            run: Engine::run_job::<J>,
            make: |task| J::new(task).map(drop),
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|job| job.name == name)
    }

    /// Fails if the job would refuse these parameters.
    pub fn check(&self, params: &Params) -> Result<()> {
        (self.make)(&Task::new(Setting { params: params.clone(), ..Setting::default() }))
    }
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
