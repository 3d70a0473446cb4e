use std::fmt;

use crate::engine::Batch;
use crate::value::{Cell, FromValue, ToValue, Value, ValueRef, WrongType};

/// What can be emitted: a struct with `#[derive(Tuple)]`, or values in the order of the stream's
/// fields, as a Rust tuple, an array, a slice or a [`Row`].
pub trait Tuple {
    /// A struct's fields, which must be the stream's.
    const NAMES: Option<&'static [&'static str]> = None;

    fn width(&self) -> usize;

    fn cell(&self, index: usize) -> Cell<'_>;

    fn to_values(&self) -> Vec<Value> {
        (0..self.width()).map(|index| self.cell(index).view(|value| value.to_value())).collect()
    }
}

/// What a bolt can receive: a struct with `#[derive(Tuple)]`, which picks its fields by name, or
/// a whole [`Row`].
pub trait FromRow<'a>: Sized {
    const READS: &'static [&'static str];

    /// `columns` gives the place in the row of each of [`Self::READS`].
    fn from_row(row: Row<'a>, columns: &[usize]) -> Result<Self, Mismatch>;
}

/// A struct with `#[derive(Tuple)]`, whatever it borrows from.
pub trait Record: 'static {
    type At<'a>: Tuple + FromRow<'a>;
}

/// A field is missing, or of another type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(Box<str>);

/// A received tuple of any shape. It displays as a JSON object.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) names: &'a [String],
    pub(crate) index: usize,
}

impl<'a> Row<'a> {
    pub fn names(self) -> &'a [String] {
        self.names
    }

    /// Panics past the last field.
    #[inline(always)]
    pub fn value_at(self, column: usize) -> ValueRef<'a> {
        self.batch.value(column, self.index)
    }

    pub fn values(self) -> impl ExactSizeIterator<Item = ValueRef<'a>> {
        (0..self.names.len()).map(move |column| self.value_at(column))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, ValueRef<'a>)> {
        self.names.iter().map(String::as_str).zip(self.values())
    }

    #[inline]
    pub fn field<T: FromValue<'a>>(self, name: &str) -> Result<T, Mismatch> {
        self.field_at(self.column(name)?)
    }

    #[inline(always)]
    pub fn field_at<T: FromValue<'a>>(self, column: usize) -> Result<T, Mismatch> {
        T::from_value(self.value_at(column)).map_err(|wrong| self.mismatch(column, wrong))
    }

    /// Reads the row as a struct, for a bolt whose inputs differ in shape.
    pub fn parse<T: FromRow<'a>>(self) -> Result<T, Mismatch> {
        T::from_row(self, &self.columns(T::READS)?)
    }

    /// The place of each of these fields.
    pub fn columns(self, names: &[&str]) -> Result<Vec<usize>, Mismatch> {
        names.iter().map(|name| self.column(name)).collect()
    }

    #[inline]
    fn column(self, name: &str) -> Result<usize, Mismatch> {
        self.names.iter().position(|field| field == name).ok_or_else(|| {
            Mismatch(format!("no field `{name}`; the tuple has {}", self.names.join(", ")).into())
        })
    }

    #[cold]
    fn mismatch(self, column: usize, WrongType(expected): WrongType) -> Mismatch {
        let (name, found) = (&self.names[column], self.value_at(column).kind());
        Mismatch(format!("field `{name}`: expected {expected}, found {found}").into())
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        ValueRef::write_json_object(self.entries(), &mut json).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&json))
    }
}

impl<'a> FromRow<'a> for Row<'a> {
    const READS: &'static [&'static str] = &[];

    #[inline(always)]
    fn from_row(row: Row<'a>, _: &[usize]) -> Result<Self, Mismatch> {
        Ok(row)
    }
}

/// Some columns of a tuple.
#[doc(hidden)]
pub struct Picked<'a, T>(pub T, pub &'a [usize]);

impl<T: Tuple> Tuple for Picked<'_, T> {
    #[inline]
    fn width(&self) -> usize {
        self.1.len()
    }

    #[inline]
    fn cell(&self, index: usize) -> Cell<'_> {
        self.0.cell(self.1[index])
    }
}

impl Tuple for Row<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.names.len()
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> Cell<'_> {
        Cell::Plain(self.value_at(index))
    }
}

impl<T: Tuple + ?Sized> Tuple for &T {
    const NAMES: Option<&'static [&'static str]> = T::NAMES;

    #[inline(always)]
    fn width(&self) -> usize {
        T::width(self)
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> Cell<'_> {
        T::cell(self, index)
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<V: ToValue, $($generics)*> Tuple for $type {
            #[inline(always)]
            fn width(&self) -> usize {
                self.len()
            }

            #[inline(always)]
            fn cell(&self, index: usize) -> Cell<'_> {
                self[index].cell()
            }
        }
    )*};
}

sequences! {
    [] [V];
    [] Vec<V>;
    [const N: usize] [V; N];
}

macro_rules! rust_tuples {
    ($($width:literal: [$($index:tt $type:ident),*])*) => {$(
        impl<$($type: ToValue),*> Tuple for ($($type,)*) {
            #[inline(always)]
            fn width(&self) -> usize {
                $width
            }

            #[inline(always)]
            fn cell(&self, index: usize) -> Cell<'_> {
                match index {
                    $($index => self.$index.cell(),)*
                    _ => unreachable!("a field past the tuple's width"),
                }
            }
        }
    )*};
}

rust_tuples! {
    1: [0 A]
    2: [0 A, 1 B]
    3: [0 A, 1 B, 2 C]
    4: [0 A, 1 B, 2 C, 3 D]
    5: [0 A, 1 B, 2 C, 3 D, 4 E]
    6: [0 A, 1 B, 2 C, 3 D, 4 E, 5 F]
}
