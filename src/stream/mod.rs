//! Streams weights whose order of use is known through a bounded amount of GPU memory.

mod layout;
mod prefetches;
mod ring;
mod rows;
mod setup;
mod state;
mod types;
mod uploads;
mod weights;

pub use types::{StreamConfig, StreamInfo, Weight, WeightSlot};
pub use weights::Stream;
