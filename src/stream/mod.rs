mod layout;
mod parts;
mod prefetches;
mod ring;
mod rows;
mod types;
mod weights;

pub use types::{StreamConfig, StreamInfo, Weight, WeightSlot};
pub use weights::Stream;
