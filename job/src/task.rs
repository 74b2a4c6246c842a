//! What a job's hooks can learn about their task, and report to it.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Error, Result, anyhow, ensure};

use crate::protocol::{BAD_RECORDS, Counters, Params, Setting};
use crate::{limits, reading};

/// A hook ran out of room. That is no fault of its record's, so the record is never skipped for it.
#[derive(Debug)]
pub struct Exhausted(pub String);

impl std::fmt::Display for Exhausted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// The task that a hook runs in.
#[derive(Debug)]
pub struct Task {
    setting: Setting,
    counters: RefCell<Counters>,
    /// The counts of a record that may yet be skipped.
    held: RefCell<Option<Counters>>,
    skipped: Cell<u64>,
    /// A sample skips every bad record, and tells nobody.
    pub(crate) is_sample: Cell<bool>,
}

impl Task {
    #[doc(hidden)]
    pub fn new(setting: Setting) -> Self {
        let (counters, held, skipped, is_sample) = Default::default();
        Self { setting, counters, held, skipped, is_sample }
    }

    /// The task's name within its job, such as `map-3` or `reduce-0`.
    pub fn id(&self) -> &str {
        &self.setting.task
    }

    /// Which attempt at the task this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.setting.attempt
    }

    /// The name of the node that runs it.
    pub fn node(&self) -> &str {
        &self.setting.node
    }

    /// All that was given with `-p NAME=VALUE`.
    pub fn params(&self) -> &Params {
        &self.setting.params
    }

    /// The value given with `-p NAME=VALUE`, or an error that asks for it.
    pub fn param(&self, name: &str) -> Result<&str> {
        let value = self.params().get(name).map(String::as_str);
        value.with_context(|| format!("the job needs a parameter: add -p {name}=VALUE"))
    }

    /// The text of a file that was shipped with `--file`, by its own name, or `FOLDER/NAME` in a folder.
    pub fn side_file(&self, name: &str) -> Result<String> {
        let file = self.setting.files.iter().find(|file| file.file == name);
        let file = file.with_context(|| format!("the job needs a side file: add --file with the path of {name}"))?;
        String::from_utf8(reading::whole(file)?)
            .ok()
            .with_context(|| format!("the side file {name} is not text; save it as UTF-8"))
    }

    /// Adds to a counter. A job's counters hold each task's counts once, however often it ran.
    pub fn count(&self, name: &str, amount: i64) {
        let (mut kept, mut held) = (self.counters.borrow_mut(), self.held.borrow_mut());
        let counters = held.as_mut().unwrap_or(&mut kept);
        if let Some(count) = counters.get_mut(name) {
            *count = count.saturating_add(amount);
        } else if counters.len() <= limits::COUNTERS {
            counters.insert(name.to_owned(), amount);
        }
    }

    #[doc(hidden)]
    pub fn may_skip(&self) -> bool {
        self.setting.bad_records > 0 || self.is_sample.get()
    }

    pub(crate) fn hold(&self) {
        self.held.replace(Some(Counters::new()));
    }

    pub(crate) fn release(&self, keep: bool) {
        self.held.take().iter().flatten().filter(|_| keep).for_each(|(name, amount)| self.count(name, *amount));
    }

    /// Counts and logs a bad record, or fails if it is one too many.
    #[doc(hidden)]
    pub fn skip(&self, error: Error) -> Result<()> {
        if error.is::<Exhausted>() {
            return Err(error);
        }
        self.skipped.update(|skipped| skipped + 1);
        ensure!(self.skipped.get() <= self.setting.bad_records, "{error:#} (one more than --skip-bad-records allows)");
        self.count(BAD_RECORDS, 1);
        eprintln!("skipped {error:#}");
        Ok(())
    }

    pub(crate) fn take_counters(&self) -> Result<Counters> {
        let counters = self.counters.take();
        let (most, longest) = (limits::COUNTERS, limits::COUNTER_NAME);
        ensure!(counters.len() <= most, "more than {most} counters: emit such counts as pairs");
        ensure!(counters.keys().all(|name| name.len() <= longest), "a counter's name is over {longest} bytes");
        Ok(counters)
    }
}

/// Runs a job's code, and turns a panic into an error so that it can be told where it happened.
#[inline]
pub(crate) fn guarded<T>(hook: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("panicked: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")))
    })
}
