//! Experts: which bytes the router's choices need, and whether to wait for them.

use std::collections::HashMap;
use std::ops::Range;

use crate::abi::EXPERT_PADDING;

/// From this share of the experts on, the spare bytes cost less than waiting for the router does.
const NEARLY_ALL: f64 = 0.85;

/// The share of the experts that the last pass used, for each power of two of the batch size.
#[derive(Default)]
pub struct Routing {
    shares: HashMap<u32, f64>,
    /// For the pass under way: the bytes used, and all bytes.
    tallies: HashMap<u32, (u64, u64)>,
}

fn class(batch: u64) -> u32 {
    batch.max(1).ilog2()
}

impl Routing {
    pub fn count(&mut self, batch: u64, used: &[Range<u64>], size: u64) {
        let tally = self.tallies.entry(class(batch)).or_default();
        *tally =
            (tally.0 + used.iter().map(|run| run.end - run.start).sum::<u64>(), tally.1 + size);
    }

    pub fn end_pass(&mut self) {
        let share = |(class, (used, all)): (u32, (u64, u64))| (class, used as f64 / all as f64);
        self.shares.extend(self.tallies.drain().map(share));
    }

    pub fn uses_nearly_all(&self, batch: u64) -> bool {
        self.shares.get(&class(batch)).is_some_and(|&share| share >= NEARLY_ALL)
    }
}

/// The runs that the scheduler will ask for in a tensor of `size` bytes with experts of `to` bytes,
/// given those that it asked for in one with experts of `from` bytes.
pub fn same_experts(runs: &[Range<u64>], from: u64, to: u64, size: u64) -> Vec<Range<u64>> {
    let convert = |run: &Range<u64>| {
        let end = run.end / from * to + to.min(EXPERT_PADDING);
        (run.start / from * to).min(size)..end.min(size)
    };
    runs.iter().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_keep_their_experts_and_their_padding() {
        let runs = [0..1512, 2000..4512, 7000..8000];
        assert_eq!(
            same_experts(&runs, 1000, 3000, 24_000),
            [0..3512, 6000..12_512, 21_000..24_000]
        );
    }

    #[test]
    fn only_the_last_whole_pass_at_a_like_batch_size_counts() {
        let mut routing = Routing::default();
        routing.count(512, &[0..50, 55..100], 100);
        assert!(!routing.uses_nearly_all(512));
        routing.end_pass();
        assert!(routing.uses_nearly_all(600) && !routing.uses_nearly_all(511));
        routing.count(512, &[0..20, 50..80], 100);
        routing.end_pass();
        assert!(!routing.uses_nearly_all(512));
    }
}
