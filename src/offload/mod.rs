//! Ops that run on the GPU with weights from host memory.

mod blocks;
mod kernels;
mod matmul;

pub(crate) use matmul::enqueue_matmul;
pub use matmul::{Matmul, WeightType, Weights};
