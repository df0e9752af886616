//! Which experts to send before their router has run, judged by how earlier guesses turned out.

use std::collections::VecDeque;

/// Ranks beyond this share one record.
const RANKS: usize = 16;
/// A wrong guess evicts an expert and may delay a miss, so it must be right about this often.
const LEAST_PRECISION: f32 = 0.4;
/// Each outcome moves a rank's precision by this much of the difference.
const LEARNING_RATE: f32 = 1.0 / 64.0;

/// The guesses for one layer, until its router has chosen.
pub(super) struct Guesses {
    pub layer: usize,
    /// What is still to be sent, the likeliest first.
    pub waiting: VecDeque<u32>,
    /// Each absent expert that scores have named, with its rank, whether it is to be sent or not.
    candidates: Vec<(u32, usize)>,
    /// For each rank among a token's scores, how often an absent expert there was then chosen.
    precision: [f32; RANKS],
}

impl Default for Guesses {
    fn default() -> Self {
        let (waiting, candidates) = Default::default();
        Self { layer: 0, waiting, candidates, precision: [0.5; RANKS] }
    }
}

impl Guesses {
    /// Takes the `count` best of each row of `scores` as candidates.
    pub fn rank<'a>(
        &mut self,
        scores: impl Iterator<Item = &'a [f32]>,
        count: usize,
        is_absent: impl Fn(u32) -> bool,
    ) {
        for row in scores {
            let mut order: Vec<_> = row.iter().copied().zip(0u32..).collect();
            let higher = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0);
            if count < order.len() {
                order.select_nth_unstable_by(count, higher);
                order.truncate(count);
            }
            order.sort_unstable_by(higher);
            let ranked = order.iter().zip(0..).map(|(&(_, expert), rank)| (expert, rank));
            self.candidates.extend(ranked.filter(|&(expert, _)| is_absent(expert)));
        }
        self.candidates.sort_unstable();
        self.candidates.dedup_by_key(|&mut (expert, _)| expert);
        self.candidates.sort_by_key(|&(_, rank)| rank);
        let pays =
            |&&(_, rank): &&(u32, usize)| self.precision[rank.min(RANKS - 1)] >= LEAST_PRECISION;
        self.waiting.extend(self.candidates.iter().filter(pays).map(|&(expert, _)| expert));
    }

    /// Learns from what the next fetch asks for, and drops the guesses that are left.
    pub fn settle(&mut self, layer: usize, is_chosen: impl Fn(u32) -> bool) {
        self.waiting.clear();
        for (expert, rank) in self.candidates.drain(..).filter(|_| layer == self.layer) {
            let precision = &mut self.precision[rank.min(RANKS - 1)];
            *precision += LEARNING_RATE * (f32::from(is_chosen(expert)) - *precision);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranks_that_turn_out_right_are_sent() {
        let (mut guesses, scores) = (Guesses::default(), [0.1, 0.9, f32::MIN, 0.5, 0.7]);
        let mut round = |chosen: &[u32]| {
            guesses.rank([&scores[..]].into_iter(), 3, |expert| expert != 4);
            let sent = Vec::from(guesses.waiting.clone());
            guesses.settle(0, |expert| chosen.contains(&expert));
            sent
        };
        assert_eq!(round(&[1]), [1, 3]);
        assert_eq!((0..50).map(|_| round(&[1])).last().unwrap(), [1]);
        // A rank that is not sent is still watched.
        assert_eq!((0..100).map(|_| round(&[3])).last().unwrap(), [3]);
    }
}
