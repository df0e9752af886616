//! A model's matrices, mapped from its files.

mod generate;
mod safetensors;

use half::{bf16, f16};
use memmap2::Mmap;
use serde::Serialize;
use sluice::WeightType;

pub use generate::generate;
pub use safetensors::open;

#[derive(Default)]
pub struct Model {
    pub name: String,
    /// In the order of use.
    pub matrices: Vec<Matrix>,
    pub skipped: Vec<Skipped>,
    files: Vec<Mmap>,
}

pub struct Matrix {
    pub name: String,
    pub weight_type: WeightType,
    pub rows: u64,
    pub columns: u64,
    file: usize,
    offset: usize,
}

/// A tensor that the matmul cannot take.
#[derive(Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

impl Matrix {
    pub fn size(&self) -> u64 {
        self.rows * self.columns * self.weight_type.block_size()
    }
}

impl Model {
    pub fn bytes(&self, matrix: &Matrix) -> &[u8] {
        &self.files[matrix.file][matrix.offset..][..matrix.size() as usize]
    }

    pub fn row(&self, matrix: &Matrix, row: u64) -> impl Iterator<Item = f64> {
        let (weight_type, element) = (matrix.weight_type, matrix.weight_type.block_size() as usize);
        let length = matrix.columns as usize * element;
        self.bytes(matrix)[row as usize * length..][..length].chunks(element).map(move |b| {
            match weight_type {
                WeightType::F16 => f16::from_le_bytes([b[0], b[1]]).to_f64(),
                WeightType::Bf16 => bf16::from_le_bytes([b[0], b[1]]).to_f64(),
                _ => f32::from_le_bytes([b[0], b[1], b[2], b[3]]).into(),
            }
        })
    }

    pub fn size(&self) -> u64 {
        self.matrices.iter().map(Matrix::size).sum()
    }

    /// The largest value of `measure` over the matrices.
    pub fn most(&self, measure: impl Fn(&Matrix) -> u64) -> u64 {
        self.matrices.iter().map(measure).max().unwrap_or(0)
    }
}
