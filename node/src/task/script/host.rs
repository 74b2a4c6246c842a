//! What JavaScript can call: the task, `emit` and a key's values. And how its exceptions are told.

use std::rc::Rc;

use anyhow::{Result, anyhow};
use mr_job::Task;
use mr_job::engine::Exhausted;
use rquickjs::{Coerced, Ctx, Exception, Function, IntoJs, Object, Value};
use scoped_tls_hkt::scoped_thread_local;

use super::convert;

/// The most frames of a stack that an error shows.
const FRAMES: usize = 5;

/// Where `emit` puts its pairs.
pub(super) trait Sink {
    /// Takes a key, and a value unless there was none.
    fn pair<'js>(&mut self, key: Value<'js>, value: Option<Value<'js>>) -> Result<()>;

    /// Takes the commonest kind of pair as it lies in the interpreter, or returns `false`.
    fn tally(&mut self, _key: &[u8], _number: f64) -> bool {
        false
    }
}

impl<F: for<'js> FnMut(Value<'js>, Option<Value<'js>>) -> Result<()>> Sink for F {
    fn pair<'js>(&mut self, key: Value<'js>, value: Option<Value<'js>>) -> Result<()> {
        self(key, value)
    }
}

/// Gives a key's next value.
pub(super) type Source<'a> = dyn for<'js> FnMut(&Ctx<'js>) -> Result<Option<Value<'js>>> + 'a;

// QuickJS holds functions for longer than the engine lends its buffers, so those are lent call by call.
scoped_thread_local!(pub(super) static mut SINK: for<'a> &'a mut (dyn Sink + 'a));
scoped_thread_local!(pub(super) static mut SOURCE: for<'a> &'a mut (dyn for<'js> FnMut(&Ctx<'js>) -> Result<Option<Value<'js>>> + 'a));

/// Hands a Rust error to JavaScript, which gives it a stack.
pub(super) fn thrown<T>(ctx: &Ctx, outcome: Result<T>) -> rquickjs::Result<T> {
    outcome.map_err(|error| match error.downcast_ref() {
        Some(rquickjs::Error::Exception) => rquickjs::Error::Exception,
        _ => Exception::throw_message(ctx, &format!("{error:#}")),
    })
}

pub(super) fn next_value(ctx: Ctx<'_>) -> rquickjs::Result<Option<Vec<Value<'_>>>> {
    let value = if SOURCE.is_set() { SOURCE.with(|source| source(&ctx)) } else { Ok(None) };
    Ok(thrown(&ctx, value)?.map(|value| vec![value]))
}

/// What the harness asks of its host. While a job is only checked there is no task, and nothing is logged.
pub(super) fn host<'js>(ctx: &Ctx<'js>, task: Option<Rc<Task>>) -> Result<Object<'js>> {
    let (host, is_quiet) = (Object::new(ctx.clone())?, task.is_none());
    let task = task.unwrap_or_else(|| Rc::new(Task::new(Default::default())));
    let params = task.params().iter().map(|(name, value)| (name.as_str(), value.into_js(ctx)));
    host.set("params", convert::record(ctx, params)?)?;
    let counted = task.clone();
    host.set("count", Function::new(ctx.clone(), move |name: String, n: i64| counted.count(&name, n)))?;
    host.set(
        "sideFile",
        Function::new(ctx.clone(), move |ctx: Ctx, name: String| thrown(&ctx, task.side_file(&name))),
    )?;
    let log = move |line: rquickjs::String| {
        line.to_string_lossy().map(|line| {
            if !is_quiet {
                eprintln!("{line}")
            }
        })
    };
    host.set("log", Function::new(ctx.clone(), log))?;
    Ok(host)
}

/// Puts the pending exception, with the job's part of its stack, in place of an error that only points to it.
pub(super) fn explain(ctx: &Ctx, error: anyhow::Error, when_full: &str) -> anyhow::Error {
    if !matches!(
        error.downcast_ref(),
        Some(rquickjs::Error::Exception | rquickjs::Error::Allocation | rquickjs::Error::Unknown)
    ) {
        return error;
    }
    let thrown = ctx.catch();
    let is_data = thrown.is_object() && !thrown.is_error();
    let text =
        if is_data { ctx.json_stringify(&thrown).and_then(|json| json.into_js(ctx)) } else { Ok(thrown.clone()) };
    let text = text.and_then(|text| text.get::<Coerced<String>>()).map(|text| text.0);
    // With no memory left, QuickJS throws null, or cannot even say what it threw.
    let Some(text) = text.ok().filter(|text| !thrown.is_null() && text != "InternalError: out of memory") else {
        return anyhow::Error::msg(Exhausted(format!("JavaScript ran out of memory; {when_full}")));
    };
    let stack = thrown.as_exception().and_then(Exception::stack).unwrap_or_default();
    let frames = stack
        .lines()
        .map(str::trim)
        .filter(|frame| !frame.contains(super::logic::HARNESS) && !frame.ends_with("(native)"));
    anyhow!([text.as_str()].into_iter().chain(frames.take(FRAMES)).collect::<Vec<_>>().join(", "))
}
