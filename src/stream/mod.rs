mod experts;
mod holes;
mod layout;
mod parts;
mod prefetches;
mod residents;
mod ring;
mod rows;
mod types;
mod weights;

pub use experts::Experts;
pub(crate) use experts::PlacedExpert;
pub use types::{
    ExpertStats, ExpertTensor, ExpertsConfig, StreamConfig, StreamInfo, Weight, WeightSlot,
};
pub use weights::Stream;
