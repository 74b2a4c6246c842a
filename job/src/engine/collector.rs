//! Turns a map's pairs into one sorted segment per reducer: table, then sorter, then spills.

use anyhow::{Result, anyhow, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::combine::OVERFLOW;
use super::groups::Groups;
use super::record::{self, Layout};
use super::rules::Rules;
use super::sorter::Sorter;
use super::spill::{Run, Spills};
use super::table::{LONGEST_KEY, Table};
use super::{Combine, Fault, Writer};
use crate::limits;
use crate::protocol::Bounds;

/// What a collector leaves for the next one.
#[derive(Default)]
pub(super) struct Buffers {
    sorter: Option<Sorter>,
    /// How many keys the last table held, which spares the next one from growing to that size.
    keys: usize,
}

/// Takes a map's pairs. The job's [`Combine`] says which method to call; errors wait for `check`.
pub struct Collector<'a> {
    table: Table,
    shuffle: Shuffle<'a>,
    /// For `Dedup`: the current value, and a number that changes whenever it does.
    value: Vec<u8>,
    value_id: u64,
    /// The pairs of a record that may yet be skipped.
    held: Option<Vec<u8>>,
    buffers: &'a mut Buffers,
}

/// The stages after the table.
struct Shuffle<'a> {
    rules: &'a Rules<'a>,
    reducers: u32,
    bounds: Option<&'a Bounds>,
    sorter: Sorter,
    memory: usize,
    spills: Spills<'a>,
    /// For each spill, a run per reducer.
    spilled: Vec<Vec<Run>>,
    fault: Fault,
}

impl<'a> Collector<'a> {
    pub(super) fn new(
        rules: &'a Rules<'a>,
        buffers: &'a mut Buffers,
        reducers: u32,
        bounds: Option<&'a Bounds>,
        input_size: u64,
    ) -> Result<Self> {
        ensure!((1..=limits::REDUCERS).contains(&reducers), "a job cannot have {reducers} reducers");
        let uses_table = rules.fold.is_some() || rules.shape.combine == Combine::Dedup;
        let (table_memory, expected) =
            if uses_table { (rules.memory / 2, buffers.keys.min(input_size as usize / 32)) } else { (0, 0) };
        // Sorting by the job's own order takes up to twice the entries again.
        let memory = (rules.memory - table_memory) / if rules.shape.compares { 3 } else { 1 };
        let sorter = Sorter::new(memory, buffers.sorter.take())?;
        let (spills, spilled, fault) = (Spills::new(rules), Vec::new(), Fault::default());
        Ok(Self {
            table: Table::new(expected, table_memory)?,
            shuffle: Shuffle { rules, reducers, bounds, sorter, memory, spills, spilled, fault },
            value: Vec::new(),
            value_id: 0,
            held: None,
            buffers,
        })
    }

    /// Adds a pair as it is. This is right for any `Combine`, but not to be mixed with `dedup`.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        match &mut self.held {
            Some(held) if held.len() > limits::HELD => self.shuffle.fault.raise(anyhow!(limits::TOO_MUCH_HELD)),
            Some(held) => record::append(key, value, held),
            None => self.shuffle.push(key, value),
        }
    }

    /// Adds a pair with the current value, past the table.
    #[cold]
    fn bypass(&mut self, key: &[u8], word: u64) {
        let mut value = std::mem::take(&mut self.value);
        if let Some(fold) = self.shuffle.rules.fold {
            value.clear();
            fold.number.encode(word, &mut value);
        }
        self.push(key, &value);
        self.value = value;
    }

    pub(super) fn hold(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Passes on the pairs that came since `hold`, or drops them.
    pub(super) fn release(&mut self, keep: bool) {
        let held = self.held.take().filter(|_| keep).unwrap_or_default();
        let mut rest = &held[..];
        while let Some(layout) = Layout::read(rest) {
            let (key, value, rules) = (&rest[layout.key()], &rest[layout.value()], self.shuffle.rules);
            if let Some(fold) = rules.fold {
                self.shuffle
                    .fault
                    .catch(fold.number.decode(value))
                    .into_iter()
                    .for_each(|word| self.fold(key, &held, word));
            } else if rules.shape.combine == Combine::Dedup {
                self.set_value(value);
                self.dedup(key, &held);
            } else {
                self.push(key, value);
            }
            rest = &rest[layout.end..];
        }
    }

    /// Adds a pair for `Sum`, `Min` or `Max`. It is faster if `key` lies inside `around`.
    #[inline(always)]
    pub fn fold(&mut self, key: &[u8], around: &[u8], word: u64) {
        if key.len() > LONGEST_KEY || self.held.is_some() {
            self.bypass(key, word);
        } else if self.table.stage(key, around, word) {
            self.settle();
        }
    }

    /// Sets the value for the calls of `dedup` that follow.
    #[inline]
    pub fn set_value(&mut self, value: &[u8]) {
        if value != self.value {
            self.settle();
            value.clone_into(&mut self.value);
            self.value_id += 1;
        }
    }

    /// Adds a key with the current value, for `Dedup`. It is faster if `key` lies inside `around`.
    #[inline(always)]
    pub fn dedup(&mut self, key: &[u8], around: &[u8]) {
        if key.len() > LONGEST_KEY || self.held.is_some() {
            self.bypass(key, 0);
        } else if self.table.stage(key, around, self.value_id) {
            self.settle();
        }
    }

    #[inline(never)]
    fn settle(&mut self) {
        if self.table.is_futile() || self.shuffle.fault.catch(self.table.make_room().map_err(Into::into)) != Some(true)
        {
            self.drain();
            self.table.clear();
        }
        let shuffle = &mut self.shuffle;
        match shuffle.rules.fold {
            Some(fold) => self.table.settle(|_, stored, word| {
                let folded = stored.map_or(Some(word), |stored| fold.apply(stored, word));
                folded.unwrap_or_else(|| {
                    shuffle.fault.raise(anyhow!(OVERFLOW));
                    0
                })
            }),
            None => self.table.settle(|key, stored, value_id| {
                if stored != Some(value_id) {
                    shuffle.push(key.bytes(), &self.value);
                }
                value_id
            }),
        }
    }

    /// Passes on what the table has folded. With `Dedup` it holds nothing that was not passed on.
    fn drain(&mut self) {
        if self.shuffle.rules.fold.is_some() {
            self.table.entries().for_each(|(key, word)| self.shuffle.push_word(key, word, &mut self.value));
        }
    }

    /// Fails if an earlier call did.
    pub fn check(&self) -> Result<()> {
        self.shuffle.fault.check()
    }

    /// Writes a segment per reducer.
    pub(super) fn finish(mut self: Box<Self>, out: &mut Writer) -> Result<()> {
        self.settle();
        self.drain();
        self.check()?;
        let Self { table, mut shuffle, buffers, .. } = *self;
        buffers.keys = table.len();
        drop(table);
        if shuffle.spilled.is_empty() {
            write_sorted(&mut shuffle.sorter, shuffle.rules, shuffle.reducers, shuffle.bounds, out)?;
            buffers.sorter = Some(shuffle.sorter);
            return Ok(());
        }
        shuffle.spill()?;
        // The merge's buffers take the place of the sorter.
        let Shuffle { reducers, sorter, mut spills, spilled, .. } = shuffle;
        drop(sorter);
        for part in 0..reducers as usize {
            let runs = spilled.iter().map(|spill| spill[part].clone()).collect();
            spills.merge(runs)?.write_combined(out)?;
            out.end_segment()?;
        }
        Ok(())
    }
}

impl Shuffle<'_> {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) {
        let outcome = self.part(key).and_then(|part| {
            ensure!(
                key.len() + value.len() <= limits::RECORD,
                "a key and its value are over {} MiB",
                limits::RECORD >> 20
            );
            if self.sorter.push(part, key, value) { Ok(()) } else { self.spill_and_push(part, key, value) }
        });
        self.fault.catch(outcome);
    }

    fn push_word(&mut self, key: &[u8], word: u64, scratch: &mut Vec<u8>) {
        let fold = self.rules.fold.expect("only a job that folds has words");
        scratch.clear();
        fold.number.encode(word, scratch);
        self.push(key, scratch);
    }

    /// With bounds, keys are cut into parts after they are sorted.
    #[inline]
    fn part(&self, key: &[u8]) -> Result<u16> {
        let reducers = self.reducers;
        if self.bounds.is_some() {
            return Ok(0);
        }
        let Some(part) = self.rules.logic.partition(key, reducers)? else {
            return Ok(((u128::from(xxh3_64(key)) * u128::from(reducers)) >> 64) as u16);
        };
        ensure!(part < reducers, "`partition` returned {part}, which is not below {reducers} reducers");
        Ok(part as u16)
    }

    #[cold]
    fn spill_and_push(&mut self, part: u16, key: &[u8], value: &[u8]) -> Result<()> {
        if self.fault.is_raised() {
            return Ok(());
        }
        self.spill()?;
        // One record may be larger than the whole budget.
        let memory = self.memory.max(Sorter::room_for(key, value));
        let spare = std::mem::replace(&mut self.sorter, Sorter::new(0, None)?);
        self.sorter = Sorter::new(memory, Some(spare))?;
        assert!(self.sorter.push(part, key, value), "the sorter was made to fit");
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        if !self.sorter.is_empty() {
            let Self { sorter, rules, reducers, bounds, .. } = self;
            self.spilled.push(self.spills.write(|out| write_sorted(sorter, rules, *reducers, *bounds, out))?);
        }
        Ok(())
    }
}

/// Empties the sorter into a segment per reducer.
fn write_sorted(
    sorter: &mut Sorter,
    rules: &Rules,
    reducers: u32,
    bounds: Option<&Bounds>,
    out: &mut Writer,
) -> Result<()> {
    let mut sorted = sorter.sort(rules);
    for part in 0..reducers as u16 {
        let mut segment = sorted.take_while(|its_part, key| match bounds {
            Some(bounds) => bounds.get(usize::from(part)).is_none_or(|next| rules.compare(key, next).is_lt()),
            None => its_part <= part,
        });
        if rules.shape.combine == Combine::Custom {
            Groups::new(rules, vec![(Box::new(segment), 16 << 10)])?.write_combined(out)?;
        } else {
            while let Some(record) = segment.next_record() {
                out.append(|buffer| buffer.extend_from_slice(record));
            }
        }
        out.end_segment()?;
    }
    ensure!(sorted.next_record().is_none(), "`compare` contradicts itself");
    sorter.clear();
    rules.fault.check()
}
