//! The values of one quantity, one for each run.

mod moments;
mod quantiles;

use moments::Moments;
use quantiles::{Sketch, SortedCopy};
pub(super) use quantiles::{median, quantile};

/// Later runs still count in every statistic.
pub(super) const MOST_KEPT: usize = 1 << 16;
/// Values enter the statistics this many at a time, which costs a run less than one by one.
const BATCH: usize = 512;
// The sketch starts from `kept`, which so must be full just as a batch is.
const _: () = assert!(MOST_KEPT.is_multiple_of(BATCH));

/// A quantity's values, and their statistics.
#[derive(Clone, Debug, Default)]
pub struct Series {
    kept: Vec<f64>,
    sorted: SortedCopy,
    /// The latest values, which `moments` and `sketch` have yet to take in.
    pending: Vec<f64>,
    moments: Moments,
    /// It is made when `kept` is full.
    sketch: Option<Box<Sketch>>,
    /// What a report said of all runs, where it has the values of only the first.
    saved: Option<Box<Statistics>>,
}

/// The statistics of all runs of a [`Series`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is what the method of its name gives")]
pub struct Statistics {
    pub count: u64,
    pub mean: f64,
    pub stdev: f64,
    pub min: f64,
    pub median: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    pub max: f64,
}

impl Series {
    pub(super) fn saved(values: Vec<f64>, statistics: Statistics) -> Self {
        Self { kept: values, saved: Some(statistics.into()), ..Self::default() }
    }

    /// After this, only the sketch allocates. Pages are only touched as they fill.
    pub(super) fn reserve(&mut self) {
        self.kept.reserve_exact(MOST_KEPT - self.kept.len());
        self.pending.reserve_exact(BATCH - self.pending.len());
    }

    pub(super) fn clear(&mut self) {
        let Self { mut kept, mut pending, .. } = std::mem::take(self);
        kept.clear();
        pending.clear();
        (self.kept, self.pending) = (kept, pending);
    }

    /// Adds one run's value.
    #[inline]
    pub fn push(&mut self, value: f64) {
        if !self.has_room() {
            self.take_in_pending();
        }
        self.append(value);
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.pending.len() < BATCH
    }

    /// `push`, for a series that `has_room`.
    #[inline(always)]
    pub(super) fn append(&mut self, value: f64) {
        if self.kept.len() < MOST_KEPT {
            self.kept.push(value);
        }
        self.pending.push(value);
    }

    #[cold]
    fn take_in_pending(&mut self) {
        self.moments = self.moments.including(&self.pending);
        match &mut self.sketch {
            Some(sketch) => sketch.extend(&self.pending),
            None if self.kept.len() == MOST_KEPT => {
                self.sketch = Some(Sketch::of(&self.kept).into());
            }
            None => {}
        }
        self.pending.clear();
    }

    fn moments(&self) -> Moments {
        self.moments.including(&self.pending)
    }

    /// The number of runs.
    pub fn count(&self) -> u64 {
        let counted = self.moments.count + self.pending.len() as u64;
        self.saved.as_ref().map_or(counted, |saved| saved.count)
    }

    /// The values of the first 65,536 runs, in order.
    pub fn values(&self) -> &[f64] {
        &self.kept
    }

    /// The mean of all runs.
    pub fn mean(&self) -> f64 {
        self.saved.as_ref().map_or_else(|| self.moments().mean, |saved| saved.mean)
    }

    /// The sample standard deviation (N - 1) of all runs. One run has none.
    pub fn stdev(&self) -> f64 {
        self.saved.as_ref().map_or_else(|| self.moments().stdev(), |saved| saved.stdev)
    }

    /// The least of all runs, or NaN if there are none.
    pub fn min(&self) -> f64 {
        self.saved.as_ref().map_or_else(|| self.moments().min, |saved| saved.min)
    }

    /// The greatest of all runs, or NaN if there are none.
    pub fn max(&self) -> f64 {
        self.saved.as_ref().map_or_else(|| self.moments().max, |saved| saved.max)
    }

    /// The median of all runs, or NaN if there are none. Beyond 65,536 runs it is within 0.1%, before
    /// a median of counts is rounded to a whole number.
    pub fn median(&self) -> f64 {
        self.statistics().median
    }

    /// All statistics at once. Percentiles are as exact as the median.
    pub fn statistics(&self) -> Statistics {
        if let Some(saved) = &self.saved {
            return **saved;
        }
        let moments @ Moments { count, mean, min, max, .. } = self.moments();
        let fractions = [0.5, 0.9, 0.99];
        let [median, p90, p99] = match self.sketch.as_ref().filter(|_| count > MOST_KEPT as u64) {
            None => self.sorted.quantiles(&self.kept, fractions),
            Some(sketch) => {
                let mut sketch = Sketch::clone(sketch);
                sketch.extend(&self.pending);
                sketch.quantiles(fractions).map(|found| found.max(min).min(max))
            }
        };
        Statistics { count, mean, stdev: moments.stdev(), min, median, p90, p99, max }
    }
}

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut series = Self::default();
        values.into_iter().for_each(|value| series.push(value));
        series
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deviation_divides_by_one_less_and_survives_a_large_mean() {
        for base in [0.0, 1e12] {
            let series: Series =
                [4.0, 16.0, 7.0, 13.0].into_iter().map(|value| base + value).collect();
            assert_eq!((series.mean(), series.median()), (base + 10.0, base + 10.0));
            assert!((series.stdev() - 30f64.sqrt()).abs() < 1e-9);
        }
    }

    #[test]
    fn one_run_has_no_deviation() {
        assert_eq!(Series::from_iter([5.0]).stdev(), 0.0);
    }

    #[test]
    fn every_statistic_covers_all_runs() {
        for sign in [1.0, -1e-9] {
            let series: Series = (0..200_001).map(|run| sign * f64::from(run)).collect();
            assert_eq!((series.values().len(), series.count()), (MOST_KEPT, 200_001));
            let Statistics { mean, min, median, p90, p99, max, .. } = series.statistics();
            let [least, greatest] = [(sign * 2e5).min(0.0), (sign * 2e5).max(0.0)];
            assert_eq!((min, max), (least, greatest));
            assert!((mean / sign - 1e5).abs() < 1e-6);
            for (found, fraction) in [(median, 0.5), (p90, 0.9), (p99, 0.99)] {
                let right = least + (greatest - least) * fraction;
                assert!((found / right - 1.0).abs() < 0.00101, "{found} is not {right}");
            }
        }
    }

    #[test]
    fn the_percentiles_of_small_counts_stay_exact() {
        let series: Series = (0..300_000).map(|run| f64::from(run % 100 / 20 * 7)).collect();
        let Statistics { median, p90, .. } = series.statistics();
        assert_eq!((median, p90), (14.0, 28.0));
    }

    #[test]
    fn percentiles_are_exact_however_often_they_are_asked_for() {
        let (mut series, mut random) = (Series::default(), fastrand::Rng::with_seed(1));
        for added in [1, 1, 3, 500, 1, 64, 65, MOST_KEPT - 635] {
            (0..added).for_each(|_| series.push(random.f64()));
            assert_eq!(series.median(), median(series.values().to_vec()));
        }
        series.clear();
        (0..=100).rev().for_each(|value| series.push(value.into()));
        let Statistics { median, p90, p99, .. } = series.statistics();
        assert_eq!([median, p90, p99], [50.0, 90.0, 99.0]);
    }
}
