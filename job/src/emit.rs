//! The typed ends of the engine: pairs into a map's output, values out of a group, lines into a part.
//!
//! None of these calls returns an error. The engine keeps the first one and fails the task with it, so
//! a job cannot lose a record by ignoring a result.

use std::any::TypeId;
use std::borrow::{Borrow, Cow};
use std::marker::PhantomData;

use crate::engine::{Fault, Group, Target, Writer};
use crate::{Combine, Datum, Job};

/// Takes the pairs that [`Job::map`] makes.
pub struct Emit<'a, 'e, J: Job> {
    pub(crate) target: &'a mut Target<'e>,
    /// The block being mapped. Keys that lie inside it are loaded faster.
    pub(crate) block: &'a [u8],
    pub(crate) scratch: &'a mut [Vec<u8>; 2],
    pub(crate) job: &'a J,
}

impl<J: Job> Emit<'_, '_, J> {
    /// Emits one pair.
    #[inline(always)]
    pub fn pair(&mut self, key: impl Borrow<J::Key>, value: impl Borrow<J::Value>) {
        self.with(value.borrow())(key.borrow());
    }

    /// Emits each of `keys` with the same value.
    #[inline(always)]
    pub fn each<K: Borrow<J::Key>>(&mut self, keys: impl IntoIterator<Item = K>, value: impl Borrow<J::Value>) {
        let mut emit = self.with(value.borrow());
        keys.into_iter().for_each(|key| emit(key.borrow()));
    }

    /// A function that emits each key that it is given with the same value.
    #[inline(always)]
    pub fn with<'s>(&'s mut self, value: &'s J::Value) -> impl FnMut(&J::Key) {
        let (target, block, [key_scratch, value_scratch]) = (&mut *self.target, self.block, &mut *self.scratch);
        let job = self.job;
        let (word, bytes) =
            if J::COMBINE.folds() { (value.word(), &[][..]) } else { (0, value.encoded(value_scratch)) };
        if let (Combine::Dedup, Target::Pairs(collector)) = (J::COMBINE, &mut *target) {
            collector.set_value(bytes);
        }
        #[inline(always)]
        move |key| match target {
            Target::Lines(writer) if J::MAP_ONLY => Output(writer).formatted(job, key, value),
            Target::Lines(_) => unreachable!("only a job with no reduce maps to lines"),
            Target::Pairs(collector) => match (J::COMBINE, key.encoded(key_scratch)) {
                (Combine::Sum | Combine::Min | Combine::Max, key) => collector.fold(key, block, word),
                (Combine::Dedup, key) => collector.dedup(key, block),
                (Combine::None | Combine::Custom, key) => collector.push(key, bytes),
            },
        }
    }
}

/// One key's values, in input order. They stream from disk, so there may be more than fit in memory.
pub struct Values<'a, V: Datum + ?Sized> {
    pub(crate) group: Group<'a>,
    pub(crate) fault: &'a Fault,
    pub(crate) value: PhantomData<&'a V>,
}

impl<V: Datum + ?Sized> Values<'_, V> {
    /// Like `next`, but lends a `str` or `[u8]` where `next` would allocate a copy.
    #[inline]
    pub fn next_ref(&mut self) -> Option<Cow<'_, V>> {
        let bytes = self.fault.catch(self.group.next_value())??;
        self.fault.catch(V::decode(bytes))
    }
}

impl<V: Datum + ?Sized> Iterator for Values<'_, V> {
    type Item = V::Owned;

    #[inline]
    fn next(&mut self) -> Option<V::Owned> {
        self.next_ref().map(Cow::into_owned)
    }
}

/// Takes the lines that [`Job::reduce`] makes.
pub struct Output<'a>(pub(crate) &'a mut Writer);

impl Output<'_> {
    /// Prints `key⇥value`, or the key alone if the value is `()`. Strings and bytes print as they are.
    /// The rest prints as JSON, as does a string with a line break, or a key with a tab before a value.
    #[inline]
    pub fn pair<K: Datum + ?Sized, V: Datum + ?Sized>(&mut self, key: &K, value: &V) {
        let has_value = TypeId::of::<V>() != TypeId::of::<()>();
        self.0.append(|line| {
            key.print(has_value, line);
            if has_value {
                line.push(b'\t');
                value.print(false, line);
            }
            line.push(b'\n');
        });
    }

    /// Prints a pair as the job's `format` has it.
    #[inline]
    pub(crate) fn formatted<J: Job>(&mut self, job: &J, key: &J::Key, value: &J::Value) {
        match job.format(key, value) {
            Some(line) => self.line(line),
            None => self.pair(key, value),
        }
    }

    /// Prints one line in a format of your own.
    pub fn line(&mut self, line: impl AsRef<[u8]>) {
        self.pair(line.as_ref(), &());
    }
}
