//! The GPU memory for weights, and its split between the stream and the experts.

use anyhow::{Result, ensure};

use crate::model::{Matrix, Model};

const LARGEST_DEFAULT: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub struct Budget {
    pub total: u64,
    pub for_experts: u64,
}

impl Budget {
    pub fn new(given: Option<u64>, model: &Model) -> Result<Self> {
        let largest = model.most(Matrix::matrix_size).next_multiple_of(256);
        let total = given.unwrap_or((model.size() / 2).max(2 * largest).min(LARGEST_DEFAULT));
        let dense = model.matrices.iter().filter(|matrix| matrix.experts.is_none());
        let dense: u64 = dense.map(|matrix| matrix.size().next_multiple_of(256)).sum();
        let has_experts = model.matrices.iter().any(|matrix| matrix.experts.is_some());
        let for_experts = if has_experts { total - dense.min(total / 2) } else { 0 };
        for matrix in &model.matrices {
            let (part, size, share) = match matrix.experts {
                Some(_) => ("an expert", matrix.matrix_size(), for_experts),
                None => ("a row", matrix.row_size(), total - for_experts),
            };
            ensure!(
                size <= share,
                "{part} of {} takes {size} bytes, and the budget of {total} leaves it {share}; raise --budget",
                matrix.name
            );
        }
        Ok(Self { total, for_experts })
    }
}
