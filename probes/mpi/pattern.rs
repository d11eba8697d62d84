//! What each message must hold. Both ends compute the content, so nothing is taken on trust from MPI.

use rsmpi::Rank;

use crate::buffer::{Buffer, WORD};

/// A pattern repeats after this many bytes, so that long messages are filled and checked at the speed of memory. The
/// number of words is prime, so no transport's fragment size is a multiple of the period.
const PERIOD: usize = 509 * WORD;
/// Set in every byte of a message, so that a byte which never arrived cannot look right.
const NEVER_ZERO: u64 = 0x1010_1010_1010_1010;

/// The receiver of a message that all ranks get.
pub const EVERYONE: Rank = -1;

/// The content of one message, of any length.
#[derive(Clone, Copy)]
pub struct Pattern {
    seed: u64,
    factor: u64,
    /// `None` for a sum.
    pub sender: Option<Rank>,
}

/// How a buffer differs from its pattern.
#[derive(Debug, PartialEq)]
pub struct Difference {
    pub offset: usize,
    pub expected: u8,
    pub found: u8,
    pub wrong: usize,
}

/// The SplitMix64 step.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl Pattern {
    /// `salt` stands for the iteration, and whatever else sets the message apart.
    pub fn message(sender: Rank, receiver: Rank, salt: u64) -> Self {
        Self { seed: mix(mix(mix(salt) ^ sender as u64) ^ receiver as u64), factor: 1, sender: Some(sender) }
    }

    /// The word-by-word sum of the terms of `ranks`. For a single rank, that rank's own term.
    pub fn sum(ranks: impl IntoIterator<Item = Rank>, salt: u64) -> Self {
        let factor = ranks.into_iter().map(|rank| mix(rank as u64) | 1).fold(0, u64::wrapping_add);
        Self { seed: mix(salt), factor, sender: None }
    }

    /// Another pattern between the same ranks, for the `number`th of several messages.
    pub fn numbered(self, number: usize) -> Self {
        Self { seed: mix(self.seed ^ mix(number as u64)), ..self }
    }

    /// The same pattern, to be reported as coming from `sender`.
    pub fn sent_by(self, sender: Rank) -> Self {
        Self { sender: Some(sender), ..self }
    }

    pub fn word(self, index: usize) -> u64 {
        (mix(self.seed.wrapping_add(index as u64)) | NEVER_ZERO).wrapping_mul(self.factor)
    }

    fn period(self, len: usize) -> Buffer {
        let mut period = Buffer::zeroed(len.min(PERIOD).next_multiple_of(WORD));
        period.words_mut().iter_mut().enumerate().for_each(|(index, word)| *word = self.word(index));
        period
    }

    pub fn fill(self, bytes: &mut [u8]) {
        let period = self.period(bytes.len());
        bytes.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
    }

    pub fn buffer(self, len: usize) -> Buffer {
        let mut buffer = Buffer::zeroed(len);
        self.fill(&mut buffer);
        buffer
    }

    pub fn difference(self, bytes: &[u8]) -> Option<Difference> {
        let period = self.period(bytes.len());
        if bytes.chunks(PERIOD).all(|chunk| *chunk == period[..chunk.len()]) {
            return None;
        }
        let pairs = bytes.iter().zip(period.iter().cycle()).enumerate();
        let mut wrong = pairs.filter(|(_, (found, expected))| found != expected);
        let (offset, (&found, &expected)) = wrong.next()?;
        Some(Difference { offset, expected, found, wrong: 1 + wrong.count() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_wrong_byte_is_found_where_it_is() {
        let pattern = Pattern::message(1, 2, 3);
        for len in [1, 7, 88, PERIOD, 2 * PERIOD + 3] {
            let mut buffer = pattern.buffer(len);
            assert_eq!(pattern.difference(&buffer), None);
            for offset in [0, len / 2, len - 1] {
                let expected = std::mem::take(&mut buffer[offset]);
                assert_eq!(pattern.difference(&buffer), Some(Difference { offset, expected, found: 0, wrong: 1 }));
                buffer[offset] = expected;
            }
        }
    }

    #[test]
    fn another_senders_receivers_or_iterations_message_is_wrong() {
        let pattern = Pattern::message(1, 2, 3);
        let others =
            [(2, 1, 3), (0, 2, 3), (1, 0, 3), (1, 2, 4)].map(|(from, to, salt)| Pattern::message(from, to, salt));
        for other in others.into_iter().chain([pattern.numbered(0)]) {
            assert!(pattern.difference(&other.buffer(8)).is_some());
        }
    }

    #[test]
    fn terms_add_up_to_the_sum_only_if_each_is_there_once() {
        let add = |ranks: &[Rank]| ranks.iter().map(|&rank| Pattern::sum([rank], 9).word(5)).fold(0, u64::wrapping_add);
        assert_eq!(add(&[0, 1, 2, 3]), Pattern::sum(0..4, 9).word(5));
        assert_ne!(add(&[0, 0, 3, 3]), Pattern::sum(0..4, 9).word(5));
    }
}
