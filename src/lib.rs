//! Sluice streams weights from host memory to a Vulkan GPU while it computes, and measures any
//! region of code with a timer and CPU counters.
//!
//! Start at [`Model`], [`Device`] and [`Perf`]. `sluice.h` is a thin layer over this API.

#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used)]
#![cfg_attr(test, allow(clippy::unwrap_used, reason = "a failed unwrap fails the test"))]
#![cfg_attr(
    not(feature = "vulkan"),
    allow(dead_code, unused_imports, reason = "the leaves serve both halves")
)]

#[cfg(feature = "vulkan")]
mod cache;
#[cfg(feature = "vulkan")]
mod calibrate;
#[cfg(feature = "vulkan")]
mod config;
#[cfg(feature = "vulkan")]
mod device;
#[cfg(feature = "vulkan")]
mod embedding;
mod error;
pub mod ffi;
#[cfg(feature = "vulkan")]
mod file;
#[cfg(feature = "vulkan")]
mod gpu;
mod locks;
#[cfg(feature = "vulkan")]
mod log;
#[cfg(feature = "vulkan")]
mod model;
#[cfg(feature = "vulkan")]
mod model_weights;
#[cfg(feature = "vulkan")]
mod offload;
#[cfg(feature = "vulkan")]
mod order;
mod os;
mod panics;
mod perf;
#[cfg(feature = "vulkan")]
mod ram;
mod settings;
#[cfg(feature = "vulkan")]
mod stream;
mod trace;
#[cfg(feature = "vulkan")]
mod transfer;

/// Makes doc tests of the manual's samples.
#[cfg(all(doctest, feature = "vulkan"))]
#[doc = include_str!("../docs/rust.md")]
struct Manual;

pub use error::{Error, ErrorKind, Result};
pub use perf::{
    BASIC_EVENTS, BenchConfig, Comparison, CounterSample, EventInfo, EventKind, Loop, Measurement,
    Perf, PerfConfig, ReportFormat, Samples, Scope, Series, Statistics, Variant, Verdict, bench,
    compare, list_events, report, report_comparison,
};
pub use settings::{
    format_size, from_environment, parse_count, parse_output_path, parse_setting, parse_size,
    parse_switch,
};
pub use trace::{Sample, Sink, Span, SpanKind, Trace};
#[cfg(feature = "vulkan")]
pub use {
    ash::vk,
    cache::{
        ExpertBank, ExpertFetch, ExpertStats, ExpertTensor, Experts, ExpertsConfig, Fetched,
        Integers,
    },
    calibrate::Calibration,
    config::DeviceConfig,
    device::{Device, DeviceInfo},
    file::WeightFile,
    gpu::{
        AdapterInfo, AdapterKind, Buffer, GpuWork, HostAdapter, HostDevice, MemoryTypeInfo, Point,
        QueueFamily, QueueId, QueueLock, Requirements, Stopwatch, TransferQueue, VulkanHandles,
        adapters, needs_serial_submissions,
    },
    log::{Log, LogLevel},
    model::{Array, Model, ModelFormat, Tensor, Value},
    offload::{
        Activation, Decision, ExpertMatmul, FeedForward, FeedForwardBatch, FeedForwardConfig,
        FeedForwardLayer, FeedForwardShape, FeedForwardTensor, Matmul, OffloadQuery, Op, Readback,
        Routing, Table, WeightLocation, WeightType, Weights,
    },
    ram::{KeptInRam, RamCache, RamInfo, available_ram},
    stream::{Stream, StreamConfig, StreamInfo, Weight, WeightSlot},
    transfer::{CopyKernel, Pinned, Region, TierStats, TransferStats},
};
