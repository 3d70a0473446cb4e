//! Splitting at white space, without a branch for each byte.

use wide::u8x16;

const BLOCK: usize = 64;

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
    #[allow(unsafe_code)]
    fn next(&mut self) -> Option<&'a str> {
        let (start, end) = (self.next_edge()?, self.next_edge()?);
        // SAFETY: edges come in order, each beside a whole character of white space or at an end of
        // the text.
        Some(unsafe { self.text.get_unchecked(start..end) })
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
    let lanes = bytemuck::cast::<_, [u8x16; BLOCK / 16]>(*block);
    if lanes.iter().fold(u8x16::ZERO, |all, &lane| all | lane).to_bitmask() != 0 {
        return unicode_spaces(text, start, end);
    }
    let letters = !lanes.iter().rev().fold(0, |all, &lane| all << 16 | ascii_spaces(lane));
    !letters.unbounded_shr(extra as u32)
}

#[inline(never)]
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

/// A bit for each byte that is a space or lies from tab to carriage return.
#[inline(always)]
fn ascii_spaces(bytes: u8x16) -> u64 {
    let past_tab = bytes - u8x16::splat(b'\t');
    let controls = past_tab.min(u8x16::splat(b'\r' - b'\t')).simd_eq(past_tab);
    (controls | bytes.simd_eq(u8x16::splat(b' '))).to_bitmask().into()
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
