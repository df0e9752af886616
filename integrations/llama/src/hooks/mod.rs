//! The functions that ggml calls in place of its Vulkan backend's own.
//!
//! They are patched into Vulkan's objects, and no wrapper is registered beside those. llama.cpp
//! matches buffers to devices by address, to fit a model to memory for one, so identities must hold.

mod backend;
pub mod buffers;
mod device;

pub use backend::stop_at_exit;
pub use device::{Seat, install};
