//! Searching text that is mostly too short for `memchr` to repay its call.

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The first place of any of the `wanted` bytes. It looks at eight bytes at a time.
#[inline(always)]
pub fn find<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Option<usize> {
    let first_in = |word: &[u8; 8]| {
        // The lowest bit that is set lies in the first byte that is zero.
        let zeros = wanted.iter().fold(0, |zeros, &byte| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            zeros | (differences.wrapping_sub(ONES) & !differences & (ONES << 7))
        });
        (zeros != 0).then_some(zeros.trailing_zeros() as usize / 8)
    };
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().position(|byte| wanted.contains(byte));
    };
    for (index, word) in bytes.as_chunks().0.iter().enumerate() {
        if let Some(at) = first_in(word) {
            return Some(index * 8 + at);
        }
    }
    first_in(last).map(|at| bytes.len() - 8 + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_wanted_bytes_is_found_at_every_place() {
        for length in 0..30 {
            let mut bytes = vec![0xac; length];
            assert_eq!(find(&bytes, *b",\n"), None);
            for at in (0..length).rev() {
                bytes[at] = b",\n"[at % 2];
                assert_eq!(find(&bytes, *b",\n"), Some(at));
            }
        }
    }
}
