//! The values that a tuple holds, and how Rust's types map to them.

mod convert;
mod json;
pub(crate) mod key;
pub(crate) mod packed;
mod parse;
mod serial;
mod slot;

pub(crate) use self::slot::Slot;
pub use convert::{Cell, FromValue, ToValue, WrongType};
pub use packed::{List, MAX_DEPTH, Map, Pack, Packer};
pub use parse::{InvalidJson, Member};

/// An owned value. It displays as JSON.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// The decimal digits of an integer that does not fit an `i64`.
    BigInt(String),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    /// Keeps the order of its keys.
    Map(Vec<(String, Value)>),
}

/// A value borrowed from its batch. It displays as JSON.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Int(i64),
    BigInt(&'a str),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(List<'a>),
    Map(Map<'a>),
}

impl ValueRef<'_> {
    pub fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(int) => Value::Int(int),
            Self::BigInt(digits) => Value::BigInt(digits.to_owned()),
            Self::Float(float) => Value::Float(float),
            Self::Text(text) => Value::Text(text.to_owned()),
            Self::Bytes(bytes) => Value::Bytes(bytes.to_owned()),
            Self::List(items) => Value::List(items.map(ValueRef::to_value).collect()),
            Self::Map(entries) => {
                Value::Map(entries.map(|(key, value)| (key.to_owned(), value.to_value())).collect())
            }
        }
    }

    /// As a time: a number is milliseconds since 1970, and text is RFC 3339.
    #[inline]
    pub fn unix_millis(self) -> Option<i64> {
        match self {
            Self::Int(millis) => Some(millis),
            Self::Float(millis) if millis.is_finite() => Some(millis.floor() as i64),
            Self::Text(text) => text.parse().ok().map(jiff::Timestamp::as_millisecond),
            _ => None,
        }
    }

    /// The type, as an error message names it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Int(_) | Self::BigInt(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident,)*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

value_from! {
    bool => Bool,
    i32 => Int,
    i64 => Int,
    f64 => Float,
    &str => Text,
    String => Text,
}
