//! A model as the benchmark sees it: a list of matrices in files.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use sluice::{Weight, WeightFile, WeightType};

use super::decode;

#[derive(Default)]
pub struct Model {
    pub name: String,
    /// In the order of use.
    pub matrices: Vec<Matrix>,
    pub skipped: Vec<Skipped>,
    /// The files that were read. Generated weights have none.
    pub paths: Vec<PathBuf>,
}

/// One matrix, or a tensor of experts that each have this shape.
pub struct Matrix {
    pub name: String,
    pub weight_type: WeightType,
    pub rows: u64,
    pub columns: u64,
    pub experts: Option<ExpertCounts>,
    pub(super) file: WeightFile,
    pub(super) offset: u64,
}

#[derive(Clone, Copy)]
pub struct ExpertCounts {
    pub in_all: u64,
    pub per_token: u64,
}

/// A tensor that the matmul cannot take.
#[derive(Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
    /// Whether an engine multiplies by it, so that the benchmark lacks a part of the model's work.
    pub is_matrix: bool,
}

impl Matrix {
    pub fn row_size(&self) -> u64 {
        self.columns / self.weight_type.block_length() * self.weight_type.block_size()
    }

    /// Of one expert, or else of all.
    pub fn matrix_size(&self) -> u64 {
        self.rows * self.row_size()
    }

    pub fn size(&self) -> u64 {
        self.matrix_size() * self.experts.map_or(1, |experts| experts.in_all)
    }

    /// The lines of y that each token gives.
    pub fn lines_per_token(&self) -> u64 {
        self.experts.map_or(1, |experts| experts.per_token)
    }

    /// The addresses that stand for its bytes in the file.
    pub fn weight(&self) -> Weight {
        Weight { data: self.file.data().wrapping_add(self.offset as usize), size: self.size() }
    }

    /// Fills `bytes` from `offset` into the matrix.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read(self.offset + offset, bytes).with_context(|| self.name.clone())
    }

    /// Reads rows, which are counted through all experts, and decodes each in its turn.
    pub fn read_rows(&self, rows: Range<u64>) -> Result<impl Iterator<Item = Vec<f32>>> {
        let (kind, size) = (self.weight_type, self.row_size() as usize);
        let mut bytes = vec![0; (rows.end - rows.start) as usize * size];
        self.read(rows.start * size as u64, &mut bytes)?;
        Ok((0..bytes.len()).step_by(size).map(move |at| decode::row(kind, &bytes[at..][..size])))
    }
}

impl Model {
    pub fn size(&self) -> u64 {
        self.matrices.iter().map(Matrix::size).sum()
    }

    /// The matrices of the model that do not run.
    pub fn matrices_skipped(&self) -> usize {
        self.skipped.iter().filter(|skipped| skipped.is_matrix).count()
    }

    /// The largest value of `measure` over the matrices.
    pub fn most(&self, measure: impl Fn(&Matrix) -> u64) -> u64 {
        self.matrices.iter().map(measure).max().unwrap_or(0)
    }
}
