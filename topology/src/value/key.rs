//! The hash that routes keys. It depends on values alone, and must be the same in every release.

use std::hint::select_unpredictable;

use xxhash_rust::xxh3::xxh3_64;

use super::{Cell, Slot, ValueRef};

// The hexadecimal digits of pi, made odd.
const PI: [u64; 4] =
    [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7345, 0xa409_3822_299f_31d1, 0x082e_fa98_ec4e_6c89];

/// Both halves of a product, which depend on every bit of the factors, and not linearly.
#[inline(always)]
pub(crate) fn fold(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

/// Adds the next field to a key's hash, which starts at zero.
#[inline(always)]
pub(crate) fn extend(hash: u64, field: Cell) -> u64 {
    let field = match field {
        Cell::Plain(ValueRef::Text(text)) => of_bytes(text.as_bytes()),
        Cell::Plain(ValueRef::Int(int)) => of_int(int),
        other => other.view(of_value),
    };
    combine(hash, field)
}

/// The hash of a key whose one field is this UTF-8.
#[inline(always)]
pub(crate) fn of_one_text(text: &[u8]) -> u64 {
    combine(0, of_bytes(text))
}

/// As [`of_one_text`], with no branch on the length, which words and keys would mostly mispredict.
#[inline(always)]
pub(crate) fn of_short_text(slot: &Slot) -> u64 {
    let (length, bytes) = (slot.short().len(), slot.padded());
    if length == 0 {
        return of_one_text(&[]);
    }
    let ([front, back], is_tiny) = (overlapping_words(bytes, length.max(4)), length < 4);
    let front = select_unpredictable(is_tiny, tiny_word(bytes, length), front);
    let words = [front, select_unpredictable(is_tiny, 0, back)];
    combine(0, of_words(words, length))
}

/// Keys fall into this many groups, which are what moves between tasks.
pub(crate) const GROUPS: u32 = 1 << 16;

#[inline(always)]
pub(crate) fn group(hash: u64) -> u16 {
    (hash >> 48) as u16
}

/// Splits the groups evenly among `count` tasks.
#[inline(always)]
pub(crate) fn pick(hash: u64, count: usize) -> usize {
    usize::from(group(hash)) * count / GROUPS as usize
}

#[inline(always)]
fn combine(hash: u64, next: u64) -> u64 {
    (hash.rotate_left(29) ^ next).wrapping_mul(PI[2])
}

#[inline(always)]
fn of_int(int: i64) -> u64 {
    fold(int as u64 ^ PI[0], PI[3])
}

#[inline(always)]
fn of_bytes(bytes: &[u8]) -> u64 {
    if !(1..=16).contains(&bytes.len()) {
        return xxh3_64(bytes);
    }
    of_words(words(bytes), bytes.len())
}

#[inline(always)]
fn of_words([front, back]: [u64; 2], length: usize) -> u64 {
    fold(front ^ PI[0], back ^ PI[1]).wrapping_add(length as u64)
}

/// Two words that hold every one of 1 to 16 bytes.
#[inline(always)]
fn words(bytes: &[u8]) -> [u64; 2] {
    match bytes.len() {
        length @ ..4 => [tiny_word(bytes, length), 0],
        length => overlapping_words(bytes, length),
    }
}

#[inline(always)]
fn tiny_word(bytes: &[u8], length: usize) -> u64 {
    u32::from_le_bytes([bytes[0], bytes[length / 2], bytes[length - 1], 0]).into()
}

#[inline(always)]
fn overlapping_words(bytes: &[u8], length: usize) -> [u64; 2] {
    let word = |at: usize| u64::from(u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()));
    let step = length / 8 * 4;
    [word(0) << 32 | word(step), word(length - 4) << 32 | word(length - 4 - step)]
}

fn of_value(value: ValueRef) -> u64 {
    const INT_RANGE: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
    match value {
        ValueRef::Null => PI[1],
        ValueRef::Bool(flag) => PI[2] + u64::from(flag),
        ValueRef::Int(int) => of_int(int),
        // A whole float is the same key as the integer: JavaScript cannot tell them apart.
        ValueRef::Float(float) if float.fract() == 0.0 && INT_RANGE.contains(&float) => {
            of_int(float as i64)
        }
        ValueRef::Float(float) if float.fract() == 0.0 => {
            of_bytes(format!("{float:.0}").as_bytes())
        }
        ValueRef::Float(float) if float.is_nan() => PI[3],
        ValueRef::Float(float) => of_int(float.to_bits() as i64),
        ValueRef::BigInt(text) | ValueRef::Text(text) => of_bytes(text.as_bytes()),
        ValueRef::Bytes(bytes) => of_bytes(bytes),
        ValueRef::List(items) => items.map(of_value).fold(PI[0], combine),
        ValueRef::Map(entries) => entries
            .map(|(key, value)| fold(combine(of_bytes(key.as_bytes()), of_value(value)), PI[1]))
            .fold(PI[3], u64::wrapping_add),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{ToValue, Value};

    fn hash(key: impl ToValue) -> u64 {
        extend(0, key.cell())
    }

    #[test]
    fn equal_values_are_one_key_whatever_their_type() {
        assert_eq!(hash(1.0), hash(1));
        assert_eq!(of_one_text(b"storm"), hash("storm"));
        assert_eq!(hash(-0.0), hash(0));
        assert_eq!(hash(2f64.powi(70)), hash(1u128 << 70));
        assert_eq!(hash(vec![1.0, 2.0]), hash(Value::List(vec![1.into(), 2.into()])));
        let map = |keys: [&str; 2]| Value::Map(keys.map(|key| (key.into(), key.into())).into());
        assert_eq!(hash(map(["a", "b"])), hash(map(["b", "a"])));
    }

    #[test]
    fn a_text_in_a_slot_is_the_same_key() {
        for length in 0..=Slot::CAPACITY {
            let (text, mut slot) = (&"abcdefghijklmno"[..length], Slot::EMPTY);
            slot.fill(text.as_bytes());
            assert_eq!(of_short_text(&slot), hash(text), "{text}");
        }
    }

    #[test]
    fn hashes_never_change() {
        let hashes = [hash("a"), hash("storm"), hash("a key of over sixteen bytes"), hash(42)];
        assert_eq!(
            hashes,
            [3146177990552880798, 12886213983992462372, 2138708573600762584, 5001484498508349755]
        );
    }

    #[test]
    fn similar_keys_spread_evenly() {
        let families: [fn(i64) -> u64; 4] =
            [hash, |n| hash(n << 32), |n| hash(n.to_string()), |n| hash(format!("user-{n:08}"))];
        for family in families {
            let mut tasks = [0; 20];
            (0..40_000).for_each(|n| tasks[pick(family(n), 20)] += 1);
            assert!(tasks.iter().all(|keys| (1800..2200).contains(keys)), "{tasks:?}");
        }
    }
}
