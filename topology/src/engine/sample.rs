use smallvec::SmallVec;

use crate::Tuple;
use crate::value::packed::Packer;
use crate::value::{Cell, List, ValueRef};

const MAX_VALUE_BYTES: usize = 200;

/// A tuple with its long values cut short, to be shown to a person.
#[derive(Default)]
pub struct Sample(SmallVec<[u8; 80]>);

impl Sample {
    pub fn json_of(tuple: &impl Tuple, names: &[String]) -> String {
        let mut sample = Self::default();
        sample.take(tuple, &mut Vec::new());
        sample.to_json(names)
    }

    #[inline]
    pub fn take(&mut self, tuple: &impl Tuple, scratch: &mut Vec<u8>) {
        scratch.clear();
        let mut packer = Packer::new(scratch);
        for index in 0..tuple.width() {
            tuple.cell(index).view(|value| shorten(value, &mut packer));
        }
        self.0.clear();
        self.0.extend_from_slice(scratch);
    }

    /// A tuple of the wrong width shows as a list.
    pub fn to_json(&self, names: &[String]) -> String {
        let values = List(&self.0);
        if values.count() != names.len() {
            return ValueRef::List(values).to_string();
        }
        let mut json = Vec::new();
        let entries = names.iter().map(String::as_str).zip(values);
        ValueRef::write_json_object(entries, &mut json).expect("writing to memory");
        String::from_utf8_lossy(&json).into_owned()
    }
}

#[inline(always)]
fn shorten(value: ValueRef, packer: &mut Packer) {
    match value {
        ValueRef::Text(text) | ValueRef::BigInt(text) if text.len() > MAX_VALUE_BYTES => {
            packer.value(&[&text[..text.floor_char_boundary(MAX_VALUE_BYTES)], "…"].concat());
        }
        ValueRef::Bytes(bytes) if bytes.len() > MAX_VALUE_BYTES => {
            packer.value(&bytes[..MAX_VALUE_BYTES]);
        }
        ValueRef::List(items) if items.0.len() > 2 * MAX_VALUE_BYTES => packer.value("[…]"),
        ValueRef::Map(entries) if entries.0.len() > 2 * MAX_VALUE_BYTES => packer.value("{…}"),
        short => packer.cell(Cell::Plain(short)),
    }
}
