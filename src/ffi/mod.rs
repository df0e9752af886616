//! The C boundary: check, convert, call, map the error. `include/sluice.h` is made from it.
//!
//! Safety, for every function here: pointers are null or valid as the header describes.

#![allow(non_camel_case_types, reason = "these are the C names")]
#![allow(
    clippy::missing_safety_doc,
    reason = "the header's conventions are the contract, stated once"
)]
#![allow(missing_docs, reason = "the header is not improved by a comment on every `size`")]
#![doc(hidden)]

#[cfg(feature = "vulkan")]
mod adapter;
#[cfg(feature = "vulkan")]
mod buffer;
#[cfg(feature = "vulkan")]
mod calibrate;
#[cfg(feature = "vulkan")]
mod decision;
#[cfg(feature = "vulkan")]
mod device;
#[cfg(feature = "vulkan")]
mod experts;
#[cfg(feature = "vulkan")]
mod feed_forward;
#[cfg(feature = "vulkan")]
mod fetch;
#[cfg(feature = "vulkan")]
mod file;
#[cfg(feature = "vulkan")]
mod host;
#[cfg(feature = "vulkan")]
mod matmul;
#[cfg(feature = "vulkan")]
mod model;
mod perf;
mod perf_bench;
mod perf_events;
mod perf_reports;
mod perf_results;
#[cfg(feature = "vulkan")]
mod pinned;
#[cfg(feature = "vulkan")]
mod point;
mod pointers;
#[cfg(feature = "vulkan")]
mod sharing;
mod status;
#[cfg(feature = "vulkan")]
mod stream;
mod trace;
#[cfg(feature = "vulkan")]
mod transfer;
mod version;

#[cfg(feature = "vulkan")]
pub use {
    adapter::*, buffer::*, calibrate::*, decision::*, device::*, experts::*, feed_forward::*,
    fetch::*, file::*, host::*, matmul::*, model::*, pinned::*, point::*, sharing::*, stream::*,
    transfer::*,
};
pub use {
    perf::*, perf_bench::*, perf_events::*, perf_reports::*, perf_results::*, status::*, trace::*,
    version::*,
};
