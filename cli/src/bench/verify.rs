//! Checks every matrix's result against a product in F64.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use half::f16;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use sluice::{Device, Pinned, Point, Region};

use super::activations::Activations;
use crate::model::{Matrix, Model};

/// For the first token every row is checked, so that every weight is. The others have samples.
const TOKENS_PER_MATRIX: u64 = 3;
const SAMPLED_ROWS: u64 = 64;
const SAMPLED_ROWS_PER_EXPERT: u64 = 8;
/// The reference reads this much of the file at a time, which is worth a trip to the disk.
const READ_SIZE: u64 = 1 << 20;

pub struct Checker<'a> {
    device: &'a Device,
    activations: &'a Activations,
    /// For each matrix, the runs of y that are fetched.
    runs: Vec<Vec<Run<'a>>>,
    /// For each value of those runs.
    references: Vec<Reference>,
    /// Pinned, so that fetching does not make the pass wait for the CPU.
    fetched: Pinned,
    pub checked: u64,
    /// The first wrong value.
    pub mismatch: Option<String>,
}

/// Consecutive values of y.
struct Run<'a> {
    matrix: &'a Matrix,
    /// The line of y: a token, or one of its choices.
    line: u64,
    expert: u64,
    rows: std::ops::Range<u64>,
}

impl Run<'_> {
    fn cut_into_reads(&self) -> impl Iterator<Item = Self> {
        let most = (READ_SIZE / self.matrix.row_size()).max(1);
        let piece =
            move |first: u64| Self { rows: first..self.rows.end.min(first + most), ..*self };
        self.rows.clone().step_by(most as usize).map(piece)
    }
}

impl<'a> Checker<'a> {
    pub fn new(device: &'a Device, model: &'a Model, activations: &'a Activations) -> Result<Self> {
        let random = &mut fastrand::Rng::with_seed(3);
        let choose = |(matrix, ids): (&'a Matrix, &Vec<i32>)| {
            let run = |line: u64, rows| {
                let expert = ids.get(line as usize).map_or(0, |&id| id as u64);
                Run { matrix, line, expert, rows }
            };
            let (lines, count) = match matrix.experts {
                None => (spread(activations.batch, TOKENS_PER_MATRIX, random), SAMPLED_ROWS),
                Some(_) => {
                    let last_uses: BTreeMap<_, _> = ids.iter().zip(0..).collect();
                    (last_uses.into_values().collect(), SAMPLED_ROWS_PER_EXPERT)
                }
            };
            let mut runs = vec![run(0, 0..matrix.rows)];
            for line in lines.into_iter().filter(|&line| line > 0) {
                let rows = spread(matrix.rows, count, random);
                runs.extend(rows.into_iter().map(|row| run(line, row..row + 1)));
            }
            runs
        };
        let runs: Vec<_> = model.matrices.iter().zip(&activations.ids).map(choose).collect();
        let cooperative = device.info().cooperative_types;
        let refer = |Run { matrix, line, expert, rows }: Run<'_>| -> Result<Vec<_>> {
            let first = line / matrix.lines_per_token() * matrix.columns;
            let x = &activations.values[first as usize..][..matrix.columns as usize];
            let (kind, skipped) = (matrix.weight_type, expert * matrix.rows);
            let may_round = kind.block_length() > 1 && cooperative.contains(&kind);
            let rows = matrix.read_rows(skipped + rows.start..skipped + rows.end)?;
            Ok(rows.map(|row| Reference::new(&row, x, may_round)).collect())
        };
        // Rayon's global pool panics if it gets no threads.
        let pool = ThreadPoolBuilder::new().build().map_err(|cause| anyhow!("cannot start the threads for the CPU's reference: {cause}; set RAYON_NUM_THREADS lower"))?;
        let reads: Vec<_> = runs.iter().flatten().flat_map(Run::cut_into_reads).collect();
        let references: Result<Vec<_>> =
            pool.install(|| reads.into_par_iter().map(refer).collect());
        let references: Vec<_> = references?.into_iter().flatten().collect();
        let fetched = device.allocate_pinned(references.len() as u64 * 4)?;
        Ok(Self { device, activations, runs, references, fetched, checked: 0, mismatch: None })
    }

    /// Runs `step` for every matrix, and checks what each leaves in y.
    pub fn check_pass(
        &mut self,
        label: &str,
        step: impl Fn(usize, Point) -> Result<Point>,
    ) -> Result<()> {
        let count = self.references.len();
        // SAFETY: the memory has this size and is not in use. An earlier pass's values must not count.
        unsafe { self.fetched.data().write_bytes(0xff, count * 4) };
        let (mut next, mut after) = (self.fetched.data(), Point::REACHED);
        for (index, runs) in self.runs.iter().enumerate() {
            let region = |Run { matrix, line, rows, .. }: &Run<'_>| {
                let (host, size) = (next, (rows.end - rows.start) * 4);
                next = next.wrapping_add(size as usize);
                Region {
                    buffer: &self.activations.y,
                    offset: (line * matrix.rows + rows.start) * 4,
                    host,
                    size,
                }
            };
            let regions: Vec<_> = runs.iter().map(region).collect();
            // SAFETY: each region has its own part of the pinned memory.
            after = unsafe { self.device.download(&regions, step(index, after)?) }?;
        }
        self.device.wait(after, Duration::MAX)?;
        // SAFETY: the downloads are done, and pinned memory is aligned.
        let actual =
            unsafe { std::slice::from_raw_parts(self.fetched.data().cast::<f32>(), count) };
        let mut compared = values(&self.runs).zip(self.references.iter().zip(actual));
        if let Some(((run, row), (reference, actual))) =
            compared.find(|(_, (r, actual))| !r.admits(**actual))
        {
            let place =
                format!("{}, row {row}, line {}, in the {label} pass", run.matrix.name, run.line);
            self.mismatch.get_or_insert(format!(
                "{place}: the GPU gave {actual}, and the CPU {}",
                reference.expected
            ));
        }
        self.checked += count as u64;
        Ok(())
    }
}

/// Each value's run and row, in the order in which they are fetched.
fn values<'a, 'm>(runs: &'a [Vec<Run<'m>>]) -> impl Iterator<Item = (&'a Run<'m>, u64)> {
    runs.iter().flatten().flat_map(|run| run.rows.clone().map(move |row| (run, row)))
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

struct Reference {
    expected: f64,
    tolerance: f64,
    may_overflow: bool,
}

impl Reference {
    /// `may_round` says that the weights may be rounded to F16.
    fn new(row: &[f32], x: &[f32], may_round: bool) -> Self {
        let (mut expected, mut magnitude, mut squares) = (0.0, 0.0, 0.0);
        for (&w, &x) in row.iter().zip(x) {
            let product = f64::from(w) * f64::from(x);
            let rounding =
                (product.abs() * 2f64.powi(-11)).max(f64::from(x.abs()) * 2f64.powi(-25));
            expected += product;
            magnitude += product.abs();
            squares += rounding * rounding;
        }
        // Rounding errors of both signs add up like a random walk. GPUs flush subnormal sums to zero.
        let steps = x.len() as f64;
        let tolerance = magnitude * f64::from(f32::EPSILON) * (4.0 * steps.sqrt() + 8.0)
            + 4.0 * steps * f64::from(f32::MIN_POSITIVE)
            + if may_round { 8.0 * squares.sqrt() } else { 0.0 };
        Self {
            expected,
            tolerance,
            may_overflow: magnitude.is_nan()
                || magnitude > f32::MAX.into()
                || (may_round && row.iter().any(|w| w.abs() > f16::MAX.to_f32())),
        }
    }

    fn admits(&self, actual: f32) -> bool {
        let close = self.expected.is_finite()
            && (f64::from(actual) - self.expected).abs() <= self.tolerance;
        close || (self.may_overflow && !actual.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_weight_in_a_long_row_is_caught() {
        let x: Vec<f32> = (0..4096).map(|k| if k % 2 == 0 { 1.0 } else { -1.0 }).collect();
        let reference = Reference::new(&[0.02; 4096], &x, true);
        assert_eq!([1e-5, 0.02, f32::NAN].map(|y| reference.admits(y)), [true, false, false]);
    }

    #[test]
    fn a_weight_that_is_no_number_must_give_none() {
        assert!(Reference::new(&[f32::NAN], &[1.0], false).admits(f32::NAN));
        assert!(!Reference::new(&[f32::INFINITY], &[1.0], false).admits(3.0));
    }

    #[test]
    fn samples_hold_both_ends_and_never_repeat() {
        let random = &mut fastrand::Rng::with_seed(0);
        assert_eq!(spread(3, 64, random), [0, 1, 2]);
        let rows = spread(1000, 64, random);
        assert!(rows.is_sorted_by(|a, b| a < b) && (rows[0], rows[63]) == (0, 999));
    }
}
