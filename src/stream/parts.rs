//! The parts of an on-demand weight that the host has asked for.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each part, by its start. There is a gap between any two.
#[derive(Clone, Debug, Default)]
pub(super) struct Parts(BTreeMap<u64, u64>);

impl Parts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn add(&mut self, ranges: &[Range<u64>]) {
        for &Range { mut start, mut end } in ranges.iter().filter(|range| !range.is_empty()) {
            while let Some((&other, &other_end)) = self.0.range(..=end).next_back()
                && other_end >= start
            {
                self.0.remove(&other);
                (start, end) = (start.min(other), end.max(other_end));
            }
            self.0.insert(start, end);
        }
    }

    /// What `ranges` have beyond these parts, with each byte once.
    pub fn missing(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let (mut wanted, mut missing) = (Self::default(), Vec::new());
        wanted.add(ranges);
        for Range { mut start, end } in wanted.ranges() {
            let first = self.0.range(..=start).next_back().map_or(start, |(&first, _)| first);
            for (&known, &known_end) in self.0.range(first..end) {
                missing.push(start..known);
                start = start.max(known_end);
            }
            missing.push(start..end);
        }
        missing.retain(|range| !range.is_empty());
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn each_byte_asked_for_is_added_once(calls in prop::collection::vec(prop::collection::vec((0u64..64, 0u64..64), 0..4), 1..6)) {
            let (mut parts, mut asked, mut added) = (Parts::default(), [0; 64], [0; 64]);
            for call in calls {
                let ranges: Vec<_> = call.into_iter().map(|(start, end)| start..end).collect();
                let missing = parts.missing(&ranges);
                parts.add(&missing);
                ranges.into_iter().flatten().for_each(|at| asked[at as usize] = 1);
                missing.into_iter().flatten().for_each(|at| added[at as usize] += 1);
                prop_assert_eq!(asked, added);
                let kept: Vec<_> = parts.ranges().collect();
                prop_assert!(kept.windows(2).all(|pair| pair[0].end < pair[1].start));
                prop_assert!(kept.into_iter().flatten().eq((0..64).filter(|&at| asked[at as usize] == 1)));
            }
        }
    }
}
