//! The values of one quantity, one for each run.

/// Later runs still count in the mean and the deviation.
const MOST_KEPT: usize = 1 << 16;

/// Values with their mean and sample standard deviation.
#[derive(Clone, Debug, Default)]
pub struct Series {
    kept: Vec<f64>,
    count: u64,
    mean: f64,
    /// The sum of squared distances from the mean, by Welford's method, which does not cancel.
    spread: f64,
    /// The least and the greatest.
    range: Option<(f64, f64)>,
}

impl Series {
    /// After this it never allocates. Its pages are only touched as it fills.
    pub(super) fn reserve(&mut self) {
        self.kept.reserve_exact(MOST_KEPT - self.kept.len());
    }

    pub(super) fn clear(&mut self) {
        self.kept.clear();
        *self = Self { kept: std::mem::take(&mut self.kept), ..Self::default() };
    }

    /// Adds one run's value.
    #[inline]
    pub fn push(&mut self, value: f64) {
        if self.kept.len() < MOST_KEPT {
            self.kept.push(value);
        }
        self.count += 1;
        let (least, greatest) = self.range.get_or_insert((value, value));
        if !(*least..=*greatest).contains(&value) {
            (*least, *greatest) = (least.min(value), greatest.max(value));
        }
        let distance = value - self.mean;
        // A signed number converts in one instruction, and the next run's start waits for this.
        self.mean += distance / self.count as i64 as f64;
        self.spread += distance * (value - self.mean);
    }

    /// The number of runs.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The values of the first 65,536 runs, in order.
    pub fn values(&self) -> &[f64] {
        &self.kept
    }

    /// The mean of all runs.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The sample standard deviation (N - 1) of all runs. One run has none.
    pub fn stdev(&self) -> f64 {
        if self.count < 2 { 0.0 } else { (self.spread / (self.count - 1) as f64).sqrt() }
    }

    /// The least of all runs, or NaN if there are none.
    pub fn min(&self) -> f64 {
        self.range.map_or(f64::NAN, |(least, _)| least)
    }

    /// The greatest of all runs, or NaN if there are none.
    pub fn max(&self) -> f64 {
        self.range.map_or(f64::NAN, |(_, greatest)| greatest)
    }

    /// The median of [`Series::values`], or NaN if there are none.
    pub fn median(&self) -> f64 {
        let mut sorted = self.kept.clone();
        sorted.sort_by(f64::total_cmp);
        match sorted.len() {
            0 => f64::NAN,
            count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
        }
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
    fn memory_is_bounded_while_the_mean_counts_every_run() {
        let series: Series = (0..200_001).map(f64::from).collect();
        assert_eq!((series.values().len(), series.count()), (MOST_KEPT, 200_001));
        assert_eq!((series.min(), series.max()), (0.0, 200_000.0));
        assert!((series.mean() - 100_000.0).abs() < 1e-6);
    }
}
