//! The feed-forward block of a transformer, dense or with experts, as one call.

mod handle;
mod layer;
mod types;

pub use handle::FeedForward;
pub use types::{
    Activation, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer, FeedForwardShape,
    FeedForwardTensor, Routing,
};
