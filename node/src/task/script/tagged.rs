//! Keys and values as a tab sends and gets them: JSON, with a tag on what JSON cannot say.
//!
//! `[]` is no value, `["l", …]` an array, `["o", name, value, …]` an object, `["n", "12"]` a BigInt, and
//! `["f", 1]` infinity.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::data::Data;

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nothing => [(); 0].serialize(serializer),
            Self::Null => serializer.serialize_unit(),
            Self::Bool(bool) => bool.serialize(serializer),
            Self::Number(number) if number.is_infinite() => ("f", number.signum()).serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::BigInt(decimal) => ("n", decimal).serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(items) => {
                let mut list = serializer.serialize_seq(None)?;
                list.serialize_element("l")?;
                items.iter().try_for_each(|item| list.serialize_element(item))?;
                list.end()
            }
            Self::Record(fields) => {
                let mut list = serializer.serialize_seq(None)?;
                list.serialize_element("o")?;
                for (name, value) in fields {
                    list.serialize_element(name)?;
                    list.serialize_element(value)?;
                }
                list.end()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Tagged)
    }
}

struct Tagged;

impl<'de> Visitor<'de> for Tagged {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key or a value")
    }

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Null)
    }

    fn visit_bool<E>(self, bool: bool) -> Result<Data, E> {
        Ok(Data::Bool(bool))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Data, E> {
        Ok(Data::Number(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Data, E> {
        Ok(Data::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Data, E> {
        Ok(Data::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Data, E> {
        Ok(Data::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Data, A::Error> {
        let Some(tag) = list.next_element()? else { return Ok(Data::Nothing) };
        let items = std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<Vec<_>, _>>()?;
        untag(tag, items).ok_or_else(|| A::Error::custom("a tagged value is malformed"))
    }
}

fn untag(tag: char, items: Vec<Data>) -> Option<Data> {
    match (tag, &items[..]) {
        _ if items.contains(&Data::Nothing) => None,
        ('l', _) => Some(Data::List(items)),
        ('o', _) if items.len().is_multiple_of(2) => {
            let mut items = items.into_iter();
            let field = |name, value| if let Data::Text(name) = name { Some((name, value)) } else { None };
            std::iter::from_fn(|| Some(field(items.next()?, items.next()?))).collect::<Option<_>>().map(Data::Record)
        }
        ('n', [Data::Text(decimal)]) => {
            let digits = decimal.strip_prefix('-').unwrap_or(decimal).as_bytes();
            let is_shortest = decimal == "0" || matches!(digits, [b'1'..=b'9', ..]);
            (is_shortest && digits.iter().all(u8::is_ascii_digit)).then(|| Data::BigInt(decimal.clone()))
        }
        ('f', [Data::Number(sign)]) => Some(Data::Number(f64::INFINITY.copysign(*sign))),
        _ => None,
    }
}
