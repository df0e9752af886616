//! Ops that run on the GPU with weights from host memory, and whether they are worth it.

mod bandwidth;
mod blocks;
mod decision;
mod dispatches;
mod expert_matmul;
mod feed_forward;
mod format;
mod kernels;
mod matmul;
mod operand;
mod preparation;
mod readback;
mod routes;
mod scratch;

pub(crate) use bandwidth::memory_bandwidth;
pub use decision::{Decision, OffloadQuery, Op, WeightLocation};
pub(crate) use decision::{Rates, decide};
pub use expert_matmul::ExpertMatmul;
pub(crate) use expert_matmul::enqueue_expert_matmul;
pub use feed_forward::{
    Activation, FeedForward, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer,
    FeedForwardShape, FeedForwardTensor, Routing,
};
pub use format::WeightType;
pub(crate) use kernels::is_cooperative;
pub(crate) use matmul::enqueue_matmul;
pub use matmul::{Matmul, Weights};
pub use readback::{Readback, Table};
pub(crate) use scratch::Scratch;
