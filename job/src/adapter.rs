//! Adapts a typed [`Job`] to the engine's untyped [`Logic`].

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::marker::PhantomData;

use anyhow::{Context, Result};

use crate::engine::{Engine, Fault, Groups, Input, Logic, Shape, Target, Unit, Writer};
use crate::protocol::{Order, Product};
use crate::task::guarded;
use crate::{Datum, Emit, Job, Line, Output, Task, Values};

impl Engine {
    /// Runs one attempt of a Rust job.
    pub fn run_job<J: Job>(&mut self, order: Order) -> Result<Product> {
        let task = Task::new(order.setting.clone());
        self.run(&order, &task, &guarded(|| Typed::<J>::new(&task))?)
    }
}

struct Typed<J>(J);

impl<J: Job> Typed<J> {
    fn new(task: &Task) -> Result<Self> {
        const {
            assert!(!J::COMBINE.folds() || J::Value::NUMBER.is_some(), "Sum, Min and Max need a number as Value");
        }
        J::new(task).map(Self)
    }

    /// Calls `hook` on each group, and names the key when it fails.
    #[inline]
    fn each_group(
        name: &str,
        groups: &mut Groups,
        mut hook: impl FnMut(&[u8], &J::Key, Values<J::Value>) -> Result<()>,
    ) -> Result<()> {
        let fault = Fault::default();
        while let Some((bytes, group)) = groups.next_group()? {
            let key = J::Key::decode(bytes)?;
            let outcome = guarded(|| hook(bytes, &key, Values { group, fault: &fault, value: PhantomData }));
            fault.check().and(outcome).with_context(|| {
                let mut text = Vec::new();
                key.print(true, &mut text);
                format!("{name} of the key {:.200}", String::from_utf8_lossy(&text))
            })?;
        }
        Ok(())
    }
}

impl<J: Job> Logic for Typed<J> {
    fn shape(&self) -> Shape {
        Shape {
            map_only: J::MAP_ONLY,
            whole_files: J::WHOLE_FILES,
            combine: J::COMBINE,
            number: J::Value::NUMBER,
            compares: J::COMPARE.is_some(),
        }
    }

    fn map(&self, input: &Input, target: &mut Target, task: &Task) -> Result<()> {
        let (job, scratch) = (&self.0, &mut Default::default());
        if J::WHOLE_FILES {
            let read = |file: &str, text: &str| job.read(file, text, task);
            return input.for_each_file(target, task, read, |file, number, text, target| {
                job.map(Line { file, number, text: &text }, &mut Emit { target, block: &[], scratch, job }, task)
            });
        }
        input.for_each(target, task, |unit, target| match unit {
            Unit::Block(block) => job.map_block(&block, &mut Emit { target, block: block.bytes, scratch, job }, task),
            Unit::File(name, bytes) => {
                job.map_file(name, bytes, &mut Emit { target, block: bytes, scratch, job }, task)
            }
            Unit::Row(row) => job.map_row(row, &mut Emit { target, block: &[], scratch, job }, task),
        })
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<Option<u32>> {
        Ok(self.0.partition(&*J::Key::decode(key)?, reducers))
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        let Some(compare) = J::COMPARE else { return Ok(Ordering::Equal) };
        Ok(compare(&*J::Key::decode(a)?, &*J::Key::decode(b)?))
    }

    fn combine(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        let mut scratch = Vec::new();
        Self::each_group("combine", groups, |bytes, key, values| {
            let combined = self.0.combine(key, values, task)?;
            let value: &J::Value = combined.borrow();
            out.record(bytes, value.encoded(&mut scratch));
            out.check()
        })
    }

    fn reduce(&self, groups: &mut Groups, out: &mut Writer, task: &Task) -> Result<()> {
        Self::each_group("reduce", groups, |_, key, values| {
            self.0.reduce(key, values, &mut Output(out), task)?;
            out.check()
        })
    }
}
