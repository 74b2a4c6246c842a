//! A merged stream as keys and their values, with the engine's own combiners applied.

use anyhow::{Context, Result};

use super::combine::{Fold, OVERFLOW};
use super::merge::{Merge, Source};
use super::rules::Rules;
use super::{Combine, Writer};

/// Keys in order, each with its values in input order.
pub struct Groups<'a> {
    rules: &'a Rules<'a>,
    key: Vec<u8>,
    has_key: bool,
    values: Stream<'a>,
}

/// One key's values.
pub struct Group<'a> {
    key: &'a [u8],
    values: &'a mut dyn NextValue,
}

/// Hides the merge's lifetime from [`Group`], and so from the signatures that jobs write.
trait NextValue {
    fn next_value(&mut self, key: &[u8]) -> Result<Option<&[u8]>>;
}

struct Stream<'a> {
    merge: Merge<'a>,
    fold: Option<Fold>,
    dedup: bool,
    prefix: u128,
    position: Position,
    /// The folded value, or the last one handed out under `Dedup`.
    value: Vec<u8>,
}

/// Where the merge stands in the current group.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    AtFirst,
    /// At a record that was handed out.
    Within,
    /// At the next group's first record, or the end.
    Past,
}

impl<'a> Groups<'a> {
    pub(super) fn new(rules: &'a Rules<'a>, sources: Vec<Source<'a>>) -> Result<Self> {
        let values = Stream {
            merge: Merge::new(rules, sources)?,
            fold: rules.fold,
            dedup: rules.shape.combine == Combine::Dedup,
            prefix: 0,
            position: Position::Past,
            value: Vec::new(),
        };
        Ok(Self { rules, key: Vec::new(), has_key: false, values })
    }

    /// The next key and its values. Values of the last key that were not read are skipped.
    #[inline]
    pub fn next_group(&mut self) -> Result<Option<(&[u8], Group<'_>)>> {
        let values = &mut self.values;
        while values.step(&self.key)? {}
        let Some((key, _)) = values.merge.peek() else { return Ok(None) };
        if std::mem::replace(&mut self.has_key, true) {
            self.rules.confirm_order(&self.key, key)?;
        }
        key.clone_into(&mut self.key);
        (values.prefix, values.position) = (values.merge.prefix(), Position::AtFirst);
        Ok(Some((&self.key, Group { key: &self.key, values })))
    }

    /// Whether no record is left.
    pub fn is_empty(&self) -> bool {
        self.values.merge.peek().is_none()
    }

    /// Writes the groups as records again, combined.
    pub(super) fn write_combined(&mut self, out: &mut Writer) -> Result<()> {
        let rules = self.rules;
        if rules.shape.combine == Combine::Custom {
            return rules.logic.combine(self, out, rules.task);
        }
        while let Some((key, mut group)) = self.next_group()? {
            while let Some(value) = group.next_value()? {
                out.record(key, value);
            }
            out.check()?;
        }
        Ok(())
    }
}

impl Group<'_> {
    /// The next value, which lasts until the next call.
    #[inline]
    pub fn next_value(&mut self) -> Result<Option<&[u8]>> {
        self.values.next_value(self.key)
    }
}

impl Stream<'_> {
    /// Moves to the group's next record, and returns whether there is one.
    #[inline(always)]
    fn step(&mut self, key: &[u8]) -> Result<bool> {
        match self.position {
            Position::AtFirst => self.position = Position::Within,
            Position::Within => {
                self.merge.advance()?;
                if !self.merge.is_at(self.prefix, key) {
                    self.position = Position::Past;
                }
            }
            Position::Past => {}
        }
        Ok(self.position == Position::Within)
    }
}

#[inline(always)]
fn current<'m>(merge: &'m Merge) -> &'m [u8] {
    merge.peek().expect("a step found a record").1
}

impl NextValue for Stream<'_> {
    fn next_value(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let first = self.position == Position::AtFirst;
        if !self.step(key)? {
            return Ok(None);
        }
        if let Some(fold) = self.fold {
            let mut word = fold.number.decode(current(&self.merge))?;
            while self.step(key)? {
                word = fold.apply(word, fold.number.decode(current(&self.merge))?).context(OVERFLOW)?;
            }
            self.value.clear();
            fold.number.encode(word, &mut self.value);
            return Ok(Some(&self.value));
        }
        if self.dedup {
            while !first && current(&self.merge) == self.value {
                if !self.step(key)? {
                    return Ok(None);
                }
            }
            current(&self.merge).clone_into(&mut self.value);
        }
        Ok(Some(current(&self.merge)))
    }
}
