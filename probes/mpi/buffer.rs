//! Memory for messages, which is bytes to most operations and words to those that add.

use std::ops::{Deref, DerefMut, Range};
use std::slice;

use rsmpi::Count;

pub const WORD: usize = size_of::<u64>();
const PAGE: usize = 4096;

/// Bytes that are aligned for words.
pub struct Buffer {
    words: Vec<u64>,
    /// The index in `words` at which the bytes start.
    start: usize,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        // Never empty: two empty vectors share an address, which MPI takes for aliased buffers or MPI_IN_PLACE.
        Self { words: vec![0; len.div_ceil(WORD).max(1)], start: 0, len }
    }

    /// Sets the length, leaves the content arbitrary, and aligns the start to a page. Reallocates only to grow.
    pub fn resize(&mut self, len: usize) -> &mut Self {
        if self.words.len() * WORD < len + PAGE {
            self.words = vec![0; (len + PAGE).div_ceil(WORD)];
        }
        (self.start, self.len) = (self.words.as_ptr().addr().wrapping_neg() % PAGE / WORD, len);
        self
    }

    /// The whole words.
    pub fn words(&self) -> &[u64] {
        &self.words[self.start..][..self.len / WORD]
    }

    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words[self.start..][..self.len / WORD]
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the words from `start` cover `len` bytes, and any byte of them is a valid u8.
        unsafe { slice::from_raw_parts(self.words[self.start..].as_ptr().cast(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and any bytes make a valid u64.
        unsafe { slice::from_raw_parts_mut(self.words[self.start..].as_mut_ptr().cast(), self.len) }
    }
}

/// Where each rank's block lies in a buffer that holds a block for every rank.
pub struct Blocks {
    pub counts: Vec<Count>,
    pub starts: Vec<Count>,
    pub total: usize,
}

impl Blocks {
    /// Blocks of these lengths, end to end. `None` if the total exceeds `limit` or MPI's `int`.
    pub fn new(lengths: impl Iterator<Item = usize>, limit: usize) -> Option<Self> {
        let mut blocks = Self { counts: Vec::new(), starts: Vec::new(), total: 0 };
        for length in lengths {
            blocks.starts.push(blocks.total.try_into().ok()?);
            blocks.counts.push(length.try_into().ok()?);
            blocks.total = blocks.total.checked_add(length).filter(|&total| total <= limit)?;
        }
        Count::try_from(blocks.total).is_ok().then_some(blocks)
    }

    pub fn ranges(&self) -> impl Iterator<Item = (rsmpi::Rank, Range<usize>)> {
        let range = |(&start, &count): (&Count, &Count)| start as usize..(start + count) as usize;
        (0..).zip(self.starts.iter().zip(&self.counts).map(range))
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn blocks_never_overflow_an_int_or_the_limit() {
        assert!(Blocks::new(repeat_n(4 << 20, 512), usize::MAX).is_none());
        assert!(Blocks::new(repeat_n(88, 100_000), 1 << 20).is_none());
        let blocks = Blocks::new([3, 0, 2].into_iter(), 5).unwrap();
        assert_eq!(blocks.ranges().collect::<Vec<_>>(), [(0, 0..3), (1, 3..3), (2, 3..5)]);
    }
}
