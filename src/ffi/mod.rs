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

mod adapter;
mod buffer;
mod calibrate;
mod device;
mod host;
mod matmul;
mod perf;
mod pinned;
mod point;
mod pointers;
mod sharing;
mod status;
mod stream;
mod transfer;

pub use {
    adapter::*, buffer::*, calibrate::*, device::*, host::*, matmul::*, perf::*, pinned::*,
    point::*, sharing::*, status::*, stream::*, transfer::*,
};
