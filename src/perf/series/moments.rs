//! The mean, the deviation and the range of any number of values.

use std::convert::identity;
use std::ops::Add;

#[derive(Clone, Copy, Debug)]
pub(super) struct Moments {
    pub count: u64,
    pub mean: f64,
    /// The sum of squared distances from the mean. A plain sum of squares would cancel.
    spread: f64,
    pub min: f64,
    pub max: f64,
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, mean: 0.0, spread: 0.0, min: f64::NAN, max: f64::NAN }
    }
}

impl Moments {
    /// With `values` too, by the formula of Chan, Golub and LeVeque for joining two samples.
    pub fn including(self, values: &[f64]) -> Self {
        let Some(&first) = values.first() else { return self };
        let added = values.len() as f64;
        // Counted from the first, so that equal values have exactly their own mean.
        let mean = first + reduce(values, 0.0, |value| value - first, Add::add) / added;
        let spread = reduce(values, 0.0, |value| (value - mean).powi(2), Add::add);
        let min = reduce(values, first, identity, |a, b| if a < b { a } else { b });
        let max = reduce(values, first, identity, |a, b| if a > b { a } else { b });
        let count = self.count + values.len() as u64;
        let (shift, weight) = (mean - self.mean, added / count as f64);
        Self {
            count,
            mean: self.mean + shift * weight,
            spread: self.spread + spread + self.count as f64 * weight * shift * shift,
            min: self.min.min(min),
            max: self.max.max(max),
        }
    }

    pub fn stdev(self) -> f64 {
        if self.count < 2 { 0.0 } else { (self.spread / (self.count - 1) as f64).sqrt() }
    }
}

/// A fold in eight lanes. The compiler may not reorder one chain of floating-point steps itself.
fn reduce(
    values: &[f64],
    start: f64,
    map: impl Fn(f64) -> f64,
    join: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (chunks, rest) = values.as_chunks::<8>();
    let lanes = chunks.iter().fold([start; 8], |lanes, chunk| {
        std::array::from_fn(|lane| join(lanes[lane], map(chunk[lane])))
    });
    lanes.into_iter().chain(rest.iter().copied().map(map)).fold(start, join)
}
