//! The calls that a job makes for every record, on QuickJS's C interface. All of `script`'s unsafe code is here.

use std::ffi::c_int;
use std::ptr::NonNull;

use anyhow::{Result, anyhow};
use mr_job::{Datum, Line};
use rquickjs::qjs::{self, JSContext, JSValue};
use rquickjs::{Array, Ctx, Object, Value};

use super::host::{SINK, thrown};

/// The length of the longest string that is split here. The list of its pieces is outside the interpreter's limit.
const LONGEST_SPLIT: i64 = 16 << 10;

/// Makes `emit`. rquickjs's wrapper around it would take a third of a word count's time.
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

unsafe extern "C" fn emit(context: *mut JSContext, _: JSValue, count: c_int, arguments: *mut JSValue) -> JSValue {
    // SAFETY: QuickJS calls with its context locked, and pads the arguments with `undefined` up to the two
    // that were declared. They are only lent, so each `Value` takes a reference of its own.
    let (ctx, [key, value]) = unsafe {
        let [key, value] = *arguments.cast::<[JSValue; 2]>();
        if let Some(number) = number(value).filter(|_| count == 2 && SINK.is_set())
            && with_text(context, key, |key| Some(SINK.with(|sink| sink.tally(key.as_bytes(), number)))) == Some(true)
        {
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

/// Puts a faster `split` in front of the language's own, for a line and one ASCII character. Nearly every `map`
/// begins with that.
pub(super) fn speed_up_split(ctx: &Ctx) -> Result<()> {
    let prototype: Object = ctx.globals().get::<_, Object>("String")?.get("prototype")?;
    let original: Value = prototype.get("split")?;
    // SAFETY: the new function takes a reference of its own to the one value that it is given, and its own one
    // reference passes to the `Value`.
    let faster = unsafe {
        let (context, name) = (ctx.as_raw().as_ptr(), c"split".as_ptr());
        Value::from_raw(
            ctx.clone(),
            qjs::JS_NewCFunctionData2(context, Some(split), name, 2, 0, 1, &mut original.as_raw()),
        )
    };
    Ok(prototype.set("split", faster)?)
}

unsafe extern "C" fn split(
    context: *mut JSContext,
    this: JSValue,
    count: c_int,
    arguments: *mut JSValue,
    _: c_int,
    original: *mut JSValue,
) -> JSValue {
    // SAFETY: QuickJS calls with its context locked, and lends `this`, `count` arguments and the original.
    unsafe {
        let byte = |text: &str| text.bytes().next().filter(|_| text.len() == 1);
        let mut len = 0;
        let is_short =
            qjs::JS_IsString(this) && qjs::JS_GetLength(context, this, &mut len) == 0 && len <= LONGEST_SPLIT;
        let separator = if count == 1 && is_short { with_text(context, *arguments, byte) } else { None };
        let array = separator.and_then(|separator| {
            with_text(context, this, |text| {
                let pieces = Line { file: "", number: 0, text }.fields(separator);
                let string = |piece: &str| qjs::JS_NewStringLen(context, piece.as_ptr().cast(), piece.len() as _);
                Some(new_array(context, pieces.map(string)))
            })
        });
        array.unwrap_or_else(|| qjs::JS_Call(context, *original, this, count, arguments))
    }
}

/// An array that is made in one step, which is much faster than item by item.
pub(super) fn array_of<'js>(ctx: &Ctx<'js>, items: &[Value<'js>]) -> rquickjs::Result<Array<'js>> {
    // SAFETY: a `Ctx` holds its context locked. The array gets a reference of its own to each item.
    let array = unsafe {
        let context = ctx.as_raw().as_ptr();
        Value::from_raw(
            ctx.clone(),
            new_array(context, items.iter().map(|item| qjs::JS_DupValue(context, item.as_raw()))),
        )
    };
    array.into_array().ok_or(rquickjs::Error::Exception)
}

/// Gives an exception if an item is one. The caller must hold the context, and gives up a reference to each item.
#[inline]
unsafe fn new_array(context: *mut JSContext, items: impl Iterator<Item = JSValue>) -> JSValue {
    let mut made = Vec::with_capacity(32);
    // SAFETY: each reference is either freed, or passed on to `JS_NewArrayFrom`, which takes it even if it fails.
    unsafe {
        for item in items {
            if qjs::JS_IsException(item) {
                made.into_iter().for_each(|item| qjs::JS_FreeValue(context, item));
                return item;
            }
            made.push(item);
        }
        qjs::JS_NewArrayFrom(context, made.len() as c_int, made.as_ptr())
    }
}

/// The number that a value is, unless it is NaN.
#[inline]
fn number(value: JSValue) -> Option<f64> {
    // SAFETY: the value is read as the type that its tag says, and no pointer is followed.
    unsafe {
        match qjs::JS_VALUE_GET_NORM_TAG(value) {
            qjs::JS_TAG_INT => Some(qjs::JS_VALUE_GET_INT(value).into()),
            qjs::JS_TAG_FLOAT64 => Some(qjs::JS_VALUE_GET_FLOAT64(value)).filter(|number| !number.is_nan()),
            _ => None,
        }
    }
}

/// Lends a string's text to `work`, unless it is no plain string or holds half of a character. The caller must
/// hold the context and the value.
#[inline]
unsafe fn with_text<T>(context: *mut JSContext, value: JSValue, work: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    // SAFETY: the bytes are used before they are freed.
    unsafe {
        if qjs::JS_VALUE_GET_NORM_TAG(value) != qjs::JS_TAG_STRING {
            return None;
        }
        let mut len = 0;
        let start = NonNull::new(qjs::JS_ToCStringLen2(context, &mut len, value, false).cast_mut())?;
        let bytes = std::slice::from_raw_parts(start.as_ptr().cast::<u8>(), len as usize);
        let outcome = str::decode(bytes).ok().and_then(|text| work(&text));
        qjs::JS_FreeCString(context, start.as_ptr());
        outcome
    }
}
