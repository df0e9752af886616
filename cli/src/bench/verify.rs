//! Checks sampled rows of every matrix against a product in F64.

use std::time::Duration;

use anyhow::Result;
use sluice::{Device, Pinned, Point, Region};

use super::passes::Activations;
use crate::model::{Matrix, Model};

const ROWS_PER_MATRIX: u64 = 64;
const TOKENS_PER_MATRIX: u64 = 3;

pub struct Checker<'a> {
    device: &'a Device,
    model: &'a Model,
    activations: &'a Activations,
    /// Pinned, so that fetching the samples does not make the pass wait for the CPU.
    samples: Pinned,
    random: fastrand::Rng,
    pub checked: u64,
    /// The first wrong value.
    pub mismatch: Option<String>,
}

/// A value of y that is fetched and compared.
struct Sample<'a> {
    matrix: &'a Matrix,
    token: u64,
    row: u64,
}

impl<'a> Checker<'a> {
    pub fn new(device: &'a Device, model: &'a Model, activations: &'a Activations) -> Result<Self> {
        let samples = device.allocate_pinned(
            model.matrices.len() as u64 * ROWS_PER_MATRIX * TOKENS_PER_MATRIX * 4,
        )?;
        Ok(Self {
            device,
            model,
            activations,
            samples,
            random: fastrand::Rng::with_seed(3),
            checked: 0,
            mismatch: None,
        })
    }

    /// Runs `step` for every matrix, and checks what each leaves in y.
    pub fn check_pass(
        &mut self,
        label: &str,
        step: impl Fn(usize, Point) -> Result<Point>,
    ) -> Result<()> {
        let (mut samples, mut after) = (Vec::new(), Point::default());
        for (index, matrix) in self.model.matrices.iter().enumerate() {
            let mut regions = Vec::new();
            for token in spread(self.activations.batch, TOKENS_PER_MATRIX, &mut self.random) {
                for row in spread(matrix.rows, ROWS_PER_MATRIX, &mut self.random) {
                    let host = self.samples.data().wrapping_add(samples.len() * 4);
                    regions.push(Region {
                        buffer: &self.activations.y,
                        offset: (token * matrix.rows + row) * 4,
                        host,
                        size: 4,
                    });
                    samples.push(Sample { matrix, token, row });
                }
            }
            // SAFETY: each region has four bytes of the pinned memory to itself.
            after = unsafe { self.device.download(&regions, step(index, after)?) }?;
        }
        self.device.wait(after, Duration::MAX)?;
        // SAFETY: the downloads are done and have written this many values; pinned memory is aligned.
        let values =
            unsafe { std::slice::from_raw_parts(self.samples.data().cast::<f32>(), samples.len()) };
        for (&Sample { matrix, token, row }, &actual) in samples.iter().zip(values) {
            let x = &self.activations.values[(token * matrix.columns) as usize..]
                [..matrix.columns as usize];
            if let Err(expected) = compare(self.model.row(matrix, row), x, actual) {
                let place =
                    format!("{}, row {row}, token {token}, in the {label} pass", matrix.name);
                self.mismatch.get_or_insert(format!(
                    "{place}: the GPU gave {actual}, and the CPU {expected}"
                ));
            }
        }
        self.checked += samples.len() as u64;
        Ok(())
    }
}

/// Up to `count` indices below `total`: the first, the last, and one from each stretch between.
fn spread(total: u64, count: u64, random: &mut fastrand::Rng) -> Vec<u64> {
    let count = count.min(total);
    let pick = |part| match part {
        0 => 0,
        last if last == count - 1 => total - 1,
        _ => random.u64(part * total / count..(part + 1) * total / count),
    };
    (0..count).map(pick).collect()
}

/// The error is the expected value.
fn compare(row: impl Iterator<Item = f64>, x: &[f32], actual: f32) -> Result<(), f64> {
    let products = row.zip(x).map(|(w, &x)| w * f64::from(x));
    let (expected, magnitude) =
        products.fold((0.0, 0.0), |(sum, size), p| (sum + p, size + p.abs()));
    // Rounding errors of both signs add up like a random walk. GPUs flush subnormal sums to zero.
    let steps = x.len() as f64;
    let tolerance = magnitude * f64::from(f32::EPSILON) * (4.0 * steps.sqrt() + 8.0)
        + 4.0 * steps * f64::from(f32::MIN_POSITIVE);
    let may_overflow = magnitude.is_nan() || magnitude > f32::MAX.into();
    let close = expected.is_finite() && (f64::from(actual) - expected).abs() <= tolerance;
    if close || (may_overflow && !actual.is_finite()) { Ok(()) } else { Err(expected) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_weight_in_a_long_row_is_caught() {
        let x: Vec<f32> = (0..4096).map(|k| if k % 2 == 0 { 1.0 } else { -1.0 }).collect();
        let row = || std::iter::repeat_n(0.02, 4096);
        assert_eq!(compare(row(), &x, 1e-5), Ok(()));
        assert_eq!(compare(row(), &x, 0.02), Err(0.0));
        assert_eq!(compare(row(), &x, f32::NAN), Err(0.0));
    }

    #[test]
    fn a_weight_that_is_no_number_must_give_none() {
        assert!(compare([f64::NAN].into_iter(), &[1.0], f32::NAN).is_ok());
        assert!(compare([f64::INFINITY].into_iter(), &[1.0], 3.0).is_err());
    }

    #[test]
    fn samples_hold_both_ends_and_never_repeat() {
        let random = &mut fastrand::Rng::with_seed(0);
        assert_eq!(spread(3, 64, random), [0, 1, 2]);
        let rows = spread(1000, 64, random);
        assert!(rows.is_sorted_by(|a, b| a < b) && (rows[0], rows[63]) == (0, 999));
    }
}
