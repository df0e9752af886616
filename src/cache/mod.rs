//! The expert cache: slots in GPU memory that hold the experts a router has chosen.

mod choices;
mod contents;
mod directory;
mod experts;
mod fetcher;
mod guesser;
mod guesses;
mod layout;
mod leases;
mod matmul_loader;
mod pools;
mod requests;
mod residents;
mod sender;
mod server;
mod supply;
mod turns;
mod types;
mod whole;

pub use experts::Experts;
pub(crate) use layout::starts_in_slot;
pub(crate) use matmul_loader::{PlacedExpert, TensorUse};
pub(crate) use supply::{Slots, Supply};
pub(crate) use turns::{Demand, MOST_IDS_IN_DEMAND, Turn};
pub use types::{
    ExpertBank, ExpertFetch, ExpertStats, ExpertTensor, ExpertsConfig, Fetched, Integers,
};
