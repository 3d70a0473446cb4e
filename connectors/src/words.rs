//! Splitting at white space, without a branch for each byte.

const BLOCK: usize = 64;
const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;

/// The same words as [`str::split_whitespace`], several times faster where the text is ASCII.
#[inline]
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let spaces = block_spaces(text, 0);
    Words { text, block: 0, spaces, edges: spaces ^ (spaces << 1 | 1) }
}

struct Words<'a> {
    text: &'a str,
    block: usize,
    spaces: u64,
    /// A bit for each place in the block, not yet passed, where a word starts or ends.
    edges: u64,
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let start = self.next_edge()?;
        Some(&self.text[start..self.next_edge()?])
    }
}

impl Words<'_> {
    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            if self.text.len() - self.block < BLOCK {
                return None;
            }
            self.block += BLOCK;
            let before = self.spaces >> (BLOCK - 1);
            self.spaces = block_spaces(self.text, self.block);
            self.edges = self.spaces ^ (self.spaces << 1 | before);
        }
        let edge = self.block + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

/// A bit for each byte of a block that is white space, or lies past the end of the text.
fn block_spaces(text: &str, start: usize) -> u64 {
    let end = text.len().min(start + BLOCK);
    let mut padded = [b' '; BLOCK];
    // A short last block is read with what comes before it, which is then shifted out.
    let (block, extra) = match text.as_bytes()[..end].last_chunk::<BLOCK>() {
        Some(block) => (block, BLOCK - (end - start)),
        None => {
            padded[..end].copy_from_slice(&text.as_bytes()[..end]);
            (&padded, 0)
        }
    };
    let eights = block.as_chunks().0.iter().map(|&eight| u64::from_le_bytes(eight));
    if eights.clone().fold(0, |all, eight| all | eight) & HIGH_BITS != 0 {
        return unicode_spaces(text, start, end);
    }
    let letters = !eights.rev().fold(0, |all, eight| all << 8 | ascii_spaces(eight));
    !letters.unbounded_shr(extra as u32)
}

fn unicode_spaces(text: &str, start: usize, end: usize) -> u64 {
    let first = text.floor_char_boundary(start);
    let mut spaces = u64::MAX.unbounded_shl((end - start) as u32);
    for (at, space) in text[first..text.ceil_char_boundary(end)].match_indices(char::is_whitespace)
    {
        let bytes = (first + at).max(start)..(first + at + space.len()).min(end);
        bytes.for_each(|byte| spaces |= 1 << (byte - start));
    }
    spaces
}

/// A bit for each of eight ASCII bytes that is a space or lies from tab to carriage return.
#[inline(always)]
fn ascii_spaces(bytes: u64) -> u64 {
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
                check(&format!("{}{character}{}", "x".repeat(at), "yz ".repeat(30)));
            }
        }
        check("");
    }
}
