//! Uploads and downloads.
//!
//! An ordinary transfer is a job: `enqueue` has `split` cut it into pieces, and each `piece` passes
//! through the `workers` and a queue. The expert cache's misses take the shorter way of `urgent_uploads`.

mod between;
mod copy;
mod enqueue;
mod gpu_copy;
mod link;
mod pending_uploads;
mod piece;
mod pinned;
mod pinned_ranges;
mod queue_selection;
mod region;
mod sources;
mod spin;
mod split;
mod staging;
mod stats;
mod transfers;
mod urgent_queue;
mod urgent_staging;
mod urgent_uploads;
mod workers;

pub(crate) use between::{End, enqueue_copy};
pub use copy::CopyKernel;
pub(crate) use enqueue::Request;
pub(crate) use link::time_raw_link;
pub use pinned::Pinned;
pub use region::Region;
pub(crate) use region::{Direction, host_range};
pub(crate) use spin::Spinner;
pub use stats::{TierStats, TransferStats};
pub(crate) use transfers::{TransferOptions, Transfers};
pub(crate) use urgent_queue::Ordering;
pub(crate) use urgent_uploads::UrgentUploads;
