//! Keys and values: how each type becomes bytes that sort as it does, and how it prints.

use std::borrow::{Borrow, Cow};
use std::convert::identity;

use anyhow::{Context, Result};

use crate::engine::Number;

/// A type that can be a key or a value.
///
/// It is implemented for `str`, `String`, `[u8]`, the integers, `f64`, `bool`, `()`, and for vectors
/// and tuples of those.
pub trait Datum: ToOwned + 'static {
    /// For the numbers that the engine can combine by itself, which kind they are.
    #[doc(hidden)]
    const NUMBER: Option<Number> = None;

    /// Appends bytes that are equal for equal values, and sort as the values do.
    fn encode(&self, out: &mut Vec<u8>);

    /// The inverse of `encode`.
    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>>;

    /// Appends the value as JSON.
    fn json(&self, out: &mut Vec<u8>);

    /// Appends the value as a field of an output line, which must not hold a line break.
    fn print(&self, is_key: bool, out: &mut Vec<u8>) {
        let _ = is_key;
        self.json(out);
    }

    /// What `encode` appends, with no copy for types that already are those bytes.
    #[doc(hidden)]
    #[inline]
    fn encoded<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        self.encode(scratch);
        scratch
    }

    /// The value as a word of its `NUMBER`.
    #[doc(hidden)]
    fn word(&self) -> u64 {
        0
    }
}

fn append_json(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("scalars always serialize");
}

impl Datum for [u8] {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        Ok(Cow::Borrowed(bytes))
    }

    fn json(&self, out: &mut Vec<u8>) {
        append_json(self, out);
    }

    #[inline]
    fn print(&self, _: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
        self
    }
}

/// simdutf8 checks fewer than 64 bytes one by one, which is slow on keys that are not ASCII. So those are padded.
#[inline]
fn utf8(bytes: &[u8]) -> Result<&str> {
    if !bytes.is_ascii() {
        let mut padded = [0; 64];
        let Some(start) = padded.get_mut(..bytes.len()) else { return Ok(simdutf8::basic::from_utf8(bytes)?) };
        start.copy_from_slice(bytes);
        simdutf8::basic::from_utf8(&padded)?;
    }
    // SAFETY: ASCII is UTF-8, and so are bytes that are UTF-8 with zeros after them, since a zero ends no character.
    Ok(unsafe { str::from_utf8_unchecked(bytes) })
}

macro_rules! text {
    ($type:ty, $wrap:expr) => {
        impl Datum for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_bytes());
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
                Ok($wrap(utf8(bytes)?))
            }

            fn json(&self, out: &mut Vec<u8>) {
                append_json(self, out);
            }

            #[inline]
            fn print(&self, is_key: bool, out: &mut Vec<u8>) {
                let tab = if is_key { b'\t' } else { b'\n' };
                match memchr::memchr3(b'\n', b'\r', tab, self.as_bytes()) {
                    Some(_) => self.json(out),
                    None => out.extend_from_slice(self.as_bytes()),
                }
            }

            #[inline]
            fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
                self.as_bytes()
            }
        }
    };
}
text!(str, Cow::Borrowed);
text!(String, |text: &str| Cow::Owned(text.to_owned()));

macro_rules! numbers {
    ($number:expr, $to_word:expr, $from_word:expr, $json:expr; $($type:ty),*) => {$(
        impl Datum for $type {
            const NUMBER: Option<Number> = Some($number);

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $number.encode(self.word(), out);
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
                let number = $from_word($number.decode(bytes)?);
                let fitted = Self::try_from(number).ok();
                Ok(Cow::Owned(fitted.with_context(|| format!("{number} does not fit in {}", stringify!($type)))?))
            }

            #[inline]
            fn json(&self, out: &mut Vec<u8>) {
                $json(self, out);
            }

            #[inline]
            fn word(&self) -> u64 {
                $to_word(*self as _)
            }
        }
    )*};
}
numbers!(Number::Unsigned, identity::<u64>, identity, append_json; u8, u16, u32, u64, usize);
numbers!(Number::Signed, Number::signed_word, Number::signed, append_json; i8, i16, i32, i64, isize);
numbers!(Number::Float, Number::float_word, Number::float, append_float; f64);

/// JSON has no word for NaN or infinity, and `null` would hide which it was.
fn append_float(number: &f64, out: &mut Vec<u8>) {
    if number.is_finite() { append_json(number, out) } else { out.extend(number.to_string().bytes()) }
}

impl Datum for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn decode(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        Ok(Cow::Owned(bytes == [1]))
    }

    fn json(&self, out: &mut Vec<u8>) {
        append_json(self, out);
    }
}

impl Datum for () {
    #[inline]
    fn encode(&self, _: &mut Vec<u8>) {}

    #[inline]
    fn decode(_: &[u8]) -> Result<Cow<'_, Self>> {
        Ok(Cow::Owned(()))
    }

    fn json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"null");
    }
}

/// Appends an element of a sequence: its zero bytes become `00 FF`, and `00 00` ends it. So sequences
/// sort element by element, and a shorter element before one that it begins.
fn encode_element(element: &impl Datum, out: &mut Vec<u8>) {
    let start = out.len();
    element.encode(out);
    let mut from = out.len();
    let zeros = out[start..].iter().filter(|&&byte| byte == 0).count();
    let mut to = from + zeros;
    out.resize(to + 2, 0);
    while to > from {
        from -= 1;
        if out[from] == 0 {
            to -= 1;
            out[to] = 0xFF;
        }
        to -= 1;
        out[to] = out[from];
    }
}

/// Takes one element off the front of a sequence.
fn decode_element<T: Datum + Clone>(bytes: &mut &[u8]) -> Result<T> {
    let mut plain = Vec::new();
    loop {
        let zero = memchr::memchr(0, bytes).context("a sequence ends early")?;
        let (element, rest) = bytes.split_at_checked(zero + 2).context("a sequence ends early")?;
        *bytes = rest;
        if element[zero + 1] != 0 {
            plain.extend_from_slice(&element[..=zero]);
        } else if plain.is_empty() {
            return Ok(T::clone(T::decode(&element[..zero])?.borrow()));
        } else {
            plain.extend_from_slice(&element[..zero]);
            return Ok(T::clone(T::decode(&plain)?.borrow()));
        }
    }
}

/// Turns the trailing comma of a JSON array into its closing bracket.
fn close_array(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

impl<T: Datum + Clone> Datum for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|element| encode_element(element, out));
    }

    fn decode(mut bytes: &[u8]) -> Result<Cow<'_, Self>> {
        let mut elements = Vec::new();
        while !bytes.is_empty() {
            elements.push(decode_element(&mut bytes)?);
        }
        Ok(Cow::Owned(elements))
    }

    fn json(&self, out: &mut Vec<u8>) {
        out.push(b'[');
        for element in self {
            element.json(out);
            out.push(b',');
        }
        close_array(out);
    }
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type: Datum + Clone),*> Datum for ($($type,)*) {
            fn encode(&self, out: &mut Vec<u8>) {
                $(encode_element(&self.$field, out);)*
            }

            fn decode(mut bytes: &[u8]) -> Result<Cow<'_, Self>> {
                Ok(Cow::Owned(($(decode_element::<$type>(&mut bytes)?,)*)))
            }

            fn json(&self, out: &mut Vec<u8>) {
                out.push(b'[');
                $(
                    self.$field.json(out);
                    out.push(b',');
                )*
                close_array(out);
            }
        }
    };
}
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
