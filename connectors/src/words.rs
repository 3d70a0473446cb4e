//! Splitting at white space, without a branch for each byte.

use std::str::SplitWhitespace;

const BLOCK: usize = 64;
const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;

/// The same words as [`str::split_whitespace`], several times faster where the text is ASCII.
#[inline]
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    if text.is_ascii() {
        Words::Ascii(Ascii { text, block: 0, edges: edges(text.as_bytes(), true) })
    } else {
        Words::Unicode(text.split_whitespace())
    }
}

enum Words<'a> {
    Ascii(Ascii<'a>),
    Unicode(SplitWhitespace<'a>),
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        match self {
            Self::Ascii(ascii) => {
                let start = ascii.next_edge()?;
                Some(&ascii.text[start..ascii.next_edge()?])
            }
            Self::Unicode(words) => words.next(),
        }
    }
}

struct Ascii<'a> {
    text: &'a str,
    block: usize,
    /// A bit for each place in the block, not yet passed, where a word starts or ends.
    edges: u64,
}

impl Ascii<'_> {
    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            self.block += BLOCK;
            let (before, rest) = self.text.as_bytes().split_at_checked(self.block)?;
            self.edges = edges(rest, char::from(before[self.block - 1]).is_whitespace());
        }
        let edge = self.block + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

/// Of the first block of `text`. What lies past its end counts as white space.
fn edges(text: &[u8], after_space: bool) -> u64 {
    let mut padded = [b' '; BLOCK];
    let block = text.first_chunk().unwrap_or_else(|| {
        padded[..text.len()].copy_from_slice(text);
        &padded
    });
    let eights = block.as_chunks().0.iter().map(|&eight| spaces(u64::from_le_bytes(eight)));
    let spaces = eights.rev().fold(0, |all, eight| all << 8 | eight);
    spaces ^ (spaces << 1 | u64::from(after_space))
}

/// A bit for each of eight ASCII bytes that is a space or lies from tab to carriage return.
#[inline(always)]
fn spaces(bytes: u64) -> u64 {
    let from = |least: u8| bytes + ONES * u64::from(0x80 - least);
    let marks = (from(b'\t') ^ from(b'\r' + 1) ^ from(b' ') ^ from(b' ' + 1)) & HIGH_BITS;
    (marks >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str) {
        assert!(words(text).eq(text.split_whitespace()), "{text:?}");
    }

    #[test]
    fn it_agrees_with_the_standard_library() {
        for character in ('\0'..='\u{a0}').chain(['\u{3000}', '雨']) {
            for at in 0..=3 * BLOCK {
                check(&format!("{}{character}", "x".repeat(at)));
                check(&format!("{}{character}ab c", " ".repeat(at)));
            }
        }
        check("");
    }
}
