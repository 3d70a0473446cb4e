//! The tagged encoding of values that have no column type of their own.
//!
//! A value is a tag, then eight bytes for a number, or a length and that many bytes. A list's
//! bytes are its items; a map's are its keys and values in turn.

use super::{Cell, ToValue, ValueRef};

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 256;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const BIG_INT: u8 = 5;
const TEXT: u8 = 6;
const BYTES: u8 = 7;
const LIST: u8 = 8;
const MAP: u8 = 9;

/// A value that has to be built up, such as a list.
pub trait Pack {
    /// Writes exactly one value.
    fn pack(&self, packer: &mut Packer);
}

/// Writes values one after another.
pub struct Packer<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
    pub(crate) too_deep: bool,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, depth: 0, too_deep: false }
    }

    #[inline]
    pub fn value(&mut self, value: &(impl ToValue + ?Sized)) {
        self.cell(value.cell());
    }

    pub fn list<T: ToValue>(&mut self, items: impl IntoIterator<Item = T>) {
        self.nest(LIST, |packer| items.into_iter().for_each(|item| packer.value(&item)));
    }

    pub fn map<K: AsRef<str>, V: ToValue>(&mut self, entries: impl IntoIterator<Item = (K, V)>) {
        self.nest(MAP, |packer| {
            for (key, value) in entries {
                packer.value(key.as_ref());
                packer.value(&value);
            }
        });
    }

    #[inline]
    pub(crate) fn cell(&mut self, cell: Cell) {
        match cell {
            Cell::Nested(nested) => nested.pack(self),
            Cell::Plain(ValueRef::Null) => self.out.push(NULL),
            Cell::Plain(ValueRef::Bool(flag)) => self.out.push(if flag { TRUE } else { FALSE }),
            Cell::Plain(ValueRef::Int(int)) => self.number(INT, int.to_le_bytes()),
            Cell::Plain(ValueRef::Float(float)) => self.number(FLOAT, float.to_le_bytes()),
            Cell::Plain(ValueRef::BigInt(digits)) => self.sized(BIG_INT, digits.as_bytes()),
            Cell::Plain(ValueRef::Text(text)) => self.sized(TEXT, text.as_bytes()),
            Cell::Plain(ValueRef::Bytes(bytes)) => self.sized(BYTES, bytes),
            Cell::Plain(ValueRef::List(List(bytes))) => self.copy_nested(LIST, bytes),
            Cell::Plain(ValueRef::Map(Map(bytes))) => self.copy_nested(MAP, bytes),
        }
    }

    #[inline]
    fn number(&mut self, tag: u8, bytes: [u8; 8]) {
        self.out.push(tag);
        self.out.extend_from_slice(&bytes);
    }

    #[inline]
    fn sized(&mut self, tag: u8, bytes: &[u8]) {
        self.out.push(tag);
        self.out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.out.extend_from_slice(bytes);
    }

    fn copy_nested(&mut self, tag: u8, bytes: &[u8]) {
        let start = self.out.len();
        self.sized(tag, bytes);
        // At the top it is as deep as it was; inside another value it is deeper.
        self.too_deep |= self.depth > 0 && !is_one_value(&self.out[start..], self.depth);
    }

    fn nest(&mut self, tag: u8, contents: impl FnOnce(&mut Self)) {
        self.sized(tag, &[]);
        if self.depth == MAX_DEPTH {
            self.too_deep = true;
            return;
        }
        let start = self.out.len();
        self.depth += 1;
        contents(self);
        self.depth -= 1;
        let length = (self.out.len() - start) as u32;
        self.out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
}

/// Takes one value off the front.
#[inline]
pub(crate) fn unpack<'a>(bytes: &mut &'a [u8]) -> Option<ValueRef<'a>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    fn sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(take(bytes)?) as usize;
        bytes.split_off(..length)
    }
    Some(match *bytes.split_off_first()? {
        NULL => ValueRef::Null,
        FALSE => ValueRef::Bool(false),
        TRUE => ValueRef::Bool(true),
        INT => ValueRef::Int(i64::from_le_bytes(take(bytes)?)),
        FLOAT => ValueRef::Float(f64::from_le_bytes(take(bytes)?)),
        BIG_INT => ValueRef::BigInt(str::from_utf8(sized(bytes)?).ok()?),
        TEXT => ValueRef::Text(str::from_utf8(sized(bytes)?).ok()?),
        BYTES => ValueRef::Bytes(sized(bytes)?),
        LIST => ValueRef::List(List(sized(bytes)?)),
        MAP => ValueRef::Map(Map(sized(bytes)?)),
        _ => return None,
    })
}

/// Whether `bytes` is exactly one well-formed value, given that it lies `depth` deep.
pub(crate) fn is_one_value(mut bytes: &[u8], depth: usize) -> bool {
    take_valid(&mut bytes, depth).is_some() && bytes.is_empty()
}

fn take_valid<'a>(bytes: &mut &'a [u8], depth: usize) -> Option<ValueRef<'a>> {
    let value = unpack(bytes)?;
    match value {
        ValueRef::List(_) | ValueRef::Map(_) if depth >= MAX_DEPTH => return None,
        ValueRef::List(List(mut items)) => {
            while !items.is_empty() {
                take_valid(&mut items, depth + 1)?;
            }
        }
        ValueRef::Map(Map(mut entries)) => {
            while !entries.is_empty() {
                let ValueRef::Text(_) = unpack(&mut entries)? else { return None };
                take_valid(&mut entries, depth + 1)?;
            }
        }
        _ => {}
    }
    Some(value)
}

/// The items of a borrowed list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for List<'a> {
    type Item = ValueRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<ValueRef<'a>> {
        unpack(&mut self.0)
    }
}

/// The keys and values of a borrowed map, in their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Map<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Map<'a> {
    type Item = (&'a str, ValueRef<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let ValueRef::Text(key) = unpack(&mut self.0)? else { return None };
        Some((key, unpack(&mut self.0)?))
    }
}
