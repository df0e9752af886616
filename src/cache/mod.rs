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
mod lender;
mod pools;
mod requests;
mod residents;
mod sender;
mod server;
mod types;

pub use experts::Experts;
pub(crate) use layout::starts_in_slot;
pub(crate) use lender::{Loan, PlacedExpert};
pub use types::{
    ExpertBank, ExpertFetch, ExpertStats, ExpertTensor, ExpertsConfig, Fetched, Integers,
};
