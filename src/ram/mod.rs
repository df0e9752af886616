//! The RAM cache: pinned memory between a weight's file and the GPU.

mod budget;
mod cache;
mod contents;
mod filler;
mod kept;
mod slab;
mod table;

pub use budget::available_ram;
pub use cache::RamCache;
pub use contents::RamInfo;
pub(crate) use contents::{Lease, Supply, Tier};
pub use kept::KeptInRam;
pub(crate) use slab::Slab;
pub(crate) use table::Reuse;
