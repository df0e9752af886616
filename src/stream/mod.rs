mod layout;
mod prefetches;
mod ring;
mod rows;
mod types;
mod weights;

pub use types::{StreamConfig, StreamInfo, Weight, WeightSlot};
pub use weights::Stream;
