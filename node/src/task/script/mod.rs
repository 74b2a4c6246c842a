//! JavaScript jobs, on QuickJS. Grouping, combining and sorting stay in the engine.
//!
//! Each task gets a fresh interpreter, which has no way to files, the network or other processes.

mod convert;
mod data;
mod host;
mod logic;
mod native;
mod tagged;
#[cfg(test)]
mod tests;
mod volunteer;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mr_job::engine::{Engine, Logic, Shape};
use mr_job::protocol::{Lines, Order, Product, Setting, Work};
use mr_job::{Task, reading};
use rquickjs::{Coerced, Context, Runtime};

use logic::Script;
use volunteer::Volunteer;

/// What turns a module into hooks, here and in a tab.
pub const HARNESS_SOURCE: &str = include_str!("harness.js");

/// Bytes of stack for JavaScript. The thread that runs it must have more.
const STACK: usize = 1 << 20;
/// What a module's top level may take when it is checked.
const CHECK_MEMORY: usize = 1 << 30;
const CHECK_TIME: Duration = Duration::from_secs(10);

fn runtime(memory: usize) -> Result<Runtime> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(memory);
    runtime.set_max_stack_size(STACK);
    Ok(runtime)
}

fn with_script<T>(
    runtime: &Runtime,
    source: &Lines,
    task: Option<Rc<Task>>,
    work: impl FnOnce(&Script) -> Result<T>,
) -> Result<T> {
    let bytes = reading::whole(source)?;
    let text = reading::text(&bytes, &source.file, 1)?;
    // What an async helper throws is only a rejected promise, and its record would be lost without a word.
    let rejection = Rc::new(Cell::new(None));
    let rejected = rejection.clone();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, _, reason, _| {
        rejected.set(Some(reason.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default()));
    })));
    let outcome = Context::full(runtime)?.with(|ctx| work(&Script::load(ctx, &source.file, text, task)?))?;
    if let Some(reason) = rejection.take() {
        bail!("{reason}, in an async function; a job's code must not be async");
    }
    ensure!(!runtime.is_job_pending(), "the job left work to a promise, which never runs; its hooks must not be async");
    Ok(outcome)
}

/// Loads a job as a task would, so that a syntax error or a missing hook is found before it is submitted.
pub fn check(source: &Lines) -> Result<Shape> {
    let (runtime, start) = (runtime(CHECK_MEMORY)?, Instant::now());
    runtime.set_interrupt_handler(Some(Box::new(move || start.elapsed() > CHECK_TIME)));
    let shape = with_script(&runtime, source, None, |script| Ok(script.shape()));
    let (name, seconds) = (&source.file, CHECK_TIME.as_secs());
    ensure!(
        shape.is_ok() || start.elapsed() < CHECK_TIME,
        "{name} takes over {seconds} s to load; do that work in `map`"
    );
    shape
}

/// Runs one attempt. The interpreter and the engine get half of its memory each.
pub fn run(engine: &mut Engine, order: Order, source: &Lines) -> Result<Product> {
    let order = Order { memory: order.memory / 2, ..order };
    let task = Rc::new(Task::new(Setting::clone(&order.setting)));
    with_script(&runtime(order.memory)?, source, Some(task.clone()), |script| match order.work {
        Work::Map { .. } | Work::Reduce { .. } if order.setting.in_tab => {
            engine.run(&order, &task, &Volunteer::load(script, &order.setting, &task)?)
        }
        _ => engine.run(&order, &task, script),
    })
}
