//! Quantiles: exact ones while every value is kept, and a sketch's from then on.

use std::fmt;
use std::sync::Mutex;

use sketches_ddsketch::{Config, DDSketch};

use crate::locks::locked;

const RELATIVE_ERROR: f64 = 0.001;
/// Enough for 28 powers of ten, in 256 KiB. The sketch only takes those that the values span.
const MOST_BINS: u32 = 1 << 15;
/// Sorting anew costs about as much as this many insertions.
const MOST_INSERTED: usize = 64;
const TALLY_BITS: u32 = 7;
/// Values go to the tallies in turn, since a count that rises twice in a row waits for itself.
const TALLIES: usize = 4;

/// The value at `fraction` of the way through `sorted`, between its neighbours. NaN if it is empty.
pub(in crate::perf) fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let place = fraction * last as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    if below == above { below } else { below * (1.0 - place.fract()) + above * place.fract() }
}

pub(in crate::perf) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_unstable_by(f64::total_cmp);
    quantile(&sorted, 0.5)
}

/// A sorted copy of a growing list. It catches up when it is asked, so runs pay nothing for it, and
/// a display that asks after each run pays for one insertion.
#[derive(Debug, Default)]
pub(super) struct SortedCopy(Mutex<Vec<f64>>);

impl Clone for SortedCopy {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl SortedCopy {
    pub fn quantiles<const N: usize>(&self, list: &[f64], fractions: [f64; N]) -> [f64; N] {
        let mut sorted = locked(self.0.lock());
        let added = &list[sorted.len()..];
        if added.len() <= MOST_INSERTED {
            for value in added {
                let place = sorted.partition_point(|other| other.total_cmp(value).is_le());
                sorted.insert(place, *value);
            }
        } else {
            sorted.extend(added);
            sorted.sort_by(f64::total_cmp);
        }
        fractions.map(|fraction| quantile(&sorted, fraction))
    }
}

/// Any number of values, in bounded memory.
#[derive(Clone)]
pub(super) struct Sketch {
    bins: DDSketch,
    /// Values that `bins` has yet to get, each with its count. Finding a bin takes a logarithm, which
    /// would slow a timer's start and stop by a fifth, and short runs repeat a few values.
    tallies: [[(f64, u64); 1 << TALLY_BITS]; TALLIES],
    /// Whether all values are whole numbers, as a count's quantile should be too.
    is_whole: bool,
}

impl fmt::Debug for Sketch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sketch").finish_non_exhaustive()
    }
}

impl Sketch {
    pub fn of(values: &[f64]) -> Self {
        let bins = DDSketch::new(Config::new(RELATIVE_ERROR, MOST_BINS, f64::MIN_POSITIVE));
        let mut sketch = Self { bins, tallies: [[(0.0, 0); _]; _], is_whole: true };
        sketch.extend(values);
        sketch
    }

    pub fn extend(&mut self, values: &[f64]) {
        let (rounds, rest) = values.as_chunks::<TALLIES>();
        for round in rounds {
            (0..TALLIES).for_each(|tally| self.count(tally, round[tally]));
        }
        rest.iter().for_each(|&value| self.add((value, 1)));
    }

    #[inline(always)]
    fn count(&mut self, tally: usize, value: f64) {
        let hash = value.to_bits().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TALLY_BITS);
        match &mut self.tallies[tally][hash as usize] {
            (known, count) if known.to_bits() == value.to_bits() => *count += 1,
            entry => {
                let evicted = std::mem::replace(entry, (value, 1));
                self.add(evicted);
            }
        }
    }

    fn add(&mut self, (value, count): (f64, u64)) {
        // A sum of the host's can overflow, and no bin holds that.
        if count > 0 && value.is_finite() {
            self.is_whole = self.is_whole && value.fract() == 0.0;
            self.bins.add_with_count(value, count);
        }
    }

    pub fn quantiles<const N: usize>(mut self, fractions: [f64; N]) -> [f64; N] {
        self.tallies.into_iter().flatten().for_each(|entry| self.add(entry));
        fractions.map(|fraction| {
            let found = self.bins.quantile(fraction).ok().flatten().unwrap_or(f64::NAN);
            if self.is_whole { found.round() } else { found }
        })
    }
}
