//! What JavaScript can call: the task, `emit` and a key's values. And how its exceptions are told.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use mr_job::Task;
use mr_job::engine::Exhausted;

use rquickjs::{Coerced, Ctx, Exception, Function, IntoJs, Object, Value, qjs};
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
fn thrown<T>(ctx: &Ctx, outcome: Result<T>) -> rquickjs::Result<T> {
    outcome.map_err(|error| match error.downcast_ref() {
        Some(rquickjs::Error::Exception) => rquickjs::Error::Exception,
        _ => Exception::throw_message(ctx, &format!("{error:#}")),
    })
}

/// Makes `emit`. It is a bare C function, because rquickjs's wrapper took a third of a word count's time.
pub(super) fn make_emit<'js>(ctx: &Ctx<'js>) -> Value<'js> {
    // SAFETY: `emit` has the generic signature, and the new function's one reference passes to the `Value`.
    unsafe {
        let generic = qjs::JSCFunctionEnum_JS_CFUNC_generic;
        Value::from_raw(
            ctx.clone(),
            qjs::JS_NewCFunction2(ctx.as_raw().as_ptr(), Some(emit), c"emit".as_ptr(), 2, generic, 0),
        )
    }
}

unsafe extern "C" fn emit(
    context: *mut qjs::JSContext,
    _: qjs::JSValue,
    count: c_int,
    arguments: *mut qjs::JSValue,
) -> qjs::JSValue {
    // SAFETY: QuickJS calls with its context locked, and pads the arguments with `undefined` up to the two
    // that were declared. They are only lent, so each `Value` takes a reference of its own.
    let (ctx, [key, value]) = unsafe {
        let [key, value] = *arguments.cast::<[qjs::JSValue; 2]>();
        if count == 2 && tally(context, key, value) {
            return qjs::JS_UNDEFINED;
        }
        let ctx = Ctx::from_raw(NonNull::new_unchecked(context));
        (ctx.clone(), [key, value].map(|lent| Value::from_raw(ctx.clone(), qjs::JS_DupValue(context, lent))))
    };
    let outcome = match count {
        _ if !SINK.is_set() => Err(anyhow!("emit works only within the hook that it was given to")),
        3.. => Err(anyhow!("emit takes a key and one value; put several values in an array")),
        _ => SINK.with(|sink| sink.pair(key, (count == 2).then_some(value))),
    };
    thrown(&ctx, outcome).map_or(qjs::JS_EXCEPTION, |()| qjs::JS_UNDEFINED)
}

/// Offers a string and a number to the sink. The caller must hold the context, and both values.
#[inline]
unsafe fn tally(context: *mut qjs::JSContext, key: qjs::JSValue, value: qjs::JSValue) -> bool {
    // SAFETY: each value is read as the type that its tag says, and the key's bytes are used before they are freed.
    unsafe {
        let number = match qjs::JS_VALUE_GET_NORM_TAG(value) {
            qjs::JS_TAG_INT => qjs::JS_VALUE_GET_INT(value).into(),
            qjs::JS_TAG_FLOAT64 => qjs::JS_VALUE_GET_FLOAT64(value),
            _ => f64::NAN,
        };
        if number.is_nan() || qjs::JS_VALUE_GET_NORM_TAG(key) != qjs::JS_TAG_STRING || !SINK.is_set() {
            return false;
        }
        let mut len = 0;
        let start = qjs::JS_ToCStringLen2(context, &mut len, key, false);
        if start.is_null() {
            return false;
        }
        let bytes = std::slice::from_raw_parts(start.cast::<u8>(), len as usize);
        let is_taken =
            (bytes.is_ascii() || str::from_utf8(bytes).is_ok()) && SINK.with(|sink| sink.tally(bytes, number));
        qjs::JS_FreeCString(context, start);
        is_taken
    }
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
