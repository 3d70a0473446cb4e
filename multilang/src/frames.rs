//! Cuts a child's output into frames. No I/O.

/// Follows every message, in both directions. A child may end either line with CRLF.
pub const END: &[u8] = b"\nend\n";

#[derive(Default)]
pub struct Frames {
    buffer: Vec<u8>,
    /// Of the first frame that has not been taken.
    start: usize,
    /// No [`END`] starts before this, so a long frame is searched only once.
    searched: usize,
}

impl Frames {
    /// Drops what has been taken, and gives the buffer to append to.
    pub fn room(&mut self, bytes: usize) -> &mut Vec<u8> {
        self.buffer.drain(..self.start);
        if self.start > 0 {
            self.buffer.shrink_to(4 * bytes);
        }
        self.searched -= std::mem::take(&mut self.start);
        self.buffer.reserve(bytes);
        &mut self.buffer
    }

    pub fn has_frame(&mut self) -> bool {
        self.find_end().is_some()
    }

    pub fn take(&mut self) -> Option<&[u8]> {
        let next = self.find_end()?;
        let frame =
            std::mem::replace(&mut self.start, next)..std::mem::replace(&mut self.searched, next);
        Some(&self.buffer[frame])
    }

    /// Leaves `searched` at the end of the first frame, and gives the start of the next.
    fn find_end(&mut self) -> Option<usize> {
        const WORD: &[u8] = b"\nend";
        while let Some(at) = memchr::memmem::find(&self.buffer[self.searched..], WORD) {
            self.searched += at;
            let after = self.searched + WORD.len();
            match self.buffer[after..] {
                [b'\n', ..] => return Some(after + 1),
                [b'\r', b'\n', ..] => return Some(after + 2),
                [] | [b'\r'] => return None,
                _ => self.searched += 1,
            }
        }
        self.searched = self.buffer.len().saturating_sub(WORD.len() - 1).max(self.searched);
        None
    }

    /// What has not been taken.
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_the_same_wherever_reads_end() {
        let output = b"{\"a\":\n\"end\"}\nend\n[]\r\nend\r\n\nend\nending\nen";
        for size in 1..output.len() {
            let (mut frames, mut seen) = (Frames::default(), Vec::new());
            for piece in output.chunks(size) {
                frames.room(size).extend(piece);
                while let Some(frame) = frames.take() {
                    seen.push(String::from_utf8(frame.to_vec()).unwrap());
                }
            }
            assert_eq!(seen, ["{\"a\":\n\"end\"}", "[]\r", ""]);
            assert_eq!(frames.rest(), b"ending\nen");
        }
    }
}
