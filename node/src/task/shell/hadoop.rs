//! Hadoop Streaming's habits: key fields, its hash of a key, and its `-k` options.

use std::cmp::Ordering;

use anyhow::{Context, Result};
use memchr::memmem;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hadoop {
    pub map_output: KeyFields,
    pub reduce_output: KeyFields,
    pub reduce_input_separator: String,
    pub output_separator: String,
    /// What separates the fields within a key, for `parts` and `order`.
    pub key_separator: String,
    /// With KeyFieldBasedPartitioner, the pieces of a key that choose its part.
    pub parts: Option<Vec<KeySpec>>,
    /// With KeyFieldBasedComparator, the pieces of a key that it is sorted by.
    pub order: Vec<KeySpec>,
    pub any_exit_will_do: bool,
}

/// How many of a line's fields are its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyFields {
    pub separator: String,
    pub count: usize,
}

impl KeyFields {
    /// A line with too few separators is all key.
    pub(super) fn split<'l>(&self, line: &'l [u8]) -> (&'l [u8], &'l [u8]) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let end = memmem::find_iter(line, &self.separator).nth(self.count.saturating_sub(1));
        end.map_or((line, b""), |end| (&line[..end], &line[end + self.separator.len()..]))
    }
}

/// `-kF[.C][,F[.C]]`. Fields and bytes count from 1, and an end of 0 is the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeySpec {
    start: (usize, usize),
    end: (usize, usize),
    numeric: bool,
    reverse: bool,
}

impl KeySpec {
    /// Reads options such as `-k1,1 -k2.3nr`. A bare `-n` or `-r` is for each key that has no flags of its own.
    pub fn parse(options: &str) -> Result<Vec<Self>> {
        let joined = options.split_whitespace().collect::<String>();
        let (mut keys, mut flags) = (Vec::new(), String::new());
        for option in joined.split('-').filter(|option| !option.is_empty()) {
            match option.strip_prefix('k') {
                Some(key) => keys.push(key),
                None => flags += option,
            }
        }
        keys.extend((keys.is_empty() && !flags.is_empty()).then_some("1"));
        let parse = |key: &str| {
            let position = |text: &str, byte| {
                let text = text.trim_end_matches(['n', 'r']);
                let (field, byte) = text
                    .split_once('.')
                    .map_or(Some((text, byte)), |(field, byte)| Some((field, byte.parse().ok()?)))?;
                Some((field.parse().ok()?, byte))
            };
            let (start, end) = key.split_once(',').unwrap_or((key, "0"));
            let start = position(start, 1).filter(|&(field, byte)| field > 0 && byte > 0)?;
            let flags = Some(flags.as_str()).filter(|flags| flags.trim_matches(['n', 'r']).is_empty())?;
            let flags = if key.contains(['n', 'r']) { key } else { flags };
            Some(Self { start, end: position(end, 0)?, numeric: flags.contains('n'), reverse: flags.contains('r') })
        };
        keys.into_iter()
            .map(parse)
            .collect::<Option<_>>()
            .with_context(|| format!("{options:?} is not of the form -kF[.C][,F[.C]][n][r]"))
    }

    fn of<'k>(&self, key: &'k [u8], separator: &str) -> &'k [u8] {
        let separators = || memmem::find_iter(key, separator);
        let start_of =
            |field: usize| field.checked_sub(2).map_or(Some(0), |nth| Some(separators().nth(nth)? + separator.len()));
        let end = match self.end {
            (0, _) => None,
            (field, 0) => separators().nth(field - 1),
            (field, byte) => start_of(field).map(|start| start.saturating_add(byte)),
        };
        let start = start_of(self.start.0).map_or(key.len(), |start| start.saturating_add(self.start.1 - 1));
        key.get(start..end.unwrap_or(key.len()).min(key.len())).unwrap_or_default()
    }
}

/// The decimal number at the start of `text`, exactly: whether it is negative, its whole digits and its fraction.
fn decimal(text: &[u8]) -> (bool, &[u8], &[u8]) {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let (mut whole, rest) = digits(text.strip_prefix(b"-").unwrap_or(text));
    let (mut fraction, _) = digits(rest.strip_prefix(b".").unwrap_or_default());
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    (text.starts_with(b"-") && !(whole.is_empty() && fraction.is_empty()), whole, fraction)
}

fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    let ((a_negative, a_whole, a_fraction), (b_negative, b_whole, b_fraction)) = (decimal(a), decimal(b));
    let magnitude = (a_whole.len(), a_whole, a_fraction).cmp(&(b_whole.len(), b_whole, b_fraction));
    b_negative.cmp(&a_negative).then(if a_negative { magnitude.reverse() } else { magnitude })
}

impl Hadoop {
    pub(super) fn partition(&self, key: &[u8], reducers: u32) -> u32 {
        let hash = |hash: i32, bytes: &[u8]| {
            bytes.iter().fold(hash, |hash, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()))
        };
        let hash = match self.parts.as_deref() {
            None => hash(1, key),
            Some([]) => hash(0, key),
            Some(specs) => specs.iter().map(|spec| spec.of(key, &self.key_separator)).fold(0, hash),
        };
        (hash & i32::MAX) as u32 % reducers
    }

    pub(super) fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let by = |spec: &KeySpec| {
            let (a, b) = (spec.of(a, &self.key_separator), spec.of(b, &self.key_separator));
            let order = if spec.numeric { compare_numbers(a, b) } else { a.cmp(b) };
            if spec.reverse { order.reverse() } else { order }
        };
        self.order.iter().map(by).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_options_are_refused_or_pick_a_piece_of_the_key(
            options in "( ?-k?([0-3]|18446744073709551615)?([.,]([0-3]|18446744073709551615)){0,3}[nré]?){1,2}",
            key in "[-.0-2\té]{0,9}",
        ) {
            for spec in KeySpec::parse(&options).unwrap_or_default() {
                let piece = spec.of(key.as_bytes(), "\t");
                prop_assert!(memmem::find(key.as_bytes(), piece).is_some());
                prop_assert_eq!(compare_numbers(piece, b"1").reverse(), compare_numbers(b"1", piece));
            }
        }
    }
}
