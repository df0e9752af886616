mod layout;
mod parts;
mod ring;
mod types;
mod weights;

pub use types::{StreamConfig, StreamInfo, Weight, WeightSlot};
pub use weights::Stream;
