//! Sixteen bytes that hold a short text or blob, or say where a longer one lies.
//!
//! Most keys and words are short. In a slot they are copied, hashed and compared as two numbers,
//! with no branch on their length.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// A short value is padded with zeros, and its length comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Slot([u64; 2]);

const LAST: usize = size_of::<Slot>() - 1;
/// In place of the length.
const LONG: u64 = 0x80 << 56;

impl Slot {
    pub const CAPACITY: usize = LAST;
    pub const EMPTY: Self = Self([0; 2]);

    /// For a value that lies there in some other buffer.
    #[inline(always)]
    pub const fn long(range: Range<usize>) -> Self {
        Self([range.start as u64, (range.end as u64 | LONG).to_le()])
    }

    /// Puts a value that fits in an empty slot, as overlapping pieces of a fixed size. That saves a
    /// call to `memcpy`, whose branches on the length are mostly mispredicted.
    #[inline(always)]
    pub fn fill(&mut self, value: &[u8]) {
        let (place, length) = (bytemuck::bytes_of_mut(self), value.len());
        let mut copy =
            |at: usize, size| place[at..at + size].copy_from_slice(&value[at..at + size]);
        let step = length.wrapping_sub(4).min(4);
        match length {
            0 => {}
            1..4 => [0, length / 2, length - 1].into_iter().for_each(|at| copy(at, 1)),
            _ => [0, step, length - 4 - step, length - 4].into_iter().for_each(|at| copy(at, 4)),
        }
        place[LAST] = length as u8;
    }

    /// Splits a value off the front of `bytes`, if they have that many and it fits.
    #[inline(always)]
    pub fn take(bytes: &mut &[u8], length: usize) -> Option<Self> {
        const KEPT: [u8; 2 * LAST + 1] = {
            let mut kept = [0; _];
            *kept.first_chunk_mut().unwrap() = [0xff; LAST];
            kept
        };
        let (mask, padded) =
            (KEPT[LAST.checked_sub(length)?..].first_chunk()?, bytes.first_chunk());
        let (value, mut slot) = (bytes.split_off(..length)?, Self::EMPTY);
        let Some(padded) = padded else {
            slot.fill(value);
            return Some(slot);
        };
        let bits = u128::from_le_bytes(*padded) & u128::from_le_bytes(*mask);
        Some(bytemuck::cast((bits | (length as u128) << (8 * LAST)).to_le_bytes()))
    }

    #[inline(always)]
    pub fn is_short(self) -> bool {
        u64::from_le(self.0[1]) & LONG == 0
    }

    /// The value of a short slot.
    #[inline(always)]
    pub fn short(&self) -> &[u8] {
        &self.padded()[..usize::from(self.padded()[LAST]) & Self::CAPACITY]
    }

    #[inline(always)]
    pub fn padded(&self) -> &[u8; size_of::<Self>()] {
        bytemuck::cast_ref(self)
    }

    /// Where the value of a long slot lies.
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.0[0] as usize..(u64::from_le(self.0[1]) & !LONG) as usize
    }

    #[inline(always)]
    pub fn value<'a>(&'a self, long_values: &'a [u8]) -> &'a [u8] {
        if self.is_short() { self.short() } else { &long_values[self.range()] }
    }

    #[inline(always)]
    pub fn halves(self) -> [u64; 2] {
        self.0
    }

    /// Long values are not looked at.
    pub fn have_only_ascii(slots: &[Self]) -> bool {
        let bits = |slot: &Self| if slot.is_short() { slot.0[0] | slot.0[1] } else { 0 };
        slots.iter().fold(0, |all, slot| all | bits(slot)).to_ne_bytes().is_ascii()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_any_length_that_fits_comes_back_whole() {
        let bytes = [0xff, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 0xff];
        for length in 0..=Slot::CAPACITY {
            let mut slot = Slot::EMPTY;
            slot.fill(&bytes[..length]);
            assert_eq!(slot.value(&[]), &bytes[..length]);
            assert_eq!(Slot::have_only_ascii(&[Slot::long(0x80..0xff), slot]), length == 0);
            for source in [&bytes[..length], &bytes.repeat(2)] {
                let mut rest = source;
                assert_eq!(Slot::take(&mut rest, length), Some(slot));
                assert_eq!(rest, &source[length..]);
            }
        }
        assert_eq!(Slot::long(1..3).value(b"abcd"), b"bc");
        assert_eq!([2, 16].map(|length| Slot::take(&mut &[1][..], length)), [None; 2]);
        assert_eq!(Slot::take(&mut &[1; 40][..], 16), None);
    }
}
