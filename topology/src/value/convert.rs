use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use super::packed::{Packer, unpack};
use super::{List, Map, Pack, Value, ValueRef};

/// A value on its way into a batch.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Plain(ValueRef<'a>),
    Nested(&'a dyn Pack),
}

impl Cell<'_> {
    /// Shows `look` the value as its receiver will see it.
    pub(crate) fn view<R>(self, look: impl FnOnce(ValueRef) -> R) -> R {
        if let Self::Plain(value) = self {
            return look(value);
        }
        let mut packed = Vec::new();
        Packer::new(&mut packed).cell(self);
        look(unpack(&mut &packed[..]).expect("`Pack` writes one value"))
    }
}

/// A type that a tuple's field can be written from.
pub trait ToValue {
    fn cell(&self) -> Cell<'_>;
}

/// A type that a tuple's field can be read as.
pub trait FromValue<'a>: Sized {
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType>;
}

/// What was expected, such as "text".
#[derive(Clone, Copy, Debug)]
pub struct WrongType(pub &'static str);

macro_rules! plain {
    ($($type:ty, |$source:ident| $value:expr;)*) => {$(
        impl ToValue for $type {
            #[inline(always)]
            fn cell(&self) -> Cell<'_> {
                let $source = self;
                Cell::Plain($value)
            }
        }
    )*};
}

plain! {
    bool, |flag| ValueRef::Bool(*flag);
    f32, |float| ValueRef::Float(f64::from(*float));
    f64, |float| ValueRef::Float(*float);
    str, |text| ValueRef::Text(text);
    String, |text| ValueRef::Text(text);
    Cow<'_, str>, |text| ValueRef::Text(text);
    [u8], |bytes| ValueRef::Bytes(bytes);
    Vec<u8>, |bytes| ValueRef::Bytes(bytes);
    ValueRef<'_>, |value| *value;
    List<'_>, |items| ValueRef::List(*items);
    Map<'_>, |entries| ValueRef::Map(*entries);
}

macro_rules! readable {
    ($($type:ty, $expected:literal, { $($pattern:pat => $value:expr),* })*) => {$(
        impl<'a> FromValue<'a> for $type {
            #[inline(always)]
            fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
                match value {
                    $($pattern => Ok($value),)*
                    _ => Err(WrongType($expected)),
                }
            }
        }
    )*};
}

readable! {
    bool, "a bool", { ValueRef::Bool(flag) => flag }
    f32, "a number", { ValueRef::Float(float) => float as f32, ValueRef::Int(int) => int as f32 }
    f64, "a number", { ValueRef::Float(float) => float, ValueRef::Int(int) => int as f64 }
    &'a str, "text", { ValueRef::Text(text) => text }
    String, "text", { ValueRef::Text(text) => text.to_owned() }
    Cow<'a, str>, "text", { ValueRef::Text(text) => Cow::Borrowed(text) }
    &'a [u8], "bytes", { ValueRef::Bytes(bytes) => bytes }
    Vec<u8>, "bytes", { ValueRef::Bytes(bytes) => bytes.to_owned() }
    List<'a>, "a list", { ValueRef::List(items) => items }
    Map<'a>, "a map", { ValueRef::Map(entries) => entries }
}

// `u8` is left out, so that `Vec<u8>` can mean bytes.
macro_rules! integers {
    ($($type:ty),*) => {$(
        impl ToValue for $type {
            #[inline(always)]
            fn cell(&self) -> Cell<'_> {
                match (*self).try_into().ok() {
                    Some(int) => Cell::Plain(ValueRef::Int(int)),
                    None => Cell::Nested(self),
                }
            }
        }

        impl Pack for $type {
            fn pack(&self, packer: &mut Packer) {
                packer.value(&ValueRef::BigInt(&self.to_string()));
            }
        }

        impl FromValue<'_> for $type {
            #[inline(always)]
            fn from_value(value: ValueRef) -> Result<Self, WrongType> {
                let fitted = match value {
                    ValueRef::Int(int) => int.try_into().ok(),
                    ValueRef::BigInt(digits) => digits.parse().ok(),
                    _ => None,
                };
                fitted.ok_or(WrongType(concat!("an integer that fits ", stringify!($type))))
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u16, u32, u64, u128, usize);

impl<T: ToValue + ?Sized> ToValue for &T {
    #[inline(always)]
    fn cell(&self) -> Cell<'_> {
        T::cell(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    #[inline(always)]
    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Plain(ValueRef::Null), T::cell)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    #[inline(always)]
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
        match value {
            ValueRef::Null => Ok(None),
            value => T::from_value(value).map(Some),
        }
    }
}

impl<'a> FromValue<'a> for ValueRef<'a> {
    #[inline(always)]
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
        Ok(value)
    }
}

impl FromValue<'_> for Value {
    fn from_value(value: ValueRef) -> Result<Self, WrongType> {
        Ok(value.to_value())
    }
}

impl ToValue for Value {
    #[inline]
    fn cell(&self) -> Cell<'_> {
        Cell::Plain(match self {
            Self::Null => ValueRef::Null,
            Self::Bool(flag) => ValueRef::Bool(*flag),
            Self::Int(int) => ValueRef::Int(*int),
            Self::BigInt(digits) => ValueRef::BigInt(digits),
            Self::Float(float) => ValueRef::Float(*float),
            Self::Text(text) => ValueRef::Text(text),
            Self::Bytes(bytes) => ValueRef::Bytes(bytes),
            Self::List(_) | Self::Map(_) => return Cell::Nested(self),
        })
    }
}

impl Pack for Value {
    fn pack(&self, packer: &mut Packer) {
        match self {
            Self::List(items) => packer.list(items),
            Self::Map(entries) => packer.map(entries.iter().map(|(key, value)| (key, value))),
            plain => packer.value(plain),
        }
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $type:ty, $shape:ident;)*) => {$(
        impl<$($generics)*> ToValue for $type {
            fn cell(&self) -> Cell<'_> {
                Cell::Nested(self)
            }
        }

        impl<$($generics)*> Pack for $type {
            fn pack(&self, packer: &mut Packer) {
                packer.$shape(self);
            }
        }
    )*};
}

collections! {
    [T: ToValue] Vec<T>, list;
    [K: AsRef<str>, V: ToValue] BTreeMap<K, V>, map;
    [K: AsRef<str>, V: ToValue, S] HashMap<K, V, S>, map;
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
        List::from_value(value)?.map(T::from_value).collect()
    }
}

impl<'a, V: FromValue<'a>> FromValue<'a> for BTreeMap<String, V> {
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
        collect_map(value)
    }
}

impl<'a, V: FromValue<'a>, S: BuildHasher + Default> FromValue<'a> for HashMap<String, V, S> {
    fn from_value(value: ValueRef<'a>) -> Result<Self, WrongType> {
        collect_map(value)
    }
}

fn collect_map<'a, V: FromValue<'a>, M: FromIterator<(String, V)>>(
    value: ValueRef<'a>,
) -> Result<M, WrongType> {
    Map::from_value(value)?
        .map(|(key, value)| Ok((key.to_owned(), V::from_value(value)?)))
        .collect()
}
