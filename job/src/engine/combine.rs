//! The combiners that the engine runs by itself, and the numbers that they work on.

use anyhow::{Context, Result, ensure};

/// How a key's values shrink before they cross the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// They do not.
    None,
    /// Numbers are added. A sum that overflows fails the job.
    Sum,
    /// The least number is kept.
    Min,
    /// The greatest number is kept.
    Max,
    /// A value that equals the key's previous value is dropped.
    Dedup,
    /// The job's own `combine` runs.
    Custom,
}

impl Combine {
    /// Whether it folds numbers into one.
    pub const fn folds(self) -> bool {
        matches!(self, Self::Sum | Self::Min | Self::Max)
    }
}

/// A kind of number. Each is handled as a *word*: a `u64` that sorts as the number does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Unsigned,
    Signed,
    Float,
}

const SIGN: u64 = 1 << 63;

/// An integer's first byte is this, plus or minus how many bytes follow.
const ZERO_TAG: u8 = 0x10;

impl Number {
    #[inline]
    pub fn signed_word(number: i64) -> u64 {
        number as u64 ^ SIGN
    }

    #[inline]
    pub fn signed(word: u64) -> i64 {
        (word ^ SIGN) as i64
    }

    /// The two zeros become one word, as do all NaNs, so that equal keys meet on every platform.
    #[inline]
    pub fn float_word(number: f64) -> u64 {
        let bits = if number.is_nan() { f64::NAN.abs() } else { number + 0.0 }.to_bits();
        if bits & SIGN == 0 { bits | SIGN } else { !bits }
    }

    #[inline]
    pub fn float(word: u64) -> f64 {
        f64::from_bits(if word & SIGN == 0 { !word } else { word ^ SIGN })
    }

    /// Appends a word so that bytes sort as words do, and small integers are short.
    #[inline]
    pub fn encode(self, word: u64, out: &mut Vec<u8>) {
        let (bits, negative) = match self {
            Self::Float => return out.extend_from_slice(&word.to_be_bytes()),
            Self::Unsigned => (word, false),
            Self::Signed => (word ^ SIGN, word < SIGN),
        };
        let len = 8 - if negative { bits.leading_ones() } else { bits.leading_zeros() } as u8 / 8;
        out.push(if negative { ZERO_TAG - 1 - len } else { ZERO_TAG + len });
        out.extend_from_slice(&bits.to_be_bytes()[8 - usize::from(len)..]);
    }

    /// The inverse of `encode`.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Result<u64> {
        if self == Self::Float {
            return Ok(u64::from_be_bytes(bytes.try_into()?));
        }
        let (&tag, digits) = bytes.split_first().context("a number is empty")?;
        ensure!(digits.len() <= 8, "a number is too long");
        let fill = if tag < ZERO_TAG { u64::MAX } else { 0 };
        let bits = digits.iter().fold(fill, |bits, &digit| bits << 8 | u64::from(digit));
        Ok(if self == Self::Signed { bits ^ SIGN } else { bits })
    }
}

/// `Sum`, `Min` or `Max` on one kind of number.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    combine: Combine,
    pub number: Number,
}

pub(super) const OVERFLOW: &str = "a sum does not fit in 64 bits: use f64 values, or a combiner of your own";

impl Fold {
    pub fn new(combine: Combine, number: Option<Number>) -> Option<Self> {
        Some(Self { combine, number: number.filter(|_| combine.folds())? })
    }

    /// Folds two words into one; `None` if it overflows.
    #[inline(always)]
    pub fn apply(self, a: u64, b: u64) -> Option<u64> {
        match (self.combine, self.number) {
            (Combine::Sum, Number::Unsigned) => a.checked_add(b),
            (Combine::Sum, Number::Signed) => Number::signed(a).checked_add(Number::signed(b)).map(Number::signed_word),
            (Combine::Sum, Number::Float) => Some(Number::float_word(Number::float(a) + Number::float(b))),
            (Combine::Min, _) => Some(a.min(b)),
            _ => Some(a.max(b)),
        }
    }
}
