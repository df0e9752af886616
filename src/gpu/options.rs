//! The settings that shape a Vulkan device.

use super::queue_choice::TransferQueue;
use crate::log::Log;

/// What a host may ask for or switch off, and where messages go.
pub(crate) struct GpuOptions {
    pub transfer_queue: Option<TransferQueue>,
    pub unified_memory: bool,
    pub cooperative_matrices: bool,
    pub host_import: bool,
    pub log: Log,
}
