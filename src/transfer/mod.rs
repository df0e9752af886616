//! Uploads and downloads.

mod between;
mod copy;
mod express;
mod flights;
mod mover;
mod origin;
mod piece;
mod pinned;
mod plan;
mod spin;
mod stagers;
mod staging;
mod stats;
mod unposted;
mod workers;

pub(crate) use between::{End, enqueue_copy};
pub use copy::CopyKernel;
pub(crate) use express::Express;
pub(crate) use flights::Ordering;
pub(crate) use mover::{Mover, MoverOptions, Request};
pub use pinned::Pinned;
pub use plan::Region;
pub(crate) use plan::{Direction, host_range};
pub(crate) use spin::Spinner;
pub use stats::{TierStats, TransferStats};
