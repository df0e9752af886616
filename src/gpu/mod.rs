//! Vulkan objects: the loader, devices, queues, memory, timelines and compute pipelines.

mod adapter;
mod allocations;
mod budget;
mod buffer;
mod context;
mod create_info;
mod device_functions;
mod feature_chain;
mod features;
mod first_user;
mod float_controls;
mod functions;
mod instance;
mod kernel;
mod limits;
mod memory;
mod memory_choice;
mod open;
mod options;
mod point;
mod queue;
mod queue_choice;
mod quirks;
mod recorder;
mod requirements;
mod semaphores;
mod sharing;
mod stopwatch;
mod timeline;

pub use adapter::{AdapterInfo, AdapterKind, MemoryTypeInfo, adapters};
pub use buffer::Buffer;
pub(crate) use context::Gpu;
pub use context::VulkanHandles;
pub(crate) use features::MatrixShape;
pub(crate) use kernel::{Kernel, KernelSource};
pub(crate) use memory::Placement;
pub use open::{HostAdapter, HostDevice};
pub(crate) use options::GpuOptions;
pub use point::Point;
pub(crate) use point::keep_last;
pub use queue::QueueLock;
pub(crate) use queue::{Queue, Submission};
pub use queue_choice::{QueueFamily, QueueId, TransferQueue};
pub(crate) use quirks::Registers;
pub use quirks::needs_serial_submissions;
pub(crate) use recorder::{CommandPool, Recorder};
pub use requirements::Requirements;
pub(crate) use sharing::Handover;
pub use stopwatch::{GpuWork, Stopwatch};

use crate::error::{Error, Result, error};
use ash::vk;

/// Names the Vulkan call behind a failure.
pub(crate) trait During<T> {
    fn during(self, call: &str) -> Result<T>;
}

impl<T> During<T> for ash::prelude::VkResult<T> {
    fn during(self, call: &str) -> Result<T> {
        self.map_err(|code| vulkan_error(code, call))
    }
}

fn vulkan_error(code: vk::Result, call: &str) -> Error {
    match code {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => error!(OutOfMemory, "{call}: out of GPU memory"),
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => error!(OutOfMemory, "{call}: out of host memory"),
        vk::Result::ERROR_TOO_MANY_OBJECTS | vk::Result::ERROR_MEMORY_MAP_FAILED => {
            error!(OutOfMemory, "{call}: the driver is out of resources (VK_{code:?})")
        }
        vk::Result::ERROR_DEVICE_LOST => error!(DeviceFailed, "{call}: the GPU was lost"),
        _ => error!(Unsupported, "{call} returned VK_{code:?}"),
    }
}
