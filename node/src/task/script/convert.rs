//! Moves keys and values in and out of QuickJS. What would not come back the same is refused.

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_job::limits::RECORD;
use rquickjs::object::Property;
use rquickjs::{Array, Atom, Coerced, Ctx, Function, IntoJs, Object, Type, Value};

use super::data::{Data, as_text};

/// How deeply values may nest, which also stops one that holds itself.
const DEPTH: usize = 64;
/// The most models of a row. Together they take the square of that.
const MODELS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Key,
    Value,
}

/// Appends the bytes of a key or value.
#[inline]
pub(super) fn encode(value: Value, side: Side, out: &mut Vec<u8>) -> Result<()> {
    match value.try_into_string() {
        Ok(text) => out.extend_from_slice(text.to_cstring()?.validate().map_err(|_| broken_text())?.as_bytes()),
        Err(other) => from_js(&other, side)?.encode(out),
    }
    Ok(())
}

fn broken_text() -> anyhow::Error {
    anyhow!("emit was given a string with half of a character in it, as `slice` can make; use `toWellFormed()`")
}

pub(super) fn from_js(value: &Value, side: Side) -> Result<Data> {
    if side == Side::Value && value.is_undefined() {
        Ok(Data::Nothing)
    } else {
        nested(value, side, 0, &mut { RECORD })
    }
}

/// `room` is the bytes that are left, since one string or array can appear in a value any number of times.
fn nested(value: &Value, side: Side, depth: usize, room: &mut usize) -> Result<Data> {
    ensure!(depth <= DEPTH, "emit was given something that holds itself, or nests more than {DEPTH} deep");
    let mut spend = |bytes: usize| {
        let left = room.checked_sub(bytes).with_context(|| format!("emit was given over {} MiB at once", RECORD >> 20));
        left.map(|left| *room = left)
    };
    spend(size_of::<Data>())?;
    let mut text = |value: &Value| {
        let Coerced::<String>(text) = value.get().map_err(|_| broken_text())?;
        spend(text.len()).map(|()| text)
    };
    Ok(match (value.type_of(), value.as_object()) {
        (Type::String, _) => Data::Text(text(value)?),
        (Type::Int | Type::Float, _) => Data::Number(number(value)?),
        (Type::BigInt, _) => Data::BigInt(text(value)?),
        (Type::Bool, _) => Data::Bool(value.as_bool() == Some(true)),
        (Type::Array, _) => {
            let items = value.get::<Array>()?.into_iter().map(|item| nested(&item?, side, depth + 1, room));
            Data::List(items.collect::<Result<_>>()?)
        }
        (Type::Null, _) if side == Side::Value => Data::Null,
        (Type::Object, Some(object)) if side == Side::Value && is_plain(object) => {
            let mut field = |(name, value): (String, Value)| {
                *room = room.saturating_sub(name.len());
                Ok((name, nested(&value, side, depth + 1, room)?))
            };
            Data::Record(object.props().map(|prop| field(prop?)).collect::<Result<_>>()?)
        }
        _ if side == Side::Key => {
            bail!(
                "emit was given {} in a key, which takes strings, numbers, BigInts, booleans and arrays",
                describe(value)
            )
        }
        _ => bail!("emit was given {} in a value, which takes what keys do, null and plain objects", describe(value)),
    })
}

/// NaN is nearly always a field that did not parse, and would turn a whole sum into NaN.
#[inline]
pub(super) fn number(value: &Value) -> Result<f64> {
    match value.as_number() {
        Some(number) if number.is_nan() => bail!("emit was given NaN, which is not a number"),
        Some(number) => Ok(number),
        None => bail!("\"sum\", \"min\" and \"max\" take numbers, and emit was given {}", describe(value)),
    }
}

/// Whether it has no prototype, or the one that has none.
fn is_plain(object: &Object) -> bool {
    object.get_prototype().is_none_or(|prototype| prototype.get_prototype().is_none())
}

pub(super) fn describe(value: &Value) -> String {
    let class = || value.as_object()?.get::<_, Object>("constructor").ok()?.get::<_, String>("name").ok();
    match value.type_of() {
        Type::String => "a string".to_owned(),
        Type::BigInt => "a BigInt".to_owned(),
        Type::Symbol => "a symbol".to_owned(),
        _ if value.is_object() => format!("an object ({})", class().unwrap_or_default()),
        _ => value.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default(),
    }
}

/// The key or value that `bytes` encode.
#[inline]
pub(super) fn decode<'js>(ctx: &Ctx<'js>, bytes: &[u8]) -> Result<Value<'js>> {
    Ok(match as_text(bytes) {
        Some(text) => text.into_js(ctx),
        None => to_js(ctx, &Data::decode(bytes)?),
    }?)
}

#[inline]
pub(super) fn to_js<'js>(ctx: &Ctx<'js>, data: &Data) -> rquickjs::Result<Value<'js>> {
    match data {
        Data::Nothing => ().into_js(ctx),
        Data::Null => Ok(Value::new_null(ctx.clone())),
        Data::Bool(bool) => bool.into_js(ctx),
        Data::Number(number) => Ok(Value::new_number(ctx.clone(), *number)),
        Data::BigInt(decimal) => ctx.globals().get::<_, Function>("BigInt")?.call((decimal,)),
        Data::Text(text) => text.into_js(ctx),
        Data::List(items) => items.iter().map(|item| to_js(ctx, item)).collect::<Result<Vec<_>, _>>()?.into_js(ctx),
        Data::Record(fields) => record(ctx, fields.iter().map(|(name, value)| (name.as_str(), to_js(ctx, value)))),
    }
}

/// A plain object. Its fields are defined, not assigned, so that `__proto__` is a name like any other.
pub(super) fn record<'js, 'a>(
    ctx: &Ctx<'js>,
    fields: impl Iterator<Item = (&'a str, rquickjs::Result<Value<'js>>)>,
) -> rquickjs::Result<Value<'js>> {
    let object = Object::new(ctx.clone())?;
    for (name, value) in fields {
        object.prop(name, field_of(value?))?;
    }
    Ok(object.into_value())
}

/// A CSV file's column names, looked up once for all its rows.
pub(super) struct Columns<'js> {
    /// Each with whether every object inherits it.
    names: Vec<(Atom<'js>, bool)>,
    /// A row of each width. QuickJS lays an object out much faster while another with the same fields is alive.
    models: Vec<Object<'js>>,
}

impl<'js> Columns<'js> {
    pub fn new(ctx: &Ctx<'js>, names: &[String]) -> Result<Self> {
        let plain = Object::new(ctx.clone())?;
        let column = |name: &String| Ok((Atom::from_str(ctx.clone(), name)?, plain.contains_key(name)?));
        let mut columns = Self { names: names.iter().map(column).collect::<Result<_>>()?, models: Vec::new() };
        let model = |width| columns.row(ctx, &[""; MODELS][..width]);
        columns.models = (1..=names.len().min(MODELS)).map(model).collect::<Result<_>>()?;
        Ok(columns)
    }

    pub fn row(&self, ctx: &Ctx<'js>, fields: &[&str]) -> Result<Object<'js>> {
        let row = Object::new(ctx.clone())?;
        for ((name, is_inherited), &field) in self.names.iter().zip(fields) {
            // Assigning is much faster, but to a name such as `__proto__` it would do something else.
            if *is_inherited {
                row.prop(name.clone(), field_of(field.into_js(ctx)?))
            } else {
                row.set(name.clone(), field)
            }?;
        }
        Ok(row)
    }
}

fn field_of(value: Value<'_>) -> Property<Value<'_>> {
    Property::from(value).writable().enumerable().configurable()
}
