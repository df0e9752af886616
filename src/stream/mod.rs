//! The weight stream: a ring in GPU memory under a budget, filled ahead of use.

mod layout;
mod ring;
mod weights;

pub use weights::{Stream, StreamConfig, StreamInfo, Weight, WeightSlot};
