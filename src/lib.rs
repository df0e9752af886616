//! Sluice streams weights from host memory to a Vulkan GPU while it computes, and measures any
//! region of code with a timer and CPU counters.
//!
//! This is the Rust API beneath `sluice.h`. Start at [`Device`] and [`Perf`].

#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used)]
#![cfg_attr(test, allow(clippy::unwrap_used, reason = "a failed unwrap fails the test"))]

mod calibrate;
mod config;
mod device;
mod embedding;
mod error;
pub mod ffi;
mod gpu;
mod log;
mod offload;
mod order;
mod os;
mod panics;
mod perf;
mod settings;
mod stream;
mod transfer;

pub use ash::vk;
pub use calibrate::Calibration;
pub use config::DeviceConfig;
pub use device::{Device, DeviceInfo};
pub use error::{Error, ErrorKind, Result};
pub use gpu::{
    AdapterInfo, AdapterKind, Buffer, HostAdapter, HostDevice, MemoryTypeInfo, Point, QueueFamily,
    QueueId, QueueLock, Requirements, TransferQueue, VulkanHandles, adapters,
};
pub use log::{Log, LogLevel};
pub use offload::{Matmul, WeightType, Weights};
pub use perf::{BASIC_EVENTS, Perf, Series};
pub use settings::{format_size, from_environment, parse_size, parse_switch};
pub use stream::{Stream, StreamConfig, StreamInfo, Weight, WeightSlot};
pub use transfer::{CopyKernel, Pinned, Region, TransferStats};
