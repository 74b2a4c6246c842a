//! Adapts a JavaScript job's hooks to the engine.

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use mr_job::engine::{Group, Groups, Input, Logic, Number, Shape, Target, Unit, Writer};
use mr_job::{Block, Combine, Row, Task};
use rquickjs::convert::List;
use rquickjs::{Array, Ctx, Function, IntoJs, Module, Object, Value};

use super::convert::{self, Columns, Side, describe};
use super::data::{self, Data};
use super::host::{self, SINK, SOURCE, Sink, Source};
use super::native;

/// The harness's name in a stack.
pub(super) const HARNESS: &str = "mr-node:harness";

/// How many of a key's values are gathered outside the interpreter's limit, where that is faster.
const FIRST_VALUES: usize = 4096;

const MORE_MEMORY: &str = "keep less, or give the node more --memory";
const STREAM: &str = "if a key has too many values, add `export const streamValues = true`";

pub(super) struct Script<'js> {
    pub name: String,
    pub source: String,
    ctx: Ctx<'js>,
    shape: Shape,
    task: Object<'js>,
    emit: Value<'js>,
    map: Function<'js>,
    read: Option<Function<'js>>,
    reduce: Option<Function<'js>>,
    combine: Option<Function<'js>>,
    partition: Option<Function<'js>>,
    compare: Option<Function<'js>>,
    format: Option<Function<'js>>,
    /// With `streamValues`: the harness's `makeStream`, and what feeds it.
    stream: Option<(Function<'js>, Function<'js>)>,
    /// Whether `undefined` has reached the job as a value, so that it may pass that on.
    has_seen_nothing: Cell<bool>,
}

impl<'js> Script<'js> {
    pub fn load(ctx: Ctx<'js>, name: &str, source: &str, task: Option<Rc<Task>>) -> Result<Self> {
        let evaluate = |name: &str, source: &str| {
            let (module, evaluated) = Module::declare(ctx.clone(), name, source)?.eval()?;
            evaluated.finish::<()>().and_then(|()| module.namespace())
        };
        let load = || {
            native::speed_up_split(&ctx)?;
            let (harness, host) = (evaluate(HARNESS, super::HARNESS_SOURCE)?, host::host(&ctx, task)?);
            let helper = |name: &str| harness.get::<_, Function>(name);
            ctx.globals().set("console", helper("makeConsole")?.call::<_, Value>((host.clone(),))?)?;
            let hooks: Object = helper("load")?.call((evaluate(name, source)?,))?;
            let [read, reduce, combine, partition, compare, format] =
                ["read", "reduce", "combine", "partition", "compare", "format"]
                    .map(|name| hooks.get::<_, Function>(name).ok());
            let shape = Shape {
                map_only: hooks.get("mapOnly")?,
                whole_files: read.is_some(),
                combine: match hooks.get::<_, Option<String>>("fold")?.as_deref() {
                    Some("sum") => Combine::Sum,
                    Some("min") => Combine::Min,
                    Some(_) => Combine::Max,
                    None if combine.is_some() => Combine::Custom,
                    None => Combine::None,
                },
                number: Some(Number::Float),
                compares: compare.is_some(),
            };
            let stream = (helper("makeStream")?, Function::new(ctx.clone(), host::next_value)?);
            anyhow::Ok(Self {
                name: name.to_owned(),
                source: source.to_owned(),
                task: helper("makeTask")?.call((host,))?,
                emit: native::make_emit(&ctx),
                map: hooks.get("map")?,
                stream: hooks.get::<_, bool>("streamValues")?.then_some(stream),
                has_seen_nothing: Cell::new(false),
                ctx: ctx.clone(),
                shape,
                read,
                reduce,
                combine,
                partition,
                compare,
                format,
            })
        };
        load().map_err(|error| host::explain(&ctx, error, MORE_MEMORY)).with_context(|| name.to_owned())
    }

    #[inline]
    fn explained<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| host::explain(&self.ctx, error, MORE_MEMORY))
    }

    /// Calls a hook that takes two arguments, `emit` and the task.
    #[inline]
    fn call(
        &self,
        name: &str,
        hook: &Function<'js>,
        a: impl IntoJs<'js>,
        b: impl IntoJs<'js>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let returned: Value = SINK.set(sink, || hook.call((a, b, self.emit.clone(), self.task.clone())))?;
        ensure!(!returned.is_promise(), "`{name}` returned a promise; it must not be async");
        Ok(())
    }

    /// An `undefined` that is spelled out is most often a field that is not there.
    fn value<'v>(&self, key: &Value<'v>, value: Option<Value<'v>>) -> Result<Value<'v>> {
        let is_slip = value.as_ref().is_some_and(Value::is_undefined) && !self.has_seen_nothing.get();
        ensure!(!is_slip, "emit was given undefined as a value; for none, leave it out");
        Ok(value.unwrap_or_else(|| Value::new_undefined(key.ctx().clone())))
    }

    fn print(&self, key: &Data, value: &Data, out: &mut Writer) -> Result<()> {
        let Some(format) = &self.format else {
            out.append(|line| {
                key.print(*value != Data::Nothing, line);
                if *value != Data::Nothing {
                    line.push(b'\t');
                    value.print(false, line);
                }
                line.push(b'\n');
            });
            return Ok(());
        };
        let line: Value = format.call((convert::to_js(&self.ctx, key)?, convert::to_js(&self.ctx, value)?))?;
        let line = line
            .as_string()
            .with_context(|| format!("`format` returned {}, not a string", describe(&line)))?
            .to_string()?;
        ensure!(!line.contains(['\n', '\r']), "`format` returned a line break; it makes one line, without its end");
        out.append(|buffer| buffer.extend(line.bytes().chain([b'\n'])));
        Ok(())
    }

    pub fn print_explained(&self, key: &Data, value: &Data, out: &mut Writer) -> Result<()> {
        self.explained(|| self.print(key, value, out))
    }

    /// Whether it has a `reduce` that takes each key's values all at once.
    pub fn reduces_arrays(&self) -> bool {
        self.reduce.is_some() && self.stream.is_none()
    }

    /// A group's next value, which after a fold is a bare number.
    #[inline(always)]
    pub fn next_data(&self, group: &mut Group) -> Result<Option<Data>> {
        let Some(bytes) = group.next_value()? else { return Ok(None) };
        if self.shape.combine.folds() {
            return Ok(Some(Data::Number(Number::float(Number::Float.decode(bytes)?))));
        }
        let data = Data::decode(bytes)?;
        self.has_seen_nothing.update(|seen| seen || data == Data::Nothing);
        Ok(Some(data))
    }

    fn all_values(&self, group: &mut Group) -> Result<Array<'js>> {
        let mut first = Vec::new();
        while first.len() < FIRST_VALUES
            && let Some(data) = self.next_data(group)?
        {
            first.push(convert::to_js(&self.ctx, &data)?);
        }
        let values = native::array_of(&self.ctx, &first)?;
        for index in first.len().. {
            let Some(data) = self.next_data(group)? else { break };
            values.set(index, convert::to_js(&self.ctx, &data)?)?;
        }
        Ok(values)
    }

    /// Calls `reduce` or `combine` on one key.
    fn call_on_group(
        &self,
        name: &str,
        hook: &Function<'js>,
        key: &[u8],
        mut group: Group,
        sink: &mut impl for<'v> FnMut(Value<'v>, Option<Value<'v>>) -> Result<()>,
    ) -> Result<()> {
        // A failure to read must fail the task even if the job catches it.
        let mut unread = None;
        let mut call = || {
            let key = convert::decode(&self.ctx, key)?;
            let Some((make_stream, next)) = &self.stream else {
                return self.call(name, hook, key, self.all_values(&mut group)?, sink);
            };
            let source: &mut Source = &mut |ctx| match self.next_data(&mut group) {
                Ok(data) => Ok(data.map(|data| convert::to_js(ctx, &data)).transpose()?),
                Err(error) => Err(anyhow::anyhow!("{}", unread.insert(error))),
            };
            let stream: Object = make_stream.call((next.clone(),))?;
            SOURCE.set(source, || self.call(name, hook, key, stream.get::<_, Value>("values")?, sink))?;
            Ok(stream.get::<_, Function>("close")?.call(())?)
        };
        let advice = if self.stream.is_some() { MORE_MEMORY } else { STREAM };
        let outcome = call().map_err(|error| host::explain(&self.ctx, error, advice));
        unread.map_or(outcome, Err).with_context(|| {
            let mut text = Vec::new();
            Data::decode(key).iter().for_each(|key| key.print(true, &mut text));
            format!("{name} of the key {:.200}", String::from_utf8_lossy(&text))
        })
    }
}

/// Takes a map's pairs.
struct MapSink<'a, 'js, 'e> {
    script: &'a Script<'js>,
    target: &'a mut Target<'e>,
    bytes: &'a mut Vec<u8>,
}

impl Sink for MapSink<'_, '_, '_> {
    fn pair<'v>(&mut self, key: Value<'v>, value: Option<Value<'v>>) -> Result<()> {
        let Self { script, target, bytes } = self;
        let value = script.value(&key, value)?;
        let collector = match target {
            Target::Pairs(collector) => collector,
            Target::Lines(out) => {
                return script.print(&convert::from_js(&key, Side::Key)?, &convert::from_js(&value, Side::Value)?, out);
            }
        };
        bytes.clear();
        convert::encode(key, Side::Key, bytes)?;
        let len = bytes.len();
        if script.shape.combine.folds() {
            collector.fold(bytes, bytes, Number::float_word(convert::number(&value)?));
        } else {
            convert::encode(value, Side::Value, bytes)?;
            collector.push(&bytes[..len], &bytes[len..]);
        }
        Ok(())
    }

    fn tally(&mut self, key: &[u8], number: f64) -> bool {
        let Target::Pairs(collector) = self.target else { return false };
        if self.script.shape.combine.folds() {
            collector.fold(key, key, Number::float_word(number));
        } else {
            collector.push(key, &data::encode_number(number));
        }
        true
    }
}

impl<'js> Logic for Script<'js> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn map(&self, input: &Input, target: &mut Target, task: &Task) -> Result<()> {
        let mut bytes = Vec::new();
        if let Some(read) = &self.read {
            let read = |file: &str, text: &str| {
                self.task.set("file", file)?;
                self.explained(|| Ok(read.call::<_, Vec<List<(Value, Value)>>>((file, text, self.task.clone()))?))
            };
            return input.for_each_file(target, task, read, |_, _, List((key, value)), target| {
                self.explained(|| {
                    self.call("map", &self.map, key, value, &mut MapSink { script: self, target, bytes: &mut bytes })
                })
            });
        }
        let (mut last_file, mut columns) = (String::new(), None);
        input.for_each(target, task, |unit, target| {
            let (Unit::Block(Block { file, .. }) | Unit::Row(Row { file, .. }) | Unit::File(file, _)) = &unit;
            let sink = &mut MapSink { script: self, target, bytes: &mut bytes };
            if last_file != *file {
                self.task.set("file", *file)?;
                (last_file, columns) = ((*file).to_owned(), None);
            }
            match unit {
                Unit::Block(block) => block.text_lines()?.zip(block.first_line..).try_for_each(|(line, number)| {
                    let mapped = self.explained(|| self.call("map", &self.map, number, line, sink));
                    mapped.with_context(|| format!("{}:{number}", block.file))
                }),
                Unit::File(..) => anyhow::bail!("JavaScript takes no binary input"),
                Unit::Row(row) => self.explained(|| {
                    let columns = match &mut columns {
                        Some(columns) => columns,
                        none => none.insert(Columns::new(&self.ctx, row.columns)?),
                    };
                    self.call("map", &self.map, row.number, columns.row(&self.ctx, row.fields)?, sink)
                }),
            }
        })
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<Option<u32>> {
        let Some(partition) = &self.partition else { return Ok(None) };
        let part: Value = self.explained(|| Ok(partition.call((convert::decode(&self.ctx, key)?, reducers))?))?;
        let valid = part.as_number().filter(|part| part.fract() == 0.0 && (0.0..reducers.into()).contains(part));
        let last = reducers - 1;
        valid
            .map(|part| Some(part as u32))
            .with_context(|| format!("`partition` returned {}, not a whole number from 0 to {last}", describe(&part)))
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Result<Ordering> {
        let Some(compare) = &self.compare else { return Ok(Ordering::Equal) };
        let order: Value =
            self.explained(|| Ok(compare.call((convert::decode(&self.ctx, a)?, convert::decode(&self.ctx, b)?))?))?;
        let valid = order.as_number().and_then(|order| order.partial_cmp(&0.0));
        valid.with_context(|| format!("`compare` returned {}, not a number as for Array's sort", describe(&order)))
    }

    fn combine(&self, groups: &mut Groups, out: &mut Writer, _: &Task) -> Result<()> {
        let (combine, mut bytes) = (self.combine.as_ref().context("the job has no `combine`")?, Vec::new());
        while let Some((key, group)) = groups.next_group()? {
            self.call_on_group("combine", combine, key, group, &mut |emitted, value| {
                let value = self.value(&emitted, value)?;
                bytes.clear();
                convert::encode(emitted, Side::Key, &mut bytes)?;
                ensure!(bytes == key, "`combine` must emit the key that it was given; leave other keys to `reduce`");
                convert::encode(value, Side::Value, &mut bytes)?;
                out.record(key, &bytes[key.len()..]);
                Ok(())
            })?;
            out.check()?;
        }
        Ok(())
    }

    fn reduce(&self, groups: &mut Groups, out: &mut Writer, _: &Task) -> Result<()> {
        while let Some((key, mut group)) = groups.next_group()? {
            if let Some(reduce) = &self.reduce {
                self.call_on_group("reduce", reduce, key, group, &mut |key, value| {
                    let value = convert::from_js(&self.value(&key, value)?, Side::Value)?;
                    self.print(&convert::from_js(&key, Side::Key)?, &value, out)
                })?;
            } else {
                let key = Data::decode(key)?;
                while let Some(value) = self.next_data(&mut group)? {
                    self.print_explained(&key, &value, out)?;
                }
            }
            out.check()?;
        }
        Ok(())
    }
}
