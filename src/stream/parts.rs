//! The parts of an on-demand weight that the host has asked for.

use std::ops::Range;

/// Sorted, with a gap between any two.
#[derive(Clone, Debug, Default)]
pub(super) struct Parts(Vec<Range<u64>>);

impl Parts {
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn with(&self, more: &[Range<u64>]) -> Self {
        let mut all: Vec<_> =
            self.0.iter().chain(more).filter(|r| !r.is_empty()).cloned().collect();
        all.sort_unstable_by_key(|range| range.start);
        all.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(all)
    }

    /// What these parts have beyond `earlier`, all of which they include.
    pub fn beyond(&self, earlier: &Self) -> Vec<Range<u64>> {
        let (mut added, mut known) = (Vec::new(), earlier.0.iter().peekable());
        for range in &self.0 {
            let mut start = range.start;
            while let Some(inside) = known.next_if(|known| known.end <= range.end) {
                added.push(start..inside.start);
                start = inside.end;
            }
            added.push(start..range.end);
        }
        added.retain(|range| !range.is_empty());
        added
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
                let grown = parts.with(&ranges);
                ranges.into_iter().flatten().for_each(|at| asked[at as usize] = 1);
                grown.beyond(&parts).into_iter().flatten().for_each(|at| added[at as usize] += 1);
                prop_assert_eq!(asked, added);
                prop_assert!(grown.ranges().windows(2).all(|pair| pair[0].end < pair[1].start));
                parts = grown;
            }
        }
    }
}
