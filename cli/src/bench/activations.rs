//! A batch: its x, room for its y, and the experts that it chooses.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result};
use sluice::{Buffer, Device, Point};

use crate::model::{ExpertCounts, Matrix, Model};

/// One x and one y, large enough for every matrix.
pub struct Activations {
    pub batch: u64,
    pub values: Vec<f32>,
    pub x: Buffer,
    pub y: Buffer,
    /// For each matrix, every token's choices if it is a tensor of experts.
    pub ids: Vec<Vec<i32>>,
}

impl Activations {
    pub fn new(device: &Device, model: &Model, batch: u64) -> Result<Self> {
        let buffer = |length: u64| {
            let size = length.saturating_mul(batch).saturating_mul(4);
            device.create_buffer(size).with_context(|| format!("batch {batch} is too large"))
        };
        let x = buffer(model.most(|m| m.columns))?;
        let y = buffer(model.most(|m| m.rows * m.lines_per_token()))?;
        // Eight significant bits, which every 16-bit type holds exactly, so the check can be tight.
        let mut random = fastrand::Rng::with_seed(2);
        let values: Vec<_> = (0..x.size() / 4).map(|_| f32::from(random.i8(..)) / 64.0).collect();
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
        device.write(&x, 0, &bytes, Point::default())?;
        let route = |matrix: &Matrix| {
            let Some(ExpertCounts { in_all, per_token }) = matrix.experts else {
                return Vec::new();
            };
            (0..batch)
                .flat_map(|_| random.choose_multiple(0..in_all as i32, per_token as usize))
                .collect()
        };
        Ok(Self { batch, values, x, y, ids: model.matrices.iter().map(route).collect() })
    }

    /// The parts of a matrix that the batch needs.
    pub fn bytes_in_use(&self, model: &Model, index: usize) -> Vec<Range<u64>> {
        let mut ids: BTreeSet<_> = self.ids[index].iter().map(|&id| id as u64).collect();
        ids.extend(ids.is_empty().then_some(0));
        let (ids, size) = (Vec::from_iter(ids), model.matrices[index].matrix_size());
        let runs = ids.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| run[0] * size..(run[run.len() - 1] + 1) * size).collect()
    }
}
