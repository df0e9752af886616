//! The feed-forward block of a transformer, dense or with experts, as one call.

mod call;
mod handle;
mod id_check;
mod layer;
mod plan;
mod queue;
mod sorted;
mod steps;
mod submission;
mod types;
mod unsorted;
mod workspace;

pub use handle::FeedForward;
pub use types::{
    Activation, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer, FeedForwardShape,
    FeedForwardTensor, Routing,
};
