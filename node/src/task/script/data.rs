//! JavaScript's keys and values as bytes that sort as they should, and as text.
//!
//! A string on its own is its UTF-8. Anything else starts with a tag, which no UTF-8 does.

use anyhow::{Context, Result, bail};
use mr_job::Datum;
use mr_job::engine::Number;

const TEXT: u8 = 0xF5;
const NOTHING: u8 = 0xF6;
const NULL: u8 = 0xF7;
const FALSE: u8 = 0xF8;
const TRUE: u8 = 0xF9;
const NUMBER: u8 = 0xFA;
const LIST: u8 = 0xFB;
const RECORD: u8 = 0xFC;
/// Ends a string, list or record within another, and sorts before all that could go on there.
const END: u8 = 0;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Data {
    /// The value of a pair that was emitted with none.
    Nothing,
    Null,
    Bool(bool),
    Number(f64),
    /// In decimal.
    BigInt(String),
    Text(String),
    List(Vec<Data>),
    Record(Vec<(String, Data)>),
}

/// The string that `bytes` encode, if they encode one.
#[inline]
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok()
}

/// Its last byte tells it from a BigInt.
#[inline]
pub(super) fn encode_number(number: f64) -> [u8; 10] {
    let mut bytes = [NUMBER, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    bytes[1..9].copy_from_slice(&Number::float_word(number).to_be_bytes());
    bytes
}

impl Data {
    pub fn is_key(&self) -> bool {
        match self {
            Self::List(items) => items.iter().all(Self::is_key),
            other => !matches!(other, Self::Nothing | Self::Null | Self::Record(_)),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            other => other.encode_within(out),
        }
    }

    fn encode_within(&self, out: &mut Vec<u8>) {
        match self {
            Self::Nothing => out.push(NOTHING),
            Self::Null => out.push(NULL),
            Self::Bool(bool) => out.push(if *bool { TRUE } else { FALSE }),
            Self::Number(float) => out.extend(encode_number(*float)),
            // It sorts among numbers by its nearest float, and then by its length and digits.
            Self::BigInt(decimal) => {
                let (digits, flip) = decimal.strip_prefix('-').map_or((decimal.as_str(), 0), |digits| (digits, 0xFF));
                out.extend(&encode_number(decimal.parse().unwrap_or_default())[..9]);
                out.push(1);
                out.extend(
                    (digits.len() as u32).to_be_bytes().into_iter().chain(digits.bytes()).map(|byte| byte ^ flip),
                );
            }
            Self::Text(text) => encode_text(text, out),
            Self::List(items) => {
                out.push(LIST);
                items.iter().for_each(|item| item.encode_within(out));
                out.push(END);
            }
            Self::Record(fields) => {
                out.push(RECORD);
                for (name, value) in fields {
                    encode_text(name, out);
                    value.encode_within(out);
                }
                out.push(END);
            }
        }
    }

    #[inline]
    pub fn decode(mut bytes: &[u8]) -> Result<Self> {
        if let [NUMBER, word @ .., 0] = bytes
            && let Ok(word) = word.try_into()
        {
            return Ok(Self::Number(Number::float(u64::from_be_bytes(word))));
        }
        as_text(bytes).map_or_else(|| Self::decode_within(&mut bytes), |text| Ok(Self::Text(text.to_owned())))
    }

    fn decode_within(bytes: &mut &[u8]) -> Result<Self> {
        Ok(match take(bytes, 1)?[0] {
            NOTHING => Self::Nothing,
            NULL => Self::Null,
            FALSE => Self::Bool(false),
            TRUE => Self::Bool(true),
            NUMBER => {
                let float = Number::float(u64::from_be_bytes(take(bytes, 8)?.try_into()?));
                if take(bytes, 1)? == [0] {
                    return Ok(Self::Number(float));
                }
                let (sign, flip) = if float < 0.0 { ("-", 0xFF) } else { ("", 0) };
                let len = u32::from_be_bytes(<[u8; 4]>::try_from(take(bytes, 4)?)?.map(|byte| byte ^ flip));
                Self::BigInt(
                    sign.chars().chain(take(bytes, len as usize)?.iter().map(|byte| char::from(byte ^ flip))).collect(),
                )
            }
            TEXT => {
                let len = memchr::memchr(END, bytes).context(DAMAGED)?;
                Self::Text(String::from_utf8(take(bytes, len + 1)?[..len].iter().map(|byte| byte - 1).collect())?)
            }
            tag @ (LIST | RECORD) => {
                let mut items = Vec::new();
                while bytes.first() != Some(&END) {
                    items.push(Self::decode_within(bytes)?);
                }
                take(bytes, 1)?;
                if tag == LIST {
                    return Ok(Self::List(items));
                }
                let (mut fields, mut items) = (Vec::new(), items.into_iter());
                while let (Some(Self::Text(name)), Some(value)) = (items.next(), items.next()) {
                    fields.push((name, value));
                }
                Self::Record(fields)
            }
            _ => bail!(DAMAGED),
        })
    }

    fn json(&self, out: &mut Vec<u8>) {
        let close = |bracket: u8, out: &mut Vec<u8>| {
            out.pop_if(|last| *last == b',');
            out.push(bracket);
        };
        match self {
            Self::Nothing | Self::Null => ().json(out),
            Self::Bool(bool) => bool.json(out),
            Self::Number(number) => out.extend_from_slice(ryu_js::Buffer::new().format(*number).as_bytes()),
            Self::BigInt(decimal) => out.extend_from_slice(decimal.as_bytes()),
            Self::Text(text) => text.json(out),
            Self::List(items) => {
                out.push(b'[');
                for item in items {
                    item.json(out);
                    out.push(b',');
                }
                close(b']', out);
            }
            Self::Record(fields) => {
                out.push(b'{');
                for (name, value) in fields {
                    name.json(out);
                    out.push(b':');
                    value.json(out);
                    out.push(b',');
                }
                close(b'}', out);
            }
        }
    }

    /// Appends it as a field of an output line.
    pub fn print(&self, is_key: bool, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => text.print(is_key, out),
            other => other.json(out),
        }
    }
}

const DAMAGED: &str = "a key or value is damaged";

/// Each byte goes up by one, which UTF-8 has room for, so that none is `END`.
fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.push(TEXT);
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(END);
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).context(DAMAGED)
}
