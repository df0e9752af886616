//! Whether two handles' runs differ, and by how much.
//!
//! The intervals use only the order of values, since times have long tails and a mean follows them.

use std::fmt;

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal};

use super::event::squashed;
use super::rates;
use super::region::Perf;
use super::results::Measurement;
use super::series::{Series, median, quantile};
use crate::error::{Result, ensure, error};

pub(super) const CONFIDENCE: f64 = 0.99;
const TAIL: f64 = (1.0 - CONFIDENCE) / 2.0;
/// Where code and data happen to lie can move a time by about this much.
const PAIRED_TOLERANCE: f64 = 0.01;
/// Runs that were not side by side also differ by what the machine has drifted.
const UNPAIRED_TOLERANCE: f64 = 0.05;
/// Runs that follow each other are alike, so only this many stretches count as independent.
const STRETCHES: usize = 10;
/// A benchmark's rounds are also added up in this many stretches, of which three may stray.
const SUMMED_STRETCHES: usize = 20;

const OF_SUMS: &str = "of summed rounds, since some runs cost far more than most";
const OF_FIRST_RUNS: &str = "of the first 65,536 runs";

/// How a candidate's values stand to a baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The runs show none beyond the tolerance.
    NoDifference,
    /// For the timer, the candidate is faster.
    Lower,
    /// For the timer, the candidate is slower.
    Higher,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoDifference => "no difference",
            Self::Lower => "lower",
            Self::Higher => "higher",
        })
    }
}

/// How one counter differs between two handles.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The median of the baseline's values that were compared.
    pub baseline: f64,
    /// The same for the candidate.
    pub candidate: f64,
    /// The median ratio of a candidate's run to a baseline's. Infinite where only the baseline is 0.
    pub ratio: f64,
    /// The lower end of the ratio's 99% confidence interval.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
    /// The relative difference that does not count.
    pub tolerance: f64,
    /// A difference only if the whole interval is beyond the tolerance.
    pub verdict: Verdict,
    /// What the figures are of, unless that is simply all runs.
    pub note: Option<&'static str>,
}

/// Ratios, of which all but the `outside` lowest and highest make the confidence interval.
struct Ratios {
    values: Vec<f64>,
    outside: usize,
}

pub(super) fn check_tolerance(tolerance: Option<f64>) -> Result<()> {
    let tolerance = tolerance.unwrap_or_default();
    ensure!(
        (0.0..1.0).contains(&tolerance),
        InvalidArgument,
        "the tolerance is {tolerance}; give a fraction below 1, such as 0.05 for 5%"
    );
    Ok(())
}

/// Compares the counter `name`. Variants of one [`bench`](super::bench) are compared round by round,
/// with a default tolerance of 0.01. Other handles need five runs each, and the default is 0.05.
pub fn compare(
    baseline: &Perf,
    candidate: &Perf,
    name: &str,
    tolerance: Option<f64>,
) -> Result<Comparison> {
    check_tolerance(tolerance)?;
    let before = baseline.measurement(name).map_err(|cause| cause.within("in the baseline"))?;
    let after = candidate.measurement(name).map_err(|cause| cause.within("in the candidate"))?;
    check_alike(name, &before, &after)?;
    let (old, new) = (before.series.values(), after.series.values());
    let is_paired = baseline.bench().zip(candidate.bench()).is_some_and(|(a, b)| a.id == b.id)
        && [old.len(), new.len()] == [baseline.results.runs() as usize; 2];
    let (ratios, default) = if is_paired {
        (paired(old, new), PAIRED_TOLERANCE)
    } else {
        (unpaired(old, new), UNPAIRED_TOLERANCE)
    };
    let tolerance = tolerance.unwrap_or(default);
    let ratios = ratios.ok_or_else(|| {
        let (old, new) = (old.len(), new.len());
        error!(InvalidState, "{old} and {new} runs are too few to compare; make five of each")
    })?;
    let typical = judge(old, new, ratios, tolerance);
    if !is_paired {
        let is_partial = |series: &Series| series.count() > series.values().len() as u64;
        let is_partial = is_partial(before.series) || is_partial(after.series);
        return Ok(Comparison { note: is_partial.then_some(OF_FIRST_RUNS), ..typical });
    }
    // A median misses a cost that only some runs have, such as a flush or a collection. Sums have it,
    // and interruptions too, but those strike the variants alike.
    let sums = summed(baseline, before.name).zip(summed(candidate, after.name));
    let of_sums =
        sums.and_then(|(old, new)| Some(judge(&old, &new, paired(&old, &new)?, tolerance)));
    let contradicts = |sums: &Comparison| {
        sums.low > typical.high * (1.0 + tolerance) || sums.high < typical.low * (1.0 - tolerance)
    };
    Ok(of_sums.filter(contradicts).map_or(typical, |it| Comparison { note: Some(OF_SUMS), ..it }))
}

fn judge(old: &[f64], new: &[f64], ratios: Ratios, tolerance: f64) -> Comparison {
    let [ratio, low, high] = ratios.estimate();
    let verdict = if low > 1.0 + tolerance {
        Verdict::Higher
    } else if high < 1.0 - tolerance {
        Verdict::Lower
    } else {
        Verdict::NoDifference
    };
    let [baseline, candidate] = [old, new].map(|values| median(values.iter().copied()));
    Comparison { baseline, candidate, ratio, low, high, tolerance, verdict, note: None }
}

/// `values` in `count` parts of about one length, or one by one if there are fewer.
fn stretches(values: &[f64], count: usize) -> impl Iterator<Item = &[f64]> {
    let count = count.min(values.len());
    let start = move |stretch| stretch * values.len() / count;
    (0..count).map(move |at| &values[start(at)..start(at + 1)])
}

/// A counter's value for one call, in each stretch of a benchmark's rounds.
fn summed(perf: &Perf, name: &str) -> Option<Vec<f64>> {
    let means = |name: &str| {
        let runs = stretches(perf.counter(name).ok()?.values(), SUMMED_STRETCHES);
        Some(runs.map(|runs| runs.iter().sum::<f64>() / runs.len() as f64))
    };
    // In a mean of rates, a long run would weigh no more than a short one.
    Some(match rates::named(name) {
        Some((rate, modes)) => {
            let (_, [numerator, denominator]) = rate.in_modes(modes);
            let terms = means(&numerator)?.zip(means(&denominator)?);
            terms.map(|(above, below)| above / below * rate.scale).collect()
        }
        None => means(name)?.collect(),
    })
}

fn check_alike(name: &str, before: &Measurement<'_>, after: &Measurement<'_>) -> Result<()> {
    // `cycles` finds `cycles:u` too.
    let [old, new] = [before.name, after.name];
    ensure!(squashed(old) == squashed(new), Unavailable, "one side has {old}, and the other {new}");
    ensure!(
        before.is_user_only == after.is_user_only,
        Unavailable,
        "only one side was permitted to count {name} in kernel mode; count {name}:u on both"
    );
    if let Some((old, new)) = before.meaning.zip(after.meaning) {
        ensure!(old == new, Unavailable, "{name} is {old} on one side, and {new} on the other");
    }
    ensure!(
        before.series.min() >= 0.0 && after.series.min() >= 0.0,
        Unavailable,
        "{name} has values below 0, of which a ratio says nothing"
    );
    Ok(())
}

fn ratio(old: f64, new: f64) -> f64 {
    if old == new { 1.0 } else { new.abs() / old.abs() }
}

/// The sign test's interval for the median of the rounds' ratios.
fn paired(old: &[f64], new: &[f64]) -> Option<Ratios> {
    let values: Vec<_> = old.iter().zip(new).map(|(&old, &new)| ratio(old, new)).collect();
    let below_median = Binomial::new(0.5, values.len() as u64).ok()?;
    Some(Ratios { values, outside: below_median.inverse_cdf(TAIL).checked_sub(1)? as usize })
}

/// Hodges and Lehmann's interval, from the Mann-Whitney test on the medians of stretches of runs.
fn unpaired(old: &[f64], new: &[f64]) -> Option<Ratios> {
    let [old, new] = [old, new].map(|values| -> Vec<f64> {
        stretches(values, STRETCHES).map(|runs| median(runs.iter().copied())).collect()
    });
    let values: Vec<_> =
        old.iter().flat_map(|&old| new.iter().map(move |&new| ratio(old, new))).collect();
    let pairs = values.len() as f64;
    let deviation = (pairs * (old.len() + new.len() + 1) as f64 / 12.0).sqrt();
    let outside = Normal::new(pairs / 2.0, deviation).ok()?.inverse_cdf(TAIL);
    (outside >= 0.0).then_some(Ratios { values, outside: outside as usize })
}

impl Ratios {
    /// The median, and the ends of its interval.
    fn estimate(self) -> [f64; 3] {
        let Self { mut values, outside } = self;
        values.sort_unstable_by(f64::total_cmp);
        [quantile(&values, 0.5), values[outside], values[values.len() - 1 - outside]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_intervals_are_no_narrower_than_the_tables_of_critical_values() {
        let outside = |method: fn(&[f64], &[f64]) -> Option<Ratios>, runs| {
            method(&vec![1.0; runs], &vec![1.0; runs]).map(|ratios| ratios.outside)
        };
        assert_eq!([7, 8, 20, 100].map(|n| outside(paired, n)), [None, Some(0), Some(3), Some(36)]);
        // The exact value for ten against ten is 16.
        assert_eq!([4, 5, 999].map(|n| outside(unpaired, n)), [None, Some(0), Some(15)]);
    }

    /// Times with 10% of noise, of which one in five is interrupted for up to ten times as long.
    #[test]
    fn an_interval_misses_the_true_ratio_about_once_in_a_hundred() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut times = |scale: f64| -> Vec<f64> {
            let mut pause = || if random.u8(..5) == 0 { 10.0 } else { 0.1 } * random.f64();
            (0..400).map(|_| scale * (1.0 + pause())).collect()
        };
        for method in [paired, unpaired] {
            let (mut missed, mut found) = (0, 0);
            for _ in 0..500 {
                let [_, low, high] = method(&times(1.0), &times(1.05)).unwrap().estimate();
                missed += u32::from(!(low..=high).contains(&1.05));
                found += u32::from(low > 1.0 + PAIRED_TOLERANCE);
            }
            assert!(missed <= 10 && found >= 490, "{missed} missed, {found} found");
        }
    }
}
