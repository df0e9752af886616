//! Experts: which bytes the router's choices need, and whether to wait for them.

use std::collections::HashMap;
use std::ops::Range;

use sluice::Weight;

use crate::ggml::EXPERT_PADDING;

/// From this share of the experts on, the spare bytes cost less than waiting for the router does.
const NEARLY_ALL: f64 = 0.85;
/// Below this share, nothing is sent on a guess.
const MANY: f64 = 1.0 / 3.0;
/// Routing is steady if this share of a tensor's experts in use is used again in the next pass.
const STEADY: f64 = 0.75;

/// What recent passes have used, for each power of two of the batch size.
#[derive(Default)]
pub struct Routing {
    /// The share of the experts in the last pass.
    shares: HashMap<u32, f64>,
    /// For the pass under way: the bytes used, and all bytes.
    tallies: HashMap<u32, (u64, u64)>,
    last_used: HashMap<(u32, Weight), Vec<Range<u64>>>,
    /// Whether a guess would have paid for the tensor that was counted last.
    is_guessable: bool,
}

fn class(batch: u64) -> u32 {
    batch.max(1).ilog2()
}

fn bytes_in(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

/// Both lists are in rising order.
fn bytes_in_both(these: &[Range<u64>], those: &[Range<u64>]) -> u64 {
    let shared_with = |run: &Range<u64>| -> u64 {
        let first = those.partition_point(|other| other.end <= run.start);
        let touching = those[first..].iter().take_while(|other| other.start < run.end);
        touching.map(|other| other.end.min(run.end) - other.start.max(run.start)).sum()
    };
    these.iter().map(shared_with).sum()
}

impl Routing {
    pub fn count(&mut self, batch: u64, tensor: Weight, used: &[Range<u64>]) {
        let tally = self.tallies.entry(class(batch)).or_default();
        *tally = (tally.0 + bytes_in(used), tally.1 + tensor.size);
        let before = self.last_used.insert((class(batch), tensor), used.to_vec());
        self.is_guessable = before.is_some_and(|before| {
            bytes_in(used) as f64 >= MANY * tensor.size as f64
                && bytes_in_both(&before, used) as f64 >= STEADY * bytes_in(&before) as f64
        });
    }

    /// The runs of a later layer's tensor that are worth sending before its router has run.
    pub fn guess(&self, batch: u64, tensor: Weight) -> &[Range<u64>] {
        let before = self.last_used.get(&(class(batch), tensor));
        before.filter(|_| self.is_guessable).map_or(&[], Vec::as_slice)
    }

    pub fn end_pass(&mut self) {
        let share = |(class, (used, all)): (u32, (u64, u64))| (class, used as f64 / all as f64);
        self.shares.extend(self.tallies.drain().map(share));
    }

    pub fn uses_nearly_all(&self, batch: u64) -> bool {
        self.shares.get(&class(batch)).is_some_and(|&share| share >= NEARLY_ALL)
    }
}

/// For each expert, whether a router has chosen it for any token.
pub struct Chosen(Vec<bool>);

impl Chosen {
    /// Reads a tensor of 32-bit numbers, with a row for each token. A number that is none of the
    /// `count` experts' is left to the kernel, as it is with weights on the GPU.
    pub fn read(bytes: &[u8], extents: [usize; 4], strides: [usize; 4], count: usize) -> Self {
        let mut chosen = vec![false; count];
        for row in 0..extents[1] {
            for column in 0..extents[0] {
                let number = bytes
                    .get(row * strides[1] + column * strides[0]..)
                    .and_then(<[u8]>::first_chunk);
                if let Some(expert) =
                    number.and_then(|&n| chosen.get_mut(u32::from_ne_bytes(n) as usize))
                {
                    *expert = true;
                }
            }
        }
        Self(chosen)
    }

    /// The bytes of these experts, in a tensor of `size` bytes. The runs rise, and do not overlap.
    pub fn runs(&self, bytes_each: u64, size: u64) -> Vec<Range<u64>> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for neighbours in self.0.chunk_by(|this, next| this == next) {
            let end = start + neighbours.len() as u64 * bytes_each;
            if neighbours[0] {
                runs.push(start.min(size)..(end + bytes_each.min(EXPERT_PADDING)).min(size));
            }
            start = end;
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(layer: usize) -> Weight {
        Weight { data: std::ptr::without_provenance(layer * 100), size: 100 }
    }

    #[test]
    fn neighbours_share_a_run_and_its_padding() {
        // Two choices of each row of three are in use, as in a view of sorted scores.
        let numbers = [0, 3, 5, 7, 2, 6, -1, 8].map(i32::to_ne_bytes).concat();
        let chosen = Chosen::read(&numbers, [2, 3, 1, 1], [4, 12, 36, 36], 8);
        assert_eq!(chosen.runs(3000, 24_000), [0..3512, 6000..12_512, 21_000..24_000]);
        assert_eq!(chosen.runs(10, 80), [0..20, 20..50, 70..80]);
    }

    #[test]
    fn only_the_last_whole_pass_at_a_like_batch_size_counts() {
        let mut routing = Routing::default();
        routing.count(512, tensor(0), &[0..50, 55..100]);
        assert!(!routing.uses_nearly_all(512));
        routing.end_pass();
        assert!(routing.uses_nearly_all(600) && !routing.uses_nearly_all(511));
        routing.count(512, tensor(0), &[0..20, 50..80]);
        routing.end_pass();
        assert!(!routing.uses_nearly_all(512));
    }

    #[test]
    fn the_last_pass_is_the_guess_while_many_experts_are_used_again() {
        let guess_after = |first: &[Range<u64>], second: &[Range<u64>], batch| {
            let mut routing = Routing::default();
            routing.count(512, tensor(0), first);
            assert!(routing.guess(512, tensor(1)).is_empty());
            routing.count(512, tensor(1), &[5..25, 60..90]);
            routing.count(batch, tensor(0), second);
            routing.guess(batch, tensor(1)).to_vec()
        };
        let many = [0..20, 40..60];
        assert_eq!(guess_after(&many, &[0..15, 45..70], 600), [5..25, 60..90]);
        assert_eq!(guess_after(&many, &[0..14, 45..70], 600), []);
        assert_eq!(guess_after(&many, &many, 256), []);
        assert_eq!(guess_after(&[0..10, 40..60], &[0..10, 40..60], 512), []);
    }
}
